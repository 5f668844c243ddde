//! Running totals along an axis: CumSum, CumProd and LogCumSumExp.

use crate::ops::prelude::*;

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

/// Sees the input as `[outer, extent, inner]`, which also suits an axis that is known only at run time.
fn running(
    cx: &mut Context,
    axis: &Index,
    identity: f64,
    combine: fn(Expr, Expr) -> Expr,
) -> Result<Outputs> {
    let x = cx.input(0)?;
    let is_exclusive = cx.flag("exclusive");
    let is_reverse = cx.flag("reverse");
    let wide = x.elem().arithmetic();
    let flat = cx.reshape(&x, &[x.count()]);
    let totals = cx.kernel(|kernel| {
        let totals = kernel.output(wide, flat.shape());
        let [outer, extent, inner] =
            [Index::above, Index::equals, Index::below].map(|side: fn(&Index, usize) -> Expr| {
                let factors =
                    x.shape().iter().enumerate().map(|(n, extent)| choose(side(axis, n), extent, 1));
                kernel.keep_index(Index::product(&factors.collect::<Vec<_>>()))
            });
        kernel.repeat_over(&shape![outer, &extent, &inner], |kernel, at| {
            let place = |step: Index| {
                [(&at[0] * &extent + if is_reverse { &extent - 1 - step } else { step }) * &inner + &at[2]]
            };
            let here = place(at[1].clone());
            let before = place(&at[1] - 1);
            let first = if is_exclusive { Expr::float(wide, identity) } else { flat.at(&here).widened() };
            let later =
                combine(totals.at(&before), flat.at(if is_exclusive { &before } else { &here }).widened());
            kernel.store(&totals, &here, at[1].equals(0).select(first, later));
        });
        totals
    });
    let totals = cx.reshape(&totals, x.shape());
    Ok(if wide == x.elem() { totals } else { cx.map(&totals, |total| total.cast(x.elem())) }.into())
}
