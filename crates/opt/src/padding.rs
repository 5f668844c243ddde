//! Copies a widely padded operand into a padded tensor. Guards suit a border of a few elements; under a long
//! window they would send many tiles down the slow path.

use crate::fuse::WIDEST_GUARDED_PADDING;
use crate::uses::{nominal, reductions_in, replace_nodes};
use kilnc_ir::{Atom, Builder, Expr, ExprKind, Index, Program, Rewriter, Var};

pub fn materialize_wide_padding(program: &mut Program) {
    replace_nodes(&mut program.nodes, &mut |mut node| {
        let mut builder = Builder::default();
        builder.restore_origin(node.origins.first().cloned());
        let mut rewriter = Rewriter::default();
        for reduction in node.as_compute().iter().flat_map(|compute| &compute.results).flat_map(reductions_in)
        {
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
fn span(at: &Index) -> Option<(Index, Index)> {
    let is_rising =
        |term: &kilnc_ir::Term| term.coefficient > 0 && matches!(term.factors[..], [Atom::Var(_)]);
    let with = |value: fn(&Var) -> Index| {
        at.map_atoms(|atom| if let Atom::Var(var) = atom { Some(value(var)) } else { None })
    };
    at.terms().iter().all(is_rising).then(|| (with(|_| 0.into()), with(|var| var.extent() - 1)))
}

fn padded_load(builder: &mut Builder, expr: &Expr) -> Option<Expr> {
    let ExprKind::Select(guard, inner, border) = expr.kind() else { return None };
    let (source, at) = inner.as_load()?;
    let spans: Vec<(Index, Index)> = at.iter().map(span).collect::<Option<_>>()?;
    let overhang = |((low, high), extent): (&(Index, Index), &Index)| {
        nominal(&-low.clone()).max(nominal(&(high + 1 - extent)))
    };
    let is_wide = spans
        .iter()
        .zip(source.shape())
        .map(overhang)
        .any(|overhang| overhang > WIDEST_GUARDED_PADDING as f64);
    let (mut stated, mut needed) = (guard.conjuncts(), source.holds(at).conjuncts());
    stated.sort();
    needed.sort();
    let shape: Vec<Index> = spans.iter().map(|(low, high)| (high - low + 1).greatest(0)).collect();
    let is_modest = nominal(&Index::product(&shape)) <= 4.0 * nominal(&source.count());
    if !is_wide
        || stated != needed
        || border.as_const().is_none()
        || !is_modest
        || !shape.iter().all(Index::is_size)
    {
        return None;
    }
    let padded = builder.compute(source.elem(), &shape, |point| {
        let from: Vec<Index> = point.iter().zip(&spans).map(|(at, (low, _))| at + low).collect();
        source.holds(&from).select(source.at(&from), border)
    });
    Some(padded.at(&at.iter().zip(&spans).map(|(at, (low, _))| at - low).collect::<Vec<_>>()))
}
