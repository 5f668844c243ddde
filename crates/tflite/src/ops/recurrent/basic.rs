//! The LSTM cell of old converters, with one matrix for the input and the state together.

use super::integer::{GATE_BITS, short};
use super::real::{TANH, product};
use crate::fixed_point::functions::{Width, logistic, tanh};
use crate::ops::prelude::*;

const HIDDEN: usize = 1;
const CELL: usize = 4;

/// The order of the gates among the rows of the matrix.
const INPUT: i64 = 0;
const UPDATE: i64 = 1;
const FORGET: i64 = 2;
const OUTPUT: i64 = 3;

/// The results are the two states, the joined input and the gates' sums.
pub fn cell(cx: &mut Context) -> Results {
    let is_tanh = cx.options()?.int("fused_activation_function")? == TANH;
    ensure!(is_tanh, "the basic kernel must have the activation tanh");
    let x = cx.typed(0, &[Elem::F32, Elem::U8])?;
    let is_real = x.elem() == Elem::F32;
    let batch = cx.ranked(0, 2..=2)?.shape()[0].clone();
    let units = cx.ranked(HIDDEN, 2..=2)?.shape()[1].clone();
    let hidden = cx.typed(HIDDEN, &[x.elem()])?;
    let weights = cx.typed(2, &[x.elem()])?;
    let bias = cx.typed(3, &[if is_real { Elem::F32 } else { Elem::I32 }])?;
    let old_cell = cx.typed(CELL, &[if is_real { Elem::F32 } else { Elem::I16 }])?;
    let shape = shape![batch, &units];
    cx.expect_shape(&hidden, &shape, "the hidden state")?;
    cx.expect_shape(&old_cell, &shape, "the cell")?;
    cx.expect_shape(&bias, &shape![&units * 4], "the bias")?;
    let joined = Operand { value: cx.concat(&[x.value.clone(), hidden.value.clone()], 1), ..x };
    let sums = match is_real {
        true => product(cx, &joined, &weights, &bias.count(), Some(&bias))?,
        false => quantized_sums(cx, &joined, &weights, &bias)?,
    };
    let states = cx.compute_many(&shape, |at| {
        let gate = |number: i64| at!(sums[&at[0], &units * number + &at[1]]);
        if !is_real {
            return quantized_states(|number| gate(number).cast(Elem::I32), old_cell.at(at).cast(Elem::I32));
        }
        let cell = gate(INPUT).sigmoid() * gate(UPDATE).tanh() + gate(FORGET).sigmoid() * old_cell.at(at);
        vec![gate(OUTPUT).sigmoid() * cell.tanh(), cell]
    });
    for (n, state) in [HIDDEN, CELL].into_iter().zip(&states) {
        if cx.input(n)?.declared.is_variable {
            super::state::write(cx, n, state)?;
        }
    }
    Ok([states, vec![joined.value, sums]].concat())
}

/// The kernel takes for granted that the input has the zero point 128, and that the cell has four integer bits.
fn quantized_sums(cx: &mut Context, joined: &Value, weights: &Operand, bias: &Operand) -> Result<Value> {
    cx.expect_shape(weights, &shape![bias.count(), &joined.shape()[1]], "the matrix of weights")?;
    ensure!(cx.output(1)?.affine()?.is_about(1.0 / 2048.0, 0), "the cell must have the scale 2^-11");
    let of_weights = weights.affine()?;
    let multiplier = Multiplier::of(4096.0 * bias.affine()?.scale)?;
    Ok(cx.compute(Elem::I16, &shape![&joined.shape()[0], bias.count()], |at| {
        let total = sum(&joined.shape()[1..], |k| {
            (at!(joined[&at[0], &k[0]]).cast(Elem::I32) - 128)
                * of_weights.centred(at!(weights[&at[1], &k[0]]))
        });
        short(multiplier.apply(&(total + bias.at(&at[1..]))))
    }))
}

fn quantized_states(gate: impl Fn(i64) -> Expr, old_cell: Expr) -> Vec<Expr> {
    let width = Width::Short;
    let opening = |number: i64| logistic(width, &gate(number), GATE_BITS);
    let admitted = width.times(&opening(INPUT), tanh(width, &gate(UPDATE), GATE_BITS));
    let cell = short(shifted_right(&admitted, 4) + width.times(&opening(FORGET), old_cell));
    let hidden = width.times(&opening(OUTPUT), tanh(width, &short(&cell << 1), GATE_BITS));
    vec![(shifted_right(&hidden, 8).clamped(-128, 127) + 128).cast(Elem::U8), cell.cast(Elem::I16)]
}
