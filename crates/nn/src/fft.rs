//! The discrete Fourier transform of each row of a complex matrix, in time `n log n` for every length.
//!
//! A length with small factors takes one Stockham pass for each, which needs no reordering. Any other, and
//! one that is known only at run time, becomes a convolution of a power-of-two length (Bluestein). The
//! arithmetic is in `F64`, so that bins near zero keep the accuracy of the large ones.

use crate::{Checks, Result};
use kilnc_ir::{Builder, Elem, Expr, Index, Value, fold, shape};
use std::f64::consts::TAU;

/// A pass of radix `p` costs `p` products an element. Past this, Bluestein's three transforms cost less.
const LARGEST_RADIX: i64 = 61;

/// Real and imaginary parts.
pub type Complex<T> = [T; 2];

pub fn times([a, b]: Complex<Expr>, [c, d]: Complex<Expr>) -> Complex<Expr> {
    [&a * &c - &b * &d, a * d + b * c]
}

pub fn conjugate([real, imaginary]: Complex<Expr>) -> Complex<Expr> {
    [real, -imaginary]
}

pub fn load(tensor: &Complex<Value>, at: &[Index]) -> Complex<Expr> {
    [tensor[0].at(at), tensor[1].at(at)]
}

pub fn zero_unless(condition: Expr, value: Complex<Expr>) -> Complex<Expr> {
    value.map(|part| condition.select(part, 0))
}

pub fn tabulate(
    cx: &mut Builder,
    shape: &[Index],
    element: impl FnOnce(&[Index]) -> Complex<Expr>,
) -> Complex<Value> {
    let parts = cx.compute_many(shape, |at| element(at).map(|part| part.cast(Elem::F64)).into());
    [parts[0].clone(), parts[1].clone()]
}

/// `exp(-2 pi i * turns / period)`.
fn root(turns: Index, period: &Index) -> Complex<Expr> {
    let angle = Expr::from(turns % period).cast(Elem::F64) * -TAU / period;
    [angle.cos(), angle.sin()]
}

/// The forward transform of `[rows, length]`; the length is at least 1.
pub fn transform(cx: &mut impl Checks, signal: Complex<Value>) -> Result<Complex<Value>> {
    let rows = signal[0].shape()[0].clone();
    let length = signal[0].shape()[1].clone();
    if let Some(radices) = length.as_const().and_then(small_factors) {
        return Ok(by_radices(cx, signal, &radices));
    }
    // With chirp[j] = exp(-pi i j^2 / n), the bin k is chirp[k] * sum(x[j] chirp[j] conj(chirp[k - j])).
    let span = (&length * 2 - 1).greatest(1);
    let bits = (0..31).fold(Index::from(0), |bits, bit| bits + (&span - (1i64 << bit)).clamped(0, 1));
    let padded = cx.bounded(power_of_two(&bits), &(length.capacity() * 4 + 1))?;
    let chirp = tabulate(cx, &shape![&length], |at| root(&at[0] * &at[0], &(&length * 2)));
    let filter = tabulate(cx, &shape![1, &padded], |at| {
        let distance = at[1].least(&padded - &at[1]);
        zero_unless(distance.below(&length), conjugate(load(&chirp, &[distance])))
    });
    let modulated = tabulate(cx, &shape![&rows, &padded], |at| {
        zero_unless(at[1].below(&length), times(load(&signal, at), load(&chirp, &at[1..])))
    });
    let filter = by_halves(cx, filter, &bits)?;
    let modulated = by_halves(cx, modulated, &bits)?;
    // The inverse transform is the conjugate of the transform of the conjugate.
    let product = tabulate(cx, &shape![&rows, &padded], |at| {
        conjugate(times(load(&modulated, at), load(&filter, &shape![0, &at[1]])))
    });
    let convolved = by_halves(cx, product, &bits)?;
    Ok(tabulate(cx, &[rows, length], |at| {
        times(conjugate(load(&convolved, at)), load(&chirp, &at[1..])).map(|part| part / &padded)
    }))
}

fn power_of_two(exponent: &Index) -> Index {
    (Expr::int(Elem::I64, 1) << exponent).to_index().greatest(1)
}

fn small_factors(mut length: i64) -> Option<Vec<i64>> {
    let mut radices = Vec::new();
    for radix in [4].into_iter().chain(2..=LARGEST_RADIX) {
        while length > 1 && length % radix == 0 {
            radices.push(radix);
            length /= radix;
        }
    }
    (length <= 1).then_some(radices)
}

fn by_radices(cx: &mut Builder, mut data: Complex<Value>, radices: &[i64]) -> Complex<Value> {
    let length = data[0].shape()[1].clone();
    let roots = tabulate(cx, &shape![&length], |at| root(at[0].clone(), &length));
    let mut done = Index::from(1);
    for &radix in radices {
        data = pass(cx, &data, &roots, radix, &done);
        done = done * radix;
    }
    data
}

/// The transform of a length of `2^bits`.
fn by_halves(cx: &mut Builder, data: Complex<Value>, bits: &Index) -> Result<Complex<Value>> {
    let length = data[0].shape()[1].clone();
    if let Some(radices) = length.as_const().and_then(small_factors) {
        return Ok(by_radices(cx, data, &radices));
    }
    let roots = tabulate(cx, &shape![&length], |at| root(at[0].clone(), &length));
    let parts = cx.repeat(bits, &data, |builder, step, carried| {
        pass(builder, &[carried[0].clone(), carried[1].clone()], &roots, 2, &power_of_two(step)).into()
    });
    let parts = parts.expect("a pass keeps the shape");
    Ok([parts[0].clone(), parts[1].clone()])
}

/// Before a pass, `data[k * rest + r]` is bin `k` of the `done` samples `r, r + rest, ...`, where
/// `rest = length / done`. After it the same holds for `done * radix` samples.
fn pass(
    cx: &mut Builder,
    data: &Complex<Value>,
    roots: &Complex<Value>,
    radix: i64,
    done: &Index,
) -> Complex<Value> {
    let length = &data[0].shape()[1];
    let rest = length / (done * radix);
    tabulate(cx, data[0].shape(), |at| {
        let bin = &at[1] / &rest;
        let offset = &at[1] % &rest;
        let sample = |part: &Index| {
            let position = ((&bin % done) * radix + part) * &rest + &offset;
            load(data, &shape![&at[0], position.clamped(0, length - 1)])
        };
        let totals = fold(&shape![radix - 1], &sample(&0.into()), |step, totals| {
            let part = &step[0] + 1;
            let [real, imaginary] = times(sample(&part), load(roots, &[(&part * &bin * &rest) % length]));
            vec![&totals[0] + real, &totals[1] + imaginary]
        });
        [totals[0].clone(), totals[1].clone()]
    })
}
