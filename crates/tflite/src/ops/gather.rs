//! Elements at positions that a tensor holds.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("EMBEDDING_LOOKUP", "Gather", embed),
    op("GATHER", "Gather", gather),
    op("GATHER_ND", "GatherND", gather_slices),
];

/// Checks the positions in an input. `extent` gives the bound of each from its subscripts.
fn positions(cx: &mut Context, n: usize, extent: impl Fn(&[Index]) -> Index) -> Result<Value> {
    let positions = cx.typed(n, &[Elem::I16, Elem::I32, Elem::I64])?;
    let fits = |at: &[Index]| positions.at(at).to_index().within(extent(at));
    cx.check_all(positions.shape(), fits, Status::IndexOutOfRange, || "an index is out of range".into())?;
    Ok(positions.value)
}

/// The first `batch` axes of the two inputs go together.
fn taken(cx: &mut Context, x: &Value, n: usize, axis: usize, batch: usize) -> Results {
    let extent = &x.shape()[axis];
    let positions = positions(cx, n, |_| extent.clone())?;
    ensure!(
        batch <= axis && positions.shape().get(..batch) == Some(&x.shape()[..batch]),
        "the batch axes do not fit together"
    );
    let shape = [&x.shape()[..axis], &positions.shape()[batch..], &x.shape()[axis + 1..]].concat();
    let end = axis + positions.rank() - batch;
    cx.check_limits(x.elem(), &shape)?;
    ensure!(!extent.is(0), "axis {axis} is empty");
    Ok(vec![cx.compute(x.elem(), &shape, |at| {
        let position =
            positions.at(&[&at[..batch], &at[axis..end]].concat()).to_index().clamped(0, extent - 1);
        x.at(&[&at[..axis], &[position], &at[end..]].concat())
    })])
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
    let listed = cx.ranked(1, 1..)?;
    let outer = listed.rank() - 1;
    let depth = listed.extents()[listed.rank() - 1];
    ensure!(depth <= x.rank() && !x.count().is(0), "the indices do not fit the input");
    let extents = &x.extents()[..depth];
    let positions = positions(cx, 1, |at| {
        by_channel(Elem::I32, extents.iter().map(|&extent| extent as i64), &at[outer]).to_index()
    })?;
    let shape = [&positions.shape()[..outer], &x.shape()[depth..]].concat();
    cx.check_limits(x.elem(), &shape)?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| {
        let position = |axis: usize| {
            positions.at(&[&at[..outer], &[axis.into()]].concat()).to_index().clamped(0, extents[axis] - 1)
        };
        x.at(&Vec::from_iter((0..depth).map(position).chain(at[outer..].iter().cloned())))
    })])
}
