//! Emits a block of tiles by a target's own inner loop.
//!
//! That loop takes every register, and on Helium its sums are scalars. So they go to memory, and the nest's stores
//! follow as an elementwise nest, in vectors.

use super::elementwise;
use super::emit_tile::Tile;
use super::nest::{Nest, Store, widened_factors};
use super::shape::{Lanes, Tiling};
use crate::Target;
use crate::lir::{self, Access, Stmt};
use crate::lower::Emitter;
use crate::target::{Block, Override};
use kilnc_ir::{Elem, Expr, Index, Rewriter, Value, Var};

/// Operations in an epilogue past which its rows do not fit in the registers together.
const MOST_SHARED_OPERATIONS: usize = 20;

pub struct Blocks {
    inner_loop: Override,
    /// The largest; the others have fewer rows or groups.
    largest: Block,
    thread: Var,
    sums: Value,
    scratch: Value,
}

impl Blocks {
    /// `None` if the tiling's instruction has no inner loop.
    pub fn new(
        tiling: &Tiling,
        [operand, weights]: [Elem; 2],
        length: usize,
        thread: &Var,
    ) -> Option<Blocks> {
        let (inner_loop, columns) = (tiling.dot?.inner_loop()?, tiling.group);
        let groups = tiling.registers.div_ceil(columns);
        let largest =
            Block { operand, weights, rows: tiling.rows, columns, groups, length, row_stride: length };
        let array = |elem, count: usize| Value::new(elem, &[thread.extent() * count]);
        let (sums, scratch) = (
            array(if operand.is_float() { operand } else { Elem::I32 }, tiling.rows * groups * columns),
            array(Elem::U32, inner_loop(&largest).scratch_words),
        );
        Some(Blocks { inner_loop, largest, thread: thread.clone(), sums, scratch })
    }

    pub fn emit(&self, emitter: &mut Emitter, whole: &Tile, target: &Target) {
        let (&Tile { nest, row, column, .. }, columns) = (whole, self.largest.columns);
        let (fold, rows) = (nest.fold.as_ref().expect("a block has a fold"), row.extent().nominal() as usize);
        let groups = (column.extent().nominal() as usize).div_ceil(columns);
        let own = |array: &Value| self.thread.index() * (array.count() / self.thread.extent());
        let sum_at = |column: Index| own(&self.sums) + row.index() * (groups * columns) + column;

        let (group, member) = (Var::new(groups), Var::new(columns));
        let store = Store {
            array: self.sums.clone(),
            at: sum_at(group.index() * columns + &member),
            value: fold.result.get(),
        };
        let sums = Nest { stores: vec![store], ..nest.at(column, group.index() * columns + &member) };
        let tile = Tile::new(&sums, row, &member, Lanes::Unused, 1);
        let (meaning, ()) = emitter.nested(|emitter| emitter.repeat(&group, |emitter| tile.emit(emitter)));

        let mut corner = Rewriter::at_origin(&[&fold.axes[..], &[row.clone(), column.clone()]].concat());
        let [operand, weights] = widened_factors(&fold.term);
        let row_stride = operand.1.stride(row).and_then(|stride| stride.as_usize()).expect("rows lie evenly");
        let code = (self.inner_loop)(&Block { rows, groups, row_stride, ..self.largest });
        let mut starts = vec![
            (operand.0, corner.index(operand.1)),
            (weights.0, corner.index(weights.1)),
            (&self.sums, own(&self.sums)),
        ];
        starts.extend((code.scratch_words > 0).then(|| (&self.scratch, own(&self.scratch))));
        let starts = starts.iter().map(|(array, at)| Access::new(array, emitter.index(at), 1)).collect();
        emitter.push(Stmt::Override(lir::Override { code, starts, meaning }));

        let mut from_memory = Rewriter::default();
        from_memory.set_local(&fold.result, self.sums.at(&[sum_at(column.index())]));
        let finish = Nest { axes: vec![column.clone()], fold: None, stores: nest.stores.clone() }
            .rewritten(&mut from_memory);
        if Expr::all_in(nest.stores.iter().map(|store| store.value.clone())).len() > MOST_SHARED_OPERATIONS {
            return emitter.repeat(row, |emitter| elementwise::emit(emitter, &finish, target));
        }
        // The rows share what belongs to a column, such as its scale.
        let stores = (0..rows).flat_map(|n| finish.at(row, n.into()).stores).collect();
        elementwise::emit(emitter, &Nest { stores, ..finish }, target);
    }
}
