//! Prints a program as upstream MLIR: linalg on tensors, with arith, math, tensor and scf.
//!
//! Every operation keeps the IR's meaning, also where MLIR's own leaves a result undefined. A run-time
//! fault becomes a failed `cf.assert`. What MLIR cannot express is refused, naming the node.

mod compute;
mod control;
mod conversion;
mod index;
mod printer;
mod scalar;
mod statements;

use kilnc_ir::attr::Registry;
use kilnc_ir::{Index, MAX_EXTENT, Node, NodeKind, Port, Program, Status, Value};
use printer::Printer;

use kilnc_ir::{Error, Result};

fn inexpressible(what: impl std::fmt::Display) -> Error {
    Error::new(format!("MLIR cannot express {what}")).remedy("compile to C instead")
}

/// A module with one function, which takes the input buffers and returns the output buffers. An open
/// dimension that is no input's extent is an `index` parameter before them.
pub fn to_mlir(program: &Program, function: &str, registry: &Registry) -> Result<String> {
    let mut printer = Printer::new(registry);
    let inputs = program.input_values();
    let axis_of = |size: &Index| {
        inputs.iter().find_map(|input| Some((input, input.shape().iter().position(|extent| extent == size)?)))
    };
    let mut parameters = Vec::new();
    for dim in program.dims.iter().filter(|dim| axis_of(&dim.index()).is_none()) {
        let name = printer.fresh();
        parameters.push(format!("{name}: index"));
        printer.symbols.insert(dim.clone(), name);
    }
    // A function has no memory, so it takes each state last and gives it back.
    let with_states = |ports: &[Port], side: fn(&kilnc_ir::State) -> &Value| {
        let states = program.states.iter().map(|state| Port::tensor(&state.name, side(state).clone()));
        Vec::from_iter(ports.iter().cloned().chain(states))
    };
    for (value, typed) in labelled_types(&printer, &with_states(&program.inputs, |state| &state.before))? {
        let name = printer.fresh();
        parameters.push(format!("{name}: {typed}"));
        printer.tensors.insert(value, name);
    }
    for dim in &program.dims {
        if let Some((input, axis)) = axis_of(&dim.index()) {
            let size = printer.extent_of(input, axis)?;
            printer.symbols.insert(dim.clone(), size);
        }
        let range = dim.range();
        let size = printer.symbols[dim].clone();
        printer.assert_order(&range.min.into(), &size, "sle", Status::DimOutOfRange)?;
        if range.max < MAX_EXTENT {
            printer.assert_order(&range.max.into(), &size, "sge", Status::DimOutOfRange)?;
        }
    }
    printer.nodes(&program.nodes)?;
    let outputs = printer.operands(&program.output_values())?;
    printer.terminate("return", &outputs);
    let results: Vec<String> =
        labelled_types(&printer, &with_states(&program.outputs, |state| &state.after))?
            .into_iter()
            .map(|result| result.1)
            .collect();
    let name = printer.attribute("SymbolRefAttr", function)?;
    let parameters = parameters.join(", ");
    let results = results.join(", ");
    Ok(format!(
        "module {{\n  func.func {name}({parameters}) -> ({results}) {{\n{}  }}\n}}\n",
        printer.into_text()
    ))
}

/// Each buffer's type, with the port's name as an attribute.
fn labelled_types(printer: &Printer, ports: &[Port]) -> Result<Vec<(Value, String)>> {
    let mut types = Vec::new();
    for port in ports {
        let name = printer.attribute("StrAttr", port.name.as_str())?;
        for buffer in &port.buffers {
            let ty =
                printer::tensor_type(&buffer.value).map_err(|error| error.at(format!("{:?}", port.name)))?;
            types.push((buffer.value.clone(), format!("{ty} {{kilnc.name = {name}}}")));
        }
    }
    Ok(types)
}

impl Printer<'_> {
    fn nodes(&mut self, nodes: &[Node]) -> Result<()> {
        let mut previous = None;
        for node in nodes {
            let origin = node.origins.last();
            let label = origin.map(|origin| format!("{} {:?}", origin.operator.escape_debug(), origin.name));
            if let Some(label) = &label
                && origin != previous
            {
                self.line(format!("// {label}"));
            }
            previous = origin;
            let printed = match &node.kind {
                NodeKind::Compute(compute) => self.compute(compute, &node.outputs),
                NodeKind::Update(update) => self.update(update, &node.outputs[0]),
                NodeKind::If(branch) => self.branch(node, branch),
                NodeKind::Loop(repeat) => self.repeat(node, repeat),
                NodeKind::Kernel(kernel) => self.kernel(kernel, &node.outputs),
            };
            printed.map_err(|error| error.in_origin(origin))?;
        }
        Ok(())
    }
}
