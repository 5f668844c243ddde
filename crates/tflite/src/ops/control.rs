//! Branches and resource variables. A subgraph's writes to variables become further results of its node.

use super::prelude::*;
use crate::variables::Key;
use kilnc_ir::Region;
use std::collections::{BTreeMap, BTreeSet};

pub const OPERATORS: &[Operator] = &[
    op("ASSIGN_VARIABLE", "", assign).remembering(),
    op("CALL_ONCE", "", initialize),
    any_size("IF", "If", branch),
    op("READ_VARIABLE", "", read),
    any_size("STABLEHLO_CASE", "If", select_branch),
    op("VAR_HANDLE", "", handle),
];

fn handle(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let name = format!("{}/{}", options.text("container")?, options.text("shared_name")?);
    let name = name.trim_start_matches('/').to_owned();
    let names = &mut cx.variables.resources;
    let number = names.iter().position(|known| *known == name).unwrap_or_else(|| {
        names.push(name);
        names.len() - 1
    });
    Ok(vec![Value::constant(Tensor::scalar(number as i32))])
}

fn resource(cx: &mut Context) -> Result<(Key, String)> {
    let number = cx.integer(0)? as usize;
    let name =
        cx.variables.resources.get(number).ok_or_else(|| Error::new("input 0 is no handle of a variable"))?;
    Ok((Key::Resource(number), name.clone()))
}

fn read(cx: &mut Context) -> Results {
    let (key, name) = resource(cx)?;
    let output = cx.output(0)?;
    if !cx.variables.exists(key) {
        cx.variables.declare(key, &name, &output.extents(), output.reset_value())?;
    }
    Ok(vec![cx.variables.value(key)])
}

fn assign(cx: &mut Context) -> Results {
    let (key, name) = resource(cx)?;
    let value = cx.input(1)?;
    if cx.is_initializing {
        let initial = match cx.evaluate(&value) {
            Some(initial) if !cx.variables.exists(key) => initial,
            _ => return Err(Error::new(format!("'{name}' must be given one constant, before it is used"))),
        };
        return cx.variables.declare(key, &name, value.shape(), initial).map(|()| Vec::new());
    }
    cx.variables.declare(key, &name, value.shape(), value.declared.reset_value())?;
    cx.variables.write(key, value.value);
    Ok(Vec::new())
}

/// Its subgraph runs when compiling, and gives what a reset leaves.
fn initialize(cx: &mut Context) -> Results {
    ensure!(cx.is_in_main_graph(), "CALL_ONCE is supported only in the main graph");
    let subgraph = cx.options()?.int("init_subgraph_index")? as usize;
    cx.is_initializing = true;
    let outcome = apart(cx, |cx| cx.call(subgraph, Vec::new()));
    cx.is_initializing = false;
    ensure!(outcome?.1.is_empty(), "its subgraph may only assign variables");
    Ok(Vec::new())
}

/// Lowers into a region. Gives the variables that were written there, and forgets those writes.
pub fn apart(
    cx: &mut Context,
    lower: impl FnOnce(&mut Context) -> Results,
) -> Result<(Region, BTreeMap<Key, Value>)> {
    cx.variables.begin_region();
    let (region, results) = cx.region(lower)?;
    Ok((Region { results, ..region }, cx.variables.end_region()))
}

pub fn truth(value: &Value) -> Result<Expr> {
    ensure!(value.elem() == Elem::Bool && value.count().is(1), "a condition must be one bool");
    Ok(value.at_flat(0))
}

/// Takes the values of these variables off the end of the results.
pub fn keep_writes(cx: &mut Context, keys: &BTreeSet<Key>, mut results: Vec<Value>) -> Vec<Value> {
    for (&key, value) in keys.iter().zip(results.split_off(results.len() - keys.len())) {
        cx.variables.write(key, value);
    }
    results
}

fn branch(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let condition = cx.input(0)?.value;
    let condition = truth(&cx.folded(condition))?;
    ensure!(!cx.is_initializing, "variables cannot be initialised under a condition");
    let arguments = Vec::from_iter(cx.inputs()?.into_iter().skip(1).map(|input| input.value));
    let then = options.int("then_subgraph_index")? as usize;
    let otherwise = options.int("else_subgraph_index")? as usize;
    either(cx, condition, |cx| cx.call(then, arguments.clone()), |cx| cx.call(otherwise, arguments.clone()))
}

/// Input 0 numbers the subgraph to call. Any number that is out of range stands for the last.
fn select_branch(cx: &mut Context) -> Results {
    let subgraphs = cx.options()?.ints("branch_subgraph_indices")?;
    ensure!(!subgraphs.is_empty(), "the node has no branch");
    ensure!(!cx.is_initializing, "variables cannot be initialised under a condition");
    let number = cx.index(0)?;
    let last = subgraphs.len() - 1;
    let number = kilnc_nn::choose(number.within(last), &number, last);
    let arguments = Vec::from_iter(cx.inputs()?.into_iter().skip(1).map(|input| input.value));
    call_numbered(cx, &subgraphs, number, &arguments)
}

/// Halves the subgraphs, so that many of them do not nest deeply.
fn call_numbered(cx: &mut Context, subgraphs: &[i64], number: Index, arguments: &[Value]) -> Results {
    if let [only] = subgraphs {
        return cx.call(*only as usize, arguments.to_vec());
    }
    let (early, late) = subgraphs.split_at(subgraphs.len() / 2);
    either(
        cx,
        number.below(early.len()),
        |cx| call_numbered(cx, early, number.clone(), arguments),
        |cx| call_numbered(cx, late, &number - early.len(), arguments),
    )
}

fn either(
    cx: &mut Context,
    condition: Expr,
    then: impl FnOnce(&mut Context) -> Results,
    otherwise: impl FnOnce(&mut Context) -> Results,
) -> Results {
    // The other arm may not suit these shapes.
    if let Some(known) = condition.as_const() {
        return if known.is_true() { then(cx) } else { otherwise(cx) };
    }
    let arms = [apart(cx, then)?, apart(cx, otherwise)?];
    let keys = BTreeSet::from_iter(arms.iter().flat_map(|(_, written)| written.keys().copied()));
    let [then, otherwise] = arms.map(|(mut region, mut written)| {
        region
            .results
            .extend(keys.iter().map(|&key| written.remove(&key).unwrap_or_else(|| cx.variables.value(key))));
        region
    });
    let results = cx.branch(condition, then, otherwise)?;
    Ok(keep_writes(cx, &keys, results))
}
