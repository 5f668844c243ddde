//! ONNX Runtime's recurrent layers on sequences whose tokens lie one after the other, without padding.

use crate::ops::math::activation::{softplus, swish};
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("VarlenCausalConvWithState", causal_conv).domain("com.microsoft"),
    op("GatedDeltaNet", delta_net).domain("com.microsoft"),
];

/// Where each sequence starts, and where the last ends.
pub struct Boundaries {
    offsets: Value,
    tokens: Index,
    pub batch: Index,
}

impl Boundaries {
    pub fn read(cx: &mut Context, input: usize, tokens: &Index) -> Result<Boundaries> {
        let offsets = cx.ranked(input, 1..=1)?;
        let batch = cx.bounded(offsets.count() - 1, &offsets.count())?;
        let offset = |n: &Index| at!(offsets[n]).to_index();
        let cause = || format!("the offsets of the sequences must rise from 0 to {tokens}");
        cx.check(
            offset(&0.into()).equals(0).and(offset(&batch).equals(tokens)),
            Status::IndexOutOfRange,
            cause,
        )?;
        let rises = |at: &[Index]| offset(&at[0]).at_most(offset(&(&at[0] + 1)));
        cx.check_all(&shape![&batch], rises, Status::IndexOutOfRange, cause)?;
        Ok(Boundaries { offsets, tokens: tokens.clone(), batch })
    }

    pub fn uniform(cx: &mut Context, batch: &Index, tokens: &Index) -> Result<Boundaries> {
        let length = tokens / batch;
        cx.same_extent(&(&length * batch), tokens, "the tokens and the sequences")?;
        let offsets = cx.compute(Elem::I64, &[batch + 1], |at| (&at[0] * length).into());
        Ok(Boundaries { offsets, tokens: tokens.clone(), batch: batch.clone() })
    }

    pub fn start(&self, sequence: &Index) -> Index {
        self.offsets.at(&shape![sequence]).to_index().clamped(0, &self.tokens)
    }

    /// Gives a function from a token to its sequence.
    pub fn owners(&self, cx: &mut Context) -> impl Fn(&Index) -> Index + use<> {
        let owners = cx.compute(Elem::I32, &shape![&self.tokens], |at| {
            sum(&shape![&self.batch], |r| self.start(&(&r[0] + 1)).at_most(&at[0]).cast(Elem::I32))
        });
        let last = &self.batch - 1;
        move |token| at!(owners[token]).to_index().clamped(0, &last)
    }
}

fn causal_conv(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 2..=2)?;
    let weight = cx.ranked(1, 3..=3)?;
    let bias = cx.optional(3)?;
    let past = cx.input(4)?;
    let dilation = cx.positive("dilation")?;
    let is_activated = cx.choice("activation", &["none", "silu", "swish"])? != "none";
    let tokens = &x.shape()[0];
    let channels = &x.shape()[1];
    let taps = &weight.shape()[2];
    let sequences = Boundaries::read(cx, 2, tokens)?;
    let history = (taps - 1).greatest(0) * dilation;
    cx.expect_shape(&weight, &shape![channels, 1, taps], "the weight")?;
    bias.iter().try_for_each(|bias| cx.expect_shape(bias, &shape![channels], "the bias"))?;
    cx.expect_shape(&past, &shape![&sequences.batch, channels, &history], "initial_state")?;
    // What lies before the start of a sequence is in its state.
    let sample = |sequence: &Index, channel: &Index, token: Index| {
        let own = shape![&token, channel];
        let earlier = shape![sequence, channel, &token - sequences.start(sequence) + &history];
        past.holds(&earlier).select(past.at(&earlier), x.holds(&own).select(x.at(&own), 0))
    };
    let owner = sequences.owners(cx);
    let y = cx.compute(x.elem(), x.shape(), |i| {
        let term = |r: &[Index]| {
            sample(&owner(&i[0]), &i[1], &i[0] - &history + &r[0] * dilation) * at!(weight[&i[1], 0, &r[0]])
        };
        let z = bias.iter().fold(sum(&shape![taps], term), |z, bias| z + at!(bias[&i[1]]));
        if is_activated { swish(&z, 1.0) } else { z }
    });
    let state = cx.compute(x.elem(), past.shape(), |i| {
        sample(&i[0], &i[1], sequences.start(&(&i[0] + 1)) - &history + &i[2])
    });
    Ok([y, state].into())
}

/// The query, key and value as `[tokens, heads, size]`, and the axes that spell the tokens.
fn delta_operands(cx: &mut Context, past: Option<&Value>) -> Result<([Value; 3], Vec<Index>)> {
    if cx.has_input(1) {
        let rank = cx.ranked(0, 3..=4)?.rank();
        let leading = cx.input(0)?.shape()[..rank - 2].to_vec();
        let mut operand = |n: usize| {
            let x = cx.ranked(n, rank..=rank)?;
            cx.expect_shape(&x, &[&leading, &x.shape()[rank - 2..]].concat(), &cx.input_name(n))?;
            Ok::<_, Error>(cx.reshape(&x, &[&[Index::product(&leading)], &x.shape()[rank - 2..]].concat()))
        };
        return Ok(([operand(0)?, operand(1)?, operand(2)?], leading));
    }
    let (packed, Some([_, heads, value_size, key_size])) = (cx.ranked(0, 2..=3)?, past.map(Value::shape))
    else {
        bail!("a packed query needs initial_state")
    };
    let (leading, width) = packed.shape().split_at(packed.rank() - 1);
    let key_heads = (&width[0] - heads * value_size).greatest(0) / (key_size * 2);
    let keys = &key_heads * key_size;
    let tokens = Index::product(leading);
    cx.same_extent(&(&keys * 2 + heads * value_size), &width[0], "the heads and the packed features")?;
    let rows = cx.reshape(&packed, &shape![&tokens, &width[0]]);
    let parts = [(0, &key_heads, key_size), (1, &key_heads, key_size), (2, heads, value_size)].map(
        |(n, heads, size)| {
            cx.compute(
                rows.elem(),
                &shape![&tokens, heads, size],
                |i| at!(rows[&i[0], &keys * n + &i[1] * size + &i[2]]),
            )
        },
    );
    Ok((parts, leading.to_vec()))
}

fn gate_activation(cx: &Context) -> Result<&'static str> {
    cx.choice("gate_activation", &["none", "softplus", "qwen", "sigmoid", "kda"])
}

/// The factors of the state, `[tokens, heads, 1 or key size]`.
fn decay_factors(cx: &mut Context, leading: &[Index], heads: &Index, key_size: &Index) -> Result<Value> {
    let given = cx.ranked(4, leading.len() + 1..=leading.len() + 2)?;
    let shape = shape![
        Index::product(leading),
        heads,
        if given.rank() > leading.len() + 1 { key_size.clone() } else { 1.into() }
    ];
    cx.expect_shape(&given, &[leading, &shape[1..]].concat()[..given.rank()], "the decay")?;
    let decay = cx.reshape(&given, &shape);
    let least = cx.float("gate_lower_bound")?;
    let activation = gate_activation(cx)?;
    if activation == "none" {
        return Ok(cx.map(&decay, |decay| decay.cast(Elem::F32).exp()));
    }
    let rates = cx.input(7)?;
    let bias = cx.input(8)?;
    cx.expect_shape(&rates, &shape[1..2], "a_log")?;
    let columns = bias.count() / heads;
    let fits = (&columns * heads).equals(bias.count()).and(columns.equals(1).or(columns.equals(&shape[2])));
    cx.check(fits, Status::ShapeMismatch, || "dt_bias does not suit the decay".into())?;
    Ok(cx.compute(Elem::F32, &shape, |i| {
        let biased = decay.at(i).cast(Elem::F32) + bias.at_flat(&i[1] * &columns + i[2].least(&columns - 1));
        let rate = at!(rates[&i[1]]).exp();
        if matches!(activation, "sigmoid" | "kda") {
            (rate * biased).sigmoid() * least
        } else {
            -rate * softplus(&biased)
        }
        .exp()
    }))
}

/// The state is `[batch, heads, value size, key size]`, and each of its rows evolves by itself.
fn delta_net(cx: &mut Context) -> Result<Outputs> {
    // A hint for runtimes that take several tokens at once.
    cx.ignore(&["chunk_size"]);
    let rule = cx.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    let past = cx.has_input(6).then(|| cx.ranked(6, 4..=4)).transpose()?;
    let ([mut query, mut key, value], leading) = delta_operands(cx, past.as_ref())?;
    cx.expect_shape(&key, query.shape(), "the key")?;
    let [tokens, heads, value_size] = [0, 1, 2].map(|axis| &value.shape()[axis]);
    let key_size = key.shape()[2].clone();
    let group = (heads / &key.shape()[1]).greatest(1);
    cx.same_extent(&(&group * &key.shape()[1]), heads, "the value heads and a multiple of the key heads")?;
    let sequences = match (&leading[..], &past) {
        _ if cx.has_input(3) => Boundaries::read(cx, 3, tokens)?,
        ([batch, _], _) => Boundaries::uniform(cx, batch, tokens)?,
        (_, Some(past)) => Boundaries::uniform(cx, &past.shape()[0], tokens)?,
        _ => bail!("cu_seqlens or initial_state must give the number of sequences"),
    };
    let shape = shape![&sequences.batch, heads, value_size, &key_size];
    cx.check_limits(Elem::F32, &shape)?;
    past.iter().try_for_each(|past| cx.expect_shape(past, &shape, "initial_state"))?;
    if cx.flag("qk_l2_norm") {
        // ONNX Runtime has another epsilon for Kimi's form of the layer.
        let epsilon = if matches!(gate_activation(cx)?, "sigmoid" | "kda") { 1e-6 } else { 1e-12 };
        [query, key] = [query, key].map(|x| {
            let squares = cx.compute(Elem::F32, &x.shape()[..2], |i| {
                sum(&x.shape()[2..], |r| at!(x[&i[0], &i[1], &r[0]]).pow(2))
            });
            cx.compute(Elem::F32, x.shape(), |i| x.at(i) / (squares.at(&i[..2]) + epsilon).sqrt())
        });
    }
    let decay = rule.contains("gated").then(|| decay_factors(cx, &leading, heads, &key_size)).transpose()?;
    let is_logit = cx.choice("beta_activation", &["none", "sigmoid"])? == "sigmoid";
    let beta = rule.contains("delta").then(|| cx.input(5)).transpose()?;
    beta.iter().try_for_each(|beta| cx.expect_shape(beta, &[&leading[..], &shape[1..2]].concat(), "beta"))?;
    let scale = match cx.float("scale")? {
        0.0 => 1.0 / Expr::from(&key_size).cast(Elem::F32).sqrt(),
        scale => Expr::float(Elem::F32, scale.into()),
    };

    let [y, state] = cx.kernel(|kernel| {
        let y = kernel.output(value.elem(), value.shape());
        let state = kernel.output(Elem::F32, &shape);
        for past in past.iter() {
            kernel.repeat_over(&shape, |kernel, at| kernel.store(&state, at, past.at(at)));
        }
        kernel.repeat_over(&shape[..3], |kernel, row| {
            let first = kernel.keep_index(sequences.start(&row[0]));
            kernel.repeat((sequences.start(&(&row[0] + 1)) - &first).greatest(0), |kernel, step| {
                let token = kernel.keep_index((&first + step).least(tokens - 1));
                let head = &row[1];
                let cell = |n: &Index| [row, &shape![n]].concat();
                let k = |n: &Index| at!(key[&token, head / &group, n]);
                let decayed = |n: &Index| {
                    decay.iter().fold(state.at(&cell(n)), |old, decay| old * at!(decay[&token, head, n]))
                };
                let news =
                    kernel.keep(beta.iter().fold(at!(value[&token, head, &row[2]]).widened(), |v, beta| {
                        let rate = beta.at_flat(&token * heads + head).widened();
                        (v - sum(&shape[3..], |r| decayed(&r[0]) * k(&r[0])))
                            * if is_logit { rate.sigmoid() } else { rate }
                    }));
                kernel
                    .repeat(&key_size, |kernel, n| kernel.store(&state, &cell(n), decayed(n) + k(n) * &news));
                let read =
                    sum(&shape[3..], |r| state.at(&cell(&r[0])) * at!(query[&token, head / &group, &r[0]]));
                kernel.store(&y, &shape![&token, head, &row[2]], read * &scale);
            });
        });
        [y, state]
    });
    Ok([cx.reshape(&y, &[&leading[..], &shape[1..3]].concat()), state].into())
}
