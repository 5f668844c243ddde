//! What an ONNX value is while it is lowered: one or more plain tensors.

use super::{Sequence, StringTensor};
use crate::data::Data;
use crate::types::{DataType, list};
use crate::{Result, bail};
use kilnc_ir::{Elem, Expr, Index, Labels, Value};
use std::fmt;

#[derive(Clone)]
pub enum Operand {
    Tensor(Value),
    Strings(StringTensor),
    Sequence(Sequence),
    Optional(Optional),
    /// A sequence of maps with the same keys, as ZipMap gives: a row for each map, a column for each label.
    Maps {
        values: Value,
        labels: Labels,
    },
    /// An input of the model, as the tensor `[1, columns]` that its reader makes of it.
    Map {
        key: DataType,
        row: Box<Operand>,
    },
}

#[derive(Clone)]
pub struct Optional {
    pub present: Expr,
    pub elem: DataType,
    /// A tensor or a sequence, which means nothing unless it is present. `None` is a tensor that never is.
    pub payload: Option<Box<Operand>>,
}

/// What a lowering gives, in the order of the node's outputs. Further ones are dropped.
pub struct Outputs(pub Vec<Operand>);

impl Operand {
    pub fn constant(data: &Data) -> Result<Operand> {
        match data {
            Data::Tensor(tensor) => Ok(Value::constant(tensor.clone()).into()),
            Data::Strings(strings) => Ok(StringTensor::constant(&strings.shape, &strings.values)?.into()),
            _ => bail!("a constant must be a tensor"),
        }
    }

    /// The element type of the tensors inside any containers.
    pub fn data_type(&self) -> DataType {
        match self {
            Operand::Tensor(value) | Operand::Maps { values: value, .. } => DataType::Elem(value.elem()),
            Operand::Strings(_) => DataType::String,
            Operand::Sequence(sequence) => sequence.elem(),
            Operand::Optional(optional) => optional.elem,
            Operand::Map { row, .. } => row.data_type(),
        }
    }

    /// The shape of a tensor of numbers or strings.
    pub fn shape(&self) -> Result<&[Index]> {
        match self {
            Operand::Tensor(value) => Ok(value.shape()),
            Operand::Strings(strings) => Ok(strings.shape()),
            other => bail!("a tensor is needed, not {other}"),
        }
    }

    pub fn tensor(&self) -> Result<&Value> {
        match self {
            Operand::Tensor(value) => Ok(value),
            other => bail!("a tensor of numbers is needed, not {other}"),
        }
    }

    /// The type as the schemas spell it.
    pub(super) fn schema_type(&self) -> String {
        match self {
            Operand::Tensor(_) | Operand::Strings(_) => self.data_type().to_string(),
            Operand::Sequence(_) => format!("seq:{}", self.data_type()),
            Operand::Optional(Optional { payload: Some(payload), .. }) => {
                format!("optional:{}", payload.schema_type())
            }
            Operand::Optional(_) => format!("optional:{}", self.data_type()),
            Operand::Map { key, row } => format!("map:{key}:{}", row.data_type()),
            Operand::Maps { values, labels } => format!("seq:map:{}:{}", key_type(labels), values.elem()),
        }
    }

    /// The plain tensors that hold its elements.
    pub fn storage(&self) -> Vec<&Value> {
        match self {
            Operand::Tensor(value) | Operand::Maps { values: value, .. } => vec![value],
            Operand::Strings(strings) => vec![&strings.bytes, &strings.lengths],
            Operand::Sequence(Sequence::Stored(stored)) => stored.slots.storage(),
            Operand::Optional(Optional { payload: Some(inner), .. }) | Operand::Map { row: inner, .. } => {
                inner.storage()
            }
            // A list's tensors are operands in their own right.
            Operand::Sequence(_) | Operand::Optional(_) => Vec::new(),
        }
    }
}

fn key_type(labels: &Labels) -> DataType {
    if matches!(labels, Labels::Ints(_)) { DataType::Elem(Elem::I64) } else { DataType::String }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Operand::Tensor(value) => write!(f, "{}{}", value.elem(), list(value.shape())),
            Operand::Strings(strings) => write!(f, "string{}", list(strings.shape())),
            Operand::Sequence(sequence) => write!(f, "sequence({})", sequence.elem()),
            Operand::Optional(Optional { payload: Some(payload), .. }) => write!(f, "optional({payload})"),
            Operand::Optional(optional) => write!(f, "optional({})", optional.elem),
            Operand::Map { key, row } => write!(f, "map({key}, {})", row.data_type()),
            Operand::Maps { values, labels } => {
                write!(f, "sequence(map({}, {}))", key_type(labels), values.elem())
            }
        }
    }
}

impl From<Value> for Operand {
    fn from(value: Value) -> Operand {
        Operand::Tensor(value)
    }
}

impl From<StringTensor> for Operand {
    fn from(strings: StringTensor) -> Operand {
        Operand::Strings(strings)
    }
}

impl<T: Into<Operand>> From<T> for Outputs {
    fn from(only: T) -> Outputs {
        Outputs(vec![only.into()])
    }
}

impl<T: Into<Operand>> From<Vec<T>> for Outputs {
    fn from(all: Vec<T>) -> Outputs {
        Outputs(all.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Operand>, const N: usize> From<[T; N]> for Outputs {
    fn from(all: [T; N]) -> Outputs {
        Vec::from(all).into()
    }
}
