//! The infix operators of values. They bind as Python's do, so that both forms of an op read alike.

use crate::function::Function::{self, *};

/// From the loosest to the tightest.
const LEVELS: [&[(&str, Function)]; 7] = [
    &[("==", Equal), ("!=", NotEqual), ("<", Less), ("<=", LessEqual), (">", Greater), (">=", GreaterEqual)],
    &[("|", BitOr)],
    &[("^", BitXor)],
    &[("&", BitAnd)],
    &[("<<", ShiftLeft), (">>", ShiftRight)],
    &[("+", Add), ("-", Sub)],
    &[("*", Mul), ("/", Div)],
];

#[derive(Clone, Copy)]
pub(super) struct Operator {
    pub mark: &'static str,
    pub function: Function,
    pub level: usize,
}

impl Operator {
    fn all() -> impl Iterator<Item = Operator> {
        let rows = LEVELS.into_iter().enumerate();
        rows.flat_map(|(level, row)| {
            row.iter().map(move |&(mark, function)| Operator { mark, function, level })
        })
    }

    pub fn with_mark(mark: &str) -> Option<Operator> {
        Operator::all().find(|operator| operator.mark == mark)
    }

    pub fn for_function(name: &str) -> Option<Operator> {
        Operator::all().find(|operator| operator.function.name() == name)
    }
}
