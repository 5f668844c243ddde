//! LiteRT's LSTM whose products are rounded to bytes. Its normalisation and its functions pass through floats.

use super::Sequence;
use super::integer::{clipped, mixed_cell, scale_of_norm, short, sums};
use super::lstm::{Arithmetic, Element, Gate, Lstm, OUTPUT, UPDATE};
use crate::ops::prelude::*;

pub struct Bytes<'l, 'a> {
    lstm: &'l Lstm<'a>,
    cell: Affine,
    hidden: Affine,
}

impl<'l, 'a> Bytes<'l, 'a> {
    pub fn new(lstm: &'l Lstm<'a>) -> Result<Self> {
        let is_known = lstm.input_gate.is_none()
            && lstm.projection_bias.is_some()
            && lstm.gates().all(|gate| gate.norm.is_some() && gate.peephole.is_none());
        ensure!(
            is_known,
            "an LSTM with 12 intermediate tensors must have coupled gates, layer normalisation, a projection with a \
             bias, and no peepholes"
        );
        let cell = lstm.cell.affine()?;
        ensure!(cell.is_about(1.0 / 32768.0, 0), "the cell's scale is {}, and must be 2^-15", cell.scale);
        Ok(Bytes { lstm, cell, hidden: lstm.hidden.affine()? })
    }

    /// A product that was rounded to a byte, in the units of the gate's sum. Each gate has three intermediate
    /// tensors: for that sum, then for the products of the input (`side` 1) and of the state (2).
    fn share(
        &self,
        cx: &mut Context,
        gate: &Gate,
        side: usize,
        x: &Operand,
        weights: &Operand,
    ) -> Result<Value> {
        let from = x.affine()?;
        let product = Affine { elem: Elem::I8, ..cx.intermediate(3 * gate.number + side)? };
        let to_product = Multiplier::of(weights.affine()?.scale * from.scale / product.scale)?;
        let to_sum = Multiplier::of(product.scale / cx.intermediate(3 * gate.number)?.scale)?;
        let totals = sums(cx, x, from.zero, weights, &self.lstm.units, None)?;
        Ok(cx.map(&totals, |total| {
            to_sum.apply(&product.centred(product.saturated(to_product.apply(&total))))
        }))
    }
}

/// A float from -1 to 1, cut to 15 bits below the point.
fn fraction(x: Expr) -> Expr {
    short((x * 32768).cast(Elem::I32))
}

/// In double precision, so that the float is the nearest one on every target.
fn precise(x: Expr, op: UnaryOp) -> Expr {
    x.cast(Elem::F64).unary(op).cast(Elem::F32)
}

impl Arithmetic for Bytes<'_, '_> {
    fn share_of_input(&self, cx: &mut Context, gate: &Gate, sequence: &Sequence) -> Result<Value> {
        self.share(cx, gate, 1, &sequence.x, &gate.input_weights)
    }

    fn opening<'e>(
        &self,
        cx: &mut Context,
        gate: &Gate,
        share: Element<'e>,
        hidden: &Value,
        cell: &Value,
    ) -> Result<Element<'e>> {
        let hidden = Operand { value: hidden.clone(), ..self.lstm.hidden.clone() };
        let from_state = self.share(cx, gate, 2, &hidden, &gate.state_weights)?;
        let ignores_state = cx.is_exact && gate.number == OUTPUT;
        if ignores_state {
            cx.warn_of_a_quirk_in("LiteRT", "leaves the hidden state out of the output gate");
        }
        let total = cx.compute(Elem::F32, cell.shape(), |at| {
            short(if ignores_state { share(at) } else { share(at) + from_state.at(at) })
        });
        let factors = gate.norm.as_ref().expect("each gate is normalised");
        let scale = scale_of_norm(gate, factors)?;
        let (batch, units) = cell.shape().split_at(1);
        let statistics = cx.compute_many(batch, |row| {
            let totals = fold(units, &[Expr::zero(Elem::F32), Expr::zero(Elem::F32)], |k, so_far| {
                let x = at!(total[&row[0], &k[0]]);
                vec![&so_far[0] + &x, &so_far[1] + &x * &x]
            });
            let mean = &totals[0] / &units[0];
            let variance = &totals[1] / &units[0] - &mean * &mean;
            vec![mean, 1.0 / variance.above(0).select(&variance, 1e-8).sqrt()]
        });
        let opening = cx.compute(Elem::I32, cell.shape(), |at| {
            let (row, unit) = at.split_at(1);
            let standard = (total.at(at) - statistics[0].at(row)) * statistics[1].at(row);
            let weighted = standard * factors.at(unit).cast(Elem::F32) * scale
                + gate.bias.at(unit).cast(Elem::F32) * (scale / 1024.0);
            let argument = short((weighted * 4096).unary(UnaryOp::RoundAway)) / 4096;
            match gate.number {
                UPDATE => fraction(precise(argument, UnaryOp::Tanh)),
                _ => fraction(1.0 / (precise(-argument, UnaryOp::Exp) + 1)),
            }
        });
        Ok(Box::new(move |at| opening.at(at)))
    }

    fn next_cell(&self, input: Option<Expr>, forget: Expr, update: Expr, cell: Expr) -> Expr {
        let limit = if self.lstm.cell_clip < 1.0 { self.lstm.cell_clip } else { 0.0 };
        clipped(mixed_cell(input, forget, update, cell, 15), limit, self.cell)
    }

    fn next_hidden(&self, cx: &mut Context, output: Element, cell: &Value) -> Result<Value> {
        let lstm = self.lstm;
        let gated = cx.compute(Elem::I16, cell.shape(), |at| {
            let squashed = fraction(precise(cell.at(at).cast(Elem::F32) / 32768, UnaryOp::Tanh));
            shifted_right(&(output(at) * squashed), 15)
        });
        let weights = lstm.projection.as_ref().expect("the layer has a projection");
        let totals = sums(cx, &gated, 0, weights, &lstm.width, lstm.projection_bias.as_ref())?;
        let multiplier = Multiplier::of(weights.affine()?.scale / 32768.0 / self.hidden.scale)?;
        let result = cx.output(0)?.affine()?;
        Ok(cx.map(&totals, |total| {
            clipped(
                self.hidden.saturated(multiplier.apply_long(&total.cast(Elem::I64))),
                lstm.projection_clip,
                result,
            )
        }))
    }
}
