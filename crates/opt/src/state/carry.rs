//! Makes state of an input and the output that feeds it in a later call, for `--state`.
//!
//! A program may have both ports of a state, or only one where other entries have the other.

use super::declare::{described, real_zero, tensor};
use crate::rows::with_row;
use kilnc_ir::{
    Buffer, Builder, Compute, Elem, Error, Expr, Index, Kernel, NodeKind, Port, Program, Result, Role, State,
    StateKind, Status, Stmt, Symbol, Value, Var, Write,
};

/// A state, as all entries agree on it.
#[derive(Clone)]
pub struct Link {
    pub input: String,
    pub output: String,
    /// Along an open axis it has the bound.
    pub shape: Vec<Index>,
    pub open_axis: Option<OpenAxis>,
}

#[derive(Clone)]
pub struct OpenAxis {
    pub axis: usize,
    /// The name of the state that holds its length.
    pub length: String,
    pub bound: i64,
}

/// Takes the ports of these states out of the program's parameters.
pub fn carry(program: &mut Program, links: &[Link]) -> Result<()> {
    let take = |ports: &mut Vec<Port>, name: &str| {
        let position = ports.iter().position(|port| port.name == name)?;
        Some(ports.remove(position))
    };
    let mut ports = Vec::new();
    for link in links {
        ports.push((link, take(&mut program.inputs, &link.input), take(&mut program.outputs, &link.output)));
    }
    let mut carrier = Carrier {
        program,
        lengths: Vec::new(),
        start: Builder::default(),
        limits: Builder::default(),
        end: Builder::default(),
    };
    for (link, input, output) in &ports {
        carrier.carry(link, input.as_ref(), output.as_ref())?;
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

/// What the program does with the length of some states.
struct Length {
    /// Its position among the program's states.
    state: usize,
    /// The dimensions that stand for its old value.
    dims: Vec<Symbol>,
    next: Option<Index>,
}

struct Carrier<'a> {
    program: &'a mut Program,
    lengths: Vec<Length>,
    /// The nodes that give the model its old state.
    start: Builder,
    /// The checks of capacity that can run before the model's own nodes.
    limits: Builder,
    /// The nodes that store the new state.
    end: Builder,
}

impl Carrier<'_> {
    fn carry(&mut self, link: &Link, input: Option<&Port>, output: Option<&Port>) -> Result<()> {
        let Some(any_port) = input.or(output) else { return Ok(()) };
        let old = input.map(|port| tensor(port, "--state")).transpose()?;
        let new = output.map(|port| tensor(port, "--state")).transpose()?;
        let elem = tensor(any_port, "--state")?.elem();
        let before = match &old {
            Some(old) if link.open_axis.is_none() => old.clone(),
            _ => Value::new(elem, &link.shape),
        };
        if let (Some(old), Some(open)) = (&old, &link.open_axis) {
            self.read_length(open, &old.shape()[open.axis])?;
            let axes = Var::over(old.shape());
            let results = vec![before.at(&Var::indices(&axes))];
            self.start.push(NodeKind::Compute(Compute { axes, results }), vec![old.clone()], Vec::new());
        }
        let after = match &new {
            Some(new) => self.stored(link, &before, old.as_ref(), new)?,
            None => before.clone(),
        };
        let growing_axis = link.open_axis.as_ref().map(|open| open.axis);
        let kind = StateKind::Carried { output: link.output.clone(), growing_axis };
        let initial = if growing_axis.is_none() { Some(real_zero(any_port, elem)) } else { None };
        self.program.states.push(State { name: link.input.clone(), kind, before, after, initial });
        Ok(())
    }

    /// The state after a call that gives `new` for it.
    fn stored(&mut self, link: &Link, before: &Value, old: Option<&Value>, new: &Value) -> Result<Value> {
        let misfit = |remedy: &str| {
            let Link { input, output, .. } = link;
            let from = described(old.unwrap_or(before));
            let to = described(new);
            Error::new(format!(
                "--state cannot carry '{output}', which is {to}, into '{input}', which is {from}"
            ))
            .remedy(remedy)
        };
        let differs = || misfit("pair an input with an output of its type and shape");
        let renewals = old.map_or(1.into(), |old| renewals(old, new));
        let is_renewed = renewals.at_least(1);
        let mut live_shape = link.shape.clone();
        for (axis, (fixed, given)) in link.shape.iter().zip(new.shape()).enumerate() {
            if link.open_axis.as_ref().is_some_and(|open| open.axis == axis) {
                continue;
            }
            if given.equals(fixed).is(0.0) {
                return Err(differs());
            }
            let fits = given.equals(fixed).or(!is_renewed.clone());
            self.end.require(fits, Status::ShapeMismatch).map_err(|_| differs())?;
        }
        if let Some(open) = &link.open_axis {
            let given = &new.shape()[open.axis];
            let kept = old.map_or(0.into(), |old| old.shape()[open.axis].clone());
            let length = &renewals * given + (Index::from(1) - &renewals) * kept;
            self.write_length(open, &length)
                .map_err(|_| misfit("it cannot hold what one call adds; check --max-dim"))?;
            live_shape = with_row(&link.shape, open.axis, given.clone());
        } else if new.shape() == link.shape {
            return Ok(new.clone());
        }
        let live = Write::new(&live_shape, |at| (at.to_vec(), new.at(at)));
        Ok(self.end.update(before, vec![Write { guard: is_renewed, ..live }]))
    }

    /// The position of a length among those of the carrier. Its state is made when it is first asked for.
    fn length_of(&mut self, open: &OpenAxis) -> usize {
        let name = &open.length;
        let states = &mut self.program.states;
        if let Some(known) = self.lengths.iter().position(|length| states[length.state].name == *name) {
            return known;
        }
        self.lengths.push(Length { state: states.len(), dims: Vec::new(), next: None });
        states.push(State::counter(name, StateKind::Count { most: open.bound }));
        self.lengths.len() - 1
    }

    /// Gives a dimension the value of the stored length, or checks it against that if it has a value already.
    fn read_length(&mut self, open: &OpenAxis, extent: &Index) -> Result<()> {
        let dim = extent.as_symbol().expect("an open axis of an input is a dimension");
        let number = self.length_of(open);
        let length = &mut self.lengths[number];
        if length.dims.contains(dim) {
            return Ok(());
        }
        length.dims.push(dim.clone());
        let kept = self.program.states[length.state].before.at(&[]).to_index();
        let inputs = Port::buffers_of(&self.program.inputs);
        let is_parameter = inputs.iter().any(|input| input.count().symbols().contains(dim));
        if is_parameter || !self.program.dims.contains(dim) {
            self.start.require(kept.equals(dim), Status::ShapeMismatch)?;
        } else {
            self.program.dims.retain(|other| other != dim);
            dim.withdraw();
            let define = Kernel { scratch: Vec::new(), body: vec![Stmt::Define(dim.clone(), kept)] };
            self.start.push(NodeKind::Kernel(define), Vec::new(), vec![dim.clone()]);
        }
        Ok(())
    }

    fn write_length(
        &mut self,
        open: &OpenAxis,
        next: &Index,
    ) -> std::result::Result<(), kilnc_ir::AlwaysFails> {
        let number = self.length_of(open);
        let length = &mut self.lengths[number];
        match &length.next {
            Some(first) => self.end.require(next.equals(first), Status::ShapeMismatch)?,
            None => {
                // A full cache often fails the model's own checks too, whose statuses would say less.
                let is_early =
                    next.symbols().iter().all(|size| !size.name().is_empty()) && !next.reads_data();
                let builder = if is_early { &mut self.limits } else { &mut self.end };
                builder.require(next.at_most(open.bound), Status::CapacityExceeded)?;
                self.program.states[length.state].after = self.end.compute(Elem::I32, &[], |_| next.into());
                length.next = Some(next.clone());
            }
        }
        if let (Some(dim), Some(next)) = (length.dims.first(), &length.next)
            && *next != dim.index()
        {
            self.program.states[length.state].kind =
                StateKind::Length { symbol: dim.clone(), next: next.clone() };
        }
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
