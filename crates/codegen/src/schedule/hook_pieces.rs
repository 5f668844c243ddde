//! Measures the work of tiles, so that the user's hook can be called between them.
//!
//! Work is counted at the greatest sizes. A term of any reduction counts as one multiply-accumulate, and so does an
//! element that needs no reduction.

use super::nest::Nest;
use crate::lir::Stmt;
use kilnc_ir::{BinaryOp, Error, Expr, ExprKind, Var};

/// The work of one point of a nest.
#[derive(Clone, Copy)]
pub struct PointWork {
    pub amount: u64,
    /// Whether it sums products. Only then is the distance between two calls of the hook promised.
    pub multiplies: bool,
}

impl PointWork {
    pub fn of(nest: &Nest) -> PointWork {
        let stored = Vec::from_iter(nest.stores.iter().map(|store| store.value.clone()));
        let mut work = PointWork::of_reductions(stored);
        if let Some(fold) = &nest.fold {
            work.add_reduction(&fold.axes, vec![fold.term.clone()]);
        }
        PointWork { amount: work.amount.max(1), ..work }
    }

    fn of_reductions(mut pending: Vec<Expr>) -> PointWork {
        let mut work = PointWork { amount: 0, multiplies: false };
        let mut seen = std::collections::HashSet::new();
        while let Some(part) = pending.pop() {
            if !seen.insert(part.clone()) {
                continue;
            }
            match part.kind() {
                ExprKind::Reduce(reduction, _) => work.add_reduction(&reduction.axes, part.children()),
                _ => pending.extend(part.children()),
            }
        }
        work
    }

    fn add_reduction(&mut self, axes: &[Var], terms: Vec<Expr>) {
        let parts = Expr::all_in(terms.iter().cloned());
        self.multiplies |= parts.iter().any(|part| part.as_binary(BinaryOp::Mul).is_some());
        let per_term = PointWork::of_reductions(terms).amount.max(1);
        self.amount = self.amount.saturating_add(greatest_points(axes).saturating_mul(per_term));
    }
}

pub fn greatest_points(axes: &[Var]) -> u64 {
    axes.iter().map(|axis| axis.extent().range().max.max(0) as u64).fold(1, u64::saturating_mul)
}

/// The refusal of a tile that cannot be cut, and does more than the limit.
pub fn too_long(work: u64, limit: u32) -> Error {
    let cause = format!("the hook cannot be called every {limit} MACs: the smallest piece here takes {work}");
    let remedy = match u32::try_from(work) {
        Ok(_) => format!("give --hook-every {work} or more, or lower any open size with --max-dim"),
        Err(_) => "bound the length of its sums with --max-dim".into(),
    };
    Error::new(cause).remedy(remedy)
}

/// A kernel that stays within the limit needs no call but the one after it.
pub fn drop_if_short(body: &mut Vec<Stmt>, limit: u32) {
    if total_work(body) <= limit.into() {
        drop_pieces(body);
    }
}

fn total_work(block: &[Stmt]) -> u64 {
    let of_statement = |stmt: &Stmt| match stmt {
        Stmt::Piece(work) => *work,
        Stmt::For(repeat) => total_work(&repeat.body).saturating_mul(repeat.end.range().max.max(0) as u64),
        _ => stmt.blocks().into_iter().map(|inner| total_work(inner)).max().unwrap_or(0),
    };
    block.iter().map(of_statement).fold(0, u64::saturating_add)
}

fn drop_pieces(block: &mut Vec<Stmt>) {
    block.retain(|stmt| !matches!(stmt, Stmt::Piece(_)));
    for inner in block.iter_mut().flat_map(Stmt::blocks_mut) {
        drop_pieces(inner);
    }
}
