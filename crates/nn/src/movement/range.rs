//! The length of an arithmetic sequence.

use super::prelude::*;

use crate::sizes::whole_number;

/// How many steps of `delta` from `start` stay short of `limit`. Floats are divided in the type `quotient`.
pub fn range_length(
    cx: &mut impl Sizing,
    start: Expr,
    limit: Expr,
    delta: Expr,
    quotient: Elem,
) -> Result<Index> {
    cx.check(!delta.equals(0), Status::InvalidValue, || "delta is 0".into())?;
    let count = match [&start, &limit, &delta].map(whole_number) {
        [Some(start), Some(limit), Some(delta)] if delta.range().min > 0 => (limit - start).div_ceil(delta),
        [Some(start), Some(limit), Some(delta)] if delta.range().max < 0 => (start - limit).div_ceil(-delta),
        [Some(start), Some(limit), Some(delta)] => {
            let rising = delta.greatest(1);
            let falling = (-delta.clone()).greatest(1);
            let steps = |distance: Index, step: &Index, exists: Index| {
                distance.greatest(0).div_ceil(step) * exists.clamped(0, 1)
            };
            // The step is not 0, so one that cannot be negative is positive.
            match delta.is_nonnegative() {
                true if (&limit - &start).is_multiple_of(&delta) => (limit - start) / delta,
                true => steps(limit - start, &rising, 1.into()),
                false => {
                    steps(&limit - &start, &rising, delta.clone()) + steps(start - limit, &falling, -delta)
                }
            }
        }
        _ if start.elem().is_float() => {
            ((&limit - &start).cast(quotient) / delta.cast(quotient)).ceil().to_index()
        }
        _ if start.is(0.0) && delta.is(1.0) => limit.to_index(),
        _ => {
            // In unsigned arithmetic no distance overflows.
            let [from, to, step] =
                [&start, &limit, &delta].map(|value| value.cast(Elem::I64).cast(Elem::U64));
            let rising = delta.above(0);
            let steps = rising.select(&to - &from - 1, &from - &to - 1) / rising.select(&step, -&step);
            let count =
                choose(rising.select(start.below(&limit), limit.below(&start)), steps.to_index() + 1, 0);
            // No step is shorter than 1, which gives the count its capacity.
            let [from, to] = [&start, &limit].map(|value| value.cast(Elem::F64));
            let distance = (&to - &from).greatest(&from - &to).to_index();
            match cx.capacity_of_positive(&distance.greatest(0)) {
                Some(_) => count.least(distance),
                None => count,
            }
        }
    };
    Ok(cx.output_shape(&[count.greatest(0)])?.remove(0))
}
