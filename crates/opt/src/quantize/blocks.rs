//! Products of two tensors that are quantised in blocks, as the sum over the blocks of a scaled integer sum.
//!
//! With `a = p * s` and `w = (q - z) * t`, a block gives `(sum(p * q) * s - z * sum(p) * s) * t`.

use super::Pass;
use crate::uses::as_contraction;
use kilnc_ir::{Atom, BinaryOp, Elem, Expr, ExprKind, Reduction, Rewriter, Tensor, Value, Var};

/// A block this long keeps its integer sum exact in a float.
const LONGEST_BLOCK: i64 = 512;

/// The load under any number of conversions.
fn converted_load(expr: &Expr) -> Option<(&Value, &[kilnc_ir::Index])> {
    match expr.kind() {
        ExprKind::Cast(inner) if inner.elem().is_int() && inner.elem().bytes() == 1 => converted_load(inner),
        _ => expr.as_load(),
    }
}

/// The length of the blocks by which the expression divides the axis.
fn block_length(expr: &Expr, axis: &Var) -> Option<i64> {
    let parts = expr.all();
    let mut atoms = parts.iter().flat_map(Expr::indices).flat_map(|index| index.atoms());
    atoms.find_map(|atom| match atom {
        Atom::Div(dividend, length) if dividend.as_var() == Some(axis) => length.as_const(),
        _ => None,
    })
}

impl Pass {
    pub(super) fn block_product(&mut self, axes: &[Var], reduction: &Reduction) -> Option<Expr> {
        let ([axis], (a, w)) = (&reduction.axes[..], as_contraction(reduction)?) else { return None };
        let is_plain = a.elem() == Elem::F32 && reduction.accumulators[0].initial.is(0.0);
        let [a, w] = [self.definition(a).filter(|_| is_plain)?, self.definition(w)?];
        let length = block_length(&w, axis)
            .filter(|&n| n <= LONGEST_BLOCK && axis.extent().is_multiple_of(&n.into()))?;
        let (block, term) = (Var::new(axis.extent() / length), Var::new(length));
        let mut split = Rewriter::binding(std::slice::from_ref(axis), &[block.index() * length + &term]);
        let [a, w] = [a, w].map(|factor| split.expr(&factor));

        let ((steps, scale), (centred, weight_scale)) =
            (a.as_binary(BinaryOp::Mul)?, w.as_binary(BinaryOp::Mul)?);
        let (codes, mut zero) = centred
            .as_binary(BinaryOp::Sub)
            .map_or((centred, Expr::zero(Elem::F32)), |(codes, zero)| (codes, zero.clone()));
        let ((bytes, from), (weights, at)) = (converted_load(steps)?, converted_load(codes)?);
        let mut data =
            weights.data().filter(|data| matches!(data.elem(), Elem::U4 | Elem::U8 | Elem::I8))?.clone();
        if bytes.elem() != Elem::I8 || [scale, weight_scale, &zero].iter().any(|part| part.uses(&term)) {
            return None;
        }

        let dot_for = |data: &Tensor| self.block_dots.iter().find(|dot| dot.is_exact_for(data)).copied();
        if data.elem() == Elem::U8 && dot_for(&data).is_none() {
            let flipped = Vec::from_iter(data.bytes().iter().map(|byte| byte ^ 0x80));
            (data, zero) = (Tensor::from_bytes(Elem::I8, data.shape().to_vec(), flipped)?, zero - 128);
        }
        let (mut operand, with_block) = (bytes.at(from), [axes, std::slice::from_ref(&block)].concat());
        if let Some(dot) = dot_for(&data).filter(|dot| !dot.operands.contains(&Elem::I8)) {
            operand = self.stored(
                &[&with_block[..], std::slice::from_ref(&term)].concat(),
                operand.cast(dot.operands[0]),
            );
        }
        let total = |terms: Expr| {
            let own = Var::new(length);
            let terms = Rewriter::binding(std::slice::from_ref(&term), &[own.index()]).expr(&terms);
            terms.reduced_over(BinaryOp::Add, vec![own]).cast(Elem::F32)
        };
        let mut scaled =
            total(operand.cast(Elem::I32) * Value::constant(data).at(at).cast(Elem::I32)) * scale;
        let (shared, own) = if zero.as_const().is_some() {
            (-&zero, Expr::float(Elem::F32, 1.0))
        } else {
            (Expr::float(Elem::F32, -1.0), zero.clone())
        };
        if !zero.is(0.0) {
            scaled = scaled + own * self.stored(&with_block, total(operand.cast(Elem::I32)) * scale * shared);
        }
        Some((scaled * weight_scale).reduced_over(BinaryOp::Add, vec![block]))
    }
}
