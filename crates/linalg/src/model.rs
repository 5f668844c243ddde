//! The one model of an op, which the text language, the Rust builder and LLVM's YAML all give.
//!
//! A [`Definition`] is what was written. An [`Op`] is a definition that passed every check, with what was
//! left implicit filled in.

use crate::affine::Affine;
use crate::error::{Source, Span};
use crate::function::{Function, FunctionKind};
use kilnc_ir::{Elem, Scalar};
use std::fmt;
use std::sync::Arc;

/// A checked op definition. It displays in the text language.
#[derive(Clone, Debug)]
pub struct Op {
    pub(crate) definition: Definition,
    pub(crate) source: Option<Arc<Source>>,
}

impl Op {
    pub fn name(&self) -> &str {
        &self.definition.name.text
    }

    pub fn doc(&self) -> Option<&str> {
        self.definition.doc.as_deref()
    }
}

/// An interface of MLIR's that an op declares. kilnc finds contractions by analysis, declared or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interface {
    Contraction,
    Convolution,
    Fill,
}

impl Interface {
    pub(crate) const ALL: [Interface; 3] = [Interface::Contraction, Interface::Convolution, Interface::Fill];

    pub(crate) fn keyword(self) -> &'static str {
        ["contraction", "convolution", "fill"][self as usize]
    }

    pub(crate) fn cpp_name(self) -> String {
        format!("Linalg{self:?}OpInterface")
    }
}

pub(crate) const CANONICALIZER: &str = "hasCanonicalizer";

#[derive(Clone, Debug, Default)]
pub(crate) struct Name {
    pub text: String,
    pub span: Span,
}

impl From<&str> for Name {
    fn from(text: &str) -> Name {
        Name { text: text.to_string(), span: Span::default() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Definition {
    pub name: Name,
    pub cpp_class: Option<String>,
    pub doc: Option<String>,
    /// The C++ names of interfaces and of ODS flags; LLVM's files may hold any.
    pub implements: Vec<String>,
    pub defines: Vec<String>,
    pub operands: Vec<Operand>,
    /// The iteration dimensions in order. Checking fills this in, and the symbols, if they are empty.
    pub domain: Vec<Name>,
    pub symbols: Vec<String>,
    pub comprehensions: Vec<Comprehension>,
    /// The user's C function that computes the outputs, in place of comprehensions.
    pub external: Option<Name>,
}

impl Definition {
    pub fn operand(&self, name: &str) -> Option<&Operand> {
        self.operands.iter().find(|operand| operand.name.text == name)
    }

    /// An op without dimensions or shapes applies point by point to operands of any one shape.
    pub fn is_rank_polymorphic(&self) -> bool {
        self.external.is_none()
            && self.domain.is_empty()
            && self.operands.iter().all(|operand| operand.shape().is_empty())
    }

    /// The class name that was given, else the name in camel case with `Op` after it.
    pub fn cpp_class(&self) -> String {
        let capitalized = |word: &str| {
            let mut letters = word.chars();
            letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect::<String>()
        };
        let derived = || self.name.text.split('_').map(capitalized).collect::<String>() + "Op";
        self.cpp_class.clone().unwrap_or_else(derived)
    }

    /// The symbols that the operands introduce, in order.
    pub fn introduced_symbols(&self) -> Vec<String> {
        let mut symbols: Vec<&str> = Vec::new();
        for operand in &self.operands {
            symbols.extend(operand.shape().iter().flat_map(Affine::symbols));
            if let Role::IndexAttr { symbols: defined, .. } = &operand.role {
                symbols.extend(defined.iter().map(|symbol| symbol.text.as_str()));
            }
        }
        let mut seen = std::collections::BTreeSet::new();
        symbols.into_iter().filter(|symbol| seen.insert(*symbol)).map(str::to_string).collect()
    }

    /// The default of a symbol that an index attribute defines.
    pub fn default_of(&self, symbol: &str) -> Option<i64> {
        self.operands.iter().find_map(|operand| match &operand.role {
            Role::IndexAttr { symbols, defaults } => {
                defaults.get(symbols.iter().position(|name| name.text == symbol)?).copied()
            }
            _ => None,
        })
    }

    /// Every access that decides or limits the extents of `comprehension`'s dimensions: its loads, and
    /// each shape-only tensor whose dimensions it has.
    pub fn reads(&self, comprehension: &Comprehension) -> Vec<Access> {
        let mut reads: Vec<Access> = comprehension.value.loads().cloned().collect();
        let own: Vec<&str> = comprehension.dims().collect();
        let shape_only = self.operands.iter().filter_map(Operand::shape_only_access);
        reads.extend(shape_only.filter(|access| access.dims().all(|dim| own.contains(&dim))));
        reads
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Operand {
    pub name: Name,
    pub role: Role,
}

#[derive(Clone, Debug)]
pub(crate) enum Role {
    /// `index_dims` makes it a shape-only tensor: its extents are those of these dimensions.
    Input {
        ty: TypeVar,
        shape: Vec<Affine>,
        index_dims: Option<Vec<Name>>,
    },
    /// With a default it is no input: only an attribute of the node sets it.
    Scalar {
        ty: TypeVar,
        default: Option<Scalar>,
    },
    /// Assigned like an output, and seen by nothing outside the op.
    Local {
        ty: TypeVar,
        shape: Vec<Affine>,
    },
    Output {
        ty: TypeVar,
        shape: Vec<Affine>,
    },
    IndexAttr {
        symbols: Vec<Name>,
        defaults: Vec<i64>,
    },
    FunctionAttr {
        kind: FunctionKind,
        default: Function,
    },
}

impl Operand {
    pub fn ty(&self) -> Option<&TypeVar> {
        match &self.role {
            Role::Input { ty, .. }
            | Role::Scalar { ty, .. }
            | Role::Output { ty, .. }
            | Role::Local { ty, .. } => Some(ty),
            _ => None,
        }
    }

    /// Empty unless this is a tensor.
    pub fn shape(&self) -> &[Affine] {
        match &self.role {
            Role::Input { shape, .. } | Role::Output { shape, .. } | Role::Local { shape, .. } => shape,
            _ => &[],
        }
    }

    pub fn is_input(&self) -> bool {
        matches!(self.role, Role::Input { .. } | Role::Scalar { default: None, .. })
    }

    pub fn is_output(&self) -> bool {
        matches!(self.role, Role::Output { .. })
    }

    pub fn is_assigned(&self) -> bool {
        matches!(self.role, Role::Output { .. } | Role::Local { .. })
    }

    pub fn is_attribute(&self) -> bool {
        self.ty().is_none()
    }

    pub fn shape_only_access(&self) -> Option<Access> {
        let Role::Input { index_dims: Some(dims), .. } = &self.role else { return None };
        let subscripts = dims.iter().map(|dim| Affine { span: dim.span, ..Affine::dim(&dim.text) }).collect();
        Some(Access { operand: self.name.clone(), subscripts })
    }
}

/// The type of an operand or of an expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TypeVar {
    Variable(String),
    Fixed(Elem),
    /// Of `index(dim)`; no operand has it.
    Index,
}

impl TypeVar {
    /// The type variables to which LLVM gives a fixed meaning.
    pub const PREDEFINED: [(&str, Elem); 4] =
        [("I32", Elem::I32), ("I64", Elem::I64), ("F32", Elem::F32), ("F64", Elem::F64)];

    pub fn named(name: &str) -> TypeVar {
        let predefined = TypeVar::PREDEFINED.iter().find(|entry| entry.0 == name).map(|entry| entry.1);
        predefined.or(element_type(name)).map_or_else(|| TypeVar::Variable(name.to_string()), TypeVar::Fixed)
    }
}

/// An element type by the name that kilnc prints for it, or MLIR's `i1`.
pub fn element_type(name: &str) -> Option<Elem> {
    use Elem::*;
    let known = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64];
    known.into_iter().find(|elem| elem.to_string() == name).or((name == "i1").then_some(Bool))
}

impl fmt::Display for TypeVar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            TypeVar::Variable(name) => f.write_str(name),
            TypeVar::Fixed(elem) => write!(f, "{elem}"),
            TypeVar::Index => f.write_str("index"),
        }
    }
}

/// `target = value`, or `target = reduce function[dims](value)`.
#[derive(Clone, Debug)]
pub(crate) struct Comprehension {
    pub target: Access,
    pub reduction: Option<Reduction>,
    pub value: Expr,
}

impl Comprehension {
    /// The target's dimensions, then the reduced ones.
    pub fn dims(&self) -> impl Iterator<Item = &str> {
        self.target.dims().chain(self.reduced_dims())
    }

    /// The axes that are read at an expression of a reduced dimension, and elsewhere at that alone, as in `X[t] * X[t + 1]`.
    pub fn shifted_reads<'a>(&'a self, dim: &'a str) -> impl Iterator<Item = (&'a Access, usize)> {
        let axes =
            || self.value.loads().flat_map(|load| (0..load.subscripts.len()).map(move |axis| (load, axis)));
        axes().filter(move |&(load, axis)| {
            let subscript = &load.subscripts[axis];
            let is_plain_twin = |(other, at): (&Access, usize)| {
                other.operand.text == load.operand.text
                    && at == axis
                    && other.subscripts[at].as_dim() == Some(dim)
            };
            subscript.as_dim().is_none()
                && !subscript.is_lookup()
                && subscript
                    .dims()
                    .filter(|other| self.reduced_dims().any(|reduced| reduced == *other))
                    .eq([dim])
                && axes().any(is_plain_twin)
        })
    }

    pub fn reduced_dims(&self) -> impl Iterator<Item = &str> {
        self.reduction
            .iter()
            .flat_map(|reduction| reduction.dims.iter().flatten())
            .map(|dim| dim.text.as_str())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Reduction {
    /// A function, or a function attribute.
    pub callee: Name,
    /// Checking infers them if they are not given, and sorts them into the domain's order.
    pub dims: Option<Vec<Name>>,
}

/// An element of an operand. A scalar has no subscripts.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub operand: Name,
    pub subscripts: Vec<Affine>,
}

impl Access {
    pub fn dims(&self) -> impl Iterator<Item = &str> {
        self.subscripts.iter().flat_map(Affine::dims)
    }
}

/// A scalar expression. Built with `+ - * /` from tensors' elements, scalars and numbers.
#[derive(Clone, Debug)]
pub struct Expr {
    pub(crate) node: Node,
    pub(crate) span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum Node {
    Load(Access),
    /// A typed constant, with its spelling in MLIR's syntax, which LLVM's generator copies into C++.
    Constant(Scalar, String),
    /// A bare number, as `i64` or `f64`. Checking gives it the type of what it is combined with.
    Literal(Scalar, Option<TypeVar>),
    Index(Name),
    /// A symbol's value, as an index.
    Symbol(Name),
    /// Of a function or a function attribute; `ty` is the target of a cast.
    Call {
        callee: Name,
        ty: Option<TypeVar>,
        operands: Vec<Expr>,
    },
}

impl Expr {
    /// This expression and all its parts, from left to right.
    pub(crate) fn parts(&self) -> Vec<&Expr> {
        let mut parts = Vec::new();
        let mut pending = vec![self];
        while let Some(part) = pending.pop() {
            parts.push(part);
            match &part.node {
                Node::Call { operands, .. } => pending.extend(operands.iter().rev()),
                Node::Load(access) => pending.extend(access.subscripts.iter().flat_map(Affine::values).rev()),
                _ => {}
            }
        }
        parts
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = &Access> {
        self.parts().into_iter().filter_map(|part| match &part.node {
            Node::Load(access) => Some(access),
            _ => None,
        })
    }
}
