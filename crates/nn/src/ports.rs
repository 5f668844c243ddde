//! The scales and zero points of ports. A front end says which values are quantised, and this follows them through
//! the nodes that only move elements.

use crate::{Error, Result};
use kilnc_ir::{
    BinaryOp, Compute, Elem, Expr, ExprKind, Local, Node, NodeKind, Port, PortElem, Program, Quantization,
    Rewriter, Value,
};
use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct QuantizedValues(HashMap<Value, Quantization>);

/// The tensors whose elements are all that an expression can be, beside constants.
fn moved(expr: &Expr) -> Option<Vec<Value>> {
    match expr.kind() {
        ExprKind::Const(_) => Some(Vec::new()),
        ExprKind::Load(value, _) => Some(vec![value.clone()]),
        ExprKind::Select(_, a, b) => Some([moved(a)?, moved(b)?].concat()),
        ExprKind::Reduce(reduction, _) => {
            moved(reduction.as_simple().filter(|(op, _)| *op == BinaryOp::Max)?.1)
        }
        _ => None,
    }
}

fn elements(node: &Node) -> Vec<&Expr> {
    match &node.kind {
        NodeKind::Compute(compute) if node.outputs.len() == 1 => vec![&compute.results[0]],
        NodeKind::Update(update) if update.base.is_none() => {
            update.writes.iter().map(|write| &write.value).collect()
        }
        _ => Vec::new(),
    }
}

/// What the node's one output is made of, if it only moves elements.
fn sources(node: &Node) -> Option<Vec<Value>> {
    let all = elements(node).into_iter().map(moved).collect::<Option<Vec<_>>>()?.concat();
    Some(all).filter(|all| !all.is_empty())
}

/// The one load of a node that applies a function to each element.
fn only_load(node: &Node) -> Option<(&Compute, Expr)> {
    let compute = node.as_compute().filter(|compute| compute.results.len() == 1)?;
    let parts = compute.results[0].all();
    let is_elementwise = parts.iter().all(|part| !matches!(part.kind(), ExprKind::Reduce(..)));
    let is_operand = |part: &Expr| part.as_load().is_some_and(|(value, _)| !value.is_replaceable());
    match &Vec::from_iter(parts.into_iter().filter(is_operand))[..] {
        [load] if is_elementwise => Some((compute, load.clone())),
        _ => None,
    }
}

/// Whether the function turns each integer into its real value, or each such value into its integer.
fn converts(function: &Expr, load: &Expr, Quantization { scale, zero_point }: Quantization) -> bool {
    let function = &function.revealed();
    let is_to_real = function.elem().is_float();
    let reals = |step: i64| (step - zero_point) as f32 * scale;
    let Some((least, most)) = if is_to_real { load.elem() } else { function.elem() }.int_range() else {
        return false;
    };
    let stride = ((most - least) / 255).max(1) as usize;
    (least as i64..=most as i64).step_by(stride).all(|step| {
        let (from, to) =
            if is_to_real { (step as f64, reals(step).into()) } else { (reals(step).into(), step as f64) };
        let mut rewriter = Rewriter::default();
        rewriter.set_expr(load, Expr::float(load.elem(), from));
        rewriter
            .expr(function)
            .as_const()
            .is_some_and(|got| got == Expr::float(function.elem(), to).as_const().unwrap())
    })
}

/// A node that only copies elements, on other tensors of their shapes.
fn copied(node: &Node, twins: &HashMap<Value, Value>) -> Option<Node> {
    let loads: Vec<_> = elements(node).into_iter().map(Expr::as_load).collect::<Option<_>>()?;
    let elems: Vec<Elem> =
        loads.iter().map(|(value, _)| twins.get(value).map(Value::elem)).collect::<Option<_>>()?;
    let elem = *elems.first().filter(|first| elems.iter().all(|elem| elem == *first))?;
    let mut twin = Node { outputs: vec![Value::new(elem, node.outputs[0].shape())], ..node.clone() };
    Rewriter::default().on_load(|value, at| Some(twins.get(value)?.at(at))).own_parts(&mut twin);
    if let NodeKind::Update(update) = &mut twin.kind {
        for write in update.writes.iter_mut() {
            write.current = Local::new(elem);
        }
    }
    Some(twin)
}

impl QuantizedValues {
    /// The first word on a value stands.
    pub fn mark(&mut self, value: &Value, quantization: Quantization) {
        if value.elem().is_int() && value.elem().bits() <= 16 {
            self.0.entry(value.clone()).or_insert(quantization);
        }
    }

    /// States the quantisation of each port. With `drops_float_edges`, those that are only converted take the
    /// quantised type. Gives a warning for each float port that then stays.
    pub fn annotate(mut self, program: &mut Program, drops_float_edges: bool) -> Result<Vec<Error>> {
        if !self.0.is_empty() {
            self.follow_moves(&program.nodes);
        }
        let warnings = if drops_float_edges { self.drop_float_edges(program)? } else { Vec::new() };
        for port in program.inputs.iter_mut().chain(&mut program.outputs) {
            port.quantization = port.quantization.or(self.of_port(port, &program.nodes));
        }
        Ok(warnings)
    }

    /// The buffer of a type narrower than a byte is packed, and no value of the model.
    fn of_port(&self, port: &Port, nodes: &[Node]) -> Option<Quantization> {
        let buffer = &port.buffers.first()?.value;
        if !matches!(port.elem, PortElem::Number(elem) if elem.is_int() && elem.bits() < 8) {
            return self.0.get(buffer).copied();
        }
        let around = |node: &Node| [node.reads(), node.outputs.clone()].concat();
        nodes
            .iter()
            .map(around)
            .find(|all| all.contains(buffer))?
            .iter()
            .find_map(|value| self.0.get(value))
            .copied()
    }

    fn follow_moves(&mut self, nodes: &[Node]) {
        let moves =
            Vec::from_iter(nodes.iter().filter_map(|node| Some((sources(node)?, node.outputs[0].clone()))));
        for (sources, output) in &moves {
            self.mark_if_shared(sources, output);
        }
        for (sources, output) in moves.iter().rev() {
            if let Some(&known) = self.0.get(output) {
                for source in sources.iter() {
                    self.mark(source, known);
                }
            }
        }
    }

    /// A constant takes the scale of what it is joined with.
    fn mark_if_shared(&mut self, sources: &[Value], output: &Value) {
        let mut known =
            sources.iter().filter(|source| source.data().is_none()).map(|source| self.0.get(source).copied());
        if let Some(first) = known.next().flatten().filter(|first| known.all(|other| other == Some(*first))) {
            self.mark(output, first);
        }
    }

    fn drop_float_edges(&mut self, program: &mut Program) -> Result<Vec<Error>> {
        let is_float = |port: &Port| matches!(port.elem, PortElem::Number(elem) if elem.is_float());
        let floats = |ports: &[Port]| Vec::from_iter((0..ports.len()).filter(|&n| is_float(&ports[n])));
        let mut kept = Vec::new();
        for n in floats(&program.inputs) {
            if self.quantize_input(program, n).is_none() {
                kept.push(format!(
                    "the input '{}' stays float: the model does not only quantise it",
                    program.inputs[n].name
                ));
            }
        }
        let twins = self.quantized_twins(program);
        for n in floats(&program.outputs) {
            let port = &mut program.outputs[n];
            match twins.get(&port.buffers[0].value) {
                Some(twin) if !port.is_sequence() => {
                    port.elem = PortElem::Number(twin.elem());
                    port.buffers[0].value = twin.clone();
                }
                _ => kept.push(format!(
                    "the output '{}' stays float: the model does not dequantise it last",
                    port.name
                )),
            }
        }
        let mut buffers = program.input_values().into_iter().chain(program.output_values());
        if !buffers.any(|buffer| self.0.contains_key(&buffer)) {
            return Err(Error::new("--quantized-io finds no input that is quantised first, and no output that is dequantised last")
                .remedy("quantise the model, or leave the flag out"));
        }
        Ok(kept.into_iter().map(Error::new).collect())
    }

    fn quantize_input(&mut self, program: &mut Program, position: usize) -> Option<()> {
        let input = program.inputs[position].buffers[0].value.clone();
        let mut reached = HashSet::from([input.clone()]);
        let mut readers = Vec::new();
        let mut found = None;
        for (n, node) in program.nodes.iter().enumerate() {
            if !node.reads().iter().any(|value| reached.contains(value)) {
                continue;
            }
            let (compute, load) = only_load(node)?;
            let output = &node.outputs[0];
            if compute.results[0] == load {
                reached.insert(output.clone());
            } else {
                let own = (output.elem(), *self.0.get(output)?);
                (converts(&compute.results[0], &load, own.1) && *found.get_or_insert(own) == own)
                    .then_some(())?;
            }
            readers.push((n, load));
        }
        let is_hidden = program.output_values().iter().all(|value| !reached.contains(value));
        let (elem, quantization) = found.filter(|(elem, _)| is_hidden && elem.bits() >= 8)?;
        let mut twins = HashMap::from([(input.clone(), Value::new(elem, input.shape()))]);
        for (n, load) in readers {
            let node = &mut program.nodes[n];
            let (source, at) = load.as_load()?;
            let axes = node.as_compute()?.axes.clone();
            node.kind = NodeKind::Compute(Compute { axes, results: vec![twins[source].at(at)] });
            if reached.contains(&node.outputs[0]) {
                let twin = Value::new(elem, node.outputs[0].shape());
                twins.insert(std::mem::replace(&mut node.outputs[0], twin.clone()), twin);
            }
        }
        let port = &mut program.inputs[position];
        (port.elem, port.buffers[0].value) = (PortElem::Number(elem), twins[&input].clone());
        self.mark(&twins[&input], quantization);
        Some(())
    }

    /// For each float that is only dequantised and moved, the integers that it stands for. Adds their nodes.
    fn quantized_twins(&mut self, program: &mut Program) -> HashMap<Value, Value> {
        let mut twins = HashMap::new();
        let mut added = Vec::new();
        for node in
            program.nodes.iter().filter(|node| node.outputs.first().is_some_and(|out| out.elem().is_float()))
        {
            let undone = || {
                let (compute, load) = only_load(node)?;
                let source =
                    load.as_load().map(|(source, _)| source).filter(|source| source.data().is_none())?;
                (load.elem().bits() >= 8 && converts(&compute.results[0], &load, *self.0.get(source)?))
                    .then_some(())?;
                let outputs = vec![Value::new(load.elem(), node.outputs[0].shape())];
                let kind = NodeKind::Compute(Compute { axes: compute.axes.clone(), results: vec![load] });
                Some(Node { kind, outputs, ..node.clone() })
            };
            let Some(twin) = undone().or_else(|| copied(node, &twins)) else { continue };
            self.mark_if_shared(&sources(&twin).unwrap_or_default(), &twin.outputs[0]);
            if self.0.contains_key(&twin.outputs[0]) {
                twins.insert(node.outputs[0].clone(), twin.outputs[0].clone());
                added.push(twin);
            }
        }
        program.nodes.extend(added);
        twins
    }
}
