//! Makes state of the ports that the user names, in the plainest form. It knows no model format.

use crate::rows::with_row;
use kilnc_ir::{
    Builder, Elem, Error, Index, NodeKind, Port, PortElem, Program, Result, Scalar, State, StateKind, Tensor,
    Update, Value, Write,
};

pub fn find(ports: &[Port], name: &str, flag: &str, side: &str) -> Result<usize> {
    let names = || Vec::from_iter(ports.iter().take(12).map(|port| format!("'{}'", port.name))).join(", ");
    let position = ports.iter().position(|port| port.name == name);
    position.ok_or_else(|| {
        Error::new(format!("{flag} names '{name}', which is no {side} of the model"))
            .remedy(format!("choose among {}", names()))
    })
}

/// The elements of a port that is a plain tensor, perhaps with its shape beside it.
pub fn tensor(port: &Port, flag: &str) -> Result<Value> {
    let is_plain = matches!(port.elem, PortElem::Number(elem) if elem.bits() >= 8)
        && !port.is_sequence()
        && !port.is_optional();
    if !is_plain {
        return Err(Error::new(format!(
            "{flag} needs a tensor of numbers of 8 bits or more, and '{}' is none",
            port.name
        ))
        .remedy("leave it a parameter"));
    }
    Ok(port.buffers[0].value.clone())
}

pub(super) fn real_zero(port: &Port, elem: Elem) -> Tensor {
    Tensor::scalar(
        Scalar::from(port.quantization.map_or(0, |quantization| quantization.zero_point)).cast(elem),
    )
}

pub fn described(value: &Value) -> String {
    format!("{}[{}]", value.elem(), Vec::from_iter(value.shape().iter().map(Index::to_string)).join(", "))
}

/// Lets the caller pass one buffer for each of these inputs and its output.
pub fn share(program: &mut Program, pairs: &[(String, String)]) -> Result<()> {
    let buffer = |ports: &[Port], name: &str, side: &str| {
        let port = find(ports, name, "--share-state", side)?;
        if ports[port].buffers.len() != 1 {
            return Err(Error::new(format!(
                "--share-state needs a tensor of numbers whose shape is known, and '{name}' is none"
            ))
            .remedy("leave the flag out"));
        }
        Ok((Port::buffers_of(&ports[..port]).len(), ports[port].buffers[0].value.clone()))
    };
    for (input, output) in pairs {
        let (from, old) = buffer(&program.inputs, input, "input")?;
        let (to, new) = buffer(&program.outputs, output, "output")?;
        if old.elem() != new.elem() || old.count() != new.count() {
            return Err(Error::new(format!(
                "'{input}' and '{output}' cannot share a buffer: their types or sizes differ"
            ))
            .remedy("pin any open dimensions"));
        }
        if program.shared_buffers.iter().any(|&(a, b)| a == from || b == to) {
            return Err(Error::new(format!("--share-state names '{input}' or '{output}' twice"))
                .remedy("name each once"));
        }
        program.shared_buffers.push((from, to));
    }
    Ok(())
}

/// Makes an input take `hop` new positions along an axis, and keeps the others.
pub fn window(program: &mut Program, name: &str, axis: usize, hop: usize) -> Result<()> {
    let position = find(&program.inputs, name, "--stream", "input")?;
    if program.states.iter().any(|state| state.name == name) {
        return Err(Error::new(format!("--stream names '{name}' twice")).remedy("name each input once"));
    }
    let port = &program.inputs[position];
    let whole = tensor(&program.inputs[position], "--stream")?;
    let elem = whole.elem();
    let kind = described(&whole);
    if axis >= whole.rank() {
        return Err(Error::new(format!("--stream names axis {axis} of '{name}', which is {kind}"))
            .remedy("axes count from 0"));
    }
    let shape = whole.static_shape().ok_or_else(|| {
        Error::new(format!("--stream needs a window of a fixed shape, and '{name}' is {kind}"))
            .remedy("pin it with --input-dim")
    })?;
    if !(1..=shape[axis]).contains(&hop) {
        return Err(Error::new(format!("the hop of '{name}' is {hop}"))
            .remedy(format!("give one from 1 to the window's {}", shape[axis])));
    }

    let with = |extent: usize| with_row(whole.shape(), axis, extent);
    let moved = |at: &[Index], by: usize| with_row(at, axis, &at[axis] + by);
    let before = Value::new(elem, whole.shape());
    let fresh = Value::new(elem, &with(hop));
    let kept = shape[axis] - hop;
    let mut writes = vec![Write::new(fresh.shape(), |at| (moved(at, kept), fresh.at(at)))];
    if kept > 0 {
        writes.push(Write::new(&with(kept), |at| (at.to_vec(), before.at(&moved(at, hop)))));
    }
    let mut builder = Builder::default();
    builder.push(
        NodeKind::Update(Update { base: Some(before.clone()), writes }),
        vec![whole.clone()],
        Vec::new(),
    );
    program.nodes.splice(0..0, builder.into_nodes());

    let initial = Some(real_zero(port, elem));
    let kind = StateKind::Window { axis, hop };
    program.states.push(State { name: name.to_owned(), kind, before, after: whole, initial });
    program.inputs[position] = Port { quantization: port.quantization, ..Port::tensor(name, fresh) };
    Ok(())
}
