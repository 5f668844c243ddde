//! The text that `kilnc.opdsl` writes: the op language under LLVM's rules, with the Python line of each part.
//!
//! It starts with [`HEADER`]. A comment `#@ LINE<tab>PATH<tab>CODE` says where the text after it comes from.

use crate::affine::Affine;
use crate::error::Result;
use crate::model::{Access, Definition, Operand};

pub(crate) const HEADER: &str = "#!kilnc.opdsl\n";

pub(crate) fn parse(text: &str) -> Result<Vec<Definition>> {
    let mut definitions = crate::text::parse(text)?;
    for definition in &mut definitions {
        if let Some(accesses) = indexing_maps(definition) {
            crate::yaml::follow_indexing_maps(definition, &accesses);
        }
    }
    Ok(definitions)
}

/// The one access of each operand, if the op is one that LLVM would take.
fn indexing_maps(definition: &Definition) -> Option<Vec<Access>> {
    let [comprehension] = &definition.comprehensions[..] else { return None };
    let accesses = [definition.reads(comprehension), vec![comprehension.target.clone()]].concat();
    let text = |access: &Access| Vec::from_iter(access.subscripts.iter().map(Affine::to_string));
    let only = |operand: &Operand| {
        let mut own = accesses.iter().filter(|access| access.operand.text == operand.name.text);
        let first = own.next()?;
        let is_symbolic =
            !operand.is_output() || operand.shape().iter().all(|extent| extent.as_symbol().is_some());
        (is_symbolic && own.all(|other| text(other) == text(first))).then(|| first.clone())
    };
    definition.operands.iter().filter(|operand| !operand.is_attribute()).map(only).collect()
}

pub(crate) struct Line<'a> {
    pub number: usize,
    pub path: &'a str,
    pub code: &'a str,
}

/// The Python line that gave the text at this offset.
pub(crate) fn line_of(text: &str, offset: usize) -> Option<Line<'_>> {
    if !text.starts_with(HEADER) {
        return None;
    }
    let before = text.get(..offset)?;
    let mut fields = before.lines().rev().find_map(|line| line.strip_prefix("#@ "))?.splitn(3, '\t');
    Some(Line {
        number: fields.next()?.parse::<u32>().ok()? as usize,
        path: fields.next()?,
        code: fields.next()?,
    })
}
