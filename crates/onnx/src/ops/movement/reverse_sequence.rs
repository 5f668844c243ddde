//! ReverseSequence: reverses the first steps of each sequence in a batch.

use super::selection::replaced;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[op("ReverseSequence", reverse_sequence).moves_strings()];

fn reverse_sequence(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 2..)?;
    let lengths = cx.input(1)?;
    let (batch, time) = match (cx.int("batch_axis")?, cx.int("time_axis")?) {
        (0, 1) => (0, 1),
        (1, 0) => (1, 0),
        (batch, time) => {
            bail!("batch_axis is {batch} and time_axis is {time}; one must be 0 and the other 1")
        }
    };
    let steps = &x.shape()[time];
    cx.expect_shape(&lengths, &x.shape()[batch..=batch], "input sequence_lens")?;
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
    Ok(reversed.into())
}
