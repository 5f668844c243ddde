//! On request, takes every sum of `F32` terms in `F64`, and rounds it once.

use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Node, Rewriter};

pub fn widen_sums(nodes: &mut [Node]) {
    for node in nodes {
        let mut rewriter = Rewriter::default();
        node.own_exprs().iter().for_each(|root| widen_within(root, &mut rewriter));
        rewriter.own_parts(node);
        node.regions_mut().into_iter().for_each(|region| widen_sums(&mut region.nodes));
    }
}

fn widen_within(root: &Expr, rewriter: &mut Rewriter) {
    // Inner sums come first, so that an outer one is built from their wide forms.
    for expr in root.all().iter().rev().filter(|expr| expr.elem() == Elem::F32) {
        let ExprKind::Reduce(reduction, _) = expr.kind() else { continue };
        let Some((BinaryOp::Add, term)) = reduction.as_simple() else { continue };
        let mut wide = |part: &Expr| rewriter.expr(part).cast(Elem::F64);
        let term = match term.as_binary(BinaryOp::Mul) {
            Some((a, b)) => wide(a) * wide(b),
            None => wide(term),
        };
        let total = term.reduced_over(BinaryOp::Add, reduction.axes.clone())
            + wide(&reduction.accumulators[0].initial);
        rewriter.set_expr(expr, total.cast(Elem::F32));
    }
}
