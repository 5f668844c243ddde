//! From the energy of a spectrum to the features of speech models, on unsigned integers.

use super::SIZES;
use crate::fixed_point::bit_length;
use crate::ops::custom::attribute;
use crate::ops::prelude::*;

pub fn accumulate(cx: &mut Context) -> Results {
    let x = cx.typed(0, &[Elem::U32])?;
    let count = attribute(cx, "num_channels", SIZES)?;
    let weights = [cx.typed(1, &[Elem::I16])?, cx.typed(2, &[Elem::I16])?];
    let tables = [cx.integers(3)?, cx.integers(4)?, cx.integers(5)?];
    let [bins, starts, widths] = &tables;
    let holds = |value: &Value, first: i64, width: i64| {
        first >= 0 && width >= 0 && first + width <= value.count().range().max
    };
    let fits = |n: usize| {
        holds(&x, bins[n], widths[n]) && weights.iter().all(|own| holds(own, starts[n], widths[n]))
    };
    ensure!(
        tables.iter().all(|table| table.len() as i64 > count) && (0..=count as usize).all(fits),
        "a channel lies outside the input or the weights"
    );
    // A channel is the rising side of one band and the falling side of the next.
    let side = |weights: &Value, band: Index| {
        let [bin, start, width] =
            tables.each_ref().map(|table| by_channel(Elem::I16, table.iter().copied(), &band).to_index());
        let element =
            |of: &Value, position: Index| of.at_flat(position.clamped(0, of.count() - 1)).cast(Elem::U64);
        sum(&[width.greatest(0)], |k| element(weights, start + &k[0]) * element(&x, bin + &k[0]))
    };
    ensure!(
        !x.count().is(0) && weights.iter().all(|own| !own.count().is(0)),
        "the input or the weights are empty"
    );
    Ok(vec![cx.compute(Elem::U64, &shape![count], |at| {
        side(&weights[1], at[0].clone()) + side(&weights[0], &at[0] + 1)
    })])
}

pub fn square_root(cx: &mut Context) -> Results {
    let x = cx.typed(0, &[Elem::U64])?;
    let bits = cx.typed(1, &[Elem::I32])?;
    ensure!(bits.count().is(1), "input 1 must have one element");
    Ok(vec![cx.map(&x, |x| {
        // Digit by digit: the remainder, the root so far, and the square of the next bit.
        let start = [x.clone(), Expr::zero(Elem::U64), Expr::int(Elem::U64, 1 << 62)];
        let last = fold(&shape![32], &start, |_, so_far| {
            let trial = &so_far[1] + &so_far[2];
            let half = &so_far[1] >> 1;
            let fits = so_far[0].at_least(&trial);
            vec![
                fits.select(&so_far[0] - trial, &so_far[0]),
                fits.select(&half + &so_far[2], &half),
                &so_far[2] >> 2,
            ]
        });
        let most = (&x >> 32).equals(0).select(Expr::int(Elem::U64, 0xFFFF), 0xFFFF_FFFFi64);
        (&last[1] + last[0].above(&last[1]).cast(Elem::U64)).least(most).cast(Elem::U32)
            >> bits.at_flat(0).cast(Elem::U32)
    })])
}

pub fn subtract_noise(cx: &mut Context) -> Results {
    let x = cx.typed(0, &[Elem::U32])?;
    let count = attribute(cx, "num_channels", SIZES)?;
    cx.expect_shape(&x, &shape![count], "the input")?;
    let factor = |name: &str| attribute(cx, name, 0..=u32::MAX.into());
    let new = [factor("smoothing")?, factor("alternate_smoothing")?];
    let old = [factor("one_minus_smoothing")?, factor("alternate_one_minus_smoothing")?];
    let floor = factor("min_signal_remaining")?;
    let clamps = factor("clamping")? != 0;
    let extra_bits = attribute(cx, "smoothing_bits", 0..=31)?;
    let bits = attribute(cx, "spectral_subtraction_bits", 0..=63)?;
    let (key, before) = cx.buffer(0, Elem::U32, x.shape())?;
    let results = cx.compute_many(x.shape(), |at| {
        let weighted = |value: Expr, [even, odd]: [i64; 2]| {
            value.cast(Elem::U64) * (&at[0] % 2).equals(0).select(Expr::int(Elem::U64, even), odd)
        };
        let signal = x.at(at) << extra_bits;
        let noise = ((weighted(signal.clone(), new) + weighted(before.at(at), old)) >> bits).cast(Elem::U32);
        let rest = (&signal - noise.least(&signal)) >> extra_bits;
        vec![
            rest.greatest((weighted(x.at(at), [floor; 2]) >> bits).cast(Elem::U32)),
            if clamps { noise.least(signal) } else { noise },
        ]
    });
    cx.variables.write(key, results[1].clone());
    Ok(results)
}

/// `x` with its highest bit moved to this position, counted from 1.
fn normalized(x: &Expr, length: &Expr, position: i32) -> Expr {
    let [left, right] =
        [int(position) - length, length - position].map(|bits| bits.greatest(0).cast(Elem::U32));
    ((x << left) >> right).cast(Elem::I32)
}

/// Per-channel amplitude normalisation. The gain is a parabola for each power of two of the noise.
pub fn control_gain(cx: &mut Context) -> Results {
    const SNR_BITS: i32 = 12;
    const OUTPUT_BITS: i32 = 6;
    let x = cx.typed(0, &[Elem::U32])?;
    let noise = cx.typed(1, &[Elem::U32])?;
    let table = cx.typed(2, &[Elem::I16])?;
    cx.expect_shape(&noise, x.shape(), "the noise")?;
    ensure!(table.count().range().max >= 125, "the table of gains must have 125 entries");
    let bits = attribute(cx, "snr_shift", 0..=63)?;
    Ok(vec![cx.compute(Elem::U32, x.shape(), |at| {
        let noise = noise.at(at);
        let entry = |position: Expr| table.at_flat(position.to_index().clamped(0, 124)).cast(Elem::I32);
        let length = bit_length(&noise);
        let [c, b, a] = [-6, -5, -4].map(|n| entry(&length * 4 + n));
        let fraction = normalized(&noise, &length, 11) & 0x3FF;
        let curve = (((((a * &fraction) >> 5) + (b << 5)) * fraction + (1 << 14)) >> 15) + c;
        let gain =
            noise.at_most(2).select(entry(noise.cast(Elem::I32)), curve).cast(Elem::I16).cast(Elem::U32);
        let snr = ((x.at(at).cast(Elem::U64) * gain.cast(Elem::U64)) >> bits).cast(Elem::U32);
        let above = (&snr >> (SNR_BITS - OUTPUT_BITS)) - (1 << OUTPUT_BITS);
        snr.below(2 << SNR_BITS).select((&snr * &snr) >> (2 + 2 * SNR_BITS - OUTPUT_BITS), above)
    })])
}

pub fn logarithm(cx: &mut Context) -> Results {
    const LN_2: i64 = 45426;
    let x = cx.typed(0, &[Elem::U32])?;
    let bits = attribute(cx, "input_correction_bits", 0..=31)?;
    let scale = attribute(cx, "output_scale", 0..=i32::MAX.into())?;
    // How far log2 lies above its chord from 1 to 2, in 128 pieces. All fractions have 16 bits.
    let excess = |n: i32| ((1.0 + f64::from(n) / 128.0).log2() * 65536.0 - f64::from(n * 512)).round();
    let table = Value::constant(Tensor::vector(Elem::I16, (0..=128).map(excess)));
    Ok(vec![cx.compute(Elem::I16, x.shape(), |at| {
        let x = x.at(at) << bits;
        let length = bit_length(&x);
        let fraction = normalized(&x, &length, 17) & 0xFFFF;
        let [low, high] =
            [0, 1].map(|next| at!(table[(&fraction >> 9).to_index().clamped(0, 127) + next]).cast(Elem::I32));
        let binary = ((length - 1) << 16) + &fraction + &low + (((high - low) * (fraction & 511)) >> 16);
        let natural = ((binary.cast(Elem::U64) * LN_2 + 32768) >> 16).cast(Elem::U32);
        x.above(1).select(((natural * scale + 32768) >> 16).least(32767), 0)
    })])
}
