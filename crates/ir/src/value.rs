//! Tensors of the graph.

use crate::identity::{identified_by_serial, next_serial};
use crate::{Elem, Expr, ExprKind, Index, Tensor};
use std::rc::Rc;

/// The most elements of a replaceable constant that is stored once for each use.
const LONGEST_COPIED: usize = 1024;

/// A dense tensor that is defined once: a constant, a parameter, or the output of a node.
/// Its rank is static, and its extents use symbols only.
#[derive(Clone)]
pub struct Value(Rc<ValueData>);

struct ValueData {
    serial: u64,
    elem: Elem,
    shape: Vec<Index>,
    contents: Contents,
}

enum Contents {
    Unknown,
    Constant(Tensor),
    /// What is known of each element of a small tensor, in terms of symbols.
    Tracked(Vec<Option<Expr>>),
}

identified_by_serial!(Value);

impl Value {
    /// A tensor yet to be defined: an input, a loop's parameter, or a node's output.
    pub fn new(elem: Elem, shape: &[Index]) -> Value {
        Value::with_contents(elem, shape.to_vec(), Contents::Unknown)
    }

    pub fn constant(tensor: Tensor) -> Value {
        let shape = tensor.shape().iter().map(|&extent| extent.into()).collect();
        Value::with_contents(tensor.elem(), shape, Contents::Constant(tensor))
    }

    /// A constant of the model as a replaceable one. Exporters merge small constants that happen to be equal, so each
    /// use of those gets a copy of its own.
    pub fn to_replaceable(&self) -> Value {
        match self.data() {
            Some(data) if data.is_replaceable() => self.clone(),
            Some(data) if data.len() <= LONGEST_COPIED => Value::constant(data.clone().into_replaceable()),
            Some(data) => Value::constant(data.clone().replaceable_as(self.0.serial)),
            None => self.clone(),
        }
    }

    pub(crate) fn tracked(elem: Elem, shape: &[Index], elements: Vec<Option<Expr>>) -> Value {
        Value::with_contents(elem, shape.to_vec(), Contents::Tracked(elements))
    }

    fn with_contents(elem: Elem, shape: Vec<Index>, contents: Contents) -> Value {
        Value(Rc::new(ValueData { serial: next_serial(), elem, shape, contents }))
    }

    pub fn elem(&self) -> Elem {
        self.0.elem
    }

    pub fn shape(&self) -> &[Index] {
        &self.0.shape
    }

    pub fn rank(&self) -> usize {
        self.0.shape.len()
    }

    /// The number of elements.
    pub fn count(&self) -> Index {
        Index::product(self.shape())
    }

    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape().iter().map(Index::as_usize).collect()
    }

    /// The contents of a constant.
    pub fn data(&self) -> Option<&Tensor> {
        if let Contents::Constant(tensor) = &self.0.contents { Some(tensor) } else { None }
    }

    /// One element: a load, unless its value is known.
    pub fn at(&self, subscripts: &[Index]) -> Expr {
        self.known_element(subscripts).unwrap_or_else(|| {
            // An axis of extent 1 has one valid subscript, and the plain form helps every analysis.
            let plain = |(axis, at): (usize, &Index)| match self.shape().get(axis) {
                Some(extent) if extent.is(1) => Index::from(0),
                _ => at.clone(),
            };
            Expr::new(
                ExprKind::Load(self.clone(), subscripts.iter().enumerate().map(plain).collect()),
                self.elem(),
            )
        })
    }

    /// The element at a row-major position.
    pub fn at_flat(&self, position: impl Into<Index>) -> Expr {
        self.at(&position.into().unflatten(self.shape()))
    }

    /// The element under NumPy broadcasting: leading subscripts are dropped, and extents of 1 repeat.
    /// An extent that is 1 only at run time does not repeat.
    pub fn at_broadcast(&self, subscripts: &[Index]) -> Expr {
        self.at(&subscripts[subscripts.len().saturating_sub(self.rank())..])
    }

    /// The condition that the subscripts are in bounds.
    pub fn holds(&self, subscripts: &[Index]) -> Expr {
        Expr::every(subscripts.iter().zip(self.shape()).map(|(at, extent)| at.within(extent)))
    }

    /// Every element in row-major order, if the shape is static. Meant for small tensors such as shapes.
    pub fn elements(&self) -> Option<Vec<Expr>> {
        Some((0..self.count().as_usize()?).map(|position| self.at_flat(position)).collect())
    }

    fn known_element(&self, subscripts: &[Index]) -> Option<Expr> {
        if matches!(self.0.contents, Contents::Unknown) || subscripts.len() != self.rank() {
            return None;
        }
        let position = subscripts.iter().zip(self.shape()).try_fold(0, |position, (at, extent)| {
            let extent = extent.as_usize()?;
            let at = if extent == 1 { 0 } else { at.as_usize()? };
            (at < extent).then(|| position * extent + at)
        })?;
        match &self.0.contents {
            Contents::Constant(tensor) if tensor.is_replaceable() => None,
            Contents::Constant(tensor) => Some(tensor.get(position).into()),
            Contents::Tracked(elements) => elements[position].clone(),
            Contents::Unknown => None,
        }
    }
}
