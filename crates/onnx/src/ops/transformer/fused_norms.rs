//! The layer normalisations that ONNX Runtime fuses with the sum before them.

use crate::ops::layers::normalization::deviation;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("SkipLayerNormalization", |cx| skip(cx, true)).domain("com.microsoft"),
    op("SkipSimplifiedLayerNormalization", |cx| skip(cx, false)).domain("com.microsoft"),
    op("EmbedLayerNormalization", |cx| embed(cx, false)).domain("com.microsoft"),
    op("QEmbedLayerNormalization", |cx| embed(cx, true)).domain("com.microsoft"),
];

fn skip(cx: &mut Context, centred: bool) -> Result<Outputs> {
    let x = cx.ranked(0, 1..)?;
    let scale = cx.input(2)?;
    let (shift, bias) = if centred { (cx.optional(3)?, cx.optional(4)?) } else { (None, cx.optional(3)?) };
    let terms: Vec<Value> = [cx.input(1)?].into_iter().chain(bias).collect();
    terms.iter().try_for_each(|term| cx.broadcast_to(term, x.shape(), "the skip or the bias"))?;
    let total = cx.compute(x.elem().arithmetic(), x.shape(), |at| {
        terms.iter().fold(x.at(at), |total, term| total + broadcast_at(term, x.shape(), at))
    });
    let deviation = deviation(cx)?;
    let statistics = Along::trailing(&total, x.rank() - 1).statistics(cx, centred, deviation);
    let y = statistics.apply(cx, &total, &scale, shift.as_ref())?;
    let inverse = statistics.inverse_deviation;
    let mean = statistics.mean.unwrap_or_else(|| cx.map(&inverse, |_| Expr::zero(Elem::F32)));
    Ok([y, mean, inverse, cx.map(&total, |value| value.cast(x.elem()))].into())
}

/// One of the embeddings, the scale or the bias. The quantised operator lists their scales and zero points last.
fn weights(cx: &mut Context, n: usize, rank: usize, is_quantized: bool) -> Result<Value> {
    let weights = cx.ranked(n, rank..=rank)?;
    if !is_quantized {
        return Ok(weights);
    }
    let scale = cx.scalar(n + 6)?;
    let zero_point = cx.scalar(n + 11)?;
    Ok(cx.map(&weights, |weight| dequantized(weight, scale, Some(zero_point))))
}

fn embed(cx: &mut Context, is_quantized: bool) -> Result<Outputs> {
    let words = cx.ranked(0, 2..=2)?;
    let table = weights(cx, 2, 2, is_quantized)?;
    let places = words.shape();
    let width = &table.shape()[1];
    ensure!(cx.has_input(1) == cx.has_input(4), "segment_ids and segment_embedding must be given together");
    let positions = match cx.optional(8)? {
        Some(positions) if !is_quantized => positions,
        _ => cx.compute(Elem::I32, &places[1..], |at| (&at[0]).into()),
    };
    let mut lookups = vec![(words.clone(), 2), (positions, 3)];
    lookups.extend(cx.optional(1)?.map(|segments| (segments, 4)));

    let mut rows = Vec::new();
    for (ids, n) in lookups {
        let table = weights(cx, n, 2, is_quantized)?;
        let name = cx.input_name(n);
        cx.same_extent(&table.shape()[1], width, "the widths of the embeddings")?;
        cx.broadcast_to(&ids, places, &format!("the ids for {name}"))?;
        let exists = |at: &[Index]| ids.at(at).to_index().within(&table.shape()[0]);
        cx.check_all(ids.shape(), exists, Status::IndexOutOfRange, || format!("an id is outside {name}"))?;
        rows.push(move |at: &[Index]| {
            at!(table[broadcast_at(&ids, places, &at[..2]).to_index().clamped(0, &table.shape()[0] - 1), &at[2]])
        });
    }
    let total = cx.compute(table.elem(), &[places, &shape![width]].concat(), |at| {
        rows.iter().map(|row| row(at)).reduce(|a, b| a + b).expect("there are two tables or three")
    });
    let scale = weights(cx, 5, 1, is_quantized)?;
    let bias = weights(cx, 6, 1, is_quantized)?;
    let mask = cx.optional(7)?;
    let deviation = deviation(cx)?;
    let y =
        Along::trailing(&total, 2).statistics(cx, true, deviation).apply(cx, &total, &scale, Some(&bias))?;
    mask.iter().try_for_each(|mask| cx.expect_shape(mask, places, "the mask"))?;
    // ONNX Runtime's CPU kernel gives lengths whatever it says.
    cx.ignore(&["mask_index_type"]);
    let lengths = cx.compute(Elem::I32, &places[..1], |at| match mask {
        Some(mask) => sum(&places[1..], |r| at!(mask[&at[0], &r[0]]).equals(1).cast(Elem::I32)),
        None => Expr::zero(Elem::I32),
    });
    Ok([y, lengths, total].into())
}
