//! NumPy's `.npy` files: numbers and strings, in either byte order and either element order. A library reads and
//! writes the header; the elements stay the bytes that a tensor holds.

use bytes::Bytes;
use kilnc_ir::{Elem, Error, Result, Tensor};
use kilnc_nn::data::{Data, Strings};
use ndarray_npy::npy::header::{Header, Layout};
use py_literal::Value as Literal;
use std::io::{Cursor, Read};

/// NumPy's own limit on a header is 10,000 bytes.
const HEAD_BYTES: usize = 1 << 14;
/// NumPy's own limit.
const MOST_AXES: usize = 64;
const MAGIC: &[u8] = b"\x93NUMPY";

#[rustfmt::skip]
const TYPES: [(&str, Elem); 12] = [
    ("b1", Elem::Bool), ("i1", Elem::I8), ("i2", Elem::I16), ("i4", Elem::I32), ("i8", Elem::I64),
    ("u1", Elem::U8), ("u2", Elem::U16), ("u4", Elem::U32), ("u8", Elem::U64),
    ("f2", Elem::F16), ("f4", Elem::F32), ("f8", Elem::F64),
];

pub fn is_npy(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// The type of an array's elements.
struct ItemType {
    /// As NumPy writes it, such as `<f4`.
    name: String,
    /// `None` for strings.
    elem: Option<Elem>,
    bytes: usize,
    /// The unit of the byte order: a number, or a character of a string.
    word_bytes: usize,
}

impl ItemType {
    fn new(descriptor: &Literal) -> Result<ItemType> {
        let Some(name) = descriptor.as_string() else { return Err(unsupported("of records")) };
        let code = name.trim_start_matches(['<', '>', '|', '=']);
        let name = name.clone();
        if let Some(&(_, elem)) = TYPES.iter().find(|entry| entry.0 == code) {
            return Ok(ItemType { name, elem: Some(elem), bytes: elem.bytes(), word_bytes: elem.bytes() });
        }
        let (word_bytes, length) = match code.split_at_checked(1) {
            Some(("U", length)) => (4, length),
            Some(("S", length)) => (1, length),
            _ => return Err(unsupported(&name)),
        };
        match length.parse::<usize>() {
            Ok(length @ 1..) => {
                Ok(ItemType { name, elem: None, bytes: length.saturating_mul(word_bytes), word_bytes })
            }
            _ => Err(unsupported(&name)),
        }
    }

    fn bytes_of(&self, shape: &[usize]) -> usize {
        shape.iter().fold(self.bytes, |size, &extent| size.saturating_mul(extent))
    }

    /// `items` are in row-major order, and fill the shape.
    fn decode(&self, shape: &[usize], mut items: Bytes) -> Result<Data> {
        if self.name.starts_with('>') {
            items = items.chunks(self.word_bytes).flat_map(|word| word.iter().rev().copied()).collect();
        }
        if let Some(elem) = self.elem {
            return Tensor::from_bytes(elem, shape.to_vec(), items).map(Data::Tensor).ok_or_else(cut_short);
        }
        let values = items.chunks(self.bytes).map(|item| self.string(item)).collect();
        Ok(Data::Strings(Strings { shape: shape.to_vec(), values }))
    }

    /// As UTF-8, without the zeros that pad it.
    fn string(&self, item: &[u8]) -> Bytes {
        let character = |word: &[u8; 4]| char::from_u32(u32::from_le_bytes(*word)).unwrap_or('\u{fffd}');
        let mut text = match self.word_bytes {
            1 => item.to_vec(),
            _ => item.as_chunks().0.iter().map(character).collect::<String>().into_bytes(),
        };
        text.truncate(text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        text.into()
    }
}

fn unsupported(type_name: &str) -> Error {
    Error::new(format!("the NumPy type {type_name} is not supported"))
        .remedy("convert the array with astype, or save it as an ONNX .pb tensor")
}

fn cut_short() -> Error {
    Error::new("this is not a whole .npy file")
}

/// The header that starts these bytes, and where the elements start.
fn read_header(file: &[u8]) -> Result<(Header, usize)> {
    /// The magic, the version, and the two low bytes of the header's length.
    const PREAMBLE_BYTES: usize = 10;
    /// A plain array's header has two. Nested ones take the parser exponential time.
    const MOST_BRACKETS: usize = 4;

    let text = file.get(PREAMBLE_BYTES..file.len().min(HEAD_BYTES)).ok_or_else(cut_short)?;
    let text_end = text.iter().position(|&byte| byte == b'\n').ok_or_else(cut_short)?;
    if text[..text_end].iter().filter(|byte| b"([{".contains(byte)).count() > MOST_BRACKETS {
        return Err(unsupported("of records"));
    }
    // From version 2 on the length has two more bytes, and the library allocates whatever it says.
    if file[MAGIC.len()] > 1 && !text.starts_with(&[0, 0]) {
        return Err(cut_short());
    }
    let mut head = file[..=PREAMBLE_BYTES + text_end].to_vec();
    // Python 2 wrote the extent 3 as `3L`.
    for position in PREAMBLE_BYTES..head.len() {
        if head[position] == b'L' && head[position - 1].is_ascii_digit() {
            head[position] = b' ';
        }
    }
    let header = Header::from_reader(&mut &head[..]).map_err(|cause| cut_short().note(cause.to_string()))?;
    if header.shape.len() > MOST_AXES {
        return Err(cut_short());
    }
    Ok((header, head.len()))
}

/// All the elements of a file, in row-major order.
fn row_major_items(header: &Header, item: &ItemType, items: Bytes) -> Result<Bytes> {
    let needed = item.bytes_of(&header.shape);
    if needed != items.len() {
        let Header { shape, .. } = header;
        return Err(Error::new(format!(
            "{}{shape:?} takes {needed} bytes, but the file holds {}",
            item.name,
            items.len()
        )));
    }
    Ok(if header.layout.is_fortran() {
        to_row_major(&items, &header.shape, item.bytes).into()
    } else {
        items
    })
}

/// Reads an array in row-major order, a part at a time.
pub struct Reader {
    item: ItemType,
    pub shape: Vec<usize>,
    source: Box<dyn Read>,
}

impl Reader {
    pub fn new(mut source: Box<dyn Read>) -> Result<Reader> {
        let mut head = Vec::new();
        source.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head).map_err(Error::system)?;
        let (header, data_start) = read_header(&head)?;
        let item = ItemType::new(&header.type_descriptor)?;
        let mut items = head.split_off(data_start);
        // Each row of a column-major array is spread over the whole file.
        if header.layout.is_fortran() {
            source.read_to_end(&mut items).map_err(Error::system)?;
            items = row_major_items(&header, &item, items.into())?.into();
        }
        Ok(Reader { item, shape: header.shape, source: Box::new(Cursor::new(items).chain(source)) })
    }

    /// The next elements, as an array of this shape.
    pub fn read(&mut self, shape: &[usize]) -> Result<Data> {
        let size = self.item.bytes_of(shape);
        let mut items = Vec::new();
        self.source.by_ref().take(size as u64).read_to_end(&mut items).map_err(Error::system)?;
        if items.len() < size {
            return Err(cut_short());
        }
        self.item.decode(shape, items.into())
    }
}

pub fn decode(bytes: Bytes) -> Result<Data> {
    let (header, data_start) = read_header(&bytes)?;
    let item = ItemType::new(&header.type_descriptor)?;
    item.decode(&header.shape, row_major_items(&header, &item, bytes.slice(data_start..))?)
}

/// `None` for what NumPy has no type for.
pub fn encode(data: &Data) -> Option<Vec<u8>> {
    let (code, items) = match data {
        Data::Tensor(tensor) => {
            return Some([&header(tensor.elem(), tensor.shape())?[..], tensor.bytes()].concat());
        }
        Data::Strings(strings) => {
            let texts: Vec<&str> =
                strings.values.iter().map(|v| str::from_utf8(v).ok()).collect::<Option<_>>()?;
            let width = texts.iter().map(|text| text.chars().count()).fold(1, usize::max);
            let padded =
                texts.iter().flat_map(|text| text.chars().chain(std::iter::repeat('\0')).take(width));
            (format!("U{width}"), Vec::from_iter(padded.flat_map(|c| u32::from(c).to_le_bytes())))
        }
        _ => return None,
    };
    Some([header_of(&code, data.shape()?)?, items].concat())
}

/// What stands before the elements in a file.
pub fn header(elem: Elem, shape: &[usize]) -> Option<Vec<u8>> {
    header_of(TYPES.iter().find(|entry| entry.1 == elem)?.0, shape)
}

fn header_of(code: &str, shape: &[usize]) -> Option<Vec<u8>> {
    let type_descriptor = Literal::String(format!("<{code}"));
    Header { type_descriptor, layout: Layout::Standard, shape: shape.to_vec() }.to_bytes().ok()
}

fn to_row_major(items: &[u8], shape: &[usize], item_bytes: usize) -> Vec<u8> {
    let source = |mut position: usize| {
        shape.iter().rev().fold(0, |source, extent| {
            let subscript = position % extent;
            position /= extent;
            source * extent + subscript
        })
    };
    let count = items.len() / item_bytes;
    (0..count).flat_map(|position| &items[source(position) * item_bytes..][..item_bytes]).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(header: &str, items: &[u8]) -> Bytes {
        [MAGIC, &[1, 0, header.len() as u8 + 1, 0], header.as_bytes(), b"\n", items].concat().into()
    }

    #[test]
    fn column_major_big_endian_data_is_reordered() {
        let header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }";
        let data = decode(file(header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0])).unwrap();
        assert_eq!(data, Data::Tensor(Tensor::new(Elem::I16, &[2, 3], [1, 2, 3, 4, 5, 256])));
    }

    #[test]
    fn old_headers_are_read_and_nested_ones_refused() {
        let data =
            decode(file("{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L)}", &[5, 6])).unwrap();
        assert_eq!(data, Data::Tensor(Tensor::new(Elem::U8, &[1, 2], [5, 6])));
        for descr in ["[('a', '<i4')]", &"(".repeat(150)] {
            let header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': ()}}");
            assert!(decode(file(&header, &[0; 4])).unwrap_err().cause().contains("of records"));
        }
    }

    #[test]
    fn round_trips_and_survives_damage() {
        let words = Data::Strings(Strings { shape: vec![2], values: vec!["né".into(), "".into()] });
        let mut random = fastrand::Rng::with_seed(1);
        for data in
            [words, Data::Tensor(Tensor::scalar(2.5f32)), Data::Tensor(Tensor::vector(Elem::U8, [0; 0]))]
        {
            let bytes = encode(&data).unwrap();
            assert_eq!(decode(bytes.clone().into()).unwrap(), data);
            assert!((0..bytes.len()).all(|cut| decode(bytes[..cut].to_vec().into()).is_err()));
            for _ in 0..2000 {
                let mut damaged = bytes.clone();
                damaged[random.usize(..80)] = *random.choice(b"0123456789(),':US>T\xff").unwrap();
                let _ = decode(damaged.into());
            }
        }
    }
}
