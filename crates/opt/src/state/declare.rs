//! Makes state of the ports that the user names, in the plainest form. It knows no model format.

use kilnc_ir::{
    Buffer, Builder, Compute, Elem, Error, Expr, Index, Kernel, NodeKind, Port, PortElem, Program, Result,
    Role, Scalar, State, StateKind, Status, Stmt, Symbol, Tensor, Update, Value, Var, Write,
};

fn find(ports: &[Port], name: &str, flag: &str, side: &str) -> Result<usize> {
    let names = || Vec::from_iter(ports.iter().take(12).map(|port| format!("'{}'", port.name))).join(", ");
    let position = ports.iter().position(|port| port.name == name);
    position.ok_or_else(|| {
        Error::new(format!("{flag} names '{name}', which is no {side} of the model"))
            .remedy(format!("choose among {}", names()))
    })
}

/// The elements of a port that is a plain tensor, perhaps with its shape beside it.
fn tensor(port: &Port, flag: &str) -> Result<Value> {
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

fn real_zero(port: &Port, elem: Elem) -> Tensor {
    Tensor::scalar(
        Scalar::from(port.quantization.map_or(0, |quantization| quantization.zero_point)).cast(elem),
    )
}

fn described(value: &Value) -> String {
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
        let ((from, old), (to, new)) =
            (buffer(&program.inputs, input, "input")?, buffer(&program.outputs, output, "output")?);
        if (old.elem(), old.count()) != (new.elem(), new.count()) {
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
    let (port, whole) = (&program.inputs[position], tensor(&program.inputs[position], "--stream")?);
    let (elem, kind) = (whole.elem(), described(&whole));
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

    let with =
        |extent: usize| [&whole.shape()[..axis], &[extent.into()], &whole.shape()[axis + 1..]].concat();
    let moved = |at: &[Index], by: usize| [&at[..axis], &[&at[axis] + by], &at[axis + 1..]].concat();
    let (before, fresh, kept) =
        (Value::new(elem, whole.shape()), Value::new(elem, &with(hop)), shape[axis] - hop);
    let mut writes = vec![Write::new(fresh.shape(), |at| (moved(at, kept), fresh.at(at)))];
    writes
        .extend((kept > 0).then(|| Write::new(&with(kept), |at| (at.to_vec(), before.at(&moved(at, hop))))));
    let mut builder = Builder::default();
    builder.push(
        NodeKind::Update(Update { base: Some(before.clone()), writes }),
        vec![whole.clone()],
        Vec::new(),
    );
    program.nodes.splice(0..0, builder.into_nodes());

    let (initial, kind) = (Some(real_zero(port, elem)), StateKind::Window { axis, hop });
    program.states.push(State { name: name.to_owned(), kind, before, after: whole, initial });
    program.inputs[position] = Port { quantization: port.quantization, ..Port::tensor(name, fresh) };
    Ok(())
}

/// Takes each of these inputs from the output of the call before.
pub fn carry(program: &mut Program, pairs: &[(String, String)]) -> Result<()> {
    let mut ports = Vec::new();
    for (n, (input, output)) in pairs.iter().enumerate() {
        if pairs[..n].iter().any(|(a, b)| a == input || b == output) {
            return Err(
                Error::new(format!("--state names '{input}' or '{output}' twice")).remedy("name each once")
            );
        }
        let (from, to) = (
            find(&program.inputs, input, "--state", "input")?,
            find(&program.outputs, output, "--state", "output")?,
        );
        ports.push((program.inputs.remove(from), program.outputs.remove(to)));
    }
    let mut carrier =
        Carrier { program, start: Builder::default(), limits: Builder::default(), end: Builder::default() };
    ports.iter().try_for_each(|(input, output)| carrier.carry(input, output))?;
    carrier.tell_hidden_shapes()?;
    let Carrier { start, limits, end, .. } = carrier;
    program.nodes =
        [start.into_nodes(), limits.into_nodes(), std::mem::take(&mut program.nodes), end.into_nodes()]
            .concat();
    Ok(())
}

/// 1 if the output replaces the state, and 0 if it is empty along an axis whose extent is fixed. That is how the merged
/// decoders of Optimum say that the encoder's keys and values stay as they are.
fn renewals(old: &Value, new: &Value) -> Index {
    let mut renewals = Index::from(1);
    for (from, to) in old.shape().iter().zip(new.shape()) {
        if from != to && from.as_const().is_some_and(|extent| extent > 0) {
            renewals = renewals.least(to);
        }
    }
    renewals
}

struct Carrier<'a> {
    program: &'a mut Program,
    /// The first two run before the model's own nodes, and the last after them.
    start: Builder,
    limits: Builder,
    end: Builder,
}

impl Carrier<'_> {
    fn carry(&mut self, input: &Port, output: &Port) -> Result<()> {
        let (old, new, name) = (tensor(input, "--state")?, tensor(output, "--state")?, &input.name);
        let misfit = |remedy: &str| {
            let (from, to, output) = (described(&old), described(&new), &output.name);
            Error::new(format!(
                "--state cannot carry '{output}', which is {to}, into '{name}', which is {from}"
            ))
            .remedy(remedy)
        };
        let differs = || misfit("pair an input with an output of its type and shape");
        if (old.elem(), old.rank()) != (new.elem(), new.rank()) {
            return Err(differs());
        }
        let renewals = renewals(&old, &new);
        let is_renewed = renewals.at_least(1);
        let mut growing = None;
        for (axis, (from, to)) in old.shape().iter().zip(new.shape()).enumerate() {
            match from.as_symbol() {
                None if to.equals(from).is(0.0) => return Err(differs()),
                None => {
                    let fits = to.equals(from).or(!is_renewed.clone());
                    self.end.require(fits, Status::ShapeMismatch).map_err(|_| differs())?
                }
                Some(dim) if from == to => {
                    return Err(misfit(&format!(
                        "'{0}' does not grow, so pin it with --input-dim {0}=SIZE",
                        dim.name()
                    )));
                }
                Some(dim) if growing.replace((axis, dim)).is_some() => {
                    return Err(misfit("only one dimension can grow, so pin the others with --input-dim"));
                }
                Some(_) => {}
            }
        }
        let kind =
            StateKind::Carried { output: output.name.clone(), growing_axis: growing.map(|(axis, _)| axis) };
        let Some((axis, dim)) = growing else {
            let after = if new.shape() == old.shape() {
                new
            } else {
                let copy = Write::new(old.shape(), |at| (at.to_vec(), new.at(at)));
                self.end.update(&old, vec![Write { guard: is_renewed, ..copy }])
            };
            let initial = Some(real_zero(input, old.elem()));
            self.program.states.push(State { name: name.clone(), kind, before: old, after, initial });
            return Ok(());
        };
        if dim.is_unbounded() {
            return Err(misfit(&format!(
                "give --max-dim {0}=SIZE if it grows, or --input-dim {0}=SIZE if not",
                dim.name()
            )));
        }
        let length = &renewals * &new.shape()[axis] + (Index::from(1) - &renewals) * dim.index();
        self.count(dim, &length).map_err(|_| misfit("it cannot hold what one call adds; check --max-dim"))?;

        let with = |extent: Index| [&old.shape()[..axis], &[extent], &old.shape()[axis + 1..]].concat();
        let (before, axes) = (Value::new(old.elem(), &with(dim.range().max.into())), Var::over(old.shape()));
        let results = vec![before.at(&Var::indices(&axes))];
        self.start.push(NodeKind::Compute(Compute { axes, results }), vec![old.clone()], Vec::new());
        let live = Write::new(&with(new.shape()[axis].clone()), |at| (at.to_vec(), new.at(at)));
        let after = self.end.update(&before, vec![Write { guard: is_renewed, ..live }]);
        self.program.states.push(State { name: name.clone(), kind, before, after, initial: None });
        Ok(())
    }

    /// Keeps the value of a growing dimension, which this call makes `next`.
    fn count(&mut self, dim: &Symbol, next: &Index) -> std::result::Result<(), kilnc_ir::AlwaysFails> {
        for state in &self.program.states {
            if let StateKind::Length { symbol, next: first } = &state.kind
                && symbol == dim
            {
                return self.end.require(next.equals(first), Status::ShapeMismatch);
            }
        }
        let mut state =
            State::counter(dim.name(), StateKind::Length { symbol: dim.clone(), next: next.clone() });
        let (kept, is_early) = (state.before.at(&[]).to_index(), next.is_known_at_entry());
        if Port::buffers_of(&self.program.inputs).iter().any(|input| input.count().symbols().contains(dim)) {
            self.start.require(kept.equals(dim), Status::ShapeMismatch)?;
        } else {
            self.program.dims.retain(|other| other != dim);
            dim.withdraw();
            let define = Kernel { scratch: Vec::new(), body: vec![Stmt::Define(dim.clone(), kept)] };
            self.start.push(NodeKind::Kernel(define), Vec::new(), vec![dim.clone()]);
        }
        // A full cache often fails the model's own checks too, whose statuses would say less.
        if is_early { &mut self.limits } else { &mut self.end }
            .require(next.at_most(dim.range().max), Status::CapacityExceeded)?;
        state.after = self.end.compute(Elem::I32, &[], |_| next.into());
        self.program.states.push(state);
        Ok(())
    }

    /// The caller cannot work out a shape that follows a length which is no longer a parameter.
    fn tell_hidden_shapes(&mut self) -> Result<()> {
        let is_hidden = |extent: &Index| {
            extent.symbols().iter().any(|size| size.bound().is_some() && !size.name().is_empty())
        };
        for port in &mut self.program.outputs {
            let depends = port.buffers.iter().any(|buffer| buffer.value.shape().iter().any(is_hidden));
            if depends && port.is_sequence() {
                return Err(Error::new(format!("the sequence '{}' grows with the state", port.name))
                    .remedy("leave --state out, and pass the state as parameters"));
            }
            if depends && port.buffer(Role::Shape).is_none() {
                let value = self.end.vector(Elem::I64, &Vec::from_iter(port.shape.iter().map(Expr::from)));
                let place = port.buffers.len() - usize::from(port.is_optional());
                port.buffers.insert(place, Buffer { role: Role::Shape, value });
            }
        }
        Ok(())
    }
}
