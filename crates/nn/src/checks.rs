//! Conditions on axes, shapes and values. One that always fails refuses the model, one that always holds
//! costs nothing, and any other is checked at run time.

use crate::types::list;
use crate::{Error, Result};
use kilnc_ir::{Atom, Builder, Elem, Expr, Index, Interval, Status, Value};
use std::ops::DerefMut;

/// `then` where the condition holds, else `otherwise`.
pub fn choose(condition: Expr, then: impl Into<Index>, otherwise: impl Into<Index>) -> Index {
    condition.select(then.into(), Expr::from(otherwise.into())).to_index()
}

/// A position that counts from the end where it is negative. It is not checked.
pub fn wrapped(position: &Index, extent: &Index) -> Index {
    position + extent * (-position.clone()).clamped(0, 1)
}

/// What a negative index means.
#[derive(Clone, Copy, PartialEq)]
pub enum Negative {
    CountsFromEnd,
    IsFault,
}

type Position = Box<dyn Fn(&[Index]) -> Index>;

/// For whatever a front end builds IR with.
pub trait Checks: DerefMut<Target = Builder> {
    /// Makes an index fit to be an extent, up to `bound` if it is read from data.
    fn bounded(&mut self, size: Index, bound: &Index) -> Result<Index> {
        Ok(self.size(size, bound)?)
    }

    /// Refuses a tensor past the stated limits.
    fn check_limits(&self, elem: Elem, shape: &[Index]) -> Result<()>;

    /// The program ends with `status` unless the condition holds. `cause` explains one that never does.
    fn check(&mut self, condition: Expr, status: Status, cause: impl FnOnce() -> String) -> Result<()> {
        self.check_all(&[], |_| condition, status, cause)
    }

    /// [`Checks::check`] at every point of a domain.
    fn check_all(
        &mut self,
        extents: &[Index],
        condition: impl FnOnce(&[Index]) -> Expr,
        status: Status,
        cause: impl FnOnce() -> String,
    ) -> Result<()> {
        self.require_all(extents, condition, status).map_err(|_| Error::new(cause()).always(status))
    }

    /// Checks that two extents are equal, and gives the simpler. `what` is a plural, such as "the channels".
    fn same_extent(&mut self, a: &Index, b: &Index, what: &str) -> Result<Index> {
        self.check(a.equals(b), Status::ShapeMismatch, || format!("mismatch in {what}: {a} and {b}"))?;
        Ok(simpler(a, b).clone())
    }

    /// Checks the shape of the operand that `what` names.
    fn expect_shape(&mut self, value: &Value, shape: &[Index], what: &str) -> Result<()> {
        let extents = value.shape().iter().zip(shape).map(|(found, needed)| found.equals(needed));
        let fits = Expr::every(extents).and(value.rank() == shape.len());
        self.check(fits, Status::ShapeMismatch, || {
            format!("shape mismatch: {what} has shape {}, and must have {}", list(value.shape()), list(shape))
        })
    }

    /// The one element of the operand that `what` names, whatever its rank.
    fn only_element(&mut self, value: &Value, what: &str) -> Result<Expr> {
        self.check(value.count().equals(1), Status::ShapeMismatch, || {
            format!("{what} must have one element, and has shape {}", list(value.shape()))
        })?;
        Ok(value.at(&vec![0.into(); value.rank()]))
    }

    /// An axis from `-rank` to `rank - 1`, counted from the front.
    fn normal_axis(&self, axis: i64, rank: usize) -> Result<usize> {
        match (-(rank as i64)..rank as i64).contains(&axis) {
            true => Ok(axis.rem_euclid(rank as i64) as usize),
            false => Err(axis_error(&axis.into(), rank)),
        }
    }

    /// Axes that may be known only at run time, checked and counted from the front.
    fn normal_axes(&mut self, axes: &[Index], rank: usize) -> Result<Vec<Index>> {
        let mut normal = Vec::new();
        for axis in axes {
            let in_range = (axis + rank).within(2 * rank);
            self.require(in_range, Status::IndexOutOfRange).map_err(|_| axis_error(axis, rank))?;
            normal.push(wrapped(axis, &rank.into()));
        }
        Ok(normal)
    }

    /// [`Checks::normal_axes`], of which no two may be the same.
    fn distinct_axes(&mut self, axes: &[Index], rank: usize) -> Result<Vec<Index>> {
        let cause = || format!("the axes {} repeat, or are too many for rank {rank}", list(axes));
        self.check((axes.len() <= rank.max(1)).into(), Status::IndexOutOfRange, cause)?;
        let normal = self.normal_axes(axes, rank)?;
        for (n, axis) in normal.iter().enumerate() {
            let is_new = Expr::every(normal[..n].iter().map(|earlier| !earlier.equals(axis)));
            self.check(is_new, Status::InvalidValue, cause)?;
        }
        Ok(normal)
    }

    /// Checks that every element of `indices` names a position of an axis. The function it gives turns subscripts
    /// of `indices` into a subscript of that axis.
    fn positions(&mut self, indices: &Value, extent: &Index, negative: Negative) -> Result<Position> {
        let wraps = negative == Negative::CountsFromEnd;
        let out_of_range =
            |index: i64| format!("index {index} is out of range for an axis of extent {extent}");
        let mut known = None;
        if let Some(tensor) = self.evaluate(indices).filter(|tensor| !tensor.is_empty()) {
            let values = || tensor.iter().map(|index| index.to_i64());
            let range = Interval::new(values().min().unwrap_or(0), values().max().unwrap_or(0));
            for index in [range.min, range.max] {
                // `!index` is `-index - 1`, which cannot overflow.
                let fits = extent.above(index.max(!index).min(kilnc_ir::MAX_EXTENT)).and(wraps || index >= 0);
                self.check(fits, Status::IndexOutOfRange, || out_of_range(index))?;
            }
            known = Some(range);
        } else {
            let below_zero = if wraps { extent.clone() } else { 0.into() };
            let fits = |at: &[Index]| (indices.at(at).to_index() + &below_zero).within(extent + &below_zero);
            let cause = || format!("an index is out of range for an axis of extent {extent}");
            self.check_all(indices.shape(), fits, Status::IndexOutOfRange, cause)?;
        }
        let indices = indices.clone();
        let extent = extent.clone();
        Ok(Box::new(move |at: &[Index]| {
            let element = indices.at(at);
            let index = match (element.as_index(), known) {
                (None, Some(range)) => Index::from_atom(Atom::Read(element.cast(Elem::I64), range)),
                _ => element.to_index(),
            };
            let position = if wraps { wrapped(&index, &extent) } else { index };
            // The clamp keeps the load in bounds wherever a later stage moves it.
            position.clamped(0, &extent - 1)
        }))
    }
}

fn axis_error(axis: &Index, rank: usize) -> Error {
    Error::new(format!("axis {axis} is out of range for rank {rank}")).always(Status::IndexOutOfRange)
}

/// Of two extents that are equal at run time, the one that tells later stages more.
pub(super) fn simpler<'a>(a: &'a Index, b: &'a Index) -> &'a Index {
    let cost = |extent: &Index| {
        (
            extent.as_const().is_none(),
            !extent.is_known_at_entry(),
            extent.as_symbol().is_none(),
            extent.terms().len(),
        )
    };
    if cost(b) < cost(a) { b } else { a }
}
