//! Stores tensors of bytes as the products that read them want them.
//!
//! A dot instruction takes one type, and runs along memory with no test for padding. So the layer that makes a
//! tensor converts each element as it leaves the registers, and writes it inside a border that holds the padding.
//! Sums that share nothing between channels have no use for such an instruction, and are short enough to be exact
//! in floats.

mod storage;

use crate::Options;
use crate::byte_operand::ByteOperand;

use crate::uses::{Uses, visit_nodes};
use kilnc_ir::{
    BinaryOp, Builder, Compute, Contraction, Elem, Expr, ExprKind, Index, Node, Program, Rewriter, Tensor,
    Value, Var, Weighted,
};
use std::collections::{HashMap, HashSet};
use storage::Storage;

/// Up to this, every integer is a float.
const LARGEST_EXACT_SUM: f64 = 16_777_216.0;

/// Within a third of this number, the bits of a float count its units.
const UNIT_OFFSET: f32 = 12_582_912.0;

/// Converts a float that holds a whole number of at most this magnitude. A cast would also test for NaN and overflow.
fn as_integer(whole: &Expr, largest: f64) -> Expr {
    if largest >= f64::from(UNIT_OFFSET) / 3.0 {
        return whole.cast(Elem::I32);
    }
    (whole + f64::from(UNIT_OFFSET)).bitcast(Elem::I32) - i64::from(UNIT_OFFSET.to_bits())
}

/// Only swaps signed and unsigned bytes, and only where that takes no copy.
pub fn match_signs(program: &mut Program, options: &Options) {
    stage(program, options, false);
}

pub fn stage_operands(program: &mut Program, options: &Options) {
    stage(program, options, true);
}

fn stage(program: &mut Program, options: &Options, may_grow: bool) {
    let mut stager = Stager {
        uses: Uses::of(program),
        may_grow,
        wanted: HashMap::new(),
        staged: HashMap::new(),
        defined: HashSet::new(),
    };
    visit_nodes(&program.nodes, &mut |node| {
        if let Some(compute) = node.as_compute() {
            stager.note_products(compute, options);
        }
    });
    if !stager.wanted.is_empty() {
        let inputs = program.input_values();
        stager.region(&mut program.nodes, &inputs);
    }
}

struct Stager {
    uses: Uses,
    /// Whether a tensor may be copied, widened or given a border.
    may_grow: bool,
    /// How each tensor should be held. The first reader decides the type, and the others convert it back.
    wanted: HashMap<Value, Storage>,
    /// The tensor that holds each in that way.
    staged: HashMap<Value, Value>,
    /// The tensors that exist at this point of the program.
    defined: HashSet<Value>,
}

/// A sum of bytes times constant signed weights.
struct ByteProduct<'a> {
    reduced: &'a [Var],
    operand: ByteOperand,
    /// The load of the weights.
    weights: &'a Expr,
    data: &'a Tensor,
}

impl ByteProduct<'_> {
    fn of(sum: &Expr) -> Option<ByteProduct<'_>> {
        let contraction = Contraction::of_sum(sum).ok()?;
        let Weighted { operand, weights, data } = contraction.weighted().ok()?;
        if !matches!(data.elem(), Elem::I8 | Elem::I16) {
            return None;
        }
        Some(ByteProduct { reduced: contraction.axes, operand: ByteOperand::of(operand)?, weights, data })
    }

    fn is_exact_in_floats(&self) -> bool {
        self.largest_sum() <= LARGEST_EXACT_SUM && self.operand.is_centred()
    }

    /// In magnitude, for a centred operand.
    fn largest_sum(&self) -> f64 {
        let terms: f64 = self.reduced.iter().map(|axis| axis.extent().range().max as f64).product();
        let (_, largest_weight) = self.data.magnitudes();
        terms * 255.0 * largest_weight
    }

    /// Whether several filters read the same elements. The operand of a grouped layer follows the filter by a
    /// division, and so has no stride along it.
    fn shares_operand(&self, axes: &[Var]) -> bool {
        let steps_along =
            |axis: &Var| self.operand.at.iter().any(|at| at.stride(axis).is_some_and(|step| !step.is(0)));
        axes.iter().any(|axis| self.weights.uses(axis) && !steps_along(axis))
    }
}

impl Stager {
    fn note_products(&mut self, compute: &Compute, options: &Options) {
        let parts = Expr::all_in(compute.results.iter().cloned());
        for product in parts.iter().filter_map(ByteProduct::of) {
            let storage = if product.shares_operand(&compute.axes) {
                Storage::for_dots(&product.operand, product.reduced, product.data, options, self.may_grow)
            } else if self.may_grow && product.is_exact_in_floats() {
                Some(Storage::in_floats(&product.operand))
            } else {
                None
            };
            if let Some(storage) = storage {
                self.wanted
                    .entry(product.operand.source)
                    .and_modify(|first| first.widen(&storage))
                    .or_insert(storage);
            }
        }
    }

    fn region(&mut self, nodes: &mut Vec<Node>, inputs: &[Value]) {
        let mut builder = Builder::default();
        let outside = self.defined.clone();
        self.defined.extend(inputs.iter().cloned());
        for input in inputs.iter() {
            self.copy(&mut builder, input);
        }
        for mut node in std::mem::take(nodes) {
            self.read_staged(&mut node);
            let parameters = match &node.kind {
                kilnc_ir::NodeKind::Loop(repeat) => repeat.parameters.clone(),
                _ => Vec::new(),
            };
            for region in node.regions_mut() {
                self.region(&mut region.nodes, &parameters);
            }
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
                    for output in &node.outputs {
                        self.copy(&mut builder, output);
                    }
                }
            }
        }
        *nodes = builder.into_nodes();
        self.defined = outside;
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

    /// How a tensor is held and where, if it has been staged.
    fn find(&self, source: &Value) -> Option<(&Storage, &Value)> {
        self.wanted.get(source).zip(self.staged.get(source))
    }

    fn read_staged(&self, node: &mut Node) {
        let parts = Expr::all_in(node.own_exprs());
        if parts.iter().filter_map(Expr::as_load).all(|(source, _)| self.find(source).is_none()) {
            return;
        }
        let mut rewriter = Rewriter::default().on_load(|source, at| {
            let (storage, staged) = self.find(source)?;
            Some(storage.read(staged, at, Elem::I32).cast(source.elem()))
        });
        for part in &parts {
            if let Some(operand) = ByteOperand::of(part)
                && let Some((storage, staged)) = self.find(&operand.source)
            {
                let read = storage.read_operand(staged, &operand, &mut rewriter);
                rewriter.set_expr(part, read);
            } else if let Some(direct) = self.without_bytes(part) {
                rewriter.set_expr(part, direct);
            }
        }
        rewriter.own_parts(node);
    }

    /// A conversion or a sum of a staged tensor, in a form that does not go back through its bytes.
    fn without_bytes(&self, part: &Expr) -> Option<Expr> {
        let ExprKind::Cast(inner) = part.kind() else {
            return Some(as_integer(&self.sum_in_floats(part)?, ByteProduct::of(part)?.largest_sum()));
        };
        match (inner.as_load(), part.elem()) {
            (Some((source, at)), Elem::F32 | Elem::I16) if !at.iter().any(Index::reads_data) => {
                let (storage, staged) = self.find(source)?;
                Some(storage.read(staged, at, part.elem()))
            }
            (None, Elem::F32) => self.sum_in_floats(inner),
            _ => None,
        }
    }

    fn sum_in_floats(&self, sum: &Expr) -> Option<Expr> {
        let product = ByteProduct::of(sum)?;
        let (storage, staged) = self.find(&product.operand.source)?;
        if !product.is_exact_in_floats() {
            return None;
        }
        let operand = storage.read_centred(staged, &product.operand)?;
        let (_, at) = product.weights.as_load()?;
        let weights = Value::constant(
            Tensor::new(Elem::F32, product.data.shape(), product.data.iter()).derived_from(product.data),
        );
        Some((operand * weights.at(at)).reduced_over(BinaryOp::Add, product.reduced.to_vec()))
    }
}
