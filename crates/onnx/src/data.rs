//! Test data in ONNX's `.pb` files.

use crate::proto::{MapProto, Message, OptionalProto, SequenceProto, TensorProto};
use crate::read::Storage;
use crate::types::{DataType, Type, code_of, data_type};
use crate::{Error, Result, bail, ensure};
use bytes::Bytes;
use kilnc_ir::Tensor;
pub use kilnc_nn::data::*;
use kilnc_nn::file::map_file;
use std::path::{Path, PathBuf};

/// `SequenceProto.DataType`, which `OptionalProto` shares.
mod kind {
    pub const TENSOR: i32 = 1;
    pub const SEQUENCE: i32 = 3;
    pub const MAP: i32 = 4;
    pub const OPTIONAL: i32 = 5;
}

/// Also gives the files of its external data. The messages cannot be told apart, so `declared` picks one; `None`
/// means a tensor.
pub fn read(path: &Path, declared: Option<&Type>) -> Result<(Data, Vec<PathBuf>)> {
    let mut storage = Storage::beside(path);
    let data = map_file(path).and_then(|bytes| decode(bytes, declared, &mut storage));
    Ok((data.map_err(|error| error.in_file(path))?, storage.files()))
}

/// The name in a file that holds a tensor.
pub fn name_in(path: &Path) -> Option<String> {
    Some(TensorProto::decode(map_file(path).ok()?).ok()?.name)
}

/// The bytes of a `.pb` file.
pub fn encode(data: &Data, name: &str) -> Vec<u8> {
    let name = name.to_owned();
    match data {
        Data::Tensor(tensor) => TensorProto { name, ..tensor_proto(tensor) }.encode_to_vec(),
        Data::Strings(strings) => TensorProto { name, ..strings_proto(strings) }.encode_to_vec(),
        Data::Sequence(items) => SequenceProto { name, ..sequence_proto(items) }.encode_to_vec(),
        Data::Optional(item) => OptionalProto { name, ..optional_proto(item.as_deref()) }.encode_to_vec(),
        Data::Map { keys, values } => MapProto { name, ..map_proto(keys, values) }.encode_to_vec(),
    }
}

fn decode(bytes: Bytes, declared: Option<&Type>, storage: &mut Storage) -> Result<Data> {
    fn message<M: Message + Default>(bytes: Bytes, what: &str) -> Result<M> {
        M::decode(bytes)
            .map_err(|cause| Error::new(format!("this is not an ONNX {what}")).note(cause.to_string()))
    }
    match declared {
        None | Some(Type::Tensor { .. }) => storage.tensor(&message(bytes, "tensor")?),
        Some(Type::Sequence(_)) => Ok(Data::Sequence(sequence(&message(bytes, "sequence")?, storage)?)),
        Some(Type::Optional(_)) => optional(&message(bytes, "optional")?, storage),
        Some(Type::Map { .. }) => map(&message(bytes, "map")?, storage),
    }
}

fn sequence(proto: &SequenceProto, storage: &mut Storage) -> Result<Vec<Data>> {
    match proto.elem_type {
        0 | kind::TENSOR => proto.tensor_values.iter().map(|item| storage.tensor(item)).collect(),
        kind::SEQUENCE => {
            proto.sequence_values.iter().map(|item| sequence(item, storage).map(Data::Sequence)).collect()
        }
        kind::MAP => proto.map_values.iter().map(|item| map(item, storage)).collect(),
        kind::OPTIONAL => proto.optional_values.iter().map(|item| optional(item, storage)).collect(),
        other => bail!("sequences of kind {other} are not supported"),
    }
}

fn optional(proto: &OptionalProto, storage: &mut Storage) -> Result<Data> {
    let item = match proto {
        OptionalProto { tensor_value: Some(item), .. } => storage.tensor(item)?,
        OptionalProto { sequence_value: Some(item), .. } => Data::Sequence(sequence(item, storage)?),
        OptionalProto { map_value: Some(item), .. } => map(item, storage)?,
        OptionalProto { optional_value: Some(item), .. } => optional(item, storage)?,
        _ => return Ok(Data::Optional(None)),
    };
    Ok(Data::Optional(Some(Box::new(item))))
}

fn map(proto: &MapProto, storage: &mut Storage) -> Result<Data> {
    let values = proto.values.as_ref().map_or(Ok(Vec::new()), |values| sequence(values, storage))?;
    let keys = match data_type(proto.key_type.into())? {
        DataType::Elem(elem) => Data::Tensor(Tensor::vector(elem, proto.keys.iter().copied())),
        DataType::String => {
            Data::Strings(Strings { shape: vec![proto.string_keys.len()], values: proto.string_keys.clone() })
        }
    };
    ensure!(keys.shape() == Some(&[values.len()]), "a map does not have one value for each key");
    Ok(Data::Map { keys: Box::new(keys), values })
}

pub fn tensor_proto(tensor: &Tensor) -> TensorProto {
    TensorProto { raw_data: Some(pack(tensor)), ..header(DataType::Elem(tensor.elem()), tensor.shape()) }
}

pub fn strings_proto(strings: &Strings) -> TensorProto {
    TensorProto { string_data: strings.values.clone(), ..header(DataType::String, &strings.shape) }
}

fn header(elem: DataType, shape: &[usize]) -> TensorProto {
    let dims = shape.iter().map(|&extent| extent as i64).collect();
    TensorProto { dims, data_type: code_of(elem) as i32, ..TensorProto::default() }
}

fn kind_of(data: &Data) -> i32 {
    match data {
        Data::Tensor(_) | Data::Strings(_) => kind::TENSOR,
        Data::Sequence(_) => kind::SEQUENCE,
        Data::Map { .. } => kind::MAP,
        Data::Optional(_) => kind::OPTIONAL,
    }
}

fn sequence_proto(items: &[Data]) -> SequenceProto {
    let elem_type = items.first().map_or(kind::TENSOR, kind_of);
    let mut proto = SequenceProto { elem_type, ..SequenceProto::default() };
    for item in items {
        match item {
            Data::Tensor(tensor) => proto.tensor_values.push(tensor_proto(tensor)),
            Data::Strings(strings) => proto.tensor_values.push(strings_proto(strings)),
            Data::Sequence(items) => proto.sequence_values.push(sequence_proto(items)),
            Data::Optional(item) => proto.optional_values.push(optional_proto(item.as_deref())),
            Data::Map { keys, values } => proto.map_values.push(map_proto(keys, values)),
        }
    }
    proto
}

fn optional_proto(item: Option<&Data>) -> OptionalProto {
    let mut proto = OptionalProto { elem_type: item.map_or(0, kind_of), ..OptionalProto::default() };
    match item {
        None => {}
        Some(Data::Tensor(tensor)) => proto.tensor_value = Some(tensor_proto(tensor)),
        Some(Data::Strings(strings)) => proto.tensor_value = Some(strings_proto(strings)),
        Some(Data::Sequence(items)) => proto.sequence_value = Some(sequence_proto(items)),
        Some(Data::Optional(item)) => proto.optional_value = Some(Box::new(optional_proto(item.as_deref()))),
        Some(Data::Map { keys, values }) => proto.map_value = Some(map_proto(keys, values)),
    }
    proto
}

fn map_proto(keys: &Data, values: &[Data]) -> MapProto {
    let mut proto = MapProto { values: Some(sequence_proto(values)), ..MapProto::default() };
    match keys {
        Data::Tensor(keys) => {
            proto.key_type = code_of(DataType::Elem(keys.elem())) as i32;
            proto.keys = keys.iter().map(|key| key.to_i64()).collect();
        }
        Data::Strings(keys) => {
            proto.key_type = code_of(DataType::String) as i32;
            proto.string_keys = keys.values.clone();
        }
        _ => unreachable!("a map's keys are a vector"),
    }
    proto
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containers_survive_a_round_trip() {
        let tensor = Type::Tensor { elem: DataType::String, shape: None };
        let words = Data::Strings(Strings { shape: vec![2], values: vec!["a".into(), "".into()] });
        let scores = [0.25f32, 0.75].map(|score| Data::Tensor(Tensor::scalar(score))).to_vec();
        let maps = Data::Sequence(vec![Data::Map { keys: Box::new(words.clone()), values: scores }]);
        let cases = [
            (words.clone(), tensor.clone()),
            (maps, Type::Sequence(Box::new(tensor.clone()))),
            (Data::Optional(None), Type::Optional(Box::new(tensor.clone()))),
            (Data::Optional(Some(Box::new(Data::Sequence(vec![words])))), Type::Optional(Box::new(tensor))),
        ];
        for (data, declared) in cases {
            assert_eq!(
                decode(encode(&data, "x").into(), Some(&declared), &mut Storage::default()).unwrap(),
                data
            );
        }
    }

    #[test]
    fn a_bool_is_zero_or_one() {
        let proto = TensorProto { data_type: 9, raw_data: Some(vec![0x54].into()), ..Default::default() };
        let error = decode(proto.encode_to_vec().into(), None, &mut Storage::default()).unwrap_err();
        assert!(error.to_string().contains("holds 84 as a bool"), "{error}");
    }
}
