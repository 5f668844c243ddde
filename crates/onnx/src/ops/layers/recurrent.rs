//! RNN, GRU and LSTM. The product with the input is taken for all steps at once; each direction is then a loop
//! whose step multiplies the state by all gates together. Narrow floats are computed in `F32`.

use crate::ops::math::activation::{elu, hard_sigmoid, leaky_relu, softplus};
use crate::ops::prelude::*;
use crate::ops::quantized::quantize::{Affine, dynamic_quantize};
use kilnc_nn::Recurrence;

pub const OPERATORS: &[Operator] = &[
    op("RNN", |cx| recurrent(cx, Cell::Simple)),
    op("GRU", |cx| recurrent(cx, Cell::Gated)),
    op("LSTM", |cx| recurrent(cx, Cell::Memory)),
    op("DynamicQuantizeLSTM", |cx| recurrent(cx, Cell::Memory)).domain("com.microsoft"),
];

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Simple,
    /// GRU: update, reset and hidden gates.
    Gated,
    /// LSTM: input, output, forget and cell gates.
    Memory,
}

/// A function of a value, an alpha and a beta.
type Tunable = fn(Expr, f64, f64) -> Expr;

type Activation = Box<dyn Fn(Expr) -> Expr>;

/// A node's checked operands and attributes.
struct Layer {
    cell: Cell,
    /// `[steps, batch, features]`.
    x: Value,
    hidden: Index,
    input_weights: Weights,
    state_weights: Weights,
    bias: Option<Value>,
    lengths: Option<Value>,
    peepholes: Option<Value>,
    /// Those of each direction in turn.
    activations: Vec<Activation>,
    clip: Option<f32>,
    linear_before_reset: bool,
    input_forget: bool,
}

fn recurrent(cx: &mut Context, cell: Cell) -> Result<Outputs> {
    // GRU-1's schema misspells its default.
    let reversed: &[bool] =
        match cx.choice("direction", &["forward", "reverse", "bidirectional", "foward"])? {
            "reverse" => &[true],
            "bidirectional" => &[false, true],
            _ => &[false],
        };
    // It only allows the first output to be left out.
    cx.ignore(&["output_sequence"]);
    let layer = Layer::read(cx, cell, reversed.len())?;
    let elem = layer.x.elem();
    let batch_first = cx.flag("layout");
    let [steps, batch] = [0, 1].map(|axis| layer.x.shape()[axis].clone());
    let swapped = |a: &Index, b: &Index| if batch_first { shape![b, a] } else { shape![a, b] };
    let state_shape = [swapped(&reversed.len().into(), &batch), shape![&layer.hidden]].concat();
    let states = if cell == Cell::Memory { 2 } else { 1 };

    let mut runs = Vec::new();
    for (direction, &is_reversed) in reversed.iter().enumerate() {
        let mut initial = Vec::new();
        for input in 5..5 + states {
            let given = cx.optional(input)?;
            let name = cx.input_name(input);
            given.iter().try_for_each(|given| cx.expect_shape(given, &state_shape, &name))?;
            initial.push(cx.compute(elem.arithmetic(), &shape![&batch, &layer.hidden], |at| match given {
                Some(given) => given.at(&[swapped(&direction.into(), &at[0]), shape![&at[1]]].concat()),
                None => Expr::zero(elem),
            }));
        }
        runs.push(layer.run(cx, direction, is_reversed, &initial)?);
    }

    // Past its length a sequence gives zeros, and one of no length has zeros for its last state.
    let masked = |step: &Index, row: &Index, value: Expr| layer.is_active(step, row).select(value, 0);
    let all_steps = |(direction, run): (usize, &Vec<Value>)| {
        Write::new(&shape![&steps, &batch, &layer.hidden], |at| {
            let [step, row, unit] = [&at[0], &at[1], &at[2]];
            let turn = if reversed[direction] { &steps - 1 - step } else { step.clone() };
            let place = if batch_first {
                shape![row, step, direction, unit]
            } else {
                shape![step, direction, row, unit]
            };
            (place, masked(step, row, run[states].at(&shape![turn, row, unit])))
        })
    };
    let shape = match batch_first {
        true => shape![&batch, &steps, reversed.len(), &layer.hidden],
        false => shape![&steps, reversed.len(), &batch, &layer.hidden],
    };
    let mut outputs = vec![match cx.wants(0) {
        true => cx.assemble(elem, &shape, runs.iter().enumerate().map(all_steps).collect()),
        false => layer.x.clone(),
    }];
    for state in 0..states {
        let last = |(direction, run): (usize, &Vec<Value>)| {
            Write::new(&shape![&batch, &layer.hidden], |at| {
                let place = [swapped(&direction.into(), &at[0]), shape![&at[1]]].concat();
                (place, masked(&0.into(), &at[0], run[state].at(at)))
            })
        };
        outputs.push(cx.assemble(elem, &state_shape, runs.iter().enumerate().map(last).collect()));
    }
    Ok(outputs.into())
}

impl Layer {
    fn read(cx: &mut Context, cell: Cell, directions: usize) -> Result<Layer> {
        let (gates, defaults): (i64, &[&str]) = match cell {
            Cell::Simple => (1, &["tanh"]),
            Cell::Gated => (3, &["sigmoid", "tanh"]),
            Cell::Memory => (4, &["sigmoid", "tanh", "tanh"]),
        };
        let x = cx.ranked(0, 3..=3)?;
        let x = if cx.flag("layout") { cx.transpose(&x, &[1, 0, 2]) } else { x };
        let hidden = match cx.has("hidden_size") {
            true => cx.positive("hidden_size")?.into(),
            false => cx.ranked(2, 3..=3)?.shape()[if cx.has_input(8) { 1 } else { 2 }].clone(),
        };
        let input_weights = Weights::read(cx, 1, [directions.into(), &hidden * gates, x.shape()[2].clone()])?;
        let state_weights = Weights::read(cx, 2, [directions.into(), &hidden * gates, hidden.clone()])?;
        let mut shaped = |n: usize, shape: Vec<Index>| {
            let value = cx.optional(n)?;
            let name = cx.input_name(n);
            value.iter().try_for_each(|value| cx.expect_shape(value, &shape, &name)).map(|()| value)
        };
        let bias = shaped(3, shape![directions, &hidden * (2 * gates)])?;
        let lengths = shaped(4, shape![&x.shape()[1]])?;
        let peepholes = shaped(7, shape![directions, &hidden * 3])?;
        if let Some(lengths) = &lengths {
            let fits = |at: &[Index]| lengths.at(at).to_index().within(&x.shape()[0] + 1);
            let cause = || "a sequence length is negative, or past the end of the input".into();
            cx.check_all(lengths.shape(), fits, Status::IndexOutOfRange, cause)?;
        }
        Ok(Layer {
            activations: activations(cx, defaults, directions)?,
            clip: cx.opt_float("clip"),
            linear_before_reset: cx.flag("linear_before_reset"),
            input_forget: cx.flag("input_forget"),
            cell,
            x,
            hidden,
            input_weights,
            state_weights,
            bias,
            lengths,
            peepholes,
        })
    }

    fn is_active(&self, step: &Index, row: &Index) -> Expr {
        self.lengths.as_ref().map_or(true.into(), |lengths| step.below(at!(lengths[row]).to_index()))
    }

    /// An element of the input's bias (`side` 0) or the state's (1).
    fn bias(&self, direction: usize, side: i64, row: &Index) -> Expr {
        let row = self.input_weights.rows() * side + row;
        self.bias.as_ref().map_or(Expr::zero(self.x.elem()), |bias| at!(bias[direction, row])).widened()
    }

    /// The last states, then the stack of hidden states in the order of the loop if it is wanted.
    fn run(
        &self,
        cx: &mut Context,
        direction: usize,
        is_reversed: bool,
        initial: &[Value],
    ) -> Result<Vec<Value>> {
        let steps = &self.x.shape()[0];
        let rows = self.input_weights.rows();
        let from_input =
            self.input_weights.product(cx, &self.x, direction, [&0.into(), rows], |at, product| {
                // The reset gate scales the state's bias of the hidden gate, so that one waits for the step.
                let early = !(self.cell == Cell::Gated && self.linear_before_reset);
                let of_state =
                    at[2].below(&self.hidden * 2).or(early).select(self.bias(direction, 1, &at[2]), 0);
                if self.bias.is_some() {
                    product + (self.bias(direction, 0, &at[2]) + of_state)
                } else {
                    product
                }
            });

        Recurrence { steps: steps.clone(), is_reversed }.run(cx, initial, |cx, step, states| {
            let input = |at: &[Index]| at!(from_input[step, &at[0], &at[1]]);
            let mut next = self.step(cx, direction, &input, states);
            if self.lengths.is_some() {
                for (next, last) in next.iter_mut().zip(states) {
                    let kept = |at: &[Index]| self.is_active(step, &at[0]).select(next.at(at), last.at(at));
                    *next = cx.compute(last.elem(), last.shape(), kept);
                }
            }
            next.extend(cx.wants(0).then(|| next[0].clone()));
            Ok(next)
        })
    }

    /// The next states. `input` gives the input's share of a gate, at `[row, gate]`.
    fn step(
        &self,
        cx: &mut Context,
        direction: usize,
        input: &dyn Fn(&[Index]) -> Expr,
        states: &[Value],
    ) -> Vec<Value> {
        let h = &states[0];
        let weights = &self.state_weights;
        let hidden = &self.hidden;
        let count = self.activations.len() / self.input_weights.directions();
        let activations = &self.activations[direction * count..];
        let activated =
            |n: usize, x: Expr| activations[n](self.clip.iter().fold(x, |x, &clip| x.clamped(-clip, clip)));
        let gate = |at: &[Index], n: i64| shape![&at[0], hidden * n + &at[1]];
        let zero = &Index::from(0);
        let plus_input = |at: &[Index], product: Expr| product + input(at);
        match self.cell {
            Cell::Simple => {
                vec![
                    weights
                        .product(cx, h, direction, [zero, hidden], |at, sum| activated(0, sum + input(at))),
                ]
            }
            Cell::Gated => {
                let rows = hidden * if self.linear_before_reset { 3 } else { 2 };
                let sums = weights.product(cx, h, direction, [zero, &rows], |_, product| product);
                let opening =
                    |at: &[Index], n: i64| activated(0, sums.at(&gate(at, n)) + input(&gate(at, n)));
                let late = (!self.linear_before_reset).then(|| {
                    let reset = cx.compute(h.elem(), h.shape(), |at| opening(at, 1) * h.at(at));
                    weights.product(cx, &reset, direction, [&rows, hidden], |_, product| product)
                });
                vec![cx.compute(h.elem(), h.shape(), |at| {
                    let update = opening(at, 0);
                    let place = gate(at, 2);
                    let of_state = match late {
                        Some(late) => late.at(at),
                        None => opening(at, 1) * (sums.at(&place) + self.bias(direction, 1, &place[1])),
                    };
                    (1.0 - update.clone()) * activated(1, of_state + input(&place)) + update * h.at(at)
                })]
            }
            Cell::Memory => {
                let c = &states[1];
                let sums = weights.product(cx, h, direction, [zero, weights.rows()], plus_input);
                let opening = |at: &[Index], n: i64, cell: &Value| {
                    let peep = |sum, peepholes: &Value| {
                        sum + at!(peepholes[direction, &gate(at, n)[1]]) * cell.at(at)
                    };
                    activated(0, self.peepholes.iter().fold(sums.at(&gate(at, n)), peep))
                };
                let next_c = cx.compute(c.elem(), c.shape(), |at| {
                    let admitted = opening(at, 0, c);
                    let kept = if self.input_forget { 1.0 - admitted.clone() } else { opening(at, 2, c) };
                    kept * c.at(at) + admitted * activated(1, sums.at(&gate(at, 3)))
                });
                let output = |at: &[Index]| opening(at, 1, &next_c) * activations[2](next_c.at(at));
                vec![cx.compute(h.elem(), h.shape(), output), next_c]
            }
        }
    }
}

/// A matrix for each direction, with a row for each unit of each gate.
struct Weights {
    /// `[directions, rows, columns]`; where they are quantised, the integers less their zero point.
    values: Value,
    /// Of quantised weights: `[directions, 1]` or `[directions, rows]`.
    scales: Option<Value>,
}

impl Weights {
    fn read(cx: &mut Context, n: usize, shape: [Index; 3]) -> Result<Weights> {
        let values = cx.ranked(n, 3..=3)?;
        let name = cx.input_name(n);
        if values.elem().is_float() {
            return cx.expect_shape(&values, &shape, &name).map(|()| Weights { values, scales: None });
        }
        let values = cx.transpose(&values, &[0, 2, 1]);
        cx.expect_shape(&values, &shape, &format!("the transpose of {name}"))?;
        let mut per_row = |n: usize| {
            let value = cx.ranked(n, 1..=2)?;
            let name = cx.input_name(n);
            cx.expect_shape(&value, &shape[..value.rank()], &name)?;
            Ok::<_, Error>(if value.rank() == 1 { cx.reshape(&value, &shape![&shape[0], 1]) } else { value })
        };
        let scales = per_row(6 + 2 * n)?;
        let zeros = per_row(7 + 2 * n)?;
        let centred = |at: &[Index]| values.at(at).cast(Elem::I32) - zeros.at(&at[..2]).cast(Elem::I32);
        Ok(Weights { values: cx.compute(Elem::I32, &shape, centred), scales: Some(scales) })
    }

    fn directions(&self) -> usize {
        self.values.shape()[0].as_usize().unwrap_or(1)
    }

    fn rows(&self) -> &Index {
        &self.values.shape()[1]
    }

    /// Contracts the last axis of `x` with `count` rows from `first`. `finish` gets each subscript and sum.
    fn product(
        &self,
        cx: &mut Context,
        x: &Value,
        direction: usize,
        [first, count]: [&Index; 2],
        finish: impl FnOnce(&[Index], Expr) -> Expr,
    ) -> Value {
        let last = x.rank() - 1;
        let elem = x.elem().arithmetic();
        let weights = &self.values;
        let quantized: Option<Affine> = self.scales.as_ref().map(|_| dynamic_quantize(cx, x));
        let x = quantized.as_ref().map_or(x.clone(), |quantized| quantized.centred(cx));
        cx.compute(elem, &[&x.shape()[..last], &shape![count]].concat(), |at| {
            let row = first + &at[last];
            let term = |r: &[Index]| x.at(&[&at[..last], r].concat()) * at!(weights[direction, &row, &r[0]]);
            let product = sum(&x.shape()[last..], term);
            finish(
                at,
                match self.scales.as_ref().zip(quantized) {
                    Some((scales, x)) => {
                        product.cast(elem) * (x.scale.at(&[]) * at!(scales[direction, &row]))
                    }
                    None => product,
                },
            )
        })
    }
}

/// The node's activations. Each that has parameters takes the next ones from the lists.
fn activations(cx: &Context, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let given = cx.opt_strings("activations").filter(|names| !names.is_empty());
    let names: Vec<String> = match given {
        Some(names) => names.iter().map(|name| String::from_utf8_lossy(name).to_lowercase()).collect(),
        None => defaults.repeat(directions).into_iter().map(String::from).collect(),
    };
    let needed = defaults.len() * directions;
    // RNN's default lists two, whatever the direction.
    let fits = names.len() == needed || (needed, names.len()) == (1, 2);
    ensure!(fits, "attribute 'activations' has {} names, and must have {needed}", names.len());
    let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
        .map(|name| cx.opt_floats(name).unwrap_or_default().into_iter());
    let activation = |name: &String| {
        let mut alpha = |default| alphas.next().map_or(default, f64::from);
        let mut beta = |default| betas.next().map_or(default, f64::from);
        let (function, alpha, beta): (Tunable, f64, f64) = match name.as_str() {
            "sigmoid" => (|x, _, _| x.sigmoid(), 0.0, 0.0),
            "tanh" => (|x, _, _| x.tanh(), 0.0, 0.0),
            "relu" => (|x, _, _| x.greatest(0), 0.0, 0.0),
            "softsign" => (|x, _, _| &x / (x.abs() + 1), 0.0, 0.0),
            "softplus" => (|x, _, _| softplus(&x), 0.0, 0.0),
            "leakyrelu" => (|x, alpha, _| leaky_relu(&x, alpha), alpha(0.01), 0.0),
            "thresholdedrelu" => (|x, alpha, _| x.above(alpha).select(&x, 0), alpha(1.0), 0.0),
            "elu" => (|x, alpha, _| elu(&x, alpha), alpha(1.0), 0.0),
            "affine" => (|x, alpha, beta| x * alpha + beta, alpha(1.0), beta(0.0)),
            "scaledtanh" => (|x, alpha, beta| (x * beta).tanh() * alpha, alpha(1.0), beta(1.0)),
            "hardsigmoid" => (|x, alpha, beta| hard_sigmoid(&x, alpha, beta), alpha(0.2), beta(0.5)),
            _ => bail!("'{name}' is no activation of a recurrent operator"),
        };
        Ok(Box::new(move |x| function(x, alpha, beta)) as Activation)
    };
    names[..needed].iter().map(activation).collect()
}
