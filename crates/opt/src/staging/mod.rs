//! Stores tensors of bytes as the products that read them want them.
//!
//! A dot instruction takes one type, and runs along memory with no test for padding. So the layer that makes a
//! tensor converts each element as it leaves the registers, and writes it inside a border that holds the padding.
//! Sums that share nothing between channels have no use for such an instruction, and are short enough to be exact
//! in floats.

mod storage;

use crate::Options;
use crate::byte_operand::Operand;
use crate::magnitudes::magnitudes;
use crate::uses::{Uses, as_contraction, replace_nodes};
use kilnc_ir::{
    BinaryOp, Builder, Compute, Elem, Expr, ExprKind, Index, Node, Program, Rewriter, Tensor, Value, Var,
};
use std::collections::{HashMap, HashSet};
use storage::Storage;

/// Up to this, every integer is a float.
const LARGEST_EXACT_SUM: f64 = 16_777_216.0;

/// Only swaps signed and unsigned bytes, and only where that takes no copy.
pub fn match_signs(program: &mut Program, options: &Options) {
    stage(program, options, false);
}

pub fn stage_operands(program: &mut Program, options: &Options) {
    stage(program, options, true);
}

fn stage(program: &mut Program, options: &Options, may_grow: bool) {
    let (wanted, staged, defined) = Default::default();
    let mut pass = Pass { uses: Uses::of(program), may_grow, wanted, staged, defined };
    replace_nodes(&mut program.nodes, &mut |node| {
        node.as_compute().iter().for_each(|compute| pass.note_products(compute, options));
        vec![node]
    });
    if !pass.wanted.is_empty() {
        let inputs = program.input_values();
        pass.region(&mut program.nodes, &inputs);
    }
}

struct Pass {
    uses: Uses,
    may_grow: bool,
    /// The first reader decides the type; the others convert it back.
    wanted: HashMap<Value, Storage>,
    staged: HashMap<Value, Value>,
    /// The tensors that exist at this point of the program.
    defined: HashSet<Value>,
}

/// The axes, the operand and the load of constant weights of a sum of their products.
fn as_product(sum: &Expr) -> Option<(&[Var], Operand, &Expr)> {
    let ExprKind::Reduce(reduction, _) = sum.kind() else { return None };
    let (data, weights) = as_contraction(reduction).filter(|_| reduction.accumulators[0].initial.is(0.0))?;
    let ExprKind::Cast(weights) = weights.kind() else { return None };
    weights.constant_position().filter(|_| matches!(weights.elem(), Elem::I8 | Elem::I16))?;
    Some((&reduction.axes, Operand::of(data)?, weights))
}

fn is_exact_in_floats(reduced: &[Var], operand: &Operand, weights: &Expr) -> bool {
    let terms: f64 = reduced.iter().map(|axis| axis.extent().range().max as f64).product();
    magnitudes(weights).is_some_and(|(_, most)| terms * 255.0 * most <= LARGEST_EXACT_SUM)
        && operand.is_centred()
}

impl Pass {
    fn note_products(&mut self, compute: &Compute, options: &Options) {
        let parts = Expr::all_in(compute.results.iter().cloned());
        for (reduced, operand, weights) in parts.iter().filter_map(as_product) {
            // The operand of a grouped layer follows the filter by a division.
            let follows =
                |axis: &Var| operand.at.iter().any(|at| at.stride(axis).is_some_and(|step| !step.is(0)));
            let storage = if compute.axes.iter().any(|axis| weights.uses(axis) && !follows(axis)) {
                Storage::for_dots(
                    &operand,
                    reduced,
                    weights.as_load().and_then(|(value, _)| value.data()).expect("weights are constant"),
                    options,
                    self.may_grow,
                )
            } else {
                (self.may_grow && is_exact_in_floats(reduced, &operand, weights))
                    .then(|| Storage::in_floats(&operand))
            };
            if let Some(storage) = storage {
                self.wanted
                    .entry(operand.source)
                    .and_modify(|first| first.widen(&storage))
                    .or_insert(storage);
            }
        }
    }

    fn region(&mut self, nodes: &mut Vec<Node>, inputs: &[Value]) {
        let mut builder = Builder::default();
        let outside = self.defined.clone();
        self.defined.extend(inputs.iter().cloned());
        inputs.iter().for_each(|input| self.copy(&mut builder, input));
        for mut node in std::mem::take(nodes) {
            self.read_staged(&mut node);
            let parameters = match &node.kind {
                kilnc_ir::NodeKind::Loop(repeat) => repeat.parameters.clone(),
                _ => Vec::new(),
            };
            node.regions_mut().into_iter().for_each(|region| self.region(&mut region.nodes, &parameters));
            builder.set_origins(node.origins.clone());
            match (node.as_compute(), &node.outputs[..]) {
                (Some(compute), [output])
                    if self.wanted.contains_key(output) && !self.uses.is_whole(output) =>
                {
                    self.build(&mut builder, output, |at| compute.result_at(0, at));
                }
                _ => {
                    builder.push(node.kind, node.outputs.clone(), node.defines);
                    self.defined.extend(node.outputs.iter().cloned());
                    node.outputs.iter().for_each(|output| self.copy(&mut builder, output));
                }
            }
        }
        (*nodes, self.defined) = (builder.into_nodes(), outside);
    }

    fn copy(&mut self, builder: &mut Builder, source: &Value) {
        if self.may_grow {
            self.build(builder, source, |at| source.at(at));
        }
    }

    fn build(&mut self, builder: &mut Builder, source: &Value, element: impl FnOnce(&[Index]) -> Expr) {
        if let Some(storage) = self.wanted.get_mut(source) {
            storage.keep_border_if(|value| value.data().is_some() || self.defined.contains(value));
            self.staged.insert(source.clone(), storage.build(builder, source, element));
        }
    }

    fn read_staged(&self, node: &mut Node) {
        let found = |source: &Value| self.wanted.get(source).zip(self.staged.get(source));
        let parts = Expr::all_in(node.own_exprs());
        if parts.iter().filter_map(Expr::as_load).all(|(source, _)| found(source).is_none()) {
            return;
        }
        let mut rewriter = Rewriter::default().on_load(|source, at| {
            found(source).map(|(storage, staged)| storage.read(staged, at, Elem::I32).cast(source.elem()))
        });
        for part in &parts {
            let whole = Operand::of(part).and_then(|operand| {
                let (storage, staged) = found(&operand.source)?;
                Some(storage.read_operand(staged, &operand, &mut rewriter))
            });
            let in_floats = |sum: &Expr| {
                let (reduced, operand, weights) = as_product(sum)?;
                let (storage, staged) =
                    found(&operand.source).filter(|_| is_exact_in_floats(reduced, &operand, weights))?;
                let (data, (bytes, at)) = (storage.read_centred(staged, &operand)?, weights.as_load()?);
                let floats =
                    Value::constant(Tensor::new(Elem::F32, bytes.data()?.shape(), bytes.data()?.iter()));
                Some((data * floats.at(at)).reduced_over(BinaryOp::Add, reduced.to_vec()))
            };
            let converted = || match part.kind() {
                ExprKind::Cast(inner) if matches!(part.elem(), Elem::F32 | Elem::I16) => {
                    match inner.as_load() {
                        Some((source, at)) if at.iter().all(|at| !at.reads_data()) => {
                            found(source).map(|(storage, staged)| storage.read(staged, at, part.elem()))
                        }
                        _ => in_floats(inner).filter(|_| part.elem() == Elem::F32),
                    }
                }
                ExprKind::Reduce(..) => in_floats(part).map(|sum| sum.cast(Elem::I32)),
                _ => None,
            };
            if let Some(new) = whole.or_else(converted) {
                rewriter.set_expr(part, new);
            }
        }
        rewriter.own_parts(node);
    }
}
