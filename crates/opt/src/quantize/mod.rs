//! Turns arithmetic on dequantised 8- and 16-bit tensors into integer arithmetic.
//!
//! It recognises no operator. [`sums`] takes the scales and zero points out of reductions, which leaves sums
//! of products of bytes. [`requantize`] then rewrites whatever is quantised again, if it is linear in
//! integers or a function of one byte. Float nodes that nothing reads any more are left for `remove_dead`.
//! Each result stays within one step of the exact one.

mod blocks;
mod factors;
mod fixed_point;
mod linear;
mod requantize;
mod softmax;
mod sums;

use crate::uses::{has_reduction, point_count, reads_only_constants};
use kilnc_ir::{Builder, Compute, Elem, Expr, Index, Node, NodeKind, Numbers, Program, Rewriter, Value, Var};
use std::collections::HashMap;

/// The most definitions that are followed from one node. Longer chains are no quantised layer.
const MOST_DEFINITIONS: usize = 12;
/// The most distinct operations in an expression that is made by inlining.
const LARGEST_EXPANSION: usize = 64;
/// The most scales or offsets that one node gets a table of.
const LARGEST_TABLE: usize = 1 << 18;

pub fn compute_in_integers(program: &mut Program, options: &crate::Options) {
    IntegerPass {
        fixed_point: options.fixed_point,
        numbers: options.numbers,
        spends_memory: options.spends_memory,
        multiplies_words: options.multiplies_words(),
        block_dots: options.block_dots.clone(),
        ..IntegerPass::default()
    }
    .region(&mut program.nodes);
}

#[derive(Default)]
struct IntegerPass {
    fixed_point: bool,
    /// With replaceable numbers, the values choose only other numbers, and never the form of the arithmetic.
    numbers: Numbers,
    spends_memory: bool,
    multiplies_words: bool,
    block_dots: Vec<kilnc_ir::DotTypes>,
    /// The Compute that makes each tensor met so far.
    definitions: HashMap<Value, Compute>,
    /// The Update that makes each tensor met so far.
    assemblies: HashMap<Value, kilnc_ir::Update>,
    /// The greatest magnitude in each integer sum that the pass has made.
    magnitudes: HashMap<Value, f64>,
    /// The bytes that each integer maximum was taken of.
    maxima: HashMap<Value, Value>,
    /// Nodes to go before the one that is being rewritten.
    builder: Builder,
}

fn is_byte(elem: Elem) -> bool {
    matches!(elem, Elem::I8 | Elem::U8)
}

/// Writes out the replaceable scalars of the float arithmetic, which the pass turns into new ones.
fn with_known_scales(expr: &Expr) -> Expr {
    let mut rewriter = Rewriter::default();
    for part in expr.all().iter().filter(|part| part.elem().is_float()) {
        if part.before_widening().as_load().is_some_and(|(value, _)| value.is_replaceable()) {
            rewriter.set_expr(part, part.revealed());
        }
    }
    rewriter.expr(expr)
}

impl IntegerPass {
    /// Whether layers on this type are computed in integers. Where floats are quick, they serve 16 bits better.
    fn is_narrow(&self, elem: Elem) -> bool {
        is_byte(elem) || (self.fixed_point && matches!(elem, Elem::I16 | Elem::U16))
    }

    fn region(&mut self, nodes: &mut Vec<Node>) {
        for mut node in std::mem::take(nodes) {
            for region in node.regions_mut() {
                self.region(&mut region.nodes);
            }
            if let NodeKind::Compute(compute) = &mut node.kind
                && let [output] = &node.outputs[..]
            {
                let result = self.with_integer_sums(&compute.axes, &compute.results[0]);
                compute.results[0] = self.requantized(&compute.axes, &result).unwrap_or(result);
                match self.requantized_by_parts(compute) {
                    Some(update) => node.kind = NodeKind::Update(update),
                    None => {
                        self.definitions.insert(output.clone(), compute.clone());
                    }
                }
            } else if let NodeKind::Update(update) = &node.kind {
                self.assemblies.insert(node.outputs[0].clone(), update.clone());
            }
            for mut added in std::mem::take(&mut self.builder).into_nodes() {
                added.origins = node.origins.clone();
                nodes.push(added);
            }
            nodes.push(node);
        }
    }

    /// The expression that a load stands for.
    fn definition(&self, load: &Expr) -> Option<Expr> {
        let (value, at) = load.as_load()?;
        Some(self.definitions.get(value)?.result_at(0, at))
    }

    /// The expression with the definitions of its floats written out, as far as they hold no reduction.
    fn expanded(&self, expr: &Expr) -> Option<Expr> {
        let mut expr = expr.clone();
        for _ in 0..MOST_DEFINITIONS {
            let definition = |value: &Value, at: &[Index]| {
                if !value.elem().is_float() {
                    return None;
                }
                let body = self.definitions.get(value)?.result_at(0, at);
                if has_reduction(&body) { None } else { Some(body) }
            };
            let next = Rewriter::default().on_load(definition).expr(&expr);
            if next == expr {
                return Some(with_known_scales(&expr));
            }
            if next.all().len() > LARGEST_EXPANSION {
                return None;
            }
            expr = next;
        }
        None
    }

    /// The values of a constant expression, over those of `axes` that it uses.
    fn tabulate(axes: &[Var], expr: &Expr) -> Option<Table> {
        let axes: Vec<Var> = axes.iter().filter(|axis| expr.uses(axis)).cloned().collect();
        let count = point_count(&axes).as_usize()?;
        if count == 0 || count > LARGEST_TABLE {
            return None;
        }
        let mut builder = Builder::default();
        let value = builder
            .add_compute(Compute { axes: axes.clone(), results: vec![expr.cast(Elem::F64)] })
            .remove(0);
        let values: Vec<f64> = builder.evaluate(&value)?.iter().map(|value| value.to_f64()).collect();
        values.iter().all(|value| value.is_finite()).then_some(Table { axes, values })
    }

    fn constant_table(axes: &[Var], expr: &Expr) -> Option<Table> {
        if !reads_only_constants(expr) {
            return None;
        }
        IntegerPass::tabulate(axes, expr)
    }

    /// Gives the expression a node of its own, over those of `axes` that it uses, and gives a load of that node.
    fn stored(&mut self, axes: &[Var], expr: Expr) -> Expr {
        let axes: Vec<Var> =
            axes.iter().filter(|axis| axis.extent().is(1) || expr.uses(axis)).cloned().collect();
        let at = Var::indices(&axes);
        let stored = self
            .builder
            .compute(expr.elem(), &Var::extents(&axes), |own| Rewriter::binding(&axes, own).expr(&expr));
        stored.at(&at)
    }
}

/// Numbers that vary along some axes, such as a scale for each channel.
struct Table {
    axes: Vec<Var>,
    values: Vec<f64>,
}

impl Table {
    fn largest(&self) -> f64 {
        self.values.iter().fold(0.0, |largest, value| value.abs().max(largest))
    }

    /// A function of the numbers, as a constant if it does not vary.
    fn read(&self, numbers: Numbers, elem: Elem, function: impl Fn(f64) -> f64) -> Expr {
        let values: Vec<f64> = self.values.iter().map(|&value| function(value)).collect();
        if !numbers.are_replaceable() && values.iter().all(|&value| value == values[0]) {
            return Expr::float(elem, values[0]);
        }
        let shape: Vec<usize> = self.axes.iter().filter_map(|axis| axis.extent().as_usize()).collect();
        numbers.table(kilnc_ir::Tensor::new(elem, &shape, values)).at(&Var::indices(&self.axes))
    }
}
