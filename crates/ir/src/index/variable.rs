//! The unknowns of index arithmetic. Each carries its own bounds, so simplification needs no context.

use super::{Atom, Index, Interval, MAX_EXTENT};
use crate::identity::{identified_by_serial, next_serial};
use std::cell::{Cell, OnceCell};
use std::rc::Rc;

/// An iteration variable: it takes the values from 0 up to, but not including, its extent.
#[derive(Clone)]
pub struct Var(Rc<VarData>);

struct VarData {
    serial: u64,
    extent: Index,
}

identified_by_serial!(Var);

impl Var {
    pub fn new(extent: impl Into<Index>) -> Var {
        Var(Rc::new(VarData { serial: next_serial(), extent: extent.into() }))
    }

    /// One fresh variable per extent.
    pub fn over(extents: &[Index]) -> Vec<Var> {
        extents.iter().map(Var::new).collect()
    }

    pub fn extent(&self) -> &Index {
        &self.0.extent
    }

    pub fn index(&self) -> Index {
        Index::from_atom(Atom::Var(self.clone()))
    }

    pub fn indices(vars: &[Var]) -> Vec<Index> {
        vars.iter().map(Var::index).collect()
    }

    pub fn extents(vars: &[Var]) -> Vec<Index> {
        vars.iter().map(|var| var.extent().clone()).collect()
    }
}

/// A size known only at run time: an open dimension of the inputs, or one that a node defines.
#[derive(Clone)]
pub struct Symbol(Rc<SymbolData>);

struct SymbolData {
    serial: u64,
    name: String,
    range: Interval,
    bound: OnceCell<Index>,
    is_imposed: Cell<bool>,
}

identified_by_serial!(Symbol);

impl Symbol {
    /// An open dimension. The generated code refuses values outside `min..=max`.
    pub fn open(name: &str, min: i64, max: Option<i64>) -> Symbol {
        let range = Interval::new(min, max.unwrap_or(MAX_EXTENT).min(MAX_EXTENT));
        Symbol(Rc::new(SymbolData {
            serial: next_serial(),
            name: name.to_owned(),
            range,
            bound: OnceCell::new(),
            is_imposed: Cell::new(false),
        }))
    }

    /// A size from 0 to `bound`, which the node that defines it enforces.
    pub fn derived(bound: impl Into<Index>) -> Symbol {
        let bound = bound.into();
        let range = Interval::new(0, bound.range().max.clamp(0, MAX_EXTENT));
        Symbol(Rc::new(SymbolData {
            serial: next_serial(),
            name: String::new(),
            range,
            bound: bound.into(),
            is_imposed: Cell::new(false),
        }))
    }

    /// Turns an open dimension into a size that a node defines. Its range stays, and so all that was derived from it.
    pub fn withdraw(&self) {
        self.0.bound.get_or_init(|| self.0.range.max.into());
    }

    /// Notes that valid inputs may pass the bound. Simplification relies on it even where it leaves no use of the
    /// size, so the node that enforces it must stay.
    pub fn impose(&self) {
        self.0.is_imposed.set(true);
    }

    pub fn is_imposed(&self) -> bool {
        self.0.is_imposed.get()
    }

    /// The model's name for an open dimension; empty for a derived size.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn range(&self) -> Interval {
        self.0.range
    }

    /// The greatest value of a derived size; `None` for an open dimension.
    pub fn bound(&self) -> Option<&Index> {
        self.0.bound.get()
    }

    /// Whether this is an open dimension with no stated maximum.
    pub fn is_unbounded(&self) -> bool {
        self.bound().is_none() && self.0.range.max == MAX_EXTENT
    }

    pub fn index(&self) -> Index {
        Index::from_atom(Atom::Symbol(self.clone()))
    }
}
