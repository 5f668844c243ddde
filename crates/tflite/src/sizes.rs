//! Extents that are computed from the inputs, as when the size of a `SLICE` is.
//!
//! A file stores a placeholder for such an extent, and marks the axis as open in the tensor's `shape_signature`.

use crate::context::Context;
use crate::model::Declaration;
use kilnc_ir::{Error, Index, Result, Value};
use kilnc_nn::Checks;

impl Declaration {
    /// Whether the stored shape is more than a placeholder on every axis.
    pub fn has_fixed_shape(&self) -> bool {
        self.open_axes.is_empty()
    }

    /// The refusal of this tensor where its shape must be known when compiling.
    pub fn size_is_computed(&self) -> Error {
        Error::new(format!("the shape of '{}' depends on the inputs, and must be fixed here", self.name))
            .remedy("convert the model with a constant size for each slice, or export it to ONNX")
    }
}

impl Context<'_> {
    /// The value, with the stored extent for each computed one that the file says is fixed. That is checked.
    pub fn with_fixed_extents(&mut self, value: Value, declared: &Declaration) -> Result<Value> {
        if value.static_shape().is_some() || value.rank() != declared.shape.len() {
            return Ok(value);
        }
        let mut shape = value.shape().to_vec();
        for (axis, extent) in shape.iter_mut().enumerate() {
            if extent.as_const().is_none() && !declared.open_axes.contains(&axis) {
                let stored = Index::from(declared.shape[axis]);
                self.same_extent(extent, &stored, "the computed and the stored extent")?;
                *extent = stored;
            }
        }
        if shape == value.shape() {
            return Ok(value);
        }
        Ok(self.compute(value.elem(), &shape, |at| value.at(at)))
    }

    /// The output's stored shape, where input `n` gives the shape only at run time. The two are compared then.
    pub fn stored_shape_matching(&mut self, n: usize) -> Result<Vec<Index>> {
        let stored = self.output(0)?.extents();
        let asked = self.indices(n, stored.len())?;
        for (asked, stored) in asked.iter().zip(&stored) {
            let agrees = asked.equals(stored).or(asked.equals(-1));
            self.check(agrees, kilnc_ir::Status::ShapeMismatch, || {
                format!("input {n} asks for the extent {asked}, and the output has {stored}")
            })?;
        }
        Ok(stored)
    }
}
