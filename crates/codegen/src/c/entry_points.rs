//! Prints the public functions of all entries, and those that they share.

use super::function::Call;
use super::header::{arena_members, section_macro};
use super::helpers::Helpers;
use super::public::Public;
use super::scratch;
use super::signature::Signature;
use super::state::{growing_lengths, reset, truncate};
use super::weights::Weights;
use crate::{EntryPoint, Options, Report};
use kilnc_ir::{Elem, Value};

pub struct EntryPoints<'a> {
    pub entries: &'a [EntryPoint<'a>],
    pub options: &'a Options,
    /// One for each entry.
    pub reports: Vec<Report>,
    /// Those of each entry's kernels.
    calls: Vec<&'a [Call]>,
    weights: &'a Weights,
}

impl<'a> EntryPoints<'a> {
    /// `all_calls` has the calls of one entry after another's.
    pub fn new(
        entries: &'a [EntryPoint<'a>],
        mut all_calls: &'a [Call],
        weights: &'a Weights,
        options: &'a Options,
    ) -> EntryPoints<'a> {
        let mut calls = Vec::new();
        let mut reports = Vec::new();
        for entry in entries {
            let (own, later) = all_calls.split_at(entry.plan.module.kernels.len());
            all_calls = later;
            calls.push(own);
            reports.push(Report::new(
                entry.plan,
                own.iter().map(|call| call.function.clone()),
                options.target,
            ));
        }
        let arena_bytes = reports.iter().filter_map(|report| report.arena_bytes).max();
        let stack_bytes = reports.iter().map(|report| report.stack_bytes).max().unwrap_or(0);
        let has_scalar_stack = reports.iter().any(|report| report.scalar_stack_bytes.is_some());
        let scalar_stack_bytes = entries.iter().map(|entry| entry.plan.base_stack_bytes).max();
        for report in &mut reports {
            report.arena_bytes = arena_bytes;
            report.stack_bytes = stack_bytes;
            report.scalar_stack_bytes = if has_scalar_stack { scalar_stack_bytes } else { None };
            report.embedded_weight_bytes = weights.embedded_bytes;
            report.external_weight_bytes = weights.external_bytes;
        }
        EntryPoints { entries, options, reports, calls, weights }
    }

    /// The entry that is `NAME_run`.
    pub fn main(&self) -> Option<&EntryPoint<'a>> {
        self.entries.first().filter(|entry| entry.name.is_main)
    }

    pub fn has_private_arena(&self) -> bool {
        self.main().is_some() && self.reports[0].arena_bytes.is_some()
    }

    pub fn has_state(&self) -> bool {
        self.entries.iter().any(|entry| !entry.program.states.is_empty())
    }

    /// The members of a union of so many bytes that may hold the arrays of every entry.
    pub fn arena_members(&self, bytes: u64) -> String {
        let mut elems: Vec<Elem> = Vec::new();
        for entry in self.entries {
            let module = &entry.plan.module;
            elems.extend(module.temporaries.iter().map(|lifetime| lifetime.array.elem()));
            elems.extend(module.states.iter().map(Value::elem));
        }
        arena_members(&elems, bytes)
    }

    /// What the names of an entry's functions start with. The main entry may have a name of its own as well.
    pub fn prefixes(&self, entry: &EntryPoint) -> Vec<String> {
        let model = &self.options.model_name;
        let mut prefixes = Vec::from_iter(entry.name.prefix(model));
        if entry.name.is_main {
            prefixes.insert(0, model.clone());
        }
        prefixes
    }

    fn public<'b>(&'b self, number: usize, helpers: &'b mut Helpers) -> Public<'b> {
        let EntryPoint { program, plan, .. } = self.entries[number];
        let model = &self.options.model_name;
        Public {
            program,
            module: &plan.module,
            state: &plan.state,
            plan: &plan.arena,
            model,
            prefix: model.clone(),
            suffix: if number == 0 { String::new() } else { format!("_{number}") },
            signature: Signature::for_source(program, self.options.overlap),
            helpers,
        }
    }

    pub fn functions(&self, helpers: &mut Helpers, aligned: &str) -> Vec<String> {
        let model = &self.options.model_name;
        let mut functions = vec![scratch::addressing(self)];
        let mut reset_lines = String::new();
        for (number, entry) in self.entries.iter().enumerate() {
            let report = &self.reports[number];
            let mut public = self.public(number, helpers);
            let mut arrays = self.weights.names.clone();
            arrays.extend(public.state_arrays());
            functions.push(public.dims_fit());
            if entry.name.is_main {
                functions.push(public.arena_bytes(report.arena_bytes));
            }
            for prefix in self.prefixes(entry) {
                public.prefix = prefix;
                let has_weight_file = self.weights.file.is_some();
                functions.push(public.run(
                    self.calls[number],
                    arrays.clone(),
                    has_weight_file,
                    &report.buffer_offsets,
                ));
                functions.push(public.output_shape());
            }
            reset_lines += &public.reset_lines(arrays);
        }
        match self.reports[0].arena_bytes {
            Some(bytes) if self.has_private_arena() => functions.push(self.private_arena(bytes, aligned)),
            Some(bytes) => {
                functions.push(format!("size_t {model}_arena_bytes(void) {{\n    return {bytes};\n}}\n"))
            }
            None => {}
        }
        if self.has_state() {
            functions.push(reset(model, &reset_lines, self.has_private_arena()));
        }
        let lengths = growing_lengths(self.entries);
        if !lengths.is_empty() {
            functions.push(truncate(model, &lengths, self.has_private_arena()));
        }
        if self.has_private_arena() {
            functions.push(self.public(0, helpers).on_static_arena(self.has_state()));
        }
        functions
    }

    /// The main entry's function once more, as `PREFIX_run` and with these calls.
    pub fn copy_of_main_run(&self, prefix: &str, calls: &[Call], helpers: &mut Helpers) -> String {
        let mut public = self.public(0, helpers);
        public.prefix = prefix.into();
        let mut arrays = self.weights.names.clone();
        arrays.extend(public.state_arrays());
        public.run(calls, arrays, self.weights.file.is_some(), &self.reports[0].buffer_offsets)
    }

    /// All that the entries do, without the names that the model and the user gave to anything.
    pub fn nameless_text(&self, helpers: &mut Helpers) -> String {
        let mut text = String::new();
        for (number, EntryPoint { program, .. }) in self.entries.iter().enumerate() {
            let mut public = self.public(number, helpers);
            public.prefix = String::new();
            public.signature = Signature::nameless(program);
            let mut arrays = self.weights.names.clone();
            for name in arrays.values_mut() {
                *name = name.rsplit('w').next().unwrap_or_default().to_owned();
            }
            arrays.extend(public.state_arrays());
            text += &public.dims_fit();
            text +=
                &public.run(self.calls[number], arrays.clone(), true, &self.reports[number].buffer_offsets);
            text += &public.output_shape();
            text += &public.reset_lines(arrays);
            for port in program.inputs.iter().chain(&program.outputs) {
                let extents = Vec::from_iter(port.shape.iter().map(|extent| extent.range().max));
                text += &format!("{extents:?} {:?} {}\n", port.labels, port.quantization.is_some());
            }
        }
        text
    }

    fn private_arena(&self, bytes: u64, aligned: &str) -> String {
        let model = &self.options.model_name;
        let flag = if self.has_state() { "static _Bool kc_was_reset;\n" } else { "" };
        format!(
            "#ifndef {}_NO_STATIC_ARENA\n{}static {aligned}union {{\n{}}} kc_arena KC_ARENA_SECTION;\n{flag}#endif\n",
            model.to_uppercase(),
            section_macro(model, "ARENA"),
            scratch::private_members(self, bytes)
        )
    }

    /// The source does not include the header, and `-Wmissing-prototypes` and MISRA C ask for these.
    pub fn prototypes(&self) -> String {
        let model = &self.options.model_name;
        let signature_of = |entry: &EntryPoint| Signature::for_source(entry.program, self.options.overlap);
        let mut heads = Vec::new();
        for entry in self.entries {
            for prefix in self.prefixes(entry) {
                heads.push(signature_of(entry).run(&prefix));
                heads.push(signature_of(entry).output_shape(&prefix));
            }
        }
        heads.push(match self.main() {
            Some(main) => signature_of(main).arena_bytes(model),
            None => format!("size_t {model}_arena_bytes(void)"),
        });
        heads.push(format!("_Bool {model}_load(const char *path)"));
        heads.push(format!("_Bool {model}_attach(const void *bytes, size_t size)"));
        heads.push(format!("_Bool {model}_attach_trusted(const void *bytes, size_t size)"));
        if self.has_state() {
            heads.push(format!("void {model}_reset(void *arena)"));
        }
        if !growing_lengths(self.entries).is_empty() {
            heads.push(format!("int {model}_truncate(void *arena, int length)"));
        }
        let mut text = heads.join(";\n") + ";\n";
        if self.has_private_arena() {
            let head = signature_of(&self.entries[0]).on_static_arena(model);
            text += &format!("#ifndef {}_NO_STATIC_ARENA\n{head};\n#endif\n", model.to_uppercase());
        }
        text
    }
}
