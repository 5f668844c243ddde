//! Lays out both factors of a product of two variable integer tensors as a dot instruction reads them.
//!
//! Constant weights get that layout when compiling. Here it takes a copy of each factor, which many rows must repay.

use crate::Options;
use crate::cse::merge_equal_nodes;
use crate::uses::replace_nodes;
use kilnc_ir::{
    BinaryOp, Builder, Compute, Contraction, DotTypes, Elem, Expr, Index, Node, Program, Rewriter, Var,
};

/// Fewer rows or columns than this do not repay the copies.
const FEWEST_READERS: i64 = 16;
/// The lanes of the widest vector, which may be loaded from any column.
const MOST_LANES: i64 = 16;
/// What may be added to a factor to give it the sign that the instruction takes.
const SHIFTS: [i64; 3] = [0, 128, -128];

pub fn lay_out_factors(program: &mut Program, options: &Options) {
    let Some(dot) = options.dots.iter().find(|dot| dot.sum == Elem::I32 && dot.largest_weight.is_infinite())
    else {
        return;
    };
    let mut has_changed = false;
    replace_nodes(&mut program.nodes, &mut |node| match rewritten(&node, dot) {
        Some(nodes) => {
            has_changed = true;
            nodes
        }
        None => vec![node],
    });
    // Zero points need the same totals as the shifts do.
    if has_changed {
        merge_equal_nodes(program);
    }
}

fn rewritten(node: &Node, dot: &DotTypes) -> Option<Vec<Node>> {
    let compute = node.as_compute()?;
    let parts = Expr::all_in(compute.results.iter().cloned());
    let (sum, product) = parts.iter().find_map(|part| Some((part, Product::of(part, compute, dot)?)))?;

    let mut builder = Builder::default();
    builder.set_origins(node.origins.clone());
    let mut rewriter = Rewriter::default();
    rewriter.set_expr(sum, product.laid_out(&mut builder, dot.depth));
    let mut reader = node.clone();
    rewriter.own_parts(&mut reader);
    let mut nodes = builder.into_nodes();
    nodes.push(reader);
    Some(nodes)
}

/// A factor that the instruction takes as `value + shift` in the type `elem`.
struct Factor {
    value: Expr,
    /// The axes of the result that it varies along.
    axes: Vec<Var>,
    elem: Elem,
    shift: i64,
}

impl Factor {
    fn of(value: &Expr, compute: &Compute, reduced: &Var, elems: &[Elem]) -> Option<Factor> {
        // The copy is made outside any guard that the sum is under, so it must need none.
        let (source, at) = value.without_offset().0.before_widening().as_load()?;
        let is_inside = at.iter().zip(source.shape()).all(|(at, extent)| at.is_within(extent));
        let is_bound = value.free_vars().iter().all(|var| var == reduced || compute.axes.contains(var));
        if source.data().is_some() || !is_inside || !is_bound || at.iter().any(Index::reads_data) {
            return None;
        }
        let (least, most) = value.int_range()?;
        let axes = Vec::from_iter(compute.axes.iter().filter(|axis| value.uses(axis)).cloned());
        for shift in SHIFTS {
            for &elem in elems.iter().filter(|elem| elem.bits() >= 8) {
                let (lowest, highest) = elem.int_range()?;
                if lowest <= least + i128::from(shift) && most + i128::from(shift) <= highest {
                    return Some(Factor { value: value.clone(), axes, elem, shift });
                }
            }
        }
        None
    }

    /// How many results read each of its elements.
    fn readers(&self, compute: &Compute) -> i64 {
        let others = compute.axes.iter().filter(|axis| !self.axes.contains(axis));
        others.map(|axis| axis.extent().nominal()).fold(1, i64::saturating_mul)
    }

    /// Its element in the instruction's type, at a point of its axes and a term of the sum. Past the last term it is zero.
    fn stored(&self, point: &[Index], reduced: &Var, term: Index) -> Expr {
        let is_term = term.below(reduced.extent());
        let mut here = Rewriter::binding(&self.axes, point);
        here.set_var(reduced, term);
        is_term.select((here.expr(&self.value) + self.shift).cast(self.elem), Expr::zero(self.elem))
    }

    /// The sum of its terms, from a node of its own.
    fn total(&self, builder: &mut Builder, reduced: &Var) -> Expr {
        let totals = builder.compute(Elem::I32, &Var::extents(&self.axes), |point| {
            let term = Var::new(reduced.extent());
            let mut here = Rewriter::binding(&self.axes, point);
            here.set_var(reduced, term.index());
            here.expr(&self.value).reduced_over(BinaryOp::Add, vec![term])
        });
        totals.at(&Var::indices(&self.axes))
    }
}

struct Product {
    reduced: Var,
    /// The factor that all columns share.
    operand: Factor,
    /// The other. Its last axis is the columns'.
    weights: Factor,
}

impl Product {
    fn of(sum: &Expr, compute: &Compute, dot: &DotTypes) -> Option<Product> {
        let contraction = Contraction::of_sum(sum).ok()?;
        let [reduced] = contraction.axes else { return None };
        let is_long = reduced.extent().is_size() && reduced.extent().nominal() > dot.depth as i64;
        if contraction.elem() != Elem::I32 || !is_long {
            return None;
        }
        let mut innermost_first = compute.axes.iter().rev();
        let column =
            innermost_first.find(|axis| contraction.left.uses(axis) != contraction.right.uses(axis))?;
        let (operand, weights) =
            contraction.readings().into_iter().find(|(_, weights)| weights.uses(column))?;
        let operand = Factor::of(operand, compute, reduced, dot.operands)?;
        let mut weights = Factor::of(weights, compute, reduced, dot.weights)?;
        if operand.readers(compute) < FEWEST_READERS || weights.readers(compute) < FEWEST_READERS {
            return None;
        }
        weights.axes.sort_by_key(|axis| axis == column);
        Some(Product { reduced: reduced.clone(), operand, weights })
    }

    /// Adds the copies, and gives the same sum over them.
    fn laid_out(&self, builder: &mut Builder, depth: usize) -> Expr {
        let Product { reduced, operand, weights } = self;
        let step = Var::new(reduced.extent().div_ceil(depth));
        let own = Var::new(depth);
        let operand_copy = self.operand_copy(builder, &step, &own);
        let weights_copy = self.weights_copy(builder, &step, &own);
        let term = operand_copy.cast(Elem::I32) * weights_copy.cast(Elem::I32);
        let mut sum = term.reduced_over(BinaryOp::Add, vec![step, own]);

        // (a + s)(b + t) = ab + sb + ta + st
        if operand.shift != 0 {
            sum = sum - weights.total(builder, reduced) * operand.shift;
        }
        if weights.shift != 0 {
            sum = sum - operand.total(builder, reduced) * weights.shift;
        }
        sum - Expr::from(reduced.extent()).cast(Elem::I32) * (operand.shift * weights.shift)
    }

    /// Copies the operand as `[row][term]`, and gives the load of the copy.
    fn operand_copy(&self, builder: &mut Builder, step: &Var, own: &Var) -> Expr {
        let operand = &self.operand;
        let mut shape = Var::extents(&operand.axes);
        shape.push(step.extent() * own.extent());
        let copy = builder.compute(operand.elem, &shape, |at| {
            let (term, point) = at.split_last().expect("the copy has an axis of terms");
            operand.stored(point, &self.reduced, term.clone())
        });
        let mut at = Var::indices(&operand.axes);
        at.push(step.index() * own.extent() + own);
        copy.at(&at)
    }

    /// Copies the weights as `[step][column][term of the step]`, and gives the load of the copy.
    fn weights_copy(&self, builder: &mut Builder, step: &Var, own: &Var) -> Expr {
        let weights = &self.weights;
        let (column, outer) = weights.axes.split_last().expect("the weights have columns");
        let fills_vectors = column.extent().is_multiple_of(&MOST_LANES.into());
        let spare_columns = if fills_vectors { 0 } else { MOST_LANES - 1 };
        let mut shape = Var::extents(outer);
        shape.extend([step.extent().clone(), column.extent() + spare_columns, own.extent().clone()]);
        let copy = builder.compute(weights.elem, &shape, |at| {
            let [outer @ .., at_step, at_column, at_own] = at else {
                unreachable!("the copy has three axes")
            };
            let point = [outer, std::slice::from_ref(at_column)].concat();
            let element = weights.stored(&point, &self.reduced, at_step * own.extent() + at_own);
            at_column.below(column.extent()).select(element, Expr::zero(weights.elem))
        });
        let mut at = Var::indices(outer);
        at.extend([step.index(), column.index(), own.index()]);
        copy.at(&at)
    }
}
