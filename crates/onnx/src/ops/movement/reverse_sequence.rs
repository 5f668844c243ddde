//! ReverseSequence: reverses the first steps of each sequence in a batch.

use crate::ops::prelude::*;
use kilnc_nn::movement::reversed_sequences;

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
    Ok(reversed_sequences(cx, &x, &lengths, batch, time)?.into())
}
