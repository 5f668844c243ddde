//! The builtin MLIR types that attributes can name.

use super::AttrError;
use crate::Elem;
use std::fmt;
use std::str::FromStr;

/// How an integer type reads its highest bit. A signless one leaves that to each operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signedness {
    Signless,
    Signed,
    Unsigned,
}

/// A builtin MLIR type.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Type {
    Integer(u32, Signedness),
    Index,
    /// By its name in MLIR: `f32`, `bf16`, `f8E5M2`.
    Float(&'static str),
    /// A ranked tensor; an open extent is `None`.
    Tensor(Vec<Option<u64>>, Box<Type>),
}

const FLOATS: [(&str, Elem); 8] = [
    ("f16", Elem::F16),
    ("bf16", Elem::BF16),
    ("f32", Elem::F32),
    ("f64", Elem::F64),
    ("f8E4M3FN", Elem::F8E4M3Fn),
    ("f8E4M3FNUZ", Elem::F8E4M3Fnuz),
    ("f8E5M2", Elem::F8E5M2),
    ("f8E5M2FNUZ", Elem::F8E5M2Fnuz),
];

impl Type {
    pub const fn signless(bits: u32) -> Type {
        Type::Integer(bits, Signedness::Signless)
    }

    /// The type that MLIR's arithmetic uses for `elem`: integers are signless. LLVM 19 lacks some floats.
    #[doc(hidden)]
    pub fn from_elem(elem: Elem) -> Option<Type> {
        match elem {
            Elem::Bool => Some(Type::signless(1)),
            _ if elem.is_int() => Some(Type::signless(elem.bits())),
            _ => FLOATS.iter().find(|float| float.1 == elem).map(|float| Type::Float(float.0)),
        }
    }

    /// The IR's type for a scalar type; signless integers and indices become signed.
    #[doc(hidden)]
    pub fn to_elem(&self) -> Option<Elem> {
        use Elem::*;
        match self {
            Type::Integer(1, Signedness::Signless) => Some(Bool),
            Type::Integer(bits, Signedness::Unsigned) => {
                [U2, U4, U8, U16, U32, U64].into_iter().find(|elem| elem.bits() == *bits)
            }
            Type::Integer(bits, _) => {
                [I2, I4, I8, I16, I32, I64].into_iter().find(|elem| elem.bits() == *bits)
            }
            Type::Index => Some(I64),
            Type::Float(name) => FLOATS.iter().find(|float| float.0 == *name).map(|float| float.1),
            Type::Tensor(..) => None,
        }
    }

    fn scalar(text: &str) -> Option<Type> {
        if text == "index" {
            return Some(Type::Index);
        }
        if let Some(float) = FLOATS.iter().find(|float| float.0 == text) {
            return Some(Type::Float(float.0));
        }
        let (prefix, bits) = text.split_once('i')?;
        let signedness = match prefix {
            "" => Signedness::Signless,
            "s" => Signedness::Signed,
            "u" => Signedness::Unsigned,
            _ => return None,
        };
        // MLIR's own limit on widths.
        let bits = bits.parse().ok().filter(|&width| width < 1 << 24 && !bits.starts_with('+'))?;
        Some(Type::Integer(bits, signedness))
    }

    fn tensor(text: &str) -> Option<Type> {
        let mut rest = text.strip_prefix("tensor")?.trim_start().strip_prefix('<')?.strip_suffix('>')?.trim();
        let mut shape = Vec::new();
        while rest.starts_with(|c: char| c.is_ascii_digit() || c == '?') {
            let (extent, after) = rest.split_once('x')?;
            shape.push(match extent.trim() {
                "?" => None,
                digits => Some(digits.parse::<i64>().ok()?.unsigned_abs()),
            });
            rest = after.trim_start();
        }
        Some(Type::Tensor(shape, Box::new(Type::scalar(rest)?)))
    }
}

impl FromStr for Type {
    type Err = AttrError;

    fn from_str(text: &str) -> Result<Type, AttrError> {
        let text = text.trim();
        Type::scalar(text).or_else(|| Type::tensor(text)).ok_or_else(|| {
            AttrError(format!("`{text}` is not a type; types look like f32, i8, index or tensor<2x?xf32>"))
        })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Integer(bits, Signedness::Signless) => write!(f, "i{bits}"),
            Type::Integer(bits, Signedness::Signed) => write!(f, "si{bits}"),
            Type::Integer(bits, Signedness::Unsigned) => write!(f, "ui{bits}"),
            Type::Index => f.write_str("index"),
            Type::Float(name) => f.write_str(name),
            Type::Tensor(shape, element) => {
                f.write_str("tensor<")?;
                for extent in shape {
                    match extent {
                        Some(extent) => write!(f, "{extent}x")?,
                        None => f.write_str("?x")?,
                    }
                }
                write!(f, "{element}>")
            }
        }
    }
}
