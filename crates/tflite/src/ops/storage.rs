//! Operators that unpack constants, and TFLite Micro's buffer for streaming convolutions.

use super::custom::{attribute, custom_op, has_attribute};
use super::prelude::*;
use crate::compressed;
use crate::model::{Node, Subgraph};

pub const OPERATORS: &[Operator] = &[
    // The reader has made its input dense already.
    op("DENSIFY", "", |cx| Ok(vec![cx.input(0)?.value])),
    custom_op("CIRCULAR_BUFFER", "", circular_buffer).remembering(),
    custom_op("TFLM_DECODE", "", decode),
];

/// Each output has two inputs: the encoded data, and what is needed to decode it.
fn decode(cx: &mut Context) -> Results {
    let mut results = Vec::new();
    for n in 0..cx.node().outputs.len() {
        let encoded = cx.input(2 * n)?;
        let ancillary = cx.input(2 * n + 1)?;
        let (Some(encoded), Some(ancillary)) = (encoded.data(), ancillary.data()) else {
            bail!("its inputs must be constants");
        };
        results.push(Value::constant(compressed::decode(encoded.bytes(), ancillary.bytes(), cx.output(n)?)?));
    }
    Ok(results)
}

/// The buffer is ready at every so many of its runs.
fn period(cx: &Context, shape: &[usize]) -> Result<i64> {
    let stated = if has_attribute(cx, "cycles_max")? { attribute(cx, "cycles_max", 0..=1 << 20)? } else { 0 };
    match *shape {
        _ if stated > 0 => Ok(stated),
        // Where the file is silent, TFLite Micro goes by the shape.
        [_, 5 | 13 | 25, _, _] => Ok(1),
        [_, _, 2, 96] => {
            Err(Error::new("TFLite Micro guesses this buffer's period from the models that it ran before")
                .remedy("give the node the option cycles_max"))
        }
        _ => Ok(2),
    }
}

/// The output has the latest inputs along axis 1, and a second one says whether the buffer is ready. Without that one,
/// TFLite Micro ends a call at a buffer that is not ready, so the later buffers stand still.
fn circular_buffer(cx: &mut Context) -> Results {
    let x = cx.ranked(0, 4..=4)?;
    let output = cx.output(0)?;
    let shape = output.extents();
    ensure!(
        matches!(output.shape[..], [1, (1..), _, _]),
        "the output has the shape {}, and must be one batch of images",
        list(&shape)
    );
    cx.expect_shape(&x, &shape![1, 1, &shape[2], &shape[3]], "the input")?;
    ensure!(x.elem() == output.elem, "the input is {}, and the output {}", x.elem(), output.elem);
    let period = period(cx, &output.shape)?;
    let is_reached = cx.variables.is_reached.clone().unwrap_or(true.into());

    // A buffer starts as zeros, so it is kept less its value after a reset. The difference wraps, and so does the sum.
    let start = output.reset_value().get(0);
    let (key, before) = cx.buffer(0, x.elem(), &shape)?;
    let last = &shape[1] - 1;
    let after = cx.compute(x.elem(), &shape, |at| {
        let older = at!(before[0, (&at[1] + 1).least(&last), &at[2], &at[3]]);
        let newest = (at!(x[0, 0, &at[2], &at[3]]) - start).cast(x.elem());
        is_reached.select(at[1].below(&last).select(older, newest), before.at(at))
    });
    cx.variables.write(key, after.clone());
    let y = cx.compute(x.elem(), &shape, |at| after.at(at) + start);

    let mut is_ready = is_reached.clone();
    if period > 1 {
        let (key, runs) = cx.buffer(1, Elem::I32, &[])?;
        let next = cx.map(&runs, |runs| (runs + is_reached.cast(Elem::I32)) % period);
        cx.variables.write(key, next);
        is_ready = is_reached.and(runs.at(&[]).equals(period - 1));
    }
    if cx.node().outputs.len() > 1 {
        let flag = cx.output(1)?.extents();
        ensure!(Index::product(&flag).is(1), "output 1 must have one element");
        return Ok(vec![y, cx.compute(Elem::Bool, &flag, |_| is_ready)]);
    }
    if period > 1 {
        end_calls_unless(cx, is_ready, period)?;
    }
    Ok(vec![y])
}

/// The C goes on to the end of the call, and only the buffers that follow heed the condition.
fn end_calls_unless(cx: &mut Context, is_ready: Expr, period: i64) -> Result<()> {
    let graph = cx.subgraph(0)?;
    ensure!(cx.is_in_main_graph(), "a buffer that ends a call is supported only in the main graph");
    if cx.variables.is_reached.is_none() {
        refuse_other_state_after(cx.node(), graph)?;
    }
    let warning = Error::new(format!(
        "TFLite Micro goes on from here in one of {period} calls, and the C gives outputs in every call"
    ));
    let warning = warning.remedy("use the outputs of the calls that TFLite Micro would finish");
    cx.warnings.push(graph.blamed(cx.node(), warning));
    cx.variables.is_reached = Some(cx.compute(Elem::Bool, &[], |_| is_ready).at(&[]));
    Ok(())
}

fn refuse_other_state_after(own: &Node, graph: &Subgraph) -> Result<()> {
    let buffers = graph.nodes.iter().filter(|node| node.operator == own.operator);
    let buffered = std::collections::BTreeSet::from_iter(buffers.flat_map(|node| &node.outputs));
    let later = graph.nodes.iter().skip_while(|node| !std::ptr::eq(*node, own));
    for node in later.filter(|node| node.operator != own.operator) {
        let is_state = |tensor: &usize| graph.tensors[*tensor].is_variable && !buffered.contains(tensor);
        let may_write = super::find(node).is_some_and(|operator| operator.remembers)
            || node.inputs.iter().flatten().any(is_state)
            || !crate::part::callees(node)?.is_empty();
        ensure!(
            !may_write,
            "the buffer ends some calls before {}, which may have state",
            graph.describe(node)
        );
    }
    Ok(())
}
