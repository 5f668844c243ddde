//! The attributes of custom operators, and those operators that the user defines.

use super::prelude::*;
use crate::model::{Declaration, Node};
use flexbuffers::{FlexBufferType, Reader};
use kilnc_ir::attr::Plain;
use kilnc_nn::CustomCall;
use std::ops::RangeInclusive;

/// A custom operator that comes with one of the runtimes.
pub const fn custom_op(
    name: &'static str,
    counterpart: &'static str,
    lower: fn(&mut Context) -> Results,
) -> Operator {
    Operator { is_custom: true, ..op(name, counterpart, lower) }
}

/// The converter does not know a custom operator, so it often declares the outputs as scalars, or with the wrong type.
pub fn correct_custom_output(node: &Node, output: &mut Declaration, states_rank: bool) {
    output.has_rank = states_rank || !output.shape.is_empty();
    if node.operator == super::detection::NAME {
        output.elem = Elem::F32;
    }
}

/// They are a FlexBuffer map.
fn attributes(bytes: &[u8]) -> Result<Vec<(String, Plain)>> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let malformed =
        || Error::new("the node's custom options are no FlexBuffer map of numbers, text and lists");
    let map = Reader::get_root(bytes).and_then(|root| root.get_map()).map_err(|_| malformed())?;
    let entry = |n: usize| {
        let key = map.keys_vector().index(n).ok()?.get_key().ok()?;
        Some((key.to_owned(), plain(&map.index(n).ok()?, bytes.len())?))
    };
    (map.len() <= bytes.len()).then(|| (0..map.len()).map(entry).collect()).flatten().ok_or_else(malformed)
}

fn plain(value: &Reader<&[u8]>, most_elements: usize) -> Option<Plain> {
    use FlexBufferType::*;
    let is_float = |value: &Reader<&[u8]>| matches!(value.flexbuffer_type(), Float | IndirectFloat);
    Some(match value.flexbuffer_type() {
        Bool => i64::from(value.get_bool().ok()?).into(),
        Int | IndirectInt => value.get_i64().ok()?.into(),
        UInt | IndirectUInt => i64::try_from(value.get_u64().ok()?).ok()?.into(),
        Float | IndirectFloat => (value.get_f64().ok()? as f32).into(),
        String => value.get_str().ok()?.into(),
        _ => {
            let vector = value.get_vector().ok().filter(|vector| vector.len() <= most_elements)?;
            let items: Vec<_> = (0..vector.len()).map(|n| vector.index(n).ok()).collect::<Option<_>>()?;
            match items.iter().any(is_float) {
                true => items
                    .iter()
                    .map(|item| Some(item.get_f64().ok()? as f32))
                    .collect::<Option<Vec<_>>>()?
                    .into(),
                false => items.iter().map(|item| item.get_i64().ok()).collect::<Option<Vec<_>>>()?.into(),
            }
        }
    })
}

/// Without the converter's notes to itself, whose names start with an underscore.
pub fn attribute_names(node: &Node) -> Result<Vec<String>> {
    if super::mediapipe::has_structure_for_options(node) {
        return Ok(Vec::new());
    }
    let names = attributes(&node.custom_options)?.into_iter().map(|(name, _)| name);
    Ok(names.filter(|name| !name.starts_with('_')).collect())
}

fn find_attribute(cx: &Context, name: &str) -> Result<Option<Plain>> {
    cx.reads().note_option(name);
    let found = attributes(&cx.node().custom_options)?.into_iter().find(|entry| entry.0 == name);
    Ok(found.map(|(_, value)| value))
}

pub fn has_attribute(cx: &Context, name: &str) -> Result<bool> {
    Ok(find_attribute(cx, name)?.is_some())
}

fn required_attribute(cx: &Context, name: &str) -> Result<Plain> {
    find_attribute(cx, name)?.ok_or_else(|| Error::new(format!("the option '{name}' is missing")))
}

fn integer_within(value: &Plain, name: &str, range: &RangeInclusive<i64>) -> Result<i64> {
    let integer = value.to_int().ok().and_then(|integer| i64::try_from(integer).ok());
    integer.filter(|integer| range.contains(integer)).ok_or_else(|| {
        Error::new(format!(
            "the option '{name}' is {value}, and must be from {} to {}",
            range.start(),
            range.end()
        ))
    })
}

/// An integer attribute of a custom operator, within a range.
pub fn attribute(cx: &Context, name: &str, range: RangeInclusive<i64>) -> Result<i64> {
    integer_within(&required_attribute(cx, name)?, name, &range)
}

/// One or more integers, each within a range.
pub fn list_attribute(cx: &Context, name: &str, range: RangeInclusive<i64>) -> Result<Vec<i64>> {
    let items = required_attribute(cx, name)?.to_list().unwrap_or_default();
    ensure!(!items.is_empty(), "the option '{name}' must be a list of one or more integers");
    items.iter().map(|item| integer_within(item, name, &range)).collect()
}

pub fn real_attribute(cx: &Context, name: &str) -> Result<f32> {
    let value = required_attribute(cx, name)?;
    let real = value
        .to_f64()
        .map_err(|_| Error::new(format!("the option '{name}' is {value}, and must be a number")));
    Ok(real? as f32)
}

pub fn apply_custom(cx: &mut Context) -> Results {
    let node = cx.node();
    let inputs = Vec::from_iter(cx.inputs()?.into_iter().map(|input| input.value));
    let has_stored_sizes =
        !cx.flags.gives_sizes() && inputs.iter().all(|input| input.static_shape().is_some());
    let mut outputs = Vec::new();
    for n in 0..node.outputs.len() {
        let output = cx.output(n)?;
        let mut info = output.info();
        if !has_stored_sizes {
            info.open_axes(|dimension| {
                output.open_axes.iter().any(|&axis| output.dimension(axis) == dimension)
            });
        }
        outputs.push(info.declared);
    }
    let call = CustomCall {
        operator: &node.operator,
        inputs,
        outputs,
        attributes: attributes(&node.custom_options)?,
    };
    // The definition is given every attribute, and judges them itself.
    for (name, _) in call.attributes.iter() {
        cx.reads().note_option(name);
    }
    cx.custom.apply(&mut cx.builder, call)
}
