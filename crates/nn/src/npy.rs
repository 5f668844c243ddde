//! NumPy's `.npy` files: numbers and strings, in either byte order and either element order.

use crate::data::{Data, Strings};
use crate::{Error, Result};
use bytes::Bytes;
use kilnc_ir::{Elem, Tensor};
use std::io::{Cursor, Read};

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

/// The type of the elements, unless they are strings, and the bytes in each and in each of its words.
fn item_type(descr: &str) -> Result<(Option<Elem>, usize, usize)> {
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let elem = TYPES.iter().find(|entry| entry.0 == code).map(|entry| entry.1);
    let length =
        |prefix| code.strip_prefix(prefix)?.parse::<u32>().ok().filter(|&n| n > 0).map(|n| n as usize);
    match (elem, length('U'), length('S')) {
        (Some(elem), ..) => Ok((Some(elem), elem.bytes(), elem.bytes())),
        (_, Some(characters), _) => Ok((None, characters.saturating_mul(4), 4)),
        (_, _, Some(length)) => Ok((None, length, 1)),
        _ => {
            let remedy = "convert the array with astype, or save it as an ONNX .pb tensor";
            Err(Error::new(format!("the NumPy type {descr} is not supported")).remedy(remedy))
        }
    }
}

fn cut_short() -> Error {
    Error::new("this is not a whole .npy file")
}

/// Reads an array in row-major order, a part at a time.
pub struct Reader {
    descr: String,
    pub shape: Vec<usize>,
    source: Box<dyn Read>,
}

impl Reader {
    pub fn new(mut source: Box<dyn Read>) -> Result<Reader> {
        /// NumPy's own limit on a header is 10,000 bytes.
        const HEAD_BYTES: u64 = 1 << 16;
        let mut head = Vec::new();
        source.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(Error::system)?;
        let Header { descr, fortran_order, shape, data_start } =
            Header::parse(&head).ok_or_else(cut_short)?;
        let (descr, (_, item_bytes, _)) = (descr.to_owned(), item_type(descr)?);
        let mut items = head.split_off(data_start);
        // Each row of a column-major array is spread over the whole file.
        if fortran_order {
            source.read_to_end(&mut items).map_err(Error::system)?;
            if shape.iter().fold(item_bytes, |size, &extent| size.saturating_mul(extent)) != items.len() {
                return Err(cut_short());
            }
            items = to_row_major(&items, &shape, item_bytes);
        }
        Ok(Reader { descr, shape, source: Box::new(Cursor::new(items).chain(source)) })
    }

    /// The next elements, as an array of this shape.
    pub fn read(&mut self, shape: &[usize]) -> Result<Data> {
        let size = shape.iter().fold(item_type(&self.descr)?.1, |size, &extent| size.saturating_mul(extent));
        let mut items = Vec::new();
        self.source.by_ref().take(size as u64).read_to_end(&mut items).map_err(Error::system)?;
        if items.len() < size {
            return Err(cut_short());
        }
        decode_items(
            Header { descr: &self.descr, fortran_order: false, shape: shape.to_vec(), data_start: 0 },
            items.into(),
        )
    }
}

pub fn decode(bytes: Bytes) -> Result<Data> {
    decode_items(Header::parse(&bytes).ok_or_else(cut_short)?, bytes.clone())
}

fn decode_items(header: Header, bytes: Bytes) -> Result<Data> {
    let Header { descr, ref shape, .. } = header;
    let (elem, item_bytes, word_bytes) = item_type(descr)?;
    let mut items = bytes.slice(header.data_start..);
    let needed = shape.iter().fold(item_bytes, |size, &extent| size.saturating_mul(extent));
    if needed != items.len() {
        let found = items.len();
        return Err(Error::new(format!("{descr}{shape:?} takes {needed} bytes, but the file holds {found}")));
    }
    if header.fortran_order && !items.is_empty() {
        items = to_row_major(&items, shape, item_bytes).into();
    }
    if descr.starts_with('>') {
        items = items.chunks(word_bytes).flat_map(|word| word.iter().rev().copied()).collect();
    }

    if let Some(tensor) = elem.and_then(|elem| Tensor::from_bytes(elem, shape.clone(), items.clone())) {
        return Ok(Data::Tensor(tensor));
    }
    let string = |item: &[u8]| {
        let character = |word: &[u8; 4]| char::from_u32(u32::from_le_bytes(*word)).unwrap_or('\u{fffd}');
        let mut text = match word_bytes {
            1 => item.to_vec(),
            _ => item.as_chunks().0.iter().map(character).collect::<String>().into_bytes(),
        };
        text.truncate(text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        Bytes::from(text)
    };
    Ok(Data::Strings(Strings {
        shape: shape.clone(),
        values: items.chunks(item_bytes).map(string).collect(),
    }))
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
    let shape: String = shape.iter().map(|extent| format!("{extent}, ")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // NumPy asks that the data start at a multiple of 64.
    let length = (MAGIC.len() + 4 + header.len() + 1).next_multiple_of(64) - MAGIC.len() - 4;
    let header = format!("{header:0$}\n", length - 1);
    Some([MAGIC, &[1, 0], &u16::try_from(length).ok()?.to_le_bytes(), header.as_bytes()].concat())
}

struct Header<'a> {
    descr: &'a str,
    fortran_order: bool,
    shape: Vec<usize>,
    data_start: usize,
}

impl Header<'_> {
    fn parse(bytes: &[u8]) -> Option<Header<'_>> {
        let (length, rest) = match bytes.strip_prefix(MAGIC)? {
            [1, _, a, b, rest @ ..] => (u16::from_le_bytes([*a, *b]).into(), rest),
            [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]) as usize, rest),
            _ => return None,
        };
        let text = str::from_utf8(rest.get(..length)?).ok()?;
        let field = |key| Some(text.split_once(key)?.1.split_once(':')?.1.trim_start());
        let extents = field("shape")?.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
        let shape =
            extents.filter(|text| !text.is_empty()).map(|text| text.trim_end_matches('L').parse().ok());
        Some(Header {
            descr: match field("descr")?.strip_prefix(['\'', '"']) {
                Some(quoted) => quoted.split_once(['\'', '"'])?.0,
                None => "of records",
            },
            fortran_order: field("fortran_order")?.starts_with("True"),
            shape: shape.collect::<Option<Vec<_>>>().filter(|shape| shape.len() <= 64)?,
            data_start: bytes.len() - rest.len() + length,
        })
    }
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
        [MAGIC, &[1, 0, header.len() as u8, 0], header.as_bytes(), items].concat().into()
    }

    #[test]
    fn column_major_big_endian_data_is_reordered() {
        let header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }";
        let data = decode(file(header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0])).unwrap();
        assert_eq!(data, Data::Tensor(Tensor::new(Elem::I16, &[2, 3], [1, 2, 3, 4, 5, 256])));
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
