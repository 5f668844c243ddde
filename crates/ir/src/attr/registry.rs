//! The registry from a kind's name to the builder that makes its attributes, and the builtin kinds.

use super::{AttrError, Attribute, Signedness, Type, joined};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

type Result<T> = std::result::Result<T, AttrError>;
type Build = dyn Fn(&Plain, &Registry) -> Result<Attribute> + Send + Sync;

/// What a builder takes: a value as a program, a command line or an ONNX node gives it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Plain {
    Bool(bool),
    Int(i128),
    Float(f64),
    String(String),
    List(Vec<Plain>),
    /// Already an attribute. The builtin kinds take one only if it is of their kind.
    Typed(Attribute),
}

impl Plain {
    fn expected<T>(&self, what: &str) -> Result<T> {
        Err(AttrError(format!("expected {what}, found {self}")))
    }

    pub fn to_int(&self) -> Result<i128> {
        match self {
            Plain::Int(value) | Plain::Typed(Attribute::Integer(value, _)) => Ok(*value),
            _ => self.expected("an integer"),
        }
    }

    pub fn to_f64(&self) -> Result<f64> {
        match self {
            Plain::Float(value) | Plain::Typed(Attribute::F64(value)) => Ok(*value),
            Plain::Typed(Attribute::F32(value)) => Ok((*value).into()),
            Plain::Int(value) => Ok(*value as f64),
            _ => self.expected("a number"),
        }
    }

    /// Rounds, but refuses a finite value that would become infinite.
    pub fn to_f32(&self) -> Result<f32> {
        let value = self.to_f64()?;
        if value.is_finite() && (value as f32).is_infinite() {
            return Err(AttrError(format!("{value:e} is outside the range of f32")));
        }
        Ok(value as f32)
    }

    pub fn as_str(&self) -> Result<&str> {
        match self {
            Plain::String(text) | Plain::Typed(Attribute::String(text)) => Ok(text),
            _ => self.expected("a string"),
        }
    }

    /// The items of a list, or of an attribute that holds several values.
    pub fn to_list(&self) -> Result<Vec<Plain>> {
        match self {
            Plain::List(items) => Ok(items.clone()),
            Plain::Typed(Attribute::Array(items)) => Ok(items.iter().cloned().map(Plain::Typed).collect()),
            Plain::Typed(Attribute::DenseI64Array(items) | Attribute::Elements(items, _)) => {
                Ok(items.iter().map(|&item| item.into()).collect())
            }
            _ => self.expected("a list"),
        }
    }

    pub fn to_i64s(&self) -> Result<Vec<i64>> {
        let narrow = |item: &Plain| item.to_int()?.try_into().or_else(|_| item.expected("a 64-bit integer"));
        self.to_list()?.iter().map(narrow).collect()
    }

    /// The attribute that MLIR reads from such a literal: integers are `i64` and floats `f64`.
    pub(super) fn with_default_types(&self) -> Result<Attribute> {
        Ok(match self {
            Plain::Bool(value) => Attribute::Bool(*value),
            Plain::Int(value) => Attribute::integer(*value, Type::signless(64))?,
            Plain::Float(value) => Attribute::F64(*value),
            Plain::String(text) => Attribute::String(text.clone()),
            Plain::List(items) => {
                Attribute::Array(items.iter().map(Plain::with_default_types).collect::<Result<_>>()?)
            }
            Plain::Typed(attribute) => attribute.clone(),
        })
    }
}

macro_rules! plain_from {
    ($($rust:ty => $variant:ident),*) => {$(
        impl From<$rust> for Plain {
            fn from(value: $rust) -> Plain {
                Plain::$variant(value.into())
            }
        }
    )*};
}

plain_from!(
    bool => Bool, i32 => Int, i64 => Int, u64 => Int, i128 => Int, f32 => Float, f64 => Float,
    &str => String, String => String, Attribute => Typed
);

impl<T: Into<Plain>> From<Vec<T>> for Plain {
    fn from(items: Vec<T>) -> Plain {
        Plain::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Plain>, const N: usize> From<[T; N]> for Plain {
    fn from(items: [T; N]) -> Plain {
        Vec::from(items).into()
    }
}

impl fmt::Display for Plain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Plain::Bool(value) => write!(f, "{value}"),
            Plain::Int(value) => write!(f, "{value}"),
            Plain::Float(value) => write!(f, "{value:?}"),
            Plain::String(text) => write!(f, "{text:?}"),
            Plain::List(items) => write!(f, "[{}]", joined(items)),
            Plain::Typed(attribute) => write!(f, "{attribute}"),
        }
    }
}

/// Attribute builders by the name of their kind. The default one holds MLIR's builtin kinds.
#[derive(Clone)]
pub struct Registry {
    builders: BTreeMap<String, Arc<Build>>,
}

impl Registry {
    /// Adds a kind. The builder is handed the registry, so that it can make its parts with other kinds.
    pub fn register(
        &mut self,
        kind: &str,
        builder: impl Fn(&Plain, &Registry) -> Result<Attribute> + Send + Sync + 'static,
    ) -> Result<()> {
        if self.builders.contains_key(kind) {
            return Err(AttrError(format!("the attribute kind {kind} is already registered")));
        }
        self.replace(kind, builder);
        Ok(())
    }

    /// Sets the builder of a kind, whether or not it has one.
    pub fn replace(
        &mut self,
        kind: &str,
        builder: impl Fn(&Plain, &Registry) -> Result<Attribute> + Send + Sync + 'static,
    ) {
        self.builders.insert(kind.to_string(), Arc::new(builder));
    }

    /// The registered kinds, in alphabetical order.
    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        self.builders.keys().map(String::as_str)
    }

    /// Makes an attribute of `kind`, checking the value's form and range.
    pub fn build(&self, kind: &str, value: impl Into<Plain>) -> Result<Attribute> {
        let Some(builder) = self.builders.get(kind) else {
            let known = self.kinds().collect::<Vec<_>>().join(", ");
            return Err(AttrError(format!("unknown attribute kind {kind}; the kinds are {known}")));
        };
        builder(&value.into(), self)
    }

    /// Reads an attribute of `kind` from MLIR's syntax, in which the types of literals may be left out.
    pub fn parse(&self, kind: &str, text: &str) -> Result<Attribute> {
        self.build(kind, text.parse::<Plain>()?)
    }

    fn builtin(
        &mut self,
        kind: &'static str,
        make: impl Fn(&Plain) -> Result<Attribute> + Send + Sync + 'static,
    ) {
        self.replace(kind, move |value, _| {
            let made = make(value)?;
            match value {
                // By text, since a NaN is not equal to itself.
                Plain::Typed(given) if given.to_string() != made.to_string() => value.expected(kind),
                _ => Ok(made),
            }
        });
    }
}

impl Default for Registry {
    fn default() -> Registry {
        let mut registry = Registry { builders: BTreeMap::new() };
        for (kind, ty) in [
            ("IndexAttr", Type::Index),
            ("I8Attr", Type::signless(8)),
            ("I16Attr", Type::signless(16)),
            ("I32Attr", Type::signless(32)),
            ("I64Attr", Type::signless(64)),
            ("SI16Attr", Type::Integer(16, Signedness::Signed)),
            ("SI32Attr", Type::Integer(32, Signedness::Signed)),
        ] {
            registry.builtin(kind, move |value| Attribute::integer(value.to_int()?, ty.clone()));
        }
        registry.builtin("BoolAttr", |value| match value {
            Plain::Bool(flag) | Plain::Typed(Attribute::Bool(flag)) => Ok(Attribute::Bool(*flag)),
            // ONNX has no other way to write a flag.
            Plain::Int(flag @ (0 | 1)) => Ok(Attribute::Bool(*flag == 1)),
            _ => value.expected("true or false"),
        });
        registry.builtin("F32Attr", |value| value.to_f32().map(Attribute::F32));
        registry.builtin("F64Attr", |value| value.to_f64().map(Attribute::F64));
        registry.builtin("StrAttr", |value| Ok(Attribute::String(value.as_str()?.to_string())));
        registry.builtin("SymbolNameAttr", |value| symbol_name(value).map(Attribute::String));
        registry.builtin("SymbolRefAttr", |value| match value {
            Plain::Typed(Attribute::SymbolRef(path)) => Ok(Attribute::SymbolRef(path.clone())),
            Plain::List(path) if !path.is_empty() => {
                path.iter().map(symbol_name).collect::<Result<_>>().map(Attribute::SymbolRef)
            }
            _ => Ok(Attribute::SymbolRef(vec![symbol_name(value)?])),
        });
        registry.builtin("TypeAttr", |value| match value {
            Plain::Typed(Attribute::Type(ty)) => Ok(Attribute::Type(ty.clone())),
            Plain::String(text) => text.parse().map(Attribute::Type),
            _ => value.expected("a type"),
        });
        registry.builtin("ArrayAttr", |value| Plain::List(value.to_list()?).with_default_types());
        registry.builtin("DenseI64ArrayAttr", |value| value.to_i64s().map(Attribute::DenseI64Array));
        for (kind, ty) in [("IndexElementsAttr", Type::Index), ("I64ElementsAttr", Type::signless(64))] {
            registry.builtin(kind, move |value| Ok(Attribute::Elements(value.to_i64s()?, ty.clone())));
        }
        for item in ["I32", "I64", "F32", "F64", "Type"] {
            registry.replace(&format!("{item}ArrayAttr"), move |value, registry| {
                let items =
                    value.to_list()?.into_iter().map(|value| registry.build(&format!("{item}Attr"), value));
                items.collect::<Result<_>>().map(Attribute::Array)
            });
        }
        registry
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.kinds()).finish()
    }
}

fn symbol_name(value: &Plain) -> Result<String> {
    match value.as_str()? {
        "" => value.expected("a symbol's name"),
        name => Ok(name.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_text_becomes_a_typed_attribute_that_reads_back() {
        let registry = Registry::default();
        for (kind, plain, printed) in [
            ("BoolAttr", "1", "true"),
            ("IndexAttr", "-3", "-3 : index"),
            ("I16Attr", "65535", "-1 : i16"),
            ("SI32Attr", "-2147483648", "-2147483648 : si32"),
            ("F32Attr", "1e-10", "1.0e-10 : f32"),
            ("F32Attr", "0xFF800000 : f32", "0xFF800000 : f32"),
            ("F64Attr", "3", "3.0 : f64"),
            ("StrAttr", r#""é\n\"\\""#, r#""\C3\A9\0A\22\\""#),
            ("SymbolNameAttr", "main", r#""main""#),
            ("SymbolRefAttr", r#"["a b", c]"#, r#"@"a b"::@c"#),
            ("ArrayAttr", "[1, 2.5, [f32]]", "[1 : i64, 2.5 : f64, [f32]]"),
            ("I32ArrayAttr", "1,2", "[1 : i32, 2 : i32]"),
            ("DenseI64ArrayAttr", "[]", "array<i64>"),
            ("TypeArrayAttr", "[index, tensor<?x3xui8>]", "[index, tensor<?x3xui8>]"),
            ("IndexElementsAttr", "dense<2> : tensor<2xindex>", "dense<[2, 2]> : tensor<2xindex>"),
        ] {
            let attribute = registry.parse(kind, plain).unwrap();
            assert_eq!(attribute.to_string(), printed);
            assert_eq!(registry.parse(kind, printed).unwrap(), attribute);
            assert_eq!(printed.parse::<Attribute>().unwrap(), attribute);
        }
    }

    #[test]
    fn unsuitable_values_are_refused() {
        let registry = Registry::default();
        for (kind, text, message) in [
            ("I16Attr", "65536", "65536 is outside the range of i16"),
            ("SI16Attr", "32768", "32768 is outside the range of si16"),
            ("I32Attr", "1.5", "expected an integer, found 1.5"),
            ("I32Attr", "1 : i64", "expected I32Attr, found 1 : i64"),
            ("F32Attr", "1e39", "outside the range of f32"),
            ("I32ArrayAttr", "[1, 4294967296]", "outside the range of i32"),
            ("DenseI64ArrayAttr", "[9223372036854775808]", "expected a 64-bit integer"),
            ("IndexElementsAttr", "dense<1> : tensor<99999999999xindex>", "not a vector"),
            ("SymbolRefAttr", "[]", "expected a string"),
            ("TypeAttr", "float", "`float` is not a type"),
            ("StrAttr", "\"open", "no closing quote"),
            ("ArrayAttr", &"[".repeat(1000), "nest more than"),
            ("Nothing", "1", "unknown attribute kind"),
        ] {
            let error = registry.parse(kind, text).unwrap_err().to_string();
            assert!(error.contains(message), "{kind} {text}: {error}");
        }
    }

    #[test]
    fn a_registered_kind_can_build_on_others() {
        let mut registry = Registry::default();
        let doubled = |value: &Plain, registry: &Registry| registry.build("I16Attr", value.to_int()? * 2);
        registry.register("DoubledAttr", doubled).unwrap();
        assert_eq!(registry.build("DoubledAttr", 21).unwrap().to_string(), "42 : i16");
        assert!(registry.register("DoubledAttr", doubled).is_err());
    }
}
