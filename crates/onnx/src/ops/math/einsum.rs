//! Einsum, as a chain of products of two operands. Each index is summed as soon as nothing later needs it.

use crate::ops::prelude::*;
use std::collections::BTreeMap;

pub const OPERATORS: &[Operator] = &[op("Einsum", einsum)];

/// An index of the equation. The axes of an ellipsis are counted from its end, and sort before the letters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Ellipsis(std::cmp::Reverse<usize>),
    Letter(char),
}

struct Term {
    value: Value,
    labels: Vec<Label>,
}

fn einsum(cx: &mut Context) -> Result<Outputs> {
    let operands = cx.inputs(0)?;
    let equation = String::from_utf8_lossy(&cx.bytes("equation")?).replace(' ', "");
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let texts: Vec<&str> = left.split(',').collect();
    ensure!(
        texts.len() == operands.len(),
        "'{equation}' has {} terms, for {} inputs",
        texts.len(),
        operands.len()
    );
    let elem = operands[0].elem();

    let mut terms = Vec::new();
    let mut extents = BTreeMap::<Label, Index>::new();
    let mut uses = BTreeMap::new();
    for (text, value) in texts.into_iter().zip(operands) {
        let labels = labels(text, value.rank().saturating_sub(text.replace("...", "").len()))?;
        ensure_shapes!(
            labels.len() == value.rank(),
            "the term '{text}' does not fit an input of rank {}",
            value.rank()
        );
        for (label, extent) in labels.iter().zip(value.shape()) {
            let known = extents.get(label).unwrap_or(extent).clone();
            let joint = cx.broadcast(&[&shape![known], &shape![extent]]).map_err(|error| match label {
                Label::Letter(letter) => error.note(format!("they are extents of the index '{letter}'")),
                Label::Ellipsis(_) => error.note("they are extents under the ellipsis"),
            })?;
            extents.insert(*label, joint[0].clone());
            *uses.entry(*label).or_insert(0) += 1;
        }
        terms.push(Term { value, labels });
    }
    let is_ellipsis = |label: &Label| matches!(label, Label::Ellipsis(_));
    let output = match right {
        Some(text) => labels(text, extents.keys().filter(|label| is_ellipsis(label)).count())?,
        None => extents.keys().copied().filter(|label| is_ellipsis(label) || uses[label] == 1).collect(),
    };
    for (n, label) in output.iter().enumerate() {
        let is_sound = extents.contains_key(label) && !output[..n].contains(label);
        ensure!(is_sound, "the output of '{equation}' repeats an index, or has one that no input has");
    }

    let last_use: BTreeMap<Label, usize> = terms
        .iter()
        .enumerate()
        .flat_map(|(n, term)| term.labels.iter().map(move |&label| (label, n)))
        .collect();
    let count = terms.len();
    let mut so_far = None::<Term>;
    for (n, term) in terms.into_iter().enumerate() {
        let is_needed_later = |label: &Label| output.contains(label) || last_use[label] > n;
        let is_shared = |label: &Label| so_far.as_ref().is_some_and(|other| other.labels.contains(label));
        let kept = distinct([&term], |label| is_needed_later(label) || is_shared(label));
        let term = if kept == term.labels {
            term
        } else {
            contract(cx, &[&term], kept, &extents, elem.arithmetic())?
        };
        let factors: Vec<&Term> = so_far.iter().chain([&term]).collect();
        so_far = Some(match factors[..] {
            _ if n + 1 == count => contract(cx, &factors, output.clone(), &extents, elem)?,
            [_] => term,
            _ => contract(
                cx,
                &factors,
                distinct(factors.clone(), is_needed_later),
                &extents,
                elem.arithmetic(),
            )?,
        });
    }
    Ok(so_far.expect("there is at least one input").value.into())
}

fn labels(term: &str, ellipsis_rank: usize) -> Result<Vec<Label>> {
    let (before, after, rank) = term.split_once("...").map_or((term, "", 0), |(a, b)| (a, b, ellipsis_rank));
    let is_plain = before.chars().chain(after.chars()).all(|c| c.is_ascii_alphabetic());
    ensure!(is_plain, "the term '{term}' may hold only letters and one ellipsis");
    let ellipsis = (0..rank).rev().map(|axis| Label::Ellipsis(std::cmp::Reverse(axis)));
    Ok(before.chars().map(Label::Letter).chain(ellipsis).chain(after.chars().map(Label::Letter)).collect())
}

/// The chosen labels of the terms, each once, in order of appearance.
fn distinct<'a>(terms: impl IntoIterator<Item = &'a Term>, chosen: impl Fn(&Label) -> bool) -> Vec<Label> {
    let mut labels = Vec::new();
    for label in terms.into_iter().flat_map(|term| &term.labels) {
        if chosen(label) && !labels.contains(label) {
            labels.push(*label);
        }
    }
    labels
}

/// The product of the factors, summed over every label but those kept.
fn contract(
    cx: &mut Context,
    factors: &[&Term],
    kept: Vec<Label>,
    extents: &BTreeMap<Label, Index>,
    elem: Elem,
) -> Result<Term> {
    let summed = distinct(factors.iter().copied(), |label| !kept.contains(label));
    let shape = |labels: &[Label]| labels.iter().map(|label| extents[label].clone()).collect::<Vec<_>>();
    cx.check_limits(elem, &shape(&kept))?;
    let value = cx.compute(elem, &shape(&kept), |at| {
        sum(&shape(&summed), |inner| {
            let point: BTreeMap<&Label, &Index> =
                kept.iter().zip(at).chain(summed.iter().zip(inner)).collect();
            let load = |term: &&Term| {
                let at: Vec<Index> = term.labels.iter().map(|label| point[label].clone()).collect();
                broadcast_at(&term.value, &shape(&term.labels), &at)
            };
            factors.iter().map(load).reduce(|a, b| a * b).expect("there is a factor")
        })
    });
    Ok(Term { value, labels: kept })
}
