//! Which constants of a node training can change, for `--replaceable-weights`.

use super::{Context, Operand};
use crate::model::Node;
use kilnc_ir::{Elem, Error, Result, Tensor, Value};

/// A node on no more elements than this, all of them known, computes a shape or a setting.
const LONGEST_SETTING: usize = 32;

/// Whether a float input is a setting of the operator, as an attribute would be.
fn is_setting(node: &Node, position: usize) -> bool {
    match node.op_type.as_str() {
        "Range" | "OneHot" | "NonMaxSuppression" | "MelWeightMatrix" => true,
        "Resize" | "Upsample" | "Pow" | "Dropout" | "Pad" => position > 0,
        _ => false,
    }
}

fn has_weights_in_attributes(node: &Node) -> bool {
    let beginnings = ["TreeEnsemble", "SVM", "LinearClassifier", "LinearRegressor", "Scaler", "Imputer"];
    beginnings.iter().any(|beginning| node.op_type.starts_with(beginning))
}

fn takes_quantized_values(node: &Node) -> bool {
    let name = &node.op_type;
    name.starts_with("QLinear") || name == "QGemm" || name.ends_with("uantizeLinear")
}

/// The positions of the weights and of their zero point.
fn weights_and_zero_point(node: &Node) -> Option<(usize, usize)> {
    match node.op_type.as_str() {
        "QuantizeLinear" | "DequantizeLinear" => Some((0, 2)),
        "QLinearConv" | "QLinearMatMul" | "QGemm" => Some((3, 5)),
        "ConvInteger" | "MatMulInteger" | "DynamicQuantizeMatMul" => Some((1, 3)),
        "MatMulIntegerToFloat" => Some((1, 5)),
        _ => None,
    }
}

/// Whether each zero point lies in the middle of its type.
fn is_symmetric(zero_points: &Tensor) -> bool {
    let middle = zero_points.elem().int_range().map_or(0, |(least, most)| (least + most + 1) / 2);
    zero_points.iter().all(|zero| zero.to_f64() == middle as f64)
}

fn is_small_and_known(value: &Value) -> bool {
    let is_small = value.count().as_usize().is_some_and(|count| count <= LONGEST_SETTING);
    is_small && value.elements().into_iter().flatten().all(|element| element.as_load().is_none())
}

impl Context<'_> {
    /// Marks the constants among a node's inputs that are weights, scales or zero points.
    pub(super) fn mark_replaceable(&self, node: &Node, inputs: &mut [Option<Operand>]) -> Result<()> {
        if has_weights_in_attributes(node) {
            return Err(Error::new(
                "the trained numbers of this node are attributes, which are part of the code",
            )
            .remedy("leave out --replaceable-weights"));
        }
        let tensor_at = |position: usize| inputs.get(position)?.as_ref()?.tensor().ok();
        let is_quantized = takes_quantized_values(node);
        let computes_setting =
            !is_quantized && (0..inputs.len()).filter_map(tensor_at).all(is_small_and_known);
        // The nodes of a function mark their own inputs.
        if computes_setting || self.model.function(node).is_some() {
            return Ok(());
        }
        // Symmetric weights need less arithmetic, so that they are symmetric is part of the structure.
        let mut fixed_zero_point = None;
        if let Some((weights, zero_point)) = weights_and_zero_point(node)
            && tensor_at(weights).is_some_and(|weights| self.is_constant(weights))
            && tensor_at(zero_point).and_then(Value::data).is_some_and(is_symmetric)
        {
            fixed_zero_point = Some(zero_point);
        }
        for (position, input) in inputs.iter_mut().enumerate() {
            let Some(Operand::Tensor(value)) = input else { continue };
            let is_trained = match value.elem() {
                Elem::Bool => false,
                Elem::I32 => is_quantized,
                elem if elem.is_float() => !is_setting(node, position),
                elem => elem.bits() <= 16,
            };
            if is_trained && fixed_zero_point != Some(position) {
                *value = value.to_replaceable();
            }
        }
        Ok(())
    }
}
