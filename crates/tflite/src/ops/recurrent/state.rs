//! A layer's state, which is a variable tensor with a row for each sequence of the batch. Where the file leaves the
//! rows open, there are as many as the largest batch has, and a call uses the first ones.

use crate::model::Declaration;
use crate::ops::prelude::*;

fn has_open_rows(declared: &Declaration) -> bool {
    declared.shape.len() == 2 && declared.open_axes.contains(&0)
}

/// Makes the node's states that have open rows. It must come before they are read.
pub fn make_room(cx: &mut Context, batch: &Index) -> Result<()> {
    for n in 0..cx.node().inputs.len() {
        let Some((key, declared)) = cx.variable_input(n) else { continue };
        if has_open_rows(declared) && !cx.variables.exists(key) {
            let shape = shape![batch.capacity().range().max, declared.shape[1]];
            cx.check_limits(declared.elem, &shape)?;
            cx.variables.declare(key, &declared.name, &shape, declared.reset_value())?;
        }
    }
    Ok(())
}

/// The state in input `n`, as `[batch, width]`.
pub fn read(cx: &mut Context, n: usize, batch: &Index, width: &Index) -> Result<Value> {
    let state = cx.input(n)?;
    let shape = shape![batch, width];
    if has_open_rows(state.declared) && state.rank() == 2 && state.shape()[1] == *width {
        let fits = batch.at_most(&state.shape()[0]);
        cx.check(fits, Status::ShapeMismatch, || "the state has fewer rows than the batch".into())?;
        return Ok(cx.restated(&state, &shape));
    }
    cx.same_extent(&state.count(), &(batch * width), "the state and the units")?;
    Ok(cx.reshape(&state, &shape))
}

/// Replaces what [`read`] gave, by a value with as many elements and the batch as its first axis.
pub fn write(cx: &mut Context, n: usize, value: &Value) -> Result<()> {
    let old = cx.input(n)?;
    let Some((key, _)) = cx.variable_input(n).filter(|&(key, _)| cx.variables.exists(key)) else {
        bail!("input {n} holds the layer's state, and must be a variable")
    };
    let rows = shape![&value.shape()[0], Index::product(&value.shape()[1..])];
    let has_other_rows = old.rank() == 2 && old.shape()[1] == rows[1] && old.shape()[0] != rows[0];
    let new = if has_other_rows {
        let value = cx.reshape(value, &rows);
        cx.update(&old, vec![Write::new(&rows, |at| (at.to_vec(), value.at(at)))])
    } else {
        cx.reshape(value, old.shape())
    };
    cx.variables.write(key, new);
    Ok(())
}
