//! The converter writes `x[i] = row` as a concatenation of `x[:i]`, `row` and `x[i + 1:]`, and Keras does that at each
//! step of a recurrent layer. Lowered as an update of `x`, it costs one row and no copy.

use super::prelude::*;
use kilnc_nn::movement::replaced;

/// A SLICE, with its operands as the file gives them.
#[derive(Clone)]
pub struct Excerpt {
    pub whole: Value,
    pub starts: Vec<Index>,
    /// -1 reaches to the end.
    pub sizes: Vec<Index>,
}

impl Excerpt {
    fn reaches_end(&self, axis: usize) -> bool {
        self.sizes[axis].is(-1) || &self.starts[axis] + &self.sizes[axis] == self.whole.shape()[axis]
    }

    fn cuts_only(&self, axis: usize) -> bool {
        (0..self.starts.len())
            .all(|other| other == axis || (self.starts[other].is(0) && self.reaches_end(other)))
    }
}

/// The concatenation as an update, if it has that form at a position which changes while the model runs.
pub fn as_update(cx: &mut Context, parts: &[Value], axis: usize) -> Result<Option<Value>> {
    let [before, rows, after] = parts else { return Ok(None) };
    let Some(before) = cx.excerpts.get(before).cloned() else { return Ok(None) };
    let Some(after) = cx.excerpts.get(after) else { return Ok(None) };
    let whole = &before.whole;
    if after.whole != *whole || rows.rank() != whole.rank() {
        return Ok(None);
    }
    let position = &before.sizes[axis];
    let count = &rows.shape()[axis];
    let is_head = before.cuts_only(axis) && before.starts[axis].is(0);
    let is_tail = after.cuts_only(axis) && after.reaches_end(axis) && after.starts[axis] == position + count;
    if !is_head || !is_tail || position.is_known_at_entry() {
        return Ok(None);
    }
    let shape = replaced(whole.shape(), axis, count);
    cx.expect_shape(rows, &shape, "input 1")?;
    let last = &whole.shape()[axis] - count;
    cx.check(position.within(&last + 1), Status::IndexOutOfRange, || "the rows leave the tensor".into())?;
    let write =
        Write::new(&shape, |at| (replaced(at, axis, position.clamped(0, &last) + &at[axis]), rows.at(at)));
    Ok(Some(cx.update(whole, vec![write])))
}
