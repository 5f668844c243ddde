//! ONNX Runtime's attention operators, as its transformer optimiser writes them.

use super::attention::{Heads, extended, merge_heads, split_heads, weights};
use crate::ops::math::matmul::product;
use crate::ops::prelude::*;
use crate::ops::quantized::quantized_products::scaled_product;

pub const OPERATORS: &[Operator] = &[
    op("Attention", projecting).domain("com.microsoft"),
    op("QAttention", quantized).domain("com.microsoft"),
    op("MultiHeadAttention", multi_head).domain("com.microsoft"),
];

pub fn unsupported(what: &str) -> Error {
    Error::new(format!("{what} is not supported")).remedy("export the model without this fusion")
}

/// The attribute, where 0 stands for the default.
pub fn scale(cx: &Context) -> Option<f32> {
    cx.opt_float("scale").filter(|&scale| scale != 0.0)
}

/// `count` features of `[batch, sequence, features]` from `first` on, plus those of a bias from `bias.1` on.
pub fn features(
    cx: &mut Context,
    x: &Value,
    first: &Index,
    count: &Index,
    bias: Option<(&Value, &Index)>,
) -> Value {
    cx.compute(x.elem(), &[&x.shape()[..2], &shape![count]].concat(), |i| {
        bias.iter()
            .fold(at!(x[&i[0], &i[1], first + &i[2]]), |x, (bias, first)| x + at!(bias[*first + &i[2]]))
    })
}

/// Attends under the padding mask and the bias that are these inputs, with `past` of the keys from a cache. Also
/// gives the masked scores.
fn attend(
    cx: &mut Context,
    heads: &Heads,
    past: &Index,
    mask: usize,
    bias: Option<usize>,
) -> Result<(Value, Value)> {
    let shape = heads.score_shape();
    let scores = heads.scores(cx, scale(cx));
    let bias = bias.map(|n| cx.optional(n)).transpose()?.flatten();
    bias.iter().try_for_each(|bias| cx.broadcast_to(bias, &shape, "attention_bias"))?;
    let is_visible = cx.optional(mask)?.map(|mask| visibility(cx, mask, &shape)).transpose()?;
    let penalty = cx.opt_float("mask_filter_value").unwrap_or(-10000.0);
    let is_causal = cx.flag("unidirectional");
    // The last query sees every key, also where there are more new keys than queries.
    let has_more_keys = (past + &shape[2]).below(&shape[3]);
    let is_seen = |at: &[Index]| {
        let sees_all = at[2].equals(&shape[2] - 1).and(&has_more_keys).or(!is_causal || shape[2].is(1));
        at[3].at_most(past + &at[2]).or(sees_all)
    };
    let scores = cx.compute(scores.elem().arithmetic(), &shape, |at| {
        let score =
            bias.iter().fold(scores.at(at).widened(), |score, bias| score + broadcast_at(bias, &shape, at));
        let score = is_visible
            .iter()
            .fold(score, |score, is_visible| is_visible(at).select(&score, &score + penalty));
        is_seen(at).select(score, f64::NEG_INFINITY)
    });
    let weights = weights(cx, &scores, scores.elem(), None);
    let y = heads.mix(cx, &weights);
    let shown = cx.compute(y.elem(), &shape, |at| is_seen(at).select(scores.at(at), f32::MIN));
    Ok((merge_heads(cx, &y), shown))
}

type Visibility = Box<dyn Fn(&[Index]) -> Expr>;

/// A mask holds each sequence's length, or those and then its start, or those and then offsets that only packed
/// batches need, or a flag for each key, or for each query and key.
fn visibility(cx: &mut Context, mask: Value, shape: &[Index]) -> Result<Visibility> {
    let batch = shape[0].clone();
    match mask.shape() {
        [count] => {
            let (count, has_starts) = (count.clone(), count.equals(&batch * 2));
            let cause = || format!("a mask of {count} elements does not suit a batch of {batch}");
            let fits = count.equals(&batch).or(&has_starts).or(count.equals(&batch * 3 + 2));
            cx.check(fits, Status::ShapeMismatch, cause)?;
            Ok(Box::new(move |at| {
                let start = has_starts.select(at!(mask[(&batch + &at[0]).least(&count - 1)]), 0);
                at[3].below(at!(mask[&at[0]]).to_index()).and(at[3].at_least(start.to_index()))
            }))
        }
        [_, _] | [_, _, _] => {
            let axes = if mask.rank() == 2 { vec![0, 3] } else { vec![0, 2, 3] };
            let pick = move |all: &[Index]| axes.iter().map(|&axis| all[axis].clone()).collect::<Vec<_>>();
            let extents = pick(shape);
            cx.broadcast_to(&mask, &extents, "the mask")?;
            Ok(Box::new(move |at| broadcast_at(&mask, &extents, &pick(at)).above(0)))
        }
        _ => Err(unsupported(&format!("a mask of rank {}", mask.rank()))),
    }
}

fn projecting(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 3..=3)?;
    let w = cx.ranked(1, 2..=2)?;
    let projected = product(cx, &x, &w)?;
    self_attention(cx, &projected, [3, 4], Some(5))
}

fn quantized(cx: &mut Context) -> Result<Outputs> {
    cx.ranked(0, 3..=3).and(cx.ranked(1, 2..=2))?;
    let projected = scaled_product(cx, [0, 3, 6], [1, 4, 7])?;
    self_attention(cx, &projected, [5, 8], None)
}

/// Attention on queries, keys and values that lie side by side, with input 2 as their bias. `inputs` are the
/// positions of the mask and of the cache, which stacks keys on values.
fn self_attention(
    cx: &mut Context,
    projected: &Value,
    inputs: [usize; 2],
    bias: Option<usize>,
) -> Result<Outputs> {
    if let Some(attribute) = ["do_rotary", "past_present_share_buffer"].into_iter().find(|name| cx.flag(name))
    {
        return Err(unsupported(&format!("attribute '{attribute}'")));
    }
    // These serve only the two modes above.
    cx.ignore(&["rotary_embedding_dim"]);
    cx.ignore_inputs(bias.map(|bias| bias + 1).as_slice());
    let count = cx.positive("num_heads")?;
    let total = &projected.shape()[2];
    let offsets = cx.optional(2)?;
    offsets.iter().try_for_each(|offsets| cx.expect_shape(offsets, &shape![total], "the bias"))?;
    let sizes: Vec<Index> = match cx.has("qkv_hidden_sizes") {
        true => crate::ops::layers::window::list_attribute(cx, "qkv_hidden_sizes", 3, 1)?
            .into_iter()
            .map(Index::from)
            .collect(),
        false => vec![total / 3; 3],
    };
    cx.same_extent(&(&sizes[0] + &sizes[1] + &sizes[2]), total, "the hidden sizes and the weights' columns")?;
    let cache = cx.has_input(inputs[1]).then(|| cx.ranked(inputs[1], 5..=5)).transpose()?;
    cache.iter().try_for_each(|cache| {
        cx.same_extent(&cache.shape()[0], &2.into(), "the cache's first axis").map(drop)
    })?;
    let mut part = |n: usize| {
        let first = sizes[..n].iter().fold(Index::from(0), |sum, size| sum + size);
        let part =
            features(cx, projected, &first, &sizes[n], offsets.as_ref().map(|offsets| (offsets, &first)));
        let part = split_heads(cx, &part, count, "the projection")?;
        let past = match &cache {
            Some(cache) if n > 0 => {
                let element = |at: &[Index]| cache.at(&[&shape![n - 1], at].concat());
                Some(cx.compute(cache.elem(), &cache.shape()[1..], element))
            }
            _ => None,
        };
        extended(cx, past.as_ref(), &part, "the cache")
    };
    let query = part(0)?;
    let key = part(1)?;
    let value = part(2)?;
    let heads = Heads::new(cx, query, key, value)?;
    let past = cache.map_or(0.into(), |cache| cache.shape()[3].clone());
    let mut outputs = vec![attend(cx, &heads, &past, inputs[0], bias)?.0];
    if cx.wants(1) {
        cx.expect_shape(&heads.value, heads.key.shape(), "the value")?;
        let layers = [&heads.key, &heads.value]
            .map(|layer| cx.reshape(layer, &[&shape![1], heads.key.shape()].concat()));
        outputs.push(cx.concat(&layers, 0));
    }
    Ok(outputs.into())
}

fn multi_head(cx: &mut Context) -> Result<Outputs> {
    if cx.has_input(8) || cx.has_input(9) {
        return Err(unsupported("a cache that shares its buffer"));
    }
    let count = cx.positive("num_heads")?;
    let bias = cx.has_input(3).then(|| cx.ranked(3, 1..=1)).transpose()?;
    // An operand of rank 5 holds those after it too, side by side in each head.
    let source = |n: usize| (0..=n).rev().find(|&n| cx.has_input(n)).unwrap_or(0);
    let sources = [0, 1, 2].map(source);
    let mut first = Index::from(0);
    let mut parts = Vec::new();
    for (n, source) in sources.into_iter().enumerate() {
        let mut x = cx.ranked(source, if source == n { 3..=5 } else { 5..=5 })?;
        let name = cx.input_name(source);
        if let [batch, length, _, _, size] = x.shape() {
            cx.expect_shape(&x, &shape![batch, length, count, 3 - source, size], &name)?;
            x = cx.compute(
                x.elem(),
                &shape![batch, length, size * count],
                |i| at!(x[&i[0], &i[1], &i[2] / size.greatest(1), n - source, &i[2] % size.greatest(1)]),
            );
        }
        if let [_, _, width] = &x.shape().to_vec()[..] {
            let fits = Expr::every(bias.iter().map(|bias| (&first + width).at_most(&bias.shape()[0])));
            cx.check(fits, Status::ShapeMismatch, || "the bias is too short".into())?;
            let biased = features(cx, &x, &0.into(), width, bias.as_ref().map(|bias| (bias, &first)));
            (x, first) = (split_heads(cx, &biased, count, &name)?, first + width);
        }
        let past = if n > 0 { cx.optional(5 + n)? } else { None };
        parts.push(extended(cx, past.as_ref(), &x, "the cache")?);
    }
    let heads = Heads::new(cx, parts[0].clone(), parts[1].clone(), parts[2].clone())?;
    let past = cx.optional(6)?.map_or(0.into(), |cache| cache.shape()[2].clone());
    let (y, scores) = attend(cx, &heads, &past, 4, Some(5))?;
    Ok([y, heads.key, heads.value, scores].into())
}
