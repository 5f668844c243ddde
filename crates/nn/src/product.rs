//! NumPy's `matmul`.

use crate::types::list;
use crate::{Broadcasts, Checks, Result, stretched};
use kilnc_ir::{Expr, Index, Status, sum};

pub struct Product<'a> {
    batches: [&'a [Index]; 2],
    batch: Vec<Index>,
    /// A vector has no rows, or no columns.
    rows: &'a [Index],
    columns: &'a [Index],
    depth: Index,
}

impl<'a> Product<'a> {
    /// Checks the shapes of the operands.
    pub fn new(cx: &mut impl Checks, a: &'a [Index], b: &'a [Index]) -> Result<Product<'a>> {
        let cannot = || format!("cannot multiply {} by {}", list(a), list(b));
        let are_arrays = !a.is_empty() && !b.is_empty();
        cx.check(are_arrays.into(), Status::ShapeMismatch, || format!("{}: one is a scalar", cannot()))?;
        let [(a_batch, a_matrix), (b_batch, b_matrix)] =
            [a, b].map(|shape| shape.split_at(shape.len().saturating_sub(2)));
        let rows = &a_matrix[..a_matrix.len() - 1];
        let columns = &b_matrix[1..];
        let depth = cx.same_extent(&a_matrix[rows.len()], &b_matrix[0], "the inner dimensions");
        let depth = depth.map_err(|error| error.note(cannot()))?;
        Ok(Product {
            batches: [a_batch, b_batch],
            batch: cx.broadcast(&[a_batch, b_batch])?,
            rows,
            columns,
            depth,
        })
    }

    pub fn shape(&self) -> Vec<Index> {
        [&self.batch, self.rows, self.columns].concat()
    }

    /// The sum for one element of the result. `term` gets subscripts into the two operands.
    pub fn sum(&self, at: &[Index], term: impl FnOnce(&[Index], &[Index]) -> Expr) -> Expr {
        let (outer, inner) = at.split_at(self.batch.len());
        let (row, column) = inner.split_at(self.rows.len());
        let [left, right] = self.batches.map(|own| stretched(own, &self.batch, outer));
        sum(std::slice::from_ref(&self.depth), |k| {
            term(&[&left, row, k].concat(), &[&right, k, column].concat())
        })
    }
}
