//! Elements at positions that a tensor holds.

use super::prelude::*;
use kilnc_nn::Negative;
use kilnc_nn::movement::{gathered, slice_targets};

pub const OPERATORS: &[Operator] = &[
    any_size("EMBEDDING_LOOKUP", "Gather", embed).fixing(&[1]),
    any_size("GATHER", "Gather", gather),
    any_size("GATHER_ND", "GatherND", gather_slices),
];

const POSITIONS: [Elem; 3] = [Elem::I16, Elem::I32, Elem::I64];

/// The slices at the positions in input `n`. The first `batch` axes of the two go together.
fn taken(cx: &mut Context, x: &Value, n: usize, axis: usize, batch: usize) -> Results {
    let positions = cx.typed(n, &POSITIONS)?;
    Ok(vec![gathered(cx, x, &positions, axis, batch, Negative::IsFault)?])
}

fn gather(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let options = cx.options()?;
    let rank = cx.input(1)?.rank() as i64;
    let batch = options.int("batch_dims").map(|batch| if batch < 0 { batch + rank } else { batch })?;
    taken(cx, &x, 1, cx.normal_axis(options.int("axis")?, x.rank())?, batch as usize)
}

fn embed(cx: &mut Context) -> Results {
    let table = cx.ranked(1, 2..)?;
    if cx.output(0)?.elem == table.elem() {
        return taken(cx, &table, 0, 0, 0);
    }
    if let Some(blocks) = &table.declared.blocks {
        let table = blocks.dequantized(cx, &table)?;
        return taken(cx, &table, 0, 0, 0);
    }
    let table = super::hybrid::signed_weights(cx, &table)?;
    let count = table.shape()[0].clone();
    let affines = table.declared.along(0, table.extents()[0])?;
    let rows = taken(cx, &table, 0, 0, 0)?.remove(0);
    let positions = cx.input(0)?;
    Ok(vec![cx.compute(Elem::F32, rows.shape(), |at| {
        let row = positions.at(&at[..positions.rank()]).to_index().clamped(0, count - 1);
        rows.at(at).cast(Elem::F32) * by_channel(Elem::F32, affines.iter().map(|own| own.scale), &row)
    })])
}

fn gather_slices(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let positions = cx.typed(1, &POSITIONS)?;
    let (shape, target) = slice_targets(cx, x.shape(), &positions, 0, Negative::IsFault)?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| x.at(&target(at)))])
}
