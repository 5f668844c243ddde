//! ONNX Runtime's mixtures of experts, and the router that feeds them.

use crate::ops::math::activation::{gelu_by_tanh, swish};
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("MoE", float_mixture).domain("com.microsoft"),
    op("QMoE", quantized_mixture).domain("com.microsoft"),
    op("MoEGroupRouter", group_router).domain("com.microsoft"),
];

/// Gives a weight for its expert, output feature and input feature.
type Weight = Box<dyn Fn(&[Index]) -> Expr>;

/// One of the two layers of every expert.
struct Layer {
    /// `[experts, outputs, inputs]`.
    shape: Vec<Index>,
    weight: Weight,
    bias: Option<Value>,
}

/// How many elements of its row come before each, from the greatest down.
fn ranks(cx: &mut Context, scores: &Value, later_wins_ties: bool) -> Value {
    let last = scores.rank() - 1;
    cx.compute(Elem::I32, scores.shape(), |at| {
        sum(&scores.shape()[last..], |r| {
            let own = scores.at(at);
            let other = scores.at(&[&at[..last], r].concat());
            let wins_tie = if later_wins_ties { r[0].above(&at[last]) } else { r[0].below(&at[last]) };
            other.above(&own).or(other.equals(own).and(wins_tie)).cast(Elem::I32)
        })
    })
}

/// `[tokens, k]`: the experts that each token goes to.
struct Choices {
    experts: Value,
    count: Index,
}

impl Choices {
    fn new(cx: &mut Context, logits: &Value) -> Result<Choices> {
        let k = cx.positive("k")?;
        let count = logits.shape()[1].clone();
        cx.check(count.at_least(k), Status::ShapeMismatch, || {
            format!("k is {k}, and there are {count} experts")
        })?;
        let ranks = ranks(cx, logits, true);
        let experts = cx.compute(Elem::I32, &shape![&logits.shape()[0], k], |at| {
            reduce(BinaryOp::Max, &shape![&count], |r| {
                at!(ranks[&at[0], &r[0]]).equals(&at[1]).cast(Elem::I32) * &r[0]
            })
        });
        Ok(Choices { experts, count })
    }

    fn expert(&self, at: &[Index]) -> Index {
        self.experts.at(&at[..2]).to_index().clamped(0, &self.count - 1)
    }

    /// The chosen elements of `[tokens, experts]`.
    fn pick(&self, cx: &mut Context, all: &Value) -> Value {
        cx.compute(Elem::F32, self.experts.shape(), |at| at!(all[&at[0], self.expert(at)]))
    }
}

fn softmax_of_rows(cx: &mut Context, x: &Value) -> Value {
    let (rows, columns) = x.shape().split_at(1);
    let most = cx.compute(Elem::F32, rows, |at| reduce(BinaryOp::Max, columns, |r| at!(x[&at[0], &r[0]])));
    let powers = cx.compute(Elem::F32, x.shape(), |at| (x.at(at).cast(Elem::F32) - at!(most[&at[0]])).exp());
    normalized(cx, &powers)
}

fn normalized(cx: &mut Context, x: &Value) -> Value {
    let totals = cx.compute(Elem::F32, &x.shape()[..1], |at| sum(&x.shape()[1..], |r| at!(x[&at[0], &r[0]])));
    cx.compute(Elem::F32, x.shape(), |at| {
        (!at!(totals[&at[0]]).equals(0)).select(x.at(at) / at!(totals[&at[0]]), 0)
    })
}

fn float_mixture(cx: &mut Context) -> Result<Outputs> {
    let layer = |n: usize| {
        let weights = cx.ranked(n, 3..=3)?;
        let shape = weights.shape().to_vec();
        Ok::<_, Error>(Layer { shape, weight: Box::new(move |at| weights.at(at)), bias: cx.optional(n + 1)? })
    };
    let layers = [layer(2)?, layer(4)?];
    let logits = cx.ranked(1, 2..=2)?;
    let choices = Choices::new(cx, &logits)?;
    let shares = softmax_of_rows(cx, &logits);
    let shares = choices.pick(cx, &shares);
    let shares = if cx.flag("normalize_routing_weights") { normalized(cx, &shares) } else { shares };
    mixture(cx, layers, &choices, &shares)
}

fn quantized_mixture(cx: &mut Context) -> Result<Outputs> {
    // The first only allows a lower precision, and a CPU takes every layout of integers as the plain one.
    cx.ignore(&["accuracy_level", "weights_prepacked"]);
    let layers = [quantized_layer(cx, 2, 11, "fc1")?, quantized_layer(cx, 5, 12, "fc2")?];
    let logits = cx.ranked(1, 2..=2)?;
    let normalizes = cx.flag("normalize_routing_weights");
    let choices = Choices::new(cx, &logits)?;
    let Some(given) = cx.optional(14)? else {
        let chosen = choices.pick(cx, &logits);
        let shares = softmax_of_rows(cx, &chosen);
        return mixture(cx, layers, &choices, &shares);
    };
    cx.expect_shape(&given, logits.shape(), "router_weights")?;
    let shares = choices.pick(cx, &given);
    let shares = if normalizes { normalized(cx, &shares) } else { shares };
    let shares = cx.map(&shares, |share| share.greatest(0));
    mixture(cx, layers, &choices, &shares)
}

/// Number `n` of a row of packed numbers, lowest bits first.
fn unpacked(bits: i64, n: &Index, byte: impl FnOnce(Index) -> Expr) -> Expr {
    ((byte(n / (8 / bits)).cast(Elem::I32) >> (n % (8 / bits) * bits)) & ((1i64 << bits) - 1)).cast(Elem::F32)
}

/// The weights are input `first`, and their scales and the bias follow.
fn quantized_layer(cx: &mut Context, first: usize, zero_points: usize, name: &str) -> Result<Layer> {
    let usual = cx.int("expert_weight_bits")?;
    let bits = cx.opt_int(&format!("{name}_expert_weight_bits")).unwrap_or(usual);
    if ![2, 4, 8].contains(&bits) {
        return Err(Error::new(format!("weights of {bits} bits are not supported"))
            .remedy("quantise to 2, 4 or 8 bits"));
    }
    let packed = cx.ranked(first, 3..=3)?;
    let scales = cx.ranked(first + 1, 2..=3)?;
    let zeros = cx.optional(zero_points)?;
    let shape = shape![&packed.shape()[0], &packed.shape()[1], &packed.shape()[2] * (8 / bits)];
    cx.ignore(&["block_size"]);
    let block =
        if scales.rank() == 3 && cx.flag("block_size") { Some(cx.positive("block_size")?) } else { None };
    let mut grid = shape[..scales.rank()].to_vec();
    for extent in grid.iter_mut().skip(2) {
        *extent = block.map_or(1.into(), |block| extent.div_ceil(block));
    }
    cx.expect_shape(&scales, &grid, &cx.input_name(first + 1))?;
    let last = grid.len() - 1;
    grid[last] = grid[last].div_ceil(8 / bits);
    zeros.iter().try_for_each(|zeros| cx.expect_shape(zeros, &grid, &cx.input_name(zero_points)))?;
    let weight = move |at: &[Index]| {
        let place = &shape![&at[0], &at[1], block.map_or(0.into(), |block| &at[2] / block)][..=last];
        let zero = zeros.as_ref().map_or(Expr::int(Elem::F32, 1 << (bits - 1)), |zeros| {
            unpacked(bits, &place[last], |n| zeros.at(&[&place[..last], &[n]].concat()))
        });
        (unpacked(bits, &at[2], |n| at!(packed[&at[0], &at[1], n])) - zero) * scales.at(place).cast(Elem::F32)
    };
    Ok(Layer { shape, weight: Box::new(weight), bias: cx.optional(first + 2)? })
}

/// `shares` weighs the result of each chosen expert.
fn mixture(cx: &mut Context, [up, down]: [Layer; 2], choices: &Choices, shares: &Value) -> Result<Outputs> {
    let x = cx.ranked(0, 2..=3)?;
    let tokens = Index::product(&x.shape()[..x.rank() - 1]);
    let features = &x.shape()[x.rank() - 1];
    cx.same_extent(&tokens, &shares.shape()[0], "the tokens of the input and of the router")?;
    let rows = cx.reshape(&x, &shape![tokens, features]);
    let hidden = apply(cx, &up, choices, features, |at, n| at!(rows[&at[0], n]))?;
    let hidden = activated(cx, &hidden)?;
    let results = apply(cx, &down, choices, &hidden.shape()[2], |at, n| at!(hidden[&at[0], &at[1], n]))?;
    cx.same_extent(features, &down.shape[1], "the features of the input and of the experts' results")?;
    let y = cx.compute(x.elem(), rows.shape(), |at| {
        sum(&shares.shape()[1..], |r| at!(results[&at[0], &r[0], &at[1]]) * at!(shares[&at[0], &r[0]]))
    });
    Ok(cx.reshape(&y, x.shape()).into())
}

/// `[tokens, k, outputs]`. `input` gives a feature for a token and a choice.
fn apply(
    cx: &mut Context,
    layer: &Layer,
    choices: &Choices,
    features: &Index,
    input: impl Fn(&[Index], &Index) -> Expr,
) -> Result<Value> {
    cx.same_extent(&layer.shape[0], &choices.count, "the experts of the weights and of the router")?;
    let depth = cx.same_extent(features, &layer.shape[2], "the features that an expert gets and takes")?;
    layer.bias.iter().try_for_each(|bias| cx.expect_shape(bias, &layer.shape[..2], "an expert's bias"))?;
    Ok(cx.compute(Elem::F32, &[choices.experts.shape(), &layer.shape[1..2]].concat(), |at| {
        let expert = choices.expert(at);
        let total = sum(&[depth], |r| {
            input(at, &r[0]).cast(Elem::F32) * (layer.weight)(&shape![&expert, &at[2], &r[0]]).cast(Elem::F32)
        });
        layer.bias.iter().fold(total, |total, bias| total + at!(bias[&expert, &at[2]]).cast(Elem::F32))
    }))
}

fn activated(cx: &mut Context, x: &Value) -> Result<Value> {
    let alpha = cx.float("activation_alpha")?;
    let beta = cx.float("activation_beta")?;
    let limit = cx.opt_float("swiglu_limit");
    let fusion = cx.int("swiglu_fusion")?;
    let function: fn(&Expr) -> Expr =
        match cx.choice("activation_type", &["relu", "gelu", "silu", "identity", "swiglu"])? {
            "relu" => |x| x.greatest(0),
            "gelu" => gelu_by_tanh,
            "silu" => |x| swish(x, 1.0),
            "identity" => Expr::clone,
            _ if fusion != 1 => {
                return Err(Error::new("only interleaved SwiGLU is supported")
                    .remedy("export the model with swiglu_fusion=1"));
            }
            _ => {
                let pairs = &x.shape()[2] / 2;
                cx.same_extent(&(&pairs * 2), &x.shape()[2], "the pairs and the features of SwiGLU")?;
                return Ok(cx.compute(Elem::F32, &[&x.shape()[..2], &[pairs]].concat(), |at| {
                    let [gate, linear] = [0, 1].map(|n| at!(x[&at[0], &at[1], &at[2] * 2 + n]));
                    let limit = limit.unwrap_or(f32::INFINITY);
                    swish(&gate.least(limit), alpha.into()) * (linear.clamped(-limit, limit) + beta)
                }));
            }
        };
    Ok(cx.map(x, |x| function(&x)))
}

/// Picks the best experts of the best groups, and gives the logarithms of their scores.
fn group_router(cx: &mut Context) -> Result<Outputs> {
    let logits = cx.ranked(0, 1..)?;
    let bias = cx.input(1)?;
    let shape =
        shape![Index::product(&logits.shape()[..logits.rank() - 1]), &logits.shape()[logits.rank() - 1]];
    let (mut logits, elem) = (cx.reshape(&logits, &shape), logits.elem());
    if cx.has_input(2) {
        let projection = cx.ranked(2, 2..=2)?;
        let depth = cx.same_extent(
            &shape[1],
            &projection.shape()[1],
            "the features of the tokens and of the projection",
        )?;
        logits = cx.compute(Elem::F32, &shape![&shape[0], &projection.shape()[0]], |at| {
            sum(&[depth], |r| at!(logits[&at[0], &r[0]]) * at!(projection[&at[1], &r[0]]))
        });
    }
    let shape = logits.shape();
    let groups = cx.positive("n_group")?;
    cx.expect_shape(&bias, &shape[1..], "expert_bias")?;
    let size = &shape[1] / groups;
    cx.same_extent(&(&size * groups), &shape[1], "the groups and the experts")?;
    let scores = cx.map(&logits, |logit| logit.cast(Elem::F32).sigmoid());
    let biased = cx.compute(Elem::F32, shape, |at| scores.at(at) + at!(bias[&at[1]]));

    let [per_group, best_groups, best] = ["group_topk", "topk_group", "top_k"].map(|name| cx.positive(name));
    let per_group = per_group?;
    let best_groups = best_groups?;
    let best = best?;
    let sentinel = cx.float("router_sentinel")?;
    let grouped = cx.reshape(&biased, &shape![&shape[0], groups, &size]);
    let in_group = ranks(cx, &grouped, false);
    let totals = cx.compute(Elem::F32, &grouped.shape()[..2], |at| {
        sum(&shape![&size], |r| {
            in_group.at(&[at, r].concat()).below(per_group).select(grouped.at(&[at, r].concat()), 0)
        })
    });
    let of_groups = ranks(cx, &totals, false);
    let is_eligible =
        |at: &[Index]| at!(of_groups[&at[0], (&at[1] / &size).least(groups - 1)]).below(best_groups);
    let eligible =
        cx.compute(Elem::F32, shape, |at| is_eligible(at).select(biased.at(at), f64::NEG_INFINITY));
    let overall = ranks(cx, &eligible, false);
    let routed = cx.compute(elem, shape, |at| {
        overall.at(at).below(best).and(is_eligible(at)).select(scores.at(at).greatest(1e-20).log(), sentinel)
    });
    Ok([routed, biased, scores].into())
}
