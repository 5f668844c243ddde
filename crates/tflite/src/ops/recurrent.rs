//! Layers whose state is a variable tensor.

use super::arithmetic::product_range;
use super::prelude::*;
use super::products::dense;
use super::weighted::{Habits, Layer, output_affine};
use crate::fixed_point::tables::{logistic16, tanh16};

pub const OPERATORS: &[Operator] = &[op("SVDF", "", svdf), op("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM", lstm)];

const HIDDEN: usize = 18;
const CELL: usize = 19;

/// The code of the activation.
const TANH: i64 = 4;

/// What the gates take, and what they give.
const GATE_INPUT: Affine = Affine { elem: Elem::I16, scale: 1.0 / 4096.0, zero: 0 };
const GATE_OUTPUT: Affine = Affine { elem: Elem::I16, scale: 1.0 / 32768.0, zero: 0 };

/// The arithmetic of one step. The gates are in the order input, forget, cell and output.
enum Cell {
    Real { clip: f32 },
    Quantized { clip: f32, cell: Affine, hidden: Affine, multipliers: [Multiplier; 3] },
}

impl Cell {
    fn gate(&self, n: usize, from_input: Expr, from_hidden: Expr) -> Expr {
        match self {
            Cell::Real { .. } => {
                (if n == 2 { Expr::tanh } else { Expr::sigmoid })(&(from_input + from_hidden))
            }
            Cell::Quantized { .. } => {
                let total =
                    (from_input.cast(Elem::I32) + from_hidden.cast(Elem::I32)).clamped(-32768, 32767) * 3;
                if n == 2 { tanh16(&total) } else { logistic16(&total) }
            }
        }
    }

    fn next(&self, [input, forget, update]: [Expr; 3], old: Expr) -> Expr {
        match *self {
            Cell::Real { clip } if clip > 0.0 => (forget * old + input * update).clamped(-clip, clip),
            Cell::Real { .. } => forget * old + input * update,
            Cell::Quantized { clip, cell, multipliers, .. } => {
                let total = times_gate(forget, old, multipliers[0], GATE_OUTPUT)
                    + times_gate(input, update, multipliers[1], GATE_OUTPUT);
                let most = (f64::from(clip) / cell.wide_scale()).min(32767.0) as i32;
                if clip > 0.0 { total.clamped(-most, most) } else { total.clamped(-32768, 32767) }
            }
        }
    }

    fn output(&self, gate: Expr, state: Expr) -> Expr {
        let Cell::Quantized { cell, hidden, multipliers, .. } = *self else { return gate * state.tanh() };
        let argument = match cell.scale.log2().round() as i32 + 12 {
            bits @ 0.. => state.cast(Elem::I32) * (3 << bits),
            bits => (state.cast(Elem::I32) * 3 + (1 << (-bits - 1))) >> -bits,
        };
        times_gate(gate, tanh16(&argument), multipliers[2], hidden)
    }
}

fn times_gate(gate: Expr, x: Expr, multiplier: Multiplier, output: Affine) -> Expr {
    rescaled(
        &(gate * x.cast(Elem::I32)),
        product_range(GATE_OUTPUT, GATE_OUTPUT),
        multiplier,
        output.zero,
        limits_of(output.elem),
    )
}

fn lstm(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let x = cx.ranked(0, 3..=3)?;
    let is_given = |n: &usize| cx.node().inputs.get(*n).is_some_and(Option::is_some);
    if !is_given(&1)
        || [9, 10, 11, 16, 17, 20, 21, 22, 23].iter().any(is_given)
        || options.flag("diagonal_recurrent_tensors")?
        || options.int("fused_activation_function")? != TANH
    {
        return Err(Error::new("the LSTM has peepholes, a projection, layer normalisation, coupled gates or another activation than tanh")
            .remedy("TFLite Micro lacks those too; unroll the layer, or export the model to ONNX"));
    }
    // It limits the projection, and there is none.
    cx.ignore(&["proj_clip"]);
    let is_time_major = options.flag("time_major")?;
    let x = if is_time_major { x } else { Operand { value: cx.transpose(&x, &[1, 0, 2]), ..x } };
    let steps = &x.shape()[0];
    let batch = &x.shape()[1];
    let units = cx.ranked(1, 2..=2)?.shape()[0].clone();
    let hidden = cx.typed(HIDDEN, &[x.elem()])?;
    let state = cx.input(CELL)?;
    let clip = options.float("cell_clip")?;
    let cell = match (x.elem(), state.elem()) {
        (Elem::F32, Elem::F32) => Cell::Real { clip },
        (Elem::I8 | Elem::I16, Elem::I16) => {
            let cell = state.affine()?;
            let hidden = hidden.affine()?;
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
            Cell::Quantized { clip, cell, hidden, multipliers }
        }
        _ => bail!("TFLite has no kernel for this mix of types"),
    };
    let shape = shape![batch, &units];
    let mut initial = Vec::new();
    for own in [&hidden, &state] {
        cx.same_extent(&own.count(), &Index::product(&shape), "the state and the units")?;
        initial.push(cx.reshape(own, &shape));
    }
    let habits = Habits {
        is_asymmetric: options.flag("asymmetric_quantize_inputs")?,
        has_long_sums: true,
        ..Habits::default()
    };
    let product = |cx: &mut Context, x: &Value, source: usize, weights: usize, bias: Option<usize>| {
        let x = Operand { value: x.clone(), ..cx.input(source)? };
        let weights = cx.input(weights)?;
        cx.expect_shape(&weights, &shape![&units, &x.shape()[x.rank() - 1]], "a gate's weights")?;
        let bias = bias.map(|n| cx.input(n)).transpose()?;
        let output = Some(GATE_INPUT).filter(|_| x.elem() != Elem::F32);
        dense(cx, Layer { x, weights, filter_axis: 0, bias, activation: Activation::NONE, habits }, output)
    };
    // What the input adds to the gates does not wait for the step before.
    let from_input: Vec<Value> =
        (0..4).map(|n| product(cx, &x, 0, 1 + n, Some(12 + n))).collect::<Result<_>>()?;
    let step = |cx: &mut Context, time: &Index, carried: &[Value]| {
        let from_hidden: Vec<Value> =
            (0..4).map(|n| product(cx, &carried[0], HIDDEN, 5 + n, None)).collect::<Result<_>>()?;
        let gate = |n: usize, at: &[Index]| {
            cell.gate(n, from_input[n].at(&shape![time * batch + &at[0], &at[1]]), from_hidden[n].at(at))
        };
        let next = cx
            .compute(state.elem(), &shape, |at| cell.next([0, 1, 2].map(|n| gate(n, at)), carried[1].at(at)));
        let output = cx.compute(x.elem(), &shape, |at| cell.output(gate(3, at), next.at(at)));
        Ok::<_, Error>(vec![output.clone(), next, output])
    };
    let results = if steps.is(1) {
        step(cx, &0.into(), &initial)?
    } else {
        let start = kilnc_ir::LoopStart::new(steps, &initial);
        cx.begin_region();
        let results = step(cx, &start.counter.index(), &start.parameters)?;
        let body = cx.end_region(results);
        cx.add_loop(start, body)?
    };
    cx.write_input(HIDDEN, &results[0])?;
    cx.write_input(CELL, &results[1])?;
    let y = cx.reshape(&results[2], &shape![steps, batch, units]);
    Ok(vec![if is_time_major { y } else { cx.transpose(&y, &[1, 0, 2]) }])
}

fn svdf(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let x = cx.ranked(0, 2..=2)?;
    let features = cx.ranked(1, 2..=2)?;
    let over_time = cx.ranked(2, 2..=2)?;
    let rank = options.positive("rank")?;
    let state = cx.input(4)?;
    let bias = cx.optional(3)?;
    let batch = &x.shape()[0];
    let filters = &features.shape()[0];
    let memory = &over_time.shape()[1];
    let fits = (filters % rank).is(0)
        && over_time.shape()[0] == *filters
        && features.shape()[1] == x.shape()[1]
        && !memory.is(0);
    ensure!(
        fits && bias.iter().all(|bias| bias.count() == filters / rank),
        "the weights, the bias and the rank do not fit together"
    );
    cx.same_extent(&state.count(), &(batch * filters * memory), "the state and the filters' memory")?;
    let output = output_affine(cx)?;
    let elem = if output.is_some() { Elem::I32 } else { Elem::F32 };
    let is_known = matches!(
        (x.elem(), features.elem(), state.elem(), elem),
        (Elem::F32, _, Elem::F32, Elem::F32) | (Elem::I8, Elem::I8, Elem::I8 | Elem::I16, Elem::I32)
    );
    ensure!(
        is_known && bias.iter().all(|bias| bias.elem() == elem),
        "TFLite has no kernel for this mix of types"
    );
    let is_asymmetric = options.flag("asymmetric_quantize_inputs")?;
    let activation = Activation::of(&options)?;
    let mut zeros = [0; 2];
    let mut multipliers = None;
    let time_weights = match output {
        Some(output) => {
            let input = x.affine()?;
            let kept = state.affine()?;
            let first = input.wide_scale() * features.affine()?.wide_scale() / kept.wide_scale();
            let second = kept.wide_scale() * over_time.affine()?.wide_scale() / output.wide_scale();
            zeros = [input.zero, kept.zero];
            multipliers = Some([(Multiplier::of(first)?, kept), (Multiplier::of(second)?, output)]);
            over_time.value.clone()
        }
        None => {
            let signed = super::hybrid::signed_weights(cx, &over_time)?;
            super::activation::dequantized(cx, &signed)?
        }
    };
    let is_exact = cx.is_exact;
    let finish = |n: usize, total: Expr| match multipliers.map(|all| all[n]) {
        // TFLite Micro adds the state's zero point last, and lets the sum wrap.
        Some((multiplier, kept)) if n == 0 && is_exact => {
            Affine { zero: 0, ..kept }.saturated(multiplier.apply(&total)) + kept.zero
        }
        Some((multiplier, affine)) => affine.saturated(multiplier.apply(&total)),
        None => total,
    };
    let newest = if output.is_some() {
        cx.compute(state.elem(), &shape![batch, filters], |at| {
            let term = |k: &[Index]| {
                (at!(x[&at[0], &k[0]]).cast(elem) - zeros[0]) * at!(features[&at[1], &k[0]]).cast(elem)
            };
            finish(0, sum(&x.shape()[1..], term))
        })
    } else {
        let layer = Layer {
            x: x.clone(),
            weights: features.clone(),
            filter_axis: 0,
            bias: None,
            activation: Activation::NONE,
            habits: Habits { is_asymmetric, ..Habits::default() },
        };
        dense(cx, layer, None)?
    };
    let old = cx.reshape(&state, &shape![batch, filters, memory]);
    let kept = cx.compute(
        state.elem(),
        &shape![batch, filters, memory - 1],
        |at| at!(old[&at[0], &at[1], &at[2] + 1]),
    );
    let newest = cx.reshape(&newest, &shape![batch, filters, 1]);
    let history = cx.concat(&[kept, newest], 2);
    cx.write_input(4, &history)?;
    // The integer kernel has no activation but its output's range.
    let activation = if output.is_some() { Activation::NONE } else { activation };
    Ok(cx.compute_many(&shape![batch, filters / rank], |at| {
        let total = sum(&shape![rank, memory], |k| {
            let filter = &at[1] * rank + &k[0];
            (at!(history[&at[0], &filter, &k[1]]).cast(elem) - zeros[1])
                * time_weights.at(&shape![filter, &k[1]]).cast(elem)
        });
        vec![activation.apply(finish(1, bias.iter().fold(total, |total, bias| total + bias.at_flat(&at[1]))))]
    }))
}
