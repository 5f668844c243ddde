//! BatchNormalization, as a scale and a shift that depend on the channel alone.

use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[op("BatchNormalization", batch_normalization)];

fn batch_normalization(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 1..)?;
    let epsilon = cx.float("epsilon")?;
    let [gamma, beta, mut mean, mut variance] = [cx.input(1)?, cx.input(2)?, cx.input(3)?, cx.input(4)?];
    // With `spatial` off, every position of a sample has statistics of its own.
    let axes = 1..if cx.opt_int("spatial") == Some(0) { x.rank() } else { x.rank().min(2) };
    let shape = if axes.is_empty() { shape![1] } else { x.shape()[axes.clone()].to_vec() };
    let channel = |at: &[Index]| if axes.is_empty() { shape![0] } else { at[axes.clone()].to_vec() };
    for (n, operand) in [&gamma, &beta, &mean, &variance].into_iter().enumerate() {
        let name = cx.input_name(n + 1);
        cx.expect_shape(operand, &shape, &name)?;
    }
    let elem = x.elem().arithmetic();
    let mut statistics = Vec::new();
    // Before opset 14 the outputs tell training from inference, and only training moves the statistics.
    cx.ignore(&["is_test", "momentum"]);
    if cx.flag("training_mode") || cx.opset() < 14 && (1..5).any(|output| cx.wants(output)) {
        let groups = Grouping::new(x.shape(), |axis| !axes.contains(&axis));
        let mut average = |term: &dyn Fn(&[Index]) -> Expr| {
            let each =
                cx.compute(elem, &groups.kept, |at| groups.reduce(BinaryOp::Add, at, term) / groups.count());
            cx.reshape(&each, &shape)
        };
        let batch_mean = average(&|at| x.at(at));
        let batch_variance = average(&|at| (x.at(at) - batch_mean.at(&channel(at))).pow(2));
        let momentum = cx.float("momentum")?;
        for (old, new) in [(&mean, &batch_mean), (&variance, &batch_variance)] {
            let moved = |at: &[Index]| old.at(at).cast(elem) * momentum + new.at(at) * (1.0 - momentum);
            statistics.push(cx.compute(old.elem(), &shape, moved));
        }
        statistics
            .extend([&batch_mean, &batch_variance].map(|saved| cx.map(saved, |saved| saved.cast(x.elem()))));
        (mean, variance) = (batch_mean, batch_variance);
    }
    let scale = cx
        .compute(elem, &shape, |at| gamma.at(at).cast(elem) / (variance.at(at).cast(elem) + epsilon).sqrt());
    let shift = cx.compute(elem, &shape, |at| beta.at(at).cast(elem) - mean.at(at).cast(elem) * scale.at(at));
    let y = cx.compute(x.elem(), x.shape(), |at| x.at(at) * scale.at(&channel(at)) + shift.at(&channel(at)));
    Ok([vec![y], statistics].concat().into())
}
