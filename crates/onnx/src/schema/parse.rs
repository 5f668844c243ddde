//! The committed schema files. A line is one version of one operator, in five columns:
//!
//! ```text
//! DOMAIN NAME SINCE | INPUT... | OUTPUT... | ATTRIBUTE... | CONSTRAINT...
//! ```
//!
//! - An operand is `name:TYPE`, where the type is a variable or an element type. `?` follows an optional one,
//!   `+` or `*` a variadic one, and `~` before those lets its types differ.
//! - An attribute is `name:kind`, then `!` if it is required or `=default`.
//! - A constraint is `T=f16,f32/seq:f16,f32`: groups of element types, each behind its containers.
//!
//! The files are part of the source, so a malformed line is a bug, which a test catches.

use super::{Arity, Formal, FormalAttribute, Schema};
use crate::model::Attribute;
use bytes::Bytes;

pub(super) fn schemas() -> impl Iterator<Item = Schema> {
    let lines = include_str!("onnx.txt").lines().chain(include_str!("onnxruntime.txt").lines());
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(schema)
}

fn schema(line: &'static str) -> Schema {
    let mut columns = line.split('|').map(str::split_ascii_whitespace);
    let mut column = || columns.next().expect("five columns");
    let [domain, name, since] = column().collect::<Vec<_>>()[..] else {
        panic!("a malformed schema: {line}")
    };
    Schema {
        domain: if domain == "ai.onnx" { "" } else { domain },
        name,
        since: since.parse().expect("a version"),
        inputs: column().map(formal).collect(),
        outputs: column().map(formal).collect(),
        attributes: column().map(attribute).collect(),
        constraints: column().map(|word| word.split_once('=').expect("a constraint")).collect(),
    }
}

fn formal(word: &'static str) -> Formal {
    let (name, marked) = word.split_once(':').expect("an operand's type");
    let arity = match marked.chars().last() {
        Some('?') => Arity::Optional,
        Some('+') => Arity::OneOrMore,
        Some('*') => Arity::Any,
        _ => Arity::One,
    };
    Formal {
        name,
        variable: marked.trim_end_matches(['?', '+', '*', '~']),
        arity,
        mixed: marked.contains('~'),
    }
}

fn attribute(word: &'static str) -> FormalAttribute {
    let (name, rest) = word.split_once(':').expect("an attribute's kind");
    let (kind, default) = rest.split_once('=').map_or((rest, None), |(kind, text)| (kind, Some(text)));
    let int = |text: &str| text.parse().expect("an integer");
    let default = default.map(|text| match kind {
        "int" => Attribute::Int(int(text)),
        "ints" => Attribute::Ints(text.split(',').map(int).collect()),
        "float" => Attribute::Float(text.parse().expect("a number")),
        "string" => Attribute::String(text.into()),
        "strings" => Attribute::Strings(text.split(',').map(Bytes::from).collect()),
        _ => panic!("a default of kind {kind}"),
    });
    FormalAttribute { name, kind: kind.trim_end_matches('!'), required: kind.ends_with('!'), default }
}
