//! ONNX's codes and messages for types.

use crate::proto::TypeProto;
use crate::{Error, Result, bail, limits};
use kilnc_ir::Elem;
pub use kilnc_nn::types::*;

const STRING_CODE: i64 = 8;

/// `TensorProto.DataType`.
#[rustfmt::skip]
const CODES: [(i64, Elem); 25] = [
    (1, Elem::F32), (2, Elem::U8), (3, Elem::I8), (4, Elem::U16), (5, Elem::I16), (6, Elem::I32),
    (7, Elem::I64), (9, Elem::Bool), (10, Elem::F16), (11, Elem::F64), (12, Elem::U32), (13, Elem::U64),
    (16, Elem::BF16), (17, Elem::F8E4M3Fn), (18, Elem::F8E4M3Fnuz), (19, Elem::F8E5M2),
    (20, Elem::F8E5M2Fnuz), (21, Elem::U4), (22, Elem::I4), (23, Elem::F4E2M1), (24, Elem::F8E8M0),
    (25, Elem::U2), (26, Elem::I2), (27, Elem::F6E2M3), (28, Elem::F6E3M2),
];

pub fn data_type(code: i64) -> Result<DataType> {
    match (code, CODES.iter().find(|entry| entry.0 == code)) {
        (_, Some(entry)) => Ok(DataType::Elem(entry.1)),
        (STRING_CODE, _) => Ok(DataType::String),
        (14 | 15, _) => Err(Error::new("complex element types are not supported")
            .remedy("export real and imaginary parts as a last axis of size 2")),
        (0, _) => bail!("the element type is not given"),
        _ => bail!("unknown element type {code}"),
    }
}

pub fn code_of(data_type: DataType) -> i64 {
    CODES.iter().find(|entry| DataType::Elem(entry.1) == data_type).map_or(STRING_CODE, |entry| entry.0)
}

/// `None` where the message leaves the type, or a part of it, out.
pub fn declared_type(proto: &TypeProto) -> Result<Option<Type>> {
    let inner = |proto: &Option<Box<TypeProto>>| -> Result<Option<Box<Type>>> {
        Ok(proto.as_deref().map(declared_type).transpose()?.flatten().map(Box::new))
    };
    if let Some(tensor) = proto.tensor_type.as_ref().filter(|tensor| tensor.elem_type != 0) {
        let rank = tensor.shape.as_ref().map_or(0, |shape| shape.dim.len());
        limits::check_rank(rank)?;
        let shape = tensor.shape.as_ref().map(|shape| {
            let dims = shape.dim.iter().map(|dim| match (dim.dim_value, dim.dim_param.as_deref()) {
                (Some(extent @ 0..), _) => Dim::Fixed(extent),
                (_, None | Some("" | "?" | "-1")) => Dim::Unknown,
                (_, Some(name)) => Dim::Named(name.to_owned()),
            });
            dims.collect()
        });
        Ok(Some(Type::Tensor { elem: data_type(tensor.elem_type.into())?, shape }))
    } else if let Some(sequence) = &proto.sequence_type {
        Ok(inner(&sequence.elem_type)?.map(Type::Sequence))
    } else if let Some(optional) = &proto.optional_type {
        Ok(inner(&optional.elem_type)?.map(Type::Optional))
    } else if let Some(map) = &proto.map_type {
        let key = data_type(map.key_type.into())?;
        Ok(inner(&map.value_type)?.map(|value| Type::Map { key, value }))
    } else if proto.sparse_tensor_type.is_some() {
        Err(Error::new("sparse tensors are supported only as constants").remedy("pass a dense tensor"))
    } else {
        Ok(None)
    }
}
