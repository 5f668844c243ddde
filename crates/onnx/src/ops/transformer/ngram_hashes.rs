//! ONNX Runtime's hashes of the last few tokens, which pick rows of an Engram table.

use super::packed_sequences::Boundaries;
use crate::ops::math::arithmetic::floor_remainder;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("NGramHashMapping", batched).domain("com.microsoft"),
    op("VarlenNGramHashMapping", packed).domain("com.microsoft"),
];

fn batched(cx: &mut Context) -> Result<Outputs> {
    let ids = cx.ranked(0, 2..=2)?;
    let sequences = Boundaries::uniform(cx, &ids.shape()[0], &ids.count())?;
    hashes(cx, &ids, &sequences, 3)
}

fn packed(cx: &mut Context) -> Result<Outputs> {
    let ids = cx.ranked(0, 1..=1)?;
    let sequences = Boundaries::read(cx, 3, &ids.count())?;
    hashes(cx, &ids, &sequences, 4)
}

/// `first` is the input of the past ids, which the other optional ones follow.
fn hashes(cx: &mut Context, ids: &Value, sequences: &Boundaries, first: usize) -> Result<Outputs> {
    let history = cx.positive("max_ngram_size")? - 1;
    let heads = cx.positive("n_head_per_ngram")?;
    let factors = cx.ranked(1, 1..=1)?;
    let sizes = cx.input(2)?;
    let offsets = cx.optional(first + 1)?;
    let past = cx.optional(first)?;
    let segments = cx.optional(first + 3)?;
    let past_segments = cx.optional(first + 4)?;
    let columns = shape![history * heads];
    let state = shape![&sequences.batch, history];
    cx.check(factors.count().above(history), Status::ShapeMismatch, || {
        "there are too few multipliers".into()
    })?;
    offsets
        .iter()
        .chain([&sizes])
        .try_for_each(|list| cx.expect_shape(list, &columns, "a list with an entry for each head"))?;
    past.iter().chain(&past_segments).try_for_each(|past| cx.expect_shape(past, &state, "the history"))?;
    segments.iter().try_for_each(|segments| cx.expect_shape(segments, ids.shape(), "segment_ids"))?;
    cx.check_all(
        &columns,
        |at| sizes.at(at).above(0),
        Status::InvalidValue,
        || "a vocabulary is empty".into(),
    )?;
    let end = cx.optional_scalar(first + 2)?;
    let pad = Expr::int(ids.elem(), cx.int("pad_id")?);
    let filler = end.clone().unwrap_or(pad);
    let resets = cx.flag("reset_on_eos") && end.is_some();

    let last = ids.count() - 1;
    let element = |own: &Value, past: &Option<Value>, missing: Expr, sequence: &Index, token: &Index| {
        let earlier = shape![sequence, (token - sequences.start(sequence) + history).clamped(0, history - 1)];
        let before = past.as_ref().map_or(missing, |past| past.at(&earlier));
        token
            .at_least(sequences.start(sequence))
            .and(last.at_least(0))
            .select(own.at_flat(token.clamped(0, &last)), before)
    };
    let id = |sequence: &Index, token: &Index| element(ids, &past, filler.clone(), sequence, token);
    // Without a history, a sequence is in its first segment from the beginning.
    let segment = |segments: &Value, sequence: &Index, token: &Index| {
        let opening =
            last.at_least(0).select(segments.at_flat(sequences.start(sequence).clamped(0, &last)), 0);
        element(segments, &past_segments, opening, sequence, token)
    };
    let owner = sequences.owners(cx);
    let shifted = cx.compute(ids.elem(), &shape![ids.count(), history + 1], |at| {
        let sequence = owner(&at[0]);
        let is_cut = reduce(BinaryOp::Or, &shape![&at[1]], |r| {
            let token = &at[0] - &r[0];
            let changes =
                |all: &Value| !segment(all, &sequence, &token).equals(segment(all, &sequence, &(&token - 1)));
            id(&sequence, &(&token - 1))
                .equals(&filler)
                .and(resets)
                .or(segments.as_ref().map_or(false.into(), changes))
        });
        is_cut.select(&filler, id(&sequence, &(&at[0] - &at[1])))
    });
    let hashes = cx.compute(ids.elem(), &[ids.shape(), &columns].concat(), |at| {
        let token = Index::flatten(&at[..ids.rank()], ids.shape());
        let column = &at[ids.rank()];
        let mixed = reduce(BinaryOp::Xor, &[column / heads + 2], |r| {
            at!(shifted[&token, &r[0]]) * at!(factors[&r[0]])
        });
        offsets
            .iter()
            .fold(floor_remainder(&mixed, &at!(sizes[column])), |hash, offsets| hash + at!(offsets[column]))
    });
    let recent = |at: &[Index]| sequences.start(&(&at[0] + 1)) - history + &at[1];
    let mut outputs = vec![hashes, cx.compute(ids.elem(), &state, |at| id(&at[0], &recent(at)))];
    outputs.extend(
        segments.iter().map(|all| cx.compute(Elem::I32, &state, |at| segment(all, &at[0], &recent(at)))),
    );
    Ok(outputs.into())
}
