//! Operators that give or change only a shape.

use super::prelude::*;
use kilnc_nn::broadcast_at;

pub const OPERATORS: &[Operator] = &[
    op("BROADCAST_ARGS", "", joint_shape),
    op("BROADCAST_TO", "Expand", broadcast),
    any_size("EXPAND_DIMS", "Unsqueeze", expand),
    op("FILL", "ConstantOfShape", fill),
    any_size("RESHAPE", "Reshape", reshape),
    any_size("SHAPE", "Shape", shape_of),
    op("SQUEEZE", "Squeeze", squeeze),
    op("ZEROS_LIKE", "ConstantOfShape", |cx| cx.input(0).map(|x| vec![cx.map(&x, |x| Expr::zero(x.elem()))])),
];

fn holding(cx: &mut Context, shape: &[Index]) -> Results {
    let elem = cx.output(0)?.elem;
    let extents = Vec::from_iter(shape.iter().map(|extent| Expr::from(extent.clone())));
    Ok(vec![cx.vector(elem, &extents)])
}

fn shape_of(cx: &mut Context) -> Results {
    // It repeats the type of the output.
    cx.ignore(&["out_type"]);
    let x = cx.input(0)?;
    holding(cx, x.shape())
}

fn joint_shape(cx: &mut Context) -> Results {
    let a = cx.extents_in(0)?;
    let b = cx.extents_in(1)?;
    let joint = cx.broadcast(&[&a, &b])?;
    holding(cx, &joint)
}

fn broadcast(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let shape = cx.extents_in(1)?;
    cx.broadcast_to(&x, &shape, "the input")?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| broadcast_at(&x, &shape, at))])
}

fn fill(cx: &mut Context) -> Results {
    let shape = cx.extents_in(0)?;
    let value = cx.input(1)?;
    ensure!(value.count().is(1), "input 1 must have one element");
    Ok(vec![cx.compute(value.elem(), &shape, |_| value.at_flat(0))])
}

fn expand(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let axis = cx.integer(1)?;
    let mut shape = x.shape().to_vec();
    shape.insert(cx.normal_axis(axis, x.rank() + 1)?, 1.into());
    Ok(vec![cx.reshape(&x, &shape)])
}

fn squeeze(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let listed = cx.options()?.ints("squeeze_dims")?;
    let axes: Vec<usize> =
        listed.into_iter().map(|axis| cx.normal_axis(axis, x.rank())).collect::<Result<_>>()?;
    ensure!(axes.iter().all(|&axis| x.shape()[axis].is(1)), "an axis to remove has more than one position");
    let stays = |&axis: &usize| !x.shape()[axis].is(1) || !(axes.is_empty() || axes.contains(&axis));
    Ok(vec![cx.reshape(&x, &Vec::from_iter((0..x.rank()).filter(stays).map(|axis| x.shape()[axis].clone())))])
}

/// TFLite Micro goes by the output's stored shape, and LiteRT by the operand or the option.
fn reshape(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let output = cx.output(0)?;
    let option = cx.options()?.ints("new_shape")?;
    let operand = cx.optional(1)?;
    let is_computed = operand.as_ref().is_some_and(|shape| !cx.is_constant(shape));
    let holds_as_many = Index::product(&output.extents()) == x.count();
    if is_computed && (holds_as_many || output.has_fixed_shape()) {
        let stored = cx.stored_shape_matching(1)?;
        cx.same_extent(&x.count(), &Index::product(&stored), "the numbers of elements")?;
        return Ok(vec![cx.reshape(&x, &stored)]);
    }
    if holds_as_many {
        return Ok(vec![cx.reshape(&x, &output.extents())]);
    }
    let asked = if operand.is_some() { cx.integers(1)? } else { option };
    let known =
        Vec::from_iter(asked.iter().filter(|&&extent| extent >= 0).map(|&extent| Index::from(extent)));
    cx.check_limits(x.elem(), &known)?;
    let shape = Vec::from_iter(
        asked
            .iter()
            .map(|&extent| if extent < 0 { x.count() / Index::product(&known) } else { extent.into() }),
    );
    cx.check_limits(x.elem(), &shape)?;
    cx.check(Index::product(&shape).equals(x.count()), Status::ShapeMismatch, || {
        format!("{} cannot be reshaped to {}", list(x.shape()), list(&asked))
    })?;
    Ok(vec![cx.reshape(&x, &shape)])
}
