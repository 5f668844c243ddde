//! Tensors of strings as bytes and lengths, and how operators that only move elements move them.

use super::{Context, Operand};
use crate::{Error, Result, limits};
use kilnc_ir::{Builder, Elem, Expr, Index, Tensor, Value, Write, at, shape};

#[derive(Clone)]
pub struct StringTensor {
    /// `U8`, with a last axis of the capacity: at least 1, and free of sizes that depend on data. What lies
    /// past a string's length is unspecified.
    pub bytes: Value,
    /// `I32`, from 0 to the capacity. Its shape is the tensor's.
    pub lengths: Value,
}

impl StringTensor {
    /// The caller guarantees that the values fill the shape.
    pub fn constant(shape: &[usize], values: &[impl AsRef<[u8]>]) -> Result<StringTensor> {
        let width = values.iter().map(|value| value.as_ref().len()).max().unwrap_or(0).max(1);
        let count = values.len();
        let most = limits::DENSIFIED_BYTES;
        if (count as u64).saturating_mul(width as u64) > most {
            return Err(Error::new(format!(
                "{count} strings of up to {width} bytes exceed the limit of {most} bytes"
            ))
            .remedy("shorten the longest strings: each gets the room of the longest"));
        }
        let mut bytes = vec![0; values.len() * width];
        for (slot, value) in bytes.chunks_mut(width).zip(values) {
            slot[..value.as_ref().len()].copy_from_slice(value.as_ref());
        }
        let bytes =
            Tensor::from_bytes(Elem::U8, [shape, &[width]].concat(), bytes).expect("values fill the shape");
        let lengths = Tensor::new(Elem::I32, shape, values.iter().map(|value| value.as_ref().len() as i32));
        Ok(StringTensor { bytes: Value::constant(bytes), lengths: Value::constant(lengths) })
    }

    pub fn shape(&self) -> &[Index] {
        self.lengths.shape()
    }

    /// The capacity of one string.
    pub fn width(&self) -> &Index {
        &self.bytes.shape()[self.lengths.rank()]
    }

    /// Byte `position` of one string; the position must be below the capacity.
    pub fn byte(&self, at: &[Index], position: &Index) -> Expr {
        self.bytes.at(&[at, std::slice::from_ref(position)].concat())
    }

    /// As [`StringTensor::byte`], but 0 from the string's length on, at any position.
    pub fn byte_or_zero(&self, at: &[Index], position: &Index) -> Expr {
        let inside = position.below(self.width()).and(self.lengths.at(at).above(position));
        inside.select(self.byte(at, position), 0)
    }
}

/// Lets code that moves numbers move strings: each string stands as its `I32` row in one pool, and row 0 is
/// the empty string. With no strings among the operands it does nothing.
pub struct StringPool(Option<StringTensor>);

impl StringPool {
    /// Replaces each tensor of strings by a tensor of rows.
    pub fn gather<'a>(
        builder: &mut Builder,
        operands: impl IntoIterator<Item = &'a mut Operand>,
    ) -> StringPool {
        let mut sources = Vec::new();
        let mut rows = Index::from(1);
        let mut width = Index::from(1);
        for operand in operands {
            let Operand::Strings(strings) = operand.clone() else { continue };
            let row = |at: &[Index]| (Index::flatten(at, strings.shape()) + &rows).into();
            *operand = builder.compute(Elem::I32, strings.shape(), row).into();
            width = width.greatest(strings.width());
            let next = &rows + strings.lengths.count();
            sources.push((strings, std::mem::replace(&mut rows, next)));
        }
        if sources.is_empty() {
            return StringPool(None);
        }
        let mut lengths = vec![Write::new(&[], |_| (shape![0], Expr::zero(Elem::I32)))];
        let mut bytes = vec![Write::new(&shape![&width], |i| (shape![0, &i[0]], Expr::zero(Elem::U8)))];
        for (strings, first) in &sources {
            let row = |at: &[Index]| Index::flatten(at, strings.shape()) + first;
            lengths.push(Write::new(strings.shape(), |at| (vec![row(at)], strings.lengths.at(at))));
            bytes.push(Write::new(&[strings.shape(), &shape![&width]].concat(), |at| {
                let (position, at) = at.split_last().expect("the axis of bytes");
                (shape![row(at), position], strings.byte_or_zero(at, position))
            }));
        }
        let lengths = builder.assemble(Elem::I32, &shape![&rows], lengths);
        StringPool(Some(StringTensor { bytes: builder.assemble(Elem::U8, &[rows, width], bytes), lengths }))
    }

    /// The strings that a tensor of rows stands for.
    pub fn restore(&self, builder: &mut Builder, rows: Value) -> Operand {
        let Some(pool @ StringTensor { bytes, lengths }) = &self.0 else { return rows.into() };
        let row = |at: &[Index]| rows.at(at).to_index().clamped(0, lengths.count() - 1);
        let bytes = builder.compute(
            Elem::U8,
            &[rows.shape(), &shape![pool.width()]].concat(),
            |at| at!(bytes[row(&at[..rows.rank()]), &at[rows.rank()]]),
        );
        let lengths = builder.compute(Elem::I32, rows.shape(), |at| at!(lengths[row(at)]));
        StringTensor { bytes, lengths }.into()
    }
}

impl Context<'_> {
    /// Applies a movement of numbers to tensors of numbers or of strings.
    pub fn moved(
        &mut self,
        operands: &[Operand],
        movement: impl FnOnce(&mut Self, &[Value]) -> Result<Value>,
    ) -> Result<Operand> {
        let mut operands = operands.to_vec();
        let pool = StringPool::gather(self, &mut operands);
        let values = operands.iter().map(|operand| operand.tensor().cloned()).collect::<Result<Vec<_>>>()?;
        let rows = movement(self, &values)?;
        Ok(pool.restore(self, rows))
    }
}
