//! ONNX Runtime's operators on the tokens that a model generates.

use crate::ops::movement::ordering::trusted;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("NGramRepeatBlock", block_repeats).domain("com.microsoft"),
    op("DynamicTimeWarping", time_warp).domain("com.microsoft"),
];

fn block_repeats(cx: &mut Context) -> Result<Outputs> {
    let ids = cx.ranked(0, 2..=2)?;
    let scores = cx.ranked(1, 2..=2)?;
    let size = cx.positive("ngram_size")?;
    let batch = cx.same_extent(&ids.shape()[0], &scores.shape()[0], "the batches")?;
    let starts = (&ids.shape()[1] - size + 1).greatest(0);
    let words = &scores.shape()[1];
    let domain = shape![batch, &starts];
    let repeats = |at: &[Index]| {
        reduce(BinaryOp::And, &shape![size - 1], |r| {
            at!(ids[&at[0], &at[1] + &r[0]]).equals(at!(ids[&at[0], &starts + &r[0]]))
        })
    };
    let next = |at: &[Index]| at!(ids[&at[0], &at[1] + size - 1]).to_index();
    let is_word = |at: &[Index]| next(at).within(words).or(!repeats(at));
    cx.check_all(&domain, is_word, Status::IndexOutOfRange, || "a token is not in the vocabulary".into())?;
    let blocked = Write::combining(scores.elem(), &domain, |at, _| {
        (
            repeats(at),
            shape![&at[0], next(at).clamped(0, words - 1)],
            Expr::float(scores.elem(), f64::NEG_INFINITY),
        )
    });
    Ok(cx.update(&scores, vec![blocked]).into())
}

/// The cheapest path through a matrix of costs, as Whisper's timestamps need it.
fn time_warp(cx: &mut Context) -> Result<Outputs> {
    let given = cx.ranked(0, 2..=3)?;
    let sides = &given.shape()[given.rank() - 2..];
    cx.same_extent(&given.count(), &Index::product(sides), "the costs and one matrix")?;
    let costs = cx.reshape(&given, sides);
    let longest = &sides[0] + &sides[1];
    let (backwards, length) = cx.kernel(|kernel| {
        // The first row and column are the border.
        let totals = kernel.scratch(Elem::F32, &shape![&sides[0] + 1, &sides[1] + 1]);
        kernel.repeat_over(totals.shape(), |kernel, at| kernel.store(&totals, at, f64::INFINITY));
        kernel.store(&totals, &shape![0, 0], 0);
        // Whether the way to a cell comes from the row above, and from the column before.
        let moves = |row: &Index, column: &Index| {
            let [both, up, left] = [(0, 0), (0, 1), (1, 0)].map(|(r, c)| at!(totals[row + r, column + c]));
            let is_diagonal = both.below(&up).and(both.below(&left));
            let is_up = up.below(&both).and(up.below(&left));
            (is_diagonal.or(&is_up), !&is_up, is_diagonal.select(both, is_up.select(up, left)))
        };
        kernel.repeat_over(sides, |kernel, at| {
            kernel.store(&totals, &shape![&at[0] + 1, &at[1] + 1], costs.at(at) + moves(&at[0], &at[1]).2)
        });
        let path = kernel.output(Elem::I32, &shape![2, &longest]);
        let [row, column, length] = [&sides[0] - 1, &sides[1] - 1, 0.into()].map(|start| kernel.local(start));
        kernel.repeat_while(row.get().at_least(0).and(column.get().at_least(0)), |kernel| {
            kernel.store(&path, &shape![0, trusted(length.get())], &row);
            kernel.store(&path, &shape![1, trusted(length.get())], &column);
            let (up, left, _) = moves(&trusted(row.get()), &trusted(column.get()));
            let [up, left] = [up, left].map(|moved| kernel.keep(moved.cast(Elem::I64)));
            kernel.set(&row, row.get() - up);
            kernel.set(&column, column.get() - left);
            kernel.set(&length, length.get() + 1);
        });
        (path, kernel.define(length.index(), &longest))
    });
    Ok(cx.compute(Elem::I32, &shape![2, &length], |at| at!(backwards[&at[0], &length - 1 - &at[1]])).into())
}
