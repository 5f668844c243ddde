//! Writes the entry point: the calls of the kernels, the control flow around them, and the copies between regions.

use crate::levels::Base;
use crate::lir::{self, Access, Kernel, Module, Op, OpKind, Stmt};
use crate::lower::Emitter;
use crate::memory::{Lifetimes, Places, StateLayout, assign_places, reset_statements};
use crate::schedule::schedule;
use crate::work::{self, Repeats};
use crate::{Options, Overlap};
use kilnc_ir::{Atom, Elem, Error, If, Index, Loop, Node, NodeKind, Program, Status, Symbol, Value, Var};
use std::collections::HashSet;

pub fn build_module(program: &Program, state: &StateLayout, options: &Options) -> Result<Module, Error> {
    let places = assign_places(program, options);
    let mut writer = Writer {
        places: &places,
        options,
        kernels: Vec::new(),
        lifetimes: Lifetimes::default(),
        repeats: Repeats::once(),
        fault: None,
    };
    let mut emitter = Emitter::new(1);
    for input in places.inputs.iter() {
        writer.lifetimes.touch(input);
    }
    writer.nodes(&mut emitter, &program.nodes);
    for (output, array) in program.output_values().iter().zip(&places.outputs) {
        writer.copy(&mut emitter, output, array, 0.into());
    }
    writer.lifetimes.step += 1;
    for output in places.outputs.iter() {
        writer.lifetimes.touch(output);
    }
    let Writer { kernels, lifetimes, fault, .. } = writer;
    if let Some(fault) = fault {
        return Err(fault);
    }
    let Places { mut inputs, mut outputs, .. } = places;
    let states = inputs.split_off(inputs.len() - program.states.len());
    outputs.truncate(outputs.len() - states.len());
    if options.overlap == Overlap::Allowed {
        for (output, array) in program.output_values().iter().zip(&mut outputs) {
            let staged = std::mem::replace(array, Value::new(array.elem(), array.shape()));
            let count = output.count();
            if !count.is(0) {
                emitter.push(Stmt::Copy(Access::new(array, 0, &count), Access::new(&staged, 0, count)));
            }
        }
    }
    let callers: HashSet<&Value> = inputs.iter().chain(&outputs).collect();
    let kept: HashSet<&Value> = states.iter().collect();
    let variable = lifetimes.all.into_iter().filter(|l| l.array.data().is_none() && !kept.contains(&l.array));
    let (mut temporaries, own): (Vec<_>, Vec<_>) =
        variable.partition(|lifetime| callers.contains(&lifetime.array));
    temporaries.retain(|_| options.io_in_arena);
    let buffers_in_arena = temporaries.len();
    temporaries.extend(own);
    let mut entry = emitter.finish();
    lir::remove_unused(&mut entry);
    let reset = reset_statements(&program.states, &states, state);
    Ok(Module { entry, reset, kernels, inputs, outputs, states, temporaries, buffers_in_arena })
}

struct Writer<'a> {
    places: &'a Places,
    options: &'a Options,
    kernels: Vec<Kernel>,
    lifetimes: Lifetimes,
    /// Of the present region.
    repeats: Repeats,
    /// Why the first node that could not be scheduled was refused.
    fault: Option<Error>,
}

impl Writer<'_> {
    fn nodes(&mut self, emitter: &mut Emitter, nodes: &[Node]) {
        for node in nodes {
            emitter.isolated(|emitter| match &node.kind {
                NodeKind::If(branch) => self.branch(emitter, node, branch),
                NodeKind::Loop(repeat) => self.repeat(emitter, node, repeat),
                _ => self.call(emitter, node),
            });
        }
    }

    fn branch(&mut self, emitter: &mut Emitter, node: &Node, branch: &If) {
        let condition = self.condition(emitter, &branch.condition);
        let outer_repeats = self.repeats.clone();
        self.repeats = outer_repeats.in_arm();
        let [(then_start, then), (otherwise_start, otherwise)] =
            [&branch.then, &branch.otherwise].map(|arm| {
                let first_kernel = self.kernels.len();
                let (body, ()) = emitter.nested(|emitter| {
                    self.nodes(emitter, &arm.nodes);
                    self.receive(emitter, node, &node.outputs, &arm.results);
                });
                (first_kernel, body)
            });
        self.repeats = outer_repeats;
        let (earlier, otherwise_kernels) = self.kernels.split_at_mut(otherwise_start);
        work::mark_lighter_arm(&mut earlier[then_start..], otherwise_kernels);
        emitter.push(Stmt::If(condition, then, otherwise));
    }

    fn call(&mut self, emitter: &mut Emitter, node: &Node) {
        let scheduled = match schedule(node, self.places, self.options) {
            Ok(scheduled) => scheduled,
            Err(fault) => {
                self.fault.get_or_insert(fault.in_origin(node.origins.last()));
                return;
            }
        };
        if scheduled.body.is_empty() {
            return;
        }
        self.lifetimes.step += 1;
        let calls = self.repeats.nominal();
        let base = Base { node, places: self.places, options: self.options, scheduled: &scheduled, calls };
        let written = lir::arrays_in([&scheduled.body]);
        let mut results =
            Vec::from_iter(node.outputs.iter().map(|output| (output.clone(), self.places.of(output))));
        results.retain(|(_, place)| written.contains(&(place.array.clone(), true)));
        let kernel = Kernel {
            results,
            levels: base.level_bodies(),
            body: scheduled.body,
            nests: scheduled.nests,
            origins: node.origins.clone(),
            work: self.repeats.work(&scheduled.macs),
            nominal_calls: calls,
            step: self.lifetimes.step,
        };
        for (array, _) in kernel.arrays().iter() {
            self.lifetimes.touch(array);
        }
        emitter.push(Stmt::Call(self.kernels.len()));
        self.kernels.push(kernel);
    }

    fn condition(&mut self, emitter: &mut Emitter, condition: &kilnc_ir::Expr) -> Op {
        let condition = self.places.flattener().expr(condition);
        self.lifetimes.step += 1;
        condition
            .all()
            .iter()
            .filter_map(|part| part.as_load())
            .for_each(|(array, _)| self.lifetimes.touch(array));
        emitter.value(&condition)
    }

    fn copy(&mut self, emitter: &mut Emitter, source: &Value, array: &Value, offset: Index) {
        let from = self.places.of(source);
        let count = source.count();
        if (from.array == *array && from.offset == offset) || count.is(0) || array.shape()[0].is(0) {
            return;
        }
        self.lifetimes.step += 1;
        for array in [array, &from.array] {
            self.lifetimes.touch(array);
        }
        emitter.push(Stmt::Copy(
            Access::new(array, offset, &count),
            Access::new(&from.array, from.offset, count),
        ));
    }

    /// Copies tensors into a node's, and sets the node's symbols among their extents, all as if at once.
    fn receive(&mut self, emitter: &mut Emitter, node: &Node, targets: &[Value], sources: &[Value]) {
        let mut sizes = Vec::new();
        for (target, source) in targets.iter().zip(sources) {
            for (extent, size) in
                target.shape().iter().zip(source.shape()).filter(|(extent, size)| extent != size)
            {
                match defined_by(node, extent) {
                    Some(symbol) => {
                        let size = Op::scalar(OpKind::Index(emitter.checked_size(symbol, size)), Elem::I64);
                        let OpKind::Reg(staged) = emitter.named(size).kind else {
                            unreachable!("an index gets a register")
                        };
                        sizes.push(Stmt::SetSize(
                            symbol.clone(),
                            Index::from_atom(Atom::Read(staged.get(), symbol.range())),
                        ));
                    }
                    None => emitter.require(&size.equals(extent), Status::CapacityExceeded),
                }
            }
            let place = self.places.of(target);
            self.copy(emitter, source, &place.array, place.offset);
        }
        for stmt in sizes {
            emitter.push(stmt);
        }
    }

    fn repeat(&mut self, emitter: &mut Emitter, node: &Node, repeat: &Loop) {
        let (next, items) = repeat.body.results.split_at(repeat.parameters.len());
        let stacks = &node.outputs[next.len()..];
        self.receive(emitter, node, &repeat.parameters, &repeat.initial);
        for symbol in stacks.iter().flat_map(Value::shape).filter_map(|extent| defined_by(node, extent)) {
            emitter.push(Stmt::SetSize(symbol.clone(), 0.into()));
        }
        self.lifetimes.step += 1;
        for output in node.outputs.iter() {
            self.lifetimes.touch(&self.places.of(output).array);
        }
        let first_step = self.lifetimes.step + 1;
        let iteration = Var::new(&repeat.trips);
        let outer_repeats = self.repeats.clone();
        self.repeats = outer_repeats.in_body_of(repeat);
        let (body, ()) = emitter.nested(|emitter| {
            if let Some(flag) = repeat.condition {
                let is_done = self.condition(emitter, &!repeat.parameters[flag].at_flat(0));
                emitter.push(Stmt::If(is_done, vec![Stmt::Break], Vec::new()));
            }
            emitter.push(Stmt::SetSize(repeat.counter.clone(), iteration.index()));
            if let Some(count) = &repeat.count {
                let size = emitter.checked_size(count, &(iteration.index() + 1));
                emitter.push(Stmt::SetSize(count.clone(), size));
            }
            self.nodes(emitter, &repeat.body.nodes);
            for (stack, item) in stacks.iter().zip(items) {
                self.stack(emitter, node, stack, item, &iteration);
            }
            self.receive(emitter, node, &repeat.parameters, next);
        });
        self.repeats = outer_repeats;
        self.lifetimes.close_loop(first_step);
        emitter.push(Stmt::repeat(&iteration, iteration.extent().clone(), body));
    }

    fn stack(&mut self, emitter: &mut Emitter, node: &Node, stack: &Value, item: &Value, iteration: &Var) {
        for (extent, size) in stack.shape()[1..].iter().zip(item.shape()) {
            if let Some(symbol) = defined_by(node, extent) {
                emitter.require(&iteration.index().at_most(0).or(size.equals(extent)), Status::ShapeMismatch);
                emitter.push(Stmt::SetSize(symbol.clone(), size.clone()));
            }
        }
        let place = self.places.of(stack);
        self.copy(emitter, item, &place.array, place.offset + item.count() * iteration);
    }
}

fn defined_by<'a>(node: &Node, extent: &'a Index) -> Option<&'a Symbol> {
    extent.as_symbol().filter(|symbol| node.defines.contains(symbol))
}
