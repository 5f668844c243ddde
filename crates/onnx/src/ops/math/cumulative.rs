//! Running totals along an axis: CumSum, CumProd and LogCumSumExp.

use crate::ops::prelude::*;
use kilnc_nn::movement::{Direction, running_totals};

pub const OPERATORS: &[Operator] = &[
    op("CumSum", running_sum),
    op("CumProd", |cx| by_input_axis(cx, 1.0, |total, x| total * x)),
    op("LogCumSumExp", |cx| {
        let axis = cx.axis("axis", cx.ranked(0, 1..)?.rank())?;
        running(cx, &axis.into(), f64::NEG_INFINITY, log_add_exp)
    }),
];

fn running_sum(cx: &mut Context) -> Result<Outputs> {
    let (x, sums) = (cx.input(0)?, by_input_axis(cx, 0.0, |total, x| total + x)?);
    let longest = x.shape().iter().fold(Index::from(0), |longest, extent| longest.greatest(extent));
    cx.note_sums(sums.0[0].tensor()?, &x, &longest);
    Ok(sums)
}

/// `log(exp(a) + exp(b))` without overflow. Equal infinities have no difference, and stay as they are.
fn log_add_exp(a: Expr, b: Expr) -> Expr {
    let distance = a.equals(&b).select(Expr::zero(a.elem()), (&a - &b).abs());
    a.greatest(&b) + (-distance).exp().unary(UnaryOp::Log1p)
}

fn by_input_axis(cx: &mut Context, identity: f64, combine: fn(Expr, Expr) -> Expr) -> Result<Outputs> {
    let rank = cx.ranked(0, 1..)?.rank();
    let axis = cx.index(1)?;
    let axis = cx.normal_axes(&[axis], rank)?.remove(0);
    running(cx, &axis, identity, combine)
}

fn running(
    cx: &mut Context,
    axis: &Index,
    identity: f64,
    combine: fn(Expr, Expr) -> Expr,
) -> Result<Outputs> {
    let x = cx.input(0)?;
    let direction = Direction { is_exclusive: cx.flag("exclusive"), is_reversed: cx.flag("reverse") };
    let wide = x.elem().arithmetic();
    let totals = running_totals(cx, &x, axis, direction, Expr::float(wide, identity), combine);
    Ok(if wide == x.elem() { totals } else { cx.map(&totals, |total| total.cast(x.elem())) }.into())
}
