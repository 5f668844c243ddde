//! Converts between maps and the plain tensors that stand for them in the C.

use bytes::Bytes;
use kilnc_ir::{Elem, Labels, Port, PortElem, Scalar, Tensor};
use kilnc_nn::data::{Data, Strings};
use std::collections::BTreeMap;

/// The sequence of maps that a ZipMap output stands for.
pub fn from_rows(labels: &Labels, rows: &Tensor) -> Option<Data> {
    let keys = match labels {
        Labels::Ints(keys) => Data::Tensor(Tensor::vector(Elem::I64, keys.iter().copied())),
        Labels::Strings(keys) => Data::Strings(Strings {
            shape: vec![keys.len()],
            values: keys.iter().cloned().map(Bytes::from).collect(),
        }),
    };
    let values: Vec<Data> = rows.iter().map(|value| Data::Tensor(Tensor::scalar(value))).collect();
    let map = |row: &[Data]| Data::Map { keys: Box::new(keys.clone()), values: row.to_vec() };
    Some(Data::Sequence(values.chunks(keys.shape()?[0].max(1)).map(map).collect()))
}

/// The inverse of [`from_rows`], for files that hold only tensors.
pub fn as_rows(data: &Data) -> Option<Tensor> {
    let Data::Sequence(maps) = data else { return None };
    let mut numbers = Vec::new();
    for map in maps {
        let Data::Map { values, .. } = map else { return None };
        for value in values {
            let Data::Tensor(value) = value else { return None };
            numbers.extend(value.iter());
        }
    }
    Tensor::vector(numbers.first()?.elem(), numbers.iter().copied())
        .reshaped(vec![maps.len(), numbers.len() / maps.len()])
}

/// The row for a map input: a column for each of the port's labels, or else for each key in rising order.
pub fn as_row(port: &Port, data: &Data) -> Option<Data> {
    fn arranged<'a, K: Ord>(entries: BTreeMap<K, &'a Data>, labels: Option<&[K]>) -> Vec<Option<&'a Data>> {
        match labels {
            Some(labels) => labels.iter().map(|label| entries.get(label).copied()).collect(),
            None => entries.into_values().map(Some).collect(),
        }
    }
    let Data::Map { keys, values } = data else { return None };
    let numbered = |keys: &Tensor| keys.iter().map(Scalar::to_i64).zip(values).collect();
    let columns = match (&**keys, &port.labels) {
        (_, labels) if values.is_empty() => vec![None; labels.as_ref().map_or(0, Labels::count)],
        (Data::Tensor(keys), Some(Labels::Ints(labels))) => arranged(numbered(keys), Some(labels)),
        (Data::Tensor(keys), None) => arranged(numbered(keys), None),
        (Data::Strings(keys), Some(Labels::Strings(labels))) => {
            arranged(keys.values.iter().map(|key| key.to_vec()).zip(values).collect(), Some(labels))
        }
        _ => return None,
    };
    let shape = vec![1, columns.len()];
    Some(match port.elem {
        PortElem::Number(elem) => {
            let number = |column: Option<&Data>| match column {
                Some(Data::Tensor(value)) if value.len() == 1 => Some(value.get(0).cast(elem)),
                _ => column.is_none().then(|| Scalar::zero(elem)),
            };
            Data::Tensor(Tensor::new(
                elem,
                &shape,
                columns.into_iter().map(number).collect::<Option<Vec<_>>>()?,
            ))
        }
        PortElem::String => {
            let text = |column: Option<&Data>| match column {
                Some(Data::Strings(value)) if value.values.len() == 1 => Some(value.values[0].clone()),
                _ => column.is_none().then(Bytes::new),
            };
            Data::Strings(Strings { shape, values: columns.into_iter().map(text).collect::<Option<_>>()? })
        }
    })
}
