//! The linear maps of Winograd's minimal filtering for three taps: `y = Aᵀ ((G w) · (Bᵀ x))`.

use kilnc_ir::Expr;
use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

/// F(4,3) interpolates at 0, ±P, ±Q and infinity. Reciprocal points round less than the usual 1 and 2.
const P: f64 = FRAC_1_SQRT_2;
const Q: f64 = SQRT_2;

#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    TwoOutputs,
    FourOutputs,
    /// Four outputs of integers, at 0, ±1, ±2 and infinity. Each axis multiplies the result by 24.
    Exact,
}

impl Transform {
    pub fn outputs(self) -> usize {
        if self == Transform::TwoOutputs { 2 } else { 4 }
    }

    pub fn points(self) -> usize {
        self.outputs() + 2
    }

    /// The rows of `G`.
    pub fn weight_rows(self) -> Vec<[f64; 3]> {
        let at = |point: f64, norm: f64| [1.0 / norm, point / norm, point * point / norm];
        let inner = match self {
            // The last row is a quarter of what it should be, so that its weights fit 16 bits.
            Transform::Exact => {
                return vec![
                    [6.0, 0.0, 0.0],
                    [-4.0; 3],
                    [-4.0, 4.0, -4.0],
                    at(2.0, 1.0),
                    at(-2.0, 1.0),
                    [0.0, 0.0, 6.0],
                ];
            }
            Transform::TwoOutputs => vec![at(1.0, 2.0), at(-1.0, 2.0)],
            Transform::FourOutputs => vec![at(P, -1.5), at(-P, -1.5), at(Q, 6.0), at(-Q, 6.0)],
        };
        [vec![at(0.0, 1.0)], inner, vec![[0.0, 0.0, 1.0]]].concat()
    }

    pub fn of_inputs(self, x: &[Expr]) -> Vec<Expr> {
        if self == Transform::TwoOutputs {
            return vec![&x[0] - &x[2], &x[1] + &x[2], &x[2] - &x[1], &x[3] - &x[1]];
        }
        if self == Transform::Exact {
            let near = [&x[4] - &x[2] * 4, &x[3] - &x[1] * 4];
            let far = [&x[4] - &x[2], &x[3] - &x[1]];
            let first = &far[0] + (&x[0] - &x[2]) * 4;
            let last = &x[5] - &x[3] - &far[1] * 4;
            let twice = &far[1] * 2;
            return vec![
                first,
                &near[0] + &near[1],
                &near[0] - &near[1],
                &far[0] + &twice,
                &far[0] - twice,
                last,
            ];
        }
        let pair = |point: f64, other_squared: f64| {
            let even = &x[4] + &x[2] * -other_squared;
            let odd = &x[3] + &x[1] * -other_squared;
            [&even + &odd * point, even + odd * -point]
        };
        let end = |first: usize| &x[first] + &x[first + 4] + &x[first + 2] * -2.5;
        [&[end(0)][..], &pair(P, 2.0), &pair(Q, 0.5), &[end(1)]].concat()
    }

    pub fn of_products(self, m: &[Expr]) -> Vec<Expr> {
        if self == Transform::TwoOutputs {
            return vec![&m[0] + &m[1] + &m[2], &m[1] - &m[2] + &m[3]];
        }
        let sums = [&m[1] + &m[2], &m[3] + &m[4]];
        let differences = [&m[1] - &m[2], &m[3] - &m[4]];
        if self == Transform::Exact {
            let first = &m[0] + &sums[0] + &sums[1];
            let twice = &differences[1] * 2;
            return vec![
                first,
                &differences[0] + &twice,
                &sums[0] + &sums[1] * 4,
                &differences[0] + (twice + &m[5]) * 4,
            ];
        }
        vec![
            &m[0] + &sums[0] + &sums[1],
            &differences[0] * P + &differences[1] * Q,
            &sums[0] * 0.5 + &sums[1] * 2.0,
            &m[5] + &differences[0] * (0.5 * P) + &differences[1] * (2.0 * Q),
        ]
    }
}

/// The exact transform of the input multiplies magnitudes by at most this along each axis.
pub const EXACT_INPUT_GAIN: f64 = 10.0;

/// Recovers a sum from its product with 24 to the power of `axes`, which may have wrapped. Three has an inverse
/// in 32 bits, but eight is shifted out, so the magnitude of the sum must be less than [`largest_exact_sum`].
pub fn unscaled(scaled: Expr, axes: usize) -> Expr {
    const INVERSE_OF_THREE: i32 = 0xAAAA_AAABu32 as i32;
    (scaled * INVERSE_OF_THREE.wrapping_pow(axes as u32)) >> (3 * axes as i32)
}

pub fn largest_exact_sum(axes: usize) -> f64 {
    2f64.powi(31 - 3 * axes as i32)
}

/// Applies a map of vectors along each axis of a row-major cube with `side` elements on each of `axes` axes.
pub fn along_each_axis<T: Clone>(
    mut cube: Vec<T>,
    side: usize,
    axes: usize,
    map: impl Fn(&[T]) -> Vec<T>,
) -> Vec<T> {
    // Mapping the first axis and making it the last, once per axis, restores the order.
    for _ in 0..axes {
        let rest = cube.len() / side;
        let line = |n: usize| map(&(0..side).map(|k| cube[k * rest + n].clone()).collect::<Vec<_>>());
        cube = (0..rest).flat_map(line).collect();
    }
    cube
}

#[cfg(test)]
mod tests {
    use super::*;
    use kilnc_ir::Elem;

    #[test]
    fn the_maps_compute_a_correlation() {
        let x = [0.3, -1.2, 2.0, 0.7, -0.4, 1.9];
        let w = [0.5, -2.0, 1.25];
        for (transform, gain) in
            [(Transform::TwoOutputs, 1.0), (Transform::FourOutputs, 1.0), (Transform::Exact, 24.0)]
        {
            let inputs = transform.of_inputs(&x.map(|x| Expr::float(Elem::F64, x)));
            let weights =
                transform.weight_rows().into_iter().map(|g| g[0] * w[0] + g[1] * w[1] + g[2] * w[2]);
            let products: Vec<Expr> = inputs.iter().zip(weights).map(|(x, w)| x * w).collect();
            for (n, y) in transform.of_products(&products).iter().enumerate() {
                let expected = x[n] * w[0] + x[n + 1] * w[1] + x[n + 2] * w[2];
                assert!((y.as_const().unwrap().to_f64() - gain * expected).abs() < 1e-12);
            }
        }
    }
}
