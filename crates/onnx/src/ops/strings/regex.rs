//! RegexFullMatch: the pattern becomes a deterministic automaton, whose table the program walks byte by byte.

use crate::ops::movement::ordering::length_of;
use crate::ops::prelude::*;
use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::primitives::StateID;
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};
use std::collections::HashMap;

pub const OPERATORS: &[Operator] = &[op("RegexFullMatch", full_match)];

/// An automaton can be exponentially larger than its pattern.
const AUTOMATON_BYTES: usize = 4 << 20;

/// Bytes that no state tells apart share a column.
pub struct Table {
    columns: Value,
    transitions: Value,
    /// By the column of the byte before the match; the last is for the start of the text.
    starts: Value,
    /// Whether a match ends before the byte that led to a state, and whether one would at the end of the text.
    matched: Value,
    accepts: Value,
}

impl Table {
    fn column(&self, byte: Expr) -> Index {
        self.columns.at(&[byte.to_index()]).to_index().clamped(0, &self.transitions.shape()[1] - 1)
    }

    fn row(&self, state: &Expr) -> Index {
        state.to_index().clamped(0, self.accepts.count() - 1)
    }

    /// The state at the start of the text, or after this byte. State 0 leads to no match.
    pub fn start(&self, after: Option<Expr>) -> Expr {
        self.starts.at(&[after.map_or(self.starts.count() - 1, |byte| self.column(byte))]).cast(Elem::I32)
    }

    pub fn next(&self, state: &Expr, byte: Expr) -> Expr {
        self.transitions.at(&[self.row(state), self.column(byte)]).cast(Elem::I32)
    }

    pub fn matches_empty(&self) -> bool {
        self.accepts(&self.start(None)).is(1.0)
    }

    pub fn has_matched(&self, state: &Expr) -> Expr {
        self.matched.at(&[self.row(state)])
    }

    pub fn accepts(&self, state: &Expr) -> Expr {
        self.accepts.at(&[self.row(state)])
    }
}

fn full_match(cx: &mut Context) -> Result<Outputs> {
    let x = cx.string_input(0)?;
    let table = table(&cx.bytes("pattern")?)?;
    let matches = cx.compute(Elem::Bool, x.shape(), |at| {
        let step = |position: &[Index], state: &[Expr]| vec![table.next(&state[0], x.byte(at, &position[0]))];
        table.accepts(&fold(&[length_of(&x, at)], &[table.start(None)], step)[0])
    });
    Ok(matches.into())
}

pub fn table(pattern: &[u8]) -> Result<Table> {
    let Ok(pattern) = str::from_utf8(pattern) else { bail!("a pattern is not UTF-8") };
    let limit = Some(AUTOMATON_BYTES);
    let config = dense::Config::new().match_kind(MatchKind::All).start_kind(StartKind::Anchored);
    let automaton = dense::Builder::new()
        .configure(config.dfa_size_limit(limit).determinize_size_limit(Some(AUTOMATON_BYTES * 8)))
        .thompson(thompson::Config::new().nfa_size_limit(limit))
        .build(&from_re2(pattern))
        .map_err(|error| {
            let mut cause: &dyn std::error::Error = &error;
            while let Some(inner) = cause.source() {
                cause = inner;
            }
            let cause = cause.to_string();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Error::new(format!("the pattern '{pattern}' cannot be compiled: {cause}"))
                .remedy(format!("use RE2's syntax, and keep the automaton under {AUTOMATON_BYTES} bytes"))
        })?;
    let classes = automaton.byte_classes();
    let examples: Vec<u8> = classes.representatives(..).filter_map(|unit| unit.as_u8()).collect();
    let mut states = vec![StateID::ZERO];
    let mut numbers = HashMap::from([(StateID::ZERO, 0)]);
    let mut number = |states: &mut Vec<StateID>, state| {
        *numbers.entry(state).or_insert_with(|| {
            states.push(state);
            states.len() as i32 - 1
        })
    };
    let start = |before| {
        let config = start::Config::new().anchored(Anchored::Yes).look_behind(before);
        number(&mut states, automaton.start_state(&config).expect("anchored starts were built"))
    };
    let starts: Vec<i32> = examples.iter().copied().map(Some).chain([None]).map(start).collect();
    let mut transitions = Vec::new();
    while let Some(&state) = states.get(transitions.len() / examples.len()) {
        transitions
            .extend(examples.iter().map(|&byte| number(&mut states, automaton.next_state(state, byte))));
    }
    let elem = if states.len() <= 1 << 16 { Elem::U16 } else { Elem::I32 };
    let accepts = states.iter().map(|&state| automaton.is_match_state(automaton.next_eoi_state(state)));
    Ok(Table {
        columns: Value::constant(Tensor::vector(Elem::U8, (0..=u8::MAX).map(|byte| classes.get(byte)))),
        transitions: Value::constant(Tensor::new(elem, &[states.len(), examples.len()], transitions)),
        starts: Value::constant(Tensor::vector(elem, starts)),
        matched: Value::constant(Tensor::vector(
            Elem::Bool,
            states.iter().map(|&state| automaton.is_match_state(state)),
        )),
        accepts: Value::constant(Tensor::vector(Elem::Bool, accepts)),
    })
}

/// ONNX uses RE2's syntax. There `\d`, `\s`, `\w` and `\b` are ASCII, `\Q...\E` quotes, and classes neither
/// nest nor have set operators.
fn from_re2(pattern: &str) -> String {
    let literal = |c: char| format!("\\x{{{:X}}}", u32::from(c));
    let mut translated = String::new();
    let mut rest = pattern;
    // The number of characters of the open class, leaving out its `[` and `^`.
    let mut in_class: Option<usize> = None;
    while let Some(c) = rest.chars().next() {
        let escaped = rest.strip_prefix('\\').and_then(|after| after.chars().next());
        let (length, text) = match (c, escaped, in_class) {
            (_, Some('Q'), None) => {
                let quoted = rest[2..].split("\\E").next().unwrap_or_default();
                (rest.len().min(quoted.len() + 4), quoted.chars().map(literal).collect())
            }
            (_, Some(name @ ('d' | 's' | 'w' | 'D' | 'S' | 'W')), _) => {
                let members = match name.to_ascii_lowercase() {
                    'd' => "0-9",
                    's' => r"\t\n\f\r\x20",
                    _ => "0-9A-Za-z_",
                };
                (2, format!("[{}{members}]", if name.is_uppercase() { "^" } else { "" }))
            }
            (_, Some(name @ ('b' | 'B')), None) => (2, format!("(?-u:\\{name})")),
            (_, Some(mark), _) if mark.is_ascii_punctuation() => (2, literal(mark)),
            (_, Some(other), _) => (1 + other.len_utf8(), format!("\\{other}")),
            ('[', _, None) => {
                let opening = if rest.starts_with("[^") { "[^" } else { "[" };
                (in_class, rest) = (Some(0), &rest[opening.len()..]);
                translated += opening;
                continue;
            }
            ('[', _, Some(_)) if rest.starts_with("[:") && rest.contains(":]") => {
                let length = rest.find(":]").map_or(0, |end| end + 2);
                (length, rest[..length].to_string())
            }
            (']', _, Some(1..)) => {
                in_class = None;
                (1, c.to_string())
            }
            ('[' | ']' | '&' | '~', _, Some(_)) => (1, literal(c)),
            ('-', _, Some(count)) if count == 0 || translated.ends_with('-') => (1, literal(c)),
            _ => (c.len_utf8(), c.to_string()),
        };
        translated += &text;
        (in_class, rest) = (in_class.map(|count| count + 1), &rest[length..]);
    }
    translated
}
