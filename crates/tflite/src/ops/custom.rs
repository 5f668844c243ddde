//! The attributes of custom operators, and those operators that the user defines.

use super::prelude::*;
use crate::model::Node;
use flexbuffers::{FlexBufferType, Reader};
use kilnc_ir::attr::Plain;
use kilnc_nn::CustomCall;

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

pub fn attribute_names(node: &Node) -> Result<Vec<String>> {
    Ok(attributes(&node.custom_options)?.into_iter().map(|(name, _)| name).collect())
}

/// An integer attribute of a custom operator, within a range.
pub fn attribute(cx: &Context, name: &str, range: std::ops::RangeInclusive<i64>) -> Result<i64> {
    cx.reads().note_option(name);
    let found = attributes(&cx.node().custom_options)?.into_iter().find(|entry| entry.0 == name);
    let value = found
        .and_then(|(_, value)| value.to_int().ok())
        .ok_or_else(|| Error::new(format!("the option '{name}' is missing")))?;
    let fitting = i64::try_from(value).ok().filter(|value| range.contains(value));
    fitting.ok_or_else(|| {
        Error::new(format!(
            "the option '{name}' is {value}, and must be from {} to {}",
            range.start(),
            range.end()
        ))
    })
}

pub fn apply_custom(cx: &mut Context) -> Results {
    let node = cx.node();
    let call = CustomCall {
        operator: &node.operator,
        inputs: cx.inputs()?.into_iter().map(|input| input.value).collect(),
        outputs: (0..node.outputs.len()).map(|n| Ok(cx.output(n)?.info().declared)).collect::<Result<_>>()?,
        attributes: attributes(&node.custom_options)?,
    };
    // The definition is given every attribute, and judges them itself.
    for (name, _) in call.attributes.iter() {
        cx.reads().note_option(name);
    }
    cx.custom.apply(&mut cx.builder, call)
}
