//! The user's op definitions, as front ends see them.

use kilnc_ir::attr::Registry;
use kilnc_ir::{Builder, MAX_EXTENT, Result, Value};
use kilnc_linalg::{Arguments, DeclaredOutput, Op, OpLibrary};
use kilnc_nn::CustomCall;
use kilnc_nn::types::{DataType, Dim, Type};

#[derive(Clone, Debug, Default)]
pub struct CustomOps {
    pub library: OpLibrary,
    pub registry: Registry,
}

impl kilnc_nn::CustomOps for CustomOps {
    fn names(&self) -> Vec<&str> {
        self.library.ops().iter().map(Op::name).collect()
    }

    fn apply(&self, builder: &mut Builder, call: CustomCall) -> Result<Vec<Value>> {
        let op = self.library.get(call.operator).expect("the node is one that the library defines");
        let outputs = call.outputs.iter().map(|output| declared(output.as_ref())).collect();
        let arguments = Arguments { inputs: call.inputs, outputs, attributes: call.attributes };
        Ok(op.instantiate(builder, &self.registry, &arguments)?)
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
