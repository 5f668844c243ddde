//! Joining, repeating and reordering whole tensors.

use super::prelude::*;

use crate::{Broadcasts, broadcast_at};
use kilnc_ir::bail;

/// The concatenation of tensors, whose shapes it checks.
pub fn joined(cx: &mut impl Sizing, mut parts: Vec<Value>, axis: i64) -> Result<Value> {
    // Exporters start from an empty tensor of any shape, and ONNX Runtime ignores it.
    if let Some(filled) = parts.iter().find(|part| part.count().range().min > 0).cloned() {
        let along = cx.normal_axis(axis, filled.rank())?;
        parts.retain(|part| !(part.rank() == filled.rank() && part.shape()[along].is(0)));
    }
    let Some(first) = parts.first() else { bail!("there is nothing to concatenate") };
    let axis = cx.normal_axis(axis, first.rank())?;
    let mut shape = first.shape().to_vec();
    for part in &parts[1..] {
        let cause = || {
            format!("rank mismatch: cannot concatenate {} and {}", list(first.shape()), list(part.shape()))
        };
        cx.check((part.rank() == shape.len()).into(), Status::ShapeMismatch, cause)?;
        for other in (0..shape.len()).filter(|&other| other != axis) {
            shape[other] =
                cx.same_extent(&shape[other], &part.shape()[other], &format!("the extents of axis {other}"))?;
        }
    }
    if shape != first.shape() {
        parts[0] = cx.compute(first.elem(), &shape, |at| first.at(at));
    }
    Ok(cx.concat(&parts, axis))
}

/// `x` broadcast together with a shape.
pub fn expanded(cx: &mut impl Sizing, x: &Value, sizes: &[Index]) -> Result<Value> {
    crate::limits::check_rank(sizes.len())?;
    let mut target = Vec::new();
    for (n, size) in sizes.iter().enumerate() {
        let own = (n + x.rank()).checked_sub(sizes.len()).map(|axis| &x.shape()[axis]);
        target.push(match own {
            // A size that can only repeat the tensor's own needs no capacity.
            Some(own) if !size.is_size() && own.range().min > 1 => {
                cx.require(size.equals(own).or(size.equals(1)), Status::ShapeMismatch)?;
                own.clone()
            }
            _ => cx.extent(size.clone(), 0, n + x.rank().saturating_sub(sizes.len()))?,
        });
    }
    let shape = cx.broadcast(&[x.shape(), &target])?;
    if shape == x.shape() {
        return Ok(x.clone());
    }
    Ok(cx.compute(x.elem(), &shape, |at| broadcast_at(x, &shape, at)))
}

pub fn tiled(cx: &mut impl Sizing, x: &Value, repeats: &[Index]) -> Result<Value> {
    ensure_shapes!(
        repeats.len() == x.rank(),
        "there are {} repeats for a tensor of rank {}",
        repeats.len(),
        x.rank()
    );
    let sizes: Vec<Index> = x.shape().iter().zip(repeats).map(|(extent, count)| extent * count).collect();
    let shape = cx.output_shape(&sizes)?;
    let source = |at: &[Index]| at.iter().zip(x.shape()).map(|(at, extent)| at % extent).collect::<Vec<_>>();
    Ok(cx.compute(x.elem(), &shape, |at| x.at(&source(at))))
}

/// Reverses the first steps of each sequence. `batch` and `time` are two axes of `x`.
pub fn reversed_sequences(
    cx: &mut impl Sizing,
    x: &Value,
    lengths: &Value,
    batch: usize,
    time: usize,
) -> Result<Value> {
    let steps = &x.shape()[time];
    cx.expect_shape(lengths, &x.shape()[batch..=batch], "the list of lengths")?;
    let cause = || format!("a sequence's length must be from 0 to {steps}");
    cx.check_all(
        lengths.shape(),
        |at| lengths.at(at).to_index().within(steps + 1),
        Status::IndexOutOfRange,
        cause,
    )?;
    let reversed = cx.compute(x.elem(), x.shape(), |at| {
        let length = at!(lengths[&at[batch]]).to_index();
        let step = choose(at[time].below(&length), length - 1 - &at[time], &at[time]);
        x.at(&replaced(at, time, step.clamped(0, steps - 1)))
    });
    Ok(reversed)
}
