//! ONNX Runtime's GroupQueryAttention, as its builder of language models writes it.

use super::attention::{Heads, capped, merge_heads, split_heads, weights};
use super::cache_format::CacheFormat;
use super::cache_rows::CacheRows;
use super::fused_attention::{features, scale, unsupported};
use super::rotary::Rotation;
use crate::ops::prelude::*;
use kilnc_ir::LoopStart;

pub const OPERATORS: &[Operator] = &[op("GroupQueryAttention", group_query).domain("com.microsoft")];

/// Each sequence of the batch has its own length, and the cache may have room past it.
fn group_query(cx: &mut Context) -> Result<Outputs> {
    // These serve only inputs that are refused.
    cx.ignore(&["k_norm_epsilon", "q_norm_epsilon", "qk_norm_epsilon"]);
    let [mut query, mut key, value] = grouped_operands(cx)?;
    let batch = query.shape()[0].clone();
    let length = query.shape()[2].clone();
    cx.same_extent(&key.shape()[2], &length, "the numbers of queries and of new keys")?;
    cx.expect_shape(&value, &[&query.shape()[..1], &key.shape()[1..]].concat(), "the value")?;
    cx.expect_shape(&key, value.shape(), "the key")?;
    let total = cx.index(6)?;
    let rows = CacheRows::new(cx, &batch, &length, &total)?;
    let room = &rows.room;
    let start = |row: &Index| rows.start(row);

    if cx.flag("do_rotary") {
        let cos = cx.ranked(7, 2..=2)?;
        let positions = cx.has_input(9).then(|| cx.ranked(9, 2..=2)).transpose()?;
        let pairs = cos.shape()[1].clone();
        let places = shape![&batch, &length];
        let is_first_prompt = total.equals(&length).and(!cx.has_input(16));
        if let Some(positions) = &positions {
            let shape = positions.shape();
            let fits = shape[0].equals(&batch).and(shape[1].at_least(&length));
            cx.check(fits, Status::ShapeMismatch, || {
                format!("position_ids has shape {}, and must cover {}", list(shape), list(&places))
            })?;
        }
        let rotation = Rotation { cos, sin: cx.input(8)?, interleaved: cx.flag("rotary_interleaved") };
        let position = |row: &Index, step: &Index| match &positions {
            // Every sequence of a first prompt counts up from the first element.
            Some(positions) => choose(
                is_first_prompt.clone(),
                at!(positions[0, 0]).to_index() + step,
                positions.at_flat(&(row * &length + step)).to_index(),
            ),
            None => rows.position(row, step),
        };
        query = rotation.apply_at(cx, &query, &pairs, position)?;
        key = rotation.apply_at(cx, &key, &pairs, position)?;
    } else {
        cx.ignore(&["rotary_interleaved"]);
        cx.ignore_inputs(&[7, 8, 9]);
    }

    let unused = rows.unused(cx)?;
    let mut present = |new: &Value, past: usize, attribute: &str, scales: usize| {
        let format = CacheFormat::of(cx, new, attribute, scales)?;
        let encoded = format.encoded(cx);
        let cache = rows.extended(cx, past, &encoded, &unused)?;
        Ok::<_, Error>((format.decoded(cx, &cache), rows.kept(cx, cache)))
    };
    let (key, present_key) = present(&key, 3, "k_quant_type", 12)?;
    let (value, present_value) = present(&value, 4, "v_quant_type", 13)?;
    let heads = Heads::new(cx, query, key, value)?;
    let shape = heads.score_shape();

    let bias = cx.has_input(10).then(|| cx.ranked(10, 4..=4)).transpose()?;
    let sinks = cx.optional(11)?;
    let bias_shape = [&shape[..3], &bias.as_ref().map_or(&shape[..], Value::shape)[3..]].concat();
    bias.iter().try_for_each(|bias| cx.broadcast_to(bias, &bias_shape, "attention_bias"))?;
    let slides = cx.flag("sliding_window_cache");
    cx.check(total.at_most(&bias_shape[3]).or(slides && bias.is_none()), Status::ShapeMismatch, || {
        "attention_bias is too short".into()
    })?;
    sinks.iter().try_for_each(|sinks| cx.expect_shape(sinks, &shape[1..2], "head_sink"))?;
    let window = cx.int("local_window_size")?.min(1 << 40);
    let is_causal = cx.flag("causal");
    let has_sink = cx.int("smooth_softmax")? == 1 || sinks.is_some();
    let latest = reduce(BinaryOp::Max, &shape![&batch], |at| start(&at[0]).into()).to_index();
    let latest = if is_causal { cx.bounded(latest.clamped(0, room), room)? } else { room.clone() };
    // The keys that each query sees.
    let mut limit = |key: &dyn Fn(&Index, Index) -> Index| {
        cx.compute(Elem::I32, &shape![&batch, &length], |i| {
            key(&i[0], start(&i[0]) + &i[1]).clamped(-1, kilnc_ir::MAX_EXTENT).into()
        })
    };
    let newest = limit(&|row, position| {
        (rows.end(row).least(if slides { room } else { &bias_shape[3] }) - 1).least(if is_causal {
            position
        } else {
            room.clone()
        })
    });
    let oldest = (window >= 0).then(|| limit(&|_, position| position - window + 1));
    // Gives the masked scores of some queries, their weights, and the result.
    let attend = |cx: &mut Context, first: &Index, count: &Index| {
        // No query of the block sees a later key.
        let part = heads.part(cx, first, count, &(&latest + first + count).least(room));
        let scores = part.scores(cx, scale(cx));
        let scores = capped(cx, scores, cx.opt_float("softcap").unwrap_or(0.0));
        let scores = cx.compute(scores.elem().arithmetic(), scores.shape(), |at| {
            let key = Expr::from(&at[3]).cast(Elem::I32);
            let query = first + &at[2];
            let is_seen = key
                .at_most(at!(newest[&at[0], &query]))
                .and(oldest.as_ref().map_or(true.into(), |oldest| key.at_least(at!(oldest[&at[0], &query]))));
            let column =
                if slides { (&at[3] + rows.origin(&at[0])).least(&bias_shape[3] - 1) } else { at[3].clone() };
            let place = shape![&at[0], &at[1], query, column];
            match &bias {
                Some(bias) => {
                    is_seen.select(scores.at(at) + broadcast_at(bias, &bias_shape, &place), f64::NEG_INFINITY)
                }
                None => hidden_unless(is_seen, scores.at(at).widened()),
            }
        });
        let sink = |at: &[Index]| {
            sinks.as_ref().map_or(Expr::zero(scores.elem()), |sinks| at!(sinks[&at[1]]).widened())
        };
        let weights = weights(cx, &scores, scores.elem(), has_sink.then_some(&sink));
        let mixed = part.mix(cx, &weights);
        (scores, weights, mixed)
    };
    let stage = cx.int("qk_output")?;
    if !cx.wants(3) {
        let y = by_blocks_of_queries(cx, &heads, |cx, first, count| attend(cx, first, count).2)?;
        return Ok([y, present_key, present_value].into());
    }
    ensure!(matches!(stage, 1 | 2), "output_qk needs a 'qk_output' of 1 or 2");
    if slides {
        return Err(unsupported("output_qk with a cache that slides"));
    }
    let (scores, weights, mixed) = attend(cx, &0.into(), &length);
    let shown = if stage == 1 { scores } else { weights };
    let keys = cx.extent_up_to(total, room, 3, 3)?;
    let shown = cx.compute(mixed.elem(), &[&shape[..3], &[keys]].concat(), |at| {
        shown.holds(at).select((!shown.at(at).equals(f64::NEG_INFINITY)).select(shown.at(at), 0), 0)
    });
    Ok([merge_heads(cx, &mixed), present_key, present_value, shown].into())
}

/// The score or negative infinity, chosen by bits. Unlike a select this always reads the score, and so can be done
/// as that leaves the registers.
fn hidden_unless(is_seen: Expr, score: Expr) -> Expr {
    let bits = if score.elem() == Elem::F32 { Elem::I32 } else { Elem::I64 };
    let kept = is_seen.select(Expr::int(bits, -1), 0);
    let hidden = Expr::float(score.elem(), f64::NEG_INFINITY).bitcast(bits);
    (((score.bitcast(bits) ^ &hidden) & kept) ^ hidden).bitcast(score.elem())
}

/// Attends with a few queries at a time, so that their scores never make up a whole matrix. `attend` gets the first
/// query and their number. The heads of the result are merged.
fn by_blocks_of_queries(
    cx: &mut Context,
    heads: &Heads,
    attend: impl FnOnce(&mut Context, &Index, &Index) -> Value,
) -> Result<Value> {
    const QUERIES: i64 = 16;
    let shape = heads.query.shape();
    let elem = heads.query.elem();
    if shape[2].range().max <= QUERIES || heads.query.count().is(0) {
        let y = attend(cx, &0.into(), &shape[2]);
        return Ok(merge_heads(cx, &y));
    }
    let size = &shape[3];
    let y = cx.assemble(elem, &shape![&shape[0], &shape[2], &shape[1], size], Vec::new());
    let start = LoopStart::new(shape[2].div_ceil(QUERIES), &[y]);
    let (mut body, next) = cx.region(|cx| {
        let first = start.counter.index() * QUERIES;
        let part = attend(cx, &first, &(&shape[2] - &first).clamped(0, QUERIES));
        let write = Write::new(part.shape(), |i| (shape![&i[0], &first + &i[2], &i[1], &i[3]], part.at(i)));
        Ok(cx.update(&start.parameters[0], vec![write]))
    })?;
    body.results.push(next);
    let y = cx.add_loop(start, body).expect("the result keeps its shape").remove(0);
    Ok(cx.reshape(&y, &shape![&shape[0], &shape[2], &shape[1] * size]))
}

/// The query, key and value in heads. Without inputs 1 and 2, input 0 holds all three side by side.
fn grouped_operands(cx: &mut Context) -> Result<[Value; 3]> {
    let queries = cx.positive("num_heads")?;
    let keys = cx.positive("kv_num_heads")?;
    let packed = cx.ranked(0, 3..=3)?;
    let size = &packed.shape()[2] / (queries + 2 * keys);
    if !cx.has_input(1) {
        cx.same_extent(
            &(&size * (queries + 2 * keys)),
            &packed.shape()[2],
            "the heads and the packed features",
        )?;
    }
    let mut part = |n: usize, before: i64, heads: i64| {
        let part = match cx.has_input(1) {
            true => cx.input(n)?,
            false => features(cx, &packed, &(&size * before), &(&size * heads), None),
        };
        split_heads(cx, &part, heads, &cx.input_name(n))
    };
    Ok([part(0, 0, queries)?, part(1, queries, keys)?, part(2, queries + keys, keys)?])
}
