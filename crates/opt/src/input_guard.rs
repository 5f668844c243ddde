//! Guards a quicker form of a node that is right only on inputs of an ordinary size. Other inputs get the plain form.

use kilnc_ir::{Builder, Compute, Elem, Expr, Value, Write, sum};

/// Whether the magnitudes of a tensor add up to at most `limit`, which they do not if one is infinite or NaN. The
/// first `outer_rank` axes are summed first, which keeps many sums going at once.
pub fn is_ordinary(builder: &mut Builder, data: &Value, outer_rank: usize, limit: f64) -> Expr {
    let (outer, inner) = data.shape().split_at(outer_rank);
    let columns =
        builder.compute(Elem::F32, inner, |at| sum(outer, |row| data.at(&[row, at].concat()).abs()));
    builder.compute(Elem::Bool, &[], |_| sum(inner, |at| columns.at(at)).at_most(limit)).at(&[])
}

/// Adds a node that writes the plain result over the quick one, unless the input is ordinary.
pub fn recompute_unless(builder: &mut Builder, is_ordinary: Expr, quick: &Value, plain: &Compute) {
    let write = Write::new(quick.shape(), |at| (at.to_vec(), plain.result_at(0, at)));
    builder.update(quick, vec![Write { guard: !is_ordinary, ..write }]);
}
