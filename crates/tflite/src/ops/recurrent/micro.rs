//! TFLite Micro's quantised LSTM, which has the four gates and nothing else.

use super::Sequence;
use super::lstm::{Arithmetic, Element, Gate, Lstm, UPDATE};
use crate::fixed_point::tables::{logistic16, tanh16};
use crate::ops::arithmetic::product_range;
use crate::ops::prelude::*;
use crate::ops::products::dense;
use crate::ops::weighted::{Habits, Layer};

/// What the gates take, and what they give.
const GATE_INPUT: Affine = Affine { elem: Elem::I16, scale: 1.0 / 4096.0, zero: 0 };
const GATE_OUTPUT: Affine = Affine { elem: Elem::I16, scale: 1.0 / 32768.0, zero: 0 };

pub struct Micro<'l, 'a> {
    lstm: &'l Lstm<'a>,
    cell: Affine,
    hidden: Affine,
    /// For the products of the forget, the input and the output gate.
    multipliers: [Multiplier; 3],
}

impl<'l, 'a> Micro<'l, 'a> {
    pub fn new(lstm: &'l Lstm<'a>) -> Result<Self> {
        let cell = lstm.cell.affine()?;
        let hidden = lstm.hidden.affine()?;
        let gate = GATE_OUTPUT.wide_scale();
        ensure!(
            (-24.0..=0.0).contains(&cell.scale.log2().round()),
            "the cell's scale {} is out of range",
            cell.scale
        );
        let multipliers = [
            Multiplier::of(gate)?,
            Multiplier::of(gate * gate / cell.wide_scale())?,
            Multiplier::of(gate * gate / hidden.wide_scale())?,
        ];
        Ok(Micro { lstm, cell, hidden, multipliers })
    }

    fn product(
        &self,
        cx: &mut Context,
        x: Operand,
        weights: &Operand,
        bias: Option<&Operand>,
    ) -> Result<Value> {
        cx.expect_shape(weights, &shape![&self.lstm.units, &x.shape()[x.rank() - 1]], "a matrix of weights")?;
        let layer = Layer {
            x,
            weights: weights.clone().of_fixed_shape()?,
            filter_axis: 0,
            bias: bias.cloned(),
            activation: Activation::NONE,
            habits: Habits { has_long_sums: true, ..Habits::default() },
        };
        dense(cx, layer, Some(GATE_INPUT))
    }
}

fn times_gate(gate: Expr, x: Expr, multiplier: Multiplier, output: Affine) -> Expr {
    let range = product_range(GATE_OUTPUT, GATE_OUTPUT);
    rescaled(&(gate * x.cast(Elem::I32)), range, multiplier, output.zero, limits_of(output.elem))
}

impl Arithmetic for Micro<'_, '_> {
    fn share_of_input(&self, cx: &mut Context, gate: &Gate, sequence: &Sequence) -> Result<Value> {
        self.product(cx, sequence.x.clone(), &gate.input_weights, Some(&gate.bias))
    }

    fn opening<'e>(
        &self,
        cx: &mut Context,
        gate: &Gate,
        share: Element<'e>,
        hidden: &Value,
        _: &Value,
    ) -> Result<Element<'e>> {
        let hidden = Operand { value: hidden.clone(), ..self.lstm.hidden.clone() };
        let from_state = self.product(cx, hidden, &gate.state_weights, None)?;
        let function = if gate.number == UPDATE { tanh16 } else { logistic16 };
        Ok(Box::new(move |at| {
            let total = share(at).cast(Elem::I32) + from_state.at(at).cast(Elem::I32);
            function(&(total.clamped(-32768, 32767) * 3))
        }))
    }

    fn next_cell(&self, input: Option<Expr>, forget: Expr, update: Expr, cell: Expr) -> Expr {
        let input = input.expect("the layer has all four gates");
        let total = times_gate(forget, cell, self.multipliers[0], GATE_OUTPUT)
            + times_gate(input, update, self.multipliers[1], GATE_OUTPUT);
        let clip = self.lstm.cell_clip;
        let most = (f64::from(clip) / self.cell.wide_scale()).min(32767.0) as i32;
        if clip > 0.0 { total.clamped(-most, most) } else { total.clamped(-32768, 32767) }
    }

    fn next_hidden(&self, cx: &mut Context, output: Element, cell: &Value) -> Result<Value> {
        Ok(cx.compute(self.hidden.elem, cell.shape(), |at| {
            let tripled = cell.at(at).cast(Elem::I32) * 3;
            let argument = match self.cell.scale.log2().round() as i32 + 12 {
                bits @ 0.. => tripled << bits,
                bits => (tripled + (1 << (-bits - 1))) >> -bits,
            };
            times_gate(output(at), tanh16(&argument), self.multipliers[2], self.hidden)
        }))
    }
}
