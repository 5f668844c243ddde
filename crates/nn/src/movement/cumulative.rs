//! Running totals along an axis.

use super::prelude::*;

#[derive(Clone, Copy)]
pub struct Direction {
    /// Whether a total leaves out the element at its own position.
    pub is_exclusive: bool,
    pub is_reversed: bool,
}

/// The totals have the type of `identity`, which is the arithmetic type of `x`.
///
/// This sees `x` as `[outer, extent, inner]`, which also suits an axis that is known only at run time.
pub fn running_totals(
    cx: &mut impl Sizing,
    x: &Value,
    axis: &Index,
    direction: Direction,
    identity: Expr,
    combine: fn(Expr, Expr) -> Expr,
) -> Value {
    let Direction { is_exclusive, is_reversed } = direction;
    let flat = cx.reshape(x, &[x.count()]);
    let totals = cx.kernel(|kernel| {
        let totals = kernel.output(identity.elem(), flat.shape());
        let [outer, extent, inner] =
            [Index::above, Index::equals, Index::below].map(|side: fn(&Index, usize) -> Expr| {
                let factors =
                    x.shape().iter().enumerate().map(|(n, extent)| choose(side(axis, n), extent, 1));
                kernel.keep_index(Index::product(&factors.collect::<Vec<_>>()))
            });
        kernel.repeat_over(&shape![outer, &extent, &inner], |kernel, at| {
            let place = |step: Index| {
                [(&at[0] * &extent + if is_reversed { &extent - 1 - step } else { step }) * &inner + &at[2]]
            };
            let here = place(at[1].clone());
            let before = place(&at[1] - 1);
            let first = if is_exclusive { identity } else { flat.at(&here).widened() };
            let later =
                combine(totals.at(&before), flat.at(if is_exclusive { &before } else { &here }).widened());
            kernel.store(&totals, &here, at[1].equals(0).select(first, later));
        });
        totals
    });
    cx.reshape(&totals, x.shape())
}
