//! Compares a result with its reference through any containers: kinds, types and shapes must be equal.

use super::tolerance::{Distance, Precision, Tolerance};
use kilnc_ir::{Elem, Tensor};
use kilnc_onnx::data::Data;

pub fn compare(got: &Data, expected: &Data, tolerance: &Tolerance, precision: Precision) -> Distance {
    let fault = |text: String| Distance { fault: Some(text), ..Distance::default() };
    let each = |got: &[Data], expected: &[Data]| {
        let mut total = Distance::default();
        for (position, (got, expected)) in got.iter().zip(expected).enumerate() {
            let item = compare(got, expected, tolerance, precision);
            total.largest_error = total.largest_error.max(item.largest_error);
            total.largest_magnitude = total.largest_magnitude.max(item.largest_magnitude);
            total.fault = total.fault.or(item.fault.map(|text| format!("item {position}: {text}")));
        }
        total
    };
    match (got, expected) {
        (Data::Tensor(a), Data::Tensor(b)) if a.elem() == b.elem() && a.shape() == b.shape() => {
            tolerance.measure(a, b, precision)
        }
        (Data::Strings(a), Data::Strings(b)) if a.shape == b.shape => {
            match a.values.iter().zip(&b.values).enumerate().find(|(_, (a, b))| a != b) {
                Some((at, (a, b))) => {
                    let [a, b] = [a, b].map(|text| String::from_utf8_lossy(text));
                    fault(format!("string {at} is {a:?} where {b:?} was expected"))
                }
                None => Distance::default(),
            }
        }
        (Data::Sequence(a), Data::Sequence(b)) if a.len() == b.len() => each(a, b),
        (Data::Optional(None), Data::Optional(None)) => Distance::default(),
        (Data::Optional(Some(a)), _) => compare(a, expected, tolerance, precision),
        (_, Data::Optional(Some(b))) => compare(got, b, tolerance, precision),
        (Data::Map { .. }, Data::Map { .. }) => {
            let ((our_keys, ours), (their_keys, theirs)) = (by_key(got), by_key(expected));
            match our_keys == their_keys {
                true => compare(&ours, &theirs, tolerance, precision),
                false => fault(format!("has the keys {our_keys:?} where {their_keys:?} were expected")),
            }
        }
        // Test data for a ZipMap output may hold the plain tensor that the C gives.
        (Data::Sequence(maps), Data::Tensor(rows)) => match map_values(maps, rows) {
            Some(ours) => tolerance.measure(&ours, rows, precision),
            None => fault(format!("is {} where {} was expected", describe(got), describe(expected))),
        },
        _ => fault(format!("is {} where {} was expected", describe(got), describe(expected))),
    }
}

fn map_values(maps: &[Data], like: &Tensor) -> Option<Tensor> {
    let mut bytes = Vec::new();
    for map in maps {
        let Data::Map { values, .. } = map else { return None };
        for value in values {
            let Data::Tensor(value) = value else { return None };
            bytes.extend_from_slice(value.bytes());
        }
    }
    Tensor::from_bytes(like.elem(), like.shape().to_vec(), bytes).filter(|_| like.elem() == Elem::F32)
}

/// A map's keys in order, and its values in that order: as one vector if they are numbers, so that they share
/// one magnitude.
fn by_key(map: &Data) -> (Vec<String>, Data) {
    let Data::Map { keys, values } = map else { unreachable!("the caller matched a map") };
    let keys: Vec<String> = match &**keys {
        Data::Tensor(keys) => keys.iter().map(|key| key.to_string()).collect(),
        Data::Strings(keys) => keys.values.iter().map(|key| key.escape_ascii().to_string()).collect(),
        _ => Vec::new(),
    };
    let mut entries: Vec<(String, Data)> = keys.into_iter().zip(values.iter().cloned()).collect();
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    let (keys, values): (Vec<String>, Vec<Data>) = entries.into_iter().unzip();
    let number = |value: &Data| match value {
        Data::Tensor(value) if value.len() == 1 => Some(value.get(0)),
        _ => None,
    };
    match values.iter().map(number).collect::<Option<Vec<_>>>() {
        Some(numbers) if !numbers.is_empty() => {
            (keys, Data::Tensor(Tensor::vector(numbers[0].elem(), numbers)))
        }
        _ => (keys, Data::Sequence(values)),
    }
}

/// The type and shape, for messages.
pub fn describe(data: &Data) -> String {
    match data {
        Data::Tensor(tensor) => format!("{}{:?}", tensor.elem(), tensor.shape()),
        Data::Strings(strings) => format!("string{:?}", strings.shape),
        Data::Sequence(items) => format!("a sequence of {}", items.len()),
        Data::Optional(Some(item)) => describe(item),
        Data::Optional(None) => "absent".into(),
        Data::Map { values, .. } => format!("a map of {}", values.len()),
    }
}
