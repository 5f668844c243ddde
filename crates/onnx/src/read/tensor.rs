//! `TensorProto` and `SparseTensorProto` to [`Data`], checked against their shapes.

use super::Storage;
use crate::data::{Data, Strings, element_count, unpack};
use crate::proto::{SparseTensorProto, TensorProto};
use crate::types::{DataType, list};
use crate::{Error, Result, bail, ensure, limits};
use bytes::Bytes;
use kilnc_ir::{Elem, Tensor};

const EXTERNAL: i32 = 1;

impl Storage {
    pub(crate) fn tensor(&mut self, proto: &TensorProto) -> Result<Data> {
        self.dense(proto).map_err(|error| match proto.name.is_empty() {
            true => error,
            false => error.within(format!("tensor '{}'", proto.name)),
        })
    }

    fn dense(&mut self, proto: &TensorProto) -> Result<Data> {
        let data_type = crate::types::data_type(proto.data_type.into())?;
        let (shape, count) = checked_shape(&proto.dims, data_type)?;
        let mismatch = |needed: usize, found: usize, unit: &str| {
            let name = &proto.name;
            let shape = list(&proto.dims);
            Error::new(format!(
                "tensor '{name}' is {data_type}{shape}, which takes {needed} {unit}, but it holds {found}"
            ))
            .remedy("export the model again")
        };
        let DataType::Elem(elem) = data_type else {
            return match proto.string_data.len() == count {
                true => Ok(Data::Strings(Strings { shape, values: proto.string_data.clone() })),
                false => Err(mismatch(count, proto.string_data.len(), "elements")),
            };
        };
        let packed_bytes = (count as u64 * u64::from(elem.bits())).div_ceil(8) as usize;
        let packed = match &proto.raw_data {
            _ if proto.data_location == EXTERNAL => self.external(proto, packed_bytes)?,
            Some(raw) if !raw.is_empty() => raw.clone(),
            // Unlike the other narrow types, these have an entry for each element.
            _ if elem.bits() == 6 => {
                let tensor = Tensor::from_bytes(elem, shape, typed_field(proto, elem));
                return tensor
                    .map(Data::Tensor)
                    .ok_or_else(|| mismatch(count, proto.int32_data.len(), "elements"));
            }
            _ => typed_field(proto, elem),
        };
        let found = packed.len();
        if elem == Elem::Bool
            && let Some(byte) = packed.iter().find(|&&byte| byte > 1)
        {
            let cause = format!("tensor '{}' holds {byte} as a bool, which must be 0 or 1", proto.name);
            return Err(Error::new(cause).remedy("write the file again"));
        }
        unpack(elem, shape, packed).map(Data::Tensor).ok_or_else(|| mismatch(packed_bytes, found, "bytes"))
    }

    pub(super) fn sparse(&mut self, proto: &SparseTensorProto) -> Result<Data> {
        let Some(values) = &proto.values else { bail!("a sparse tensor has no values") };
        self.densify(proto, values).map_err(|error| error.within(format!("sparse tensor '{}'", values.name)))
    }

    fn densify(&mut self, proto: &SparseTensorProto, values: &TensorProto) -> Result<Data> {
        let data_type = crate::types::data_type(values.data_type.into())?;
        let (shape, count) = checked_shape(&proto.dims, data_type)?;
        let element_bytes = data_type.elem().map_or(size_of::<Bytes>(), Elem::bytes);
        self.densified_bytes += count as u64 * element_bytes as u64;
        ensure!(
            self.densified_bytes <= limits::DENSIFIED_BYTES,
            "the sparse tensors exceed the limit of {} bytes once they are dense",
            limits::DENSIFIED_BYTES
        );
        let values = self.dense(values)?;
        let Some(&[stored]) = values.shape() else { bail!("its values are not a vector") };
        let positions = match proto.indices.as_ref().map(|indices| self.dense(indices)).transpose()? {
            Some(Data::Tensor(indices)) if indices.elem().is_int() => {
                positions(&indices, stored, &shape, count)?
            }
            None if stored == 0 => Vec::new(),
            _ => bail!("its indices are missing, or are not integers"),
        };
        Ok(match values {
            Data::Tensor(values) => {
                let mut dense = vec![0; count * element_bytes];
                for (position, value) in positions.iter().zip(values.bytes().chunks(element_bytes)) {
                    dense[position * element_bytes..][..element_bytes].copy_from_slice(value);
                }
                Data::Tensor(Tensor::from_bytes(values.elem(), shape, dense).expect("sized from the shape"))
            }
            Data::Strings(strings) => {
                let mut values = vec![Bytes::new(); count];
                for (&position, value) in positions.iter().zip(strings.values) {
                    values[position] = value;
                }
                Data::Strings(Strings { shape, values })
            }
            _ => unreachable!("a tensor message holds a tensor"),
        })
    }
}

/// Row-major positions, from either such positions or a row of coordinates for each value.
fn positions(indices: &Tensor, stored: usize, shape: &[usize], count: usize) -> Result<Vec<usize>> {
    let extents = match *indices.shape() {
        [rows] if rows == stored => &[count],
        [rows, rank] if rows == stored && rank == shape.len() => shape,
        _ => bail!("its indices have shape {}, for {stored} values", list(indices.shape())),
    };
    let position = |row: usize| {
        extents.iter().enumerate().try_fold(0, |position, (axis, &extent)| {
            let index = indices.get(row * extents.len() + axis).to_i64();
            ensure!(count > 0 && (0..extent as i64).contains(&index), "its index {index} is out of range");
            Ok(position * extent + index as usize)
        })
    };
    (0..stored).map(position).collect()
}

fn checked_shape(dims: &[i64], data_type: DataType) -> Result<(Vec<usize>, usize)> {
    limits::check_rank(dims.len())?;
    let Ok(shape) = dims.iter().map(|&extent| usize::try_from(extent)).collect::<Result<Vec<_>, _>>() else {
        bail!("shape {} has a negative extent", list(dims))
    };
    // An empty tensor's other extents are multiplied too, in strides.
    let filled: Vec<usize> = shape.iter().map(|&extent| extent.max(1)).collect();
    let most = limits::TENSOR_BYTES / data_type.elem().map_or(1, Elem::bytes) as u64;
    match (element_count(&filled), element_count(&shape)) {
        (Some(filled), Some(count)) if filled as u64 <= most => Ok((shape, count)),
        _ => bail!("{data_type}{} is too large: the limit is {} bytes", list(dims), limits::TENSOR_BYTES),
    }
}

/// The repeated field that holds this type, as the bytes that `raw_data` would hold.
fn typed_field(proto: &TensorProto, elem: Elem) -> Bytes {
    fn narrowed(values: impl Iterator<Item = u64>, bytes: usize) -> Bytes {
        let mut all = Vec::with_capacity(values.size_hint().0 * bytes);
        for value in values {
            all.extend_from_slice(&value.to_le_bytes()[..bytes]);
        }
        all.into()
    }
    match elem {
        Elem::F32 => narrowed(proto.float_data.iter().map(|value| value.to_bits().into()), 4),
        Elem::F64 => narrowed(proto.double_data.iter().map(|value| value.to_bits()), 8),
        Elem::I64 => narrowed(proto.int64_data.iter().map(|&value| value as u64), 8),
        Elem::U32 | Elem::U64 => narrowed(proto.uint64_data.iter().copied(), elem.bytes()),
        Elem::Bool => {
            narrowed(proto.int32_data.iter().map(|&value| u64::from(value.cast_unsigned().min(255))), 1)
        }
        _ => narrowed(proto.int32_data.iter().map(|&value| value as u64), elem.bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::tensor_proto;

    fn read(elem: Elem, dims: &[i64], int32_data: &[i32]) -> Result<Data> {
        let data_type = crate::types::code_of(DataType::Elem(elem)) as i32;
        let proto =
            TensorProto { dims: dims.into(), data_type, int32_data: int32_data.into(), ..Default::default() };
        Storage::default().tensor(&proto)
    }

    #[test]
    fn typed_fields_hold_bit_patterns() {
        assert_eq!(read(Elem::F16, &[1], &[0x3c00]).unwrap(), Data::Tensor(Tensor::vector(Elem::F16, [1])));
        assert_eq!(
            read(Elem::I4, &[3], &[0xf1, 2]).unwrap(),
            Data::Tensor(Tensor::vector(Elem::I4, [1, -1, 2]))
        );
        assert_eq!(
            read(Elem::F6E2M3, &[2], &[8, 16]).unwrap(),
            Data::Tensor(Tensor::vector(Elem::F6E2M3, [1, 2]))
        );
    }

    #[test]
    fn shapes_must_match_their_data() {
        let cases: [(&[i64], &str); 4] =
            [(&[3], "12 bytes"), (&[-1], "negative"), (&[1 << 40, 1 << 40], "too large"), (&[1; 33], "rank")];
        for (dims, expected) in cases {
            assert!(read(Elem::I32, dims, &[1]).unwrap_err().cause().contains(expected));
        }
    }

    #[test]
    fn sparse_tensors_take_positions_or_coordinates() {
        let sparse = |indices: Tensor| {
            let values = Some(tensor_proto(&Tensor::vector(Elem::F32, [5, 6])));
            let indices = Some(tensor_proto(&indices));
            Storage::default().sparse(&SparseTensorProto { values, indices, dims: vec![2, 2] })
        };
        let dense = Data::Tensor(Tensor::new(Elem::F32, &[2, 2], [0, 5, 6, 0]));
        assert_eq!(sparse(Tensor::vector(Elem::I64, [1, 2])).unwrap(), dense);
        assert_eq!(sparse(Tensor::new(Elem::I64, &[2, 2], [0, 1, 1, 0])).unwrap(), dense);
        assert!(sparse(Tensor::vector(Elem::I64, [1, 4])).unwrap_err().cause().contains("out of range"));
    }
}
