//! Sorting inside a kernel, and the greatest or least elements along an axis.

use kilnc_ir::{Atom, Builder, Elem, Expr, Index, Interval, KernelBuilder, MAX_EXTENT, Value, shape};

/// An integer that the operator's own code keeps from 0 to [`MAX_EXTENT`], as a subscript.
pub fn trusted(position: Expr) -> Index {
    let read = || Index::from_atom(Atom::Read(position.cast(Elem::I64), Interval::new(0, MAX_EXTENT)));
    position.as_const().map_or_else(read, |known| known.to_i64().max(0).into())
}

/// Ascending order, in which NaN comes last and equals itself.
pub fn precedes(a: &Expr, b: &Expr) -> Expr {
    a.below(b).or(b.is_nan().and(!a.is_nan()))
}

/// Sorts positions by heap, which needs no recursion and no further memory.
pub struct Sorter<'a> {
    /// `I32`, a vector with room for the positions that are kept.
    pub order: &'a Value,
    /// A strict total order of positions.
    pub precedes: &'a dyn Fn(&Index, &Index) -> Expr,
}

impl Sorter<'_> {
    pub fn position(&self, rank: impl Into<Index>) -> Index {
        trusted(self.order.at(&[rank.into()]))
    }

    /// Leaves the first `kept` of the positions below `count` in `order`, in time `count * log(kept)`.
    pub fn sort(&self, kernel: &mut KernelBuilder, count: &Index, kept: &Index) {
        // The heap's root is the last of the positions that are kept so far.
        kernel.repeat(kept, |kernel, step| {
            let slot = kept - 1 - step;
            self.sift_down(kernel, slot.clone(), &slot, kept);
        });
        if count != kept {
            kernel.when(kept.above(0), |kernel| {
                kernel.repeat((count - kept).greatest(0), |kernel, step| {
                    let position = step + kept;
                    let displaces = (self.precedes)(&position, &self.position(0));
                    kernel.when(displaces, |kernel| self.sift_down(kernel, position, &0.into(), kept));
                });
            });
        }
        kernel.repeat((kept - 1).greatest(0), |kernel, step| {
            let size = kept - 1 - step;
            let displaced = kernel.keep_index(self.position(&size));
            kernel.store(self.order, std::slice::from_ref(&size), self.position(0));
            self.sift_down(kernel, displaced, &0.into(), &size);
        });
    }

    fn sift_down(&self, kernel: &mut KernelBuilder, position: Index, start: &Index, size: &Index) {
        let hole = kernel.local(start);
        kernel.repeat_while((hole.get() * 2 + 1).below(size), |kernel| {
            let local = kernel.local(hole.get() * 2 + 1);
            let child = trusted(local.get());
            kernel.when((&child + 1).below(size), |kernel| {
                let is_right_later = (self.precedes)(&self.position(&child), &self.position(&child + 1));
                kernel.set(&local, local.get() + is_right_later.cast(Elem::I64));
            });
            let later = kernel.keep_index(self.position(&child));
            kernel.when(!(self.precedes)(&position, &later), KernelBuilder::leave_loop);
            kernel.store(self.order, &[trusted(hole.get())], later);
            kernel.set(&hole, &local);
        });
        kernel.store(self.order, &[trusted(hole.get())], position);
    }
}

/// The `k` largest or smallest elements along an axis, in order, and their positions as `position_type`. Of equal
/// elements the earlier comes first. The caller has checked that the axis has `k` elements.
pub fn top_k(
    builder: &mut Builder,
    x: &Value,
    axis: usize,
    k: &Index,
    is_largest: bool,
    position_type: Elem,
) -> [Value; 2] {
    let with = |all: &[Index], own: &Index| [&all[..axis], &shape![own], &all[axis + 1..]].concat();
    let shape = with(x.shape(), k);
    builder.kernel(|kernel| {
        let values = kernel.output(x.elem(), &shape);
        let positions = kernel.output(position_type, &shape);
        let order = kernel.scratch(Elem::I32, &shape![k]);
        kernel.repeat_over(&with(x.shape(), &1.into()), |kernel, at| {
            let element = |position: &Index| x.at(&with(at, position));
            let ranks_higher = |a: &Index, b: &Index| {
                let low = element(if is_largest { b } else { a });
                let high = element(if is_largest { a } else { b });
                precedes(&low, &high).or(a.below(b).and(!precedes(&high, &low)))
            };
            let sorter = Sorter { order: &order, precedes: &ranks_higher };
            sorter.sort(kernel, &x.shape()[axis], k);
            kernel.repeat(k, |kernel, rank| {
                kernel.store(&values, &with(at, rank), element(&sorter.position(rank)));
                kernel.store(&positions, &with(at, rank), sorter.position(rank));
            });
        });
        [values, positions]
    })
}
