//! Values on the host: a model's constants, and test data.
//!
//! A [`Tensor`] takes a byte for each element narrower than that; [`pack`] and [`unpack`] convert to and from
//! ONNX's packing.

use bytes::Bytes;
use kilnc_ir::{Elem, Tensor};

/// A row-major tensor of byte strings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strings {
    pub shape: Vec<usize>,
    pub values: Vec<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    Tensor(Tensor),
    Strings(Strings),
    Sequence(Vec<Data>),
    Optional(Option<Box<Data>>),
    /// `keys` is a vector of integers or strings, with a value for each.
    Map {
        keys: Box<Data>,
        values: Vec<Data>,
    },
}

impl Data {
    /// The shape of a tensor of numbers or strings.
    pub fn shape(&self) -> Option<&[usize]> {
        match self {
            Data::Tensor(tensor) => Some(tensor.shape()),
            Data::Strings(strings) => Some(&strings.shape),
            _ => None,
        }
    }
}

/// Elements as ONNX stores them: those narrower than a byte form a stream of bits, lowest first.
pub fn pack(tensor: &Tensor) -> Bytes {
    let bits = tensor.elem().bits() as usize;
    if bits >= 8 {
        return tensor.bytes().clone();
    }
    let mut packed = vec![0u8; (tensor.len() * bits).div_ceil(8) + 1];
    for (position, value) in tensor.iter().enumerate() {
        let shifted = value.bits() << (position * bits % 8);
        packed[position * bits / 8] |= shifted as u8;
        packed[position * bits / 8 + 1] |= (shifted >> 8) as u8;
    }
    packed.pop();
    packed.into()
}

/// The inverse of [`pack`]; `None` unless `packed` has exactly the size that the shape calls for.
pub fn unpack(elem: Elem, shape: Vec<usize>, packed: Bytes) -> Option<Tensor> {
    let bits = elem.bits() as usize;
    if bits >= 8 {
        return Tensor::from_bytes(elem, shape, packed);
    }
    let count = element_count(&shape)?;
    if count.checked_mul(bits)?.div_ceil(8) != packed.len() {
        return None;
    }
    let element = |position: usize| {
        let at = position * bits / 8;
        let window = u16::from_le_bytes([packed[at], packed.get(at + 1).copied().unwrap_or(0)]);
        (window >> (position * bits % 8)) as u8 & ((1 << bits) - 1)
    };
    Tensor::from_bytes(elem, shape, (0..count).map(element).collect::<Vec<u8>>())
}

pub fn element_count(shape: &[usize]) -> Option<usize> {
    match shape.contains(&0) {
        true => Some(0),
        false => shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_elements_pack_from_the_lowest_bit() {
        let nibbles = Tensor::vector(Elem::I4, [1, -2, 7]);
        assert_eq!(&pack(&nibbles)[..], [0xe1, 0x07]);
        let sixes = Tensor::from_bytes(Elem::F6E2M3, vec![3], vec![0x3f, 0x01, 0x2a]).unwrap();
        assert_eq!(&pack(&sixes)[..], [0x7f, 0xa0, 0x02]);
        for tensor in [nibbles, sixes] {
            assert_eq!(unpack(tensor.elem(), vec![3], pack(&tensor)), Some(tensor));
        }
        assert_eq!(unpack(Elem::U2, vec![5], Bytes::from_static(&[0])), None);
    }
}
