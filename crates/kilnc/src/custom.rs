//! Binds ONNX nodes outside the standard domains to the user's op definitions.

use kilnc_ir::MAX_EXTENT;
use kilnc_ir::attr::{Plain, Registry};
use kilnc_linalg::{Arguments, DeclaredOutput, OpLibrary};
use kilnc_onnx::data::Data;
use kilnc_onnx::lower::{Context, Extension, Outputs};
use kilnc_onnx::model::{Attribute, Node};
use kilnc_onnx::types::{DataType, Dim, Type};
use kilnc_onnx::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct CustomOps {
    pub library: OpLibrary,
    pub registry: Registry,
}

impl Extension for CustomOps {
    fn defines(&self, node: &Node) -> bool {
        !node.domain.is_empty()
            && !node.domain.starts_with("ai.onnx")
            && self.library.get(&node.op_type).is_some()
    }

    fn lower(&self, cx: &mut Context) -> Result<Outputs> {
        let node = cx.node();
        let op = self.library.get(&node.op_type).expect("the node is one that the library defines");
        let attributes = node.attributes.iter().map(|(name, value)| Ok((name.clone(), plain(name, value)?)));
        let arguments = Arguments {
            inputs: cx.inputs(0)?,
            outputs: (0..node.outputs.len()).map(|output| declared(cx.declared_output(output))).collect(),
            attributes: attributes.collect::<Result<_>>()?,
        };
        op.instantiate(cx, &self.registry, &arguments).map(Outputs::from).map_err(|error| {
            // The first line is the message; the rest shows the place in the definition.
            let shown = error.to_string();
            let mut lines = shown.lines();
            let cause = Error::new(lines.next().unwrap_or_default());
            lines.fold(cause, Error::note)
        })
    }
}

fn declared(ty: Option<&Type>) -> DeclaredOutput {
    let Some(Type::Tensor { elem: DataType::Elem(elem), shape }) = ty else {
        return DeclaredOutput::default();
    };
    let extent =
        |dim: &Dim| if let Dim::Fixed(size) = dim { Some((*size).min(MAX_EXTENT + 1).into()) } else { None };
    let shape = shape.as_ref().map(|shape| shape.iter().map(extent).collect());
    DeclaredOutput { elem: Some(*elem), shape, initial: None }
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
