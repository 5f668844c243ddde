//! Operators that write at indices given by a tensor, in row-major order of the updates.

use super::gather::{element_targets, slice_targets};
use crate::ops::math::arithmetic::floor_remainder;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Scatter", scatter_elements).moves_strings(),
    op("ScatterElements", scatter_elements).moves_strings(),
    op("ScatterND", scatter_nd).moves_strings(),
    op("TensorScatter", tensor_scatter).moves_strings(),
];

fn scatter_elements(cx: &mut Context) -> Result<Outputs> {
    let data = cx.input(0)?;
    let indices = cx.input(1)?;
    let target = element_targets(cx, &data, &indices)?;
    scatter(cx, indices.shape(), &target)
}

fn scatter_nd(cx: &mut Context) -> Result<Outputs> {
    let data = cx.input(0)?;
    let indices = cx.input(1)?;
    let (shape, target) = slice_targets(cx, &data, &indices, 0)?;
    scatter(cx, &shape, &target)
}

fn scatter(cx: &mut Context, domain: &[Index], target: &dyn Fn(&[Index]) -> Vec<Index>) -> Result<Outputs> {
    let data = cx.input(0)?;
    let updates = cx.input(2)?;
    cx.expect_shape(&updates, domain, "input updates")?;
    let reduction = cx.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])?;
    ensure!(reduction == "none" || !cx.is_moving_strings(), "strings cannot be reduced by '{reduction}'");
    let combined = |cx: &mut Context, base: &Value, op: BinaryOp, term: &dyn Fn(&[Index]) -> Expr| {
        let place =
            |at: &[Index], old: Expr| (true.into(), target(at), old.binary(op, &term(at).cast(base.elem())));
        cx.update(base, vec![Write::combining(base.elem(), domain, place)])
    };
    let op = match (reduction, data.elem()) {
        ("none", _) => {
            return Ok(cx.update(&data, vec![Write::new(domain, |at| (target(at), updates.at(at)))]).into());
        }
        ("max", _) | ("add", Elem::Bool) => BinaryOp::Max,
        ("min", _) | ("mul", Elem::Bool) => BinaryOp::Min,
        ("add", _) => BinaryOp::Add,
        ("mul", _) => BinaryOp::Mul,
        (_, Elem::Bool) => bail!("bools have no mean"),
        (_, elem) => {
            let ones = cx.compute(Elem::I32, data.shape(), |_| Expr::int(Elem::I32, 1));
            let counts = combined(cx, &ones, BinaryOp::Add, &|_| Expr::int(Elem::I32, 1));
            // The sum of `part(element, count)` over each element and its updates.
            let mut total = |part: &dyn Fn(Expr, Expr) -> Expr| {
                let own =
                    cx.compute_many(data.shape(), |at| vec![part(data.at(at), counts.at(at))]).remove(0);
                combined(cx, &own, BinaryOp::Add, &|at| part(updates.at(at), counts.at(&target(at))))
            };
            if elem.is_float() {
                let sums = total(&|x, _| x.cast(Elem::F64));
                return Ok(cx
                    .compute(elem, data.shape(), |at| sums.at(at) / counts.at(at).cast(Elem::F64))
                    .into());
            }
            // Quotients and remainders are summed apart, so that the mean of any integers is exact.
            let wide = if elem == Elem::U64 { elem } else { Elem::I64 };
            let quotients = total(&|x, count| x.cast(wide) / count.cast(wide));
            let remainders = total(&|x, count| x.cast(wide) % count.cast(wide));
            let mean = cx.compute(elem, data.shape(), |at| {
                let rest = remainders.at(at);
                let count = counts.at(at).cast(wide);
                quotients.at(at) + (&rest - floor_remainder(&rest, &count)) / count
            });
            return Ok(mean.into());
        }
    };
    Ok(combined(cx, &data, op, &|at| updates.at(at)).into())
}

fn tensor_scatter(cx: &mut Context) -> Result<Outputs> {
    let cache = cx.input(0)?;
    let update = cx.input(1)?;
    let starts = cx.optional(2)?;
    let axis = cx.axis("axis", cache.rank())?;
    let circular = cx.choice("mode", &["linear", "circular"])? == "circular";
    ensure!(axis > 0, "axis cannot be 0, which is the batch");
    let mut domain = cache.shape().to_vec();
    let room = &cache.shape()[axis];
    domain[axis] = update.shape().get(axis).unwrap_or(room).clone();
    cx.expect_shape(&update, &domain, "input update")?;
    let length = &domain[axis];
    cx.check(length.at_most(room), Status::ShapeMismatch, || {
        format!("{length} updates do not fit a cache of {room}")
    })?;
    if let Some(starts) = &starts {
        cx.expect_shape(starts, &domain[..1], "input write_indices")?;
    }
    let start = |at: &[Index]| starts.as_ref().map_or(Expr::zero(Elem::I64), |starts| starts.at(&at[..1]));
    if !circular {
        let fits = |at: &[Index]| start(at).to_index().within(room - length + 1);
        cx.check_all(&domain[..1], fits, Status::IndexOutOfRange, || {
            "the update passes the cache's end".into()
        })?;
    }
    let write = Write::new(&domain, |at| {
        let position = match circular {
            true => ((start(at) % room).to_index() + &at[axis]) % room,
            false => start(at).to_index().clamped(0, room - length) + &at[axis],
        };
        ([&at[..axis], &[position], &at[axis + 1..]].concat(), update.at(at))
    });
    Ok(cx.update(&cache, vec![write]).into())
}
