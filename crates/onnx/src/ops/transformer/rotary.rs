//! Rotary position embeddings: pairs of a head's features are turned by angles that depend on the position.

use super::attention::{merge_heads, split_heads};
use crate::ops::layers::window::list_attribute;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("RotaryEmbedding", standard),
    op("RotaryEmbedding", of_onnxruntime).domain("com.microsoft"),
    op("MRotaryEmbedding", multimodal).domain("com.microsoft"),
];

/// Tables of cosines and sines whose last axis has an element for each pair.
pub struct Rotation {
    pub cos: Value,
    pub sin: Value,
    /// Whether a pair is two neighbours, or one feature from each half.
    pub interleaved: bool,
}

impl Rotation {
    /// Turns the first `2 * pairs` features of `[batch, heads, sequence, size]`. `row` gives the leading
    /// subscripts of the tables for a batch and a place in the sequence.
    pub fn apply(
        &self,
        cx: &mut Context,
        x: &Value,
        pairs: &Index,
        row: impl Fn(&Index, &Index) -> Vec<Index>,
    ) -> Result<Value> {
        cx.expect_shape(&self.sin, self.cos.shape(), "the table of sines")?;
        let size = &x.shape()[3];
        let columns = &self.cos.shape()[self.cos.rank() - 1];
        cx.check((pairs * 2).at_most(size).and(pairs.at_most(columns)), Status::ShapeMismatch, || {
            format!("{pairs} pairs cannot be rotated in heads of size {size}, by tables of {columns} columns")
        })?;
        let half = |second: i64| {
            Write::new(&[&x.shape()[..3], &shape![pairs]].concat(), |at| {
                let feature = |n: i64| {
                    [&at[..3], &[if self.interleaved { &at[3] * 2 + n } else { pairs * n + &at[3] }]].concat()
                };
                let angle = [row(&at[0], &at[2]), shape![&at[3]]].concat();
                let own = x.at(&feature(second)) * self.cos.at(&angle);
                let other = x.at(&feature(1 - second)) * self.sin.at(&angle);
                let own = own.cast(x.elem());
                let other = other.cast(x.elem());
                (feature(second), if second == 0 { own - other } else { own + other })
            })
        };
        let rest = Write::new(&[&x.shape()[..3], &[size - pairs * 2]].concat(), |at| {
            let at = [&at[..3], &[pairs * 2 + &at[3]]].concat();
            (at.clone(), x.at(&at))
        });
        Ok(cx.assemble(x.elem(), x.shape(), vec![half(0), half(1), rest]))
    }

    /// [`Rotation::apply`] with tables of rank 2, whose rows `position` picks. It is checked.
    pub fn apply_at(
        &self,
        cx: &mut Context,
        x: &Value,
        pairs: &Index,
        position: impl Fn(&Index, &Index) -> Index,
    ) -> Result<Value> {
        let [rows, _] = self.cos.shape() else { bail_on_shapes!("the table of cosines must have rank 2") };
        let fits = |at: &[Index]| position(&at[0], &at[1]).within(rows);
        let cause = || format!("a position is outside the table's {rows} rows");
        cx.check_all(&shape![&x.shape()[0], &x.shape()[2]], fits, Status::IndexOutOfRange, cause)?;
        self.apply(cx, x, pairs, |batch, step| shape![position(batch, step).clamped(0, rows - 1)])
    }
}

/// Applies `rotate` to input 0 in heads, with the number of pairs that the attribute gives.
fn in_heads(
    cx: &mut Context,
    heads: impl FnOnce(&Context) -> Result<i64>,
    rotate: impl FnOnce(&mut Context, &Value, Option<Index>) -> Result<Value>,
) -> Result<Outputs> {
    let x = cx.ranked(0, 3..=4)?;
    let is_partial = cx.flag("rotary_embedding_dim");
    let pairs = is_partial
        .then(|| cx.positive("rotary_embedding_dim"))
        .transpose()?
        .map(|features| (features / 2).into());
    if x.rank() == 4 {
        cx.ignore(&["num_heads"]);
        return rotate(cx, &x, pairs).map(Outputs::from);
    }
    let split = split_heads(cx, &x, heads(cx)?, "the input")?;
    let rotated = rotate(cx, &split, pairs)?;
    Ok(merge_heads(cx, &rotated).into())
}

fn standard(cx: &mut Context) -> Result<Outputs> {
    let rotation = Rotation { cos: cx.input(1)?, sin: cx.input(2)?, interleaved: cx.flag("interleaved") };
    in_heads(
        cx,
        |cx| cx.positive("num_heads"),
        |cx, x, pairs| {
            let pairs = pairs.unwrap_or(&x.shape()[3] / 2);
            let places = shape![&x.shape()[0], &x.shape()[2]];
            let Some(positions) = cx.optional(3)? else {
                let table = [&places[..], &shape![&pairs]].concat();
                cx.broadcast_to(&cx.ranked(1, 3..=3)?, &table, "cos_cache")?;
                let row = |batch: &Index, step: &Index| {
                    stretched(&rotation.cos.shape()[..2], &places, &shape![batch, step])
                };
                return rotation.apply(cx, x, &pairs, row);
            };
            cx.broadcast_to(&positions, &places, "position_ids")?;
            rotation.apply_at(cx, x, &pairs, |batch, step| {
                broadcast_at(&positions, &places, &shape![batch, step]).to_index()
            })
        },
    )
}

fn of_onnxruntime(cx: &mut Context) -> Result<Outputs> {
    // ONNX Runtime never applies the scale, and packed batching only lifts a check of the sequence's length.
    cx.ignore(&["scale", "is_packed_batching"]);
    let positions = cx.ranked(1, 0..=2)?;
    let cos = cx.ranked(2, 2..=2)?;
    let columns = cos.shape()[1].clone();
    let sin = cx.input(3)?;
    let interleaved = cx.flag("interleaved");
    cx.expect_shape(&sin, cos.shape(), "the table of sines")?;
    in_heads(cx, heads_of_onnxruntime, |cx, x, pairs| {
        let pairs = pairs.unwrap_or(columns.clone());
        let places = shape![&x.shape()[0], &x.shape()[2]];
        cx.check(pairs.at_most(&columns), Status::ShapeMismatch, || {
            format!("tables of {columns} columns cannot rotate {pairs} pairs")
        })?;
        // ONNX Runtime takes rows as long as it needs them, one after the other, also from wider tables.
        let [cos, sin] = [cos, sin].map(|table| match pairs == columns {
            true => table,
            false => cx.compute(table.elem(), &shape![&table.shape()[0], &pairs], |at| {
                table.at_flat(&at[0] * &pairs + &at[1])
            }),
        });
        let rotation = Rotation { cos, sin, interleaved };
        if positions.rank() < 2 {
            // One number: the position at which every sequence starts.
            let first = cx.index(1)?;
            return rotation.apply_at(cx, x, &pairs, |_, step| &first + step);
        }
        cx.broadcast_to(&positions, &places, "position_ids")?;
        rotation.apply_at(cx, x, &pairs, |batch, step| {
            broadcast_at(&positions, &places, &shape![batch, step]).to_index()
        })
    })
}

/// Without the attribute, a head is as wide as the tables rotate.
fn heads_of_onnxruntime(cx: &Context) -> Result<i64> {
    if cx.flag("num_heads") {
        return cx.positive("num_heads");
    }
    let heads = &cx.input(0)?.shape()[2] / (&cx.ranked(2, 2..=2)?.shape()[1] * 2).greatest(1);
    heads.as_const().filter(|&heads| heads > 0).ok_or_else(|| {
        Error::new("the number of heads does not follow from the shapes")
            .remedy("set the attribute 'num_heads'")
    })
}

/// A token has a position in time, in height and in width, and each pair follows one of the three.
fn multimodal(cx: &mut Context) -> Result<Outputs> {
    cx.ignore(&["is_packed_batching"]);
    let positions = cx.input(1)?;
    let cos = cx.ranked(2, 2..=2)?;
    let sin = cx.input(3)?;
    let scale = cx.float("scale")?;
    cx.expect_shape(&sin, cos.shape(), "the table of sines")?;
    let sections = list_attribute(cx, "mrope_section", 3, 0)?;
    let takes_turns = cx.flag("mrope_layout");
    let interleaved = cx.flag("interleaved");
    let rows = &cos.shape()[0];
    in_heads(cx, heads_of_onnxruntime, |cx, x, pairs| {
        let pairs = pairs.unwrap_or(cos.shape()[1].clone());
        let places = shape![&x.shape()[0], &x.shape()[2]];
        cx.same_extent(&pairs, &sections.iter().sum::<i64>().into(), "the pairs and their sections")?;
        cx.same_extent(&pairs, &cos.shape()[1], "the pairs and the columns of the tables")?;
        cx.expect_shape(&positions, &[&shape![3], &places[..]].concat(), "position_ids")?;
        let fits = |at: &[Index]| positions.at(at).to_index().within(rows);
        cx.check_all(positions.shape(), fits, Status::IndexOutOfRange, || {
            format!("a position is outside the table's {rows} rows")
        })?;
        let follows = |axis: usize, pair: &Index| match takes_turns {
            true => (pair % 3).equals(axis).and(pair.below(sections[axis] * 3)),
            false => (pair - sections[..axis].iter().sum::<i64>()).within(sections[axis]),
        };
        let [cos, sin] = [&cos, &sin].map(|table| {
            cx.compute(table.elem(), &[&places[..], &shape![&pairs]].concat(), |at| {
                let position = |axis: usize| at!(positions[axis, &at[0], &at[1]]);
                let row = follows(1, &at[2])
                    .select(position(1), follows(2, &at[2]).select(position(2), position(0)));
                at!(table[row.to_index().clamped(0, rows - 1), &at[2]]) * scale
            })
        });
        Rotation { cos, sin, interleaved }.apply(cx, x, &pairs, |batch, step| shape![batch, step])
    })
}
