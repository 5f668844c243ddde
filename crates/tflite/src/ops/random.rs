//! Random numbers, from the counter-based generators Philox and Threefry (Salmon et al., 2011). A node keeps its
//! counter as state, and with a seed it draws LiteRT's numbers.

use super::prelude::*;
use crate::variables::Key;
use std::f64::consts::TAU;

pub const OPERATORS: &[Operator] = &[
    any_size("MULTINOMIAL", "Multinomial", multinomial).remembering(),
    any_size("RANDOM_STANDARD_NORMAL", "RandomNormal", normal).remembering(),
    any_size("RANDOM_UNIFORM", "RandomUniform", uniform).remembering(),
    any_size("STABLEHLO_RNG_BIT_GENERATOR", "", generate_bits),
];

fn word(value: u32) -> Expr {
    Scalar::from(value).into()
}

/// The low and the high word of a `U64`.
fn halves(x: &Expr) -> [Expr; 2] {
    [x.cast(Elem::U32), (x >> 32).cast(Elem::U32)]
}

/// Four words for a key and a counter of two `U64`, by ten rounds of Philox.
fn philox(key: &Expr, counter: [&Expr; 2]) -> Vec<Expr> {
    let initial = [halves(counter[0]), halves(counter[1]), halves(key)].concat();
    let mut state = fold(&shape![10], &initial, |_, state| {
        let [first_low, first_high] = halves(&(state[0].cast(Elem::U64) * 0xD251_1F53i64));
        let [third_low, third_high] = halves(&(state[2].cast(Elem::U64) * 0xCD9E_8D57i64));
        vec![
            third_high ^ &state[1] ^ &state[4],
            third_low,
            first_high ^ &state[3] ^ &state[5],
            first_low,
            &state[4] + word(0x9E37_79B9),
            &state[5] + word(0xBB67_AE85),
        ]
    });
    state.truncate(4);
    state
}

/// Two words for a key and a counter, by twenty rounds of Threefry.
fn threefry(key: &Expr, counter: &Expr) -> Vec<Expr> {
    const ROTATIONS: [[i32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let [low, high] = halves(key);
    let keys = [low.clone(), high.clone(), low ^ high ^ word(0x1BD1_1BDA)];
    let [mut a, mut b] = halves(counter);
    for turn in 0..=5 {
        a = a + &keys[turn % 3];
        b = b + &keys[(turn + 1) % 3] + turn as i32;
        if turn == 5 {
            break;
        }
        for bits in ROTATIONS[turn % 2] {
            a = a + &b;
            b = ((&b << bits) | (&b >> (32 - bits))) ^ &a;
        }
    }
    vec![a, b]
}

/// The words of consecutive blocks, as a vector for each place in a block.
struct Words(Vec<Value>);

impl Words {
    /// `block` gets its number as a `U64`.
    fn new(cx: &mut Context, blocks: &Index, block: impl FnOnce(Expr) -> Vec<Expr>) -> Words {
        Words(cx.compute_many(&shape![blocks], |at| block(Expr::from(&at[0]).cast(Elem::U64))))
    }

    fn at(&self, position: Index) -> Expr {
        let width = self.0.len() as i64;
        let block = [&position / width];
        let others = self.0.iter().enumerate().skip(1);
        others.fold(self.0[0].at(&block), |word, (n, own)| {
            (&position % width).equals(n).select(own.at(&block), word)
        })
    }

    /// From 0 up to but not including 1.
    fn unit(&self, position: Index) -> Expr {
        (self.at(position) & ((1 << 23) - 1)).cast(Elem::F32) * 0.5f64.powi(23)
    }
}

/// The next `count` words of the node's stream, whose counter then moves on by `skipped` blocks.
fn draw(cx: &mut Context, count: &Index, skipped: Expr) -> Result<Words> {
    let options = cx.options()?;
    // LiteRT keeps 32 bits of each.
    let seeds = [options.int("seed")? as i32, options.int("seed2")? as i32];
    let (variable, counter) = cx.buffer(0, Elem::U64, &[])?;
    let seeds = match (seeds, variable) {
        // Each node without a seed has a stream of its own, which no seed of 32 bits gives.
        ([0, 0], Key::Buffer(subgraph, node, _)) => [(1 << 32) + node as u64, subgraph as u64],
        _ => seeds.map(|seed| seed as u64),
    };
    let [key, stream] = seeds.map(|seed| Expr::from(Scalar::from(seed)));
    let next = cx.map(&counter, |counter| counter + skipped);
    cx.variables.write(variable, next);
    Ok(Words::new(cx, &count.div_ceil(4), |number| philox(&key, [&(counter.at(&[]) + number), &stream])))
}

/// The shape that input 0 holds, and a word for each of its elements.
fn words_for_shape(cx: &mut Context) -> Result<(Vec<Index>, Words)> {
    let shape = cx.extents_in(0)?;
    let count = Index::product(&shape);
    let words = draw(cx, &count, Expr::from(count.div_ceil(4)).cast(Elem::U64))?;
    Ok((shape, words))
}

fn uniform(cx: &mut Context) -> Results {
    let (shape, words) = words_for_shape(cx)?;
    Ok(vec![cx.compute(Elem::F32, &shape, |at| words.unit(Index::flatten(at, &shape)))])
}

/// By the Box-Muller transform, which makes two numbers of two.
fn normal(cx: &mut Context) -> Results {
    let (shape, words) = words_for_shape(cx)?;
    Ok(vec![cx.compute(Elem::F32, &shape, |at| {
        let position = Index::flatten(at, &shape);
        let pair = &position / 2 * 2;
        let radius = (words.unit(pair.clone()).greatest(1e-7).log() * -2).sqrt();
        let angle = words.unit(pair + 1) * TAU;
        (position % 2).equals(0).select(angle.sin(), angle.cos()) * radius
    })])
}

/// A class whose logit is not finite is never drawn.
fn multinomial(cx: &mut Context) -> Results {
    cx.typed(0, &[Elem::F32])?;
    let logits = cx.ranked(0, 2..=2)?;
    let samples = cx.index(1)?;
    let samples = cx.extent(samples, 0, 1)?;
    let elem = cx.output(0)?.elem;
    ensure!(matches!(elem, Elem::I32 | Elem::I64), "the output cannot be {elem}");
    let (batch, classes) = logits.shape().split_at(1);
    cx.check(classes[0].above(0), Status::ShapeMismatch, || "there is no class to draw".into())?;
    let shape = shape![&batch[0], &samples];
    cx.check_limits(elem, &shape![&batch[0], &samples, 2])?;
    // TensorFlow sets aside this many blocks for a call.
    let skipped = Expr::from(&batch[0] * samples.div_ceil(4)).cast(Elem::U64) * 2048;
    let words = draw(cx, &(Index::product(&shape) * 2), skipped)?;

    let is_finite = |logit: &Expr| logit.abs().at_most(f32::MAX);
    let peaks = cx.compute(Elem::F32, batch, |row| {
        kilnc_ir::reduce(BinaryOp::Max, classes, |class| {
            let logit = at!(logits[&row[0], &class[0]]);
            is_finite(&logit).select(&logit, f32::MIN)
        })
    });
    let weights = cx.compute(Elem::F64, logits.shape(), |at| {
        let logit = logits.at(at);
        is_finite(&logit).select((logit.cast(Elem::F64) - peaks.at(&at[..1]).cast(Elem::F64)).exp(), 0)
    });
    let totals = cx.compute(Elem::F64, batch, |row| sum(classes, |class| at!(weights[&row[0], &class[0]])));
    Ok(vec![cx.compute(elem, &shape, |at| {
        let [high, low] = [0, 1].map(|n| words.at(Index::flatten(at, &shape) * 2 + n).cast(Elem::U64));
        let unit = (((high & ((1 << 20) - 1)) << 32) | low).cast(Elem::F64) * 0.5f64.powi(52);
        // The last class with any weight that starts at or below the draw, so rounding cannot pick another.
        let walk = fold(classes, &[Expr::zero(elem), unit * totals.at(&at[..1])], |class, state| {
            let weight = at!(weights[&at[0], &class[0]]);
            let is_reached = state[1].at_least(0).and(weight.above(0));
            vec![is_reached.select(Expr::from(&class[0]).cast(elem), &state[0]), &state[1] - weight]
        });
        walk[0].clone()
    })])
}

/// The state is a key and a counter. Only the output's declaration says how many bits are wanted.
fn generate_bits(cx: &mut Context) -> Results {
    /// In the enumeration `RngAlgorithm`, after the default and Philox.
    const THREEFRY: i64 = 2;
    let algorithm = cx.options()?.int("algorithm")?;
    ensure!(algorithm <= THREEFRY, "the algorithm {algorithm} is unknown");
    let state = cx.typed(0, &[Elem::U64])?;
    let has_long_counter = algorithm != THREEFRY && state.count().is(3);
    cx.expect_shape(&state, &shape![if has_long_counter { 3 } else { 2 }], "the state")?;
    let output = cx.output(1)?;
    let elem = output.elem;
    ensure!(elem.is_int() && elem.bits() >= 32, "the output cannot be {elem}");
    let shape = output.extents();
    let words_each = i64::from(elem.bits() / 32);
    let blocks = (Index::product(&shape) * words_each).div_ceil(if algorithm == THREEFRY { 2 } else { 4 });
    let key = at!(state[0]);
    let words = Words::new(cx, &blocks, |number| {
        let counter = at!(state[1]) + number;
        match algorithm {
            THREEFRY => threefry(&key, &counter),
            _ => philox(&key, [&counter, &at!(state[if has_long_counter { 2 } else { 0 }])]),
        }
    });
    let next = cx
        .compute(Elem::U64, state.shape(), |at| at[0].equals(1).select(state.at(at) + &blocks, state.at(at)));
    let bits = cx.compute(elem, &shape, |at| {
        let first = Index::flatten(at, &shape) * words_each;
        match words_each {
            1 => words.at(first),
            _ => words.at(first.clone()).cast(Elem::U64) | (words.at(first + 1).cast(Elem::U64) << 32),
        }
    });
    Ok(vec![next, bits])
}
