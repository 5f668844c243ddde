//! Typed attributes in MLIR's syntax, and the registry of builders that make them from plain values.
//!
//! What [`Attribute`] prints, MLIR parses; what MLIR prints for it, `str::parse` reads back to an equal
//! attribute.

mod parse;
mod registry;
mod types;

pub use registry::{Plain, Registry};
pub use types::{Signedness, Type};

use crate::{Elem, Scalar};
use std::fmt;

/// A value that does not suit its kind, or text that is no attribute.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AttrError(String);

impl AttrError {
    pub fn new(message: impl Into<String>) -> AttrError {
        AttrError(message.into())
    }
}

/// A compile-time constant with a type.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attribute {
    Bool(bool),
    /// A signless value is held as MLIR prints it, that is as signed.
    Integer(i128, Type),
    F32(f32),
    F64(f64),
    String(String),
    /// The root symbol, then the nested ones.
    SymbolRef(Vec<String>),
    Array(Vec<Attribute>),
    DenseI64Array(Vec<i64>),
    Type(Type),
    /// A one-dimensional tensor of an integer or index type.
    Elements(Vec<i64>, Type),
    /// `#name<body>`, which a dialect gives its meaning.
    Dialect {
        name: String,
        body: String,
    },
}

impl Attribute {
    /// `value` as an attribute of an integer or index type, if it fits. As in MLIR, a signless type takes
    /// both the signed and the unsigned range.
    pub fn integer(value: i128, ty: Type) -> Result<Attribute, AttrError> {
        let (bits, signedness) = match ty {
            Type::Index => (64, Signedness::Signed),
            Type::Integer(bits @ 1..=64, signedness) => (bits, signedness),
            _ => return Err(AttrError(format!("{ty} is not an integer type of at most 64 bits"))),
        };
        let half = 1i128 << (bits - 1);
        let (low, high) = match signedness {
            Signedness::Signed => (-half, half - 1),
            Signedness::Unsigned => (0, 2 * half - 1),
            Signedness::Signless => (-half, 2 * half - 1),
        };
        if !(low..=high).contains(&value) {
            return Err(AttrError(format!("{value} is outside the range of {ty}, {low} to {high}")));
        }
        Ok(match signedness {
            Signedness::Signless if bits == 1 => Attribute::Bool(value != 0),
            Signedness::Signless if value >= half => Attribute::Integer(value - 2 * half, ty),
            _ => Attribute::Integer(value, ty),
        })
    }

    /// The number that a bool, integer or float attribute holds, if the IR has its type.
    #[doc(hidden)]
    pub fn to_scalar(&self) -> Option<Scalar> {
        match self {
            Attribute::Bool(value) => Some((*value).into()),
            Attribute::Integer(value, ty) => Some(Scalar::from_int(ty.to_elem()?, *value)),
            Attribute::F32(value) => Some((*value).into()),
            Attribute::F64(value) => Some((*value).into()),
            _ => None,
        }
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Attribute::Bool(value) => write!(f, "{value}"),
            Attribute::Integer(value, ty) => write!(f, "{value} : {ty}"),
            Attribute::F32(value) => write!(f, "{} : f32", float_literal((*value).into())),
            Attribute::F64(value) => write!(f, "{} : f64", float_literal((*value).into())),
            Attribute::String(text) => f.write_str(&quoted(text)),
            Attribute::SymbolRef(path) => {
                let name = |name: &String| if is_bare_name(name) { name.clone() } else { quoted(name) };
                write!(f, "@{}", path.iter().map(name).collect::<Vec<_>>().join("::@"))
            }
            Attribute::Array(items) => write!(f, "[{}]", joined(items)),
            Attribute::DenseI64Array(items) if items.is_empty() => f.write_str("array<i64>"),
            Attribute::DenseI64Array(items) => write!(f, "array<i64: {}>", joined(items)),
            Attribute::Type(ty) => write!(f, "{ty}"),
            Attribute::Elements(items, ty) if items.is_empty() => write!(f, "dense<> : tensor<0x{ty}>"),
            Attribute::Elements(items, ty) => {
                write!(f, "dense<[{}]> : tensor<{}x{ty}>", joined(items), items.len())
            }
            Attribute::Dialect { name, body } => write!(f, "#{name}<{body}>"),
        }
    }
}

/// MLIR's float literals need a point. Its parser rounds to a double first, so the digits are those of
/// the exact double; infinities and NaNs are written as their bits.
fn float_literal(value: Scalar) -> String {
    let number = value.to_f64();
    if !number.is_finite() {
        return format!("0x{:X}", value.bits());
    }
    let mut digits = value.to_string();
    if value.elem() == Elem::F32 && digits.parse().map(|wide: f64| wide as f32) != Ok(number as f32) {
        digits = format!("{number:?}");
    }
    if digits.contains('.') { digits } else { digits.replacen('e', ".0e", 1) }
}

fn quoted(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'\\' => "\\\\".to_string(),
        b' '..=b'~' if byte != b'"' => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_$.".contains(c)
}

fn is_bare_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && name.chars().all(is_name_char)
}

fn joined<T: fmt::Display>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}
