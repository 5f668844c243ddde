//! The layers of language models that carry a state of fixed size, or route tokens to experts.

use super::attention::{merge_heads, split_heads};
use crate::model::Attribute;
use crate::ops::math::activation::swish;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("LinearAttention", linear_attention),
    op("CausalConvWithState", causal_conv),
    op("LinearAttention", linear_attention_of_onnxruntime).domain("com.microsoft"),
    op("CausalConvWithState", causal_conv_of_onnxruntime).domain("com.microsoft"),
    op("GroupedMatMul", grouped_matmul),
];

/// A loop over the tokens, with an `F32` state of `[batch, heads, key size, value size]`.
fn linear_attention(cx: &mut Context) -> Result<Outputs> {
    // A hint for runtimes that take several tokens at once.
    cx.ignore(&["chunk_size"]);
    let rule = cx.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    ensure!(
        cx.has_input(4) == rule.contains("gated"),
        "the input 'decay' does not suit the update rule '{rule}'"
    );
    ensure!(
        cx.has_input(5) == rule.contains("delta"),
        "the input 'beta' does not suit the update rule '{rule}'"
    );
    let query_heads = cx.positive("q_num_heads")?;
    let key_heads = cx.positive("kv_num_heads")?;
    let heads = if cx.flag("v_num_heads") { cx.positive("v_num_heads")? } else { key_heads };
    let output_heads = heads.max(query_heads);
    ensure!(
        query_heads % key_heads == 0 && heads % key_heads == 0 && heads.min(query_heads) == key_heads,
        "of the query and value heads, one count must be that of the key heads, and the other a multiple of it"
    );
    let query = split_heads(cx, &cx.input(0)?, query_heads, "the query")?;
    let key = split_heads(cx, &cx.input(1)?, key_heads, "the key")?;
    let value = split_heads(cx, &cx.input(2)?, heads, "the value")?;
    let [batch, steps, key_size, value_size] =
        [&query.shape()[0], &query.shape()[2], &query.shape()[3], &value.shape()[3]];
    cx.expect_shape(&key, &shape![batch, key_heads, steps, key_size], "the key")?;
    cx.expect_shape(&value, &shape![batch, heads, steps, value_size], "the value")?;

    let decay = cx.optional(4)?.map(|decay| split_heads(cx, &decay, heads, "the decay")).transpose()?;
    decay
        .iter()
        .try_for_each(|decay| cx.broadcast_to(decay, &shape![batch, heads, steps, key_size], "the decay"))?;
    let beta = cx.has_input(5).then(|| cx.ranked(5, 3..=3)).transpose()?;
    beta.iter().try_for_each(|beta| cx.broadcast_to(beta, &shape![batch, steps, heads], "beta"))?;
    let past = cx.optional(3)?;
    let shape = shape![batch, heads, key_size, value_size];
    past.iter().try_for_each(|past| cx.expect_shape(past, &shape, "past_state"))?;
    cx.check_limits(Elem::F32, &shape)?;
    let state_elem = past.as_ref().map_or(query.elem(), Value::elem);
    let initial = cx.compute(Elem::F32, &shape, |at| past.map_or(Expr::zero(Elem::F32), |past| past.at(at)));
    let scale = match cx.float("scale")? {
        0.0 => 1.0 / Expr::from(key_size).cast(Elem::F32).sqrt(),
        scale => Expr::float(Elem::F32, scale.into()),
    };

    let keeps_states = cx.wants(2);
    let results = cx.repeat(steps, &[initial], |builder, t, carried| {
        let k = |batch: &Index, head: &Index, n: &Index| {
            at!(key[batch, head / (heads / key_heads), t, n]).cast(Elem::F32)
        };
        let decayed = builder.compute(Elem::F32, &shape, |i| {
            let gate = |decay| {
                broadcast_at(decay, &shape![batch, heads, steps, key_size], &shape![&i[0], &i[1], t, &i[2]])
            };
            decay.iter().fold(carried[0].at(i), |state, decay| state * gate(decay).cast(Elem::F32).exp())
        });
        let news = builder.compute(Elem::F32, &shape![batch, heads, value_size], |i| {
            beta.iter().fold(at!(value[&i[0], &i[1], t, &i[2]]).cast(Elem::F32), |v, beta| {
                let recalled = sum(&shape![key_size], |r| {
                    at!(decayed[&i[0], &i[1], &r[0], &i[2]]) * k(&i[0], &i[1], &r[0])
                });
                (v - recalled)
                    * broadcast_at(beta, &shape![batch, steps, heads], &shape![&i[0], t, &i[1]])
                        .cast(Elem::F32)
            })
        });
        let state = builder.compute(Elem::F32, &shape, |i| {
            decayed.at(i) + k(&i[0], &i[1], &i[2]) * at!(news[&i[0], &i[1], &i[3]])
        });
        let output = builder.compute(query.elem(), &shape![batch, output_heads, value_size], |i| {
            let q = |n: &Index| at!(query[&i[0], &i[1] / (output_heads / query_heads), t, n]).cast(Elem::F32);
            sum(&shape![key_size], |r| {
                q(&r[0]) * at!(state[&i[0], &i[1] / (output_heads / heads), &r[0], &i[2]])
            }) * scale
        });
        [state.clone(), output].into_iter().chain(keeps_states.then_some(state)).collect()
    });
    let results = results.expect("a step keeps the type and shape of the state");

    let output = cx.transpose(&results[1], &[1, 2, 0, 3]);
    let mut outputs = vec![merge_heads(cx, &output), cx.map(&results[0], |x| x.cast(state_elem))];
    if let Some(states) = results.get(2) {
        let states = cx.transpose(states, &[1, 0, 2, 3, 4]);
        outputs.push(cx.map(&states, |x| x.cast(state_elem)));
    }
    Ok(outputs.into())
}

/// Here the values decide the number of heads, and the keys may have fewer.
fn linear_attention_of_onnxruntime(cx: &mut Context) -> Result<Outputs> {
    let query_heads = cx.positive("q_num_heads")?;
    let heads = cx.positive("kv_num_heads")?;
    let query = cx.ranked(0, 3..=3)?;
    let key = cx.ranked(1, 3..=3)?;
    let mut inputs = cx.given(0..6)?;
    let size = &query.shape()[2] / query_heads;
    let key_heads = heads.min(query_heads);
    if key.shape()[2] != &size * key_heads {
        let group = (&size * heads / &key.shape()[2]).greatest(1);
        cx.same_extent(
            &(&key.shape()[2] * &group),
            &(&size * heads),
            "the value heads and a multiple of the key heads",
        )?;
        let mut repeated = |x: &Value, group: &Index| {
            let shape = shape![&x.shape()[0], &x.shape()[1], &x.shape()[2] * group];
            Some(
                cx.compute(
                    x.elem(),
                    &shape,
                    |i| at!(x[&i[0], &i[1], &i[2] / (&size * group) * &size + &i[2] % &size]),
                )
                .into(),
            )
        };
        inputs[1] = repeated(&key, &group);
        if query_heads < heads {
            ensure!(heads % query_heads == 0, "kv_num_heads must be a multiple of q_num_heads, or divide it");
            inputs[0] = repeated(&query, &(heads / query_heads).into());
        }
        return with_heads(cx, inputs, [query_heads.max(heads), heads, heads]);
    }
    with_heads(cx, inputs, [query_heads, key_heads, heads])
}

fn with_heads(cx: &mut Context, inputs: Vec<Option<Operand>>, heads: [i64; 3]) -> Result<Outputs> {
    let counts = ["q_num_heads", "kv_num_heads", "v_num_heads"].into_iter().zip(heads.map(Attribute::Int));
    cx.standard(
        "LinearAttention",
        inputs,
        counts.chain(cx.forwarded(&["chunk_size", "scale", "update_rule"])),
    )
}

fn causal_conv_of_onnxruntime(cx: &mut Context) -> Result<Outputs> {
    if !cx.flag("channels_last") {
        return causal_conv(cx);
    }
    let mut inputs = cx.given(0..4)?;
    let x = cx.ranked(0, 3..)?;
    for n in [0, 3].into_iter().filter(|&n| cx.has_input(n)).collect::<Vec<_>>() {
        let given = cx.ranked(n, 3..)?;
        let (rows, channels) = given.shape().split_at(2);
        let flat = cx.reshape(&given, &[rows, &[Index::product(channels)]].concat());
        inputs[n] = Some(cx.transpose(&flat, &[0, 2, 1]).into());
    }
    let Outputs(outputs) =
        cx.standard("CausalConvWithState", inputs, cx.forwarded(&["activation", "dilation"]))?;
    let restored = outputs.iter().map(|output| {
        let flat = cx.transpose(output.tensor()?, &[0, 2, 1]);
        Ok(cx.reshape(&flat, &[&flat.shape()[..2], &x.shape()[2..]].concat()))
    });
    restored.collect::<Result<Vec<_>>>().map(Outputs::from)
}

fn causal_conv(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 3..=3)?;
    let weight = cx.ranked(1, 3..=3)?;
    let bias = cx.optional(2)?;
    let past = cx.optional(3)?;
    let dilation = if cx.has("dilation") { cx.positive("dilation")? } else { 1 };
    let is_activated = cx.choice("activation", &["none", "silu", "swish"])? != "none";
    let [batch, channels, length] = [0, 1, 2].map(|axis| &x.shape()[axis]);
    let taps = &weight.shape()[2];
    cx.expect_shape(&weight, &shape![channels, 1, taps], "the weight")?;
    bias.iter().try_for_each(|bias| cx.expect_shape(bias, &shape![channels], "the bias"))?;
    cx.check(taps.at_least(1), Status::ShapeMismatch, || "the kernel is empty".into())?;
    let state_shape = shape![batch, channels, (taps - 1).greatest(0) * dilation];
    cx.check_limits(x.elem(), &state_shape)?;
    past.iter().try_for_each(|past| cx.expect_shape(past, &state_shape, "past_state"))?;

    let history =
        cx.compute(x.elem(), &state_shape, |at| past.map_or(Expr::zero(x.elem()), |past| past.at(at)));
    let joined = cx.concat(&[history, x.clone()], 2);
    let y = cx.compute(x.elem(), x.shape(), |i| {
        let term =
            |r: &[Index]| at!(joined[&i[0], &i[1], &r[0] * dilation + &i[2]]) * at!(weight[&i[1], 0, &r[0]]);
        let z = bias.iter().fold(sum(&shape![taps], term), |z, bias| z + at!(bias[&i[1]]));
        if is_activated { swish(&z.cast(x.elem()).widened(), 1.0) } else { z }
    });
    Ok([y, cx.compute(x.elem(), &state_shape, |i| at!(joined[&i[0], &i[1], length + &i[2]]))].into())
}

fn grouped_matmul(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 2..=2)?;
    let weights = cx.ranked(1, 3..=3)?;
    let choices = cx.ranked(2, 2..=2)?;
    let bias = cx.optional(3)?;
    let weights = if cx.flag("transB") { cx.transpose(&weights, &[0, 2, 1]) } else { weights };
    let groups = &weights.shape()[0];
    let columns = &weights.shape()[2];
    let depth = cx.same_extent(&x.shape()[1], &weights.shape()[1], "the extents that are summed")?;
    let rows = cx.same_extent(&x.shape()[0], &choices.shape()[0], "the numbers of tokens")?;
    bias.iter().try_for_each(|bias| cx.expect_shape(bias, &shape![groups, columns], "the bias"))?;
    let exists = |at: &[Index]| choices.at(at).to_index().within(groups);
    cx.check_all(choices.shape(), exists, Status::IndexOutOfRange, || {
        format!("a group index is not below {groups}")
    })?;
    let element = |i: &[Index]| {
        let group = choices.at(&i[..2]).to_index().clamped(0, groups - 1);
        let product = sum(&[depth], |r| at!(x[&i[0], &r[0]]) * at!(weights[&group, &r[0], &i[2]]));
        bias.iter().fold(product, |y, bias| y + at!(bias[&group, &i[2]]))
    };
    Ok(cx.compute(x.elem(), &shape![rows, &choices.shape()[1], columns], element).into())
}
