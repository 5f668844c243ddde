//! When a tensor is close enough to its reference, and how far off it is.

use kilnc_ir::{Elem, Scalar, Tensor};
use kilnc_ir::{Error, Result};
use serde::Deserialize;
use std::path::Path;

/// Overrides of the default rule, from the command line or a `data.json`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Tolerance {
    pub rtol: Option<f64>,
    /// For quantised and 8-bit integers it counts steps.
    pub atol: Option<f64>,
    /// The greatest norm of the error, as a share of the reference's norm.
    pub rms: Option<f64>,
    #[serde(skip)]
    pub max_ulp: Option<u64>,
    /// `atol` as a multiple of the type's machine epsilon.
    #[serde(skip)]
    pub atol_eps: Option<f64>,
    /// Holds floats to the tighter default of the conformance tests, and quantised values to exactness.
    #[serde(skip)]
    pub strict: bool,
    /// Holds quantised values to exactness.
    #[serde(skip)]
    pub exact_steps: bool,
}

/// What the model says about how precise an output can be.
#[derive(Clone, Copy, Debug, Default)]
pub struct Precision {
    /// The distance between neighbouring values of a quantised output: 1, or its scale once dequantised.
    pub step: Option<f64>,
    /// The narrowest 16-bit float that the model computes with.
    pub narrowest: Option<Elem>,
}

/// The outcome of comparing two tensors of one type and shape.
#[derive(Clone, Debug, Default)]
pub struct Distance {
    pub largest_error: f64,
    pub largest_magnitude: f64,
    /// Says what is out of tolerance.
    pub fault: Option<String>,
}

impl Tolerance {
    /// Fills what is not set from the `data.json` beside the model, if there is one.
    pub fn or_beside(self, model: &Path) -> Result<Tolerance> {
        let path = model.with_file_name("data.json");
        if !path.is_file() {
            return Ok(self);
        }
        let text = std::fs::read(&path).map_err(|cause| Error::io("read", &path, cause))?;
        let file: Tolerance = serde_json::from_slice(&text).map_err(|e| Error::new(e).at(path.display()))?;
        if self.max_ulp.is_some() || self.atol_eps.is_some() {
            return Ok(self);
        }
        let atol = self.atol.or(file.atol.filter(|&atol| atol > 0.0));
        Ok(Tolerance { rtol: self.rtol.or(file.rtol), atol, rms: self.rms.or(file.rms), ..self })
    }

    /// The relative and absolute bound, and the steps between floats that pass in any case.
    fn bounds(&self, elem: Elem, magnitude: f64, precision: Precision) -> (f64, f64, u64) {
        let allows_a_step = !self.strict && !self.exact_steps && elem.bits() >= 8;
        let step = if allows_a_step { precision.step } else { None };
        if !elem.is_float() {
            let counts_steps = elem.is_int() && (precision.step.is_some() || elem.bits() == 8);
            let atol = if counts_steps { self.atol.or(step).unwrap_or(0.0) } else { 0.0 };
            return (0.0, atol, 0);
        }
        let given_atol = self.atol.or(self.atol_eps.map(|count| count * machine_epsilon(elem)));
        if let Some(ulps) = self.max_ulp {
            return (self.rtol.unwrap_or(0.0), given_atol.unwrap_or(0.0), ulps);
        }
        let epsilon = |elem: Elem| match elem {
            Elem::F16 if !self.strict => machine_epsilon(elem),
            Elem::BF16 => machine_epsilon(elem),
            _ => 0.0,
        };
        let of_narrowest = if self.strict { 0.0 } else { precision.narrowest.map_or(0.0, epsilon) };
        let epsilon = epsilon(elem).max(of_narrowest);
        let atol = match self.strict && epsilon == 0.0 {
            true => 1e-6 * magnitude.clamp(0.1, 1e3),
            false => (epsilon.max(1e-4) * magnitude).max(step.unwrap_or(0.0)),
        };
        // Any rounding tie moves an 8-bit float by a whole step. Narrower ones have too few to spare one.
        let is_default = self.rtol.is_none() && given_atol.is_none() && !self.strict;
        let ulps = u64::from(is_default && elem.bits() == 8);
        (self.rtol.unwrap_or((2.0 * epsilon).max(1e-3)), given_atol.unwrap_or(atol), ulps)
    }

    /// The relative and the absolute error that each element of a reference allows.
    pub fn allowed(&self, expected: &Tensor, precision: Precision) -> (f64, f64) {
        let (rtol, atol, _) = self.bounds(expected.elem(), largest_magnitude(expected), precision);
        (rtol, atol)
    }

    pub fn measure(&self, got: &Tensor, expected: &Tensor, precision: Precision) -> Distance {
        let elem = expected.elem();
        let finite = || expected.iter().map(Scalar::to_f64).filter(|value| value.is_finite());
        let largest_magnitude = largest_magnitude(expected);
        let (rtol, atol, ulps) = self.bounds(elem, largest_magnitude, precision);

        let mut largest_error = 0.0f64;
        let mut squares = 0.0;
        let mut outside = 0;
        let mut worst: Option<(f64, usize)> = None;
        for (position, (ours, theirs)) in got.iter().zip(expected.iter()).enumerate() {
            // A bool must be the byte 0 or 1, which `Scalar` would hide.
            let error = match elem {
                Elem::Bool => f64::from(got.bytes()[position] != expected.bytes()[position]),
                _ => error_between(ours, theirs),
            };
            largest_error = largest_error.max(error);
            squares += error * error;
            let close = error <= atol + rtol * theirs.to_f64().abs()
                || (elem.is_float() && ulps_between(ours, theirs) <= ulps);
            if error != 0.0 && !(error.is_finite() && close) {
                outside += 1;
                worst = worst.filter(|&(other, _)| other >= error).or(Some((error, position)));
            }
        }

        let norm = finite().map(|value| value * value).sum::<f64>().sqrt();
        let fault = match (worst, self.rms) {
            (Some((_, position)), _) => Some(format!(
                "{outside} of {} values are out of tolerance (rtol {rtol:.1e}, atol {atol:.1e}); \
                 the worst, at {:?}, is {} where {} was expected",
                expected.len(),
                subscripts(position, expected.shape()),
                got.get(position),
                expected.get(position),
            )),
            (None, Some(rms)) if squares.sqrt() > rms * norm => Some(format!(
                "the root mean square error is {:.1e} of the reference, above {rms:.1e}",
                squares.sqrt() / norm
            )),
            _ => None,
        };
        Distance { largest_error, largest_magnitude, fault }
    }
}

fn largest_magnitude(values: &Tensor) -> f64 {
    values.iter().map(|value| value.to_f64().abs()).filter(|value| value.is_finite()).fold(0.0, f64::max)
}

/// The distance from 1 to the next float.
fn machine_epsilon(elem: Elem) -> f64 {
    Scalar::from_bits(elem, Scalar::from_float(elem, 1.0).bits() + 1).to_f64() - 1.0
}

/// Zero between two NaNs or equal infinities; infinite between one of them and anything else.
fn error_between(a: Scalar, b: Scalar) -> f64 {
    if !a.elem().is_float() {
        return (a.to_int() - b.to_int()).abs() as f64;
    }
    match (a.to_f64(), b.to_f64()) {
        (a, b) if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        (a, b) if a.is_finite() && b.is_finite() => (a - b).abs(),
        _ => f64::INFINITY,
    }
}

fn ulps_between(a: Scalar, b: Scalar) -> u64 {
    let sign = if a.elem() == Elem::F8E8M0 { 0 } else { 1 << (a.elem().bits() - 1) };
    let rank = |x: Scalar| i128::from(x.bits() & !sign) * if x.bits() & sign == 0 { 1 } else { -1 };
    rank(a).abs_diff(rank(b)) as u64
}

fn subscripts(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut subscripts = vec![0; shape.len()];
    for (subscript, extent) in subscripts.iter_mut().zip(shape).rev() {
        (*subscript, position) = (position % extent, position / extent);
    }
    subscripts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(tolerance: Tolerance, step: Option<f64>, elem: Elem, got: &[f64], expected: &[f64]) -> bool {
        let tensor = |values: &[f64]| Tensor::vector(elem, values.iter().copied());
        let precision = Precision { step, narrowest: None };
        tolerance.measure(&tensor(got), &tensor(expected), precision).fault.is_none()
    }

    #[test]
    fn default_rule() {
        let nan = f64::NAN;
        let inf = f64::INFINITY;
        let cases = [
            (Elem::F32, None, &[100.09, 0.009][..], &[100.0, 0.0][..], true),
            (Elem::F32, None, &[100.2, 0.0], &[100.0, 0.0], false),
            (Elem::F32, None, &[100.0, 0.011], &[100.0, 0.0], false),
            (Elem::F32, None, &[nan, inf], &[nan, inf], true),
            (Elem::F32, None, &[nan], &[1.0], false),
            (Elem::F32, None, &[1.0], &[inf], false),
            (Elem::F32, None, &[inf, 2.0], &[inf, 1.0], false),
            (Elem::BF16, None, &[1.008], &[1.0], true),
            (Elem::F8E8M0, None, &[1.0], &[4.0], false),
            (Elem::I64, None, &[100_001.0], &[100_000.0], false),
            (Elem::I8, None, &[4.0], &[5.0], false),
            (Elem::I8, Some(1.0), &[4.0], &[5.0], true),
            (Elem::I8, Some(1.0), &[3.0], &[5.0], false),
            (Elem::U2, Some(1.0), &[0.0], &[1.0], false),
        ];
        for (elem, step, got, expected, verdict) in cases {
            assert_eq!(passes(Tolerance::default(), step, elem, got, expected), verdict, "{elem} {got:?}");
        }
    }

    #[test]
    fn overrides() {
        let atol = Tolerance { atol: Some(4.0), ..Tolerance::default() };
        assert!(passes(atol, None, Elem::U8, &[1.0], &[5.0]));
        assert!(!passes(atol, None, Elem::I64, &[1.0], &[2.0]));
        assert!(!passes(Tolerance { rms: Some(0.1), ..atol }, None, Elem::F32, &[1.0], &[2.0]));
        let ulp = Tolerance { max_ulp: Some(1), ..Tolerance::default() };
        let epsilon = f64::from(f32::EPSILON);
        assert!(passes(ulp, None, Elem::F32, &[1.0 + epsilon], &[1.0]));
        assert!(!passes(ulp, None, Elem::F32, &[1.0 + 2.0 * epsilon], &[1.0]));
    }
}
