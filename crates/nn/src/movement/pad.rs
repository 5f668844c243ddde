//! Adding to the borders of a tensor, or taking from them.

use super::prelude::*;

/// How a tensor's own elements fill its padding.
#[derive(Clone, Copy)]
pub enum Border {
    Edge,
    Wrap,
    /// A mirror on the outermost element.
    Reflect,
    /// A mirror beside the outermost element, which so appears twice.
    Symmetric,
}

pub fn padded_shape(
    cx: &mut impl Sizing,
    x: &Value,
    before: &[Index],
    after: &[Index],
) -> Result<Vec<Index>> {
    let sizes = Vec::from_iter((0..x.rank()).map(|axis| &x.shape()[axis] + &before[axis] + &after[axis]));
    cx.output_shape(&sizes)
}

/// `x` moved by `offsets` in a tensor that is otherwise `fill`.
pub fn shifted(cx: &mut impl Sizing, x: &Value, shape: &[Index], offsets: &[Index], fill: Expr) -> Value {
    cx.compute(x.elem(), shape, |at| {
        let source: Vec<Index> = at.iter().zip(offsets).map(|(at, offset)| at - offset).collect();
        x.holds(&source).select(x.at(&source), fill)
    })
}

/// `x` padded with its own elements, to the shape that [`padded_shape`] gives.
pub fn extended(
    cx: &mut impl Sizing,
    x: &Value,
    shape: &[Index],
    before: &[Index],
    after: &[Index],
    border: Border,
) -> Result<Value> {
    // A negative pad crops first, and the others repeat what is left.
    let kept = |axis: usize| &x.shape()[axis] + before[axis].least(0) + after[axis].least(0);
    for (axis, extent) in shape.iter().enumerate() {
        cx.check(kept(axis).above(0).or(extent.equals(0)), Status::ShapeMismatch, || {
            format!("axis {axis} is empty, and has nothing to pad with")
        })?;
    }
    let source = |(axis, at): (usize, &Index)| {
        let position = at - before[axis].greatest(0);
        let last = (kept(axis) - 1).greatest(0);
        let inside = match border {
            _ if before[axis].range().max <= 0 && after[axis].range().max <= 0 => position,
            Border::Edge => position.clamped(0, last),
            Border::Wrap => position % (last + 1),
            Border::Symmetric => {
                let length = last + 1;
                let folds_once = before[axis].is_at_most(&length) && after[axis].is_at_most(&length);
                let folded = if folds_once {
                    position.greatest(-position.clone() - 1)
                } else {
                    position % (&length * 2)
                };
                folded.least(length * 2 - 1 - &folded)
            }
            Border::Reflect => {
                let folds_once = before[axis].is_at_most(&last) && after[axis].is_at_most(&last);
                let folded =
                    if folds_once { position.greatest(-position.clone()) } else { position % (&last * 2) };
                folded.least(last * 2 - &folded)
            }
        };
        inside - before[axis].least(0)
    };
    Ok(cx.compute(x.elem(), shape, |at| x.at(&at.iter().enumerate().map(source).collect::<Vec<_>>())))
}
