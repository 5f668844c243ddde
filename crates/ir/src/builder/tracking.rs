//! Follows small tensors element by element as they are built, so that arithmetic on shapes folds.

use crate::*;

/// The most elements that are followed: room for the pads of a tensor of rank 16.
const TRACKED_ELEMENTS: usize = 32;

/// The most nodes in a followed element, so that long chains cannot grow one without limit.
const TRACKED_NODES: usize = 48;

/// The points of a small static domain, in row-major order.
fn points(extents: &[Index]) -> Option<Vec<Vec<Index>>> {
    let count = small_count(extents)?;
    Some((0..count).map(|position| Index::from(position).unflatten(extents)).collect())
}

/// Open extents are not multiplied out: their product may have very many terms.
fn small_count(extents: &[Index]) -> Option<usize> {
    if extents.iter().any(|extent| extent.is(0)) {
        return Some(0);
    }
    let count = extents.iter().try_fold(1, |count, extent| extent.as_usize()?.checked_mul(count));
    count.filter(|&count| count <= TRACKED_ELEMENTS)
}

/// Writes out the small reductions in an expression.
pub(super) fn unrolled(expr: &Expr) -> Expr {
    let mut rewriter = Rewriter::default();
    for part in expr.all() {
        let ExprKind::Reduce(reduction, n) = part.kind() else { continue };
        let Some(points) = points(&Var::extents(&reduction.axes)) else { continue };
        let mut state: Vec<Expr> = reduction.accumulators.iter().map(|a| a.initial.clone()).collect();
        for point in points {
            let mut step = Rewriter::binding(&reduction.axes, &point);
            for (a, value) in reduction.accumulators.iter().zip(state) {
                step.set_local(&a.local, value);
            }
            state = reduction.accumulators.iter().map(|accumulator| step.expr(&accumulator.next)).collect();
        }
        rewriter.set_expr(&part, state.swap_remove(*n));
    }
    rewriter.expr(expr)
}

/// The element, if it is short and needs nothing but symbols.
fn closed(element: Expr) -> Option<Expr> {
    let element = unrolled(&element);
    let parts = element.all();
    let is_open =
        |part: &Expr| matches!(part.kind(), ExprKind::Load(..) | ExprKind::Local(_) | ExprKind::Reduce(..));
    (parts.len() <= TRACKED_NODES && !parts.iter().any(is_open)).then_some(element)
}

fn from_elements(elem: Elem, shape: &[Index], elements: Option<Vec<Option<Expr>>>) -> Value {
    let Some(elements) = elements else { return Value::new(elem, shape) };
    let constants: Option<Vec<Scalar>> =
        elements.iter().map(|element| element.as_ref()?.as_const()).collect();
    match (constants, shape.iter().map(Index::as_usize).collect::<Option<Vec<_>>>()) {
        (Some(constants), Some(shape)) => Value::constant(Tensor::new(elem, &shape, constants)),
        (_, Some(_)) if elements.iter().any(Option::is_some) => Value::tracked(elem, shape, elements),
        _ => Value::new(elem, shape),
    }
}

pub(super) fn computed(compute: &Compute, output: usize) -> Value {
    let shape = Var::extents(&compute.axes);
    let result = &compute.results[output];
    let can_fold = || {
        let parts = result.all();
        let mut loaded = parts.iter().filter_map(|part| Some(part.as_load()?.0));
        // Dequantised weights must stay what they are made from, or their layer could not be computed in integers.
        let is_quantized =
            |value: &Value| result.elem().is_float() && matches!(value.elem(), Elem::I8 | Elem::U8);
        let is_known = |value: &Value| {
            if value.data().is_some() { !is_quantized(value) } else { small_count(value.shape()).is_some() }
        };
        loaded.all(is_known) || small_count(&shape) == Some(0)
    };
    let elements = match points(&shape) {
        Some(points) if can_fold() => {
            Some(points.iter().map(|point| closed(compute.result_at(output, point))).collect())
        }
        _ => None,
    };
    from_elements(result.elem(), &shape, elements)
}

pub(super) fn updated(elem: Elem, shape: &[Index], update: &Update) -> Value {
    let elements = || {
        let start = |point: &Vec<Index>| closed(update.base.as_ref()?.at(point));
        let mut elements: Vec<Option<Expr>> = points(shape)?.iter().map(start).collect();
        for write in &update.writes {
            for point in points(&Var::extents(&write.axes))? {
                let mut step = Rewriter::binding(&write.axes, &point);
                if step.expr(&write.guard).as_const()?.is_true() {
                    let position = Index::flatten(&step.indices(&write.subscripts), shape).as_usize()?;
                    let element = elements.get_mut(position)?;
                    if let Some(current) = element.take() {
                        step.set_local(&write.current, current);
                    }
                    *element = closed(step.expr(&write.value));
                }
            }
        }
        Some(elements)
    };
    from_elements(elem, shape, elements())
}
