//! Prints what a model with state adds to the public functions.

use super::literal::stored_type;
use super::public::Public;
use crate::memory::ArenaPlan;
use kilnc_ir::{Atom, Index, Status, Symbol, Value};
use std::collections::HashMap;

impl Public<'_> {
    /// The C expression for each state's array.
    pub fn state_arrays(&self) -> Vec<(Value, String)> {
        let pointer = |(array, offset): (&Value, &u64)| {
            (array.clone(), format!("({} *)KC_ARENA({offset})", stored_type(array.elem())))
        };
        self.module.states.iter().zip(&self.state.offsets).map(pointer).collect()
    }

    pub fn reset(&mut self, arrays: HashMap<Value, String>) -> String {
        let module = self.module;
        let model = self.model;
        let private = match self.plan {
            ArenaPlan::Fixed { .. } => format!(
                "#ifndef {}_NO_STATIC_ARENA\n    if (!arena) {{\n        arena = &kc_arena;\n        kc_was_reset = (_Bool)1;\n    }}\n#endif\n",
                model.to_uppercase()
            ),
            ArenaPlan::Slots { .. } => String::new(),
        };
        let mut printer = self.printer();
        printer.arrays = arrays;
        printer.block(&module.reset);
        format!("void {model}_reset(void *arena) {{\n{private}    if (!arena) return;\n{}}}\n", printer.text)
    }

    /// The C form of [`kilnc_ir::Program::check_dims`]. The sums are taken in 64 bits, as the dimensions may be any.
    pub(super) fn status_of_wrong_dims(&self) -> String {
        let arrays = self.state_arrays();
        let overflows = |(position, length, sum): (usize, &Symbol, Index)| {
            let size = |atom: &Atom| {
                let dim = self
                    .signature
                    .dims
                    .iter()
                    .find(|(dim, _)| *atom == Atom::Symbol(dim.clone()) && dim != length);
                dim.map_or(format!("*{}", arrays[position].1), |(_, name)| name.clone())
            };
            let terms = sum
                .terms()
                .iter()
                .map(|term| format!("INT64_C({}) * {}", term.coefficient, size(&term.factors[0])));
            let terms = Vec::from_iter(terms.chain([sum.constant_term().to_string()]));
            format!("{} > {}", terms.join(" + "), length.range().max)
        };
        let full = Status::CapacityExceeded as i32;
        let wrong = Status::DimOutOfRange as i32;
        match &Vec::from_iter(self.program.least_lengths().into_iter().map(overflows))[..] {
            [] => wrong.to_string(),
            conditions => format!("{} ? {full} : {wrong}", conditions.join(" || ")),
        }
    }
}
