//! Where a row has so few columns that its vector is half empty, several rows share one for their epilogue.
//!
//! With eight channels on sixteen lanes, that halves the work of rescaling, which is most of such a layer's.

use super::{Accumulator, Accumulators, Slot, Tile};
use crate::lir::{Op, OpKind, Reg, Stmt};
use crate::lower::{Emitter, is_vector_elem};
use crate::schedule::nest::{Nest, is_contiguous};
use crate::schedule::value::Lanes;
use kilnc_ir::{Atom, Expr, ExprKind, Index, Rewriter, Var};

/// Processors move parts of a vector cheaply in blocks of so many lanes.
const FEWEST_COLUMNS: usize = 4;

impl Nest {
    /// The rows whose epilogue fits in one vector. It is 1 unless they follow each other in memory.
    pub fn rows_in_a_vector(&self, row: &Var, column: &Var, width: usize) -> usize {
        let Some(columns) = column.extent().as_usize() else { return 1 };
        if columns < FEWEST_COLUMNS || columns >= width || !width.is_multiple_of(columns) {
            return 1;
        }
        let runs_on = |at: &Index| {
            is_contiguous(at, column) && at.stride(row).is_some_and(|step| step.is(columns as i64))
        };
        let is_uniform = |at: &Index| !at.uses(row) && !at.uses(column);
        let can_join = |part: &Expr| match part.kind() {
            // A table is looked up at a computed value, which is one of the other parts.
            ExprKind::Load(_, at) if at[0].reads_data() => matches!(at[0].as_atom(), Some(Atom::Read(..))),
            ExprKind::Load(_, at) => runs_on(&at[0]) || is_uniform(&at[0]) || is_by_column(part, row, column),
            ExprKind::Reduce(..) => false,
            // A guard on an index could be all that keeps a load in bounds.
            ExprKind::NonNegative(_) => false,
            _ => part.indices().into_iter().all(is_uniform),
        };
        if self.stores.iter().all(|store| runs_on(&store.at)) && self.stored_parts().iter().all(can_join) {
            width / columns
        } else {
            1
        }
    }
}

/// Whether it is the load of something such as a bias, which is the same for all rows.
fn is_by_column(part: &Expr, row: &Var, column: &Var) -> bool {
    let Some((array, at)) = part.as_load() else { return false };
    let is_inside = at[0].is_within(&array.shape()[0]);
    is_inside && is_vector_elem(array.elem()) && is_contiguous(&at[0], column) && !at[0].uses(row)
}

impl Tile<'_> {
    /// Stores as many of the first rows as fill whole vectors, and gives how many those are.
    pub(super) fn finish_joined_rows(&self, emitter: &mut Emitter, accumulators: &Accumulators) -> usize {
        if self.lanes != Lanes::Columns {
            return 0;
        }
        let rows_in_a_vector = self.nest.rows_in_a_vector(self.row, self.column, self.width);
        let vectors = self.rows() / rows_in_a_vector;
        if rows_in_a_vector == 1 || vectors == 0 {
            return 0;
        }
        let columns = self.width / rows_in_a_vector;
        let whole_lane = emitter.new_lane(self.width);
        let join = |emitter: &mut Emitter, parts: Vec<Op>| -> Reg {
            let reg = emitter.declare(&Expr::zero(parts[0].elem), Some(&whole_lane));
            emitter.push(Stmt::Set(reg.clone(), joined(&parts, columns)));
            reg
        };

        // The joined tile has one row for each vector, and as many columns as a vector has lanes.
        let row = Var::new(vectors);
        let column = Var::new(self.width);
        let mut to_joined = Rewriter::default();
        for part in self.nest.stored_parts().iter().filter(|part| is_by_column(part, self.row, self.column)) {
            let of_one_row = emitter.value(&self.at(0.into(), &accumulators.slots[0]).expr(part));
            let of_one_row = emitter.named(of_one_row);
            to_joined.set_expr(part, join(emitter, vec![of_one_row; rows_in_a_vector]).local.get());
        }
        to_joined.set_var(self.row, row.index() * rows_in_a_vector);
        to_joined.set_var(self.column, column.index());
        let nest = self.nest.rewritten(&mut to_joined);

        let mut all = Vec::new();
        for (n, rows) in accumulators.all.chunks_exact(rows_in_a_vector).take(vectors).enumerate() {
            let reg = join(emitter, rows.iter().map(|accumulator| accumulator.reg.get()).collect());
            all.push(Accumulator { row: n, slot: 0, reg });
        }
        let slots = vec![Slot { column: whole_lane.index(), lane: Some(whole_lane.clone()) }];
        Tile { nest: &nest, row: &row, column: &column, ..self.clone() }
            .finish(emitter, &Accumulators { slots, all });
        vectors * rows_in_a_vector
    }
}

/// The first `lanes` of each vector, one after the other.
fn joined(vectors: &[Op], lanes: usize) -> Op {
    if let [only] = vectors {
        return only.clone();
    }
    let (first, second) = vectors.split_at(vectors.len() / 2);
    let halves = [joined(first, lanes), joined(second, lanes)];
    Op { kind: OpKind::Join(first.len() * lanes, halves.into()), ..vectors[0].clone() }
}
