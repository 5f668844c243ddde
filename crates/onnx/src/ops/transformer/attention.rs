//! Scaled dot-product attention. Operands are brought to `[batch, heads, sequence, size]`; several query heads
//! may share one key and value head. A query that may attend to nothing gives zeros.

use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] =
    &[op("Attention", attention), op("FlexAttention", flex_attention).domain("ai.onnx.preview")];

/// `[batch, sequence, heads * size]` as `[batch, heads, sequence, size]`.
pub fn split_heads(cx: &mut Context, x: &Value, heads: i64, what: &str) -> Result<Value> {
    let [batch, length, hidden] = x.shape() else {
        bail_on_shapes!("{what} has rank {}, and must have rank 3", x.rank())
    };
    cx.check((hidden % heads).equals(0), Status::ShapeMismatch, || {
        format!("{what} has {hidden} features, which do not divide into {heads} heads")
    })?;
    let size = hidden / heads;
    Ok(cx.compute(
        x.elem(),
        &shape![batch, heads, length, &size],
        |i| at!(x[&i[0], &i[2], &i[1] * &size + &i[3]]),
    ))
}

/// The inverse of [`split_heads`].
pub fn merge_heads(cx: &mut Context, x: &Value) -> Value {
    let shape = x.shape();
    let turned = cx.transpose(x, &[0, 2, 1, 3]);
    cx.reshape(&turned, &shape![&shape[0], &shape[2], &shape[1] * &shape[3]])
}

/// The cache followed by the new entries.
pub fn extended(cx: &mut Context, past: Option<&Value>, new: &Value, what: &str) -> Result<Value> {
    let Some(past) = past else { return Ok(new.clone()) };
    let mut shape = new.shape().to_vec();
    shape[2] = past.shape().get(2).unwrap_or(&shape[2]).clone();
    cx.expect_shape(past, &shape, what)?;
    let past = cx.compute(past.elem(), &shape, |at| past.at(at));
    Ok(cx.concat(&[past, new.clone()], 2))
}

/// Queries, keys and values whose shapes agree.
pub struct Heads {
    pub query: Value,
    pub key: Value,
    pub value: Value,
    /// The query heads that share a key head.
    group: Index,
}

impl Heads {
    pub fn new(cx: &mut Context, query: Value, key: Value, value: Value) -> Result<Heads> {
        let q = query.shape();
        let k = key.shape();
        let v = value.shape();
        cx.expect_shape(&key, &shape![&q[0], &k[1], &k[2], &q[3]], "the key")?;
        cx.expect_shape(&value, &shape![&q[0], &k[1], &k[2], &v[3]], "the value")?;
        let group = (&q[1] / k[1].greatest(1)).greatest(1);
        cx.check((&group * &k[1]).equals(&q[1]), Status::ShapeMismatch, || {
            format!("the {} query heads are not a multiple of the {} key heads", q[1], k[1])
        })?;
        let heads = Heads { query, key, value, group };
        cx.check_limits(heads.query.elem(), &heads.score_shape()).map(|()| heads)
    }

    /// `count` queries from `first` on, against the first `keys` keys.
    pub fn part(&self, cx: &mut Context, first: &Index, count: &Index, keys: &Index) -> Heads {
        let mut cut = |x: &Value, first: &Index, count: &Index| {
            let shape = shape![&x.shape()[0], &x.shape()[1], count, &x.shape()[3]];
            cx.compute(x.elem(), &shape, |i| at!(x[&i[0], &i[1], first + &i[2], &i[3]]))
        };
        let [key, value] = [&self.key, &self.value].map(|x| cut(x, &0.into(), keys));
        Heads { query: cut(&self.query, first, count), key, value, group: self.group.clone() }
    }

    /// `[batch, heads, queries, keys]`.
    pub fn score_shape(&self) -> Vec<Index> {
        [&self.query.shape()[..3], &self.key.shape()[2..3]].concat()
    }

    /// Query times key times `scale`, whose default is one over the root of the head's size.
    pub fn scores(&self, cx: &mut Context, scale: Option<f32>) -> Value {
        let elem = self.query.elem();
        let size = &self.query.shape()[3];
        let wide = elem.arithmetic();
        let mut scale =
            scale.map_or(1.0 / Expr::from(size).cast(wide).sqrt(), |scale| Expr::float(wide, scale.into()));
        let mut query = self.query.clone();
        let mut key = self.key.clone();
        if elem.is_storage() {
            // The specification scales both operands by the root, and in a narrow type that rounding shows.
            let root = scale.abs().sqrt().cast(elem);
            [query, key] = [query, key].map(|operand| cx.map(&operand, |x| (x * &root).cast(elem)));
            scale = scale.below(0).select(Expr::float(wide, -1.0), 1);
        }
        cx.compute(elem, &self.score_shape(), |i| {
            let term = |r: &[Index]| {
                at!(query[&i[0], &i[1], &i[2], &r[0]]) * at!(key[&i[0], &i[1] / &self.group, &i[3], &r[0]])
            };
            sum(&shape![size], term) * scale
        })
    }

    /// The values, averaged by the weights.
    pub fn mix(&self, cx: &mut Context, weights: &Value) -> Value {
        let value = &self.value;
        let wide = weights.elem().arithmetic();
        cx.compute(self.query.elem(), &[&self.query.shape()[..3], &value.shape()[3..]].concat(), |i| {
            sum(&self.key.shape()[2..3], |r| {
                at!(weights[&i[0], &i[1], &i[2], &r[0]])
                    * at!(value[&i[0], &i[1] / &self.group, &r[0], &i[3]]).cast(wide)
            })
        })
    }
}

/// `cap * tanh(score / cap)`, unless the cap is 0.
pub fn capped(cx: &mut Context, scores: Value, cap: f32) -> Value {
    if cap > 0.0 { cx.map(&scores, |score| ((&score / cap).tanh() * cap).cast(score.elem())) } else { scores }
}

/// Gives, for a row's subscripts, the score of one more key that has no value.
pub type Sink<'a> = &'a dyn Fn(&[Index]) -> Expr;

/// A softmax over the keys, each step rounded to `elem`.
pub fn weights(cx: &mut Context, scores: &Value, elem: Elem, sink: Option<Sink>) -> Value {
    let (rows, keys) = scores.shape().split_at(3);
    let score = |at: &[Index]| scores.at(at).cast(elem).widened();
    let largest = cx.compute(elem, rows, |at| {
        let largest = reduce(BinaryOp::Max, keys, |r| score(&[at, r].concat()));
        let largest = sink.iter().fold(largest, |largest, sink| largest.greatest(sink(at)));
        (!largest.equals(f64::NEG_INFINITY)).select(&largest, 0)
    });
    let powers = cx.compute(elem, scores.shape(), |at| (score(at) - largest.at(&at[..3])).cast(elem).exp());
    let totals = cx.compute(elem, rows, |at| {
        let total = sum(keys, |r| powers.at(&[at, r].concat()));
        let total = sink.iter().fold(total, |total, sink| total + (sink(at) - largest.at(at)).exp());
        (!total.equals(0)).select(&total, 1)
    });
    cx.compute(elem, scores.shape(), |at| powers.at(at) / totals.at(&at[..3]))
}

fn softmax_precision(cx: &Context, default: Elem) -> Result<Elem> {
    let elem = cx.data_type("softmax_precision")?.map_or(Ok(default), DataType::elem)?;
    ensure!(elem.is_float() && elem.bits() >= 16, "attribute 'softmax_precision' cannot be {elem}");
    Ok(elem)
}

fn attention(cx: &mut Context) -> Result<Outputs> {
    let rank = cx.ranked(0, 3..=4)?.rank();
    let mut operand = |n: usize, heads: &str| {
        let value = cx.ranked(n, rank..=rank)?;
        let name = cx.input_name(n);
        if rank == 3 {
            return split_heads(cx, &value, cx.positive(heads)?, &name);
        }
        // The shape has the number of heads.
        cx.ignore(&[heads]);
        Ok(value)
    };
    let query = operand(0, "q_num_heads")?;
    let key = operand(1, "kv_num_heads")?;
    let value = operand(2, "kv_num_heads")?;
    let past_key = cx.optional(4)?;
    let past_value = cx.optional(5)?;
    ensure!(past_key.is_some() == past_value.is_some(), "past_key and past_value must be given together");
    ensure!(past_key.is_none() || !cx.has_input(6), "nonpad_kv_seqlen cannot be combined with past_key");
    let key = extended(cx, past_key.as_ref(), &key, "past_key")?;
    let value = extended(cx, past_value.as_ref(), &value, "past_value")?;
    let elem = query.elem();
    let heads = Heads::new(cx, query, key, value)?;

    let raw = heads.scores(cx, cx.opt_float("scale"));
    let capped = capped(cx, raw.clone(), cx.float("softcap")?);
    let biased = masked(cx, &capped, past_key.map_or(0.into(), |past| past.shape()[2].clone()))?;
    let weights = weights(cx, &biased, softmax_precision(cx, elem)?, None);
    let weights = cx.map(&weights, |weight| weight.cast(elem));
    let y = heads.mix(cx, &weights);
    let stage = cx.int("qk_matmul_output_mode")?;
    let Some(scores) = [raw, capped, biased, weights].get(stage as usize).cloned() else {
        bail!("attribute 'qk_matmul_output_mode' is {stage}, and must be from 0 to 3")
    };
    Ok([if rank == 4 { y } else { merge_heads(cx, &y) }, heads.key, heads.value, scores].into())
}

/// Adds the mask, and puts negative infinity where a query may not see a key.
fn masked(cx: &mut Context, scores: &Value, past: Index) -> Result<Value> {
    let shape = scores.shape();
    let mask = cx.has_input(3).then(|| cx.ranked(3, 1..=4));
    let lengths = cx.optional(6)?;
    let mask = mask.transpose()?;
    // A mask may end early, and then hides the remaining keys.
    let mask_shape =
        [&shape[..3], mask.as_ref().map_or(&shape[3..], |mask| &mask.shape()[mask.rank() - 1..])].concat();
    mask.iter().try_for_each(|mask| cx.broadcast_to(mask, &mask_shape, "attn_mask"))?;
    cx.check(mask_shape[3].at_most(&shape[3]), Status::ShapeMismatch, || {
        "attn_mask is longer than the keys".into()
    })?;
    lengths.iter().try_for_each(|lengths| cx.expect_shape(lengths, &shape[..1], "nonpad_kv_seqlen"))?;
    let window = |name| match cx.opt_int(name).unwrap_or(-1) {
        size @ ..-1 => bail!("attribute '{name}' is {size}, and must be -1 or more"),
        size => Ok((size >= 0).then_some(size.min(1 << 40))),
    };
    let left = window("left_window_size")?;
    let right = window("right_window_size")?;
    let right = if cx.flag("is_causal") { Some(0) } else { right };

    Ok(cx.compute(scores.elem(), shape, |at| {
        let key = &at[3];
        let length = lengths.as_ref().map(|lengths| at!(lengths[&at[0]]).to_index());
        let position = length.as_ref().map_or(past, |length| length - &shape[2]) + &at[2];
        let limits = [
            left.map(|left| key.at_least(&position - left)),
            right.map(|right| key.at_most(&position + right)),
            length.map(|length| key.below(length)),
            Some(key.below(&mask_shape[3])),
        ];
        let score = match mask.as_ref().map(|mask| broadcast_at(mask, &mask_shape, at)) {
            Some(mask) if mask.elem() == Elem::Bool => {
                mask.select(scores.at(at).widened(), f64::NEG_INFINITY)
            }
            Some(mask) => scores.at(at) + mask.cast(scores.elem()),
            None => scores.at(at).widened(),
        };
        Expr::every(limits.into_iter().flatten()).select(score, f64::NEG_INFINITY)
    }))
}

fn flex_attention(cx: &mut Context) -> Result<Outputs> {
    let query = cx.ranked(0, 4..=4)?;
    let key = cx.ranked(1, 4..=4)?;
    let value = cx.ranked(2, 4..=4)?;
    let elem = softmax_precision(cx, query.elem().arithmetic())?;
    let heads = Heads::new(cx, query, key, value)?;
    let scores = heads.scores(cx, cx.opt_float("scale"));
    let scores = cx.map(&scores, |score| score.cast(elem));
    let scores = modified(cx, scores, "score_mod")?;
    let weights = weights(cx, &scores, elem, None);
    let weights = modified(cx, weights, "prob_mod")?;
    Ok(heads.mix(cx, &weights).into())
}

fn modified(cx: &mut Context, x: Value, attribute: &str) -> Result<Value> {
    let Some(graph) = cx.opt_graph(attribute) else { return Ok(x) };
    let [result] = &cx.lower_graph(&graph, vec![x.clone().into()])?[..] else {
        bail!("the graph '{attribute}' must have one output")
    };
    let result = result.tensor()?;
    cx.expect_shape(result, x.shape(), &format!("the result of '{attribute}'"))?;
    Ok(cx.compute(x.elem(), x.shape(), |at| result.at(at)))
}
