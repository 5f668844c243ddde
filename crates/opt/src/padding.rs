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
pub fn span(at: &Index) -> Option<(Index, Index)> {
    let is_rising =
        |term: &kilnc_ir::Term| term.coefficient > 0 && matches!(term.factors[..], [Atom::Var(_)]);
    let with = |value: fn(&Var) -> Index| {
        at.map_atoms(|atom| if let Atom::Var(var) = atom { Some(value(var)) } else { None })
    };
    at.terms().iter().all(is_rising).then(|| (with(|_| 0.into()), with(|var| var.extent() - 1)))
}

fn padded_load(builder: &mut Builder, expr: &Expr) -> Option<Expr> {
    let ExprKind::Select(guard, inner, border) = expr.kind() else { return None };
    let (source, at) = inner.as_load().filter(|_| border.as_const().is_some())?;
    let spans: Vec<(Index, Index)> = at.iter().map(span).collect::<Option<_>>()?;
    let shape: Vec<Index> = spans.iter().map(|(low, high)| (high - low + 1).greatest(0)).collect();
    // Each part of the guard must bound one subscript: `sign * at[axis] + rest >= 0`.
    let mut bounds = Vec::new();
    for part in guard.conjuncts() {
        let ExprKind::NonNegative(index) = part.kind() else { return None };
        let candidates =
            (0..at.len()).flat_map(|axis| [1, -1].map(|sign| (axis, sign, index - &at[axis] * sign)));
        bounds.push(candidates.into_iter().find(|(_, _, rest)| rest.is_size())?);
    }
    let overhang = |(axis, sign, rest): &(usize, i32, Index)| {
        let (low, high) = &spans[*axis];
        nominal(&-(if *sign > 0 { low } else { high } * *sign + rest))
    };
    let is_wide = bounds.iter().any(|bound| overhang(bound) > WIDEST_GUARDED_PADDING as f64);
    let is_modest = nominal(&Index::product(&shape)) <= 4.0 * nominal(&source.count());
    if !is_wide || !is_modest || !shape.iter().all(Index::is_size) {
        return None;
    }
    let padded = builder.compute(source.elem(), &shape, |point| {
        let from: Vec<Index> = point.iter().zip(&spans).map(|(at, (low, _))| at + low).collect();
        let inside =
            Expr::every(bounds.iter().map(|(axis, sign, rest)| (&from[*axis] * *sign + rest).at_least(0)));
        // A span also covers positions between the strides, which the window never reads.
        inside.and(source.holds(&from)).select(source.at(&from), border)
    });
    Some(padded.at(&at.iter().zip(&spans).map(|(at, (low, _))| at - low).collect::<Vec<_>>()))
}
