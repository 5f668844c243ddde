//! WHILE. The body is lowered on trial until the shapes that it gives fit those that it takes, and the variables that
//! it writes are all carried.

use super::control::{apart, keep_writes, truth};
use super::prelude::*;
use super::trip_count::{self, Change};
use crate::variables::Key;
use kilnc_ir::{LoopStart, MAX_EXTENT};
use kilnc_nn::sizes::{Extent, Growths, MOST_ROUNDS, add_parameter, useful_trips};
use std::collections::BTreeSet;

pub const OPERATORS: &[Operator] = &[any_size("WHILE", "Loop", repeat)];

struct While<'a> {
    test: usize,
    body: usize,
    operands: Vec<Operand<'a>>,
    changes: Vec<Change>,
    /// `None` if the condition must be computed at each step.
    trips: Option<Index>,
    /// The operands that the loop carries, by their numbers, with the room for each axis.
    carried: Vec<(usize, Vec<Extent>)>,
}

fn repeat(cx: &mut Context) -> Results {
    ensure!(!cx.is_initializing, "variables cannot be initialised in a loop");
    let mut own = While::read(cx)?;
    let initial = Vec::from_iter(own.operands.iter().map(|operand| operand.value.clone()));
    let starts = own.goes_on(cx, initial.clone())?;
    if own.trips.as_ref().is_some_and(|trips| trips.is(0)) {
        return Ok(initial);
    }
    // The variables that a loop writes are remembered, or nested loops would double the trials at each level.
    let handles = own.operands.iter().filter(|operand| operand.declared.is_resource);
    let handles =
        handles.filter_map(|handle| handle.data()).flat_map(|handle| handle.iter().map(Scalar::to_i64));
    let identity = ([own.test, own.body], handles.collect());
    let mut growths = Growths::new(own.trips.as_ref().and_then(|trips| useful_trips(cx, trips)));
    for _ in 0..MOST_ROUNDS {
        let keys = cx.loop_writes.get(&identity).cloned().unwrap_or_default();
        let start = own.start(cx, &starts, &keys)?;
        let (region, written) = apart(cx, |cx| {
            let parameters = keep_writes(cx, &keys, start.parameters.clone());
            let mut results = own.step(cx, &start.counter.index(), &parameters)?;
            results.extend(keys.iter().map(|&key| cx.variables.value(key)));
            Ok(results)
        })?;
        let carries_all_writes = written.keys().all(|key| keys.contains(key));
        cx.loop_writes.entry(identity.clone()).or_default().extend(written.into_keys());
        if own.settles(cx, &mut growths, &region.results)? && carries_all_writes {
            cx.has_counted_sizes |= !start.varying.is_empty();
            let results = cx.add_loop(start, region)?;
            let last = keep_writes(cx, &keys, results);
            return Ok(own.values_after(cx, own.trips.as_ref().unwrap_or(&0.into()), &last));
        }
    }
    Err(Error::new("the shapes of the carried values do not settle").remedy("carry values of a fixed shape"))
}

/// A constant that repeats one element is computed, or a sequence that starts as zeros would have them all in flash.
fn without_repeats(cx: &mut Context, value: &Value) -> Value {
    match value.data() {
        Some(data) if data.len() > 1 && data.iter().all(|element| element == data.get(0)) => {
            cx.compute(value.elem(), value.shape(), |_| data.get(0).into())
        }
        _ => value.clone(),
    }
}

impl<'a> While<'a> {
    fn read(cx: &mut Context<'a>) -> Result<While<'a>> {
        let options = cx.options()?;
        let operands = cx.inputs()?;
        let test = options.int("cond_subgraph_index")? as usize;
        let body = options.int("body_subgraph_index")? as usize;
        let graph = cx.subgraph(body)?;
        ensure!(
            graph.inputs.len() == operands.len() && graph.outputs.len() == operands.len(),
            "the body takes {} values and gives {}, and the loop has {}",
            graph.inputs.len(),
            graph.outputs.len(),
            operands.len()
        );
        let mut changes = trip_count::changes(cx, graph, &operands);
        let trips = trip_count::trips(cx, cx.subgraph(test)?, &operands, &changes);
        let mut carried = Vec::new();
        for (n, change) in changes.iter_mut().enumerate() {
            if trips.is_none() && matches!(change, Change::Counts(_)) {
                *change = Change::Other;
            }
            if matches!(change, Change::Other) {
                carried.push((n, operands[n].shape().iter().cloned().map(Extent::Same).collect()));
            }
        }
        Ok(While { test, body, operands, changes, trips, carried })
    }

    fn goes_on(&self, cx: &mut Context, values: Vec<Value>) -> Result<Value> {
        let results = cx.call(self.test, values)?;
        let condition = truth(results.first().ok_or_else(|| Error::new("the condition gives nothing"))?)?;
        Ok(cx.compute(Elem::Bool, &[], |_| condition))
    }

    /// The parameters are the carried values, then the condition unless the loop only counts, then the variables.
    fn start(&self, cx: &mut Context, starts: &Value, keys: &BTreeSet<Key>) -> Result<LoopStart> {
        let mut start = LoopStart::new(self.trips.clone().unwrap_or(MAX_EXTENT.into()), &[]);
        for (n, extents) in &self.carried {
            let initial = without_repeats(cx, &self.operands[*n]);
            add_parameter(cx, &mut start, initial, extents)?;
        }
        if self.trips.is_none() {
            start.condition = Some(start.parameters.len());
            add_parameter(cx, &mut start, starts.clone(), &[])?;
        }
        for &key in keys {
            add_parameter(cx, &mut start, cx.variables.value(key), &[])?;
        }
        Ok(start)
    }

    /// A value for each operand after so many steps, of which `carried` has those that the loop carries.
    fn values_after(&self, cx: &mut Context, steps: &Index, carried: &[Value]) -> Vec<Value> {
        let mut carried = carried.iter();
        let value = |(operand, change): (&Operand, &Change)| match change {
            Change::None => operand.value.clone(),
            Change::Counts(start) => cx.compute(operand.elem(), operand.shape(), |_| (start + steps).into()),
            Change::Other => carried.next().expect("each carried value is given").clone(),
        };
        self.operands.iter().zip(&self.changes).map(value).collect()
    }

    /// Gives the next values of the parameters, but for the variables.
    fn step(&self, cx: &mut Context, steps_done: &Index, parameters: &[Value]) -> Results {
        let values = self.values_after(cx, steps_done, parameters);
        let next = cx.call(self.body, values.clone())?;
        for (operand, next) in self.operands.iter().zip(&next) {
            ensure!(
                !operand.declared.is_resource || next.data() == operand.data(),
                "the body changes a handle"
            );
        }
        let mut results = Vec::new();
        for &(n, _) in &self.carried {
            // Converters mix scalars and vectors of one element.
            let is_restated = next[n].rank() != values[n].rank() && next[n].count() == values[n].count();
            results.push(if is_restated { cx.reshape(&next[n], values[n].shape()) } else { next[n].clone() });
        }
        if self.trips.is_none() {
            let values = self.values_after(cx, steps_done, &results);
            results.push(self.goes_on(cx, values)?);
        }
        Ok(results)
    }

    /// Widens the room of the carried values to hold what a step gave. True if it already did.
    fn settles(
        &mut self,
        cx: &mut Context,
        growths: &mut Growths<(usize, usize)>,
        results: &[Value],
    ) -> Result<bool> {
        let mut is_settled = true;
        for ((n, extents), result) in self.carried.iter_mut().zip(results) {
            ensure!(result.rank() == extents.len(), "the body changes the rank of value {n}");
            for (axis, (extent, given)) in extents.iter_mut().zip(result.shape()).enumerate() {
                let mut wider = extent.join(&Extent::Same(given.clone()));
                if let Extent::UpTo(before) = &*extent {
                    if wider.room().is_at_most(before) {
                        continue;
                    }
                    let stated = cx.stated_capacity(*n, axis);
                    let room = growths
                        .widened((*n, axis), before, wider.room(), stated, || cx.capacity(*n, axis))?;
                    wider = Extent::UpTo(room);
                }
                is_settled &= wider == *extent;
                *extent = wider;
            }
        }
        Ok(is_settled)
    }
}
