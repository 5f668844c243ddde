//! What passes and schedules both know of an instruction that sums products of narrow integers.

use crate::{Elem, Tensor};

#[derive(Clone, Copy, Debug)]
pub struct DotTypes {
    /// The types that the variable factor may have.
    pub operands: &'static [Elem],
    pub weights: &'static [Elem],
    /// The type that the products are added up in.
    pub sum: Elem,
    /// The magnitude up to which no step saturates.
    pub largest_weight: f64,
    /// Products that one instruction adds to one sum.
    pub depth: usize,
}

impl DotTypes {
    /// For signed bytes of any value.
    pub const fn new(operands: &'static [Elem], depth: usize) -> DotTypes {
        DotTypes { operands, weights: &[Elem::I8], sum: Elem::I32, largest_weight: f64::INFINITY, depth }
    }

    pub fn is_exact_for(&self, weights: &Tensor) -> bool {
        self.weights.contains(&weights.elem())
            && (self.largest_weight.is_infinite() || weights.magnitudes().1 <= self.largest_weight)
    }
}
