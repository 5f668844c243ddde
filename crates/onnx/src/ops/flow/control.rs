//! If, Loop and Scan.

use crate::model::Graph;
use crate::ops::prelude::*;
use kilnc_ir::MAX_EXTENT;
use kilnc_nn::movement::shifted;

pub const OPERATORS: &[Operator] = &[
    op("If", branch),
    op("Loop", repeat),
    op("Scan", batched_scan).opsets(8..=8),
    op("Scan", scan).opsets(9..=i64::MAX),
];

fn branch(cx: &mut Context) -> Result<Outputs> {
    let condition = cx.operand(0).and_then(|operand| condition(cx, &operand))?;
    let outputs = cx.node().outputs.len();
    let graphs = [cx.graph("then_branch")?, cx.graph("else_branch")?];
    for graph in &graphs {
        ensure!(
            graph.outputs.len() == outputs,
            "a branch has {} outputs, and the node {outputs}",
            graph.outputs.len()
        );
    }
    let arm = |cx: &mut Context, holds: bool| cx.lower_graph(&graphs[usize::from(!holds)], Vec::new());
    Ok(match cx.known(&condition) {
        Some(holds) => arm(cx, holds)?.into(),
        None => either(cx, condition.clone(), arm).map_err(|error| cx.splitting_on(condition, error))?.into(),
    })
}

/// A scalar in the shape that the body declares for its input: some exporters expect a vector of one.
fn argument(cx: &mut Context, body: &Graph, input: usize, value: Expr) -> Operand {
    let declared = body.inputs.get(input).and_then(|info| info.declared.as_ref()?.innermost().1);
    cx.compute(value.elem(), &vec![1.into(); declared.map_or(0, <[_]>::len)], |_| value).into()
}

fn repeat(cx: &mut Context) -> Result<Outputs> {
    let body = cx.graph("body")?;
    let initial = cx.operands(2)?;
    ensure!(
        body.outputs.len() > initial.len(),
        "the body must give a condition and {} carried values",
        initial.len()
    );
    let limit = if cx.has_input(0) { cx.index(0)? } else { MAX_EXTENT.into() }.clamped(0, MAX_EXTENT);
    let trips = cx.bounded(limit.clone(), &limit.capacity())?;
    let starts = if cx.has_input(1) {
        cx.operand(1).and_then(|operand| condition(cx, &operand))?
    } else {
        true.into()
    };
    let outputs = cx.iterate(&trips, starts, &initial, |cx, counter, carried| {
        // An iteration runs only while the condition holds, so the body always sees it true.
        let leading = vec![argument(cx, &body, 0, counter.into()), argument(cx, &body, 1, true.into())];
        let mut carried = cx.lower_graph(&body, [leading, carried].concat())?;
        let items = carried.split_off(1 + initial.len());
        let proceeds = carried.remove(0);
        Ok(Step { proceeds: condition(cx, &proceeds)?, carried, items })
    })?;
    Ok(outputs.into())
}

/// The tensor at one position of an axis, without that axis.
fn layer(cx: &mut Context, x: &Operand, axis: usize, position: &Index) -> Result<Operand> {
    cx.moved(std::slice::from_ref(x), |cx, x| {
        let shape = [&x[0].shape()[..axis], &x[0].shape()[axis + 1..]].concat();
        Ok(cx.compute(x[0].elem(), &shape, |at| {
            x[0].at(&[&at[..axis], &shape![position], &at[axis..]].concat())
        }))
    })
}

/// A list attribute with an entry for each scanned input or output; zeros by default.
fn per_operand(cx: &Context, name: &str, count: usize) -> Result<Vec<i64>> {
    let values = cx.opt_ints(name).unwrap_or_else(|| vec![0; count]);
    ensure!(values.len() == count, "attribute '{name}' has {} entries, and must have {count}", values.len());
    ensure!(
        name.ends_with("axes") || values.iter().all(|v| matches!(v, 0 | 1)),
        "'{name}' may hold only 0 and 1"
    );
    Ok(values)
}

/// The initial states and the scanned inputs.
fn scan_operands(cx: &Context, first: usize) -> Result<(Vec<Operand>, Vec<Operand>)> {
    let mut states = cx.operands(first)?;
    let scanned = cx.positive("num_scan_inputs")? as usize;
    ensure!(scanned <= states.len(), "num_scan_inputs is {scanned}, and there are {} inputs", states.len());
    let scanned = states.split_off(states.len() - scanned);
    Ok((states, scanned))
}

/// The extent that the operands share, each on its own axis.
fn common_extent(cx: &mut Context, operands: &[Operand], axes: &[i64]) -> Result<(Index, Vec<usize>)> {
    let mut common = None;
    let mut normal = Vec::new();
    for (operand, &axis) in operands.iter().zip(axes) {
        let axis = cx.normal_axis(axis, operand.shape()?.len())?;
        let extent = &operand.shape()?[axis];
        common = Some(cx.same_extent(common.as_ref().unwrap_or(extent), extent, "the scanned extents")?);
        normal.push(axis);
    }
    Ok((common.expect("at least one input is scanned"), normal))
}

/// Scans the first `length` positions. Each input comes with its axis and whether it is read backwards.
fn run_scan(
    cx: &mut Context,
    length: &Index,
    states: &[Operand],
    inputs: &[(Operand, usize, bool)],
) -> Result<Vec<Operand>> {
    let body = cx.graph("body")?;
    ensure!(body.outputs.len() >= states.len(), "the body must give {} states", states.len());
    cx.iterate(length, true.into(), states, |cx, counter, mut arguments| {
        for (input, axis, backwards) in inputs {
            arguments.push(layer(
                cx,
                input,
                *axis,
                &if *backwards { length - counter - 1 } else { counter.clone() },
            )?);
        }
        let mut carried = cx.lower_graph(&body, arguments)?;
        Ok(Step { proceeds: true.into(), items: carried.split_off(states.len()), carried })
    })
}

fn scan(cx: &mut Context) -> Result<Outputs> {
    let (states, scanned) = scan_operands(cx, 0)?;
    let axes = per_operand(cx, "scan_input_axes", scanned.len())?;
    let (length, axes) = common_extent(cx, &scanned, &axes)?;
    let directions = per_operand(cx, "scan_input_directions", scanned.len())?;
    let inputs: Vec<_> =
        (0..scanned.len()).map(|n| (scanned[n].clone(), axes[n], directions[n] == 1)).collect();
    let mut outputs = run_scan(cx, &length, &states, &inputs)?;
    let stacks = &mut outputs[states.len()..];
    let axes = per_operand(cx, "scan_output_axes", stacks.len())?;
    let directions = per_operand(cx, "scan_output_directions", stacks.len())?;
    for (n, stack) in stacks.iter_mut().enumerate().filter(|(n, _)| axes[*n] != 0 || directions[*n] != 0) {
        *stack = cx.moved(std::slice::from_ref(stack), |cx, x| {
            let axis = cx.normal_axis(axes[n], x[0].rank())?;
            let mut shape = x[0].shape().to_vec();
            shape[..=axis].rotate_left(1);
            Ok(cx.compute(x[0].elem(), &shape, |at| {
                let step = if directions[n] == 1 { &shape[axis] - &at[axis] - 1 } else { at[axis].clone() };
                x[0].at(&[&[step], &at[..axis], &at[axis + 1..]].concat())
            }))
        })?;
    }
    Ok(outputs.into())
}

/// Opset 8: every operand has a batch axis first, and each sample its own length.
fn batched_scan(cx: &mut Context) -> Result<Outputs> {
    let (states, scanned) = scan_operands(cx, 1)?;
    let lengths = cx.optional(0)?;
    let all = [&states[..], &scanned].concat();
    let (batch, _) = common_extent(cx, &all, &vec![0; all.len()])?;
    let (longest, _) = common_extent(cx, &scanned, &vec![1; scanned.len()])?;
    lengths
        .iter()
        .try_for_each(|lengths| cx.expect_shape(lengths, &shape![&batch], "input sequence_lens"))?;
    let directions = per_operand(cx, "directions", scanned.len())?;
    let outputs = cx.iterate(&batch, true.into(), &[], |cx, sample, _| {
        let length = lengths.as_ref().map_or(longest.clone(), |lengths| at!(lengths[sample]).to_index());
        let length = cx.bounded(length, &longest)?;
        let mut own = all.iter().map(|operand| layer(cx, operand, 0, sample)).collect::<Result<Vec<_>>>()?;
        let inputs = own.split_off(states.len()).into_iter().zip(&directions);
        let inputs: Vec<_> = inputs.map(|(input, &direction)| (input, 0, direction == 1)).collect();
        let mut items = run_scan(cx, &length, &own, &inputs)?;
        for stack in &mut items[states.len()..] {
            *stack = cx.moved(std::slice::from_ref(stack), |cx, x| {
                let shape = [&shape![&longest], &x[0].shape()[1..]].concat();
                Ok(shifted(cx, &x[0], &shape, &vec![0.into(); shape.len()], Expr::zero(x[0].elem())))
            })?;
        }
        Ok(Step { proceeds: true.into(), carried: Vec::new(), items })
    })?;
    Ok(outputs.into())
}
