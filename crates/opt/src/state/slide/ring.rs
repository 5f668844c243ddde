//! The rows that a sliding tensor keeps. They stay where they were written, and the place of the oldest moves on.

use super::layer::{Sliding, evaluated};
use super::plan::common;
use crate::rows::{Rows, with_row};
use kilnc_ir::{Builder, Expr, Index, State, StateKind, Tensor, Value, Write};

/// A ring has the rows as its outermost axis, whichever axis they are in the tensor.
pub struct Ring {
    pub value: Value,
    axis: usize,
    rows: Rows,
    /// The place of the first row.
    position: Index,
}

fn rows_first(all: &[Index], axis: usize, row: Index) -> Vec<Index> {
    [&[row], &all[..axis], &all[axis + 1..]].concat()
}

impl Ring {
    /// Stores the slabs of this call. Also gives the state.
    pub fn updated(
        builder: &mut Builder,
        name: &str,
        sliding: &Sliding,
        rows: &Rows,
        position: Index,
        slabs: &[(Rows, Value)],
    ) -> (Ring, State) {
        let axis = sliding.axis;
        let resting = &sliding.at_rest;
        let before =
            Value::new(resting.elem(), &rows_first(resting.shape(), axis, (rows.end - rows.start).into()));
        let mut ring = Ring { value: before.clone(), axis, rows: rows.clone(), position };
        let stores = slabs.iter().flat_map(|(made, slab)| {
            ring.runs(&common(made, rows), slab.shape(), |place, at| {
                (place, slab.at(&with_row(at, axis, &at[axis] - made.start)))
            })
        });
        ring.value = builder.update(&before, stores.collect());

        let period = Write::new(resting.shape(), |at| {
            (
                rows_first(at, axis, at[axis].clone()),
                sliding.resting_element(&with_row(at, axis, &at[axis] + rows.start)),
            )
        });
        let shape = rows_first(resting.shape(), axis, resting.shape()[axis].clone());
        let pattern =
            evaluated(resting.elem(), &shape, vec![period]).expect("a copy of a constant has a value");
        let is_uniform = pattern.iter().all(|element| element.bits() == pattern.get(0).bits());
        let initial = Some(if is_uniform { Tensor::scalar(pattern.get(0)) } else { pattern });
        let state = State {
            name: name.to_owned(),
            kind: StateKind::Ring,
            before,
            after: ring.value.clone(),
            initial,
        };
        (ring, state)
    }

    fn place(&self, row: Index) -> Index {
        (row - self.rows.start + &self.position) % &self.value.shape()[0]
    }

    pub fn at(&self, at: &[Index]) -> Expr {
        self.value.at(&rows_first(at, self.axis, self.place(at[self.axis].clone())))
    }

    /// Some rows of a tensor of this shape, side by side.
    pub fn unrolled(&self, builder: &mut Builder, rows: &Rows, shape: &[Index]) -> Value {
        let copies = self.runs(rows, shape, |place, at| {
            (with_row(at, self.axis, &at[self.axis] - rows.start), self.value.at(&place))
        });
        builder.assemble(self.value.elem(), &with_row(shape, self.axis, rows.end - rows.start), copies)
    }

    /// Writes over the rows up to the ring's end, and those that wrap around. `copy` gets the subscripts in the ring
    /// and in the tensor.
    fn runs(
        &self,
        rows: &Rows,
        shape: &[Index],
        copy: impl Fn(Vec<Index>, &[Index]) -> (Vec<Index>, Expr),
    ) -> Vec<Write> {
        let start = self.place(rows.start.into());
        let count = Index::from((rows.end - rows.start).max(0));
        let ahead = count.least(&self.value.shape()[0] - &start);
        let run = |place: Index, skipped: Index, count: Index| {
            Write::new(&with_row(shape, self.axis, count), |at| {
                let row = &at[self.axis];
                copy(
                    rows_first(at, self.axis, place + row),
                    &with_row(at, self.axis, skipped + rows.start + row),
                )
            })
        };
        let up_to_end = run(start, 0.into(), ahead.clone());
        let wrapped = run(0.into(), ahead.clone(), count - ahead);
        vec![up_to_end, wrapped]
    }
}
