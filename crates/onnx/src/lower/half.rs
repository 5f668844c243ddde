//! Keeps `F32` precision between nodes on `F16`, as ONNX Runtime does on CPUs. An arithmetic node computes in
//! `F32`; the next one reads that result, also through nodes that only move it, and only other readers need its
//! rounded copy.

use super::{Context, Operand, Outputs};
use crate::ops::{Operator, is_arithmetic};
use kilnc_ir::{Elem, Value};

impl Context<'_> {
    /// Gives the node's `F16` inputs their wide forms if it can keep their precision, and says whether it did.
    pub(super) fn widen_halves(&mut self, operator: &Operator) -> bool {
        let inputs = self.current.inputs.iter().flatten().filter_map(|input| input.tensor().ok());
        let halves: Vec<Value> = inputs.filter(|input| input.elem() == Elem::F16).cloned().collect();
        let is_wide = |half: &Value| self.unrounded.contains_key(half);
        // Weights stay narrow: arithmetic accepts mixed types, and a node that starts with a weight keeps its own.
        let must_be_wide = match self.input(0) {
            _ if halves.is_empty() || self.options.rounds_every_half => return false,
            _ if operator.moves_strings
                && halves.iter().any(is_wide)
                && halves.iter().all(|half| is_wide(half) || half.count().is(1)) =>
            {
                halves
            }
            Ok(first)
                if first.elem() == Elem::F16 && is_arithmetic(operator) && !self.is_constant(&first) =>
            {
                vec![first]
            }
            _ => return false,
        };
        for position in 0..self.current.inputs.len() {
            let Ok(input) = self.input(position) else { continue };
            let wide = match self.unrounded.get(&input) {
                Some(wide) => wide.clone(),
                None if must_be_wide.contains(&input) => self.map(&input, |x| x.widened()),
                None => continue,
            };
            self.current.inputs[position] = Some(wide.into());
        }
        true
    }

    /// Rounds the results of a node whose inputs were widened.
    pub(super) fn round_to_halves(&mut self, Outputs(mut outputs): Outputs) -> Outputs {
        for output in &mut outputs {
            if let Operand::Tensor(value) = output
                && value.elem() == Elem::F32
            {
                let narrow = self.map(value, |x| x.cast(Elem::F16));
                self.unrounded.insert(narrow.clone(), std::mem::replace(value, narrow));
            }
        }
        Outputs(outputs)
    }
}
