//! The user's own C functions: their prototypes, and the calls of them.

use super::function::FunctionPrinter;
use super::literal::stored_type;
use super::names::{Namespace, objection};
use crate::lir::{Access, Stmt};
use crate::{EntryPoint, Error};
use kilnc_ir::{ExternalCall, Node, Passing};

fn parameter_types(call: &ExternalCall) -> impl Iterator<Item = String> {
    call.arguments.iter().map(|(_, argument)| match (stored_type(argument.vector.elem()), argument.passing) {
        (ty, Passing::Value) => ty.into(),
        (ty, Passing::Read) => format!("const {ty} *"),
        (ty, Passing::Written) => format!("{ty} *"),
    })
}

pub fn prototypes(entries: &[EntryPoint]) -> String {
    let mut text = String::new();
    let mut declared = Vec::new();
    for call in entries.iter().flat_map(|entry| &entry.program.nodes).flat_map(Node::external_calls) {
        if !declared.contains(&&call.function) {
            declared.push(&call.function);
            let mut names = Namespace::without([]);
            let parameter = |(ty, (name, _)): (String, &(String, _))| {
                let space = if ty.ends_with('*') { "" } else { " " };
                format!("\n    {ty}{space}{}", names.claim(name, "operand"))
            };
            let parameters = Vec::from_iter(parameter_types(call).zip(&call.arguments).map(parameter));
            text += "/* Yours to define. It returns 0, or else the run fails. */\n";
            text += &format!("int {}({});\n\n", call.function, parameters.join(","));
        }
    }
    text
}

/// Refuses a function whose name means something else in the C, or that has two signatures.
pub fn check_external_functions(entries: &[EntryPoint], model: &str) -> Result<(), Error> {
    let mut earlier: Vec<&ExternalCall> = Vec::new();
    for kernel in entries.iter().flat_map(|entry| &entry.plan.module.kernels) {
        for stmt in &kernel.body {
            let Stmt::External(call) = stmt else { continue };
            let name = &call.function;
            let suffix = call.function.strip_prefix(model);
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            let is_variable = stem != name && ["i", "n", "v", "w", "x", "y", "size", "spill"].contains(&stem);
            let own = [
                "",
                "_run",
                "_load",
                "_attach",
                "_attach_trusted",
                "_reset",
                "_truncate",
                "_profile",
                "_arena_bytes",
                "_output_shape",
                "_self_test",
                "_self_test_on",
                "_self_test_kernel",
                "_self_test_kernel_on",
            ];
            let mut prefixes = entries.iter().filter_map(|entry| entry.name.prefix(model));
            let is_entrys =
                prefixes.any(|prefix| matches!(name.strip_prefix(&prefix), Some("_run" | "_output_shape")));
            let cause = if is_variable || is_entrys || suffix.is_some_and(|suffix| own.contains(&suffix)) {
                Some("the generated C uses that name itself".into())
            } else if earlier
                .iter()
                .any(|other| other.function == *name && !parameter_types(other).eq(parameter_types(call)))
            {
                Some("another op gives it other parameters".into())
            } else {
                objection(name)
            };
            if let Some(cause) = cause {
                let error = Error::new(format!("the C function of an op cannot be named {name:?}: {cause}"));
                return Err(error.in_origin(kernel.origins.last()).remedy("choose another name in `extern`"));
            }
            earlier.push(call);
        }
    }
    Ok(())
}

impl FunctionPrinter<'_> {
    pub fn external_call(&mut self, call: &ExternalCall) -> String {
        let mut arguments = Vec::new();
        for (_, argument) in &call.arguments {
            let first = Access::new(&argument.vector, &argument.start, 1);
            arguments.push(if argument.passing == Passing::Value {
                self.element(&first)
            } else {
                self.address(&first)
            });
        }
        let result = self.element(&Access::new(&call.result.0, &call.result.1, 1));
        format!("{result} = {}({});", call.function, arguments.join(", "))
    }
}
