//! Pack and Unpack: codes of a few bits, or groups of digits, as a stream of bits along one axis.

use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[op("Pack", pack), op("Unpack", unpack)];

/// Each `group` codes form a number in base `radix`, which takes `bits` bits.
struct Layout {
    axis: usize,
    radix: i64,
    group: i64,
    bits: i64,
    word_bits: i64,
}

impl Layout {
    fn new(cx: &Context, rank: usize, word: Elem) -> Result<Layout> {
        ensure!(matches!(word, Elem::U8 | Elem::U32), "codes are packed into u8 or u32, not {word}");
        let (radix, group) = match (cx.opt_int("bits"), cx.opt_int("radix"), cx.opt_int("group_size")) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(group @ 1..=63)) => (radix, group),
            _ => bail!(
                "give either bits, from 1 to 8, or both radix, from 2 to 256, and a positive group_size"
            ),
        };
        let Some(numbers) = radix.checked_pow(group as u32) else {
            bail!("radix to the group_size exceeds 63 bits")
        };
        let bits = i64::from((numbers - 1).ilog2() + 1);
        Ok(Layout { axis: cx.axis("axis", rank)?, radix, group, bits, word_bits: word.bits().into() })
    }

    fn words(&self, codes: &Index) -> Index {
        (codes.div_ceil(self.group) * self.bits).div_ceil(self.word_bits)
    }

    fn with(&self, items: &[Index], on_axis: Index) -> Vec<Index> {
        [&items[..self.axis], &[on_axis], &items[self.axis + 1..]].concat()
    }

    /// The element at a position of the axis, as a `U64`; 0 past the end.
    fn read(&self, x: &Value, at: &[Index], position: Index) -> Expr {
        position.below(&x.shape()[self.axis]).select(x.at(&self.with(at, position)).cast(Elem::U64), 0)
    }

    /// The low bits from `first` on of a stream whose elements hold `width` bits each.
    fn window(&self, x: &Value, at: &[Index], width: i64, first: &Index, length: i64) -> Expr {
        reduce(BinaryOp::Or, &shape![(length + width - 2) / width + 1], |k| {
            let element = self.read(x, at, first / width + &k[0]);
            let shift = &k[0] * width - first % width;
            shift.at_least(0).select(&element << &shift, &element >> -shift)
        })
    }
}

fn pack(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let word = cx.data_type("output_type")?.map_or(Ok(Elem::U8), DataType::elem)?;
    let layout = Layout::new(cx, x.rank(), word)?;
    let Layout { axis, radix, group, bits, word_bits } = layout;
    let numbers = cx.compute(Elem::U64, &layout.with(x.shape(), x.shape()[axis].div_ceil(group)), |at| {
        let digit = |k: &Index| layout.read(&x, at, &at[axis] * group + k) % radix;
        sum(&shape![group], |k| digit(&k[0]) * Expr::int(Elem::U64, radix).pow(&k[0]))
    });
    let shape = layout.with(x.shape(), layout.words(&x.shape()[axis]));
    Ok(cx
        .compute(word, &shape, |at| layout.window(&numbers, at, bits, &(&at[axis] * word_bits), word_bits))
        .into())
}

fn unpack(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let count = cx.index(1)?;
    let layout = Layout::new(cx, x.rank(), x.elem())?;
    let Layout { axis, radix, group, bits, word_bits } = layout;
    let words = &x.shape()[axis];
    let count = cx.extent_up_to(count, &(words * word_bits / bits * group), 0, axis)?;
    cx.same_extent(words, &layout.words(&count), "the words given and the words that count needs")?;
    let codes = cx.compute(Elem::U8, &layout.with(x.shape(), count), |at| {
        let number =
            layout.window(&x, at, word_bits, &(&at[axis] / group * bits), bits) & (i64::MAX >> (63 - bits));
        number / Expr::int(Elem::U64, radix).pow(&at[axis] % group) % radix
    });
    Ok(codes.into())
}
