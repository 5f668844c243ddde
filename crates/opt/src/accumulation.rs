//! On request, changes the precision in which sums are taken.

use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Node, Reduction, Rewriter};

/// Takes every sum of `F32` terms in `F64`, and rounds it once.
pub fn widen_sums(nodes: &mut [Node]) {
    replace_sums(nodes, &|sum, term, rewriter| {
        let mut wide = |part: &Expr| rewriter.expr(part).cast(Elem::F64);
        let term = match term.as_binary(BinaryOp::Mul) {
            Some((a, b)) => wide(a) * wide(b),
            None => wide(term),
        };
        let total = term.reduced_over(BinaryOp::Add, sum.axes.clone()) + wide(&sum.accumulators[0].initial);
        Some(total.cast(Elem::F32))
    });
}

/// Rounds every sum over `F16` tensors to `F16` after each term, which also fixes the order of the terms.
pub fn round_half_sums(nodes: &mut [Node]) {
    replace_sums(nodes, &|sum, term, rewriter| {
        let parts = term.all();
        let loads = parts.iter().filter_map(|part| part.as_load());
        let floats: Vec<Elem> = loads.map(|(value, _)| value.elem()).filter(|elem| elem.is_float()).collect();
        if floats.is_empty() || floats.iter().any(|&elem| elem != Elem::F16) {
            return None;
        }
        let mut sum = sum.clone();
        let total = &mut sum.accumulators[0];
        total.initial = rewriter.expr(&total.initial);
        total.next = (total.local.get() + rewriter.expr(term)).cast(Elem::F16).widened();
        sum.results().pop()
    });
}

/// Gets a sum of `F32`, its term, and the rewriter that holds the replacements of the sums inside it.
type Replacement<'a> = &'a dyn Fn(&Reduction, &Expr, &mut Rewriter) -> Option<Expr>;

fn replace_sums(nodes: &mut [Node], replacement: Replacement) {
    for node in nodes {
        let mut rewriter = Rewriter::default();
        for root in node.own_exprs() {
            // Inner sums come first, so that an outer one is built from their new forms.
            for expr in root.all().iter().rev().filter(|expr| expr.elem() == Elem::F32) {
                if let ExprKind::Reduce(sum, _) = expr.kind()
                    && let Some((BinaryOp::Add, term)) = sum.as_simple()
                    && let Some(total) = replacement(sum, term, &mut rewriter)
                {
                    rewriter.set_expr(expr, total);
                }
            }
        }
        rewriter.own_parts(node);
        for region in node.regions_mut() {
            replace_sums(&mut region.nodes, replacement);
        }
    }
}
