//! Padding around and between elements, and reductions over windows that slide along every axis.

use super::{operation_of_body, operation_on};
use crate::ops::prelude::*;
use kilnc_ir::{MAX_EXTENT, reduce};

pub const OPERATORS: &[Operator] = &[
    any_size("DILATE", "", dilate),
    any_size("REDUCE_WINDOW", "", reduce_by_inputs),
    any_size("STABLEHLO_PAD", "Pad", pad),
    any_size("STABLEHLO_REDUCE_WINDOW", "", reduce_by_options),
];

/// How the elements of one axis are laid out. A negative margin cuts.
struct Spread {
    before: i64,
    after: i64,
    /// From one element to the next.
    step: Index,
}

fn spread_out(cx: &mut Context, x: &Value, spreads: &[Spread], fill: &Expr) -> Result<Value> {
    let mut shape = Vec::new();
    for (axis, (extent, spread)) in x.shape().iter().zip(spreads).enumerate() {
        let span =
            if spread.step.is(1) { extent.clone() } else { ((extent - 1) * &spread.step + 1).greatest(0) };
        shape.push(cx.extent((span + spread.before + spread.after).greatest(0), 0, axis)?);
    }
    cx.check_limits(x.elem(), &shape)?;
    Ok(cx.compute(x.elem(), &shape, |at| {
        let offsets = at.iter().zip(spreads).map(|(at, spread)| (at - spread.before, &spread.step));
        let source = Vec::from_iter(offsets.clone().map(|(offset, step)| offset / step));
        let is_element = Expr::every(offsets.map(|(offset, step)| (offset % step).equals(0)));
        is_element.and(x.holds(&source)).select(x.at(&source), fill)
    }))
}

/// Checks that a list has so many numbers, none below `least` and none past any extent.
fn checked(numbers: Vec<i64>, count: usize, least: i64, what: &str) -> Result<Vec<i64>> {
    ensure!(numbers.len() == count, "{what} has {} elements, and must have {count}", numbers.len());
    let is_in_range = numbers.iter().all(|number| (least..=MAX_EXTENT).contains(number));
    ensure!(is_in_range, "{what} is {}, which is out of range", list(&numbers));
    Ok(numbers)
}

fn dilate(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let mut spreads = Vec::new();
    for step in cx.indices(1, x.rank())? {
        cx.check(step.above(0), Status::InvalidValue, || {
            format!("a dilation is {step}, and must be positive")
        })?;
        spreads.push(Spread { before: 0, after: 0, step: step.greatest(1) });
    }
    let fill = cx.one(2, &[x.elem()])?;
    Ok(vec![spread_out(cx, &x, &spreads, &fill)?])
}

fn pad(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let options = cx.options()?;
    let each_axis = |name: &str, least: i64| checked(options.longs(name)?, x.rank(), least, name);
    let before = each_axis("edge_padding_low", -MAX_EXTENT)?;
    let after = each_axis("edge_padding_high", -MAX_EXTENT)?;
    let between = each_axis("interior_padding", 0)?;
    let spread = |n: usize| Spread { before: before[n], after: after[n], step: (between[n] + 1).into() };
    let fill = cx.one(1, &[x.elem()])?;
    Ok(vec![spread_out(cx, &x, &Vec::from_iter((0..x.rank()).map(spread)), &fill)?])
}

/// Each window is combined with `initial` once.
fn reduce_windows(
    cx: &mut Context,
    x: &Value,
    op: BinaryOp,
    initial: Expr,
    geometry: [Vec<i64>; 3],
) -> Results {
    let [taps, strides, dilations] = geometry;
    let windows = |axis: usize| {
        let span = (taps[axis] - 1) * dilations[axis] + 1;
        ((&x.shape()[axis] - span.min(MAX_EXTENT + 1)) / strides[axis] + 1).greatest(0)
    };
    let window = Vec::from_iter(taps.iter().map(|&count| Index::from(count)));
    cx.check_limits(x.elem(), &window)?;
    Ok(vec![cx.compute(x.elem(), &Vec::from_iter((0..x.rank()).map(windows)), |at| {
        let total = reduce(op, &window, |tap| {
            x.at(&Vec::from_iter((0..x.rank()).map(|n| &at[n] * strides[n] + &tap[n] * dilations[n])))
        });
        initial.binary(op, &total)
    })])
}

fn reduce_by_inputs(cx: &mut Context) -> Results {
    use BinaryOp::{Add, And, Max, Min, Mul, Or};
    let x = cx.input(0)?;
    // The enumeration `ReduceWindowFunction` starts at 1.
    let code = cx.options()?.positive("reduce_function")?;
    let Some(&op) = [Add, Mul, Min, Max, And, Or].get(code as usize - 1) else {
        bail!("the function {code} is unknown")
    };
    ensure!(x.elem() == Elem::Bool || !matches!(op, And | Or), "the function takes only bools");
    let initial = cx.one(1, &[x.elem()])?;
    let mut each_axis = |n: usize| checked(cx.integers(n)?, x.rank(), 1, &format!("input {n}"));
    let geometry = [each_axis(2)?, each_axis(3)?, each_axis(4)?];
    reduce_windows(cx, &x, operation_on(x.elem(), op)?, initial, geometry)
}

fn reduce_by_options(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let options = cx.options()?;
    let rank = x.rank();
    let or_default = |name: &str, count: usize, default: i64, least: i64| {
        let given = options.longs(name)?;
        checked(if given.is_empty() { vec![default; count] } else { given }, count, least, name)
    };
    let steps = or_default("base_dilations", rank, 1, 1)?;
    let margins = or_default("padding", 2 * rank, 0, -MAX_EXTENT)?;
    let geometry = [
        checked(options.longs("window_dimensions")?, rank, 1, "window_dimensions")?,
        or_default("window_strides", rank, 1, 1)?,
        or_default("window_dilations", rank, 1, 1)?,
    ];
    let op = operation_of_body(cx, "body_subgraph_index", x.elem())?;
    let op = op.ok_or_else(|| Error::new("the body has no node"))?;
    let initial = cx.one(1, &[x.elem()])?;
    let spread =
        |n: usize| Spread { before: margins[2 * n], after: margins[2 * n + 1], step: steps[n].into() };
    let padded = spread_out(cx, &x, &Vec::from_iter((0..rank).map(spread)), &initial)?;
    reduce_windows(cx, &padded, op, initial, geometry)
}
