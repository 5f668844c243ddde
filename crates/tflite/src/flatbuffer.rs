//! The tables of a FlatBuffer, by field number. Each offset is checked as it is followed.

use bytes::Bytes;
use flatbuffers::{Verifier, VerifierOptions, field_index_to_field_offset};
use kilnc_ir::{Error, Result};
use std::cell::Cell;
use std::rc::Rc;

/// How many times its size a file may seem to have, through offsets that lead to the same place.
const MOST_REPETITION: usize = 64;

/// Sparse and compressed constants may together take this many bytes, and this many times the file's size.
const FREE_EXPANSION: usize = 16 << 20;
const MOST_EXPANSION: usize = 256;

#[derive(Clone)]
pub struct Table {
    file: Rc<File>,
    position: usize,
}

struct File {
    bytes: Bytes,
    /// The bytes of vectors that may still be read.
    allowance: Cell<usize>,
    /// The bytes that sparse and compressed constants may still take.
    room: Cell<usize>,
}

pub trait Number: Copy + Default {
    fn from_bytes(bytes: &[u8]) -> Self;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn from_bytes(bytes: &[u8]) -> $type {
                <$type>::from_le_bytes(bytes.try_into().expect("the caller gives one number's bytes"))
            }
        }
    )*};
}

numbers!(u8, u16, i32, u32, i64, u64, f32);

pub fn damaged(detail: impl std::fmt::Display) -> Error {
    Error::new(format!("the TFLite file is damaged or truncated: {detail}"))
        .remedy("download or convert the model again, and copy it as binary data")
}

impl Table {
    pub fn root(bytes: Bytes) -> Result<Table> {
        let allowance = bytes.len().saturating_mul(MOST_REPETITION).into();
        let room = bytes.len().saturating_mul(MOST_EXPANSION).saturating_add(FREE_EXPANSION).into();
        Table { file: Rc::new(File { bytes, allowance, room }), position: 0 }.at(0)
    }

    /// Counts the bytes of a constant that the file holds in fewer, and refuses those past the limit.
    pub fn allow_expansion(&self, bytes: usize) -> Result<()> {
        let Some(left) = self.file.room.get().checked_sub(bytes) else {
            let cause =
                format!("the unpacked weights exceed the limit of {MOST_EXPANSION} times the file's size");
            return Err(Error::new(cause).remedy("convert the model with dense weights"));
        };
        self.file.room.set(left);
        Ok(())
    }

    /// Bytes of the file, by their position in it.
    pub fn slice(&self, start: usize, length: usize) -> Result<Bytes> {
        let bytes = &self.file.bytes;
        let end = start.checked_add(length).filter(|&end| end <= bytes.len());
        Ok(bytes
            .slice(start..end.ok_or_else(|| damaged(format!("data lies past its {} bytes", bytes.len())))?))
    }

    fn read<T: Number>(&self, position: usize) -> Result<T> {
        Ok(T::from_bytes(&self.slice(position, size_of::<T>())?))
    }

    /// What the offset at a position leads to.
    fn at(&self, position: usize) -> Result<Table> {
        Ok(Table {
            file: self.file.clone(),
            position: position.saturating_add(self.read::<u32>(position)? as usize),
        })
    }

    fn field(&self, number: u16) -> Result<Option<usize>> {
        let options = VerifierOptions::default();
        let mut verifier = Verifier::new(&options, &self.file.bytes);
        let field = verifier
            .visit_table(self.position)
            .and_then(|mut table| table.deref(field_index_to_field_offset(number)));
        field.map_err(|_| damaged(format!("there is no valid table at byte {}", self.position)))
    }

    /// The numbers of the fields that are stored.
    pub fn fields(&self) -> Result<Vec<u16>> {
        // A table starts with the distance back to its vtable, which has two sizes and then a slot for each field.
        let vtable = self.position.wrapping_sub(self.read::<i32>(self.position)? as usize);
        let slots = (self.read::<u16>(vtable)? / 2).saturating_sub(2);
        let mut stored = Vec::new();
        for number in 0..slots {
            if self.read::<u16>(vtable + 4 + 2 * usize::from(number))? != 0 {
                stored.push(number);
            }
        }
        Ok(stored)
    }

    pub fn number_or<T: Number>(&self, field: u16, default: T) -> Result<T> {
        self.field(field)?.map_or(Ok(default), |position| self.read(position))
    }

    pub fn number<T: Number>(&self, field: u16) -> Result<T> {
        self.number_or(field, T::default())
    }

    pub fn table(&self, field: u16) -> Result<Option<Table>> {
        self.field(field)?.map(|position| self.at(position)).transpose()
    }

    /// The position and the contents of a vector; empty if the field is absent.
    fn vector(&self, field: u16, element_bytes: usize) -> Result<(usize, Bytes)> {
        let Some(Table { position, .. }) = self.table(field)? else { return Ok((0, Bytes::new())) };
        let length = (self.read::<u32>(position)? as usize).saturating_mul(element_bytes);
        let contents = self.slice(position + 4, length)?;
        let left = self.file.allowance.get().checked_sub(length);
        self.file
            .allowance
            .set(left.ok_or_else(|| damaged("its offsets lead to the same data over and over"))?);
        Ok((position + 4, contents))
    }

    pub fn bytes(&self, field: u16) -> Result<Bytes> {
        Ok(self.vector(field, 1)?.1)
    }

    pub fn text(&self, field: u16) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(field)?).into_owned())
    }

    pub fn numbers<T: Number>(&self, field: u16) -> Result<Vec<T>> {
        Ok(self.vector(field, size_of::<T>())?.1.chunks(size_of::<T>()).map(T::from_bytes).collect())
    }

    pub fn tables(&self, field: u16) -> Result<Vec<Table>> {
        let (start, offsets) = self.vector(field, 4)?;
        (start..start + offsets.len()).step_by(4).map(|position| self.at(position)).collect()
    }
}
