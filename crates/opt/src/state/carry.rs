//! Makes state of an input and the output that feeds it in the next call, for `--state`.

use super::declare::{described, find, real_zero, tensor};
use crate::rows::with_row;
use kilnc_ir::{
    Buffer, Builder, Compute, Elem, Error, Expr, Index, Kernel, NodeKind, Port, Program, Result, Role, State,
    StateKind, Status, Stmt, Symbol, Value, Var, Write,
};

/// Takes each of these inputs from the output of the call before.
pub fn carry(program: &mut Program, pairs: &[(String, String)]) -> Result<()> {
    let mut ports = Vec::new();
    for (n, (input, output)) in pairs.iter().enumerate() {
        if pairs[..n].iter().any(|(a, b)| a == input || b == output) {
            return Err(
                Error::new(format!("--state names '{input}' or '{output}' twice")).remedy("name each once")
            );
        }
        let from = find(&program.inputs, input, "--state", "input")?;
        let to = find(&program.outputs, output, "--state", "output")?;
        ports.push((program.inputs.remove(from), program.outputs.remove(to)));
    }
    let mut carrier =
        Carrier { program, start: Builder::default(), limits: Builder::default(), end: Builder::default() };
    for (input, output) in &ports {
        carrier.carry(input, output)?;
    }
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
    /// The nodes that give the model its old state.
    start: Builder,
    /// The checks of capacity that can run before the model's own nodes.
    limits: Builder,
    /// The nodes that store the new state.
    end: Builder,
}

impl Carrier<'_> {
    fn carry(&mut self, input: &Port, output: &Port) -> Result<()> {
        let old = tensor(input, "--state")?;
        let new = tensor(output, "--state")?;
        let name = &input.name;
        let misfit = |remedy: &str| {
            let from = described(&old);
            let to = described(&new);
            let output = &output.name;
            Error::new(format!(
                "--state cannot carry '{output}', which is {to}, into '{name}', which is {from}"
            ))
            .remedy(remedy)
        };
        let differs = || misfit("pair an input with an output of its type and shape");
        if old.elem() != new.elem() || old.rank() != new.rank() {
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
                Some(_) if growing.is_some() => {
                    return Err(misfit("only one dimension can grow, so pin the others with --input-dim"));
                }
                Some(dim) => growing = Some((axis, dim)),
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

        let with = |extent: Index| with_row(old.shape(), axis, extent);
        let before = Value::new(old.elem(), &with(dim.range().max.into()));
        let axes = Var::over(old.shape());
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
        let kept = state.before.at(&[]).to_index();
        let is_early = next.is_known_at_entry();
        if Port::buffers_of(&self.program.inputs).iter().any(|input| input.count().symbols().contains(dim)) {
            self.start.require(kept.equals(dim), Status::ShapeMismatch)?;
        } else {
            self.program.dims.retain(|other| other != dim);
            dim.withdraw();
            let define = Kernel { scratch: Vec::new(), body: vec![Stmt::Define(dim.clone(), kept)] };
            self.start.push(NodeKind::Kernel(define), Vec::new(), vec![dim.clone()]);
        }
        // A full cache often fails the model's own checks too, whose statuses would say less.
        let builder = if is_early { &mut self.limits } else { &mut self.end };
        builder.require(next.at_most(dim.range().max), Status::CapacityExceeded)?;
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
