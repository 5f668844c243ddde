//! Sees a fold as a product with constant weights, and arranges it for a dot instruction.

use super::nest::{Fold, Nest};
use super::pack::{Packing, in_pairs_of_steps};
use super::panel::{Operand, RowPanel, dense_run};
use crate::target::{Dot, Form};
use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Index, Rewriter, Tensor, Value, Var};

/// Rows longer than this would need a panel that no cache holds.
const LONGEST_ROW: usize = 1 << 16;

pub struct Product {
    pub dot: &'static Dot,
    /// In a type that the instruction takes.
    pub operand: Operand,
    /// What was added to the operand to fit that type.
    shift: i64,
    weights: Expr,
    pub reduced: Vec<Var>,
    pub terms: usize,
}

/// The reduction as the instruction steps through it: for each point of `outer`, a run of terms.
pub struct Runs {
    outer: Vec<Var>,
    terms: usize,
    /// With the zeros that complete the last step.
    pub padded: usize,
    /// Whether the operand is read where it lies, and not from a panel.
    pub is_direct: bool,
}

impl Runs {
    pub fn padded_terms(&self) -> f64 {
        super::nest::nominal_points(&self.outer) * self.padded as f64
    }
}

impl Product {
    pub fn of(fold: &Fold, dot: &'static Dot) -> Option<Product> {
        let (a, b) = fold.term.as_binary(BinaryOp::Mul).filter(|_| fold.op == BinaryOp::Add)?;
        let is_float = dot.types.operands == [Elem::F32];
        (fold.term.elem() == if is_float { Elem::F32 } else { Elem::I32 }).then_some(())?;
        let with = |factor, mut weights: &Expr| {
            while let ExprKind::Cast(inner) = weights.kind() {
                let keeps_value = is_float
                    || inner
                        .elem()
                        .int_range()
                        .zip(weights.elem().int_range())
                        .is_some_and(|(a, b)| b.0 <= a.0 && a.1 <= b.1);
                weights =
                    Some(inner).filter(|_| keeps_value && inner.elem().bits() < weights.elem().bits())?;
            }
            weights.constant_position().filter(|_| {
                weights
                    .as_load()
                    .and_then(|(array, _)| array.data())
                    .is_some_and(|data| dot.types.is_exact_for(data))
            })?;
            Some((factor, weights.clone()))
        };
        let (factor, weights): (&Expr, Expr) = with(a, b).or_else(|| with(b, a))?;
        let longest = if is_float { crate::lower::long_sums::LONGEST_PRODUCT as usize } else { LONGEST_ROW };
        let terms = Index::product(&Var::extents(&fold.axes))
            .as_usize()
            .filter(|terms| (2..=longest).contains(terms))?;
        let product = |operand, shift| {
            Some(Product { dot, operand, shift, weights, reduced: fold.axes.clone(), terms })
        };
        if is_float {
            return product(
                Operand {
                    guard: fold.guard.clone(),
                    element: factor.clone(),
                    padding: Expr::zero(Elem::F32),
                },
                0,
            );
        }
        let (rest, offset) = factor.without_offset();
        let (guard, value, padding) =
            match (if let ExprKind::Cast(inner) = rest.kind() { inner } else { rest }).kind() {
                ExprKind::Select(guard, value, border) if fold.guard.is(1.0) => {
                    (guard.clone(), value.cast(Elem::I32), border.cast(Elem::I32))
                }
                _ => (fold.guard.clone(), rest.clone(), Expr::int(Elem::I32, -offset)),
            };
        let (value, inner_offset) = value.without_offset();
        let padding = padding - inner_offset;
        let ranges = if guard.is(1.0) {
            vec![value.int_range()?]
        } else {
            vec![value.int_range()?, padding.int_range()?]
        };
        let fits = |&(added, elem): &(i64, Elem)| {
            let (least, most) = elem.int_range().unwrap_or_default();
            ranges
                .iter()
                .all(|range| least <= range.0 + i128::from(added) && range.1 + i128::from(added) <= most)
        };
        let mut choices = [0, 128, -128, -32768]
            .into_iter()
            .flat_map(|added| dot.types.operands.iter().map(move |&elem| (added, elem)));
        let (added, elem) = choices.find(fits)?;
        let [element, padding] = [value, &padding].map(|part| (part + added).cast(elem));
        product(Operand { guard, element, padding }, added - offset - inner_offset)
    }

    pub fn weights_elem(&self) -> Elem {
        self.weights.elem()
    }

    pub fn suits_rows(&self, axis: &Var) -> bool {
        !self.weights.uses(axis)
    }

    pub fn suits_columns(&self, axis: &Var) -> bool {
        let Operand { guard, element, padding } = &self.operand;
        let is_dense =
            || element.as_load().is_some_and(|(_, at)| at[0].stride(axis).is_some_and(|stride| stride.is(1)));
        let follows =
            if matches!(self.dot.form, Form::Channels { .. }) { is_dense() } else { !element.uses(axis) };
        self.weights.uses(axis) && follows && !guard.uses(axis) && !padding.uses(axis)
    }

    pub fn runs(&self, row: Option<&Var>) -> Runs {
        let is_loop = matches!(self.dot.form, Form::Scalar { inner_loop: None, .. });
        let runs = |outer: &[Var], terms: usize, is_direct| {
            let padded = if is_loop && terms < self.dot.types.depth {
                terms
            } else {
                terms.next_multiple_of(self.dot.types.depth)
            };
            Runs { outer: outer.to_vec(), terms, padded, is_direct }
        };
        let copied = runs(&[], self.terms, false);
        let Some((array, at)) = self.operand.element.as_load().filter(|_| self.operand.guard.is(1.0)) else {
            return copied;
        };
        let (outer, terms) = dense_run(&at[0], &self.reduced, &true.into());
        let direct = runs(outer, terms, true);
        let has_stride = |row: &Var| {
            at[0].stride(row).and_then(|stride| stride.as_usize()).is_some_and(|n| n <= LONGEST_ROW)
        };
        let suits = match self.dot.form {
            Form::Vector { .. } => direct.padded_terms() <= 2.0 * copied.padded_terms(),
            Form::Scalar { .. } => outer.is_empty() && row.is_none_or(has_stride),
            Form::Channels { .. } => false,
        };
        let is_inside =
            direct.padded == terms || (&at[0] + (direct.padded - terms)).is_within(&array.shape()[0]);
        if suits && is_inside { direct } else { copied }
    }

    /// The nest with packed weights, by `order` and in strips of columns. The fold's last axis is the instruction's
    /// own, along which both factors lie dense.
    pub fn arranged(
        &self,
        nest: &Nest,
        runs: &Runs,
        order: &[Var],
        (column, strip): (&Var, usize),
        panel: Option<&RowPanel>,
    ) -> Option<Nest> {
        let outer: Vec<Var> = order.iter().filter(|axis| self.weights.uses(axis)).cloned().collect();
        let inner = [&self.reduced[..], std::slice::from_ref(column)].concat();
        let (starts, offsets) = self.weights.constant_position()?.starts_and_steps(&outer, &inner)?;
        let (data, columns) = (self.weights.as_load()?.0.data()?, &offsets[..offsets.len() / self.terms]);
        let steps: Vec<i64> = offsets.iter().step_by(columns.len()).copied().collect();
        let padded = |run: &[i64]| (0..runs.padded).map(|n| run.get(n).copied()).collect::<Vec<_>>();
        let padded: Vec<Option<i64>> = steps.chunks(runs.terms).flat_map(padded).collect();
        let depth = if matches!(self.dot.form, Form::Scalar { inner_loop: None, .. }) {
            runs.padded
        } else {
            self.dot.types.depth
        };
        let weights = Packing { starts: &starts, steps: &padded, columns, strip, depth }.apply(data);

        let mut axes = [&runs.outer[..], &[Var::new(runs.padded / depth), Var::new(depth)]].concat();
        let position = |axes: &[Var]| Index::flatten(&Var::indices(axes), &Var::extents(axes));
        let (steps_axes, own) = axes.split_at(axes.len() - 1);
        let strip_number = position(&outer) * columns.len().div_ceil(strip) + column.index() / strip;
        let (step, count) = (position(steps_axes), padded.len() / depth);
        let at = |count: usize, step: Index| {
            [((&strip_number * count + step) * strip + column.index() % strip) * depth + &own[0]]
        };
        let weight = match data.elem() {
            Elem::I4 => {
                let byte = in_pairs_of_steps(weights.data()?, count, strip * depth)
                    .at(&at(count.div_ceil(2), &step / 2));
                (byte.cast(Elem::I32) << (Index::from(28) - step % 2 * 4)) >> 28
            }
            _ => weights.at(&at(count, step)),
        };
        let in_run = position(&axes[runs.outer.len()..]);
        let operand = match (panel, self.operand.element.as_load()) {
            (Some(panel), _) if matches!(self.dot.form, Form::Channels { .. }) => {
                panel.at(in_run * column.extent() + column)
            }
            (Some(panel), _) => panel.at(in_run),
            (_, load) => load.map(|(array, at)| {
                array.at(&[&at[0] - position(&self.reduced[runs.outer.len()..]) + in_run])
            })?,
        };
        axes.retain(|axis| !axis.extent().is(1));

        let (fold, mut corrected) = (nest.fold.as_ref()?, Rewriter::default());
        if self.shift != 0 {
            let total =
                |first: i64| steps.iter().map(|step| data.integer((first + step) as usize)).sum::<i64>();
            let totals =
                starts.iter().flat_map(|start| columns.iter().map(move |column| start + column)).map(total);
            let table = Value::constant(Tensor::vector(
                Elem::I32,
                totals.map(|total| total.wrapping_mul(-self.shift)),
            ));
            corrected.set_local(
                &fold.result,
                fold.result.get() + table.at(&[position(&outer) * columns.len() + column]),
            );
        }
        let term = operand.cast(fold.term.elem()) * weight.cast(fold.term.elem());
        Some(Nest {
            fold: Some(Fold { axes, guard: true.into(), term, ..fold.clone() }),
            ..nest.rewritten(&mut corrected)
        })
    }
}
