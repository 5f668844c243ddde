//! Sees a fold as a product with constant weights that a dot instruction can take.
//!
//! The microkernels with such an instruction share this. They differ in how a tile is emitted.

mod arrange;

pub use arrange::arranged_factors;

use super::fixed_layout::FixedLayout;
use super::panel::{Padded, dense_run};
use crate::lower::long_sums::LONGEST_PRODUCT;
use crate::schedule::cost::{Traffic, Workload};
use crate::schedule::nest::{Fold, Nest, is_contiguous, nominal_points};
use crate::schedule::value::{Layout, Panel};
use crate::target::{Dot, Form, Target};
use kilnc_ir::{Elem, Expr, ExprKind, Index, NotAContraction, Var};
use std::fmt;

/// Rows longer than this would need a panel that no cache holds.
const LONGEST_ROW: usize = 1 << 16;
/// What may be added to an operand to bring it into the range of an instruction's type.
const SHIFTS: [i64; 4] = [0, 128, -128, -32768];
/// An operand is read where it lies as long as the zeros after its runs multiply the work by no more than this.
const MOST_PADDING: f64 = 2.0;

/// Why a dot instruction cannot take a fold.
#[derive(Clone, Copy)]
pub enum NotAProduct {
    Shape(NotAContraction),
    Sum(Elem),
    Weights(Elem),
    Length,
    Operand,
}

#[derive(Clone)]
pub struct Product {
    pub dot: &'static Dot,
    /// In a type that the instruction takes.
    operand: Padded,
    /// What was added to the operand to fit that type.
    shift: i64,
    /// A zero point from the weight file, which was added to it as well.
    zero_point: Option<Expr>,
    /// The load of the constant.
    weights: Expr,
    reduced: Vec<Var>,
    /// The points of those axes.
    pub terms: usize,
    has_fixed_layout: bool,
}

/// The reduction as the instruction steps through it: for each point of `outer`, a run of terms.
pub struct Runs {
    outer: Vec<Var>,
    terms: usize,
    /// With the zeros that complete the last step.
    pub padded: usize,
}

impl Runs {
    fn padded_terms(&self) -> f64 {
        nominal_points(&self.outer) * self.padded as f64
    }
}

impl Product {
    pub fn of(fold: &Fold, dot: &'static Dot) -> Result<Product, NotAProduct> {
        let contraction = fold.contraction().map_err(NotAProduct::Shape)?;
        if contraction.elem() != dot.types.sum {
            return Err(NotAProduct::Sum(contraction.elem()));
        }
        let weighted = contraction.weighted().map_err(NotAProduct::Shape)?;
        if fold.axes.iter().all(|axis| !weighted.weights.uses(axis)) {
            return Err(NotAProduct::Shape(NotAContraction::NoWeights));
        }
        if !dot.types.is_exact_for(weighted.data) {
            return Err(NotAProduct::Weights(weighted.data.elem()));
        }
        // A longer float sum is taken in chunks, which no inner loop does.
        let longest = if dot.types.sum.is_float() { LONGEST_PRODUCT as usize } else { LONGEST_ROW };
        let terms = match Index::product(&Var::extents(&fold.axes)).as_usize() {
            Some(terms) if (2..=longest).contains(&terms) => terms,
            _ => return Err(NotAProduct::Length),
        };
        let mut zero_point = None;
        let (operand, shift) = if dot.types.sum.is_float() {
            let padding = Expr::zero(dot.types.sum);
            (Padded { guard: fold.guard.clone(), element: weighted.operand.clone(), padding }, 0)
        } else if let Some((stored, zero)) = less_replaceable_zero(weighted.operand) {
            zero_point = Some(zero.clone());
            let padded = fold.guard.select(stored, zero);
            narrowed(&padded, &true.into(), dot).ok_or(NotAProduct::Operand)?
        } else {
            narrowed(weighted.operand, &fold.guard, dot).ok_or(NotAProduct::Operand)?
        };
        Ok(Product {
            dot,
            operand,
            shift,
            zero_point,
            weights: weighted.weights.clone(),
            reduced: fold.axes.clone(),
            terms,
            // A loop in assembly reads weights in its own order only.
            has_fixed_layout: fold.has_fixed_layout
                && matches!(dot.form, Form::Vector { .. } | Form::Loop { .. }),
        })
    }

    /// How the weights lie, on a target where the schedule does not decide that.
    pub fn fixed_layout<'a>(&self, nest: &'a Nest) -> Option<FixedLayout<'a>> {
        if self.has_fixed_layout { FixedLayout::for_dots(nest, &self.weights) } else { None }
    }

    pub fn operand_elem(&self) -> Elem {
        self.operand.element.elem()
    }

    pub fn weights_elem(&self) -> Elem {
        self.weights.elem()
    }

    /// Whether each column has operands of its own, as in a depthwise layer.
    fn is_by_channel(&self) -> bool {
        matches!(self.dot.form, Form::Channels { .. })
    }

    /// Whether the rows share the weights, and the columns the operand.
    pub fn suits(&self, nest: &Nest, layout: &Layout) -> bool {
        let Some(column) = layout.column(nest) else { return false };
        let Padded { guard, element, padding } = &self.operand;
        let operand_suits = if self.is_by_channel() {
            element.as_load().is_some_and(|(_, at)| is_contiguous(&at[0], column))
        } else {
            !element.uses(column)
        };
        operand_suits
            && !guard.uses(column)
            && !padding.uses(column)
            && self.weights.uses(column)
            && self.fixed_layout(nest).is_none_or(|fixed| fixed.column == column)
            && layout.row(nest).is_none_or(|row| !self.weights.uses(row))
    }

    /// The layout with a panel, unless the operand is better read where it lies.
    pub fn with_best_panel(&self, nest: &Nest, layout: Layout) -> Layout {
        let most_terms = MOST_PADDING * self.copied_runs().padded_terms();
        let is_direct =
            self.direct_runs(layout.row(nest)).is_some_and(|runs| runs.padded_terms() <= most_terms);
        Layout { panel: if is_direct { Panel::None } else { Panel::Rows }, ..layout }
    }

    /// `None` if the operand cannot be read as the layout says.
    pub fn runs(&self, nest: &Nest, layout: &Layout) -> Option<Runs> {
        match layout.panel {
            Panel::None => self.direct_runs(layout.row(nest)),
            Panel::Rows => Some(self.copied_runs()),
            Panel::Columns => None,
        }
    }

    fn padded_runs(&self, outer: &[Var], terms: usize) -> Runs {
        Runs { outer: outer.to_vec(), terms, padded: terms.next_multiple_of(self.dot.types.depth) }
    }

    fn copied_runs(&self) -> Runs {
        self.padded_runs(&[], self.terms)
    }

    /// The runs of the operand where it lies.
    fn direct_runs(&self, row: Option<&Var>) -> Option<Runs> {
        let (array, at) = self.operand.element.as_load()?;
        if !self.operand.guard.is(1.0) || self.is_by_channel() {
            return None;
        }
        let (outer, terms) = dense_run(&at[0], &self.reduced, &true.into());
        if !matches!(self.dot.form, Form::Vector { .. }) {
            // A loop of the target's takes one run for each row, and a fixed stride between the rows.
            let stride = row.map_or(Some(0), |row| at[0].stride(row)?.as_usize())?;
            if !outer.is_empty() || stride > LONGEST_ROW {
                return None;
            }
        }
        let runs = self.padded_runs(outer, terms);
        // The zeros among the weights meet whatever follows a run, which must lie in the array.
        let overrun = runs.padded - terms;
        (overrun == 0 || (&at[0] + overrun).is_within(&array.shape()[0])).then_some(runs)
    }

    /// The work of tiles of the instruction, from its own costs.
    pub fn workload(&self, nest: &Nest, layout: &Layout, runs: &Runs, target: &Target) -> Workload {
        let costs = target.costs;
        let cost = self.dot.cost;
        let mut workload = Workload::new(nest, layout, target);
        workload.steps = runs.padded_terms() / self.dot.types.depth as f64;
        workload.arithmetic = cost.per_sum;
        workload.traffic = vec![Traffic::per_row(cost.per_row), Traffic::per_column(cost.per_column)];
        if layout.panel == Panel::Rows {
            let copies = if self.is_by_channel() { workload.registers } else { 1 };
            let per_row = (copies * runs.padded) as f64 * costs.copied_element + costs.copied_row;
            workload.copy_cycles = workload.repeats * workload.rows as f64 * per_row;
        }
        workload
    }

    /// A dot instruction counts for four products at most, as a C compiler would not find more in scalar code.
    pub fn scalar_instructions(&self) -> f64 {
        self.terms as f64 / self.dot.types.depth.min(4) as f64
    }
}

/// The two sides of `stored - zero_point`, where the zero point is one replaceable number.
fn less_replaceable_zero(factor: &Expr) -> Option<(&Expr, &Expr)> {
    let (stored, zero) = factor.as_binary(kilnc_ir::BinaryOp::Sub)?;
    let (array, at) = zero.before_widening().as_load()?;
    (array.is_replaceable() && at[0].as_const().is_some()).then_some((stored, zero))
}

/// Brings an integer factor into a type that the instruction takes, and gives what that added to it.
fn narrowed(factor: &Expr, fold_guard: &Expr, dot: &Dot) -> Option<(Padded, i64)> {
    // The constants that are added to the factor, such as a zero point, are left out and made up for afterwards.
    let (rest, outer_offset) = factor.without_offset();
    let uncast = match rest.kind() {
        ExprKind::Cast(inner) => inner,
        _ => rest,
    };
    let wide = match uncast.kind() {
        ExprKind::Select(guard, element, border) if fold_guard.is(1.0) => {
            Padded { guard: guard.clone(), element: element.cast(Elem::I32), padding: border.cast(Elem::I32) }
        }
        // Outside the fold's guard the whole factor counts as zero.
        _ => Padded {
            guard: fold_guard.clone(),
            element: rest.clone(),
            padding: Expr::int(Elem::I32, -outer_offset),
        },
    };
    let (element, inner_offset) = wide.element.without_offset();
    let padding = &wide.padding - inner_offset;

    let (mut least, mut most) = element.int_range()?;
    if !wide.guard.is(1.0) {
        let (padding_least, padding_most) = padding.int_range()?;
        least = least.min(padding_least);
        most = most.max(padding_most);
    }
    for added in SHIFTS {
        for &elem in dot.types.operands {
            let (lowest, highest) = elem.int_range()?;
            if lowest <= least + i128::from(added) && most + i128::from(added) <= highest {
                let narrow = |part: &Expr| (part + added).cast(elem);
                let operand =
                    Padded { guard: wide.guard.clone(), element: narrow(element), padding: narrow(&padding) };
                return Some((operand, added - outer_offset - inner_offset));
            }
        }
    }
    None
}

impl NotAProduct {
    /// How far the match came.
    pub(super) fn rank(self) -> u8 {
        match self {
            NotAProduct::Sum(_) => 0,
            NotAProduct::Shape(_) => 1,
            NotAProduct::Weights(_) => 2,
            NotAProduct::Length => 3,
            NotAProduct::Operand => 4,
        }
    }
}

impl fmt::Display for NotAProduct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            NotAProduct::Shape(reason) => write!(f, "{reason}"),
            NotAProduct::Sum(elem) => write!(f, "it sums in {elem}"),
            NotAProduct::Weights(elem) => write!(f, "its weights are {elem}"),
            NotAProduct::Length => write!(f, "its sums are too long, or of an open length"),
            NotAProduct::Operand => write!(f, "its operand has too wide a range"),
        }
    }
}
