//! Operators that write or combine elements at positions that a tensor holds, one after the other.

use super::prelude::*;
use kilnc_nn::movement::slice_targets;
use kilnc_nn::{Negative, choose};

pub const OPERATORS: &[Operator] = &[
    any_size("SCATTER_ND", "ScatterND", scatter),
    any_size("SEGMENT_SUM", "", sorted_segments),
    any_size("SPARSE_TO_DENSE", "", densify),
    any_size("UNSORTED_SEGMENT_MAX", "", |cx| unsorted_segments(cx, BinaryOp::Max)),
    any_size("UNSORTED_SEGMENT_MIN", "", |cx| unsorted_segments(cx, BinaryOp::Min)),
    any_size("UNSORTED_SEGMENT_PROD", "", |cx| unsorted_segments(cx, BinaryOp::Mul)),
    any_size("UNSORTED_SEGMENT_SUM", "", |cx| unsorted_segments(cx, BinaryOp::Add)),
];

const POSITIONS: [Elem; 2] = [Elem::I32, Elem::I64];

/// Updates that meet are added.
fn scatter(cx: &mut Context) -> Results {
    let indices = cx.typed(0, &POSITIONS)?;
    let updates = cx.typed(1, &[Elem::F32, Elem::I8, Elem::U8, Elem::I32, Elem::I64, Elem::Bool])?;
    let mut sizes = cx.index_list(2)?;
    // The sizes of a slice are those of the updates, and so need no capacity.
    let within_slice = (updates.rank() + 1).saturating_sub(indices.rank());
    for (size, own) in sizes.iter_mut().rev().zip(updates.shape().iter().rev()).take(within_slice) {
        *size = cx.same_extent(own, size, "the extents of the updates and the result")?;
    }
    let shape = cx.output_shape(&sizes)?;
    let elem = updates.elem();
    cx.check_limits(elem, &shape)?;
    let (domain, target) = slice_targets(cx, &shape, &indices, 0, Negative::IsFault)?;
    cx.expect_shape(&updates, &domain, "input 1")?;
    let op = if elem == Elem::Bool { BinaryOp::Or } else { BinaryOp::Add };
    let zeros = cx.compute(elem, &shape, |_| Expr::zero(elem));
    let write =
        Write::combining(elem, &domain, |at, old| (true.into(), target(at), old.binary(op, &updates.at(at))));
    Ok(vec![cx.update(&zeros, vec![write])])
}

/// Of values that meet, the last stays.
fn densify(cx: &mut Context) -> Results {
    // LiteRT does not look at it.
    cx.ignore(&["validate_indices"]);
    cx.ranked(0, 0..=2)?;
    let indices = cx.typed(0, &POSITIONS)?;
    let shape = cx.extents_in(1)?;
    let values = cx.ranked(2, 0..=1)?;
    let default = cx.typed(3, &[values.elem()])?;
    let default = cx.only_element(&default, "input 3")?;
    let tuples =
        if indices.rank() == 2 { indices.value } else { cx.reshape(&indices, &shape![indices.count(), 1]) };
    cx.same_extent(&tuples.shape()[1], &shape.len().into(), "the indices and the rank")?;
    let (domain, target) = slice_targets(cx, &shape, &tuples, 0, Negative::IsFault)?;
    if values.rank() == 1 {
        cx.expect_shape(&values, &domain, "input 2")?;
    }
    let blank = cx.compute(values.elem(), &shape, |_| default);
    let write = Write::new(&domain, |at| (target(at), values.at_broadcast(at)));
    Ok(vec![cx.update(&blank, vec![write])])
}

/// Combines the slices of input 0 that have the same number in `ids`. A negative number leaves its slice out.
fn segments(cx: &mut Context, ids: &Value, count: Index, op: BinaryOp) -> Results {
    let x = cx.typed(0, &[Elem::F32, Elem::I32])?;
    ensure!(ids.rank() <= x.rank(), "input 1 has more axes than input 0");
    let (outer, inner) = x.shape().split_at(ids.rank());
    cx.expect_shape(ids, outer, "input 1")?;
    let elem = x.elem();
    let shape = [&shape![&count], inner].concat();
    cx.check_limits(elem, &shape)?;
    let fits = |at: &[Index]| ids.at(at).to_index().below(&count);
    cx.check_all(ids.shape(), fits, Status::IndexOutOfRange, || "a segment's number is out of range".into())?;
    // An empty segment holds the last finite number, and no infinity.
    let empty = match (op, elem) {
        (BinaryOp::Max, Elem::F32) => Scalar::from(f32::MIN),
        (BinaryOp::Min, Elem::F32) => Scalar::from(f32::MAX),
        _ => op.identity(elem).expect("a segment's operator has an identity"),
    };
    let blank = cx.compute(elem, &shape, |_| empty.into());
    let write = Write::combining(elem, x.shape(), |at, old| {
        let (slice, within) = at.split_at(ids.rank());
        let id = ids.at(slice).to_index();
        let new = x.at(at);
        // NaN never wins.
        let combined = match op {
            BinaryOp::Max => old.below(&new).select(&new, &old),
            BinaryOp::Min => new.below(&old).select(&new, &old),
            _ => old.binary(op, &new),
        };
        (id.within(&count), [&[id.clamped(0, &count - 1)], within].concat(), combined)
    });
    Ok(vec![cx.update(&blank, vec![write])])
}

fn unsorted_segments(cx: &mut Context, op: BinaryOp) -> Results {
    let ids = cx.typed(1, &POSITIONS)?;
    let count = cx.index(2)?;
    let count = cx.extent(count, 0, 0)?;
    segments(cx, &ids, count, op)
}

fn sorted_segments(cx: &mut Context) -> Results {
    cx.ranked(1, 1..=1)?;
    let ids = cx.typed(1, &POSITIONS)?.value;
    let ids = cx.folded(ids);
    let length = ids.count();
    let id = |position: Index| at!(ids[position]).to_index();
    let follows = |at: &[Index]| {
        let rise = id(at[0].clone()) - id((&at[0] - 1).greatest(0));
        at[0].equals(0).select(id(at[0].clone()).equals(0), rise.within(2))
    };
    cx.check_all(ids.shape(), follows, Status::InvalidValue, || {
        "the segments' numbers must start at 0, and rise by at most 1".into()
    })?;
    let count = choose(length.above(0), id((&length - 1).greatest(0)) + 1, 0);
    cx.has_counted_sizes |= !count.is_size();
    let count = cx.extent_up_to(count, &length.capacity(), 0, 0)?;
    segments(cx, &ids, count, BinaryOp::Add)
}
