//! Operators that keep samples for the next call. Where an output is marked as not valid, TFLite Micro leaves in it
//! whatever its memory held.

use super::{SIZES, along, samples};
use crate::ops::custom::attribute;
use crate::ops::prelude::*;

/// The input behind so many samples of the calls before.
fn with_history(cx: &mut Context, x: &Value, length: i64) -> Result<Value> {
    if length == 0 {
        return Ok(x.clone());
    }
    let (key, history) = cx.buffer(0, x.elem(), &along(x.shape(), length))?;
    let all = cx.concat(&[history.clone(), x.clone()], x.rank() - 1);
    let last = x.rank() - 1;
    let next = cx.compute(x.elem(), history.shape(), |at| all.at(&along(at, &at[last] + &x.shape()[last])));
    cx.variables.write(key, next);
    Ok(all)
}

/// A count that lasts between calls. `next` gets its value, which this also gives.
fn counter(cx: &mut Context, next: impl FnOnce(Expr) -> Expr) -> Result<Expr> {
    let (key, count) = cx.buffer(1, Elem::I32, &[])?;
    let next = cx.map(&count, next);
    cx.variables.write(key, next);
    Ok(count.at(&[]))
}

pub fn delay(cx: &mut Context) -> Results {
    let (x, ..) = samples(cx, 0, &[Elem::I16])?;
    let all = with_history(cx, &x, attribute(cx, "delay_length", 0..=*SIZES.end())?)?;
    Ok(vec![cx.compute(x.elem(), x.shape(), |at| all.at(at))])
}

pub fn frames(cx: &mut Context) -> Results {
    let (x, leading, length) = samples(cx, 0, &[Elem::I16])?;
    let size = attribute(cx, "frame_size", SIZES)?;
    let step = attribute(cx, "frame_step", 1..=size)?;
    let is_prefilled = attribute(cx, "prefill", 0..=1)? == 1;
    ensure!((&length % step).is(0), "the input's {length} samples are no whole steps of {step}");
    let count = &length / step;
    let waiting = (size - 1) / step;
    let all = with_history(cx, &x, if is_prefilled { size - step } else { waiting * step })?;
    let is_valid = if is_prefilled {
        true.into()
    } else {
        counter(cx, |steps| (steps + &count).least(waiting))?.at_least(waiting)
    };
    let shape = [leading, shape![count, size]].concat();
    let last = x.rank() - 1;
    cx.check_limits(x.elem(), &shape)?;
    let y = cx.compute(x.elem(), &shape, |at| all.at(&along(&at[..=last], &at[last] * step + &at[last + 1])));
    Ok(vec![y, cx.compute(Elem::Bool, &[], |_| is_valid)])
}

pub fn stack(cx: &mut Context) -> Results {
    let x = cx.typed(0, &[Elem::I16])?;
    let channels = attribute(cx, "num_channels", SIZES)?;
    cx.expect_shape(&x, &shape![channels], "the input")?;
    let [left, right] =
        ["stacker_left_context", "stacker_right_context"].map(|name| attribute(cx, name, 0..=*SIZES.end()));
    let left = left?;
    let right = right?;
    let frames = left + right + 1;
    let step = attribute(cx, "stacker_step", 1..=left + right + 1)?;
    // The count is of frames held, plus one; 0 before the first, which fills the left context.
    let held = |count: &Expr| count.equals(0).select(int(left as i32 + 1), count);
    let count =
        counter(cx, |count| held(&count) + 1 - held(&count).at_least(frames).select(int(step as i32), 0))?;
    let (key, before) = cx.buffer(0, Elem::I16, &shape![frames, channels])?;
    let window = cx.compute(Elem::I16, before.shape(), |at| {
        count
            .above(0)
            .and(at[0].below(frames - 1))
            .select(at!(before[(&at[0] + 1).least(frames - 1), &at[1]]), x.at(&at[1..]))
    });
    cx.variables.write(key, window.clone());
    Ok(vec![
        cx.reshape(&window, &shape![frames * channels]),
        cx.compute(Elem::Bool, &[], |_| held(&count).at_least(frames)),
    ])
}

pub fn overlap_add(cx: &mut Context) -> Results {
    cx.ranked(0, 2..)?;
    // It repeats the input's type.
    cx.ignore(&["T"]);
    let (x, mut leading, size) = samples(cx, 0, &[Elem::I16, Elem::F32])?;
    let frames = leading.pop().expect("the rank is checked");
    let step = attribute(cx, "frame_step", 1..=size.range().max)?;
    let last = leading.len();
    let with = |extent: Index| [&leading[..], &[extent]].concat();
    let (key, pending) = cx.buffer(0, x.elem(), &with(size.clone()))?;
    let length = &frames * step;
    let overlapping = size.div_ceil(step);
    cx.check_limits(x.elem(), &with(&length + &size))?;
    // Integer sums saturate after each frame, so the frames go in order.
    let totals = cx.compute(x.elem(), &with(&length + &size), |at| {
        let start = pending.holds(at).select(pending.at(at), 0);
        let total = fold(std::slice::from_ref(&overlapping), &[start], |k, so_far| {
            let frame = &at[last] / step - &overlapping + 1 + &k[0];
            let source = [&at[..last], &shape![&frame, &at[last] - &frame * step]].concat();
            let term = x.holds(&source).select(x.at(&source), 0);
            vec![match x.elem() {
                Elem::F32 => &so_far[0] + term,
                _ => (so_far[0].cast(Elem::I32) + term.cast(Elem::I32)).clamped(-32768, 32767),
            }]
        });
        total[0].clone()
    });
    let next = cx.compute(x.elem(), pending.shape(), |at| totals.at(&along(at, &at[last] + &length)));
    cx.variables.write(key, next);
    Ok(vec![cx.compute(x.elem(), &with(length), |at| totals.at(at))])
}
