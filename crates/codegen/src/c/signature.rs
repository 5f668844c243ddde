//! The parameters of the public functions.

use super::literal::stored_type;
use super::names::{Namespace, words};
use crate::Overlap;
use kilnc_ir::{Elem, Port, Program, Role, Symbol, Value};
use std::collections::HashSet;

pub struct Parameter {
    pub name: String,
    pub value: Value,
    pub role: Role,
    pub is_input: bool,
    /// The port's position among the inputs or the outputs.
    pub port: usize,
}

pub struct Signature {
    pub dims: Vec<(Symbol, String)>,
    pub buffers: Vec<Parameter>,
    bool_type: &'static str,
    /// `restrict ` or nothing.
    qualifier: &'static str,
}

impl Signature {
    /// With the model's own names, as far as C and C++ allow.
    pub fn for_header(program: &Program) -> Signature {
        let mut names = Namespace::without(["arena", "shape", "which"].map(String::from));
        Signature::new(program, "bool", |text, kind, _| names.claim(text, kind))
    }

    /// With a prefix on each name, so that none can hide anything that the source uses.
    pub fn for_source(program: &Program, overlap: Overlap) -> Signature {
        let name = |text: &str, kind: &str, n: usize| match words(text) {
            words if words.is_empty() => format!("{kind}{n}"),
            // In a model named `input0`, it would hide the entry point.
            words if words.rsplit('_').next() == Some("run") => format!("{kind}{n}_{words}_"),
            words => format!("{kind}{n}_{words}"),
        };
        // The header has to suit C++, and a parameter's own qualifier is no part of the function's type.
        let qualifier = if overlap == Overlap::Restricted { "restrict " } else { "" };
        Signature { qualifier, ..Signature::new(program, "_Bool", name) }
    }

    pub fn nameless(program: &Program) -> Signature {
        Signature::new(program, "_Bool", |_, kind, n| format!("{kind}{n}"))
    }

    fn new(
        program: &Program,
        bool_type: &'static str,
        mut name: impl FnMut(&str, &str, usize) -> String,
    ) -> Signature {
        let dims = program
            .dims
            .iter()
            .enumerate()
            .map(|(n, dim)| (dim.clone(), name(dim.name(), "dim", n)))
            .collect();
        let mut buffers = Vec::new();
        for (ports, kind) in [(&program.inputs, "input"), (&program.outputs, "output")] {
            let all = ports
                .iter()
                .enumerate()
                .flat_map(|(n, port): (usize, &Port)| port.buffers.iter().map(move |b| (n, port, b)));
            for (number, (n, port, buffer)) in all.enumerate() {
                let suffix =
                    if buffer.role == Role::Data { String::new() } else { format!("_{:?}", buffer.role) };
                let name = name(&format!("{}{suffix}", port.name), kind, number);
                buffers.push(Parameter {
                    name,
                    value: buffer.value.clone(),
                    role: buffer.role,
                    is_input: kind == "input",
                    port: n,
                });
            }
        }
        Signature { dims, buffers, bool_type, qualifier: "" }
    }

    pub fn element_type(&self, parameter: &Parameter) -> String {
        let kind = if parameter.value.elem() == Elem::Bool {
            self.bool_type
        } else {
            stored_type(parameter.value.elem())
        };
        format!("{}{kind}", if parameter.is_input { "const " } else { "" })
    }

    fn pointer(&self, buffer: &Parameter) -> String {
        format!("{} *{}{}", self.element_type(buffer), self.qualifier, buffer.name)
    }

    pub fn dim_parameters(&self) -> Vec<String> {
        self.dims.iter().map(|(_, name)| format!("int {name}")).collect()
    }

    pub fn run(&self, model: &str) -> String {
        let pointers = self.buffers.iter().map(|buffer| self.pointer(buffer));
        let parameters = ["void *arena".into()].into_iter().chain(self.dim_parameters()).chain(pointers);
        declaration("int", &format!("{model}_run"), parameters.collect())
    }

    /// Buffers of a fixed shape are arrays, so that the caller's compiler checks them.
    pub fn on_static_arena(&self, model: &str) -> String {
        let buffer = |buffer: &Parameter| match buffer.value.static_shape() {
            Some(shape) if !shape.is_empty() && !shape.contains(&0) => {
                let extents: String = shape.iter().map(|extent| format!("[{extent}]")).collect();
                let extents = extents.replacen('[', &format!("[{}", self.qualifier), 1);
                format!("{} {}{extents}", self.element_type(buffer), buffer.name)
            }
            _ => self.pointer(buffer),
        };
        declaration(
            "int",
            model,
            self.dim_parameters().into_iter().chain(self.buffers.iter().map(buffer)).collect(),
        )
    }

    pub fn arena_bytes(&self, model: &str) -> String {
        declaration("size_t", &format!("{model}_arena_bytes"), self.dim_parameters())
    }

    pub fn output_shape(&self, model: &str) -> String {
        let parameters = [self.dim_parameters(), vec!["int which".into(), "int64_t *shape".into()]].concat();
        declaration("int", &format!("{model}_output_shape"), parameters)
    }
}

pub fn declaration(result: &str, name: &str, parameters: Vec<String>) -> String {
    match format!("{result} {name}({})", parameters.join(", ")) {
        _ if parameters.is_empty() => format!("{result} {name}(void)"),
        line if line.len() <= 110 => line,
        _ => format!("{result} {name}(\n    {})", parameters.join(",\n    ")),
    }
}

pub fn parameter_name(declaration: &str) -> &str {
    declaration.rsplit([' ', '*']).next().unwrap_or_default()
}

pub fn identifiers(text: &str) -> HashSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect()
}

/// The declarations whose names the text has.
pub fn used_in(text: &str, mut declarations: Vec<String>) -> Vec<String> {
    let used = identifiers(text);
    declarations.retain(|declaration| used.contains(parameter_name(declaration)));
    declarations
}
