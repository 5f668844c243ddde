//! Prints a whole program: its dimensions, ports and states around its nodes.

use super::{Printer, lowercase};
use crate::{Labels, Port, PortElem, Program, Role, State, StateKind};

impl Printer {
    pub(super) fn program(&mut self, program: &Program) {
        for symbol in &program.dims {
            let dim = self.declared_size(symbol);
            self.line(format!("dim {dim}"));
        }
        for port in program.inputs.iter() {
            self.port("input", port);
        }
        for state in &program.states {
            let mut text = format!("state {:?} {}", state.name, self.declared(&state.before));
            if let Some(initial) = &state.initial {
                text += &format!(" = {}", self.tensor(initial));
            }
            self.line(text);
        }
        for node in program.nodes.iter() {
            self.node(node);
        }
        self.constants(&program.output_values());
        for port in program.outputs.iter() {
            self.port("output", port);
        }
        for state in program.states.iter() {
            self.kept(state);
        }
        for (input, output) in &program.shared_buffers {
            self.line(format!("share {input}, {output}"));
        }
    }

    fn port(&mut self, keyword: &str, port: &Port) {
        let buffers = self.list(&port.buffers, |p, buffer| match buffer.role {
            Role::Data => p.declared(&buffer.value),
            role => format!("{} {}", lowercase(role), p.declared(&buffer.value)),
        });
        let mut text = format!("{keyword} {:?} {buffers}", port.name);
        let first = &port.buffers[0].value;
        if port.elem != PortElem::Number(first.elem()) || port.shape != first.shape() {
            let elem = match port.elem {
                PortElem::Number(elem) => elem.to_string(),
                PortElem::String => "string".into(),
            };
            text += &format!(" as {elem}[{}]", self.list(&port.shape, Printer::index));
        }
        if let Some(quantization) = port.quantization {
            text += &format!(" quantization({:?}, {})", quantization.scale, quantization.zero_point);
        }
        if let Some(labels) = &port.labels {
            let keys = match labels {
                Labels::Ints(keys) => self.list(keys, |_, key| key.to_string()),
                Labels::Strings(keys) => {
                    self.list(keys, |_, key| format!("{:?}", String::from_utf8_lossy(key)))
                }
            };
            text += &format!(" labels({keys})");
        }
        self.line(text);
    }

    fn kept(&mut self, state: &State) {
        let after = self.declared(&state.after);
        let kind = match &state.kind {
            StateKind::Carried { output, growing_axis: None } => format!("carried({output:?})"),
            StateKind::Carried { output, growing_axis: Some(axis) } => format!("carried({output:?}, {axis})"),
            StateKind::Length { symbol, next } => {
                format!("length({}, {})", self.symbol(symbol), self.index(next))
            }
            StateKind::Window { axis, hop } => format!("window({axis}, {hop})"),
            StateKind::Variable => "variable".into(),
            StateKind::Resource => "resource".into(),
            StateKind::Count { most } => format!("count({most})"),
            StateKind::Ring => "ring".into(),
            StateKind::Position => "position".into(),
        };
        self.line(format!("keep {:?} {after} as {kind}", state.name));
    }
}
