//! Nodes on float16 data. As in LiteRT, each computes in float32 and rounds its results.

use crate::context::Context;
use crate::operand::Operand;
use kilnc_ir::{Elem, Value};

/// The operators that take their operands in the stored type: they only move elements, or convert them.
const KEEP_THEIR_TYPES: &str = "ASSIGN_VARIABLE BATCH_TO_SPACE_ND BITCAST BROADCAST_TO CAST DENSIFY DEPTH_TO_SPACE \
    DEQUANTIZE DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP EXPAND_DIMS FILL GATHER GATHER_ND IF MIRROR_PAD PACK \
    READ_VARIABLE RESHAPE REVERSE_V2 SHAPE SLICE SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STABLEHLO_CASE \
    STABLEHLO_COMPOSITE STABLEHLO_REDUCE_WINDOW STABLEHLO_SCATTER STABLEHLO_WHILE REDUCE_WINDOW STRIDED_SLICE TILE \
    TRANSPOSE UNPACK WHILE";

/// The operators whose kernels limit a result to the finite numbers of its type.
const SATURATE: [&str; 4] = ["ADD", "DIV", "MUL", "SUB"];
const GREATEST_HALF: f64 = 65504.0;

impl<'a> Context<'a> {
    fn computes_in_floats(&self) -> bool {
        let node = self.node();
        !node.is_custom && KEEP_THEIR_TYPES.split_whitespace().all(|name| name != node.operator)
    }

    /// An input of the node, in the type that its lowering computes with.
    pub fn widened(&mut self, input: Operand<'a>) -> Operand<'a> {
        if input.elem() != Elem::F16 || input.declared.is_variable || !self.computes_in_floats() {
            return input;
        }
        // Layers on float32 data take float16 weights as they are.
        if input.data().is_some() && self.output(0).is_ok_and(|output| output.elem == Elem::F32) {
            return input;
        }
        Operand { value: self.map(&input, |x| x.cast(Elem::F32)), ..input }
    }

    /// A result of the node, rounded if the file declares it as `declared`.
    pub fn narrowed(&mut self, result: Value, declared: Elem) -> Value {
        if declared != Elem::F16 || result.elem() != Elem::F32 {
            return result;
        }
        let saturates = SATURATE.contains(&self.node().operator.as_str());
        self.map(&result, |x| {
            if saturates { x.clamped(-GREATEST_HALF, GREATEST_HALF) } else { x }.cast(Elem::F16)
        })
    }
}
