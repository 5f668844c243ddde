//! The remedy of an error that came without one. A flag is named only if it can change the outcome for this model.

use super::Context;
use crate::Error;
use kilnc_ir::Reason;

pub(super) fn for_malformed_node(error: Error) -> Error {
    error.remedy("correct the node, or export the model again")
}

impl Context<'_> {
    /// `remedy`, after the advice to pin the open dimensions if there are any.
    pub fn pin_or(&self, remedy: &str) -> String {
        match self.dims.is_empty() {
            true => remedy.to_owned(),
            false => format!("pin the open dimensions with --input-dim, or {remedy}"),
        }
    }

    pub(super) fn with_remedy(&self, error: Error) -> Error {
        match error.reason() {
            Some(Reason::VaryingRank) => {
                error.remedy(self.pin_or("give the value one rank in every case, as with a Reshape"))
            }
            Some(Reason::LongFormula) => {
                error.remedy(self.pin_or("give the tensor fewer axes of varying extent"))
            }
            Some(Reason::UnboundedSize) => error,
            None if error.fault().is_some() && !self.options.input_dims.is_empty() => {
                error.remedy("check the sizes given with --input-dim; if they are right, correct the node")
            }
            None if error.node().is_none() => error.remedy("correct the model, or export it again"),
            None => for_malformed_node(error),
        }
    }
}
