//! The same elements, in the same order, under sizes that a list gives.

use super::prelude::*;

/// What a size of 0 means.
#[derive(Clone, Copy, PartialEq)]
pub enum Zero {
    IsEmpty,
    /// The axis keeps the extent that it has in the input.
    CopiesExtent,
}

/// One size may be -1, and then takes the elements that the others leave.
pub fn reshaped(cx: &mut impl Sizing, x: &Value, sizes: &[Index], zero: Zero) -> Result<Value> {
    crate::limits::check_rank(sizes.len())?;
    cx.check_formulas(sizes)?;
    let count = x.count();
    let allows_zero = zero == Zero::IsEmpty;
    let cannot = |why: &str| format!("cannot reshape {} to {}: {why}", list(x.shape()), list(sizes));
    let mut inferred: Vec<Expr> = sizes.iter().map(|size| size.equals(-1)).collect();
    let inferred_count = inferred.iter().fold(Index::from(0), |total, flag| total + flag.to_index());
    cx.check(inferred_count.at_most(1), Status::InvalidValue, || cannot("more than one extent is -1"))?;

    // A size such as `2 * n - 1` is -1 only for an empty tensor, and then stands for 0.
    let mut plain = sizes.to_vec();
    for axis in (0..sizes.len()).filter(|&axis| sizes[axis].is_nonnegative_or_empty(&count)) {
        (inferred[axis], plain[axis]) = (false.into(), sizes[axis].greatest(0));
    }
    let bounds = capacities(cx, x, &plain)?;
    let mut given = Vec::new();
    for (axis, size) in sizes.iter().enumerate() {
        cx.check(size.at_least(-1), Status::InvalidValue, || cannot("an extent is below -1"))?;
        // No greater capacity would help such a size.
        let fits = size.at_most(&count).or(count.equals(0)).or(size.is_size());
        cx.check(fits, Status::ShapeMismatch, || cannot("an extent exceeds the number of elements"))?;
        let is_copied = size.equals(0).and(!allows_zero);
        let size = match x.shape().get(axis) {
            Some(old) if size.is(0) || !size.is_size() => choose(is_copied, old, size),
            // A size that follows from shapes stays as it is, and the rare 0 that would copy is a fault.
            old => {
                let is_harmless = (!is_copied).or(old.map_or(false.into(), |old| old.equals(size)));
                cx.check(is_harmless, Status::ShapeMismatch, || cannot("a 0 has no extent to copy"))?;
                plain[axis].clone()
            }
        };
        given.push(cx.bounded(choose(inferred[axis].clone(), 1, size), &bounds[axis].greatest(1))?);
    }
    cx.check_formulas(&given)?;
    let rest = &count / Index::product(&given);
    let mut shape = Vec::new();
    for (axis, extent) in given.iter().enumerate() {
        shape.push(cx.bounded(choose(inferred[axis].clone(), &rest, extent), &bounds[axis])?);
    }
    cx.check(Index::product(&shape).equals(&count), Status::ShapeMismatch, || {
        cannot(&match inferred_count.is(0) {
            true => format!("{count} elements cannot become {}", Index::product(&shape)),
            false => format!("{count} elements are no multiple of {}", Index::product(&given)),
        })
    })?;
    Ok(cx.reshape(x, &shape))
}

/// The greatest value of each new extent.
fn capacities(cx: &mut impl Sizing, x: &Value, sizes: &[Index]) -> Result<Vec<Index>> {
    let fixed = Index::product(sizes.iter().filter(|size| size.as_const().is_some_and(|size| size > 0)));
    let room = x.count().capacity() / fixed;
    let is_read = |size: &Index| !size.is_size() || !size.is_nonnegative() && !size.is(-1);
    let counted: Vec<Option<Index>> = sizes.iter().map(|size| cx.capacity_of_positive(size)).collect();
    let is_unknown =
        |(size, counted): (&Index, &Option<Index>)| is_read(size) && counted.is_none() || size.is(-1);
    let unknown = sizes.iter().zip(&counted).filter(|&pair| is_unknown(pair)).count();
    // Each unknown extent may take all the elements, and the tensor is given room for all at their greatest.
    let is_affordable = unknown <= 1 || room.range().max.saturating_pow(unknown as u32) <= 1 << 20;
    let mut bound = |axis: usize, size: &Index| match cx.stated_capacity(0, axis) {
        _ if size.is_size() && size.is_nonnegative() && !size.is(0) => Ok(size.capacity()),
        _ if size.is(0) => Ok(x.shape().get(axis).map_or(size.clone(), Index::capacity)),
        Some(stated) if is_read(size) || unknown > 1 => Ok(stated),
        _ if counted[axis].is_some() => {
            // A 0 copies the old extent.
            let old = match x.shape().get(axis) {
                Some(extent) if size.range().min < 1 => extent.capacity(),
                _ => 0.into(),
            };
            let most = counted[axis].iter().fold(old, |old, most| old.greatest(most));
            Ok(if x.count().is(0) { most } else { most.least(&room) })
        }
        _ if !is_read(size) || is_affordable && !x.count().is(0) => Ok(room.clone()),
        _ if x.count().is(0) => cx.capacity(0, axis),
        _ => Ok(cx.capacity(0, axis)?.least(&room)),
    };
    sizes.iter().enumerate().map(|(axis, size)| bound(axis, size)).collect()
}
