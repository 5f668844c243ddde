//! Applies random schedules to nests of random sizes. Each must be refused, or else give the right result.
//!
//! `KILNC_SEEDS=0..5000` draws more.

use super::Subject;
use crate::Target;
use crate::schedule::value::{Interleave, Lanes, LoopLevel, Panel, Schedule};
use fastrand::Rng;
use std::collections::BTreeSet;

const SCHEDULES_PER_NEST: usize = 5;

/// Each gives a program with sizes around those of a tile. An axis `N` may be open.
const FAMILIES: [fn(&mut Rng, &str) -> String; 10] = [
    matrix_product,
    variable_product,
    convolution,
    depthwise,
    pool,
    integer_product,
    integer_depthwise,
    in_blocks,
    laid_out_product,
    few_channels,
];

fn matrix_product(random: &mut Rng, rows: &str) -> String {
    let terms = random.usize(2..20);
    let columns = random.usize(1..90);
    let epilogue = random.choice(["max(#, 0)", "tanh(#)", "# + @b[n]"]).unwrap();
    let result = epilogue.replace('#', &format!("sum(k < {terms}: %x[m, k] * @w[k, n])"));
    format!(
        "input \"x\" %x: f32[{rows}, {terms}]
         @w = f32[{terms}, {columns}] random(1)
         @b = f32[{columns}] random(2)
         %y: f32[{rows}, {columns}] = compute(m < {rows}, n < {columns}) {result}"
    )
}

/// As in attention: both factors vary, and any of the sizes may be the open one.
fn variable_product(random: &mut Rng, open: &str) -> String {
    let mut sizes = [open.to_owned(), random.usize(2..12).to_string(), random.usize(2..24).to_string()];
    random.shuffle(&mut sizes);
    let [rows, terms, columns] = sizes;
    let (shape, element) = match random.bool() {
        true => (format!("{terms}, {columns}"), "k, n"),
        false => (format!("{columns}, {terms}"), "n, k"),
    };
    format!(
        "input \"a\" %a: f32[2, {rows}, {terms}]
         input \"b\" %b: f32[2, {shape}]
         %y: f32[2, {rows}, {columns}] = compute(h < 2, m < {rows}, n < {columns})
             sum(k < {terms}: %a[h, m, k] * %b[h, {element}])"
    )
}

/// The guard and the element of a window of three, on an input of `height` by `width` with a border of one.
fn padded(height: &str, width: usize, channel: &str) -> (String, String) {
    let guard = format!("r + i >= 1 && r + i <= {height} && c + j >= 1 && c + j <= {width}");
    (guard.replace("&&", "&"), format!("%x[r + i - 1, c + j - 1, {channel}]"))
}

fn convolution(random: &mut Rng, height: &str) -> String {
    let width = random.usize(2..7);
    let channels = random.usize(1..4);
    let filters = random.usize(1..20);
    let (guard, element) = padded(height, width, "k");
    format!(
        "input \"x\" %x: f32[{height}, {width}, {channels}]
         @w = f32[{filters}, 3, 3, {channels}] random(1)
         %y: f32[{height}, {width}, {filters}] = compute(r < {height}, c < {width}, n < {filters})
             sum(i < 3, j < 3, k < {channels}: ({guard} ? {element} : 0) * @w[n, i, j, k])"
    )
}

fn depthwise(random: &mut Rng, height: &str) -> String {
    let width = random.usize(2..9);
    let channels = random.usize(2..20);
    let (guard, element) = padded(height, width, "n");
    format!(
        "input \"x\" %x: f32[{height}, {width}, {channels}]
         @w = f32[3, 3, {channels}] random(1)
         %y: f32[{height}, {width}, {channels}] = compute(r < {height}, c < {width}, n < {channels})
             sum(i < 3, j < 3: ({guard} ? {element} : 0) * @w[i, j, n])"
    )
}

fn pool(random: &mut Rng, rows: &str) -> String {
    let length = random.usize(2..30);
    let channels = random.usize(1..12);
    let (shape, element) = match random.bool() {
        true => (format!("{length}, {channels}"), "k, n"),
        false => (format!("{channels}, {length}"), "n, k"),
    };
    let reduction = random.choice(["sum", "reduce_max"]).unwrap();
    format!(
        "input \"x\" %x: f32[{rows}, {shape}]
         %y: f32[{rows}, {channels}] = compute(m < {rows}, n < {channels}) {reduction}(k < {length}: %x[m, {element}])"
    )
}

fn integer_product(random: &mut Rng, height: &str) -> String {
    let width = random.usize(2..5);
    let channels = random.usize(1..9);
    let filters = random.usize(1..40);
    let operand = random.choice(["u8", "i8", "i8", "u8", "i16"]).unwrap();
    let weights = random.choice(["i8[#] random(1, -64, 64)", "i8[#] random(1)"]).unwrap();
    let (guard, element) = padded(height, width, "k");
    let (shape, sum) = match random.bool() {
        true => (
            format!("{filters}, 3, 3, {channels}"),
            format!("i < 3, j < 3, k < {channels}: ({guard} ? i32({element}) - 3 : 0) * i32(@w[n, i, j, k])"),
        ),
        false => {
            (format!("{filters}, {channels}"), format!("k < {channels}: i32(%x[r, c, k]) * i32(@w[n, k])"))
        }
    };
    format!(
        "input \"x\" %x: {operand}[{height}, {width}, {channels}]
         @w = {}
         %y: i32[{height}, {width}, {filters}] = compute(r < {height}, c < {width}, n < {filters}) sum({sum})",
        weights.replace('#', &shape)
    )
}

fn integer_depthwise(random: &mut Rng, height: &str) -> String {
    let width = random.usize(2..5);
    let channels = random.choice([5, 8, 16, 24, 32]).unwrap();
    let (guard, element) = padded(height, width, "n");
    format!(
        "input \"x\" %x: i8[{height}, {width}, {channels}]
         @w = i8[3, 3, {channels}] random(1, -127, 127)
         %y: i32[{height}, {width}, {channels}] = compute(r < {height}, c < {width}, n < {channels})
             sum(i < 3, j < 3: ({guard} ? i32({element}) + 5 : 0) * i32(@w[i, j, n]))"
    )
}

fn in_blocks(random: &mut Rng, rows: &str) -> String {
    let blocks = random.usize(2..4);
    let columns = random.usize(1..80);
    let (operand, weights) =
        random.choice([("i8", "u4"), ("i8", "u8"), ("i8", "i8"), ("i16", "i8")]).unwrap();
    format!(
        "input \"x\" %x: {operand}[{rows}, {blocks}, 16]
         @w = {weights}[{columns}, {blocks}, 16] random(1)
         @s = f32[{columns}, {blocks}] random(2)
         %y: f32[{rows}, {columns}] = compute(m < {rows}, n < {columns})
             sum(b < {blocks}: f32(sum(k < 16: i32(%x[m, b, k]) * i32(@w[n, b, k]))) * @s[n, b])"
    )
}

/// Two variable factors, as the pass `lay-out-factors` leaves them. Columns without room after them take no dots.
fn laid_out_product(random: &mut Rng, open: &str) -> String {
    let mut sizes = [open.to_owned(), random.usize(2..5).to_string(), random.usize(2..40).to_string()];
    random.shuffle(&mut sizes);
    let [rows, steps, columns] = sizes;
    let (operand, weights, depth) =
        random.choice([("u8", "i8", 4), ("i8", "i8", 4), ("i16", "i8", 2)]).unwrap();
    let room = random.choice([0, 15, 15]).unwrap();
    format!(
        "input \"a\" %a: {operand}[{rows}, {steps}, {depth}]
         input \"b\" %b: {weights}[{steps}, {columns} + {room}, {depth}]
         %y: i32[{rows}, {columns}] = compute(m < {rows}, n < {columns})
             sum(s < {steps}, d < {depth}: i32(%a[m, s, d]) * i32(%b[s, n, d]))"
    )
}

/// Rows that share a vector for their epilogue, and some that cannot.
fn few_channels(random: &mut Rng, rows: &str) -> String {
    let columns = random.choice([4, 4, 8]).unwrap();
    let epilogues =
        ["max(# + @b[n], 0)", "tanh(# * @b[n]) + %r[m, n]", "# + %x[m, 0]", "m >= 1 ? %r[m - 1, n] : #"];
    let result = random.choice(epilogues).unwrap().replace('#', "sum(k < 13: %x[m, k] * @w[k, n])");
    format!(
        "input \"x\" %x: f32[{rows}, 13]
         input \"r\" %r: f32[{rows}, {columns}]
         @w = f32[13, {columns}] random(1)
         @b = f32[{columns}] random(2)
         %y: f32[{rows}, {columns}] = compute(m < {rows}, n < {columns}) {result}"
    )
}

/// Changes one choice blindly.
fn mutate(schedule: &mut Schedule, random: &mut Rng) {
    match random.usize(..12) {
        0 | 1 => schedule.size.rows = random.usize(1..=8),
        2 => schedule.size.registers = random.usize(1..=4),
        3 | 4 => random.shuffle(&mut schedule.order),
        5 => {
            schedule.order.insert(random.usize(..=schedule.order.len()), LoopLevel::Bands(random.usize(1..8)))
        }
        6 => schedule.layout.panel = random.choice([Panel::None, Panel::Rows, Panel::Columns]).unwrap(),
        7 => {
            schedule.interleave =
                random.choice([Interleave::Strips, Interleave::Rows, Interleave::Steps]).unwrap()
        }
        8 => schedule.prefetches ^= true,
        9 => schedule.shares_window ^= true,
        10 => schedule.unrolls ^= true,
        _ => std::mem::swap(&mut schedule.layout.row_axis, &mut schedule.layout.column_axis),
    }
}

/// The words of a schedule that the test must come across.
fn features(schedule: &Schedule) -> Vec<String> {
    let has_bands = schedule.order.iter().any(|level| matches!(level, LoopLevel::Bands(_)));
    vec![
        schedule.microkernel.clone(),
        format!("lanes {:?}", schedule.layout.lanes),
        format!("panel {:?}", schedule.layout.panel),
        format!("interleave {:?}", schedule.interleave),
        format!("bands {has_bands}"),
        format!("threads {}", schedule.threads.is_some()),
        format!("window {}", schedule.shares_window),
        format!("prefetch {}", schedule.prefetches),
    ]
}

/// Gives the features of the schedules that were applied.
fn check_seed(seed: u64) -> Vec<String> {
    let random = &mut Rng::with_seed(seed);
    let size = random.i64(1..12);
    let is_open = random.usize(..3) == 0;
    let family = FAMILIES[seed as usize % FAMILIES.len()];
    let body = if is_open { family(random, "N") } else { family(random, &size.to_string()) };
    let text = format!("{}\n{body}\noutput \"y\" %y", if is_open { "dim 1 <= N <= 40" } else { "" });
    let target = &Target::all()[seed as usize / FAMILIES.len() % Target::all().len()];
    let subject = Subject::new(&text, target.name, random.usize(1..=3));
    let nest = subject.nest();
    let Some(tuning) = &nest.tuning else { return Vec::new() };
    let reference = subject.reference(size, random);

    let mut seen = Vec::new();
    for _ in 0..SCHEDULES_PER_NEST {
        // The early candidates are those that `kilnc tune` tries, and the late ones are strange.
        let reach = if random.bool() { 12 } else { usize::MAX };
        let listed = tuning.candidates.iter().take(reach).map(|candidate| &candidate.schedule);
        let mut schedule = random.choice(Vec::from_iter(listed.chain(&nest.schedule))).unwrap().clone();
        let context = |schedule: &Schedule| format!("seed {seed} on {}: {schedule}\n{text}", target.name);
        let mut plan = subject
            .forced(&nest, &schedule)
            .unwrap_or_else(|error| panic!("{error}\n{}", context(&schedule)));
        for _ in 0..random.usize(..8) {
            let mut mutant = schedule.clone();
            mutate(&mut mutant, random);
            let level = random.choice(mutant.order.clone());
            mutant.threads = if subject.options.threads > 1 { level } else { None };
            if let Ok(accepted) = subject.forced(&nest, &mutant) {
                schedule = mutant;
                plan = accepted;
            }
        }
        assert_eq!(schedule.to_string().parse().as_ref(), Ok(&schedule));
        assert_eq!(reference.check(&plan), Ok(()), "{}", context(&schedule));
        seen.extend(features(&schedule));
    }
    seen
}

#[test]
fn a_schedule_that_is_accepted_gives_the_interpreters_result() {
    let families = FAMILIES.len() as u64;
    let round = families * Target::all().len() as u64;
    // Only the first target has the microkernel `loop`, so it gets more rounds.
    let of_first_target = (2..10).flat_map(|number| number * round..number * round + families);
    let usual = Vec::from_iter((0..2 * round).chain(of_first_target));
    let seeds = std::env::var("KILNC_SEEDS").map_or(usual, |text| {
        let (first, end) = text.split_once("..").unwrap();
        Vec::from_iter(first.parse::<u64>().unwrap()..end.parse().unwrap())
    });
    let seen = BTreeSet::from_iter(seeds.into_iter().flat_map(check_seed));
    let lanes = [Lanes::None, Lanes::Columns, Lanes::Reduction].map(|lanes| format!("lanes {lanes:?}"));
    let words = "multiply_add, loop, vpdpbusd, smmla, smlad, vmladava, vpmaddwd, panel Rows, panel Columns, \
        interleave Strips, interleave Rows, interleave Steps, bands true, threads true, window true, prefetch true";
    for feature in words.split(", ").map(String::from).chain(lanes) {
        assert!(seen.contains(&feature), "no schedule had {feature}");
    }
}
