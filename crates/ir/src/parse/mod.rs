//! Reads the text form of the IR, which `docs/ir-text.md` describes. It takes what the printer writes, and shorter
//! forms for tests that are written by hand.
//!
//! Expressions are built by the usual constructors, so they fold as they are read.

mod constant;
mod expression;
mod interface;
mod node;
mod statement;
mod syntax;
mod tokens;

use crate::{BinaryOp, Expr, Local, Origin, Program, Symbol, Value, Var, verify};
use std::collections::HashMap;
use std::rc::Rc;
use tokens::Tokens;

/// Why a text is no valid program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ParseError {
    /// Counts from 1.
    pub line: usize,
    pub cause: String,
}

type Parsed<T> = Result<T, ParseError>;

/// Gives a verified program.
///
/// ```
/// let program = kilnc_ir::parse(
///     r#"input "x" %x: f32[64]
///        @w = f32[64, 64] random(1)
///        %y: f32[64] = compute(n < 64) max(sum(k < 64: %x[k] * @w[n, k]), 0)
///        output "y" %y"#,
/// );
/// assert_eq!(program.unwrap().nodes.len(), 1);
/// ```
pub fn parse(text: &str) -> Result<Program, ParseError> {
    let mut parser = Parser { tokens: Tokens::of(text)?, ..Parser::default() };
    let (program, node_lines) = parser.program()?;
    match verify(&program) {
        Ok(()) => Ok(program),
        Err(cause) => {
            let line = node_lines.get(valid_nodes(&program)).copied().unwrap_or(parser.tokens.line());
            Err(ParseError { line, cause: cause.to_string() })
        }
    }
}

/// How many nodes come before the first that the verifier refuses.
fn valid_nodes(program: &Program) -> usize {
    let mut start = Program { outputs: Vec::new(), ..program.clone() };
    for state in start.states.iter_mut() {
        state.after = state.before.clone();
    }
    let counts = Vec::from_iter(1..=program.nodes.len());
    counts.partition_point(|&count| {
        start.nodes = program.nodes[..count].to_vec();
        verify(&start).is_ok()
    })
}

/// Whether a size of this name must be quoted, because the word means something else.
pub(crate) fn is_reserved(name: &str) -> bool {
    const WORDS: &str = "NaN as break compute conversion decode_image dim else extern fail false for from if imposed inf \
        input keep kernel labels let loop output quantization quantized share state then true update while yield";
    let is_numbered = |number: &str| number.parse::<usize>().is_ok();
    WORDS.split(' ').any(|word| word == name) || name.strip_prefix(['i', 'v', 'e']).is_some_and(is_numbered)
}

#[derive(Default)]
struct Parser {
    tokens: Tokens,
    /// By their names with the `%` or `@`.
    values: HashMap<String, Value>,
    symbols: HashMap<String, Symbol>,
    origins: HashMap<(String, String), Rc<Origin>>,
    /// What the current node has named.
    names: HashMap<String, Named>,
    /// The text does not name the accumulator of a plain reduction, so equal texts share one here.
    reductions: HashMap<(BinaryOp, Vec<Var>, Expr), Expr>,
}

#[derive(Clone)]
enum Named {
    Var(Var),
    Local(Local),
    Shared(Expr),
}

fn fault<T>(line: usize, cause: impl Into<String>) -> Parsed<T> {
    Err(ParseError { line, cause: cause.into() })
}

/// The variant that the printer writes as this word.
fn variant<T: Copy + std::fmt::Debug>(all: &[T], word: &str) -> Option<T> {
    all.iter().copied().find(|&variant| crate::text::lowercase(variant) == word)
}
