//! Pairs of scalar operations that a target has one instruction for, and that C compilers do not join reliably.
//!
//! A target asks for one by giving a body for its helper.

use super::function::FunctionPrinter;
use crate::lir::{Op, OpKind};
use kilnc_ir::{BinaryOp, Elem};

/// The helpers that clamp to the range of a type.
const SATURATIONS: [(&str, i64, i64); 3] =
    [("saturate_i8", -128, 127), ("saturate_u8", 0, 255), ("saturate_i16", -32768, 32767)];

fn operands_of(op: &Op, wanted: BinaryOp) -> Option<&[Op; 2]> {
    match &op.kind {
        OpKind::Binary(binary, pair) if *binary == wanted => Some(pair),
        _ => None,
    }
}

impl FunctionPrinter<'_> {
    pub fn idiom(&mut self, op: &Op) -> Option<String> {
        if op.lanes > 1 || op.elem != Elem::I32 {
            return None;
        }
        self.saturation(op).or_else(|| self.high_half_and_sum(op))
    }

    /// A clamp whose upper bound is that of a type. A rectifier may have raised the lower one.
    fn saturation(&mut self, op: &Op) -> Option<String> {
        let [raised, high] = operands_of(op, BinaryOp::Min)?;
        let [value, low] = operands_of(raised, BinaryOp::Max)?;
        let least = low.as_const()?.to_i64();
        let most = high.as_const()?.to_i64();
        let &(name, lowest, highest) = SATURATIONS.iter().find(|(_, _, highest)| *highest == most)?;
        if !self.helpers.has_own_body(name) || !(lowest..=highest).contains(&least) {
            return None;
        }
        let saturate = self.helpers.function(name, "int32_t", "int32_t a", "");
        let saturated = format!("{saturate}({})", self.op(value));
        if least == lowest {
            return Some(saturated);
        }
        let operands = [saturated, self.op(low)];
        Some(self.helpers.binary(BinaryOp::Max, Elem::I32, operands, low.as_const()))
    }

    fn high_half_and_sum(&mut self, op: &Op) -> Option<String> {
        let [product, addend] = operands_of(op, BinaryOp::Add)?;
        let [a, b] = operands_of(product, BinaryOp::MulHigh)?;
        if !self.helpers.has_own_body("mulhigh_add") {
            return None;
        }
        let helper = self.helpers.function("mulhigh_add", "int32_t", "int32_t a, int32_t b, int32_t c", "");
        Some(format!("{helper}({}, {}, {})", self.op(a), self.op(b), self.op(addend)))
    }
}
