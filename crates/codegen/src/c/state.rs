//! Prints what a model with state adds to the public functions.

use super::literal::stored_type;
use super::public::Public;
use crate::EntryPoint;
use kilnc_ir::{Atom, Index, StateKind, Status, Symbol, Value};
use std::collections::{BTreeSet, HashMap};

/// Takes `NULL` for the private arena, where there is one.
fn or_private_arena(model: &str, statements: &str) -> String {
    let guard = format!("#ifndef {}_NO_STATIC_ARENA", model.to_uppercase());
    format!("{guard}\n    if (!arena) {{\n{statements}    }}\n#endif\n")
}

pub fn reset(model: &str, lines: &str, has_private_arena: bool) -> String {
    let mut private = String::new();
    if has_private_arena {
        private = or_private_arena(model, "        arena = &kc_arena;\n        kc_was_reset = (_Bool)1;\n");
    }
    format!("void {model}_reset(void *arena) {{\n{private}    if (!arena) return;\n{lines}}}\n")
}

/// The offsets of the lengths that a call extends.
pub fn growing_lengths(entries: &[EntryPoint]) -> BTreeSet<u64> {
    let mut offsets = BTreeSet::new();
    for entry in entries {
        for (state, &offset) in entry.program.states.iter().zip(&entry.plan.state.offsets) {
            if matches!(state.kind, StateKind::Length { .. }) {
                offsets.insert(offset);
            }
        }
    }
    offsets
}

pub fn truncate(model: &str, offsets: &BTreeSet<u64>, has_private_arena: bool) -> String {
    let lengths = Vec::from_iter(offsets.iter().map(|offset| format!("*(int32_t *)KC_ARENA({offset})")));
    let mut body = String::new();
    if has_private_arena {
        let statements =
            format!("        if (!kc_was_reset) {model}_reset(NULL);\n        arena = &kc_arena;\n");
        body += &or_private_arena(model, &statements);
    }
    let too_short = Status::DimOutOfRange as i32;
    body += &format!("    if (!arena || length < 0) return {too_short};\n");
    for length in &lengths {
        body += &format!("    if ({length} < length) return {too_short};\n");
    }
    for length in &lengths {
        body += &format!("    {length} = length;\n");
    }
    format!("int {model}_truncate(void *arena, int length) {{\n{body}    return 0;\n}}\n")
}

impl Public<'_> {
    /// The C expression for each state's array.
    pub fn state_arrays(&self) -> Vec<(Value, String)> {
        let pointer = |(array, offset): (&Value, &u64)| {
            (array.clone(), format!("({} *)KC_ARENA({offset})", stored_type(array.elem())))
        };
        self.module.states.iter().zip(&self.state.offsets).map(pointer).collect()
    }

    /// The statements that reset this entry's states.
    pub fn reset_lines(&mut self, arrays: HashMap<Value, String>) -> String {
        let module = self.module;
        let mut printer = self.printer();
        printer.arrays = arrays;
        printer.block(&module.reset);
        printer.text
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
