//! Layers whose state is a variable tensor.

mod basic;
mod bytes;
mod integer;
mod lstm;
mod micro;
mod real;
mod simple;
mod state;
mod svdf;

use super::prelude::*;
use kilnc_nn::Recurrence;

pub const OPERATORS: &[Operator] = &[
    any_size("BIDIRECTIONAL_SEQUENCE_LSTM", "LSTM", lstm::both_ways),
    any_size("BIDIRECTIONAL_SEQUENCE_RNN", "RNN", simple::both_ways),
    any_size("LSTM", "LSTM", lstm::one_step),
    any_size("RNN", "RNN", simple::one_step),
    any_size("SVDF", "", svdf::svdf).fixing(&[1, 2, 3]),
    any_size("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM", lstm::forwards),
    any_size("UNIDIRECTIONAL_SEQUENCE_RNN", "RNN", simple::forwards),
];

/// What one direction of a layer reads. Both inputs are `[steps, batch, features]`.
struct Sequence<'a> {
    x: Operand<'a>,
    /// A second input, with weights of its own.
    auxiliary: Option<Operand<'a>>,
    is_reversed: bool,
}

impl<'a> Sequence<'a> {
    fn of_one_step(cx: &mut Context<'a>) -> Result<Sequence<'a>> {
        let x = cx.ranked(0, 2..=2)?;
        state::make_room(cx, &x.shape()[0])?;
        let value = cx.reshape(&x, &[&shape![1], x.shape()].concat());
        Ok(Sequence { x: Operand { value, ..x }, auxiliary: None, is_reversed: false })
    }

    fn of_input(cx: &mut Context<'a>, n: usize) -> Result<Sequence<'a>> {
        let x = cx.ranked(n, 3..=3)?;
        let value = in_node_order(cx, &x)?;
        state::make_room(cx, &value.shape()[1])?;
        Ok(Sequence { x: Operand { value, ..x }, auxiliary: None, is_reversed: false })
    }

    /// The two directions. Where input `second` has no weights of its own, it is what the backward direction reads.
    fn both_ways(cx: &mut Context<'a>, second: usize, has_weights: bool) -> Result<[Sequence<'a>; 2]> {
        let mut forward = Sequence::of_input(cx, 0)?;
        let mut backward = Sequence { x: forward.x.clone(), auxiliary: None, is_reversed: true };
        if has_weights || cx.optional(second)?.is_some() {
            let other = Sequence::of_input(cx, second)?.x;
            let shape = shape![forward.steps(), forward.batch(), &other.shape()[2]];
            cx.expect_shape(&other, &shape, "the auxiliary input")?;
            let other = Operand { value: cx.reshape(&other, &shape), ..other };
            if has_weights {
                forward.auxiliary = Some(other.clone());
                backward.auxiliary = Some(other);
            } else {
                backward.x = other;
            }
        }
        Ok([forward, backward])
    }

    fn steps(&self) -> &Index {
        &self.x.shape()[0]
    }

    fn batch(&self) -> &Index {
        &self.x.shape()[1]
    }

    /// The subscripts of `[batch, unit]` at a step, in a product that was taken for all steps at once.
    fn among_all(&self, step: &Index, at: &[Index]) -> Vec<Index> {
        shape![step * self.batch() + &at[0], &at[1]]
    }

    /// Runs the layer on the states in some inputs, each given with its width, and writes them back. Gives the first
    /// state after every step, as `[steps, batch, width]`.
    fn run(
        &self,
        cx: &mut Context<'a>,
        states: &[(usize, &Index)],
        next: impl FnOnce(&mut Context<'a>, &Index, &[Value]) -> Results,
    ) -> Result<Value> {
        let mut initial = Vec::new();
        for &(n, width) in states {
            initial.push(state::read(cx, n, self.batch(), width)?);
        }
        let recurrence = Recurrence { steps: self.steps().clone(), is_reversed: self.is_reversed };
        let results = recurrence.run(cx, &initial, |cx, step, states| {
            let mut results = next(cx, step, states)?;
            results.push(results[0].clone());
            Ok(results)
        })?;
        for (&(n, _), last) in states.iter().zip(&results) {
            state::write(cx, n, last)?;
        }
        let stack = &results[states.len()];
        if !self.is_reversed {
            return Ok(stack.clone());
        }
        Ok(cx.compute(stack.elem(), stack.shape(), |at| at!(stack[recurrence.turn(&at[0]), &at[1], &at[2]])))
    }
}

/// Swaps the steps and the batch, if the node has the batch first.
fn in_node_order(cx: &mut Context, sequence: &Value) -> Result<Value> {
    let axes = if cx.options()?.flag("time_major")? { [0, 1, 2] } else { [1, 0, 2] };
    Ok(cx.transpose(sequence, &axes))
}

/// The results of the two directions, apart or side by side.
fn results_of_both(cx: &mut Context, forward: &Value, backward: &Value) -> Results {
    let both = vec![in_node_order(cx, forward)?, in_node_order(cx, backward)?];
    Ok(if cx.options()?.flag("merge_outputs")? { vec![cx.concat(&both, 2)] } else { both })
}
