//! Products of two tensors that are quantised in blocks, as the sum over the blocks of a scaled integer sum.
//!
//! With `a = p * s` and `w = (q - z) * t`, a block gives `(sum(p * q) * s - z * sum(p) * s) * t`.

use super::IntegerPass;

use kilnc_ir::{Atom, BinaryOp, Contraction, Elem, Expr, ExprKind, Rewriter, Tensor, Value, Var};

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

impl IntegerPass {
    pub(super) fn block_product(&mut self, axes: &[Var], sum: &Expr) -> Option<Expr> {
        let product = Contraction::of_sum(sum).ok()?;
        let [axis] = product.axes else { return None };
        if product.elem() != Elem::F32 {
            return None;
        }
        let activation = self.definition(product.left)?;
        let weight = self.definition(product.right)?;
        let length = block_length(&weight, axis)?;
        if length > LONGEST_BLOCK || !axis.extent().is_multiple_of(&length.into()) {
            return None;
        }
        let block = Var::new(axis.extent() / length);
        let term = Var::new(length);
        let mut split = Rewriter::binding(std::slice::from_ref(axis), &[block.index() * length + &term]);
        let activation = split.expr(&activation);
        let weight = split.expr(&weight);

        let (steps, scale) = activation.as_binary(BinaryOp::Mul)?;
        let (centred, weight_scale) = weight.as_binary(BinaryOp::Mul)?;
        let (codes, mut zero) = match centred.as_binary(BinaryOp::Sub) {
            Some((codes, zero)) => (codes, zero.clone()),
            None => (centred, Expr::zero(Elem::F32)),
        };
        let (bytes, from) = converted_load(steps)?;
        let (weights, at) = converted_load(codes)?;
        let mut data = weights.data()?.clone();
        let has_usual_types =
            bytes.elem() == Elem::I8 && matches!(data.elem(), Elem::U4 | Elem::U8 | Elem::I8);
        let varies_within_block = [scale, weight_scale, &zero].iter().any(|part| part.uses(&term));
        if !has_usual_types || varies_within_block {
            return None;
        }

        let dot_for = |data: &Tensor| self.block_dots.iter().find(|dot| dot.is_exact_for(data)).copied();
        if data.elem() == Elem::U8 && dot_for(&data).is_none() {
            let flipped = Vec::from_iter(data.bytes().iter().map(|byte| byte ^ 0x80));
            data = Tensor::from_bytes(Elem::I8, data.shape().to_vec(), flipped)?.derived_from(&data);
            zero = zero - 128;
        }
        let block_axes = [axes, std::slice::from_ref(&block)].concat();
        let mut operand = bytes.at(from);
        if let Some(dot) = dot_for(&data)
            && !dot.operands.contains(&Elem::I8)
        {
            let term_axes = [&block_axes[..], std::slice::from_ref(&term)].concat();
            operand = self.stored(&term_axes, operand.cast(dot.operands[0]));
        }
        let block_sum = |terms: Expr| {
            let own = Var::new(length);
            let terms = Rewriter::binding(std::slice::from_ref(&term), &[own.index()]).expr(&terms);
            terms.reduced_over(BinaryOp::Add, vec![own]).cast(Elem::F32)
        };
        let products = operand.cast(Elem::I32) * Value::constant(data).at(at).cast(Elem::I32);
        let mut scaled = block_sum(products) * scale;
        if !zero.is(0.0) {
            // A zero point that all filters share is multiplied in once, where the operand's sums are stored.
            let (shared_factor, own_factor) = if zero.as_const().is_some() {
                (-&zero, Expr::float(Elem::F32, 1.0))
            } else {
                (Expr::float(Elem::F32, -1.0), zero.clone())
            };
            let operand_sums = block_sum(operand.cast(Elem::I32)) * scale * shared_factor;
            scaled = scaled + own_factor * self.stored(&block_axes, operand_sums);
        }
        Some((scaled * weight_scale).reduced_over(BinaryOp::Add, vec![block]))
    }
}
