//! LiteRT's LSTM for bytes, whose gates sum in 16 bits. LiteRT combines its scales in single precision.

use super::Sequence;
use super::lstm::{Arithmetic, Element, Gate, Lstm, UPDATE};
use crate::fixed_point::functions::{self, Width};
use crate::fixed_point::scaled;
use crate::ops::prelude::*;

/// The gates' functions take three integer bits.
pub const GATE_BITS: i32 = 3;

pub fn short(x: Expr) -> Expr {
    x.clamped(-32768, 32767)
}

/// For each row of `x`, less a zero point, its sum with each unit's bytes of weights and its bias, as `[rows, units]`.
pub fn sums(
    cx: &mut Context,
    x: &Value,
    zero: i32,
    weights: &Operand,
    units: &Index,
    bias: Option<&Operand>,
) -> Result<Value> {
    let (depth, leading) = x.shape().split_last().expect("the input has an axis");
    cx.expect_shape(weights, &shape![units, depth], "a matrix of weights")?;
    let is_known = weights.elem() == Elem::I8 && bias.is_none_or(|bias| bias.elem() == Elem::I32);
    ensure!(is_known, "TFLite has no kernel for this mix of types");
    ensure!(weights.affine()?.zero == 0, "'{}' must have the zero point 0", weights.declared.name);
    let shape = shape![Index::product(leading), units];
    cx.check_limits(Elem::I32, &shape)?;
    let x = cx.reshape(x, &shape![&shape[0], depth]);
    let weight = |unit: &Index, k: &[Index]| at!(weights[unit, &k[0]]).cast(Elem::I32);
    let offsets = cx.compute(Elem::I32, &shape[1..], |at| {
        let of_zero = sum(&shape![depth], |k| weight(&at[0], k)) * -zero;
        bias.iter().fold(of_zero, |offset, bias| offset + bias.at(at))
    });
    Ok(cx.compute(Elem::I32, &shape, |at| {
        sum(&shape![depth], |k| at!(x[&at[0], &k[0]]).cast(Elem::I32) * weight(&at[1], k))
            + offsets.at(&at[1..])
    }))
}

/// Limits stored values to the magnitude that a real limit above zero has under this scale.
pub fn clipped(x: Expr, limit: f32, affine: Affine) -> Expr {
    let most = (limit / affine.scale).min(limits_of(affine.elem).1 as f32) as i32;
    if most > 0 { x.clamped(-most, most) } else { x }
}

/// The next cell, whose scale is `2^-fraction_bits`, before it is clipped.
pub fn mixed_cell(input: Option<Expr>, forget: Expr, update: Expr, cell: Expr, fraction_bits: i32) -> Expr {
    let input = input.unwrap_or_else(|| int(32767) - &forget);
    let product = |a: Expr, b: Expr, bits: i32| shifted_right(&(a * b), bits).cast(Elem::I16).cast(Elem::I32);
    short(product(forget, cell.cast(Elem::I32), 15) + product(input, update, 30 - fraction_bits))
}

/// The factors of a gate's layer normalisation, checked.
pub fn scale_of_norm(gate: &Gate, factors: &Operand) -> Result<f32> {
    ensure!(
        factors.elem() == Elem::I16 && gate.bias.elem() == Elem::I32,
        "TFLite has no kernel for this mix of types"
    );
    Ok(factors.affine()?.scale)
}

pub struct Integer<'l, 'a> {
    lstm: &'l Lstm<'a>,
    /// Of each gate's sum.
    gate_scales: [f32; 4],
    cell: Affine,
    cell_fraction_bits: i32,
    /// Of the output gate's product, before any projection.
    gated: Affine,
    hidden: Affine,
}

impl<'l, 'a> Integer<'l, 'a> {
    pub fn new(cx: &Context, lstm: &'l Lstm<'a>) -> Result<Self> {
        let mut gate_scales = [1.0 / 4096.0; 4];
        for gate in lstm.gates().filter(|gate| gate.norm.is_some()) {
            gate_scales[gate.number] = cx.intermediate(gate.number)?.scale;
        }
        let cell = lstm.cell.affine()?;
        let bits = -cell.scale.log2().round();
        let is_power = (cell.scale.log2() + bits).abs() < 1e-3 && (9.0..=15.0).contains(&bits);
        ensure!(
            is_power,
            "the cell's scale is {}, and must be a power of two from 2^-15 to 2^-9",
            cell.scale
        );
        Ok(Integer {
            lstm,
            gate_scales,
            cell,
            cell_fraction_bits: bits as i32,
            gated: cx.intermediate(4)?,
            hidden: lstm.hidden.affine()?,
        })
    }

    /// The product with a peephole's weight, in the units of the gate's sum.
    fn peep(&self, cx: &mut Context, gate: &Gate, weights: &Operand, cell: &Value) -> Result<Value> {
        let Lstm { units, width, .. } = self.lstm;
        ensure!(weights.elem() == Elem::I16, "TFLite has no kernel for this mix of types");
        let unit = 0.5f64.powi(self.cell_fraction_bits) * weights.affine()?.wide_scale();
        let multiplier = Multiplier::of((unit / f64::from(self.gate_scales[gate.number])) as f32)?;
        let is_misaligned = cx.is_exact && width != units && width.is_at_most(units);
        if is_misaligned {
            cx.warn_of_a_quirk_in("LiteRT", "applies the peepholes to rows as wide as the projection");
        }
        let row = if is_misaligned { width } else { units };
        // A sequence with its batch first is run one member at a time.
        let is_run_apart = cx.node().operator != "LSTM" && !cx.options()?.flag("time_major")?;
        let rows = if is_run_apart { 1.into() } else { cell.shape()[0].clone() };
        Ok(cx.compute(Elem::I32, cell.shape(), |at| {
            let position = if is_run_apart { at[1].clone() } else { Index::flatten(at, cell.shape()) };
            let product = at!(weights[&position % row]).cast(Elem::I32) * cell.at(at).cast(Elem::I32);
            position.below(rows * row).select(multiplier.apply(&product), 0)
        }))
    }
}

/// The layer normalisation of each row, to three integer bits. The mean has ten bits below the point.
fn normalized(cx: &mut Context, gate: &Gate, factors: &Operand, total: &Value) -> Result<Value> {
    let scale = scale_of_norm(gate, factors)?;
    let to_output = Multiplier::of(f64::from(scale) * 4096.0)?;
    let least_variance = ((10000.0 * scale) as i32).max(1);
    let (batch, units) = total.shape().split_at(1);
    let row_sum = |row: &[Index], term: fn(Expr) -> Expr| {
        sum(units, |k| term(at!(total[&row[0], &k[0]]).cast(Elem::I64)))
    };
    let means = cx.compute(Elem::I32, batch, |row| row_sum(row, |x| x) * 1024 / &units[0]);
    let variances = cx.compute(Elem::I32, batch, |row| {
        let mean = means.at(row).cast(Elem::I64);
        let mean_square = row_sum(row, |x| &x * &x) * (Index::from(1 << 20) / units[0].greatest(1));
        let variance = ((mean_square - &mean * &mean) / (1 << 20)).cast(Elem::I32);
        variance.below(1).select(int(least_variance), &variance)
    });
    let root =
        cx.compute_many(batch, |row| <[Expr; 2]>::from(functions::inverse_root(&variances.at(row))).into());
    Ok(cx.compute(Elem::I16, total.shape(), |at| {
        let (row, unit) = at.split_at(1);
        let distance = total.at(at).cast(Elem::I32) * 1024 - means.at(row);
        let standard = scaled(&distance, &root[0].at(row), &root[1].at(row));
        let weighted = standard * factors.at(unit).cast(Elem::I32) + gate.bias.at(unit);
        short(to_output.apply(&shifted_right(&weighted, 10)))
    }))
}

impl Arithmetic for Integer<'_, '_> {
    fn share_of_input(&self, cx: &mut Context, gate: &Gate, sequence: &Sequence) -> Result<Value> {
        let x = sequence.x.affine()?;
        let bias = if gate.norm.is_none() { Some(&gate.bias) } else { None };
        let totals = sums(cx, &sequence.x, x.zero, &gate.input_weights, &self.lstm.units, bias)?;
        let multiplier =
            Multiplier::of(gate.input_weights.affine()?.scale * x.scale / self.gate_scales[gate.number])?;
        Ok(cx.map(&totals, |total| short(multiplier.apply(&total)).cast(Elem::I16)))
    }

    fn opening<'e>(
        &self,
        cx: &mut Context,
        gate: &Gate,
        share: Element<'e>,
        hidden: &Value,
        cell: &Value,
    ) -> Result<Element<'e>> {
        let from_state = sums(cx, hidden, self.hidden.zero, &gate.state_weights, &self.lstm.units, None)?;
        let unit = gate.state_weights.affine()?.scale * self.hidden.scale;
        let multiplier = Multiplier::of(unit / self.gate_scales[gate.number])?;
        let from_cell =
            gate.peephole.as_ref().map(|weights| self.peep(cx, gate, weights, cell)).transpose()?;
        let mut total = cx.compute(Elem::I16, cell.shape(), |at| {
            let total = short(share(at).cast(Elem::I32) + multiplier.apply(&from_state.at(at)));
            from_cell.iter().fold(total, |total, from_cell| short(total + from_cell.at(at)))
        });
        if let Some(factors) = &gate.norm {
            total = normalized(cx, gate, factors, &total)?;
        }
        let function = if gate.number == UPDATE { functions::tanh } else { functions::logistic };
        Ok(Box::new(move |at| function(Width::Short, &total.at(at).cast(Elem::I32), GATE_BITS)))
    }

    fn next_cell(&self, input: Option<Expr>, forget: Expr, update: Expr, cell: Expr) -> Expr {
        clipped(
            mixed_cell(input, forget, update, cell, self.cell_fraction_bits),
            self.lstm.cell_clip,
            self.cell,
        )
    }

    fn next_hidden(&self, cx: &mut Context, output: Element, cell: &Value) -> Result<Value> {
        let lstm = self.lstm;
        let to_gated = Multiplier::of((0.5f64.powi(30) / self.gated.wide_scale()) as f32)?;
        // Before a projection LiteRT negates the zero point.
        let zero = if lstm.projection.is_some() { -self.gated.zero } else { self.gated.zero };
        let gated = cx.compute(Elem::I8, cell.shape(), |at| {
            let squashed =
                functions::tanh(Width::Short, &cell.at(at).cast(Elem::I32), 15 - self.cell_fraction_bits);
            (to_gated.apply(&(output(at) * squashed)) + zero).clamped(-128, 127)
        });
        let Some(weights) = &lstm.projection else { return Ok(gated) };
        let totals = sums(cx, &gated, zero, weights, &lstm.width, lstm.projection_bias.as_ref())?;
        let multiplier = Multiplier::of(weights.affine()?.scale * self.gated.scale / self.hidden.scale)?;
        let result = cx.output(0)?.affine()?;
        Ok(cx.map(&totals, |total| {
            clipped(self.hidden.saturated(multiplier.apply(&total)), lstm.projection_clip, result)
        }))
    }
}
