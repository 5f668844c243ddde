//! Operators that look each element up in a table of keys.

use crate::data::Data;
use crate::model::Attribute;
use crate::ops::movement::ordering::{KeyTable, gathered};
use crate::ops::prelude::*;
use crate::ops::strings::text::string_vector;

/// An attribute of one or more numbers or strings, as a vector.
fn vector_of(cx: &Context, name: &str) -> Result<Data> {
    Ok(match cx.attribute(name) {
        Some(Attribute::Int(value)) => Data::Tensor(Tensor::vector(Elem::I64, [*value])),
        Some(Attribute::Ints(values)) => Data::Tensor(Tensor::vector(Elem::I64, values.iter().copied())),
        Some(Attribute::Float(value)) => Data::Tensor(Tensor::vector(Elem::F32, [*value])),
        Some(Attribute::Floats(values)) => Data::Tensor(Tensor::vector(Elem::F32, values.iter().copied())),
        Some(Attribute::String(value)) => string_vector(vec![value.clone()]),
        Some(Attribute::Strings(values)) => string_vector(values.clone()),
        _ => cx.data(name)?,
    })
}

fn length(data: &Data) -> usize {
    match data {
        Data::Tensor(tensor) => tensor.len(),
        Data::Strings(strings) => strings.values.len(),
        _ => 0,
    }
}

/// Maps the input's elements from keys to values. The default comes from the attribute for the values' type.
fn translate(cx: &mut Context, keys: &Data, values: &Data) -> Result<Outputs> {
    let count = length(values);
    ensure!(length(keys) == count, "there are {} keys and {count} values", length(keys));
    cx.ignore(&["default_float", "default_int64", "default_string"]);
    let default = match values {
        _ if cx.has("default_tensor") => "default_tensor",
        Data::Tensor(values) if values.elem().is_float() => "default_float",
        Data::Tensor(_) => "default_int64",
        _ => "default_string",
    };
    // The default stands first, so that a key's place plus 1 is its value's.
    let choices = match (vector_of(cx, default)?, values) {
        (Data::Tensor(default), Data::Tensor(values)) if default.len() == 1 => {
            Data::Tensor(Tensor::vector(values.elem(), default.iter().chain(values.iter())))
        }
        (Data::Strings(default), Data::Strings(values)) if default.values.len() == 1 => {
            string_vector([&default.values[..], &values.values].concat())
        }
        _ => bail!("attribute '{default}' must be one value of the values' type"),
    };
    let x = cx.operand(0)?;
    let places = KeyTable::new(keys)?.places_of(cx, &x)?;
    let choice = |at: &[Index]| vec![(places.at(at).to_index() + 1).clamped(0, count)];
    Ok(gathered(cx, &Operand::constant(&choices)?, places.shape(), choice)?.into())
}

/// From strings to integers or back, whichever the input calls for.
fn translate_either_way(cx: &mut Context, strings: Data, integers: Data) -> Result<Outputs> {
    match cx.operand(0)? {
        Operand::Strings(_) => translate(cx, &strings, &integers),
        _ => translate(cx, &integers, &strings),
    }
}

pub(super) fn map_categories(cx: &mut Context) -> Result<Outputs> {
    translate_either_way(cx, vector_of(cx, "cats_strings")?, vector_of(cx, "cats_int64s")?)
}

pub(super) fn encode_classes(cx: &mut Context) -> Result<Outputs> {
    let classes = vector_of(cx, "classes_strings")?;
    let numbers = Tensor::vector(Elem::I64, 0..length(&classes) as i64);
    translate_either_way(cx, classes, Data::Tensor(numbers))
}

pub(super) fn encode_labels(cx: &mut Context) -> Result<Outputs> {
    let only = |prefix: &str| {
        let names = ["strings", "int64s", "floats", "tensor"].map(|suffix| format!("{prefix}_{suffix}"));
        match &names.iter().filter(|name| cx.has(name)).collect::<Vec<_>>()[..] {
            [name] => vector_of(cx, name),
            _ => bail!("exactly one of the attributes {} must be set", names.join(", ")),
        }
    };
    let keys = only("keys")?;
    let values = only("values")?;
    translate(cx, &keys, &values)
}

pub(super) fn one_hot(cx: &mut Context) -> Result<Outputs> {
    // The input's type picks one.
    cx.ignore(&["cats_int64s", "cats_strings"]);
    let (x, categories) = match cx.operand(0)? {
        Operand::Tensor(x) => {
            (cx.map(&x, |value| value.cast(Elem::I64)).into(), vector_of(cx, "cats_int64s")?)
        }
        strings => (strings, vector_of(cx, "cats_strings")?),
    };
    let places = KeyTable::new(&categories)?.places_of(cx, &x)?;
    if !cx.flag("zeros") {
        let cause = || "an element is none of the categories, and attribute 'zeros' is 0".to_string();
        cx.check_all(places.shape(), |at| places.at(at).at_least(0), Status::InvalidValue, cause)?;
    }
    let shape = [places.shape(), &shape![length(&categories)]].concat();
    Ok(cx.compute(Elem::F32, &shape, |at| places.at(&at[..places.rank()]).equals(&at[places.rank()])).into())
}

/// The caller passes a map as the row that these operators would make of it.
pub(super) fn map_row(cx: &mut Context) -> Result<Operand> {
    // These have shaped the model's input.
    cx.ignore(&["int64_vocabulary", "string_vocabulary", "max_map"]);
    match cx.operand(0)? {
        Operand::Map { row, .. } => Ok(*row),
        other => bail!("a map is needed, not {other}"),
    }
}

pub(super) fn cast_map(cx: &mut Context) -> Result<Outputs> {
    let is_sparse = cx.choice("map_form", &["DENSE", "SPARSE"])? == "SPARSE";
    let to = match cx.choice("cast_to", &["TO_FLOAT", "TO_INT64", "TO_STRING"])? {
        "TO_FLOAT" => DataType::Elem(Elem::F32),
        "TO_INT64" => DataType::Elem(Elem::I64),
        _ => DataType::String,
    };
    let row = map_row(cx)?;
    if is_sparse && row.data_type() != to && [row.data_type(), to].contains(&DataType::String) {
        let cause = "a sparse map cannot be cast to or from text, as a missing key is not passed";
        return Err(Error::new(cause).remedy("cast the result with a Cast node instead"));
    }
    crate::ops::math::cast::cast_operand(cx, row, to)
}
