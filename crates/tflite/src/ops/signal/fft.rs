//! Fourier transforms of real signals, by a complex one of half the length in stages of four and then two.
//!
//! On integers each stage divides by its radix, and every product is rounded where TFLite Micro's is.

use super::{SIZES, along, samples};
use crate::ops::custom::attribute;
use crate::ops::prelude::*;
use kilnc_ir::KernelBuilder;
use std::f64::consts::PI;

type Complex = [Expr; 2];

fn plus([a, b]: &Complex, [c, d]: &Complex) -> Complex {
    [a + c, b + d]
}

fn minus([a, b]: &Complex, [c, d]: &Complex) -> Complex {
    [a - c, b - d]
}

fn conjugate([real, imaginary]: Complex) -> Complex {
    [real, -imaginary]
}

fn load(kernel: &mut KernelBuilder, array: &Value, position: &Index) -> Complex {
    [0, 1].map(|part| kernel.keep(at!(array[position, part])))
}

fn store(kernel: &mut KernelBuilder, array: &Value, position: &Index, value: Complex) {
    for (part, value) in value.into_iter().enumerate() {
        kernel.store(array, &shape![position, part], value);
    }
}

struct Transform {
    elem: Elem,
    /// Of the complex transform.
    points: i64,
    is_inverse: bool,
}

impl Transform {
    fn new(cx: &mut Context, is_inverse: bool) -> Result<(Transform, Value, Vec<Index>)> {
        let (x, leading, _) = samples(cx, 0, &[Elem::F32, Elem::I16, Elem::I32])?;
        let length = attribute(cx, "fft_length", SIZES)?;
        ensure!(
            length > 2 && length.count_ones() == 1 && length <= 1 << 20,
            "fft_length is {length}, and must be a power of two from 4 to 2^20"
        );
        cx.check_limits(x.elem(), &along(x.shape(), length + 2))?;
        // It repeats the input's type.
        cx.ignore(&["T"]);
        Ok((Transform { elem: x.elem(), points: length / 2, is_inverse }, x, leading))
    }

    fn wide(&self, x: &Expr) -> Expr {
        x.cast(if self.elem.is_float() {
            self.elem
        } else if self.elem == Elem::I16 {
            Elem::I32
        } else {
            Elem::I64
        })
    }

    /// A wide product of two fractions, as a fraction.
    fn rounded(&self, product: Expr) -> Expr {
        let bits = self.elem.bits() as i64 - 1;
        if self.elem.is_float() {
            product
        } else {
            ((product + (1i64 << (bits - 1))) >> bits).cast(self.elem)
        }
    }

    fn divided(&self, value: Complex, divisor: i64) -> Complex {
        let Some((_, one)) = self.elem.int_range() else { return value };
        value.map(|part| self.rounded(self.wide(&part) * (one as i64 / divisor)))
    }

    fn product(&self, a: &Complex, b: &Complex) -> Complex {
        let ([a, b], [c, d]) =
            (a.each_ref().map(|part| self.wide(part)), b.each_ref().map(|part| self.wide(part)));
        [&a * &c - &b * &d, a * d + b * c].map(|part| self.rounded(part))
    }

    /// Points on the unit circle, by their share of a turn.
    fn rotations(&self, count: i64, turn: impl Fn(f64) -> f64) -> Value {
        let angle = |n: i64| turn(n as f64) * if self.is_inverse { 2.0 * PI } else { -2.0 * PI };
        let stored =
            |part: f64| self.elem.int_range().map_or(part, |(_, one)| (0.5 + one as f64 * part).floor());
        let parts = (0..count).flat_map(|n| [angle(n).cos(), angle(n).sin()]).map(stored);
        Value::constant(Tensor::new(self.elem, &[count as usize, 2], parts))
    }

    /// Those that part the even and the odd samples.
    fn half_rotations(&self) -> Value {
        self.rotations(self.points / 2, |n| ((n + 1.0) / self.points as f64 + 0.5) / 2.0)
    }

    /// Fills `work` with the transform of what `source` gives.
    fn complex(&self, kernel: &mut KernelBuilder, work: &Value, source: impl Fn(&Index) -> Complex) {
        let bits = self.points.ilog2() as usize;
        let radices = [vec![4i64; bits / 2], vec![2; bits % 2]].concat();
        let reversed = |position: i64| {
            radices
                .iter()
                .rev()
                .fold((position, 0), |(rest, sum), radix| (rest / radix, sum * radix + rest % radix))
                .1
        };
        let order = Value::constant(Tensor::vector(
            if bits < 16 { Elem::I16 } else { Elem::I32 },
            (0..self.points).map(reversed),
        ));
        kernel.repeat(self.points, |kernel, n| {
            let position = kernel.keep_index(at!(order[n]).to_index().clamped(0, self.points - 1));
            store(kernel, work, n, source(&position));
        });
        let rotations = self.rotations(self.points, |n| n / self.points as f64);
        let mut span = 1;
        for &radix in radices.iter().rev() {
            let groups = self.points / (span * radix);
            kernel.repeat_over(&shape![groups, span], |kernel, at| {
                let place = |n: i64| (&at[0] * radix + n) * span + &at[1];
                let mut leg = |n: i64| {
                    let value = self.divided(load(kernel, work, &place(n)), radix);
                    let turned = if n == 0 {
                        value
                    } else {
                        self.product(&value, &load(kernel, &rotations, &(&at[1] * (groups * n))))
                    };
                    turned.map(|part| kernel.keep(part))
                };
                let legs = Vec::from_iter((0..radix).map(&mut leg));
                for (n, result) in self.butterfly(&legs).into_iter().enumerate() {
                    store(kernel, work, &place(n as i64), result);
                }
            });
            span *= radix;
        }
    }

    fn butterfly(&self, legs: &[Complex]) -> Vec<Complex> {
        let [a, b, c, d] = legs else { return vec![plus(&legs[0], &legs[1]), minus(&legs[0], &legs[1])] };
        let even = plus(a, c);
        let odd = plus(b, d);
        let near = minus(a, c);
        let [real, imaginary] = minus(b, d);
        let turned = if self.is_inverse { [-imaginary, real] } else { [imaginary, -real] };
        vec![plus(&even, &odd), plus(&near, &turned), minus(&even, &odd), minus(&near, &turned)]
    }

    /// Calls `pair` with each position up to the middle and its mirror, their sum and their turned difference.
    fn untangle(
        &self,
        kernel: &mut KernelBuilder,
        read: impl Fn(&Index) -> Complex,
        pair: impl Fn(&mut KernelBuilder, [Index; 2], Complex, Complex),
    ) {
        let rotations = self.half_rotations();
        kernel.repeat(self.points / 2, |kernel, n| {
            let places = [n + 1, Index::from(self.points - 1) - n];
            let [a, b] = [read(&places[0]), conjugate(read(&places[1]))]
                .map(|value| self.divided(value, 2).map(|part| kernel.keep(part)));
            let turned =
                self.product(&minus(&a, &b), &load(kernel, &rotations, n)).map(|part| kernel.keep(part));
            pair(kernel, places, plus(&a, &b), turned);
        });
    }
}

pub fn forward(cx: &mut Context) -> Results {
    let (transform, x, leading) = Transform::new(cx, false)?;
    let elem = transform.elem;
    let points = transform.points;
    ensure!(x.shape()[leading.len()].is_at_most(&(2 * points).into()), "the input is longer than fft_length");
    Ok(vec![cx.kernel(|kernel| {
        let y = kernel.output(elem, &along(x.shape(), 2 * points + 2));
        let work = kernel.scratch(elem, &shape![points, 2]);
        kernel.repeat_over(&leading, |kernel, row| {
            let place = |position: &Index, part: usize| [row, &[position * 2 + part]].concat();
            transform.complex(kernel, &work, |n| {
                [0, 1].map(|part| x.holds(&place(n, part)).select(x.at(&place(n, part)), 0))
            });
            let [real, imaginary] = transform.divided(load(kernel, &work, &0.into()), 2);
            kernel.store(&y, &place(&0.into(), 0), &real + &imaginary);
            kernel.store(&y, &place(&points.into(), 0), real - imaginary);
            transform.untangle(
                kernel,
                |n| [0, 1].map(|part| at!(work[n, part])),
                |kernel, places, total, turned| {
                    let promoted = |value: Complex| {
                        value.map(|part| if elem == Elem::I16 { part.cast(Elem::I32) } else { part })
                    };
                    let total = promoted(total);
                    let turned = promoted(turned);
                    for (position, doubled) in
                        places.iter().zip([plus(&total, &turned), conjugate(minus(&total, &turned))])
                    {
                        for (part, doubled) in doubled.into_iter().enumerate() {
                            kernel.store(
                                &y,
                                &place(position, part),
                                if elem.is_float() { doubled * 0.5 } else { doubled >> 1 },
                            );
                        }
                    }
                },
            );
        });
        y
    })])
}

pub fn inverse(cx: &mut Context) -> Results {
    let (transform, x, leading) = Transform::new(cx, true)?;
    let elem = transform.elem;
    let points = transform.points;
    cx.expect_shape(&x, &along(x.shape(), 2 * points + 2), "the spectrum")?;
    Ok(vec![cx.kernel(|kernel| {
        let y = kernel.output(elem, &along(x.shape(), 2 * points));
        let [tangled, work] = [(); 2].map(|()| kernel.scratch(elem, &shape![points, 2]));
        kernel.repeat_over(&leading, |kernel, row| {
            let read = |n: &Index| [0, 1].map(|part| x.at(&[row, &[n * 2 + part]].concat()));
            let [first, _] = read(&0.into());
            let [last, _] = read(&points.into());
            store(kernel, &tangled, &0.into(), transform.divided([&first + &last, first - last], 2));
            transform.untangle(kernel, read, |kernel, [own, mirror], total, turned| {
                store(kernel, &tangled, &own, plus(&total, &turned));
                store(kernel, &tangled, &mirror, conjugate(minus(&total, &turned)));
            });
            transform.complex(kernel, &work, |n| [0, 1].map(|part| at!(tangled[n, part])));
            kernel.repeat_over(work.shape(), |kernel, at| {
                let sample = if elem.is_float() { work.at(at) / (2 * points) } else { work.at(at) };
                kernel.store(&y, &[row, &[&at[0] * 2 + &at[1]]].concat(), sample);
            });
        });
        y
    })])
}
