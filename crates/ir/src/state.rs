//! What one call leaves for the next.
//!
//! A state is a tensor of a fixed shape that the program reads as an input and gives anew as an output. One that
//! grows has room for its bound, and a second state holds its length. A call that ends with a status changes none.

use crate::{Elem, Index, Interval, Program, Status, Symbol, Tensor, Value};

#[derive(Clone)]
pub struct State {
    /// The model's text for the input, dimension or node that it belongs to.
    pub name: String,
    pub kind: StateKind,
    pub before: Value,
    pub after: Value,
    /// The elements after a reset, over and over. `None` if no call reads one that no call has written.
    pub initial: Option<Tensor>,
}

#[derive(Clone)]
pub enum StateKind {
    /// The model's output of this name becomes its input. It may grow along an axis.
    Carried { output: String, growing_axis: Option<usize> },
    /// The value of `symbol`, along which other states grow. A call makes it `next`.
    Length { symbol: Symbol, next: Index },
    /// The same for states that this program only reads or only replaces, and another entry extends or reads.
    Count { most: i64 },
    /// The latest positions of an input: a call drops the first `hop` along the axis, and adds its own.
    Window { axis: usize, hop: usize },
    /// One that the model itself declares.
    Variable,
    /// The same, where the other signatures of its file know it by its name.
    Resource,
    /// Results of a layer on earlier windows.
    Ring,
    /// Where the oldest row of some rings lies.
    Position,
}

impl State {
    /// A count that starts at 0.
    pub fn counter(name: &str, kind: StateKind) -> State {
        let before = Value::new(Elem::I32, &[]);
        State { name: name.to_owned(), kind, after: before.clone(), before, initial: Some(Tensor::scalar(0)) }
    }

    /// Whether a state of this name in another entry is the same one.
    pub fn is_known_to_other_entries(&self) -> bool {
        use StateKind::{Carried, Count, Length, Resource};
        matches!(self.kind, Carried { .. } | Length { .. } | Count { .. } | Resource)
    }

    /// What a reset leaves, with zeros for what is never read.
    pub fn initial_tensor(&self) -> Tensor {
        let elem = self.before.elem();
        let shape = self.before.static_shape().unwrap_or_default();
        let pattern = self.initial.as_ref().map_or(&[0][..], |pattern| pattern.bytes());
        let bytes = pattern.iter().copied().cycle().take(shape.iter().product::<usize>() * elem.bytes());
        Tensor::from_bytes(elem, shape, Vec::from_iter(bytes)).expect("the pattern fills the shape")
    }
}

impl Program {
    /// Whether the cost of a call follows the calls before it, as in a language model.
    pub fn has_growing_state(&self) -> bool {
        self.states.iter().any(|state| matches!(state.kind, StateKind::Length { .. }))
    }

    /// The positions among [`Program::input_values`] and [`Program::output_values`] of all that is updated in one
    /// place: the caller's shared buffers, then the states.
    pub fn updated_pairs(&self) -> Vec<(usize, usize)> {
        let [from, to] = [self.input_values(), self.output_values()].map(|all| all.len() - self.states.len());
        self.shared_buffers
            .iter()
            .copied()
            .chain((0..self.states.len()).map(|n| (from + n, to + n)))
            .collect()
    }

    /// For each length whose next value follows from the dimensions: its position among the states, its symbol, and
    /// a sum of multiples of those that the next value is at least. One past the symbol's bound gives
    /// [`Status::CapacityExceeded`], also where a dimension is out of range.
    pub fn least_lengths(&self) -> Vec<(usize, &Symbol, Index)> {
        let mut found = Vec::new();
        for (position, state) in self.states.iter().enumerate() {
            let StateKind::Length { symbol, next } = &state.kind else { continue };
            let parts = match next.as_atom() {
                Some(crate::Atom::Max(a, b)) => vec![a, b],
                _ => vec![next],
            };
            let is_plain = |term: &crate::Term| match &term.factors[..] {
                [crate::Atom::Symbol(size)] => {
                    term.coefficient.abs() < 1 << 24 && (size == symbol || self.dims.contains(size))
                }
                _ => false,
            };
            let sums = parts
                .into_iter()
                .filter(|part| part.terms().iter().all(is_plain) && **part != symbol.index());
            found.extend(sums.map(|sum| (position, symbol, sum.clone())));
        }
        found
    }

    /// What a call checks first.
    pub fn check_dims(&self, dims: &[i64], states: &[Tensor]) -> Result<(), Status> {
        if self.dims.iter().zip(dims).all(|(dim, &size)| Interval::point(size).within(dim.range())) {
            return Ok(());
        }
        let overflows = |(position, symbol, sum): (usize, &Symbol, Index)| {
            let size = |of: &Symbol| match of == symbol {
                true => Some(states[position].integer(0)),
                false => Some(dims[self.dims.iter().position(|dim| dim == of)?]),
            };
            sum.evaluate(&size) > Some(symbol.range().max)
        };
        Err(if self.least_lengths().into_iter().any(overflows) {
            Status::CapacityExceeded
        } else {
            Status::DimOutOfRange
        })
    }
}
