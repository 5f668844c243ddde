//! Turns one Compute, Update or Kernel node into loop IR.
//!
//! It recognises no operator. A node becomes loop nests over flat arrays; a cost model picks each nest's
//! register tile; and one emitter writes every tile, whether it is part of a GEMM, a convolution or a pool,
//! of floats or of integers.

mod accumulate;
mod block;
mod cost_model;
mod elementwise;
mod emit_tile;
mod loops;
mod nest;
mod order;
mod pack;
mod panel;
mod pieces;
mod product;
mod scaled_blocks;
mod shape;
mod streams;

use crate::Options;
use crate::lir::{self, Access};
use crate::lower::Emitter;
use crate::memory::Places;
use kilnc_ir::{BinaryOp, Expr, ExprKind, Index, Node, NodeKind, Rewriter, Stmt, Value, Var, Write};
use nest::{Nest, Store};

pub struct Scheduled {
    pub body: Vec<lir::Stmt>,
    pub description: String,
    pub macs: Index,
}

struct Scheduler<'a> {
    places: &'a Places,
    options: &'a Options,
    emitter: Emitter,
    descriptions: Vec<String>,
}

pub fn schedule(node: &Node, places: &Places, options: &Options) -> Scheduled {
    let mut scheduler =
        Scheduler { places, options, emitter: Emitter::for_target(options.target), descriptions: Vec::new() };
    let mut macs = Index::from(0);
    match &node.kind {
        NodeKind::Compute(compute) => {
            let at = Var::indices(&compute.axes);
            let stores =
                node.outputs.iter().zip(&compute.results).map(|(output, value)| (output, &at[..], value));
            scheduler.nest(&compute.axes, stores.collect(), options.threads);
            macs = count_macs(&compute.axes, &compute.results);
        }
        NodeKind::Update(update) => {
            let output = &node.outputs[0];
            let copy =
                update.base.iter().map(|base| Write::new(base.shape(), |at| (at.to_vec(), base.at(at))));
            let writes: Vec<Write> = copy.chain(update.writes.iter().cloned()).collect();
            for group in writes.chunk_by(|a, b| a.axes == b.axes) {
                if are_independent(group) {
                    let stores = group.iter().map(|write| (output, &write.subscripts[..], &write.value));
                    scheduler.nest(&group[0].axes, stores.collect(), options.threads);
                } else {
                    group.iter().for_each(|write| scheduler.write(output, write));
                }
            }
            // Writes that one flag in memory turns on or off as a whole are the path for exceptions.
            let is_usual = |write: &&Write| {
                let reads_memory = write.guard.all().iter().any(|part| part.as_load().is_some());
                !reads_memory || !write.guard.free_vars().is_empty()
            };
            macs = writes
                .iter()
                .filter(is_usual)
                .fold(macs, |sum, w| sum + count_macs(&w.axes, std::slice::from_ref(&w.value)));
        }
        NodeKind::Kernel(kernel) => {
            for value in node.outputs.iter().chain(&kernel.scratch).filter(|value| !value.count().is(0)) {
                let place = places.of(value);
                let zero = lir::Op::constant(kilnc_ir::Scalar::zero(value.elem()), 1);
                scheduler
                    .emitter
                    .push(lir::Stmt::Fill(Access::new(&place.array, &place.offset, value.count()), zero));
            }
            let mut flat = node.clone();
            places.flattener().own_parts(&mut flat);
            let mut body = flat.as_statements();
            flatten_stores(&mut body, places);
            scheduler.emitter.statements(&body);
            scheduler.descriptions.push(if node.has_check() { "check" } else { "sequential" }.into());
        }
        NodeKind::If(_) | NodeKind::Loop(_) => unreachable!("the entry point holds the control flow"),
    }
    let Scheduler { emitter, mut descriptions, .. } = scheduler;
    let mut body = emitter.finish();
    lir::remove_unused(&mut body);
    descriptions.sort();
    descriptions.dedup();
    Scheduled { body, description: descriptions.join(", "), macs }
}

impl Scheduler<'_> {
    fn nest(&mut self, axes: &[Var], stores: Vec<(&Value, &[Index], &Expr)>, threads: usize) {
        let mut flattener = self.places.flattener();
        let mut flat = Vec::new();
        for (target, at, value) in stores {
            let place = self.places.of(target);
            let (at, value) = (place.position(&flattener.indices(at)), flattener.expr(value));
            // The element is already there when the two tensors share their memory.
            if value != place.array.at(std::slice::from_ref(&at)) {
                flat.push(Store { array: place.array.clone(), at, value });
            }
        }
        if !flat.is_empty() && axes.iter().all(|axis| axis.extent().range().max > 0) {
            let nest = Nest::new(axes.to_vec(), flat);
            self.descriptions.push(loops::emit_nest(&mut self.emitter, &nest, self.options.target, threads));
        }
    }

    /// An axis with a subscript to itself cannot collide with itself, so only the others run in order.
    fn write(&mut self, output: &Value, write: &Write) {
        let is_box = write.axes.iter().all(|axis| axis.extent().is_size());
        let (free, ordered): (Vec<Var>, Vec<Var>) = write
            .axes
            .iter()
            .cloned()
            .partition(|axis| is_box && owns_subscript(write, axis) && !write.guard.uses(axis));
        let mut current = Rewriter::default();
        current.set_local(&write.current, output.at(&write.subscripts));
        let (value, guard) = (current.expr(&write.value), self.places.flattener().expr(&write.guard));
        let threads =
            if ordered.iter().all(|axis| axis.extent().range().max <= 1) { self.options.threads } else { 1 };
        let (places, options, descriptions) = (self.places, self.options, &mut self.descriptions);
        self.emitter.repeat_over(&ordered, &mut |emitter| {
            emitter.when(&guard, |emitter| {
                let mut inner =
                    Scheduler { places, options, emitter: std::mem::take(emitter), descriptions: Vec::new() };
                inner.nest(&free, vec![(output, &write.subscripts, &value)], threads);
                *emitter = inner.emitter;
                descriptions.extend(inner.descriptions);
            });
        });
    }
}

fn owns_subscript(write: &Write, axis: &Var) -> bool {
    write.subscripts.iter().any(|at| {
        let is_alone = write.axes.iter().all(|other| other == axis || !at.uses(other));
        is_alone && at.stride(axis).and_then(|stride| stride.as_const()).is_some_and(|stride| stride != 0)
    })
}

/// Whether several writes over the same axes never meet, so that one nest can share their work.
fn are_independent(writes: &[Write]) -> bool {
    let is_plain = |write: &Write| {
        let is_free =
            |axis: &Var| axis.extent().is_size() && (axis.extent().is(1) || owns_subscript(write, axis));
        write.guard.is(1.0) && !write.is_combining() && write.axes.iter().all(is_free)
    };
    let never_equal = |(a, b): (&Index, &Index)| {
        let Some(gap) = (a - b).as_const().filter(|&gap| gap != 0) else { return false };
        let step = a.terms().iter().map(|term| term.coefficient.abs()).min().unwrap_or(i64::MAX);
        gap.abs() < step && a.terms().iter().all(|term| term.coefficient % step == 0)
    };
    let are_apart = |a: &Write, b: &Write| a.subscripts.iter().zip(&b.subscripts).any(never_equal);
    let is_short = (2..=64).contains(&writes.len()) && !writes[0].axes.is_empty();
    is_short
        && writes.iter().enumerate().all(|(n, a)| is_plain(a) && writes[..n].iter().all(|b| are_apart(a, b)))
}

fn flatten_stores(block: &mut [Stmt], places: &Places) {
    for stmt in block {
        match stmt {
            Stmt::Store(target, at, _) => {
                let place = places.of(target);
                (*at, *target) = (vec![place.position(at)], place.array.clone());
            }
            Stmt::External(call) => {
                let arguments = call
                    .arguments
                    .iter_mut()
                    .map(|(_, argument)| (&mut argument.vector, &mut argument.start));
                for (vector, start) in arguments.chain([(&mut call.result.0, &mut call.result.1)]) {
                    let place = places.of(vector);
                    assert!(place.strides[0].is(1) || vector.count().is(1), "a function's vector is dense");
                    (*vector, *start) = (place.array, place.offset);
                }
            }
            Stmt::DecodeImage(vectors) => {
                for vector in vectors {
                    let place = places.of(vector);
                    assert!(place.offset.is(0), "a decoder's vector starts its array");
                    *vector = place.array;
                }
            }
            Stmt::For(_, body) | Stmt::While(_, body) => flatten_stores(body, places),
            Stmt::If(_, then, otherwise) => {
                [then, otherwise].into_iter().for_each(|b| flatten_stores(b, places))
            }
            _ => {}
        }
    }
}

fn count_macs(axes: &[Var], results: &[Expr]) -> Index {
    let mut per_point = Index::from(0);
    for part in Expr::all_in(results.iter().cloned()) {
        if let ExprKind::Reduce(reduction, _) = part.kind()
            && let Some((BinaryOp::Add, term)) = reduction.as_simple()
            && term.all().iter().any(|part| part.as_binary(BinaryOp::Mul).is_some())
        {
            per_point = per_point + Index::product(reduction.axes.iter().map(Var::extent));
        }
    }
    per_point * Index::product(axes.iter().map(Var::extent))
}
