//! Types, as a model declares them.

use crate::{Result, bail};
use kilnc_ir::Elem;
use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DataType {
    Elem(Elem),
    String,
}

impl DataType {
    /// The type of numbers; strings are refused.
    pub fn elem(self) -> Result<Elem> {
        match self {
            DataType::Elem(elem) => Ok(elem),
            DataType::String => bail!("strings are not supported here"),
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            DataType::Elem(elem) => elem.fmt(f),
            DataType::String => f.pad("string"),
        }
    }
}

/// A declared extent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    Fixed(i64),
    /// Open, and the same wherever an input has this name.
    Named(String),
    /// Open, and tied to no other: unset, negative, or named `?` or `-1`.
    Unknown,
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dim::Fixed(extent) => extent.fmt(f),
            Dim::Named(name) => name.fmt(f),
            Dim::Unknown => "?".fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// With no `shape`, even the rank is unknown.
    Tensor {
        elem: DataType,
        shape: Option<Vec<Dim>>,
    },
    Sequence(Box<Type>),
    Optional(Box<Type>),
    Map {
        key: DataType,
        value: Box<Type>,
    },
}

impl Type {
    /// The element type and shape of the tensors inside any containers.
    pub fn innermost(&self) -> (DataType, Option<&[Dim]>) {
        match self {
            Type::Tensor { elem, shape } => (*elem, shape.as_deref()),
            Type::Sequence(inner) | Type::Optional(inner) | Type::Map { value: inner, .. } => {
                inner.innermost()
            }
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Tensor { elem, shape: None } => write!(f, "{elem}[...]"),
            Type::Tensor { elem, shape: Some(shape) } => write!(f, "{elem}{}", list(shape)),
            Type::Sequence(inner) => write!(f, "sequence({inner})"),
            Type::Optional(inner) => write!(f, "optional({inner})"),
            Type::Map { key, value } => write!(f, "map({key}, {value})"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct ValueInfo {
    pub name: String,
    pub declared: Option<Type>,
}

impl ValueInfo {
    /// Opens the axes of a tensor that pass a test of their names, which are `NAME:AXIS`.
    pub fn open_axes(&mut self, is_open: impl Fn(&str) -> bool) {
        let Some(Type::Tensor { shape: Some(dims), .. }) = &mut self.declared else { return };
        for (axis, dim) in dims.iter_mut().enumerate() {
            if is_open(&format!("{}:{axis}", self.name)) {
                *dim = Dim::Unknown;
            }
        }
    }
}

/// `[a, b, c]`, for shapes in messages.
pub fn list<T: fmt::Display>(items: &[T]) -> String {
    format!("[{}]", items.iter().map(T::to_string).collect::<Vec<_>>().join(", "))
}
