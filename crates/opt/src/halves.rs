//! Holds 16-bit floats in `F32`, rounded as before, so that their kernels get the schedules of `F32`. It doubles
//! their memory, which suits targets that have plenty.

use crate::uses::{reductions_in, replace_nodes};
use kilnc_ir::{
    Builder, Compute, Elem, Expr, ExprKind, Index, Local, Node, NodeKind, Program, Rewriter, Tensor, Update,
    Value, Var,
};
use std::collections::HashMap;

pub fn hold_halves_in_floats(program: &mut Program) {
    let mut twins = Twins::default();
    replace_nodes(&mut program.nodes, &mut |node| twins.replacement(node));
}

fn is_half(elem: Elem) -> bool {
    matches!(elem, Elem::F16 | Elem::BF16)
}

/// The `F32` tensor that has the values of each narrow one.
#[derive(Default)]
struct Twins(HashMap<Value, Value>);

impl Twins {
    fn replacement(&mut self, mut node: Node) -> Vec<Node> {
        let parts = Expr::all_in(node.own_exprs());
        if !parts.iter().any(|part| is_half(part.elem())) || !node.regions().is_empty() {
            return vec![node];
        }
        let mut builder = Builder::default();
        builder.set_origins(node.origins.clone());
        let staged = self.add_operands(&node, &parts, &mut builder);
        let mut rewriter = Rewriter::default();
        // Inner conversions come first, so that an outer one is built from their new forms.
        for part in parts.iter().rev() {
            if let ExprKind::Cast(half) = part.kind()
                && is_half(half.elem())
            {
                let wide = self.widened(half, &mut rewriter);
                rewriter.set_expr(part, wide);
            }
        }
        match (self.widened_kind(&node, &mut rewriter), &node.outputs[..]) {
            (Some(kind), [narrow]) => {
                let wide = Value::new(Elem::F32, narrow.shape());
                builder.push(kind, vec![wide.clone()], Vec::new());
                let axes = Var::over(narrow.shape());
                let results = vec![wide.at(&Var::indices(&axes)).cast(narrow.elem())];
                builder.push(NodeKind::Compute(Compute { axes, results }), vec![narrow.clone()], Vec::new());
                self.0.insert(narrow.clone(), wide);
            }
            _ => {
                rewriter.own_parts(&mut node);
                builder.push(node.kind, node.outputs, node.defines);
            }
        }
        // A copy belongs to this node's region.
        for value in staged.iter() {
            self.0.remove(value);
        }
        builder.into_nodes()
    }

    /// Widens the constants that the node reads, except tables that it picks from. Also copies the narrow tensors
    /// that its reductions read and that have no twin yet, and gives those tensors.
    fn add_operands(&mut self, node: &Node, parts: &[Expr], builder: &mut Builder) -> Vec<Value> {
        for (value, at) in parts.iter().filter_map(Expr::as_load) {
            if let Some(data) = value.data()
                && is_half(value.elem())
                && !at.iter().any(Index::reads_data)
            {
                let floats = || Tensor::new(Elem::F32, data.shape(), data.iter()).derived_from(data);
                self.0.entry(value.clone()).or_insert_with(|| Value::constant(floats()));
            }
        }
        let reductions =
            node.as_compute().into_iter().flat_map(|compute| &compute.results).flat_map(reductions_in);
        let terms =
            Expr::all_in(reductions.flat_map(|reduction| reduction.accumulators).map(|total| total.next));
        let mut staged = Vec::new();
        for (value, _) in terms.iter().filter_map(Expr::as_load) {
            if is_half(value.elem()) && value.data().is_none() && !self.0.contains_key(value) {
                self.0.insert(value.clone(), builder.map(value, |half| half.widened()));
                staged.push(value.clone());
            }
        }
        staged
    }

    /// The node with a result in `F32`, if it has one narrow result and does not build on an older one.
    fn widened_kind(&self, node: &Node, rewriter: &mut Rewriter) -> Option<NodeKind> {
        let [output] = &node.outputs[..] else { return None };
        if !is_half(output.elem()) {
            return None;
        }
        match &node.kind {
            NodeKind::Compute(Compute { axes, results }) if self.is_wide(&results[0]) => {
                let results = vec![self.widened(&results[0], rewriter)];
                Some(NodeKind::Compute(Compute { axes: axes.clone(), results }))
            }
            NodeKind::Update(Update { base: None, writes })
                if writes.iter().all(|write| self.is_wide(&write.value)) =>
            {
                let mut writes = writes.clone();
                for write in &mut writes {
                    let extents = write.axes.iter().map(Var::extent);
                    let reads_data = extents.chain(&write.subscripts).any(Index::reads_data);
                    if !write.guard.is(1.0) || write.is_combining() || reads_data {
                        return None;
                    }
                    write.current = Local::new(Elem::F32);
                    write.value = self.widened(&write.value, rewriter);
                }
                Some(NodeKind::Update(Update { base: None, writes }))
            }
            _ => None,
        }
    }

    /// Whether to compute the expression in `F32`. What only moves narrow tensors, as onto the end of a cache,
    /// is quicker narrow.
    fn is_wide(&self, half: &Expr) -> bool {
        match half.kind() {
            ExprKind::Load(value, _) => value.data().is_some() || self.0.contains_key(value),
            ExprKind::Select(_, a, b) => self.is_wide(a) && self.is_wide(b),
            _ => true,
        }
    }

    fn widened(&self, half: &Expr, rewriter: &mut Rewriter) -> Expr {
        match half.kind() {
            ExprKind::Load(value, at) if self.0.contains_key(value) => {
                self.0[value].at(&rewriter.indices(at))
            }
            ExprKind::Select(condition, a, b) => {
                rewriter.expr(condition).select(self.widened(a, rewriter), self.widened(b, rewriter))
            }
            ExprKind::Cast(wide) => rounded(&rewriter.expr(wide), half.elem()),
            _ => rewriter.expr(half).widened(),
        }
    }
}

/// `x.cast(half).widened()`, in operations that have vector forms.
fn rounded(x: &Expr, half: Elem) -> Expr {
    const SIGN: i32 = i32::MIN;
    const EXPONENT: i32 = 0xFF << 23;
    let bits = x.bitcast(Elem::I32);
    if half == Elem::BF16 {
        let nearest = (&bits + 0x7FFF + ((&bits >> 16) & 1)) & !0xFFFF;
        return x.equals(x).select(nearest.bitcast(Elem::F32), x);
    }
    // Adding a power of two whose last place is that of the result rounds to it. Subnormals share 2^-14's.
    let exponent = (&bits & EXPONENT).clamped((127 - 14) << 23, (127 + 16) << 23);
    let shifter = (exponent + (13 << 23)).bitcast(Elem::F32);
    let magnitude = (x.abs() + &shifter) - shifter;
    let magnitude = magnitude.above(65504.0).select(Expr::float(Elem::F32, f64::INFINITY), &magnitude);
    (magnitude.bitcast(Elem::I32) | (bits & SIGN)).bitcast(Elem::F32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use kilnc_ir::{Port, Scalar, at, interpret, shape, sum};

    #[test]
    fn rounding_in_floats_is_that_of_the_conversion() {
        for (half, dropped) in [(Elem::F16, 13), (Elem::BF16, 16)] {
            // Every sign and exponent, on and around the ties at each position.
            let ties = (dropped - 1..23)
                .flat_map(|bit| [1u32 << bit, 3 << bit])
                .flat_map(|tie| [tie - 1, tie, tie + 1]);
            for mantissa in ties.chain([0, 0x7F_FFFF, 0x7F_EFFF, 0x7F_F000, 0x7F_8000]) {
                for leading in 0..512 {
                    let x = Expr::from(Scalar::from(f32::from_bits(leading << 23 | mantissa & 0x7F_FFFF)));
                    let [got, expected] =
                        [rounded(&x, half), x.cast(half).widened()].map(|y| y.as_const().unwrap());
                    assert!(
                        got == expected || got.to_f64().is_nan() && expected.to_f64().is_nan(),
                        "{x} as {half}"
                    );
                }
            }
        }
    }

    #[test]
    fn only_the_interface_stays_narrow() {
        let numbers =
            |shape: &[usize]| Tensor::new(Elem::F16, shape, (0..shape[0] * 9).map(|n| (n as f64).sin()));
        let x = Value::new(Elem::F16, &shape![5, 9]);
        let w = Value::constant(numbers(&[9, 9]));
        let mut builder = Builder::default();
        let mut layer = |x: &Value| {
            builder.compute(Elem::F16, x.shape(), |i| {
                sum(&shape![9], |k| at!(x[&i[0], &k[0]]) * at!(w[&k[0], &i[1]]))
            })
        };
        let hidden = layer(&x);
        let y = layer(&hidden);
        let mut program = builder.finish(Vec::new(), vec![Port::tensor("x", x)], vec![Port::tensor("y", y)]);
        let expected = interpret(&program, &[], &[numbers(&[5, 9])]).unwrap();
        hold_halves_in_floats(&mut program);
        crate::dead::remove_dead(&mut program);
        let made: Vec<Elem> = program.nodes.iter().map(|node| node.outputs[0].elem()).collect();
        assert_eq!(made, [Elem::F32, Elem::F32, Elem::F32, Elem::F16]);
        assert_eq!(interpret(&program, &[], &[numbers(&[5, 9])]), Ok(expected));
    }
}
