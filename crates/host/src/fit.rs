//! Finds flags for a model that does not compile without any, in the shapes of sample inputs. Their values never
//! reach the compiler, and a flag that the user gave always stands. A sample holds the parameters of one call.

use crate::marshal::tensors;
use kilnc_nn::ElementExtent;
use kilnc_nn::Interface;
use kilnc_nn::data::Data;
use kilnc_nn::types::{Dim, Type};
use kilnc_pipeline::Options;
use std::collections::BTreeMap;

/// Gives a size of its own to each axis that a sample makes differ from an earlier one of its name.
pub fn with_separate_dims(model: &Interface, options: &Options, samples: &[&[Data]]) -> Options {
    let mut separated = options.clone();
    let called = crate::calls::as_called(model, options);
    for sample in samples {
        let mut sizes = BTreeMap::new();
        for (input, data) in called.inputs.iter().zip(*sample) {
            let Some(Type::Tensor { shape: Some(dims), .. }) = &input.declared else { continue };
            for (axis, (dim, &size)) in dims.iter().zip(data.shape().unwrap_or_default()).enumerate() {
                if let Dim::Named(name) = dim
                    && *sizes.entry(name).or_insert(size) != size
                    && pinned_size(model, options, name).is_none()
                {
                    separated.front.separate_dims.insert(format!("{}:{axis}", input.name));
                }
            }
        }
    }
    separated
}

/// Adds the shapes of inputs that declare no rank, and of the tensors in sequences.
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
        let items = samples.iter().flat_map(|sample| tensors(&sample[position]));
        let shapes: Vec<&[usize]> = items.filter_map(Data::shape).collect();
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

/// The flags that make `fitted` of `given`, as a shell takes them.
pub fn added_flags(given: &Options, fitted: &Options) -> Vec<String> {
    let mut flags = Vec::new();
    let mut add = |flag: &str, value: String| {
        let quoted = shlex::try_quote(&value).unwrap_or(value.as_str().into());
        flags.push(format!("{flag} {quoted}"));
    };
    for (flag, old, new) in [
        ("--input-dim", &given.front.input_dims, &fitted.front.input_dims),
        ("--max-dim", &given.front.max_dims, &fitted.front.max_dims),
    ] {
        for (dim, size) in new.iter().filter(|(dim, _)| !old.contains_key(*dim)) {
            add(flag, format!("{dim}={size}"));
        }
    }
    for place in fitted.front.separate_dims.difference(&given.front.separate_dims) {
        add("--separate-dim", place.clone());
    }
    for (input, shape) in &fitted.front.sequence_element_shapes {
        if !given.front.sequence_element_shapes.contains_key(input) {
            let extents = shape.iter().map(|extent| match extent {
                ElementExtent::Exactly(size) => size.to_string(),
                ElementExtent::UpTo(size) => format!("<={size}"),
            });
            add("--sequence-element-shape", format!("{input}=[{}]", Vec::from_iter(extents).join(",")));
        }
    }
    flags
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
