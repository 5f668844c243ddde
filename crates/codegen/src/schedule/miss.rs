//! Explains a schedule that falls short of what the target can do, so that no slow kernel goes unseen.

use super::cost::goes_lane_by_lane;
use super::nest::{Fold, is_contiguous};
use super::search::Search;
use super::value::{Lanes, Panel, Schedule};
use crate::lower::is_vector_elem;
use crate::target::Form;
use kilnc_ir::{Expr, ExprKind, Var};

pub const SEQUENTIAL: &str = "it is sequential code, which has no vector form";

/// Why the nest is slower than the target allows; `None` if it is not.
pub fn explain(search: &Search, schedule: &Schedule) -> Option<String> {
    let uses_dot =
        search.microkernel_named(&schedule.microkernel).is_some_and(|microkernel| microkernel.uses_dot());
    if uses_dot {
        return None;
    }
    if let Some(reason) = search.nest.fold.as_ref().and_then(|fold| missing_dot(search, fold)) {
        return Some(format!("no dot instruction takes it: {reason}"));
    }
    match schedule.layout.lanes {
        _ if search.target.lanes == 1 => None,
        Lanes::None => Some(format!("it is scalar: {}", why_scalar(search))),
        _ => lane_by_lane(search, schedule).map(|part| format!("{part} lane by lane")),
    }
}

/// For a product of integers on a target that has an instruction for such.
fn missing_dot(search: &Search, fold: &Fold) -> Option<String> {
    let is_integer_product = fold.contraction().is_ok_and(|product| product.elem().is_int());
    let has_instruction = search.target.dots.iter().any(|dot| !matches!(dot.form, Form::Loop { .. }));
    if !is_integer_product || !has_instruction || search.has_dot_tile() {
        return None;
    }
    let applicable = &search.applicable;
    Some(match (&applicable.stays_scalar, applicable.no_dot) {
        _ if applicable.microkernels.len() > 1 => "its columns do not share one operand".into(),
        (Some(reason), _) => reason.clone(),
        (None, Some(reason)) => reason.to_string(),
        (None, None) => return None,
    })
}

fn why_scalar(search: &Search) -> String {
    if let Some(reason) = &search.applicable.stays_scalar {
        return reason.clone();
    }
    match &search.nest.fold {
        Some(fold) if !is_vector_elem(fold.term.elem()) => format!("no vector holds {}", fold.term.elem()),
        _ => "its operands lie side by side along no axis that is long enough".into(),
    }
}

/// What goes lane by lane in the innermost loop.
fn lane_by_lane(search: &Search, schedule: &Schedule) -> Option<String> {
    let nest = search.nest;
    let layout = &schedule.layout;
    let Some(fold) = &nest.fold else {
        return first_without_vectors(nest.stored_parts(), layout.column(nest)?);
    };
    let axis = if layout.lanes == Lanes::Columns { layout.column(nest)? } else { fold.axes.last()? };
    let mut parts = fold.term.all();
    // Constants are packed for the lanes, and a panel is filled once for many rows.
    parts.retain(|part| part.constant_position().is_none());
    if layout.panel == Panel::Columns
        && let Some(copied) = fold.column_factor(layout.row(nest)?, axis)
    {
        parts.retain(|part| !copied.contains(part));
    }
    first_without_vectors(parts, axis)
}

fn first_without_vectors(parts: Vec<Expr>, axis: &Var) -> Option<String> {
    let part = parts.into_iter().find(|part| goes_lane_by_lane(part, axis))?;
    Some(match part.kind() {
        ExprKind::Load(_, at) if at[0].reads_data() => "it looks elements up".into(),
        ExprKind::Load(_, at) if !is_contiguous(&at[0], axis) => "it gathers an operand".into(),
        ExprKind::Binary(op, operand, _) => format!("it computes {op:?} of {}", operand.elem()),
        ExprKind::Unary(op, _) => format!("it computes {op:?} of {}", part.elem()),
        ExprKind::Cast(operand) => format!("it converts {} to {}", operand.elem(), part.elem()),
        _ => format!("it computes in {}", part.elem()),
    })
}
