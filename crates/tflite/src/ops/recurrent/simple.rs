//! Recurrent layers without gates.

use super::real::{activation_of, product};
use super::{Sequence, in_node_order, results_of_both};
use crate::ops::prelude::*;

pub fn one_step(cx: &mut Context) -> Results {
    let sequence = Sequence::of_one_step(cx)?;
    let y = run(cx, &sequence, 1, None)?;
    Ok(vec![cx.reshape(&y, &y.shape()[1..])])
}

pub fn forwards(cx: &mut Context) -> Results {
    let sequence = Sequence::of_input(cx, 0)?;
    let y = run(cx, &sequence, 1, None)?;
    Ok(vec![in_node_order(cx, &y)?])
}

pub fn both_ways(cx: &mut Context) -> Results {
    let has_auxiliary_weights = cx.optional(10)?.is_some();
    let [forward, backward] = Sequence::both_ways(cx, 9, has_auxiliary_weights)?;
    let forward = run(cx, &forward, 1, Some(10))?;
    let backward = run(cx, &backward, 5, Some(11))?;
    results_of_both(cx, &forward, &backward)
}

/// The inputs from `first` on are the weights of the input, those of the state, the bias and the state.
fn run<'a>(
    cx: &mut Context<'a>,
    sequence: &Sequence<'a>,
    first: usize,
    auxiliary_weights: Option<usize>,
) -> Result<Value> {
    let activation = activation_of(&cx.options()?)?;
    let weights = cx.ranked(first, 2..=2)?;
    let units = &weights.shape()[0];
    let state_weights = cx.input(first + 1)?;
    let bias = cx.input(first + 2)?;
    let state = cx.typed(first + 3, &[Elem::F32])?;
    let mut from_inputs = vec![product(cx, &sequence.x, &weights, units, Some(&bias))?];
    if let Some((auxiliary, n)) = sequence.auxiliary.as_ref().zip(auxiliary_weights) {
        let weights = cx.input(n)?;
        from_inputs.push(product(cx, auxiliary, &weights, units, None)?);
    }
    sequence.run(cx, &[(first + 3, units)], |cx, step, states| {
        let from_state =
            product(cx, &Operand { value: states[0].clone(), ..state }, &state_weights, units, None)?;
        Ok(vec![cx.compute(Elem::F32, states[0].shape(), |at| {
            let shares = from_inputs.iter().map(|share| share.at(&sequence.among_all(step, at)));
            activation(shares.fold(from_state.at(at), |total, share| total + share))
        })])
    })
}
