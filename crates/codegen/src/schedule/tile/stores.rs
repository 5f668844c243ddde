//! Emits the stores of a tile: the epilogue of its accumulators, or all that an elementwise nest does.

use super::accumulate::loosest_removed;
use super::{Accumulator, Accumulators, Slot, Tile};
use crate::lir::{Access, Op, OpKind, Stmt};
use crate::lower::Emitter;
use crate::schedule::nest::{Nest, Store};
use crate::schedule::value::Lanes;
use kilnc_ir::{BinaryOp, Expr, ExprKind, Index, Rewriter, Value};

/// Operations in an epilogue past which it runs in a loop, in place of once per accumulator.
const LONGEST_UNROLLED_EPILOGUE: usize = 16;
/// With fewer guards than this, testing each is as quick as testing for all at once.
const FEWEST_HOISTED_GUARDS: usize = 4;

fn is_index_test(expr: &Expr) -> bool {
    matches!(expr.kind(), ExprKind::NonNegative(_))
}

impl Nest {
    /// Whether the epilogue would be too much code if each row of a tile had a copy. One that rescales an integer sum
    /// may have this many operations more.
    pub fn has_long_epilogue(&self, rescaling_operations: usize) -> bool {
        let parts = self.stored_parts();
        let is_costly = |part: &Expr| match part.kind() {
            ExprKind::Unary(op, _) => op.is_costly(),
            // A guarded load has a second path for the vectors at the guard's edge, which goes lane by lane.
            ExprKind::Select(guard, ..) => guard.all().iter().any(is_index_test),
            kind => matches!(kind, ExprKind::Reduce(..) | ExprKind::Binary(BinaryOp::Pow, ..)),
        };
        // Rounding in floats ends in a cast of the bits, and in fixed point it takes the high half of a product.
        let rescales = |part: &Expr| {
            matches!(part.kind(), ExprKind::Bitcast(_) | ExprKind::Binary(BinaryOp::MulHigh, ..))
        };
        let allowance = if parts.iter().any(rescales) { rescaling_operations } else { 0 };
        parts.len() > LONGEST_UNROLLED_EPILOGUE + allowance || parts.iter().any(is_costly)
    }
}

impl Tile<'_> {
    pub fn finish(&self, emitter: &mut Emitter, accumulators: &Accumulators) {
        let joined_rows = self.finish_joined_rows(emitter, accumulators);
        if joined_rows == 0 && self.rows() > 1 && self.nest.has_long_epilogue(self.unrolled_rescaling) {
            return self.finish_in_loop(emitter, accumulators);
        }
        for Accumulator { row, slot, reg } in &accumulators.all[joined_rows..] {
            let slot = &accumulators.slots[*slot];
            emitter.isolated(|emitter| self.store(emitter, (*row).into(), slot, Some(reg.local.get())));
        }
    }

    /// A loop cannot index registers, so the accumulators go through the stack.
    fn finish_in_loop(&self, emitter: &mut Emitter, Accumulators { slots, all }: &Accumulators) {
        let lanes = all[0].reg.lanes;
        let spilled = Value::new(all[0].reg.local.elem(), &[(all.len() * lanes).into()]);
        emitter.push(Stmt::StackArray(spilled.clone()));
        // A vector with empty lanes comes back whole, as a masked load would wait for the store.
        if lanes > 1 {
            emitter.padded_arrays.insert(spilled.clone());
        }
        for (n, accumulator) in all.iter().enumerate() {
            emitter.push(Stmt::Store(Access::new(&spilled, n * lanes, lanes), accumulator.reg.get()));
        }
        emitter.repeat(self.row, |emitter| {
            for (n, slot) in slots.iter().enumerate() {
                let mut at = (self.row.index() * slots.len() + n) * lanes;
                if let Some(lane) = &slot.lane {
                    at = at + lane;
                }
                let result = spilled.at(&[at]);
                emitter.isolated(|emitter| self.store(emitter, self.row.index(), slot, Some(result)));
            }
        });
    }

    pub(super) fn emit_elementwise(&self, emitter: &mut Emitter) {
        if self.lanes == Lanes::None {
            emitter.isolated(|emitter| self.store_past_guards(emitter));
        } else {
            emitter.with_width(self.width, |emitter| self.store_past_guards(emitter));
        }
    }

    /// Where several loads have guards of their own, one test sends the inner points down a path with none.
    fn store_past_guards(&self, emitter: &mut Emitter) {
        let slots = self.slots(emitter);
        let store_all = |tile: &Tile, emitter: &mut Emitter| {
            for slot in &slots {
                tile.store(emitter, 0.into(), slot, None);
            }
        };
        let guards = self.hoistable_guards();
        if guards.len() < FEWEST_HOISTED_GUARDS {
            return store_all(self, emitter);
        }
        let mut all_true = Rewriter::default();
        for guard in &guards {
            all_true.set_expr(guard, true.into());
        }
        let unguarded = self.nest.rewritten(&mut all_true);
        let inner = Tile { nest: &unguarded, ..self.clone() };
        emitter.either(
            &loosest_removed(&Expr::every(guards)),
            |emitter| store_all(&inner, emitter),
            |emitter| store_all(self, emitter),
        );
    }

    /// The guards that are the same for the whole tile.
    fn hoistable_guards(&self) -> Vec<Expr> {
        let parts = self.nest.exprs();
        // A guard within a reduction may use its axes, which do not exist outside it.
        if parts.iter().any(|part| matches!(part.kind(), ExprKind::Reduce(..))) {
            return Vec::new();
        }
        let is_hoistable = |part: &Expr| match part.kind() {
            ExprKind::NonNegative(at) => !at.reads_data() && !at.uses(self.column),
            _ => false,
        };
        parts.into_iter().filter(is_hoistable).collect()
    }

    fn store(&self, emitter: &mut Emitter, row: Index, slot: &Slot, result: Option<Expr>) {
        let mut here = self.at(row, slot);
        if let Some(result) = result {
            here.set_local(&self.fold().result, result);
        }
        let stores: Vec<Store> = self.nest.stores.iter().map(|store| store.rewritten(&mut here)).collect();
        emitter.expect(stores.iter().map(|store| store.value.clone()));
        // A store may overwrite an operand of the next, so all values come first.
        let mut values = Vec::new();
        for store in &stores {
            let value = emitter.value(&store.value);
            values.push(match value.kind {
                _ if stores.len() == 1 => value,
                // A store narrows for free.
                OpKind::Cast(wide) => Op { kind: OpKind::Cast(emitter.named(*wide).into()), ..value },
                _ => emitter.named(value),
            });
        }
        for (store, value) in stores.iter().zip(values) {
            emitter.store(&store.array, &store.at, value, slot.lane.as_ref());
        }
    }
}
