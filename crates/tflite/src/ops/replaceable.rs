//! Quantised arithmetic whose scales and zero points can be replaced, and the operators that have it.

use super::prelude::*;
use crate::fixed_point::{Channel, Rescaling, requantized, steps_by_tables};

/// They take every number of a quantised node from the weight file.
const WITH_TABLES: &str = "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE FULLY_CONNECTED \
    MAX_POOL_2D MEAN MUL PAD PADV2 QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SOFTMAX SPACE_TO_BATCH_ND SUB SUM \
    TRANSPOSE_CONV";
/// So do these on bytes, where they are one table.
const ON_BYTES: &str = "ABS COS ELU EXP GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC SIN SQUARE TANH";
/// They pass stored values on, and read no scale.
const WITHOUT_SCALES: &str = "ARG_MAX ARG_MIN BATCH_TO_SPACE_ND BROADCAST_TO DEPTH_TO_SPACE EXPAND_DIMS GATHER \
    GATHER_ND MAXIMUM MINIMUM MIRROR_PAD PACK REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR \
    REVERSE_V2 SHAPE SLICE SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK";

/// Refuses a quantised node whose scales would be part of the code.
pub fn check_is_replaceable(cx: &Context) -> Result<()> {
    let is_listed = |list: &str| list.split_whitespace().any(|name| name == cx.node().operator);
    let is_on_bytes = is_listed(ON_BYTES) && cx.output(0)?.elem.bits() == 8;
    if is_listed(WITH_TABLES) || is_listed(WITHOUT_SCALES) || is_on_bytes {
        return Ok(());
    }
    Err(scales_are_fixed())
}

pub fn scales_are_fixed() -> Error {
    Error::new("the scales of this quantised node would be part of the code, so they cannot be replaceable")
        .remedy("leave out --replaceable-weights, or keep this node in floats")
}

/// Where a node's results go: a quantised output, by way of an activation.
#[derive(Clone, Copy)]
pub struct Destination {
    pub affine: Affine,
    pub activation: Activation,
    pub numbers: Numbers,
}

impl Destination {
    pub fn new(cx: &Context, affine: Affine, activation: Activation) -> Destination {
        Destination { affine, activation, numbers: cx.flags.numbers }
    }

    pub fn limits(&self) -> Limits {
        self.activation.limits(self.affine)
    }

    /// Brings a stored value within the activation's limits. Those of the type are no numbers that training changes.
    pub fn clamped(&self, stored: Expr) -> Expr {
        let limit = |value: i32, is_own: bool| {
            let numbers = if is_own { self.numbers } else { Numbers::InCode };
            numbers.int(stored.elem(), value.into())
        };
        let (low, high) = self.limits();
        stored.clamped(limit(low, self.activation.has_floor()), limit(high, self.activation.has_ceiling()))
    }

    /// The stored value of a number of steps from the zero point, in the type of those.
    pub fn stored(&self, steps: Expr) -> Expr {
        let zero = self.numbers.int(Elem::I32, self.affine.zero.into()).cast(steps.elem());
        if !self.numbers.are_replaceable() || !self.activation.drops_negatives() {
            return self.clamped(steps + zero);
        }
        // A comparison with 0 is quicker than one with the zero point.
        let above_floor = Destination { activation: self.activation.without_floor(), ..*self };
        above_floor.clamped(steps.greatest(0) + zero)
    }

    /// The stored value of `(sum + bias) * multiplier` for a sum of products with weights, as an `I32`.
    pub fn requantized(&self, sum: &Expr, channel: &Index, channels: &[Channel]) -> Expr {
        self.by_channels(sum, channel, channels, true)
    }

    /// The same for any other value, with one multiplier and no bias.
    pub fn rescaled(&self, x: &Expr, range: (i64, i64), multiplier: Multiplier) -> Expr {
        self.by_channels(x, &0.into(), &[Channel { multiplier, bias: 0, range }], false)
    }

    fn by_channels(&self, x: &Expr, channel: &Index, channels: &[Channel], follows_weights: bool) -> Expr {
        let zero = self.affine.zero;
        if !self.numbers.are_replaceable() {
            return requantized(x, channel, channels, zero, self.limits());
        }
        let rescaling = Rescaling { drops_negatives: self.activation.drops_negatives(), follows_weights };
        self.stored(steps_by_tables(x, channel, channels, zero, self.limits(), rescaling))
    }
}
