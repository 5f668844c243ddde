//! Compares a result with its reference through any containers: kinds, types and shapes must be equal.

use crate::maps;
use crate::tolerance::{Distance, Precision, Tolerance};
use kilnc_ir::{Elem, Node, PortElem, Program, Tensor};
use kilnc_nn::data::Data;

/// The distance of each output from its reference.
pub fn outputs(program: &Program, got: &[Data], expected: &[Data], tolerance: &Tolerance) -> Vec<Distance> {
    let distance = |((precision, got), expected)| compare(got, expected, tolerance, precision);
    precisions(program).zip(got).zip(expected).map(distance).collect()
}

/// That of each output.
pub fn precisions(program: &Program) -> impl Iterator<Item = Precision> {
    let narrowest = narrowest_float(&program.nodes);
    program.outputs.iter().map(move |port| {
        let is_float = matches!(port.elem, PortElem::Number(elem) if elem.is_float());
        let step = port.quantization.map(|q| if is_float { f64::from(q.scale.abs()) } else { 1.0 });
        Precision { step, narrowest }
    })
}

fn narrowest_float(nodes: &[Node]) -> Option<Elem> {
    let own = nodes.iter().flat_map(|node| &node.outputs).map(|value| value.elem());
    let nested = nodes.iter().flat_map(Node::regions).filter_map(|region| narrowest_float(&region.nodes));
    own.chain(nested)
        .filter(|elem| matches!(elem, Elem::F16 | Elem::BF16))
        .max_by_key(|&elem| elem == Elem::BF16)
}

fn compare(got: &Data, expected: &Data, tolerance: &Tolerance, precision: Precision) -> Distance {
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
            let (our_keys, ours) = by_key(got);
            let (their_keys, theirs) = by_key(expected);
            match our_keys == their_keys {
                true => compare(&ours, &theirs, tolerance, precision),
                false => fault(format!("has the keys {our_keys:?} where {their_keys:?} were expected")),
            }
        }
        // Test data for a ZipMap output may hold the plain tensor that the C gives.
        _ => match (maps::as_rows(got), expected) {
            (Some(rows), Data::Tensor(_)) => compare(&Data::Tensor(rows), expected, tolerance, precision),
            _ => fault(format!("is {} where {} was expected", describe(got), describe(expected))),
        },
    }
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
