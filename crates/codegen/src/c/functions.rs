//! Describes the entry points of the C, for bindings in other languages.

use super::literal::stored_type;
use super::signature::Signature;
use crate::memory::capacity;
use crate::{EntryName, Overlap};
use kilnc_ir::{Atom, Elem, Index, Program, Symbol};

/// One function that runs a program.
pub struct RunFunction {
    pub name: EntryName,
    /// The parameters after the arena that hold open dimensions.
    pub dims: Vec<String>,
    pub buffers: Vec<BufferParameter>,
}

pub struct BufferParameter {
    pub name: String,
    pub is_input: bool,
    /// As in C, or `bool`.
    pub element_type: &'static str,
    /// `None` if it varies.
    pub shape: Option<Vec<usize>>,
    /// The elements that the C may touch.
    pub count: Formula,
}

/// A size that follows from the open dimensions.
pub enum Formula {
    Number(i64),
    /// The parameter of that name.
    Dim(String),
    Sum(Vec<Formula>),
    Product(Vec<Formula>),
    /// `floor_div`, `floor_mod`, `min` or `max`. The first two give 0 unless the divisor is positive.
    Call(&'static str, Box<[Formula; 2]>),
}

impl RunFunction {
    pub fn new(name: &EntryName, program: &Program) -> RunFunction {
        let signature = Signature::for_source(program, Overlap::Forbidden);
        let buffers = signature.buffers.iter().map(|buffer| BufferParameter {
            name: buffer.name.clone(),
            is_input: buffer.is_input,
            element_type: match buffer.value.elem() {
                Elem::Bool => "bool",
                elem => stored_type(elem),
            },
            shape: buffer.value.static_shape(),
            count: Formula::of(&capacity(&buffer.value), &signature.dims),
        });
        let dims = signature.dims.iter().map(|(_, name)| name.clone());
        RunFunction { name: name.clone(), dims: dims.collect(), buffers: buffers.collect() }
    }
}

impl Formula {
    fn of(index: &Index, dims: &[(Symbol, String)]) -> Formula {
        let mut terms = Vec::new();
        for term in index.terms() {
            let mut factors = Vec::from_iter(term.factors.iter().map(|atom| Formula::of_atom(atom, dims)));
            if term.coefficient != 1 {
                factors.push(Formula::Number(term.coefficient));
            }
            terms.push(Formula::Product(factors));
        }
        if index.constant_term() != 0 || terms.is_empty() {
            terms.push(Formula::Number(index.constant_term()));
        }
        Formula::Sum(terms)
    }

    fn of_atom(atom: &Atom, dims: &[(Symbol, String)]) -> Formula {
        let (function, operands) = match atom {
            Atom::Symbol(symbol) => {
                // The length of a state is no parameter, and a buffer has room for its bound.
                let parameter = dims.iter().find(|(dim, _)| dim == symbol);
                return parameter
                    .map_or(Formula::Number(symbol.range().max), |(_, name)| Formula::Dim(name.clone()));
            }
            Atom::Div(a, b) => ("floor_div", [a, b]),
            Atom::Mod(a, b) => ("floor_mod", [a, b]),
            Atom::Min(a, b) => ("min", [a, b]),
            Atom::Max(a, b) => ("max", [a, b]),
            Atom::Var(_) | Atom::Read(..) => unreachable!("a capacity has only open dimensions"),
        };
        Formula::Call(function, Box::new(operands.map(|operand| Formula::of(operand, dims))))
    }
}
