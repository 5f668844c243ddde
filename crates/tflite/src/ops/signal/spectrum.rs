//! What comes before and after a Fourier transform.

use super::{SIZES, along, samples};
use crate::fixed_point::bit_length;
use crate::ops::custom::attribute;
use crate::ops::prelude::*;

pub fn window(cx: &mut Context) -> Results {
    let (x, _, length) = samples(cx, 0, &[Elem::I16])?;
    let weights = cx.typed(1, &[Elem::I16])?;
    let bits = attribute(cx, "shift", 0..=31)?;
    cx.expect_shape(&weights, &[length], "the window")?;
    let element = |at: &[Index]| {
        ((x.at(at).cast(Elem::I32) * weights.at_broadcast(at).cast(Elem::I32)) >> bits).clamped(-32768, 32767)
    };
    Ok(vec![cx.compute(Elem::I16, x.shape(), element)])
}

pub fn auto_scale(cx: &mut Context) -> Results {
    let x = cx.typed(0, &[Elem::I16])?;
    // TFLite Micro keeps the greatest size in 16 bits, where that of -32768 wraps. So the order of the samples counts.
    let largest = fold(x.shape(), &[int(0)], |at, so_far| {
        let sample = x.at(at).cast(Elem::I32);
        let negated = -&sample;
        let wrapped = negated.cast(Elem::I16).cast(Elem::I32);
        vec![sample.above(&so_far[0]).select(&sample, negated.above(&so_far[0]).select(wrapped, &so_far[0]))]
    });
    let largest = cx.compute(Elem::I32, &[], |_| largest[0].clone());
    let bits = cx.map(&largest, |largest| largest.above(0).select(int(15) - bit_length(&largest), 0));
    Ok(vec![cx.compute(Elem::I16, x.shape(), |at| x.at(at).cast(Elem::I32) << (bits.at(&[]) & 15)), bits])
}

/// Bins outside the range are zeros.
pub fn energy(cx: &mut Context) -> Results {
    let (x, _, length) = samples(cx, 0, &[Elem::I16])?;
    let end = attribute(cx, "end_index", 0..=(length.range().max / 2).min(*SIZES.end()))?;
    let start = attribute(cx, "start_index", 0..=end)?;
    let shape = cx.output(0)?.extents();
    ensure!(shape.len() == 1 && x.rank() == 1, "the input and the output must be vectors");
    Ok(vec![cx.compute(Elem::U32, &shape, |at| {
        let [real, imaginary] = [0, 1].map(|part| x.at(&along(at, &at[0] * 2 + part)).cast(Elem::I32));
        (&at[0] - start).within(end - start).select(&real * &real + &imaginary * &imaginary, 0)
    })])
}
