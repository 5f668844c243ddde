//! A filter over time on each of some features of the input.

use crate::ops::prelude::*;
use crate::ops::products::dense;
use crate::ops::weighted::{Habits, Layer, output_affine};

pub fn svdf(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let x = cx.ranked(0, 2..=2)?;
    super::state::make_room(cx, &x.shape()[0])?;
    let features = cx.ranked(1, 2..=2)?;
    let over_time = cx.ranked(2, 2..=2)?;
    let rank = options.positive("rank")?;
    let state = cx.input(4)?;
    let bias = cx.optional(3)?;
    let batch = &x.shape()[0];
    let filters = &features.shape()[0];
    let memory = &over_time.shape()[1];
    let fits = (filters % rank).is(0)
        && over_time.shape()[0] == *filters
        && features.shape()[1] == x.shape()[1]
        && !memory.is(0);
    ensure!(
        fits && bias.iter().all(|bias| bias.count() == filters / rank),
        "the weights, the bias and the rank do not fit together"
    );
    let old = super::state::read(cx, 4, batch, &(filters * memory))?;
    let output = output_affine(cx)?;
    let elem = if output.is_some() { Elem::I32 } else { Elem::F32 };
    let is_known = matches!(
        (x.elem(), features.elem(), state.elem(), elem),
        (Elem::F32, _, Elem::F32, Elem::F32) | (Elem::I8, Elem::I8, Elem::I8 | Elem::I16, Elem::I32)
    );
    ensure!(
        is_known && bias.iter().all(|bias| bias.elem() == elem),
        "TFLite has no kernel for this mix of types"
    );
    let is_asymmetric = options.flag("asymmetric_quantize_inputs")?;
    let activation = Activation::of(&options)?;
    let mut zeros = [0; 2];
    let mut multipliers = None;
    let time_weights = match output {
        Some(output) => {
            let input = x.affine()?;
            let kept = state.affine()?;
            let first = input.wide_scale() * features.affine()?.wide_scale() / kept.wide_scale();
            let second = kept.wide_scale() * over_time.affine()?.wide_scale() / output.wide_scale();
            zeros = [input.zero, kept.zero];
            multipliers = Some([(Multiplier::of(first)?, kept), (Multiplier::of(second)?, output)]);
            over_time.value.clone()
        }
        None => {
            let signed = crate::ops::hybrid::signed_weights(cx, &over_time)?;
            crate::ops::activation::dequantized(cx, &signed)?
        }
    };
    let is_exact = cx.is_exact;
    let finish = |n: usize, total: Expr| match multipliers.map(|all| all[n]) {
        // TFLite Micro adds the state's zero point last, and lets the sum wrap.
        Some((multiplier, kept)) if n == 0 && is_exact => {
            Affine { zero: 0, ..kept }.saturated(multiplier.apply(&total)) + kept.zero
        }
        Some((multiplier, affine)) => affine.saturated(multiplier.apply(&total)),
        None => total,
    };
    let newest = if output.is_some() {
        cx.compute(state.elem(), &shape![batch, filters], |at| {
            let term = |k: &[Index]| {
                (at!(x[&at[0], &k[0]]).cast(elem) - zeros[0]) * at!(features[&at[1], &k[0]]).cast(elem)
            };
            finish(0, sum(&x.shape()[1..], term))
        })
    } else {
        let layer = Layer {
            x: x.clone(),
            weights: features.clone(),
            filter_axis: 0,
            bias: None,
            activation: Activation::NONE,
            habits: Habits { is_asymmetric, ..Habits::default() },
        };
        dense(cx, layer, None)?
    };
    let old = cx.reshape(&old, &shape![batch, filters, memory]);
    let kept = cx.compute(
        state.elem(),
        &shape![batch, filters, memory - 1],
        |at| at!(old[&at[0], &at[1], &at[2] + 1]),
    );
    let newest = cx.reshape(&newest, &shape![batch, filters, 1]);
    let history = cx.concat(&[kept, newest], 2);
    super::state::write(cx, 4, &history)?;
    // The integer kernel has no activation but its output's range.
    let activation = if output.is_some() { Activation::NONE } else { activation };
    Ok(cx.compute_many(&shape![batch, filters / rank], |at| {
        let total = sum(&shape![rank, memory], |k| {
            let filter = &at[1] * rank + &k[0];
            (at!(history[&at[0], &filter, &k[1]]).cast(elem) - zeros[1])
                * time_weights.at(&shape![filter, &k[1]]).cast(elem)
        });
        vec![activation.apply(finish(1, bias.iter().fold(total, |total, bias| total + bias.at_flat(&at[1]))))]
    }))
}
