//! Operators that give or change only a shape.

use super::prelude::*;
use kilnc_nn::broadcast_at;

pub const OPERATORS: &[Operator] = &[
    op("BROADCAST_ARGS", "", joint_shape),
    op("BROADCAST_TO", "Expand", broadcast),
    op("EXPAND_DIMS", "Unsqueeze", expand),
    op("FILL", "ConstantOfShape", fill),
    op("RESHAPE", "Reshape", reshape),
    op("SHAPE", "Shape", |cx| cx.input(0).and_then(|x| holding(cx, x.shape()))),
    op("SQUEEZE", "Squeeze", squeeze),
    op("ZEROS_LIKE", "ConstantOfShape", |cx| cx.input(0).map(|x| vec![cx.map(&x, |x| Expr::zero(x.elem()))])),
];

fn holding(cx: &mut Context, shape: &[Index]) -> Results {
    Ok(vec![Value::constant(Tensor::vector(
        cx.output(0)?.elem,
        shape.iter().map(|extent| extent.range().max),
    ))])
}

fn joint_shape(cx: &mut Context) -> Results {
    let (a, b) = (cx.extents_in(0)?, cx.extents_in(1)?);
    let joint = cx.broadcast(&[&a, &b])?;
    holding(cx, &joint)
}

fn broadcast(cx: &mut Context) -> Results {
    let (x, shape) = (cx.input(0)?, cx.extents_in(1)?);
    cx.broadcast_to(&x, &shape, "the input")?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| broadcast_at(&x, &shape, at))])
}

fn fill(cx: &mut Context) -> Results {
    let (shape, value) = (cx.extents_in(0)?, cx.input(1)?);
    ensure!(value.count().is(1), "input 1 must have one element");
    Ok(vec![cx.compute(value.elem(), &shape, |_| value.at_flat(0))])
}

fn expand(cx: &mut Context) -> Results {
    let (x, axis) = (cx.input(0)?, cx.integer(1)?);
    let mut shape = x.shape().to_vec();
    shape.insert(cx.normal_axis(axis, x.rank() + 1)?, 1.into());
    Ok(vec![cx.reshape(&x, &shape)])
}

fn squeeze(cx: &mut Context) -> Results {
    let (x, listed) = (cx.input(0)?, cx.options(OptionsKind::Squeeze)?.ints(0)?);
    let axes: Vec<usize> =
        listed.into_iter().map(|axis| cx.normal_axis(axis, x.rank())).collect::<Result<_>>()?;
    ensure!(axes.iter().all(|&axis| x.shape()[axis].is(1)), "an axis to remove has more than one position");
    let stays = |&axis: &usize| !x.shape()[axis].is(1) || !(axes.is_empty() || axes.contains(&axis));
    Ok(vec![cx.reshape(&x, &Vec::from_iter((0..x.rank()).filter(stays).map(|axis| x.shape()[axis].clone())))])
}

/// TFLite Micro goes by the output's stored shape, and LiteRT by the operand or the option.
fn reshape(cx: &mut Context) -> Results {
    let (x, stored) = (cx.input(0)?, cx.output(0)?.extents());
    if Index::product(&stored) == x.count() {
        return Ok(vec![cx.reshape(&x, &stored)]);
    }
    let asked = if cx.optional(1)?.is_some() {
        cx.integers(1)?
    } else {
        cx.options(OptionsKind::Reshape)?.ints(0)?
    };
    let known =
        Vec::from_iter(asked.iter().filter(|&&extent| extent >= 0).map(|&extent| Index::from(extent)));
    cx.check_limits(x.elem(), &known)?;
    let shape = Vec::from_iter(
        asked
            .iter()
            .map(|&extent| if extent < 0 { x.count() / Index::product(&known) } else { extent.into() }),
    );
    cx.check_limits(x.elem(), &shape)?;
    ensure!(
        Index::product(&shape) == x.count(),
        "{} cannot be reshaped to {}",
        list(x.shape()),
        list(&asked)
    );
    Ok(vec![cx.reshape(&x, &shape)])
}
