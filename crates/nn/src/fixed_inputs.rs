//! Inputs whose values the user gives when compiling.

use crate::types::{DataType, Dim, Type, ValueInfo};
use crate::{Error, Interface, Options, Result};
use kilnc_ir::{Elem, Scalar, Tensor};

/// `None` for an input that stays a parameter.
pub fn fixed_input(input: &ValueInfo, options: &Options) -> Result<Option<Tensor>> {
    let Some(words) = options.input_values.get(&input.name) else { return Ok(None) };
    let refusal = |cause: String| Error::new(format!("--input-value {}: {cause}", input.name));
    let Some(declared @ Type::Tensor { elem: DataType::Elem(elem), shape }) = &input.declared else {
        return Err(refusal("the input is no tensor of numbers".into()).remedy("leave it a parameter"));
    };
    let number = |word: &String| {
        parsed(word.trim(), *elem).ok_or_else(|| {
            refusal(format!("'{word}' is no value of the type {elem}"))
                .remedy("give numbers with commas between them, as in 1,2")
        })
    };
    let values: Vec<Scalar> = words.iter().map(number).collect::<Result<_>>()?;

    // The first open axis takes the values that the others leave.
    let dims = shape.clone().unwrap_or_else(|| vec![Dim::Unknown; usize::from(values.len() > 1)]);
    let fixed = |dim: &Dim| if let Dim::Fixed(extent) = dim { Some(*extent as usize) } else { None };
    let mut rest = Some(values.len() / dims.iter().filter_map(fixed).fold(1, usize::saturating_mul).max(1));
    let shape = Vec::from_iter(dims.iter().map(|dim| fixed(dim).or_else(|| rest.take()).unwrap_or(1)));
    if shape.iter().copied().fold(1, usize::saturating_mul) != values.len() {
        let cause = format!("the number of values is {}, and the input is {declared}", values.len());
        return Err(refusal(cause).remedy("give each element, in row-major order"));
    }
    Ok(Some(Tensor::new(*elem, &shape, values)))
}

fn parsed(word: &str, elem: Elem) -> Option<Scalar> {
    let Some((least, most)) = elem.int_range() else {
        return Some(Scalar::from_float(elem, word.parse().ok()?));
    };
    if elem == Elem::Bool
        && let Ok(flag) = word.to_lowercase().parse::<bool>()
    {
        return Some(Scalar::from_int(elem, flag.into()));
    }
    let value = word.parse().ok().filter(|value| (least..=most).contains(value))?;
    Some(Scalar::from_int(elem, value))
}

/// Refuses a name that would be silently ignored.
pub(crate) fn check_names(model: &Interface, options: &Options) -> Result<()> {
    let is_unknown = |name: &&String| model.inputs.iter().all(|input| input.name != **name);
    match options.input_values.keys().find(is_unknown) {
        Some(name) if model.frozen_inputs.iter().any(|frozen| frozen.0 == *name) => Err(Error::new(format!(
            "--input-value names '{name}', which has an initializer and is a constant already"
        ))
        .remedy("leave the flag out, or remove the initializer from the model")),
        Some(name) => {
            Err(Error::new(format!("--input-value names '{name}', which is no input of the model"))
                .remedy("`kilnc inspect` lists the inputs"))
        }
        None => Ok(()),
    }
}
