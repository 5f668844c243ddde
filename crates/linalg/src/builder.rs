//! Defines ops from Rust. It gives the model that the text language gives, and the same checks apply.

use crate::affine::{Affine, AffineOp};
use crate::check::{Variables, check};
use crate::error::{Result, Span};
use crate::function::Function;
use crate::model::{
    Access, CANONICALIZER, Comprehension, Definition, Expr, Interface, Name, Node, Op, Operand, Reduction,
    Role, TypeVar,
};
use kilnc_ir::Scalar;
use kilnc_ir::attr::Attribute;
use std::ops;

/// Builds an [`Op`]. Types are named as in the text language: `"f32"`, or a variable such as `"T"`.
#[derive(Clone, Debug)]
pub struct OpBuilder {
    definition: Definition,
}

/// An input or output of the op being built.
#[derive(Clone, Debug)]
pub struct TensorOperand(String);

/// A function, or a function attribute of the op being built.
#[derive(Clone, Debug)]
pub struct Callee(String);

/// The left side of a comprehension: `+=`, `*=`, [`Target::set`] or [`Target::reduce`] completes it.
#[derive(Debug)]
pub struct Target<'a> {
    definition: &'a mut Definition,
    access: Access,
}

fn affines(items: impl IntoIterator<Item = impl Into<Affine>>) -> Vec<Affine> {
    items.into_iter().map(Into::into).collect()
}

/// Anything but a plain dimension or symbol keeps its text, and so is unknown to the checks.
fn names(items: &[&Affine]) -> Vec<Name> {
    items.iter().map(|item| Name::from(item.to_string().as_str())).collect()
}

impl OpBuilder {
    pub fn new(name: &str) -> OpBuilder {
        OpBuilder { definition: Definition { name: name.into(), ..Definition::default() } }
    }

    fn operand(&mut self, name: &str, role: Role) -> String {
        self.definition.operands.push(Operand { name: name.into(), role });
        name.to_string()
    }

    /// If no tensor of an op has a shape, the op applies point by point to tensors of any rank.
    pub fn input(&mut self, name: &str, ty: &str, shape: &[&Affine]) -> TensorOperand {
        let role = Role::Input { ty: TypeVar::named(ty), shape: affines(shape.to_vec()), index_dims: None };
        TensorOperand(self.operand(name, role))
    }

    /// An input that is never read: its extents are those of `index_dims`.
    pub fn shape_only(&mut self, name: &str, ty: &str, shape: &[&Affine], index_dims: &[&Affine]) {
        let shape = affines(shape.to_vec());
        let index_dims = Some(names(index_dims));
        self.operand(name, Role::Input { ty: TypeVar::named(ty), shape, index_dims });
    }

    pub fn scalar(&mut self, name: &str, ty: &str) -> Expr {
        TensorOperand(self.operand(name, Role::Scalar { ty: TypeVar::named(ty), default: None })).at(&[])
    }

    /// A number that an attribute of the node may set.
    pub fn scalar_attribute(&mut self, name: &str, ty: &str, default: f64) -> Expr {
        let role = Role::Scalar { ty: TypeVar::named(ty), default: Some(default.into()) };
        TensorOperand(self.operand(name, role)).at(&[])
    }

    /// A tensor for an intermediate result, or an external function's working memory.
    pub fn local(&mut self, name: &str, ty: &str, shape: &[&Affine]) -> TensorOperand {
        TensorOperand(
            self.operand(name, Role::Local { ty: TypeVar::named(ty), shape: affines(shape.to_vec()) }),
        )
    }

    /// Has a C function of yours compute the outputs.
    pub fn external(&mut self, function: &str) -> &mut Self {
        self.definition.external = Some(function.into());
        self
    }

    pub fn output(&mut self, name: &str, ty: &str, shape: &[&Affine]) -> TensorOperand {
        TensorOperand(
            self.operand(name, Role::Output { ty: TypeVar::named(ty), shape: affines(shape.to_vec()) }),
        )
    }

    /// An attribute that sets `symbols`, such as strides.
    pub fn index_attribute(&mut self, name: &str, symbols: &[&Affine], defaults: &[i64]) {
        self.operand(name, Role::IndexAttr { symbols: names(symbols), defaults: defaults.to_vec() });
    }

    /// An attribute that holds any function of the default's kind.
    pub fn function_attribute(&mut self, name: &str, default: Function) -> Callee {
        Callee(self.operand(name, Role::FunctionAttr { kind: default.kind(), default }))
    }

    /// Orders the iteration dimensions; otherwise they come in the order of their first use.
    pub fn domain(&mut self, dims: &[&Affine]) -> &mut Self {
        self.definition.domain = names(dims);
        self
    }

    pub fn doc(&mut self, text: &str) -> &mut Self {
        self.definition.doc = Some(text.to_string());
        self
    }

    pub fn cpp_class(&mut self, name: &str) -> &mut Self {
        self.definition.cpp_class = Some(name.to_string());
        self
    }

    pub fn implements(&mut self, interface: Interface) -> &mut Self {
        self.definition.implements.push(interface.cpp_name());
        self
    }

    /// Declares that the op has a canonicaliser in MLIR.
    pub fn canonicalizer(&mut self) -> &mut Self {
        self.definition.defines.push(CANONICALIZER.to_string());
        self
    }

    /// Starts the comprehension that defines `output`.
    pub fn define(&mut self, output: &TensorOperand, dims: &[&Affine]) -> Target<'_> {
        Target { definition: &mut self.definition, access: output.access(dims) }
    }

    pub fn build(self) -> Result<Op> {
        check(self.definition, Variables::Distinct, None)
    }
}

impl TensorOperand {
    fn access(&self, subscripts: &[&Affine]) -> Access {
        Access { operand: self.0.as_str().into(), subscripts: affines(subscripts.to_vec()) }
    }

    pub fn at(&self, subscripts: &[&Affine]) -> Expr {
        Node::Load(self.access(subscripts)).into()
    }
}

impl Target<'_> {
    fn complete(&mut self, reduction: Option<(Callee, Option<Vec<Name>>)>, value: Expr) {
        let reduction = reduction.map(|(callee, dims)| Reduction { callee: callee.0.as_str().into(), dims });
        self.definition.comprehensions.push(Comprehension { target: self.access.clone(), reduction, value });
    }

    pub fn set(mut self, value: impl Into<Expr>) {
        self.complete(None, value.into());
    }

    pub fn reduce(mut self, function: impl Into<Callee>, dims: &[&Affine], value: impl Into<Expr>) {
        self.complete(Some((function.into(), Some(names(dims)))), value.into());
    }
}

impl<T: Into<Expr>> ops::AddAssign<T> for Target<'_> {
    /// Sums over the dimensions that the output lacks.
    fn add_assign(&mut self, value: T) {
        self.complete(Some((Function::Add.into(), None)), value.into());
    }
}

impl<T: Into<Expr>> ops::MulAssign<T> for Target<'_> {
    /// Multiplies over the dimensions that the output lacks.
    fn mul_assign(&mut self, value: T) {
        self.complete(Some((Function::Mul.into(), None)), value.into());
    }
}

impl From<Function> for Callee {
    fn from(function: Function) -> Callee {
        Callee(function.name().to_string())
    }
}

impl From<&Callee> for Callee {
    fn from(callee: &Callee) -> Callee {
        callee.clone()
    }
}

impl Expr {
    /// Applies a unary, binary or ternary function.
    pub fn call(function: impl Into<Callee>, operands: impl IntoIterator<Item = Expr>) -> Expr {
        let callee = function.into().0.as_str().into();
        Node::Call { callee, ty: None, operands: operands.into_iter().collect() }.into()
    }

    /// Converts to `ty` with a type function.
    pub fn cast(self, function: impl Into<Callee>, ty: &str) -> Expr {
        let callee = function.into().0.as_str().into();
        Node::Call { callee, ty: Some(TypeVar::named(ty)), operands: vec![self] }.into()
    }

    /// The value of a dimension or a symbol, of type index.
    pub fn index(of: &Affine) -> Expr {
        let name = Name::from(of.to_string().as_str());
        if of.as_dim().is_some() { Node::Index(name) } else { Node::Symbol(name) }.into()
    }

    /// A constant of the attribute's own type, where a plain number takes that of its neighbour. `None`
    /// unless the attribute is a number.
    pub fn constant(value: &Attribute) -> Option<Expr> {
        Some(Node::Constant(value.to_scalar()?, value.to_string()).into())
    }
}

impl From<Node> for Expr {
    fn from(node: Node) -> Expr {
        Expr { node, span: Span::default() }
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}

macro_rules! literals {
    ($($number:ty),*) => {$(
        impl From<$number> for Expr {
            fn from(value: $number) -> Expr {
                Node::Literal(Scalar::from(value), None).into()
            }
        }
    )*};
}

literals!(i64, f64);

/// Overloads operators for a type and its references on the left, and for numbers on the left of it.
macro_rules! overload {
    ($ty:ident, $numbers:tt: $($trait:ident $method:ident => $combine:expr),*) => {$(
        overload!(@left $ty, $ty, $trait, $method, $combine);
        overload!(@left $ty, &$ty, $trait, $method, $combine);
        overload!(@numbers $ty, $numbers, $trait, $method);
    )*};
    (@left $ty:ident, $left:ty, $trait:ident, $method:ident, $combine:expr) => {
        impl<T: Into<$ty>> ops::$trait<T> for $left {
            type Output = $ty;

            fn $method(self, right: T) -> $ty {
                $combine($ty::from(self), right.into())
            }
        }
    };
    (@numbers $ty:ident, [$($number:ty),*], $trait:ident, $method:ident) => {$(
        impl ops::$trait<$ty> for $number {
            type Output = $ty;

            fn $method(self, right: $ty) -> $ty {
                ops::$trait::$method($ty::from(self), right)
            }
        }
    )*};
}

overload!(Affine, [i64]:
    Add add => |left, right| Affine::binary(AffineOp::Add, left, right),
    Sub sub => |left, right| Affine::binary(AffineOp::Sub, left, right),
    Mul mul => |left, right| Affine::binary(AffineOp::Mul, left, right)
);

overload!(Expr, [i64, f64]:
    Add add => |left, right| Expr::call(Function::Add, [left, right]),
    Sub sub => |left, right| Expr::call(Function::Sub, [left, right]),
    Mul mul => |left, right| Expr::call(Function::Mul, [left, right]),
    Div div => |left, right| Expr::call(Function::Div, [left, right])
);
