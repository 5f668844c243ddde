//! Copies a widely padded operand into a padded tensor. Guards suit a border of a few elements; under a long
//! window they would send many tiles down the slow path.

use crate::fuse::WIDEST_GUARDED_PADDING;
use crate::uses::{nominal, reductions_in, replace_nodes};
use kilnc_ir::{Atom, Builder, Expr, ExprKind, Index, Program, Rewriter, Var};

pub fn materialize_wide_padding(program: &mut Program) {
    replace_nodes(&mut program.nodes, &mut |mut node| {
        let mut builder = Builder::default();
        builder.set_origins(node.origins.clone());
        let mut rewriter = Rewriter::default();
        let results = node.as_compute().map_or(&[][..], |compute| &compute.results);
        for reduction in results.iter().flat_map(reductions_in) {
            for part in reduction.as_simple().iter().flat_map(|(_, term)| term.all()) {
                if let Some(load) = padded_load(&mut builder, &part) {
                    rewriter.set_expr(&part, load);
                }
            }
        }
        if !builder.nodes().is_empty() {
            rewriter.own_parts(&mut node);
        }
        builder.into_nodes().into_iter().chain([node]).collect()
    });
}

/// The least and greatest value of a subscript that rises with each of its variables.
pub fn span(at: &Index) -> Option<(Index, Index)> {
    let is_rising =
        |term: &kilnc_ir::Term| term.coefficient > 0 && matches!(term.factors[..], [Atom::Var(_)]);
    if !at.terms().iter().all(is_rising) {
        return None;
    }
    let with = |value: fn(&Var) -> Index| {
        at.map_atoms(|atom| if let Atom::Var(var) = atom { Some(value(var)) } else { None })
    };
    let least = with(|_| 0.into());
    let greatest = with(|var| var.extent() - 1);
    Some((least, greatest))
}

/// A condition on one subscript: `sign * at[axis] + rest >= 0`.
struct Bound {
    axis: usize,
    sign: i32,
    rest: Index,
}

impl Bound {
    fn of(condition: &Expr, at: &[Index]) -> Option<Bound> {
        let ExprKind::NonNegative(index) = condition.kind() else { return None };
        for (axis, subscript) in at.iter().enumerate() {
            for sign in [1, -1] {
                let rest = index - subscript * sign;
                if rest.is_size() {
                    return Some(Bound { axis, sign, rest });
                }
            }
        }
        None
    }

    /// How far inside the bound a subscript is. It is negative in the padding.
    fn slack(&self, subscript: &Index) -> Index {
        subscript * self.sign + &self.rest
    }
}

fn padded_load(builder: &mut Builder, expr: &Expr) -> Option<Expr> {
    let ExprKind::Select(guard, inner, border) = expr.kind() else { return None };
    border.as_const()?;
    let (source, at) = inner.as_load()?;
    let spans: Vec<(Index, Index)> = at.iter().map(span).collect::<Option<_>>()?;
    let shape: Vec<Index> = spans.iter().map(|(low, high)| (high - low + 1).greatest(0)).collect();
    let bounds: Vec<Bound> =
        guard.conjuncts().iter().map(|part| Bound::of(part, at)).collect::<Option<_>>()?;
    let overhang = |bound: &Bound| {
        let (low, high) = &spans[bound.axis];
        let outermost = if bound.sign > 0 { low } else { high };
        nominal(&-bound.slack(outermost))
    };
    let is_wide = bounds.iter().any(|bound| overhang(bound) > WIDEST_GUARDED_PADDING as f64);
    let is_modest = nominal(&Index::product(&shape)) <= 4.0 * nominal(&source.count());
    if !is_wide || !is_modest || !shape.iter().all(Index::is_size) {
        return None;
    }
    let padded = builder.compute(source.elem(), &shape, |point| {
        let from: Vec<Index> = point.iter().zip(&spans).map(|(at, (low, _))| at + low).collect();
        let inside = Expr::every(bounds.iter().map(|bound| bound.slack(&from[bound.axis]).at_least(0)));
        // A span also covers positions between the strides, which the window never reads.
        inside.and(source.holds(&from)).select(source.at(&from), border)
    });
    let in_padded: Vec<Index> = at.iter().zip(&spans).map(|(at, (low, _))| at - low).collect();
    Some(padded.at(&in_padded))
}
