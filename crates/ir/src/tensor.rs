//! Dense tensor data: weights, and what the interpreter reads and writes.

use crate::identity::next_serial;
use crate::{Elem, Scalar};
use bytes::Bytes;
use std::fmt;

/// Row-major, little-endian elements of [`Elem::bytes`] each. Clones share the bytes, which may be a mapped
/// file's and so have no alignment.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    elem: Elem,
    shape: Vec<usize>,
    bytes: Bytes,
    /// Only in a [replaceable](crate::Numbers) constant: what tells it from others whose values happen to be equal.
    source: Option<u64>,
}

impl Tensor {
    /// `None` unless `bytes` has exactly the size that the type and shape call for.
    pub fn from_bytes(elem: Elem, shape: Vec<usize>, bytes: impl Into<Bytes>) -> Option<Tensor> {
        let bytes = bytes.into();
        let size = match shape.contains(&0) {
            true => 0,
            false => shape.iter().try_fold(elem.bytes(), |size, &extent| size.checked_mul(extent))?,
        };
        (size == bytes.len()).then_some(Tensor { elem, shape, bytes, source: None })
    }

    /// Casts each value to `elem`. The caller guarantees that they fill the shape.
    pub fn new<T: Into<Scalar>>(elem: Elem, shape: &[usize], values: impl IntoIterator<Item = T>) -> Tensor {
        let mut bytes = Vec::new();
        for value in values {
            bytes.extend_from_slice(&value.into().cast(elem).bits().to_le_bytes()[..elem.bytes()]);
        }
        Tensor::from_bytes(elem, shape.to_vec(), bytes).expect("the values fill the shape")
    }

    pub fn vector<T: Into<Scalar>>(elem: Elem, values: impl IntoIterator<Item = T>) -> Tensor {
        let values: Vec<Scalar> = values.into_iter().map(Into::into).collect();
        Tensor::new(elem, &[values.len()], values)
    }

    pub fn scalar(value: impl Into<Scalar>) -> Tensor {
        let value = value.into();
        Tensor::new(value.elem(), &[], [value])
    }

    /// Marks it as numbers that training can change, and that have nothing to do with any others.
    pub fn into_replaceable(self) -> Tensor {
        self.replaceable_as(next_serial())
    }

    pub(crate) fn replaceable_as(self, source: u64) -> Tensor {
        Tensor { source: Some(source), ..self }
    }

    /// Makes it replaceable if the tensor is that it was made of.
    pub fn derived_from(self, original: &Tensor) -> Tensor {
        Tensor { source: original.source, ..self }
    }

    pub fn is_replaceable(&self) -> bool {
        self.source.is_some()
    }

    pub fn elem(&self) -> Elem {
        self.elem
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.elem.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The element at a row-major position.
    pub fn get(&self, position: usize) -> Scalar {
        read_element(self.elem, &self.bytes, position)
    }

    /// The same for an integer, and quick for the signed bytes that weights are.
    #[inline]
    pub fn integer(&self, position: usize) -> i64 {
        if self.elem == Elem::I8 { (self.bytes[position] as i8).into() } else { self.get(position).to_i64() }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(|position| self.get(position))
    }

    /// The least magnitude other than zero, and the greatest, which is infinite if any element is not finite.
    /// Those of a replaceable tensor hold for any finite values of its type.
    pub fn magnitudes(&self) -> (f64, f64) {
        if !self.is_replaceable() {
            return self.present_magnitudes();
        }
        match self.elem.int_range() {
            Some((least, most)) => (1.0, most.max(-least) as f64),
            None if self.present_magnitudes().1.is_finite() => (f64::MIN_POSITIVE, f64::MAX),
            None => (f64::MIN_POSITIVE, f64::INFINITY),
        }
    }

    /// The same for the values that it has now.
    pub fn present_magnitudes(&self) -> (f64, f64) {
        let widen = |(least, most): (f64, f64), value: f64| match value.abs() {
            0.0 => (least, most),
            size if size.is_nan() => (least, f64::INFINITY),
            size => (least.min(size), most.max(size)),
        };
        match self.elem {
            Elem::F32 => {
                let values =
                    self.bytes.as_chunks().0.iter().map(|bytes| f64::from(f32::from_le_bytes(*bytes)));
                values.fold((f64::INFINITY, 0.0), widen)
            }
            Elem::I8 => {
                let sizes = || self.bytes.iter().map(|&byte| (byte as i8).unsigned_abs());
                let least = sizes().map(|size| size.wrapping_sub(1)).min().filter(|&below| below < u8::MAX);
                (least.map_or(f64::INFINITY, |below| f64::from(below + 1)), sizes().max().unwrap_or(0).into())
            }
            _ => self.iter().map(Scalar::to_f64).fold((f64::INFINITY, 0.0), widen),
        }
    }

    pub fn is_finite(&self) -> bool {
        self.magnitudes().1.is_finite()
    }

    /// The slices at these positions of an axis.
    pub fn taken(&self, axis: usize, positions: &[usize]) -> Tensor {
        let slice = self.shape[axis + 1..].iter().product::<usize>() * self.elem.bytes();
        let blocks = self.bytes.chunks((slice * self.shape[axis]).max(1));
        let slices = blocks.flat_map(|block| positions.iter().map(move |n| &block[n * slice..][..slice]));
        let mut shape = self.shape.clone();
        shape[axis] = positions.len();
        Tensor {
            elem: self.elem,
            shape,
            bytes: slices.collect::<Vec<_>>().concat().into(),
            source: self.source,
        }
    }

    /// The same bytes under another shape; `None` if the element count differs.
    pub fn reshaped(&self, shape: Vec<usize>) -> Option<Tensor> {
        Some(Tensor::from_bytes(self.elem, shape, self.bytes.clone())?.derived_from(self))
    }
}

pub(crate) fn read_element(elem: Elem, bytes: &[u8], position: usize) -> Scalar {
    fn chunk<const N: usize>(bytes: &[u8], position: usize) -> [u8; N] {
        bytes.as_chunks().0[position]
    }
    let bits = match elem.bytes() {
        1 => bytes[position].into(),
        2 => u16::from_le_bytes(chunk(bytes, position)).into(),
        4 => u32::from_le_bytes(chunk(bytes, position)).into(),
        _ => u64::from_le_bytes(chunk(bytes, position)),
    };
    Scalar::from_bits(elem, bits)
}

/// Shows the first elements, or all of them under `{:#?}`.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let most = if f.alternate() { self.len() } else { 8 };
        let shown: Vec<String> = self.iter().take(most).map(|value| value.to_string()).collect();
        let more = if self.len() > most { ", ..." } else { "" };
        write!(f, "{}{:?} {{{}{more}}}", self.elem, self.shape, shown.join(", "))
    }
}
