//! Transforms the weights, once, when compiling.

use super::pattern::Convolution;
use super::transform::{EXACT_INPUT_GAIN, Transform, along_each_axis, largest_exact_sum};
use kilnc_ir::{Elem, Tensor, Value, Var};

/// With weights up to this and an input within `LARGEST_INPUT_SUM`, no transform overflows.
const LARGEST_FLOAT: f32 = 1e9;

pub struct TransformedWeights {
    pub value: Value,
    /// The variables that subscript the weights after the plane.
    pub axes: Vec<Var>,
}

/// `None` if the weights could make anything overflow.
pub fn transformed(conv: &Convolution, transform: Transform) -> Option<TransformedWeights> {
    let data = conv.weight.as_load()?.0.data()?;
    let position = conv.weight.constant_position()?;
    let taps: Vec<Var> = conv.windows.iter().map(|window| window.tap.clone()).collect();
    let mut axes = conv.weight.free_vars();
    axes.retain(|axis| !taps.contains(axis));
    axes.sort_by_key(|axis| std::cmp::Reverse(position.stride(axis).and_then(|stride| stride.as_const())));
    let (filters, steps) = position.starts_and_steps(&axes, &taps)?;
    let weight = |at: i64| match data.elem() {
        Elem::F32 => f32::from_le_bytes(data.bytes().as_chunks().0[at as usize]),
        _ => data.integer(at as usize) as f32,
    };
    let by_tap: Vec<Vec<f32>> =
        steps.iter().map(|step| filters.iter().map(|first| weight(first + step)).collect()).collect();
    let is_ordinary = by_tap.iter().flatten().all(|weight| weight.abs() <= LARGEST_FLOAT);
    if !is_ordinary || (conv.is_integer() && !sums_fit(conv, data, &taps)?) {
        return None;
    }

    let rows = transform.weight_rows();
    let response = |tap: usize| {
        let unit = (0..steps.len()).map(|n| f64::from(n == tap)).collect();
        along_each_axis(unit, 3, taps.len(), |w| {
            rows.iter().map(|g| g[0] * w[0] + g[1] * w[1] + g[2] * w[2]).collect()
        })
    };
    // What a weight of 1 at each tap adds to each plane.
    let responses: Vec<Vec<f64>> = (0..steps.len()).map(response).collect();
    let mut bytes = Vec::new();
    for plane in 0..responses[0].len() {
        let mut sums = vec![0.0; filters.len()];
        for (weights, factor) in by_tap.iter().zip(responses.iter().map(|response| response[plane])) {
            if factor != 0.0 {
                for (sum, &weight) in sums.iter_mut().zip(weights) {
                    *sum += factor * f64::from(weight);
                }
            }
        }
        if conv.is_integer() {
            if sums.iter().any(|sum| sum.abs() > i16::MAX.into()) {
                return None;
            }
            bytes.extend(sums.into_iter().flat_map(|sum| (sum as i16).to_le_bytes()));
        } else {
            bytes.extend(sums.into_iter().flat_map(|sum| (sum as f32).to_le_bytes()));
        }
    }
    let shape =
        [responses[0].len()].into_iter().chain(axes.iter().filter_map(|axis| axis.extent().as_usize()));
    let tensor = Tensor::from_bytes(conv.factor_elem(), shape.collect(), bytes)?;
    Some(TransformedWeights { value: Value::constant(tensor.derived_from(data)), axes })
}

/// Whether, for any input, its transform fits 16 bits and each result can be recovered.
fn sums_fit(conv: &Convolution, data: &Tensor, taps: &[Var]) -> Option<bool> {
    if data.is_replaceable() {
        return Some(false);
    }
    let (least, most) = conv.data.elem().int_range()?;
    let offset = i128::from(conv.offset);
    let largest_input = (most + offset).max(-(least + offset)) as f64;
    let reduced = [&conv.reduced[..], taps].concat();
    let mut filters = conv.weight.free_vars();
    filters.retain(|axis| !reduced.contains(axis));
    let (starts, steps) = conv.weight.constant_position()?.starts_and_steps(&filters, &reduced)?;
    let total =
        |start: &i64| steps.iter().map(|step| data.integer((start + step) as usize).abs()).sum::<i64>();
    let largest_sum = starts.iter().map(total).max()? as f64 * largest_input;
    let input_fits = largest_input * EXACT_INPUT_GAIN.powi(taps.len() as i32) <= i16::MAX.into();
    Some(input_fits && largest_sum < largest_exact_sum(taps.len()))
}
