//! Sees a nest as rows of bytes times columns of constant signed bytes, and packs those.

use super::super::nest::Nest;
use super::super::tiling::is_packable;
use super::panel::Operand;
use crate::lir::Dot;
use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Index, Local, Rewriter, Tensor, Value, Var};

/// With fewer products than this for each row, the calls cost more than the routine saves.
const SMALLEST_ROW_WORK: usize = 16;
/// Rows longer than this would need a panel that no cache holds.
const LONGEST_ROW: usize = 1 << 16;

pub struct Product {
    /// The axes that are neither the row nor the column.
    pub outer: Vec<Var>,
    pub row: Var,
    pub column: Var,
    pub columns: usize,
    pub reduced: Vec<Var>,
    pub depth: usize,
    pub result: Local,
    /// The rows' elements, of type `elem`, where the guard holds; `padding` elsewhere.
    pub operand: Expr,
    pub guard: Expr,
    pub padding: Expr,
    pub elem: Elem,
    weights: Expr,
    /// The outer axes that the weights vary with.
    groups: Vec<Var>,
}

impl Product {
    pub fn of(nest: &Nest) -> Option<Product> {
        let fold =
            nest.fold.as_ref().filter(|fold| fold.op == BinaryOp::Add && fold.term.elem() == Elem::I32)?;
        let (a, b) = fold.term.as_binary(BinaryOp::Mul)?;
        let as_weights = |factor: &Expr| match factor.kind() {
            ExprKind::Cast(load) if load.elem() == Elem::I8 && is_packable(load) => Some(load.clone()),
            _ => None,
        };
        let (factor, weights) =
            as_weights(b).map(|weights| (a, weights)).or_else(|| Some((b, as_weights(a)?)))?;
        let (low, high) = factor.int_range()?;
        let elem = [Elem::I8, Elem::U8]
            .into_iter()
            .find(|elem| elem.int_range().is_some_and(|range| range.0 <= low && high <= range.1))?;
        let (guard, operand, padding) = match factor.cast(elem).kind() {
            ExprKind::Select(guard, inner, border) if fold.guard.is(1.0) => {
                (guard.clone(), inner.clone(), border.clone())
            }
            _ => (fold.guard.clone(), factor.cast(elem), Expr::zero(elem)),
        };
        let row_uses = |axis: &Var| [&guard, &operand, &padding].iter().any(|part| part.uses(axis));
        let column = nest.axes.iter().rev().find(|axis| weights.uses(axis) && !row_uses(axis))?.clone();
        let (columns, depth) =
            (column.extent().as_usize()?, Index::product(&Var::extents(&fold.axes)).as_usize()?);
        let is_flat =
            |expr: &Expr| expr.all().iter().all(|part| !matches!(part.kind(), ExprKind::Reduce(..)));
        if columns * depth < SMALLEST_ROW_WORK || !(2..=LONGEST_ROW).contains(&depth) || !is_flat(factor) {
            return None;
        }
        // The innermost axis keeps neighbouring rows close, unless it is too short to fill a tile.
        let candidates = nest.axes.iter().filter(|axis| !weights.uses(axis));
        let row = candidates
            .max_by_key(|axis| axis.extent().nominal().min(4))
            .cloned()
            .unwrap_or_else(|| Var::new(1));
        let outer: Vec<Var> =
            nest.axes.iter().filter(|axis| **axis != row && **axis != column).cloned().collect();
        let groups: Vec<Var> = outer.iter().filter(|axis| weights.uses(axis)).cloned().collect();
        let is_own = |var: &Var| *var == column || groups.contains(var) || fold.axes.contains(var);
        weights.free_vars().iter().all(is_own).then_some(())?;
        let (reduced, result) = (fold.axes.clone(), fold.result.clone());
        Some(Product {
            outer,
            row,
            column,
            columns,
            reduced,
            depth,
            result,
            operand,
            guard,
            padding,
            elem,
            weights,
            groups,
        })
    }

    pub fn operand_of_row(&self, row: &Index) -> Operand {
        let mut rewriter = Rewriter::binding(std::slice::from_ref(&self.row), std::slice::from_ref(row));
        let [guard, element, padding] =
            [&self.guard, &self.operand, &self.padding].map(|part| rewriter.expr(part));
        Operand { guard, element, padding }
    }

    /// The position of an element in its row.
    pub fn position(&self) -> Index {
        Index::flatten(&Var::indices(&self.reduced), &Var::extents(&self.reduced))
    }

    pub fn group(&self) -> Index {
        Index::flatten(&Var::indices(&self.groups), &Var::extents(&self.groups))
    }

    /// The distance between rows, if each already lies dense in memory.
    pub fn direct_stride(&self) -> Option<usize> {
        let (_, at) = self.operand.as_load().filter(|_| self.guard.is(1.0))?;
        let start = &at[0] - self.position();
        let stride =
            if self.row.extent().is(1) { self.depth } else { start.stride(&self.row)?.as_usize()? };
        (!self.reduced.iter().any(|axis| start.uses(axis)) && stride <= LONGEST_ROW).then_some(stride)
    }

    /// Where a row starts, given that there is a direct stride.
    pub fn start_of_row(&self, row: &Index) -> (Value, Index) {
        let (array, at) = self.operand.as_load().expect("a direct operand is a load");
        let mut rewriter = Rewriter::binding(std::slice::from_ref(&self.row), std::slice::from_ref(row));
        (array.clone(), rewriter.index(&(&at[0] - self.position())))
    }

    /// The weights in the routine's order, padded with zeros; and 128 times the sum of each of those columns.
    pub fn packed_weights(&self, dot: &Dot) -> Option<(Value, Value)> {
        let (array, at) = self.weights.as_load()?;
        let (source, tile) = (array.data()?.bytes(), dot.tile);
        let outer = [&self.groups[..], std::slice::from_ref(&self.column)].concat();
        let (starts, steps) = at[0].starts_and_steps(&outer, &self.reduced)?;
        let groups: Vec<&[i64]> = starts.chunks(self.columns).collect();
        let padded = self.columns.next_multiple_of(tile.columns);
        let (mut packed, mut sums) =
            (vec![0; groups.len() * padded * dot.depth], vec![0; groups.len() * padded]);
        for (group, starts) in groups.iter().enumerate() {
            for (column, start) in starts.iter().enumerate() {
                let number = group * padded + column;
                let first = (number - column % tile.columns) * dot.depth + column % tile.columns * tile.step;
                for (chunk, steps) in steps.chunks(tile.step).enumerate() {
                    for (slot, step) in
                        packed[first + chunk * tile.columns * tile.step..].iter_mut().zip(steps)
                    {
                        *slot = source[(start + step) as usize];
                        sums[number] += 128 * i32::from(*slot as i8);
                    }
                }
            }
        }
        let weights = Tensor::from_bytes(Elem::I8, vec![packed.len()], packed)?;
        Some((Value::constant(weights), Value::constant(Tensor::vector(Elem::I32, sums))))
    }
}
