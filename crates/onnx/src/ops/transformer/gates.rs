//! The small fusions that ONNX Runtime's builder of language models writes: gates, gated norms, and the mixing of
//! several residual streams.

use crate::ops::math::activation::{softplus, swish};
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("GatedAdd", gated_add).domain("com.microsoft"),
    op("GatedRMSNorm", gated_norm).domain("com.microsoft"),
    op("LinearAttentionGate", attention_gate).domain("com.microsoft"),
    op("ScaledSiLU", scaled_silu).domain("com.microsoft"),
    op("EngramGate", engram_gate).domain("com.microsoft"),
    op("BranchwiseRMSNorm", branchwise_norm).domain("com.microsoft"),
    op("HyperConnectionPreMix", mix_streams_down).domain("com.microsoft"),
    op("HyperConnectionPostMix", mix_streams_up).domain("com.microsoft"),
];

fn wide(x: &Value, at: &[Index]) -> Expr {
    x.at_broadcast(at).cast(Elem::F32)
}

/// `x` over the root of the mean square of its last axis, in `F32`.
fn unit_rows(cx: &mut Context, x: &Value, epsilon: f32) -> Value {
    let (rows, row) = x.shape().split_at(x.rank() - 1);
    let factors = cx.compute(Elem::F32, rows, |at| {
        1.0 / (sum(row, |r| wide(x, &[at, r].concat()).pow(2)) / &row[0] + epsilon).sqrt()
    });
    cx.compute(Elem::F32, x.shape(), |at| wide(x, at) * factors.at(&at[..rows.len()]))
}

/// The last axis as two, of which the first has `parts`.
fn in_parts(cx: &mut Context, x: &Value, parts: &Index) -> Result<Value> {
    let (rows, row) = x.shape().split_at(x.rank() - 1);
    let size = &row[0] / parts;
    cx.same_extent(&(&size * parts), &row[0], "the parts and the features")?;
    Ok(cx.reshape(x, &[rows, &shape![parts, size]].concat()))
}

fn gated_add(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 1..)?;
    let y = cx.input(1)?;
    let gate = cx.input(2)?;
    cx.expect_shape(&y, x.shape(), "input Y")?;
    cx.expect_shape(&gate, &[&x.shape()[..x.rank() - 1], &shape![1]].concat(), "the gate")?;
    let gate_at = |at: &[Index]| gate.at(&[&at[..x.rank() - 1], &shape![0]].concat());
    Ok(cx.compute(x.elem(), x.shape(), |at| x.at(at) + (y.at(at) * gate_at(at)).cast(x.elem())).into())
}

fn gated_norm(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 1..)?;
    let scale = cx.ranked(1, 1..=1)?;
    let gate = cx.input(2)?;
    let is_sigmoid = cx.choice("activation", &["silu", "swish", "sigmoid"])? == "sigmoid";
    cx.expect_shape(&gate, x.shape(), "the gate")?;
    let heads = in_parts(cx, &x, &(&x.shape()[x.rank() - 1] / &scale.shape()[0]))?;
    cx.expect_shape(&scale, &heads.shape()[x.rank()..], "the scale")?;
    let unit = unit_rows(cx, &heads, cx.float("epsilon")?);
    let scaled = cx.compute(Elem::F32, unit.shape(), |at| unit.at(at) * wide(&scale, at));
    let scaled = cx.reshape(&scaled, x.shape());
    let opened = |gate: Expr| if is_sigmoid { gate.sigmoid() } else { swish(&gate, 1.0) };
    Ok(cx.compute(x.elem(), x.shape(), |at| scaled.at(at) * opened(wide(&gate, at))).into())
}

fn attention_gate(cx: &mut Context) -> Result<Outputs> {
    let a = cx.ranked(0, 1..)?;
    let bias = cx.input(1)?;
    let scale = cx.input(2)?;
    cx.expect_shape(&bias, &a.shape()[a.rank() - 1..], "dt_bias")?;
    cx.expect_shape(&scale, bias.shape(), "decay_scale")?;
    let mut outputs =
        vec![cx.compute(a.elem(), a.shape(), |at| {
            wide(&scale, at) * softplus(&(wide(&a, at) + wide(&bias, at)))
        })];
    outputs.extend(cx.optional(3)?.map(|b| cx.map(&b, |b| b.sigmoid().cast(a.elem()))));
    Ok(outputs.into())
}

fn scaled_silu(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let alpha = Expr::float(Elem::F32, cx.float("alpha")?.into());
    let scale = cx.optional_scalar(1)?.unwrap_or(alpha).cast(Elem::F32);
    let element = |at: &[Index]| {
        let scaled = (wide(&x, at) * scale).cast(x.elem());
        scaled.sigmoid().cast(x.elem()) * scaled
    };
    Ok(cx.compute(x.elem(), x.shape(), element).into())
}

fn engram_gate(cx: &mut Context) -> Result<Outputs> {
    let key = cx.ranked(0, 4..=4)?;
    let query = cx.input(1)?;
    let value = cx.input(2)?;
    let epsilon = cx.float("epsilon")?;
    let shape = key.shape();
    cx.expect_shape(&query, shape, "the query")?;
    cx.expect_shape(&value, &shape![&shape[0], &shape[1], &shape[3]], "the value")?;
    let normed = |cx: &mut Context, x: &Value, n: usize| {
        let scale = cx.input(n)?;
        let unit = unit_rows(cx, x, epsilon);
        cx.expect_shape(&scale, &shape[2..], &cx.input_name(n))?;
        Ok::<_, Error>(cx.compute(Elem::F32, shape, |at| unit.at(at) * wide(&scale, at)))
    };
    let keys = normed(cx, &key, 3)?;
    let queries = normed(cx, &query, 4)?;
    let gates = cx.compute(Elem::F32, &shape[..3], |at| {
        let dot = sum(&shape[3..], |r| keys.at(&[at, r].concat()) * queries.at(&[at, r].concat()));
        let dot = dot / Expr::from(&shape[3]).cast(Elem::F32).sqrt();
        let root = dot.abs().greatest(1e-6).sqrt();
        dot.above(0).select(&root, dot.below(0).select(-&root, &dot)).sigmoid()
    });
    let mut outputs =
        vec![cx.compute(key.elem(), shape, |at| gates.at(&at[..3]) * at!(value[&at[0], &at[1], &at[3]]))];
    if cx.has_input(5) {
        let result = normed(cx, &outputs[0], 5)?;
        outputs.push(cx.map(&result, |x| x.cast(key.elem())));
    }
    Ok(outputs.into())
}

/// Input 0 as `[..., branches, features]`.
fn streams(cx: &mut Context) -> Result<Value> {
    match cx.flag("num_branches") {
        true => in_parts(cx, &cx.ranked(0, 1..)?, &cx.positive("num_branches")?.into()),
        false => cx.ranked(0, 2..),
    }
}

/// A gate for each branch, or for each of its features, in a shape that broadcasts to the streams.
fn stream_gates(cx: &mut Context, n: usize, streams: &Value) -> Result<Value> {
    let mut gates = cx.input(n)?;
    let branches = &streams.shape()[streams.rank() - 2];
    if gates.rank() + 1 == streams.rank() {
        gates = in_parts(cx, &gates, branches)?;
    }
    cx.broadcast_to(&gates, streams.shape(), &cx.input_name(n))?;
    Ok(cx.compute(Elem::F32, streams.shape(), |at| broadcast_at(&gates, streams.shape(), at)))
}

fn branchwise_norm(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let streams = streams(cx)?;
    let mut y = unit_rows(cx, &streams, cx.float("epsilon")?);
    let sides = &streams.shape()[streams.rank() - 2..];
    if let Some(scale) = cx.optional(1)? {
        let count = scale.count();
        let fits = count.equals(&sides[1]).or(count.equals(Index::product(sides)));
        cx.check(fits, Status::ShapeMismatch, || {
            format!("a scale of {count} elements does not suit streams of {}", list(sides))
        })?;
        let place = |at: &[Index]| Index::flatten(&at[at.len() - 2..], sides) % &count;
        y = cx.compute(Elem::F32, streams.shape(), |at| y.at(at) * scale.at_flat(place(at)).cast(Elem::F32));
    }
    let y = cx.map(&y, |y| y.cast(x.elem()));
    Ok(cx.reshape(&y, x.shape()).into())
}

fn mix_streams_down(cx: &mut Context) -> Result<Outputs> {
    let x = streams(cx)?;
    let scale = cx.float("reduction_scale")?;
    let gates = stream_gates(cx, 1, &x)?;
    let axis = x.rank() - 2;
    let element = |at: &[Index]| {
        let place = |branch: &[Index]| [&at[..axis], branch, &at[axis..]].concat();
        sum(&x.shape()[axis..=axis], |r| wide(&x, &place(r)) * gates.at(&place(r))) * scale
    };
    Ok(cx.compute(x.elem(), &[&x.shape()[..axis], &x.shape()[axis + 1..]].concat(), element).into())
}

fn mix_streams_up(cx: &mut Context) -> Result<Outputs> {
    let x = streams(cx)?;
    let block = cx.input(1)?;
    let matrix = cx.optional(3)?;
    let gates = stream_gates(cx, 2, &x)?;
    let axis = x.rank() - 2;
    let rows = &x.shape()[..axis];
    let branches = &x.shape()[axis..=axis];
    cx.expect_shape(&block, &[rows, &x.shape()[axis + 1..]].concat(), "block_output")?;
    matrix
        .iter()
        .try_for_each(|matrix| cx.expect_shape(matrix, &[rows, branches, branches].concat(), "stream_mix"))?;
    let y = cx.compute(x.elem(), x.shape(), |at| {
        let row = &at[..axis];
        let branch = &at[axis..=axis];
        let feature = &at[axis + 1..];
        let mixed = matrix.map_or(wide(&x, at), |matrix| {
            sum(branches, |r| {
                wide(&matrix, &[row, r, branch].concat()) * wide(&x, &[row, r, feature].concat())
            })
        });
        mixed + gates.at(at) * wide(&block, &[row, feature].concat())
    });
    let shape = cx.input(0)?.shape().to_vec();
    Ok(cx.reshape(&y, &shape).into())
}
