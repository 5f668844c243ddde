//! Elements at positions that a tensor holds. One out of range is a fault.

use super::prelude::*;

use super::part;
use kilnc_ir::{bail, bail_on_shapes};

/// The slices along `axis` that `indices` names. The first `batch` axes of the two go together.
pub fn gathered(
    cx: &mut impl Sizing,
    data: &Value,
    indices: &Value,
    axis: usize,
    batch: usize,
    negative: Negative,
) -> Result<Value> {
    ensure_shapes!(batch <= axis && batch <= indices.rank(), "the batch axes do not fit together");
    for (a, b) in indices.shape().iter().zip(data.shape()).take(batch) {
        cx.same_extent(a, b, "the batch axes")?;
    }
    let position = cx.positions(indices, &data.shape()[axis], negative)?;
    let shape = [&data.shape()[..axis], &indices.shape()[batch..], &data.shape()[axis + 1..]].concat();
    let end = axis + indices.rank() - batch;
    Ok(cx.compute(data.elem(), &shape, |at| {
        let position = position(&[&at[..batch], &at[axis..end]].concat());
        data.at(&[&at[..axis], &[position], &at[end..]].concat())
    }))
}

/// The shape of some slices of a tensor, and the subscripts in that tensor of each of their elements.
pub type SliceTargets = (Vec<Index>, Box<dyn Fn(&[Index]) -> Vec<Index>>);

/// The slices of a tensor of shape `data` that the tuples in `indices` select, after `batch` shared axes.
pub fn slice_targets(
    cx: &mut impl Sizing,
    data: &[Index],
    indices: &Value,
    batch: usize,
    negative: Negative,
) -> Result<SliceTargets> {
    let Some((length, outer)) = indices.shape().split_last() else {
        bail_on_shapes!("the indices must have rank 1 or more")
    };
    let Some(length) = length.as_usize() else {
        bail!("the last extent of the indices must be known when compiling")
    };
    ensure_shapes!(batch <= outer.len(), "batch_dims is {batch}, for indices of rank {}", indices.rank());
    ensure_shapes!(
        batch + length <= data.len(),
        "tuples of {length} indices are too long for data of rank {}",
        data.len()
    );
    for (a, b) in outer.iter().zip(data).take(batch) {
        cx.same_extent(a, b, "the batch axes")?;
    }
    let mut positions = Vec::new();
    for (n, extent) in data[batch..batch + length].iter().enumerate() {
        let column = part(cx, indices, outer.len(), &n.into(), &1.into());
        let column = cx.folded(column);
        positions.push(cx.positions(&column, extent, negative)?);
    }
    let shape = [outer, &data[batch + length..]].concat();
    let tuple_rank = outer.len();
    Ok((
        shape,
        Box::new(move |at: &[Index]| {
            let tuple = [&at[..tuple_rank], &[0.into()]].concat();
            let picked: Vec<Index> = positions.iter().map(|position| position(&tuple)).collect();
            [&at[..batch], &picked, &at[tuple_rank..]].concat()
        }),
    ))
}
