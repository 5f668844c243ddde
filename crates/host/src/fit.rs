//! Takes the sizes that a model leaves open from sample inputs. Their values never reach the compiler, and a
//! flag that the user gave always stands. A sample holds the parameters of one call.

use crate::marshal::tensors;
use kilnc_nn::ElementExtent;
use kilnc_nn::Interface;
use kilnc_nn::data::{Data, Strings};
use kilnc_nn::types::{Dim, Type};
use kilnc_pipeline::Options;
use std::collections::BTreeMap;

/// Adds only what a model cannot be compiled without: unknown ranks, and room for sequences and strings.
pub fn with_capacities(model: &Interface, options: &Options, samples: &[&[Data]]) -> Options {
    fitted(model, options, samples, false)
}

/// Also pins each open dimension on which the samples agree.
pub fn pinned(model: &Interface, options: &Options, samples: &[&[Data]]) -> Options {
    fitted(model, options, samples, true)
}

fn fitted(model: &Interface, given: &Options, samples: &[&[Data]], pin: bool) -> Options {
    let mut options = given.clone();
    let front = &mut options.front;
    let mut pins: BTreeMap<String, Option<u64>> = BTreeMap::new();
    for (position, input) in crate::calls::as_called(model, given).inputs.iter().enumerate() {
        let Some(declared) = &input.declared else { continue };
        let values = || samples.iter().map(|sample| tensors(&sample[position]));
        if !given.has_max_sequence_length {
            front.max_sequence_length =
                values().map(|items| items.len() as u64).fold(front.max_sequence_length, u64::max);
        }
        for item in values().flatten().filter(|_| !given.has_max_string_bytes) {
            if let Data::Strings(Strings { values, .. }) = item {
                front.max_string_bytes =
                    values.iter().map(|text| text.len() as u64).fold(front.max_string_bytes, u64::max);
            }
        }

        let shapes: Vec<&[usize]> = values().flatten().filter_map(Data::shape).collect();
        let Some(rank) = shapes.iter().map(|shape| shape.len()).max() else { continue };
        let dims = declared.innermost().1;
        let extents = (0..rank).map(|axis| {
            let sizes = || shapes.iter().map(|shape| shape.get(axis).map_or(1, |&size| size as u64));
            (sizes().max().unwrap_or(0), sizes().min() == sizes().max(), dims.and_then(|dims| dims.get(axis)))
        });
        if holds_sequence(declared) {
            let extent = |(largest, is_uniform, dim): (u64, bool, Option<&Dim>)| {
                let is_exact = is_uniform && (pin || matches!(dim, Some(Dim::Fixed(_))));
                if is_exact { ElementExtent::Exactly(largest) } else { ElementExtent::UpTo(largest) }
            };
            front
                .sequence_element_shapes
                .entry(input.name.clone())
                .or_insert_with(|| extents.map(extent).collect());
            continue;
        }
        for (axis, (largest, is_uniform, dim)) in extents.enumerate() {
            let key = match dim {
                Some(Dim::Named(name)) => name.clone(),
                Some(Dim::Unknown) => format!("{}:{axis}", input.name),
                None if dims.is_none() => format!("{}:{axis}", input.name),
                _ => continue,
            };
            if given_size(model, given, &key).is_some() {
                continue;
            } else if is_uniform && (pin || dims.is_none()) {
                pins.entry(key)
                    .and_modify(|size| *size = size.filter(|&size| size == largest))
                    .or_insert(Some(largest));
            } else if dims.is_none() {
                front.max_dims.insert(key, largest);
            }
        }
    }
    front.input_dims.extend(pins.into_iter().filter_map(|(key, size)| Some((key, size?))));
    options
}

fn holds_sequence(declared: &Type) -> bool {
    matches!(declared, Type::Sequence(_))
        || matches!(declared, Type::Optional(inner) if holds_sequence(inner))
}

/// What `--input-dim`, or else `--max-dim`, says of a dimension.
pub fn given_size(model: &Interface, options: &Options, dim: &str) -> Option<u64> {
    pinned_size(model, options, dim).or_else(|| flagged(model, &options.front.max_dims, dim))
}

pub fn pinned_size(model: &Interface, options: &Options, dim: &str) -> Option<u64> {
    flagged(model, &options.front.input_dims, dim)
}

/// A flag's value for a dimension, under its name or at any of its places.
fn flagged(model: &Interface, flag: &BTreeMap<String, u64>, dim: &str) -> Option<u64> {
    let mut keys = vec![dim.to_owned()];
    for input in &model.inputs {
        let dims =
            input.declared.iter().flat_map(|declared| declared.innermost().1.unwrap_or(&[])).enumerate();
        let places = dims.filter(|(_, other)| matches!(other, Dim::Named(name) if name == dim));
        keys.extend(places.map(|(axis, _)| format!("{}:{axis}", input.name)));
    }
    keys.iter().find_map(|key| flag.get(key)).copied()
}
