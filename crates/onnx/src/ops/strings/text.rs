//! Operators that make strings of strings: StringConcat, StringSplit and StringNormalizer.

use crate::data::{Data, Strings};
use crate::ops::movement::ordering::{KeyTable, length_of, trusted};
use crate::ops::prelude::*;
use bytes::Bytes;
use kilnc_ir::KernelBuilder;
use kilnc_nn::movement::positions_where;

pub const OPERATORS: &[Operator] =
    &[op("StringConcat", concat), op("StringSplit", split), op("StringNormalizer", normalize)];

pub fn string_vector(values: Vec<Bytes>) -> Data {
    Data::Strings(Strings { shape: vec![values.len()], values })
}

fn concat(cx: &mut Context) -> Result<Outputs> {
    let a = cx.string_input(0)?;
    let b = cx.string_input(1)?;
    let lengths =
        cx.elementwise(Elem::I32, &[a.lengths.clone(), b.lengths.clone()], |parts| &parts[0] + &parts[1])?;
    let shape = lengths.shape();
    let bytes = cx.compute(Elem::U8, &[shape, &[a.width() + b.width()]].concat(), |at| {
        let (position, at) = at.split_last().expect("the axis of bytes");
        let in_a = stretched(a.shape(), shape, at);
        let in_b = stretched(b.shape(), shape, at);
        let seam = length_of(&a, &in_a);
        position
            .below(&seam)
            .select(a.byte(&in_a, position), b.byte_or_zero(&in_b, &(position - &seam).greatest(0)))
    });
    Ok(StringTensor { bytes, lengths }.into())
}

fn split(cx: &mut Context) -> Result<Outputs> {
    let x = cx.string_input(0)?;
    let delimiter = cx.opt_bytes("delimiter").unwrap_or_default();
    let most_splits = cx.opt_int("maxsplit").filter(|&most| (0..kilnc_ir::MAX_EXTENT).contains(&most));
    let natural = if delimiter.is_empty() { (x.width() + 1) / 2 } else { x.width() / delimiter.len() + 1 };
    let most_parts = most_splits.map_or(natural.clone(), |most| natural.least(most + 1));
    let pattern = Value::constant(Tensor::vector(Elem::U8, delimiter.iter().copied()));

    let table = [x.shape(), &shape![&most_parts]].concat();
    let (starts, lengths, counts, columns) = cx.kernel(|kernel| {
        let [starts, lengths] = [(); 2].map(|()| kernel.output(Elem::I32, &table));
        let counts = kernel.output(Elem::I64, x.shape());
        let columns = kernel.output(Elem::I64, &[]);
        kernel.repeat_over(x.shape(), |kernel, at| {
            let length = kernel.keep_index(length_of(&x, at));
            let cursor = kernel.local(Expr::zero(Elem::I64));
            let position = trusted(cursor.get());
            let count = counts.at(at);
            let is_separator = if delimiter.is_empty() {
                let byte = x.byte_or_zero(at, &position);
                byte.equals(i32::from(b' '))
                    .or(byte.at_least(i32::from(b'\t')).and(byte.at_most(i32::from(b'\r'))))
            } else {
                let matches = reduce(BinaryOp::And, pattern.shape(), |i| {
                    x.byte(at, &(&position + &i[0])).equals(pattern.at(i))
                });
                (&position + delimiter.len()).at_most(&length).select(matches, false)
            };
            let advance_while = |kernel: &mut KernelBuilder, condition: Expr| {
                kernel.repeat_while(position.below(&length).and(condition), |kernel| {
                    kernel.set(&cursor, cursor.get() + 1)
                });
            };
            kernel.repeat_while(position.at_most(&length), |kernel| {
                // White space counts as one separator however long it is, and makes no empty parts.
                if delimiter.is_empty() {
                    advance_while(kernel, is_separator.clone());
                    kernel.when(position.equals(&length), KernelBuilder::leave_loop);
                }
                let start = kernel.keep(cursor.get());
                let slot = [at, &[trusted(count.clone())]].concat();
                advance_while(
                    kernel,
                    most_splits.iter().fold(!&is_separator, |goes_on, &most| goes_on.or(count.equals(most))),
                );
                kernel.store(&starts, &slot, &start);
                kernel.store(&lengths, &slot, cursor.get() - start);
                kernel.store(&counts, at, &count + 1);
                kernel.set(&cursor, cursor.get() + delimiter.len().max(1) as i64);
            });
            kernel.store(&columns, &[], columns.at(&[]).greatest(count));
        });
        (starts, lengths, counts, columns)
    });
    let rank = x.shape().len();
    let shape = [x.shape(), &[cx.counted_extent(&columns, &most_parts, rank)?]].concat();
    let bytes = cx.compute(Elem::U8, &[&shape[..], &shape![x.width()]].concat(), |at| {
        x.byte(&at[..rank], &(starts.at(&at[..=rank]).to_index() + &at[rank + 1]).clamped(0, x.width() - 1))
    });
    let lengths = cx.compute(Elem::I32, &shape, |at| lengths.at(at));
    Ok([Operand::from(StringTensor { bytes, lengths }), counts.into()].into())
}

/// Unicode's simple case mappings, which give one character for one.
#[derive(Clone, Copy, PartialEq)]
enum Case {
    Lower,
    Upper,
}

impl Case {
    fn of(self, letter: char) -> char {
        let mapped: Vec<char> = if self == Case::Lower {
            letter.to_lowercase().collect()
        } else {
            letter.to_uppercase().collect()
        };
        if let [only] = mapped[..] { only } else { letter }
    }

    /// Works on each character's UTF-8 bytes, packed little-endian into a `U32`. Other bytes are kept.
    fn apply(self, cx: &mut Context, x: &StringTensor) -> Result<StringTensor> {
        let packed = |letter: char| {
            let mut bytes = [0; 4];
            letter.encode_utf8(&mut bytes);
            u32::from_le_bytes(bytes)
        };
        // No plane after the second has letters with a case.
        let changed =
            ('\0'..='\u{1FFFF}').map(|letter| (letter, self.of(letter))).filter(|pair| pair.0 != pair.1);
        let (from, to): (Vec<u32>, Vec<u32>) = changed.map(|(from, to)| (packed(from), packed(to))).unzip();
        let table = KeyTable::new(&Data::Tensor(Tensor::vector(Elem::U32, from)))?;
        let mapped = Value::constant(Tensor::vector(Elem::U32, to));
        let size_of = |lead: Expr| {
            [0xC0, 0xE0, 0xF0]
                .into_iter()
                .fold(Expr::int(Elem::I64, 1), |size, least| size + lead.at_least(least).cast(Elem::I64))
        };
        Ok(cx.kernel(|kernel| {
            // At worst a letter of two bytes becomes one of three.
            let bytes = kernel.output(Elem::U8, &[x.shape(), &[x.width() * 3 / 2]].concat());
            let lengths = kernel.output(Elem::I32, x.shape());
            kernel.repeat_over(x.shape(), |kernel, at| {
                let cursor = kernel.local(Expr::zero(Elem::I64));
                let position = trusted(cursor.get());
                let length = length_of(x, at);
                kernel.repeat_while(position.below(&length), |kernel| {
                    let size = kernel.local(size_of(x.byte(at, &position)).least(&length - &position));
                    let pack = |i: &[Index]| x.byte(at, &(&position + &i[0])).cast(Elem::U32) << (&i[0] * 8);
                    let letter = kernel.local(reduce(BinaryOp::Or, &[trusted(size.get())], pack));
                    kernel.set(&cursor, cursor.get() + &size);
                    let place = kernel.keep(table.place_of(&letter.get()));
                    kernel.when(place.at_least(0), |kernel| {
                        kernel.set(&letter, at!(mapped[trusted(place)]));
                        kernel.set(&size, size_of(letter.get() & 0xFF));
                    });
                    kernel.repeat(trusted(size.get()), |kernel, i| {
                        kernel.store(
                            &bytes,
                            &[at, &[trusted(lengths.at(at))]].concat(),
                            letter.get() >> (i * 8),
                        );
                        kernel.store(&lengths, at, lengths.at(at) + 1);
                    });
                });
            });
            StringTensor { bytes, lengths }
        }))
    }
}

fn normalize(cx: &mut Context) -> Result<Outputs> {
    let x = cx.string_input(0)?;
    ensure_shapes!(
        (1..=2).contains(&x.shape().len()),
        "the input has shape {}, and must have [C] or [1, C]",
        list(x.shape())
    );
    let (count, leading) = x.shape().split_last().expect("the rank is at least 1");
    leading.iter().try_for_each(|rows| cx.same_extent(rows, &1.into(), "the rows of the input").map(drop))?;
    let locale = cx.opt_bytes("locale").unwrap_or_default();
    if ["tr", "az", "lt"].iter().any(|language| locale.starts_with(language.as_bytes())) {
        let cause = format!("the locale '{}' has case rules of its own", String::from_utf8_lossy(&locale));
        return Err(Error::new(cause).remedy("remove the attribute to get Unicode's default rules"));
    }
    let changed = match cx.choice("case_change_action", &["NONE", "LOWER", "UPPER"])? {
        "LOWER" => Case::Lower.apply(cx, &x)?,
        "UPPER" => Case::Upper.apply(cx, &x)?,
        _ => x.clone(),
    };
    let mut stopwords = cx.opt_strings("stopwords").unwrap_or_default();
    let is_case_sensitive = cx.flag("is_case_sensitive");
    if stopwords.is_empty() && count.range().min > 0 {
        return Ok(changed.into());
    }
    let mut compared = x.clone();
    if !is_case_sensitive {
        compared = Case::Lower.apply(cx, &x)?;
        for word in &mut stopwords {
            *word = String::from_utf8_lossy(word)
                .chars()
                .map(|letter| Case::Lower.of(letter))
                .collect::<String>()
                .into();
        }
    }
    let places = KeyTable::new(&string_vector(stopwords))?.places_of(cx, &compared.into())?;
    // If no word is left, the result is one empty string.
    let is_kept = |position: &Index| position.below(count).select(places.at_flat(position).below(0), false);
    let is_any_kept =
        cx.compute(Elem::Bool, &[], |_| reduce(BinaryOp::Or, &shape![count], |at| is_kept(&at[0])));
    let is_chosen = |position: &Index| is_any_kept.at(&[]).select(is_kept(position), position.equals(0));
    let positions = positions_where(cx, &count.greatest(1), leading.len(), is_chosen)?;
    let shape = [vec![Index::from(1); leading.len()], vec![positions.count()]].concat();
    let word = |at: &[Index]| {
        positions.at(&at[leading.len()..shape.len()]).to_index().clamped(0, count - 1).unflatten(x.shape())
    };
    let bytes = cx.compute(Elem::U8, &[&shape[..], &shape![changed.width()]].concat(), |at| {
        is_any_kept.at(&[]).select(changed.byte(&word(at), &at[shape.len()]), 0)
    });
    let lengths =
        cx.compute(Elem::I32, &shape, |at| is_any_kept.at(&[]).select(changed.lengths.at(&word(at)), 0));
    Ok(StringTensor { bytes, lengths }.into())
}
