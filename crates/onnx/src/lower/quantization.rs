//! Which values are quantised, as the nodes that read or write them say.

use super::{Context, Operand};
use crate::model::Node;
use kilnc_ir::{OriginKind, Quantization};

pub(super) fn kind(node: &Node) -> OriginKind {
    match node.op_type.as_str() {
        "QuantizeLinear" | "DequantizeLinear" | "DynamicQuantizeLinear" => OriginKind::Conversion,
        name if name.starts_with("QLinear") => OriginKind::Quantized,
        _ => OriginKind::Plain,
    }
}

/// The inputs that have their scale and zero point in the next two, and the input that is the output's scale.
fn layout(node: &Node) -> (Vec<usize>, Option<usize>) {
    match node.op_type.as_str() {
        "DequantizeLinear" => (vec![0], None),
        "QuantizeLinear" => (vec![], Some(1)),
        "QLinearConv" | "QLinearMatMul" | "QLinearAdd" | "QLinearMul" => (vec![0, 3], Some(6)),
        "QGemm" => (vec![0, 3], Some(7)),
        "QLinearWhere" => (vec![1, 4], Some(7)),
        "QLinearConcat" => ((2..node.inputs.len()).step_by(3).collect(), Some(0)),
        name if name.starts_with("QLinear") => (vec![0], Some(3)),
        _ => (vec![], None),
    }
}

impl Context<'_> {
    pub(super) fn mark_quantized(&mut self, outputs: &[Operand]) {
        let input = |n: usize| self.current.inputs.get(n)?.as_ref()?.tensor().ok();
        let scalar = |n: usize| Some(self.evaluate(input(n).filter(|value| value.count().is(1))?)?.get(0));
        let parameters = |scale: usize| {
            let zero_point = if self.has_input(scale + 1) { scalar(scale + 1)?.to_i64() } else { 0 };
            Some(Quantization { scale: scalar(scale)?.to_f64() as f32, zero_point })
        };
        let (read, written) = layout(self.node());
        let read = read.into_iter().filter_map(|n| Some((input(n)?.clone(), parameters(n + 1)?)));
        let written =
            written.and_then(|scale| Some((outputs.first()?.tensor().ok()?.clone(), parameters(scale)?)));
        for (value, quantization) in Vec::from_iter(read.chain(written)) {
            self.quantized.mark(&value, quantization);
        }
    }
}
