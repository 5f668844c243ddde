//! Operators whose result has as many elements as their input has of some kind.

use super::prelude::*;
use kilnc_nn::movement::{Distinct, distinct, subscripts_where};
use kilnc_nn::precedes;

pub const OPERATORS: &[Operator] =
    &[any_size("UNIQUE", "Unique", unique), any_size("WHERE", "NonZero", non_zero)];

fn non_zero(cx: &mut Context) -> Results {
    let x = cx.typed(0, &[Elem::Bool, Elem::F32, Elem::I8, Elem::U8, Elem::I32, Elem::U32, Elem::I64])?;
    cx.has_counted_sizes = true;
    Ok(vec![subscripts_where(cx, &x, 0)?])
}

/// The values come in the order of their first occurrence.
fn unique(cx: &mut Context) -> Results {
    // It repeats the type of the second output.
    cx.ignore(&["idx_out_type"]);
    cx.ranked(0, 1..=1)?;
    let x = cx.typed(0, &[Elem::F32, Elem::I8, Elem::U8, Elem::I16, Elem::I32, Elem::I64])?;
    let position_type = cx.output(1)?.elem;
    ensure!(matches!(position_type, Elem::I32 | Elem::I64), "output 1 cannot be {position_type}");
    let count = x.count();
    let comes_first = |a: &Index, b: &Index| precedes(&at!(x[a]), &at!(x[b])).cast(Elem::I32);
    cx.has_counted_sizes = true;
    let Distinct { firsts, inverse, .. } =
        distinct(cx, &count, false, 0, |a, b| comes_first(b, a) - comes_first(a, b))?;
    let values =
        cx.compute(x.elem(), firsts.shape(), |at| at!(x[firsts.at(at).to_index().clamped(0, &count - 1)]));
    Ok(vec![values, cx.map(&inverse, |group| group.cast(position_type))])
}
