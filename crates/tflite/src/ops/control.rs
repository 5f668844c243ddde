//! Branches, loops, and resource variables. A subgraph's writes to variables become further results of its node.

use super::prelude::*;
use crate::variables::Key;
use kilnc_ir::{LoopStart, MAX_EXTENT, Region};
use std::collections::{BTreeMap, BTreeSet};

pub const OPERATORS: &[Operator] = &[
    op("ASSIGN_VARIABLE", "", assign).remembering(),
    op("CALL_ONCE", "", initialize),
    op("IF", "If", branch),
    op("READ_VARIABLE", "", read),
    op("VAR_HANDLE", "", handle),
    op("WHILE", "Loop", repeat),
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
        let initial = cx.evaluate(&value).filter(|_| !cx.variables.exists(key));
        let initial = initial
            .ok_or_else(|| Error::new(format!("'{name}' must be given one constant, before it is used")))?;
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
fn apart(
    cx: &mut Context,
    lower: impl FnOnce(&mut Context) -> Results,
) -> Result<(Region, BTreeMap<Key, Value>)> {
    cx.variables.begin_region();
    cx.begin_region();
    let results = lower(cx)?;
    Ok((cx.end_region(results), cx.variables.end_region()))
}

fn truth(value: &Value) -> Result<Expr> {
    ensure!(value.elem() == Elem::Bool && value.count().is(1), "a condition must be one bool");
    Ok(value.at_flat(0))
}

/// Takes the values of these variables off the end of the results.
fn keep_writes(cx: &mut Context, keys: &BTreeSet<Key>, mut results: Vec<Value>) -> Vec<Value> {
    for (&key, value) in keys.iter().zip(results.split_off(results.len() - keys.len())) {
        cx.variables.write(key, value);
    }
    results
}

fn branch(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let condition = truth(&cx.input(0)?.value)?;
    ensure!(!cx.is_initializing, "variables cannot be initialised under a condition");
    let arguments = Vec::from_iter(cx.inputs()?.into_iter().skip(1).map(|input| input.value));
    let mut arm = |name| apart(cx, |cx| cx.call(options.int(name)? as usize, arguments.clone()));
    let arms = [arm("then_subgraph_index")?, arm("else_subgraph_index")?];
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

fn repeat(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let inputs = cx.inputs()?;
    ensure!(!cx.is_initializing, "variables cannot be initialised in a loop");
    let test = options.int("cond_subgraph_index")? as usize;
    let body = options.int("body_subgraph_index")? as usize;
    let initial = Vec::from_iter(inputs.iter().map(|input| input.value.clone()));
    let goes_on = |cx: &mut Context, values: &[Value]| {
        let results = cx.call(test, values.to_vec())?;
        let condition = truth(results.first().ok_or_else(|| Error::new("the condition gives nothing"))?)?;
        Ok::<_, Error>(cx.compute(Elem::Bool, &[], |_| condition))
    };
    // A handle stays what it is.
    let with_handles = |values: &[Value]| {
        Vec::from_iter(
            inputs
                .iter()
                .zip(values)
                .map(|(input, value)| if input.declared.is_resource { &input.value } else { value }.clone()),
        )
    };
    let step = |cx: &mut Context, values: &[Value]| {
        let mut next = cx.call(body, with_handles(values))?;
        ensure!(
            next.len() == inputs.len(),
            "the body gives {} values, and takes {}",
            next.len(),
            inputs.len()
        );
        for (next, input) in
            next.iter_mut().zip(&inputs).filter(|(next, input)| next.count() == input.count())
        {
            *next = cx.reshape(next, input.shape());
        }
        ensure!(
            inputs
                .iter()
                .zip(&next)
                .all(|(input, next)| !input.declared.is_resource || next.data() == input.data()),
            "the body changes a handle"
        );
        next.push(goes_on(cx, &with_handles(&next))?);
        Ok(next)
    };
    let first = goes_on(cx, &initial)?;
    // A trial finds the variables to carry. Its answer is kept, or nested loops would double the work at each level.
    let handles = inputs.iter().filter(|input| input.declared.is_resource).filter_map(|input| input.data());
    let this_loop = ([test, body], handles.flat_map(|handle| handle.iter().map(Scalar::to_i64)).collect());
    if !cx.loop_writes.contains_key(&this_loop) {
        let (_, written) = apart(cx, |cx| step(cx, &initial))?;
        cx.loop_writes.insert(this_loop.clone(), written.into_keys().collect());
    }
    let keys = cx.loop_writes[&this_loop].clone();
    let carried = [initial, vec![first], keys.iter().map(|&key| cx.variables.value(key)).collect()].concat();
    let start = LoopStart { condition: Some(inputs.len()), ..LoopStart::new(MAX_EXTENT, &carried) };
    let (region, written) = apart(cx, |cx| {
        let values = keep_writes(cx, &keys, start.parameters.clone());
        Ok([step(cx, &values[..inputs.len()])?, keys.iter().map(|&key| cx.variables.value(key)).collect()]
            .concat())
    })?;
    ensure!(
        written.keys().all(|key| keys.contains(key)),
        "two loops with one body write different variables"
    );
    let results = cx.add_loop(start, region)?;
    Ok(with_handles(&keep_writes(cx, &keys, results)))
}
