//! Cuts a long float sum into chunks that are summed apart. One running sum grows until it rounds away most of each
//! term, and the error of equal terms does not cancel.

use kilnc_ir::{BinaryOp, Expr, Index, Rewriter, Var};

/// Terms up to which one running sum is kept. Products keep more, as their tiles have no register to spare.
const LONGEST_SUM: i64 = 512;
pub const LONGEST_PRODUCT: i64 = 2048;
/// The terms of a chunk where the sum has no useful bound: right for a few million, and enough for more.
const LARGEST_CHUNK: i64 = 1024;

/// The most terms that each of `lanes` lanes takes over the axes.
fn terms(axes: &[Var], lanes: usize) -> i64 {
    let points = axes.iter().map(|axis| axis.extent().range().max).fold(1, i64::saturating_mul);
    points / lanes as i64
}

/// How many terms a partial sum should take, if the reduction needs partial sums.
pub fn chunk_length(op: BinaryOp, term: &Expr, axes: &[Var], lanes: usize) -> Option<i64> {
    let is_product = term.as_binary(BinaryOp::Mul).is_some_and(|(a, b)| a != b);
    let longest = if is_product { LONGEST_PRODUCT } else { LONGEST_SUM };
    let terms = terms(axes, lanes);
    let is_fixed = axes.iter().all(|axis| axis.extent().as_const().is_some());
    let balanced = if is_fixed { terms.isqrt() } else { terms.isqrt().min(LARGEST_CHUNK) };
    (op == BinaryOp::Add && term.elem().is_float() && terms > longest).then(|| balanced.max(longest / 2))
}

/// An axis as chunks and the steps within one.
pub struct Cut {
    pub chunk: Var,
    pub step: Var,
    /// Replaces the axis.
    pub rewriter: Rewriter<'static>,
}

/// Cuts the first axis into chunks of about `length` terms. `None` if one of its steps has more.
pub fn cut(axes: &[Var], lanes: usize, length: i64) -> Option<Cut> {
    let (axis, inner) = axes.split_first()?;
    let steps = if inner.is_empty() { length * lanes as i64 } else { length / terms(inner, lanes).max(1) };
    let extent = axis.extent();
    let whole = if inner.is_empty() { lanes as i64 } else { 1 };
    // Equal chunks need no code for a remainder.
    let divides =
        |size: &i64| size % whole == 0 && extent.as_const().is_some_and(|extent| extent % size == 0);
    let size = (steps / 2 + 1..=steps).rev().find(divides).or((steps > 0).then_some(steps))?;
    let chunk = Var::new(extent.div_ceil(size));
    let first: Index = chunk.index() * size;
    let step = Var::new(if divides(&size) { size.into() } else { (extent - &first).least(size) });
    let rewriter = Rewriter::binding(std::slice::from_ref(axis), &[first + &step]);
    Some(Cut { chunk, step, rewriter })
}
