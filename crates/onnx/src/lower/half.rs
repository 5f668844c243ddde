//! Keeps `F32` precision between arithmetic nodes on `F16`, as ONNX Runtime does on CPUs. Such a node computes
//! in `F32`; the next one reads that result, and only other readers need its rounded copy.

use super::{Context, Operand, Outputs};
use crate::Result;
use kilnc_ir::{Elem, Value};

impl Context<'_> {
    /// Runs a lowering whose results have the type of its first input, and which accepts mixed float types.
    pub(super) fn unrounded(&mut self, lower: fn(&mut Context) -> Result<Outputs>) -> Result<Outputs> {
        // Weights stay narrow, so a node that starts with one keeps its types.
        let is_half = |first: &Value| first.elem() == Elem::F16 && !self.is_constant(first);
        let Some(first) = self.input(0).ok().filter(is_half) else { return lower(self) };
        if !self.unrounded.contains_key(&first) {
            let wide = self.map(&first, |x| x.widened());
            self.current.inputs[0] = Some(wide.into());
        }
        for input in self.current.inputs.iter_mut().flatten() {
            if let Some(wide) = input.tensor().ok().and_then(|narrow| self.unrounded.get(narrow)) {
                *input = wide.clone().into();
            }
        }
        let Outputs(mut outputs) = lower(self)?;
        for output in &mut outputs {
            if let Operand::Tensor(value) = output
                && value.elem() == Elem::F32
            {
                let narrow = self.map(value, |x| x.cast(Elem::F16));
                self.unrounded.insert(narrow.clone(), std::mem::replace(value, narrow));
            }
        }
        Ok(Outputs(outputs))
    }
}
