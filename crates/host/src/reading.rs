//! What a table or a recording is read for: the user's choices, and the inputs whose types and shapes it takes.

use crate::{calls, fit, stack};
use kilnc_ir::{Elem, Error, Quantization, Result, Scalar, Tensor};
use kilnc_nn::Interface;
use kilnc_nn::data::Data;
use kilnc_nn::types::{DataType, Dim, Type, ValueInfo};
use kilnc_pipeline::Options;

/// Settles what a file leaves open. Whatever is `None` is found from the file, or else asked for.
#[derive(Clone, Default)]
pub struct Reading {
    /// Names, numbers from 1, and ranges of either.
    pub columns: Vec<String>,
    pub has_header: Option<bool>,
    pub delimiter: Option<u8>,
    pub decimal_mark: Option<char>,
    pub skipped_lines: usize,
    /// What stands for an empty cell.
    pub missing: Option<f64>,
    /// Whether the numbers are the integers that the model stores, and not the real values that those stand for.
    pub values_are_stored: Option<bool>,
    /// Of a recording, counted from 1.
    pub channels: Vec<usize>,
    /// The new positions in each window of a recording.
    pub hop: Option<usize>,
}

/// An input, as a call takes it.
#[derive(Clone)]
pub struct Parameter {
    /// Among the inputs of a call.
    pub position: usize,
    pub info: ValueInfo,
    /// Each is `None` if it is open and not pinned, and all if the rank is open.
    pub extents: Option<Vec<Option<usize>>>,
    pub streamed_axis: Option<usize>,
    /// `None` also where each integer stands for itself.
    pub quantization: Option<Quantization>,
    /// Whether the model remembers earlier calls.
    pub has_state: bool,
}

impl Parameter {
    pub fn all_of(model: &Interface, options: &Options) -> Vec<Parameter> {
        let parameter = |(position, info): (usize, ValueInfo)| {
            let pinned = |name: &str| fit::pinned_size(model, options, name).map(|size| size as usize);
            let extent = |(axis, dim): (usize, &Dim)| match dim {
                Dim::Fixed(size) => Some(*size as usize),
                Dim::Named(name) => pinned(name),
                Dim::Unknown => pinned(&format!("{}:{axis}", info.name)),
            };
            let dims = stack::declared_dims(&info);
            let stream = options.state.streams.iter().find(|stream| stream.input == info.name);
            let quantization = model.input_quantizations.get(&info.name).copied();
            Parameter {
                position,
                extents: dims.map(|dims| dims.iter().enumerate().map(extent).collect()),
                streamed_axis: stream.map(|stream| stream.axis),
                quantization: quantization.filter(|steps| steps.scale != 1.0 || steps.zero_point != 0),
                has_state: calls::has_state(model, options),
                info,
            }
        };
        calls::as_called(model, options).inputs.into_iter().enumerate().map(parameter).collect()
    }

    pub fn name(&self) -> &str {
        &self.info.name
    }

    pub fn is_optional(&self) -> bool {
        matches!(self.info.declared, Some(Type::Optional(_)))
    }

    /// Whether an array of this shape is a streamed input's, with a whole number of hops.
    pub fn takes_whole_hops_of(&self, shape: &[usize]) -> bool {
        let (Some(axis), Some(extents)) = (self.streamed_axis, &self.extents) else { return false };
        let hop = extents.get(axis).copied().flatten();
        shape.len() == extents.len() && hop.is_some_and(|hop| shape[axis].is_multiple_of(hop))
    }

    /// For messages, as in `'x', f32[1, 4]`.
    pub fn title(&self) -> String {
        let Some(Type::Tensor { elem, shape: Some(dims) }) = &self.info.declared else {
            return format!("'{}'", self.name());
        };
        let pinned =
            |(dim, extent): (&Dim, &Option<usize>)| extent.map_or(dim.to_string(), |n| n.to_string());
        let extents = Vec::from_iter(dims.iter().zip(self.extents.iter().flatten()).map(pinned));
        format!("'{}', {elem}[{}]", self.name(), extents.join(", "))
    }

    /// Gives floats the input's type where no doubt can arise: NumPy computes in doubles unless it is told otherwise,
    /// and floats for a quantised input are real values.
    pub fn converted(&self, data: Data) -> Data {
        let (Data::Tensor(floats), Ok(DataType::Elem(elem))) = (&data, self.data_type()) else { return data };
        let shape = floats.shape();
        match self.quantization {
            Some(steps) if floats.elem().is_float() && floats.is_finite() => {
                let stored = floats.iter().map(|real| quantized(real.to_f64(), steps, elem));
                Data::Tensor(Tensor::new(elem, shape, stored))
            }
            _ if floats.elem() == Elem::F64 && elem == Elem::F32 => {
                Data::Tensor(Tensor::new(elem, shape, floats.iter()))
            }
            _ => data,
        }
    }

    pub fn data_type(&self) -> Result<DataType> {
        match &self.info.declared {
            Some(Type::Tensor { elem, .. }) => Ok(*elem),
            _ => Err(Error::new(format!("the input '{}' is no plain tensor", self.name()))
                .remedy("give its value in a .pb file")),
        }
    }
}

/// The nearest step, with ties away from zero as TFLite has them, and the nearest end for a value beyond the range.
pub fn quantized(real: f64, steps: Quantization, elem: Elem) -> Scalar {
    Scalar::from_float(elem, f64::from((real as f32 / steps.scale).round()) + steps.zero_point as f64)
}

/// The least and the greatest real value that the type stands for.
pub fn real_range(steps: Quantization, elem: Elem) -> (f64, f64) {
    let real = |stored: Scalar| (stored.to_f64() - steps.zero_point as f64) * f64::from(steps.scale);
    (real(Scalar::lowest(elem)), real(Scalar::highest(elem)))
}

pub fn quantization_note(input: &str, steps: Quantization, elem: Elem) -> String {
    let (low, high) = real_range(steps, elem);
    format!("real values are quantised for '{input}', which clips them to {} .. {}", low as f32, high as f32)
}

/// As in `1 row` and `2 rows`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
