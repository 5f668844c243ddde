//! What comes before and after a Fourier transform.

use super::{SIZES, along, samples};
use crate::fixed_point::bit_length;
use crate::ops::custom::attribute;
use crate::ops::prelude::*;

pub fn window(cx: &mut Context) -> Results {
    let ((x, _, length), weights, bits) =
        (samples(cx, 0, &[Elem::I16])?, cx.typed(1, &[Elem::I16])?, attribute(cx, "shift", 0..=31)?);
    cx.expect_shape(&weights, &[length], "the window")?;
    let element = |at: &[Index]| {
        ((x.at(at).cast(Elem::I32) * weights.at_broadcast(at).cast(Elem::I32)) >> bits).clamped(-32768, 32767)
    };
    Ok(vec![cx.compute(Elem::I16, x.shape(), element)])
}

pub fn auto_scale(cx: &mut Context) -> Results {
    let x = cx.typed(0, &[Elem::I16])?;
    // The size of -32768 wraps, and so counts for nothing.
    let largest = kilnc_ir::reduce(BinaryOp::Max, x.shape(), |at| x.at(at).abs()).greatest(0).cast(Elem::I32);
    let bits = cx.compute(Elem::I32, &[], |_| int(15) - bit_length(&largest));
    Ok(vec![cx.compute(Elem::I16, x.shape(), |at| x.at(at).cast(Elem::I32) << (bits.at(&[]) & 15)), bits])
}

/// Bins outside the range are zeros.
pub fn energy(cx: &mut Context) -> Results {
    let (x, _, length) = samples(cx, 0, &[Elem::I16])?;
    let end = attribute(cx, "end_index", 0..=(length.range().max / 2).min(*SIZES.end()))?;
    let (start, shape) = (attribute(cx, "start_index", 0..=end)?, cx.output(0)?.extents());
    ensure!(shape.len() == 1 && x.rank() == 1, "the input and the output must be vectors");
    Ok(vec![cx.compute(Elem::U32, &shape, |at| {
        let [real, imaginary] = [0, 1].map(|part| x.at(&along(at, &at[0] * 2 + part)).cast(Elem::I32));
        (&at[0] - start).within(end - start).select(&real * &real + &imaginary * &imaginary, 0)
    })])
}
