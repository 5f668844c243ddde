//! Prints the public functions of one entry: the entry point itself, and those that give its sizes.

use super::function::{Call, FunctionPrinter};
use super::helpers::Helpers;
use super::literal::{enclosed, stored_type};
use super::signature::{Signature, declaration, identifiers};
use crate::lir::Module;
use crate::memory::{ArenaPlan, StateLayout, capacity};
use kilnc_ir::{Atom, Elem, Index, Program, Status, Symbol, Value};
use std::collections::HashMap;

pub struct Public<'a> {
    pub program: &'a Program,
    pub module: &'a Module,
    pub state: &'a StateLayout,
    pub plan: &'a ArenaPlan,
    pub model: &'a str,
    /// What the names of this entry's functions start with.
    pub prefix: String,
    /// Sets its static functions apart from those of other entries.
    pub suffix: String,
    pub signature: Signature,
    pub helpers: &'a mut Helpers,
}

impl Public<'_> {
    pub(super) fn printer(&mut self) -> FunctionPrinter<'_> {
        let mut printer = FunctionPrinter::new(self.helpers);
        printer.symbols.extend(
            self.signature.dims.iter().map(|(dim, name)| (dim.clone(), format!("(ptrdiff_t){name}"))),
        );
        printer
    }

    /// A call of the function that checks the dimensions, as a condition for their being wrong.
    fn dims_are_wrong(&self) -> Option<String> {
        let call = format!("!kc_dims_fit{}({})", self.suffix, self.dim_names().join(", "));
        if self.signature.dims.is_empty() { None } else { Some(call) }
    }

    fn dim_names(&self) -> Vec<String> {
        self.signature.dims.iter().map(|(_, name)| name.clone()).collect()
    }

    /// The function that measures the arena. A fixed one has the size of the largest entry's.
    pub fn arena_bytes(&mut self, fixed_bytes: Option<u64>) -> String {
        let mut text = String::new();
        let dims = self.dim_names();
        let parameters = self.signature.dim_parameters();
        let mut body = self
            .dims_are_wrong()
            .map_or(String::new(), |wrong| format!("    if ({wrong}) return SIZE_MAX;\n"));
        match self.plan {
            ArenaPlan::Fixed { total_bytes, .. } => {
                body += &format!("    return {};\n", fixed_bytes.unwrap_or(*total_bytes))
            }
            ArenaPlan::Slots { sizes, .. } => {
                let state_bytes = self.state.bytes;
                let mut printer = self.printer();
                for dim in dims.iter() {
                    printer.line(&format!("(void){dim};"));
                }
                printer.line(&format!("offset[0] = {state_bytes};"));
                for (n, size) in sizes.iter().enumerate() {
                    let size = enclosed(printer.index(&size.greatest(0)));
                    printer
                        .line(&format!("offset[{}] = offset[{n}] + ((size_t){size} + 63) / 64 * 64;", n + 1));
                }
                let head = declaration(
                    "static void",
                    "kc_lay_out",
                    [parameters, vec!["size_t *offset".into()]].concat(),
                );
                text += &format!("{head} {{\n{}}}\n\n", printer.text);
                let count = sizes.len();
                body = format!(
                    "    size_t offset[{}];\n{body}    kc_lay_out({}, offset);\n    return offset[{count}];\n",
                    count + 1,
                    dims.join(", ")
                );
            }
        }
        text + &format!("{} {{\n{body}}}\n", self.signature.arena_bytes(self.model))
    }

    /// The function that checks the dimensions, if there are any.
    pub fn dims_fit(&mut self) -> String {
        if self.signature.dims.is_empty() {
            return String::new();
        }
        let range = |(dim, name): &(Symbol, String)| match dim.is_unbounded() {
            true => format!("{name} >= {}", dim.range().min),
            false => format!("{name} >= {} && {name} <= {}", dim.range().min, dim.range().max),
        };
        let mut conditions: Vec<String> = self.signature.dims.iter().map(range).collect();
        let arrays = self
            .module
            .temporaries
            .iter()
            .map(|l| &l.array)
            .chain(&self.module.inputs)
            .chain(&self.module.outputs);
        let total = arrays.fold(Index::from(0), |sum, array| {
            sum + magnitude(&array.shape()[0]) * array.elem().bytes() + 64
        });
        if total.range().max > i64::from(i32::MAX) {
            // The sum is taken in floating point, where it cannot overflow as sizes and offsets could.
            let mut printer = FunctionPrinter::new(self.helpers);
            printer.widens_indices = false;
            printer.symbols.extend(
                self.signature.dims.iter().map(|(dim, name)| (dim.clone(), format!("(double){name}"))),
            );
            conditions.push(format!("{} < (double)PTRDIFF_MAX", printer.index(&total)));
        }
        let head = declaration(
            "static int",
            &format!("kc_dims_fit{}", self.suffix),
            self.signature.dim_parameters(),
        );
        format!("{head} {{\n    return {};\n}}\n", conditions.join("\n        && "))
    }

    pub fn run(
        &mut self,
        calls: &[Call],
        mut arrays: HashMap<Value, String>,
        has_weight_file: bool,
        offsets: &[u64],
    ) -> String {
        let module = self.module;
        let head = self.signature.run(&self.prefix);
        let mut start: Vec<String> = Vec::new();
        for (array, parameter) in module.inputs.iter().chain(&module.outputs).zip(&self.signature.buffers) {
            let cast = match (array.elem(), parameter.is_input) {
                (Elem::Bool, true) => "(const uint8_t *)",
                (Elem::Bool, false) => "(uint8_t *)",
                _ => "",
            };
            arrays.insert(array.clone(), format!("{cast}{}", parameter.name));
        }
        for (n, lifetime) in module.temporaries.iter().enumerate() {
            let offset = match self.plan {
                ArenaPlan::Fixed { offsets, .. } => offsets[n].to_string(),
                ArenaPlan::Slots { slots, .. } => format!("offset[{}]", slots[n]),
            };
            arrays.insert(
                lifetime.array.clone(),
                format!("({} *)KC_ARENA({offset})", stored_type(lifetime.array.elem())),
            );
        }
        start.extend(calls.iter().any(|call| call.can_fail).then(|| "int status;".to_owned()));
        start.extend(
            self.dims_are_wrong()
                .map(|wrong| format!("if ({wrong}) return {};", self.status_of_wrong_dims())),
        );
        start.extend(
            has_weight_file.then(|| format!("if (!kc_weights) return {};", Status::WeightsNotLoaded as i32)),
        );
        if let ArenaPlan::Slots { sizes, .. } = self.plan {
            start.push(format!("size_t offset[{}];", sizes.len() + 1));
            start.push(format!("kc_lay_out({}, offset);", self.dim_names().join(", ")));
        }
        let names: Vec<String> = self.signature.buffers.iter().map(|buffer| buffer.name.clone()).collect();
        let (copies_in, copies_out) = self.copies(offsets);
        let mut printer = self.printer();
        (printer.arrays, printer.calls) = (arrays, calls);
        for line in copies_in.iter() {
            printer.line(line);
        }
        printer.block(&module.entry);
        for line in copies_out.iter() {
            printer.line(line);
        }
        start.extend((0..printer.new_symbols.len()).map(|n| format!("ptrdiff_t n{n} = 0; (void)n{n};")));
        let used = identifiers(&printer.text);
        start.extend(
            names.iter().filter(|name| !used.contains(name.as_str())).map(|name| format!("(void){name};")),
        );
        start.extend((!used.contains("KC_ARENA")).then(|| "(void)arena;".to_owned()));
        let start: String = start.iter().map(|line| format!("    {line}\n")).collect();
        format!("{head} {{\n{start}{}    return 0;\n}}\n", printer.text)
    }

    /// The lines that bring the caller's data to where the kernels work on it, and those that take it back.
    fn copies(&mut self, offsets: &[u64]) -> (Vec<String>, Vec<String>) {
        let module = self.module;
        let names: Vec<String> = self.signature.buffers.iter().map(|buffer| buffer.name.clone()).collect();
        let mut printer = self.printer();
        let mut before = Vec::new();
        let mut after = Vec::new();
        let states: HashMap<&Value, &String> =
            module.outputs.iter().zip(&names[module.inputs.len()..]).collect();
        for (n, (array, name)) in module.inputs.iter().chain(&module.outputs).zip(&names).enumerate() {
            let bytes =
                format!("(size_t){}", enclosed(printer.index(&(array.count() * array.elem().bytes()))));
            match (offsets.get(n), n < module.inputs.len(), states.get(array)) {
                _ if array.count().is(0) => {}
                (Some(offset), true, _) => {
                    before.push(format!("if ({name}) (void)memmove(KC_ARENA({offset}), {name}, {bytes});"))
                }
                (Some(offset), false, _) => {
                    after.push(format!("if ({name}) (void)memmove({name}, KC_ARENA({offset}), {bytes});"))
                }
                (None, true, Some(state)) => {
                    before.push(format!("if ({state} != {name}) (void)kc_memcpy({state}, {name}, {bytes});"))
                }
                _ => {}
            }
        }
        (before, after)
    }

    pub fn on_static_arena(&mut self, has_state: bool) -> String {
        let buffers = self
            .signature
            .buffers
            .iter()
            .map(|b| format!("({} *){}", self.signature.element_type(b), b.name));
        let arguments: Vec<String> =
            ["&kc_arena".to_owned()].into_iter().chain(self.dim_names()).chain(buffers).collect();
        let outputs = self.signature.buffers.iter().filter(|buffer| !buffer.is_input);
        let sizes: Vec<(String, Index)> =
            outputs.map(|b| (b.name.clone(), capacity(&b.value) * b.value.elem().bytes())).collect();
        let model = self.model;
        let head = self.signature.on_static_arena(self.model);
        let dims = self.dim_names().join(", ");
        let mut printer = self.printer();
        if has_state {
            printer.line(&format!("if (!kc_was_reset) {model}_reset(NULL);"));
        }
        printer.line(&format!("int status = {model}_run({});", arguments.join(", ")));
        printer.line("if (status == 0) return 0;");
        for (name, bytes) in sizes.iter().filter(|(_, bytes)| !bytes.is(0)) {
            let size = enclosed(printer.index(bytes));
            // With a dimension out of range, the size of a buffer that depends on it is unknown.
            let is_known = format!("if (kc_dims_fit({dims}) && {size} > 0) ");
            let guard = if !dims.is_empty() && bytes.as_const().is_none() { &is_known } else { "" };
            printer.line(&format!("{guard}(void)kc_memset({name}, 0, (size_t){size});"));
        }
        printer.line("return status;");
        let body = printer.text;
        format!("#ifndef {}_NO_STATIC_ARENA\n{head} {{\n{body}}}\n#endif\n", model.to_uppercase())
    }

    pub fn output_shape(&mut self) -> String {
        let program = self.program;
        let head = self.signature.output_shape(&self.prefix);
        let wrong = self.dims_are_wrong();
        let mut printer = self.printer();
        printer.line("(void)shape;");
        wrong.iter().for_each(|wrong| printer.line(&format!("if ({wrong}) return -1;")));
        printer.line("switch (which) {");
        for (n, port) in program.outputs.iter().enumerate() {
            let extents = port
                .shape
                .iter()
                .enumerate()
                .map(|(axis, e)| format!("shape[{axis}] = {}; ", printer.index(&e.capacity())));
            let extents: String = extents.collect();
            printer.line(&format!("case {n}: {extents}return {};", port.shape.len()));
        }
        format!("{head} {{\n{}    default: return -1;\n    }}\n}}\n", printer.text)
    }
}

/// A polynomial with positive coefficients that bounds a size, and every step of computing it.
fn magnitude(size: &Index) -> Index {
    let is_cap = |operand: &Index| operand.as_const().is_some_and(|cap| (0..=i32::MAX.into()).contains(&cap));
    let atom = |atom: &Atom| match (atom, atom.operands()) {
        // A cap near the limit of a 32-bit size would otherwise rule out every input.
        (Atom::Min(cap, other) | Atom::Min(other, cap), _) if is_cap(cap) => magnitude(other),
        (_, Some([a, b])) => magnitude(a) + magnitude(b),
        (_, None) => Index::from_atom(atom.clone()),
    };
    size.terms().iter().fold(Index::from(size.constant_term().saturating_abs()), |sum, term| {
        sum + term
            .factors
            .iter()
            .fold(Index::from(term.coefficient.saturating_abs()), |product, factor| product * atom(factor))
    })
}
