//! Recurrent layers on floats. Their weights may be quantised.

use super::Sequence;
use super::lstm::{Arithmetic, Element, Gate, Lstm, UPDATE};
use crate::ops::activation::dequantized;
use crate::ops::hybrid::signed_weights;
use crate::ops::prelude::*;
use crate::ops::products::dense;
use crate::ops::weighted::{Habits, Layer};
use kilnc_nn::Along;

/// The activations that only recurrent layers apply.
pub const TANH: i64 = 4;
const SIGN_BIT: i64 = 5;

type Function = Box<dyn Fn(Expr) -> Expr>;

pub fn activation_of(options: &NodeOptions) -> Result<Function> {
    Ok(match options.int("fused_activation_function")? {
        TANH => Box::new(|x| x.tanh()),
        SIGN_BIT => Box::new(|x| x.bitcast(Elem::I32).below(0).cast(Elem::F32)),
        _ => {
            let rectifier = Activation::of(options)?;
            Box::new(move |x| rectifier.apply(x))
        }
    })
}

/// Each row of `x` times the weights of so many units, as `[rows, units]`.
pub fn product(
    cx: &mut Context,
    x: &Operand,
    weights: &Operand,
    units: &Index,
    bias: Option<&Operand>,
) -> Result<Value> {
    cx.expect_shape(weights, &shape![units, &x.shape()[x.rank() - 1]], "a matrix of weights")?;
    let habits =
        Habits { is_asymmetric: cx.options()?.flag("asymmetric_quantize_inputs")?, ..Habits::default() };
    let layer = Layer {
        x: x.clone(),
        weights: weights.clone().of_fixed_shape()?,
        filter_axis: 0,
        bias: bias.cloned(),
        activation: Activation::NONE,
        habits,
    };
    dense(cx, layer, None)
}

/// The real values of a vector of weights.
fn real_vector(cx: &mut Context, weights: &Operand) -> Result<Value> {
    let signed = signed_weights(cx, weights)?;
    dequantized(cx, &signed)
}

fn clipped(x: Expr, limit: f32) -> Expr {
    if limit > 0.0 { x.clamped(-limit, limit) } else { x }
}

pub struct Real<'l, 'a> {
    lstm: &'l Lstm<'a>,
    activation: Function,
}

impl<'l, 'a> Real<'l, 'a> {
    pub fn new(cx: &Context, lstm: &'l Lstm<'a>) -> Result<Self> {
        let vectors = lstm.gates().flat_map(|gate| gate.norm.iter().chain([&gate.bias]));
        let is_real = vectors.chain([&lstm.hidden, &lstm.cell]).all(|operand| operand.elem() == Elem::F32);
        ensure!(is_real, "TFLite has no kernel for this mix of types");
        Ok(Real { lstm, activation: activation_of(&cx.options()?)? })
    }

    /// An inner value, which a product reads as it does the hidden state.
    fn operand(&self, value: &Value) -> Operand<'a> {
        Operand { value: value.clone(), ..self.lstm.hidden.clone() }
    }
}

impl Arithmetic for Real<'_, '_> {
    fn share_of_input(&self, cx: &mut Context, gate: &Gate, sequence: &Sequence) -> Result<Value> {
        let units = &self.lstm.units;
        let bias = if gate.norm.is_none() { Some(&gate.bias) } else { None };
        let share = product(cx, &sequence.x, &gate.input_weights, units, bias)?;
        match (&sequence.auxiliary, &gate.auxiliary_weights) {
            (None, None) => Ok(share),
            (Some(x), Some(weights)) => {
                let more = product(cx, x, weights, units, None)?;
                Ok(cx.compute(Elem::F32, share.shape(), |at| share.at(at) + more.at(at)))
            }
            _ => bail!("only some gates have weights for the auxiliary input"),
        }
    }

    fn opening<'e>(
        &self,
        cx: &mut Context,
        gate: &Gate,
        share: Element<'e>,
        hidden: &Value,
        cell: &Value,
    ) -> Result<Element<'e>> {
        let from_state = if gate.state_weights.rank() == 1 {
            // The weights are the diagonal of a matrix.
            cx.same_extent(&self.lstm.width, &self.lstm.units, "the hidden state and the cell")?;
            cx.expect_shape(&gate.state_weights, &cell.shape()[1..], "a diagonal of weights")?;
            let diagonal = real_vector(cx, &gate.state_weights)?;
            cx.compute(Elem::F32, cell.shape(), |at| hidden.at(at) * diagonal.at(&at[1..]))
        } else {
            product(cx, &self.operand(hidden), &gate.state_weights, &self.lstm.units, None)?
        };
        let peephole = gate.peephole.as_ref().map(|weights| real_vector(cx, weights)).transpose()?;
        let mut total = cx.compute(Elem::F32, cell.shape(), |at| {
            let total = share(at) + from_state.at(at);
            peephole.iter().fold(total, |total, weights| total + weights.at(&at[1..]) * cell.at(at))
        });
        if let Some(factors) = &gate.norm {
            let statistics =
                Along::trailing(&total, 1).statistics(cx, true, |variance| (variance + 1e-8).sqrt());
            total = statistics.apply(cx, &total, factors, Some(&gate.bias))?;
        }
        let opening =
            cx.map(&total, |x| if gate.number == UPDATE { (self.activation)(x) } else { x.sigmoid() });
        Ok(Box::new(move |at| opening.at(at)))
    }

    fn next_cell(&self, input: Option<Expr>, forget: Expr, update: Expr, cell: Expr) -> Expr {
        let input = input.unwrap_or_else(|| 1.0 - &forget);
        clipped(forget * cell + input * update, self.lstm.cell_clip)
    }

    fn next_hidden(&self, cx: &mut Context, output: Element, cell: &Value) -> Result<Value> {
        let lstm = self.lstm;
        let hidden = cx.compute(Elem::F32, cell.shape(), |at| output(at) * (self.activation)(cell.at(at)));
        let Some(weights) = &lstm.projection else { return Ok(hidden) };
        let projected =
            product(cx, &self.operand(&hidden), weights, &lstm.width, lstm.projection_bias.as_ref())?;
        Ok(cx.map(&projected, |x| clipped(x, lstm.projection_clip)))
    }
}
