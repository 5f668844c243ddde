//! Narrow integers with a scale and a zero point for each block.

use kilnc_ir::{Elem, Expr, Index, Tensor, Value};

/// [`BlockWeights::element`] has the form that the pass `integers` and the microkernel `grouped_dot` look for.
pub struct BlockWeights {
    pub codes: Value,
    /// With an element for each block. An axis of extent 1 repeats.
    pub scales: Value,
    /// Like the scales, or one number for all.
    pub zeros: Value,
}

impl BlockWeights {
    /// The same weights with unsigned codes of four bits, if theirs are narrower than a byte, signed and constant.
    /// The dot instructions for blocks take no others.
    pub fn with_unsigned_codes(self) -> BlockWeights {
        let (Some(codes), Some(zeros)) = (self.codes.data(), self.zeros.data()) else { return self };
        if !matches!(codes.elem(), Elem::I2 | Elem::I4) {
            return self;
        }
        // Flipping the sign bit adds its value.
        let sign = 1u8 << (codes.elem().bits() - 1);
        let shifted = Vec::from_iter(codes.bytes().iter().map(|code| (code ^ sign) & (2 * sign - 1)));
        let codes = Tensor::from_bytes(Elem::U4, codes.shape().to_vec(), shifted)
            .expect("each code has a byte")
            .derived_from(codes);
        let zeros =
            Tensor::new(Elem::F32, zeros.shape(), zeros.iter().map(|zero| zero.to_f64() + f64::from(sign)))
                .derived_from(zeros);
        BlockWeights { codes: Value::constant(codes), scales: self.scales, zeros: Value::constant(zeros) }
    }

    /// The real value of one weight, which lies in the block at `block`.
    pub fn element(&self, at: &[Index], block: &[Index]) -> Expr {
        (self.codes.at(at).cast(Elem::F32) - self.zeros.at_broadcast(block).cast(Elem::F32))
            * self.scales.at(block)
    }
}
