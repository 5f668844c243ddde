//! Hands nodes outside the standard domains to the user's definitions.

use super::{Context, Outputs};
use crate::data::Data;
use crate::model::{Attribute, Node};
use crate::{Error, Result};
use kilnc_ir::attr::Plain;
use kilnc_nn::CustomCall;

pub(super) fn is_custom(node: &Node) -> bool {
    !node.domain.is_empty() && !node.domain.starts_with("ai.onnx")
}

impl Context<'_> {
    /// The node has no schema: its operands and attributes are unchecked, and have no defaults.
    pub(super) fn apply_custom(&mut self) -> Result<Outputs> {
        let node = &self.current.node;
        let attributes = node.attributes.iter().map(|(name, value)| Ok((name.clone(), plain(name, value)?)));
        let call = CustomCall {
            operator: &node.op_type,
            inputs: self.inputs(0)?,
            outputs: (0..node.outputs.len()).map(|output| self.declared_output(output).cloned()).collect(),
            attributes: attributes.collect::<Result<_>>()?,
        };
        self.custom.apply(&mut self.builder, call).map(Outputs::from)
    }
}

fn plain(name: &str, attribute: &Attribute) -> Result<Plain> {
    Ok(match attribute {
        Attribute::Int(value) => (*value).into(),
        Attribute::Float(value) => (*value).into(),
        Attribute::String(text) => String::from_utf8_lossy(text).into_owned().into(),
        Attribute::Ints(values) => values.clone().into(),
        Attribute::Floats(values) => values.clone().into(),
        Attribute::Tensor(Data::Tensor(tensor)) if tensor.elem().is_int() && tensor.shape().len() == 1 => {
            tensor.iter().map(|value| value.to_int()).collect::<Vec<_>>().into()
        }
        other => {
            let cause =
                format!("attribute '{name}' holds {}, which no attribute of an op takes", other.kind());
            return Err(Error::new(cause).remedy("give integers, a number, or a function's name"));
        }
    })
}
