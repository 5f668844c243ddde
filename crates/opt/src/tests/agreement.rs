//! Holds a rewrite to the promise of every pass: on any input, the results change only by rounding.

use kilnc_ir::{Elem, Program, RunError, Scalar, State, Tensor, Value, interpret};

/// Of the largest finite magnitude in a result.
const ROUNDING: f64 = 1e-4;
/// Some steps between subnormal floats, whose rounding does not shrink with them.
const SUBNORMAL_ROUNDING: f64 = 1e-42;
/// The size that each open dimension gets, if its bounds allow.
pub const SHORT: &[i64] = &[5];
/// Enough to fill the windows of the tests, and to go round their rings.
const CALLS_WITH_STATE: usize = 10;

/// How the float inputs of a run are drawn. Integers take any value of a byte.
#[derive(Clone, Copy, Debug)]
pub enum Floats {
    /// Uniform, up to this magnitude.
    UpTo(f64),
    /// Up to 1, but for one element of each input.
    WithOne(f64),
}

pub const ORDINARY: &[Floats] = &[Floats::UpTo(1.0)];

pub const ANY: &[Floats] = &[
    Floats::UpTo(1.0),
    Floats::UpTo(1e28),
    Floats::UpTo(1e-38),
    Floats::WithOne(1e28),
    Floats::WithOne(f64::INFINITY),
    Floats::WithOne(f64::NEG_INFINITY),
    Floats::WithOne(f64::NAN),
];

/// Runs both programs on the same inputs, and describes the first difference. Integers may be `steps` apart.
pub fn compare(before: &Program, after: &Program, inputs: &[Floats], steps: f64) -> Result<(), String> {
    compare_at(before, after, inputs, steps, SHORT)
}

/// As [`compare`], with the open dimensions at each of some sizes. Only the first size gets every kind of input.
pub fn compare_at(
    before: &Program,
    after: &Program,
    inputs: &[Floats],
    steps: f64,
    sizes: &[i64],
) -> Result<(), String> {
    let at_first_size = inputs.iter().map(|&floats| (floats, sizes[0]));
    let at_other_sizes = sizes[1..].iter().map(|&size| (inputs[0], size));
    for (floats, size) in at_first_size.chain(at_other_sizes) {
        let expected = run(before, floats, size);
        let found = run(after, floats, size);
        if size == sizes[0]
            && let Some(Err(cause)) = expected.first()
        {
            return Err(format!("the case itself cannot run on {floats:?}: {cause}"));
        }
        for (call, (expected, found)) in expected.iter().zip(&found).enumerate() {
            let agrees = match (expected, found) {
                (Ok(expected), Ok(found)) => expected.iter().zip(found).all(|(a, b)| are_close(a, b, steps)),
                _ => expected == found,
            };
            if !agrees {
                return Err(format!("call {call} on {floats:?} gives {found:#?}, and not {expected:#?}"));
            }
        }
    }
    Ok(())
}

/// The outputs of each call, without the states.
fn run(program: &Program, floats: Floats, open_size: i64) -> Vec<Result<Vec<Tensor>, RunError>> {
    let mut random = fastrand::Rng::with_seed(1);
    let dims =
        Vec::from_iter(program.dims.iter().map(|dim| open_size.clamp(dim.range().min, dim.range().max)));
    let shape_of = |value: &Value| {
        let size = |symbol: &_| Some(dims[program.dims.iter().position(|dim| dim == symbol)?]);
        Vec::from_iter(value.shape().iter().map(|extent| extent.evaluate(&size).unwrap() as usize))
    };
    let mut parameters = program.input_values();
    parameters.truncate(parameters.len() - program.states.len());
    let mut states = Vec::from_iter(program.states.iter().map(State::initial_tensor));

    let mut calls = Vec::new();
    for _ in 0..if states.is_empty() { 1 } else { CALLS_WITH_STATE } {
        let mut inputs = Vec::new();
        for parameter in &parameters {
            inputs.push(draw(parameter.elem(), &shape_of(parameter), floats, &mut random));
        }
        inputs.extend(states.iter().cloned());
        let mut outcome = interpret(program, &dims, &inputs);
        if let Ok(outputs) = &mut outcome {
            states = outputs.split_off(outputs.len() - states.len());
        }
        calls.push(outcome);
    }
    calls
}

fn draw(elem: Elem, shape: &[usize], floats: Floats, random: &mut fastrand::Rng) -> Tensor {
    let count: usize = shape.iter().product();
    if !elem.is_float() {
        return Tensor::new(elem, shape, (0..count).map(|_| random.i64(-128..128)));
    }
    let mut values = Vec::from_iter((0..count).map(|_| 2.0 * random.f64() - 1.0));
    match floats {
        Floats::UpTo(most) => {
            for value in &mut values {
                *value *= most;
            }
        }
        Floats::WithOne(odd) => values[random.usize(..count)] = odd,
    }
    Tensor::new(elem, shape, values)
}

fn are_close(expected: &Tensor, found: &Tensor, steps: f64) -> bool {
    if expected.elem() != found.elem() || expected.shape() != found.shape() {
        return false;
    }
    let finite = expected.iter().map(Scalar::to_f64).filter(|value| value.is_finite());
    let largest = finite.map(f64::abs).fold(0.0, f64::max);
    let tolerance = if expected.elem().is_float() { ROUNDING * largest + SUBNORMAL_ROUNDING } else { steps };
    let is_close = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance;
    expected.iter().zip(found.iter()).all(|(a, b)| is_close(a.to_f64(), b.to_f64()))
}
