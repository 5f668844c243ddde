//! Calls of the user's own C functions.

use crate::{Builder, Elem, Expr, Index, KernelBuilder, Status, Stmt, Value};

/// The function must depend on its arguments alone, and touch nothing else.
#[derive(Clone)]
pub struct ExternalCall {
    pub function: String,
    /// Each with the name of its parameter.
    pub arguments: Vec<(String, ExternalArgument)>,
    /// Receives what the function returns, as an `I32`.
    pub result: (Value, Index),
}

/// A vector of the kernel's own, from an element on. A scalar is read from there, and passed by value.
#[derive(Clone)]
pub struct ExternalArgument {
    pub vector: Value,
    pub start: Index,
    pub passing: Passing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    Value,
    Read,
    Written,
}

/// What a front end passes. Tensors reach the function dense and row-major, with the given element type.
pub enum ExternalOperand {
    Scalar(Expr),
    Input(Elem, Value),
    Output(Elem, Vec<Index>),
    Scratch(Elem, Vec<Index>),
}

impl ExternalCall {
    pub fn vectors(&self) -> impl Iterator<Item = &Value> {
        self.arguments.iter().map(|(_, argument)| &argument.vector).chain([&self.result.0])
    }
}

impl Builder {
    /// Gives the outputs. A result other than 0 is a fault.
    pub fn call_external(&mut self, function: &str, operands: Vec<(String, ExternalOperand)>) -> Vec<Value> {
        let mut outputs = Vec::new();
        self.kernel(|kernel| {
            let mut arguments = Vec::new();
            for (name, operand) in operands {
                let (vector, passing) = vector_for(kernel, &operand);
                if let ExternalOperand::Output(_, shape) = operand {
                    outputs.push((vector.clone(), shape));
                }
                arguments.push((name, ExternalArgument { vector, start: 0.into(), passing }));
            }
            let result = kernel.scratch(Elem::I32, &[1.into()]);
            let call =
                ExternalCall { function: function.into(), arguments, result: (result.clone(), 0.into()) };
            kernel.push(Stmt::External(call));
            kernel.require(result.at_flat(0).equals(0), Status::InvalidValue);
        });
        let shaped = |(vector, shape): &(Value, Vec<Index>)| {
            self.compute(vector.elem(), shape, |at| vector.at(&[Index::flatten(at, shape)]))
        };
        outputs.iter().map(shaped).collect()
    }
}

/// Vectors have no layout for a pass to change. The copy keeps an input an ordinary operand, which passes may
/// move or fuse.
fn vector_for(kernel: &mut KernelBuilder, operand: &ExternalOperand) -> (Value, Passing) {
    let room = |shape: &[Index]| [Index::product(shape).greatest(1)];
    match operand {
        ExternalOperand::Scalar(value) => {
            let cell = kernel.scratch(value.elem(), &room(&[]));
            kernel.store(&cell, &[0.into()], value);
            (cell, Passing::Value)
        }
        ExternalOperand::Input(elem, tensor) => {
            let copy = kernel.scratch(*elem, &room(tensor.shape()));
            let shape = tensor.shape();
            kernel.repeat_over(shape, |kernel, at| {
                kernel.store(&copy, &[Index::flatten(at, shape)], tensor.at(at))
            });
            (copy, Passing::Read)
        }
        ExternalOperand::Output(elem, shape) => (kernel.output(*elem, &room(shape)), Passing::Written),
        ExternalOperand::Scratch(elem, shape) => (kernel.scratch(*elem, &room(shape)), Passing::Written),
    }
}
