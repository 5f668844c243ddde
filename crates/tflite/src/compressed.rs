//! TFLite Micro's compressed constants, decoded when compiling.
//!
//! A file gives them to a `TFLM_DECODE` node or, in an older form, lists them in its metadata.

use crate::flatbuffer::{Table, damaged};
use crate::model::Declaration;
use bytes::Bytes;
use kilnc_ir::{Elem, Error, Result, Scalar, Tensor, bail, ensure};
use std::collections::HashMap;

/// A stream of bits, the highest of each byte first.
struct Bits<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Bits<'a> {
    /// Refuses a stream that is too short for a tensor with this many bits to each element, before any work is done.
    fn new(bytes: &'a [u8], tensor: &Declaration, least_width: usize) -> Result<Bits<'a>> {
        ensure!(tensor.elem.bits() >= 8, "{} cannot be compressed", tensor.elem);
        if element_count(tensor).saturating_mul(least_width).div_ceil(8) > bytes.len() {
            return Err(too_short());
        }
        Ok(Bits { bytes, position: 0 })
    }

    /// The number in the next bits. Past the end they are zeros.
    fn take(&mut self, width: usize) -> usize {
        let bit = |n: usize| self.bytes.get(n / 8).map_or(0, |byte| usize::from(byte >> (7 - n % 8) & 1));
        let number = (self.position..self.position + width).fold(0, |number, n| number << 1 | bit(n));
        self.position += width;
        number
    }
}

fn too_short() -> Error {
    damaged("compressed data ends before its tensor does")
}

fn element_count(tensor: &Declaration) -> usize {
    tensor.shape.iter().product()
}

/// Element `n` of a table of the tensor's type.
fn entry(table: &[u8], tensor: &Declaration, n: usize) -> Result<Scalar> {
    let size = tensor.elem.bytes();
    let bytes =
        table.get(n * size..(n + 1) * size).ok_or_else(|| damaged("a table of values is too short"))?;
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    Ok(if tensor.elem == Elem::Bool { (bits != 0).into() } else { Scalar::from_bits(tensor.elem, bits) })
}

/// The tensor whose elements a function gives, in order. It gets each one's position along `axis`, or 0.
fn decoded(
    tensor: &Declaration,
    axis: Option<usize>,
    mut element: impl FnMut(usize) -> Result<Scalar>,
) -> Result<Tensor> {
    let (run, channels) = match axis {
        Some(axis) if axis >= tensor.shape.len() => {
            return Err(damaged("a tensor is compressed along no axis"));
        }
        Some(axis) => (tensor.shape[axis + 1..].iter().product(), tensor.shape[axis]),
        None => (1, 1),
    };
    let mut bytes = Vec::new();
    for position in 0..element_count(tensor) {
        bytes.extend(&element(position / run % channels)?.bits().to_le_bytes()[..tensor.elem.bytes()]);
    }
    Ok(Tensor::from_bytes(tensor.elem, tensor.shape.clone(), bytes).expect("each element was decoded"))
}

fn quantized_axis(tensor: &Declaration) -> Option<usize> {
    (tensor.scales.scales.len() > 1).then_some(tensor.scales.axis)
}

/// Each element is a position in a table. With an axis, each of its channels has a table of `stride` values.
struct Lookup<'a> {
    index_bits: usize,
    tables: &'a [u8],
    stride: usize,
    axis: Option<usize>,
}

impl Lookup<'_> {
    fn decode(&self, indices: &[u8], tensor: &Declaration) -> Result<Tensor> {
        if !(1..=7).contains(&self.index_bits) {
            return Err(damaged(format!("a compressed tensor has indices of {} bits", self.index_bits)));
        }
        let mut bits = Bits::new(indices, tensor, self.index_bits)?;
        decoded(tensor, self.axis, |channel| {
            entry(self.tables, tensor, channel * self.stride + bits.take(self.index_bits))
        })
    }
}

/// One output of a `TFLM_DECODE`. The ancillary data has a header of 16 bytes, and then the method's tables.
pub fn decode(encoded: &[u8], ancillary: &[u8], tensor: &Declaration) -> Result<Tensor> {
    let (header, tables) =
        ancillary.split_first_chunk::<16>().ok_or_else(|| damaged("compressed data has no header"))?;
    let [method, header_version, _, _, method_version, parameters, stride, ..] = header.map(usize::from);
    if method > 2 {
        return Err(Error::new(format!(
            "the weights are compressed by method {method}, which is not TFLite Micro's"
        ))
        .remedy("compile the file from before the compression"));
    }
    ensure!(header_version == 1 && method_version == 1, "the compression is of a later version than 1");
    match method {
        0 => {
            let has_one_table = tables.len() <= stride * tensor.elem.bytes();
            let axis = match parameters >> 4 {
                15 => None,
                _ if has_one_table => None,
                // Older tools wrote no axis here, and went by that of the scales.
                0 => Some(quantized_axis(tensor).unwrap_or(0)),
                axis => Some(axis),
            };
            Lookup { index_bits: parameters & 7, tables, stride, axis }.decode(encoded, tensor)
        }
        1 => huffman(encoded, tables, parameters, tensor),
        _ => pruned(encoded, tables, tensor),
    }
}

/// A bit for each element says whether it is the next of the values, or the zero point.
fn pruned(mask: &[u8], values: &[u8], tensor: &Declaration) -> Result<Tensor> {
    let mut bits = Bits::new(mask, tensor, 1)?;
    let zero_points = &tensor.scales.zero_points;
    let mut used = 0;
    decoded(tensor, quantized_axis(tensor), |channel| {
        if bits.take(1) == 0 {
            let zero = zero_points.get(channel).or(zero_points.first()).copied().unwrap_or(0);
            return Ok(Scalar::from(zero).cast(tensor.elem));
        }
        used += 1;
        entry(values, tensor, used - 1)
    })
}

/// Some bits pick an entry of the first table. From its highest bit down, an entry has a flag, a count of four bits, and
/// a number. With the flag, the number is a value whose code took that many of the bits. Without it, the number is the
/// distance to another table, whose entry is picked by one bit more than the count.
fn huffman(codes: &[u8], tables: &[u8], parameters: usize, tensor: &Declaration) -> Result<Tensor> {
    let entry_bytes = if parameters & 1 == 1 { 4 } else { 2 };
    match (tensor.elem, entry_bytes) {
        (Elem::I8, _) | (Elem::I16, 4) => {}
        (elem, _) => bail!("{elem} cannot have Huffman tables of {entry_bytes} bytes"),
    }
    let number_bits = 8 * entry_bytes - 5;
    let mut bits = Bits::new(codes, tensor, 1)?;
    decoded(tensor, None, |_| {
        let mut width = (parameters >> 4) + 1;
        let mut place = 0;
        loop {
            place += bits.take(width);
            let bytes = tables.get(place * entry_bytes..(place + 1) * entry_bytes);
            let bytes = bytes.ok_or_else(|| damaged("a Huffman table is too short"))?;
            let entry = bytes.iter().rev().fold(0, |entry, &byte| entry << 8 | usize::from(byte));
            let count = entry >> number_bits & 15;
            let number = entry & ((1 << number_bits) - 1);
            let is_value = entry >> (number_bits + 4) == 1;
            if is_value {
                bits.position -= width.saturating_sub(count);
            }
            if bits.position > 8 * codes.len() {
                return Err(too_short());
            }
            if is_value {
                return Ok(Scalar::from(number as i64).cast(tensor.elem));
            }
            if number == 0 {
                return Err(damaged("a Huffman table leads to itself"));
            }
            place += number;
            width = count + 1;
        }
    })
}

/// A tensor that the metadata lists. Its own buffer has the indices.
pub struct Listed {
    index_bits: usize,
    tables: Bytes,
}

impl Listed {
    pub fn decode(&self, indices: &[u8], tensor: &Declaration) -> Result<Tensor> {
        let stride = self.tables.len() / tensor.elem.bytes() / tensor.scales.scales.len().max(1);
        let axis = quantized_axis(tensor);
        Lookup { index_bits: self.index_bits, tables: &self.tables, stride, axis }.decode(indices, tensor)
    }
}

/// By subgraph and tensor.
pub fn listed_tensors(root: &Table, buffers: &[Bytes]) -> Result<HashMap<usize, HashMap<usize, Listed>>> {
    let buffer = |number: u32| {
        buffers.get(number as usize).cloned().ok_or_else(|| damaged(format!("it has no buffer {number}")))
    };
    let mut listed: HashMap<_, HashMap<_, _>> = HashMap::new();
    for entry in root.tables(6)? {
        if entry.text(0)? != "COMPRESSION_METADATA" {
            continue;
        }
        if !listed.is_empty() {
            return Err(damaged("it lists its compressed tensors twice"));
        }
        let metadata = Table::root(buffer(entry.number(1)?)?)?;
        ensure!(metadata.number_or(0, 1u32)? <= 1, "the compression is of a later version than 1");
        for (subgraph, tensors) in metadata.tables(1)?.iter().enumerate() {
            for tensor in tensors.tables(0)? {
                let own =
                    Listed { index_bits: tensor.number::<u8>(2)?.into(), tables: buffer(tensor.number(1)?)? };
                listed.entry(subgraph).or_default().insert(tensor.number::<u32>(0)? as usize, own);
            }
        }
    }
    Ok(listed)
}
