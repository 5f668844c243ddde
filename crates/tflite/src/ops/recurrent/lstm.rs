//! What every LSTM shares: its operands, and the order of a step's work. The arithmetic depends on the types.

use super::{Sequence, basic, bytes, in_node_order, integer, micro, real, results_of_both};
use crate::ops::prelude::*;

/// The numbers of the gates.
pub const INPUT: usize = 0;
pub const FORGET: usize = 1;
pub const UPDATE: usize = 2;
pub const OUTPUT: usize = 3;

pub struct Gate<'a> {
    pub number: usize,
    pub input_weights: Operand<'a>,
    pub auxiliary_weights: Option<Operand<'a>>,
    pub state_weights: Operand<'a>,
    /// A weight for each unit of the cell.
    pub peephole: Option<Operand<'a>>,
    /// The factors that follow a layer normalisation. The bias is then added after them.
    pub norm: Option<Operand<'a>>,
    pub bias: Operand<'a>,
}

pub struct Lstm<'a> {
    /// Without it, the cell takes in as much as it forgets.
    pub input_gate: Option<Gate<'a>>,
    /// The forget, update and output gates.
    pub other_gates: [Gate<'a>; 3],
    pub projection: Option<Operand<'a>>,
    pub projection_bias: Option<Operand<'a>>,
    pub hidden: Operand<'a>,
    pub cell: Operand<'a>,
    /// The width of the cell, and that of the hidden state.
    pub units: Index,
    pub width: Index,
    /// Limits of magnitude, where they are above zero.
    pub cell_clip: f32,
    pub projection_clip: f32,
}

/// Where the operands of one direction start among the node's inputs.
struct Places {
    weights: usize,
    states: usize,
    norms: Option<usize>,
    auxiliary_weights: Option<usize>,
}

const ONE_WAY: Places = Places { weights: 1, states: 18, norms: Some(20), auxiliary_weights: None };
const FORWARD: Places = Places { weights: 1, states: 35, norms: None, auxiliary_weights: Some(40) };
const BACKWARD: Places = Places { weights: 18, states: 37, norms: None, auxiliary_weights: Some(44) };

/// Gives the element at `[batch, unit]`.
pub type Element<'a> = Box<dyn Fn(&[Index]) -> Expr + 'a>;

pub trait Arithmetic {
    /// What an input adds to a gate at every step, as `[steps * batch, units]`.
    fn share_of_input(&self, cx: &mut Context, gate: &Gate, sequence: &Sequence) -> Result<Value>;

    /// How far a gate is open, from that share at this step and from the states.
    fn opening<'e>(
        &self,
        cx: &mut Context,
        gate: &Gate,
        share: Element<'e>,
        hidden: &Value,
        cell: &Value,
    ) -> Result<Element<'e>>;

    fn next_cell(&self, input: Option<Expr>, forget: Expr, update: Expr, cell: Expr) -> Expr;

    fn next_hidden(&self, cx: &mut Context, output: Element, cell: &Value) -> Result<Value>;
}

impl<'a> Lstm<'a> {
    fn read(cx: &mut Context<'a>, places: &Places) -> Result<Lstm<'a>> {
        let options = cx.options()?;
        let first = places.weights;
        let units = cx.ranked(first + OUTPUT, 2..=2)?.shape()[0].clone();
        let projection = cx.optional(first + 15)?;
        let width = match projection {
            Some(_) => cx.ranked(first + 15, 2..=2)?.shape()[0].clone(),
            None => units.clone(),
        };
        let projection_bias = if projection.is_some() { vector(cx, first + 16, &width)? } else { None };
        let gate = |cx: &mut Context<'a>, number: usize| {
            let peephole = [Some(8), Some(9), None, Some(10)][number];
            Ok::<_, Error>(Gate {
                number,
                input_weights: cx.input(first + number)?,
                auxiliary_weights: places.auxiliary_weights.map_or(Ok(None), |n| cx.optional(n + number))?,
                state_weights: cx.input(first + 4 + number)?,
                peephole: peephole.map_or(Ok(None), |n| vector(cx, first + n, &units))?,
                norm: places.norms.map_or(Ok(None), |n| vector(cx, n + number, &units))?,
                bias: vector(cx, first + 11 + number, &units)?
                    .ok_or_else(|| Error::new("a gate has no bias"))?,
            })
        };
        let input_gate = if cx.optional(first + INPUT)?.is_some() {
            Some(gate(cx, INPUT)?)
        } else {
            // LiteRT allows a peephole for the gate that is missing.
            cx.optional(first + 8)?;
            None
        };
        Ok(Lstm {
            input_gate,
            other_gates: [gate(cx, FORGET)?, gate(cx, UPDATE)?, gate(cx, OUTPUT)?],
            projection,
            projection_bias,
            hidden: cx.input(places.states)?,
            cell: cx.input(places.states + 1)?,
            units,
            width,
            cell_clip: options.float("cell_clip")?,
            projection_clip: options.float("proj_clip")?,
        })
    }

    pub fn gates(&self) -> impl Iterator<Item = &Gate<'a>> {
        self.input_gate.iter().chain(&self.other_gates)
    }

    fn has_only_the_four_gates(&self) -> bool {
        let is_plain = |gate: &Gate| gate.peephole.is_none() && gate.norm.is_none();
        self.input_gate.is_some() && self.projection.is_none() && self.gates().all(is_plain)
    }

    fn arithmetic(&self, cx: &mut Context<'a>, x: &Operand) -> Result<Box<dyn Arithmetic + '_>> {
        if x.elem() == Elem::F32 {
            return Ok(Box::new(real::Real::new(cx, self)?));
        }
        let fits = self.hidden.elem() == x.elem() && self.cell.elem() == Elem::I16;
        ensure!(fits && cx.node().outputs.len() == 1, "TFLite has no kernel for this mix of types");
        // The kernels for integers take tanh whatever the option says, and have no use for the other.
        let is_tanh = cx.options()?.int("fused_activation_function")? == real::TANH;
        ensure!(is_tanh, "a quantised LSTM must have the activation tanh");
        cx.ignore(&["asymmetric_quantize_inputs"]);
        let is_in_micro =
            cx.node().operator == "UNIDIRECTIONAL_SEQUENCE_LSTM" && self.has_only_the_four_gates();
        match (x.elem(), cx.node().intermediates.len()) {
            (Elem::I8 | Elem::I16, _) if is_in_micro => Ok(Box::new(micro::Micro::new(self)?)),
            (Elem::I8, 5) => Ok(Box::new(integer::Integer::new(cx, self)?)),
            (Elem::I8, 12) => Ok(Box::new(bytes::Bytes::new(self)?)),
            (Elem::I8, count) => bail!("the node has {count} intermediate tensors, and must have 5 or 12"),
            _ => bail!("TFLite has no kernel for this mix of types"),
        }
    }
}

/// An optional input with an element for each unit.
fn vector<'a>(cx: &mut Context<'a>, n: usize, units: &Index) -> Result<Option<Operand<'a>>> {
    let Some(operand) = cx.optional(n)? else { return Ok(None) };
    cx.same_extent(&operand.count(), units, &format!("input {n} and the units"))?;
    Ok(Some(Operand { value: cx.reshape(&operand, &shape![units]), ..operand }))
}

fn run<'a>(cx: &mut Context<'a>, sequence: &Sequence<'a>, places: &Places) -> Result<Value> {
    let lstm = Lstm::read(cx, places)?;
    let arithmetic = lstm.arithmetic(cx, &sequence.x)?;
    // What the input adds to the gates does not wait for the step before.
    let mut shares = [const { None }; 4];
    for gate in lstm.gates() {
        shares[gate.number] = Some(arithmetic.share_of_input(cx, gate, sequence)?);
    }
    let states = [(places.states, &lstm.width), (places.states + 1, &lstm.units)];
    sequence.run(cx, &states, |cx, step, states| {
        let opening = |cx: &mut Context, gate: &Gate, cell: &Value| {
            let share = shares[gate.number].as_ref().expect("each gate has its share");
            arithmetic.opening(
                cx,
                gate,
                Box::new(|at| share.at(&sequence.among_all(step, at))),
                &states[0],
                cell,
            )
        };
        let [forget_gate, update_gate, output_gate] = &lstm.other_gates;
        let old_cell = &states[1];
        let input = lstm.input_gate.as_ref().map(|gate| opening(cx, gate, old_cell)).transpose()?;
        let forget = opening(cx, forget_gate, old_cell)?;
        let update = opening(cx, update_gate, old_cell)?;
        let cell = cx.compute(old_cell.elem(), old_cell.shape(), |at| {
            arithmetic.next_cell(input.map(|input| input(at)), forget(at), update(at), old_cell.at(at))
        });
        let output = opening(cx, output_gate, &cell)?;
        Ok(vec![arithmetic.next_hidden(cx, output, &cell)?, cell])
    })
}

pub fn one_step(cx: &mut Context) -> Results {
    if cx.options()?.flag("kernel_type")? {
        return basic::cell(cx);
    }
    let sequence = Sequence::of_one_step(cx)?;
    let y = run(cx, &sequence, &ONE_WAY)?;
    Ok(vec![cx.reshape(&y, &y.shape()[1..])])
}

pub fn forwards(cx: &mut Context) -> Results {
    // The rank of the weights says the same.
    cx.ignore(&["diagonal_recurrent_tensors"]);
    let sequence = Sequence::of_input(cx, 0)?;
    let y = run(cx, &sequence, &ONE_WAY)?;
    Ok(vec![in_node_order(cx, &y)?])
}

pub fn both_ways(cx: &mut Context) -> Results {
    cx.typed(0, &[Elem::F32])?;
    let has_auxiliary_weights = cx.optional(40 + FORGET)?.is_some();
    let [forward, backward] = Sequence::both_ways(cx, 39, has_auxiliary_weights)?;
    let forward = run(cx, &forward, &FORWARD)?;
    let backward = run(cx, &backward, &BACKWARD)?;
    results_of_both(cx, &forward, &backward)
}
