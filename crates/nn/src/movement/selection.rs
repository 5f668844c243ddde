//! Positions that are picked by the values there.

use super::prelude::*;

use crate::ordering::{Sorter, trusted};
use kilnc_ir::Write;

/// The positions below `count` at which a condition holds, in order, as an `I64` vector. Its extent becomes
/// that of `axis` of the node's first output.
pub fn positions_where(
    cx: &mut impl Sizing,
    count: &Index,
    axis: usize,
    holds: impl FnOnce(&Index) -> Expr,
) -> Result<Value> {
    let (positions, found) = cx.kernel(|kernel| {
        let positions = kernel.output(Elem::I64, &shape![count]);
        let found = kernel.output(Elem::I64, &[]);
        kernel.repeat(count, |kernel, position| {
            kernel.when(holds(position), |kernel| {
                kernel.store(&positions, &[trusted(found.at(&[]))], position);
                kernel.store(&found, &[], found.at(&[]) + 1);
            });
        });
        (positions, found)
    });
    let extent = cx.counted_extent(&found, count, axis)?;
    Ok(cx.compute(Elem::I64, &[extent], |at| positions.at(at)))
}

/// The subscripts of the elements that are not zero, as an `I64` matrix. The elements lie along `axis`, which is 0
/// or 1, and the axes of `x` along the other.
pub fn subscripts_where(cx: &mut impl Sizing, x: &Value, axis: usize) -> Result<Value> {
    let positions = positions_where(cx, &x.count(), axis, |position| !x.at_flat(position).equals(0))?;
    let ordered =
        |element: &Index, of_x: usize| if axis == 0 { shape![element, of_x] } else { shape![of_x, element] };
    let line = |of_x: usize| {
        Write::new(positions.shape(), |at| {
            let subscripts = positions.at(at).to_index().greatest(0).unflatten(x.shape());
            (ordered(&at[0], of_x), Expr::from(&subscripts[of_x]))
        })
    };
    Ok(cx.assemble(Elem::I64, &ordered(&positions.count(), x.rank()), (0..x.rank()).map(line).collect()))
}

/// Groups of equal items, as `I64` vectors.
pub struct Distinct {
    /// The position of each group's first item.
    pub firsts: Value,
    /// The group of each item.
    pub inverse: Value,
    /// The items in each group.
    pub counts: Value,
}

/// Groups the items below `count`, in ascending order or else in that of their first occurrence. `compare` gives an
/// `I32` that is negative, zero or positive. The number of groups is the extent of `axis` of the node's first output.
pub fn distinct(
    cx: &mut impl Sizing,
    count: &Index,
    is_sorted: bool,
    axis: usize,
    compare: impl Fn(&Index, &Index) -> Expr,
) -> Result<Distinct> {
    let ([firsts, inverse, counts], found) = cx.kernel(|kernel| {
        let [firsts, inverse, counts] = [(); 3].map(|()| kernel.output(Elem::I64, &shape![count]));
        let found = kernel.output(Elem::I64, &[]);
        let [order, leaders] = [(); 2].map(|()| kernel.scratch(Elem::I32, &shape![count]));
        let precedes = |a: &Index, b: &Index| compare(a, b).below(a.below(b).cast(Elem::I32));
        let sorter = Sorter { order: &order, precedes: &precedes };
        sorter.sort(kernel, count, count);

        // Equal items now stand together, led by the one that occurs first.
        let leader = kernel.local(Expr::zero(Elem::I32));
        kernel.repeat(count, |kernel, rank| {
            let position = sorter.position(rank);
            let previous = sorter.position((rank - 1).greatest(0));
            kernel.when(rank.equals(0).or(!compare(&previous, &position).equals(0)), |kernel| {
                kernel.set(&leader, &position)
            });
            kernel.store(&leaders, &[position], &leader);
        });
        // In either order a leader is visited before the rest of its group, and so numbers it.
        kernel.repeat(count, |kernel, step| {
            let position = if is_sorted { sorter.position(step) } else { step.clone() };
            let leader = trusted(at!(leaders[&position]));
            kernel.when(leader.equals(&position), |kernel| {
                kernel.store(&inverse, &shape![&position], found.at(&[]));
                kernel.store(&firsts, &[trusted(found.at(&[]))], &position);
                kernel.store(&found, &[], found.at(&[]) + 1);
            });
            let group = kernel.keep_index(trusted(at!(inverse[leader])));
            kernel.store(&inverse, &[position], &group);
            kernel.store(&counts, &shape![&group], at!(counts[&group]) + 1);
        });
        ([firsts, inverse, counts], found)
    });
    let extent = cx.counted_extent(&found, count, axis)?;
    let [firsts, counts] =
        [firsts, counts].map(|all| cx.compute(Elem::I64, &shape![&extent], |at| all.at(at)));
    Ok(Distinct { firsts, inverse, counts })
}
