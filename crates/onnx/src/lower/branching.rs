//! Joins the operands that two branches give.

use super::{Context, Operand, StorageType};
use crate::{Error, Result, ensure};
use kilnc_ir::{Elem, Expr, Region, Value};
use kilnc_nn::Checks;
use kilnc_nn::sizes::Sizing;

/// The one element of a condition, with what is known of it folded in.
pub fn condition(cx: &mut Context, operand: &Operand) -> Result<Expr> {
    let value = cx.folded(operand.tensor()?.clone());
    ensure!(value.elem() == Elem::Bool, "the condition has type {}, and must be bool", value.elem());
    cx.only_element(&value, "the condition")
}

/// `arm` builds the branch for one value of the condition.
pub fn either(
    cx: &mut Context,
    condition: Expr,
    mut arm: impl FnMut(&mut Context, bool) -> Result<Vec<Operand>>,
) -> Result<Vec<Operand>> {
    let [then, otherwise] = [true, false].map(|holds| cx.region(|cx| arm(cx, holds)));
    let ((mut then, a), (mut otherwise, b)) = match (then, otherwise) {
        (Ok(then), Ok(otherwise)) => (then, otherwise),
        (Ok(arm), Err(error)) => return only_arm(cx, condition, arm, error),
        (Err(error), Ok(arm)) => return only_arm(cx, !condition, arm, error),
        (Err(error), Err(_)) => return Err(error),
    };
    let joined = |(n, (a, b)): (usize, (&Operand, &Operand))| {
        StorageType::of(a)?
            .join(&StorageType::of(b)?)
            .map_err(|error| error.note(format!("the branches give {a} and {b} as output {n}")))
    };
    let storage_types = a.iter().zip(&b).enumerate().map(joined).collect::<Result<Vec<_>>>()?;
    cx.finish_region(&mut then, |cx| cx.flatten_all(&a, &storage_types))?;
    cx.finish_region(&mut otherwise, |cx| cx.flatten_all(&b, &storage_types))?;
    let mut values = cx.branch(condition.clone(), then, otherwise)?.into_iter();
    let mut results = Vec::new();
    for (storage_type, (a, b)) in storage_types.iter().zip(a.iter().zip(&b)) {
        let result = cx.rebuild(storage_type, &mut values)?;
        results.push(chosen_sizes(cx, &condition, a, b).map_or(result, Operand::from));
    }
    Ok(results)
}

/// An If whose other arm cannot run on these shapes, as when a model serves two sample rates.
fn only_arm(
    cx: &mut Context,
    taken: Expr,
    (region, results): (Region, Vec<Operand>),
    error: Error,
) -> Result<Vec<Operand>> {
    let Some(status) = error.fault() else { return Err(error) };
    cx.warn(error.note("the model fails at run time if it takes this branch"));
    cx.require(taken, status)?;
    cx.inline(region);
    Ok(results)
}

/// A result that is a list of sizes in both arms, as a choice between them. Its elements stay known.
fn chosen_sizes(cx: &mut Context, condition: &Expr, a: &Operand, b: &Operand) -> Option<Value> {
    let a = a.tensor().ok()?;
    let b = b.tensor().ok()?;
    let is_list = a.elem().is_int() && a.shape() == b.shape() && a.count().as_usize()? <= crate::limits::RANK;
    let known = |value: &Value| {
        let is_known = |element: &Expr| element.as_index().is_some_and(|index| index.is_known_at_entry());
        value.elements().filter(|elements| !elements.is_empty() && elements.iter().all(is_known))
    };
    let pairs = is_list.then(|| known(a).zip(known(b))).flatten()?;
    let elements: Vec<Expr> = pairs.0.iter().zip(&pairs.1).map(|(a, b)| condition.select(a, b)).collect();
    let chosen = cx.vector(a.elem(), &elements);
    Some(cx.reshape(&chosen, a.shape()))
}
