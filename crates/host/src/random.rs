//! Seeded inputs that suit their use. A mask lets everything through.

use kilnc_ir::{Elem, Scalar, Tensor};
use kilnc_ir::{Error, Result};
use kilnc_nn::Interface;
use kilnc_nn::data::{Data, Strings};
use kilnc_nn::types::{DataType, Dim, Type};

/// The least and the greatest value.
pub type Range = (f64, f64);

const MOST_ELEMENTS: usize = 1 << 30;

/// `extent` gives the size of an open dimension from the input's name, the axis and the dimension.
pub fn inputs(
    model: &Interface,
    seed: u64,
    ranges: &[(String, Range)],
    mut extent: impl FnMut(&str, usize, &Dim) -> usize,
) -> Result<Vec<Data>> {
    if let Some((name, _)) = ranges.iter().find(|(name, _)| model.inputs.iter().all(|i| i.name != *name)) {
        return Err(Error::new(format!("--input-range: the model has no input '{name}'")));
    }
    let mut random = fastrand::Rng::with_seed(seed);
    let mut values = Vec::new();
    for input in &model.inputs {
        let cannot = |why: &str| {
            Error::new(format!("cannot make up the input '{}', as {why}", input.name))
                .remedy("give it as a file")
        };
        let declared = input.declared.as_ref().ok_or_else(|| cannot("it has no type"))?;
        let (elem, Some(dims)) = declared.innermost() else { return Err(cannot("its rank is not declared")) };
        let size = |(axis, dim): (usize, &Dim)| match dim {
            Dim::Fixed(size) => *size as usize,
            open => extent(&input.name, axis, open),
        };
        let shape: Vec<usize> = dims.iter().enumerate().map(size).collect();
        if shape.iter().fold(1usize, |count, &size| count.saturating_mul(size)) > MOST_ELEMENTS {
            return Err(cannot("it has more than 2^30 elements"));
        }
        let given = ranges.iter().rfind(|(name, _)| *name == input.name).map(|entry| entry.1);
        let is_mask =
            input.name.to_lowercase().contains("mask") && !matches!(elem, DataType::Elem(e) if e.is_float());
        let range = given.or(model.input_ranges.get(&input.name).copied()).or(is_mask.then_some((1.0, 1.0)));
        values.push(value(declared, &shape, range, &mut random).ok_or_else(|| cannot("it is a map"))?);
    }
    Ok(values)
}

fn value(declared: &Type, shape: &[usize], range: Option<Range>, random: &mut fastrand::Rng) -> Option<Data> {
    let count = shape.iter().product();
    Some(match declared {
        Type::Tensor { elem: DataType::Elem(elem), .. } => {
            Data::Tensor(Tensor::new(*elem, shape, (0..count).map(|_| number(*elem, range, random))))
        }
        Type::Tensor { elem: DataType::String, .. } => {
            let word = |_| (0..random.usize(1..6)).map(|_| random.lowercase()).collect::<String>().into();
            Data::Strings(Strings { shape: shape.to_vec(), values: (0..count).map(word).collect() })
        }
        Type::Sequence(item) => {
            Data::Sequence((0..2).map(|_| value(item, shape, range, random)).collect::<Option<_>>()?)
        }
        Type::Optional(item) => Data::Optional(Some(Box::new(value(item, shape, range, random)?))),
        Type::Map { .. } => return None,
    })
}

fn number(elem: Elem, range: Option<Range>, random: &mut fastrand::Rng) -> Scalar {
    let Some((least, greatest)) = elem.int_range() else {
        let (low, high) = range.unwrap_or((-1.0, 1.0));
        return Scalar::from_float(elem, low + (high - low) * random.f64());
    };
    // Narrow integers are samples or pixels. A wide one of unknown use is likely an index or a count.
    let default = if elem.bits() <= 16 { (least, greatest) } else { (0, 1) };
    let (low, high) = range.map_or(default, |(low, high)| (low.ceil() as i128, high.floor() as i128));
    let low = low.clamp(least, greatest);
    Scalar::from_int(elem, random.i128(low..=high.clamp(low, greatest)))
}
