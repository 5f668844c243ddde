//! NumPy broadcasting, also of extents that turn out to be 1 only at run time.

use super::checks::simpler;
use super::{Checks, choose};
use crate::types::list;
use crate::{Error, Result};
use kilnc_ir::{Atom, Elem, Expr, Index, Status, Value};

/// The element of `value` that a point of the broadcast `shape` sees.
pub fn broadcast_at(value: &Value, shape: &[Index], at: &[Index]) -> Expr {
    value.at(&stretched(value.shape(), shape, at))
}

/// The subscripts into shape `from` of a point of shape `to`, which it has been checked to broadcast to.
pub fn stretched(from: &[Index], to: &[Index], at: &[Index]) -> Vec<Index> {
    let skipped = to.len() - from.len();
    let subscript = |(axis, extent): (usize, &Index)| match &at[skipped + axis] {
        _ if extent.is(1) => 0.into(),
        at if may_stretch(extent, &to[skipped + axis]) => at.least(extent - 1),
        at => at.clone(),
    };
    from.iter().enumerate().map(subscript).collect()
}

/// Whether `extent` can be 1 while `target` is more.
fn may_stretch(extent: &Index, target: &Index) -> bool {
    match extent.as_atom() {
        _ if extent == target => false,
        // A slice that is cut off by a table's size, as of position embeddings.
        Some(Atom::Min(a, b)) => may_stretch(a, target) || may_stretch(b, target),
        _ => extent.range().min <= 1 && extent.range().max >= 1 && !target.is_at_most(extent),
    }
}

impl<T: Checks> Broadcasts for T {}

pub trait Broadcasts: Checks {
    /// The shape that all of these broadcast to. Read each operand with [`broadcast_at`].
    fn broadcast(&mut self, shapes: &[&[Index]]) -> Result<Vec<Index>> {
        let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
        let mut joint = vec![Index::from(1); rank];
        for shape in shapes {
            for (so_far, extent) in joint[rank - shape.len()..].iter_mut().zip(*shape) {
                *so_far = self.joint_extent(so_far, extent).map_err(|_| {
                    let shapes: Vec<String> = shapes.iter().map(|shape| list(shape)).collect();
                    Error::new(format!("shapes {} cannot be broadcast together", shapes.join(" and ")))
                        .always(Status::ShapeMismatch)
                })?;
            }
        }
        self.check_limits(Elem::Bool, &joint).map(|()| joint)
    }

    fn joint_extent(&mut self, a: &Index, b: &Index) -> Result<Index> {
        if a == b || b.is(1) {
            return Ok(a.clone());
        } else if a.is(1) {
            return Ok(b.clone());
        }
        let cannot_be_one = |extent: &Index| extent.range().min > 1 || extent.range().max < 1;
        let (joint, fits) = if cannot_be_one(a) && cannot_be_one(b) {
            (simpler(a, b).clone(), a.equals(b))
        } else if cannot_be_one(a) || cannot_be_one(b) {
            let (joint, other) = if cannot_be_one(a) { (a, b) } else { (b, a) };
            (joint.clone(), other.equals(joint).or(other.equals(1)))
        } else if a.is_known_at_entry() && b.is_known_at_entry() {
            // The maximum keeps the shape a function of the inputs' shapes. It makes 0 against 1 a fault.
            match may_stretch(a, b) || may_stretch(b, a) {
                true => (a.greatest(b), a.equals(b).or(a.least(b).equals(1))),
                false => (simpler(a, b).clone(), a.equals(b)),
            }
        } else {
            let joint = self.bounded(choose(a.equals(1), b, a), &a.capacity().greatest(b.capacity()))?;
            (joint, a.equals(b).or(a.equals(1)).or(b.equals(1)))
        };
        self.require(fits, Status::ShapeMismatch)?;
        Ok(joint)
    }

    /// Checks that the operand that `what` names broadcasts to `shape` without changing it.
    fn broadcast_to(&mut self, value: &Value, shape: &[Index], what: &str) -> Result<()> {
        let pairs = value.shape().iter().rev().zip(shape.iter().rev());
        let fits = Expr::every(pairs.map(|(extent, target)| extent.equals(target).or(extent.equals(1))));
        self.check(fits.and(value.rank() <= shape.len()), Status::ShapeMismatch, || {
            format!("{what} has shape {}, which cannot be broadcast to {}", list(value.shape()), list(shape))
        })
    }

    /// A function of the operands' elements under broadcasting, cast to `elem`.
    fn elementwise(
        &mut self,
        elem: Elem,
        operands: &[Value],
        function: impl FnOnce(&[Expr]) -> Expr,
    ) -> Result<Value> {
        let shape = self.broadcast(&operands.iter().map(Value::shape).collect::<Vec<_>>())?;
        Ok(self.compute(elem, &shape, |at| {
            function(&operands.iter().map(|operand| broadcast_at(operand, &shape, at)).collect::<Vec<_>>())
        }))
    }
}
