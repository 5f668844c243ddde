//! Seeded networks that mix idle channels with skips, gates and shared weights, through all passes.

use super::agreement;
use crate::{IdleWeights, Options, optimize};
use kilnc_ir::parse;

const CHANNELS: usize = 12;
/// The positions of each tensor, along which a depthwise layer runs.
const ROWS: usize = 3;

struct Network {
    random: fastrand::Rng,
    is_integer: bool,
    /// Most layers agree on these, or no channel would be idle throughout.
    idle: Vec<bool>,
    text: String,
    tensors: Vec<String>,
    matrices: Vec<String>,
    constants: usize,
}

fn network(seed: u64, is_integer: bool) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let idle = Vec::from_iter((0..CHANNELS).map(|_| random.u8(..4) > 0));
    let elem = if is_integer { "i8" } else { "f32" };
    let text = format!("input \"x\" %x: {elem}[{ROWS}, {CHANNELS}]\n");
    let mut network =
        Network { random, is_integer, idle, text, tensors: Vec::new(), matrices: Vec::new(), constants: 0 };
    let first = network.dense("%x");
    network.layer(&first);
    for _ in 0..network.random.usize(..4) {
        let result = network.step();
        network.layer(&result);
    }
    let last = network.tensors[network.tensors.len() - 1].clone();
    let result = network.dense(&last);
    let sums = if is_integer { "i32" } else { "f32" };
    format!(
        "{}%y: {sums}[{ROWS}, {CHANNELS}] = compute(r < {ROWS}, c < {CHANNELS}) {result}\noutput \"y\" %y",
        network.text
    )
}

impl Network {
    fn load(&self, tensor: &str, at: &str) -> String {
        if self.is_integer { format!("i32({tensor}[{at}])") } else { format!("{tensor}[{at}]") }
    }

    /// Rows follow the input's channels, and columns the output's.
    fn constant(&mut self, rows: usize, has_idle_rows: bool, has_idle_columns: bool) -> String {
        let mut elements = Vec::new();
        for row in 0..rows {
            for column in 0..CHANNELS {
                let is_idle = (has_idle_rows && self.idle[row]) || (has_idle_columns && self.idle[column]);
                let weight = if is_idle { 0 } else { self.random.i32(-3..=3) };
                elements.push(if self.is_integer {
                    weight.to_string()
                } else {
                    (weight as f32 / 4.0).to_string()
                });
            }
        }
        self.constants += 1;
        let name = format!("@w{}", self.constants);
        let elem = if self.is_integer { "i8" } else { "f32" };
        self.text += &format!("{name} = {elem}[{rows}, {CHANNELS}] {{{}}}\n", elements.join(", "));
        name
    }

    fn dense(&mut self, input: &str) -> String {
        let is_shared = !self.matrices.is_empty() && self.random.u8(..4) == 0;
        if !is_shared {
            let has_idle_rows = self.random.u8(..3) == 0;
            let has_idle_columns = self.matrices.is_empty() || self.random.bool();
            let matrix = self.constant(CHANNELS, has_idle_rows, has_idle_columns);
            self.matrices.push(matrix);
        }
        let newest = self.matrices.len() - 1;
        let matrix = &self.matrices[if is_shared { self.random.usize(..=newest) } else { newest }];
        let at = if is_shared && self.random.bool() { "c, k" } else { "k, c" };
        format!("sum(k < {CHANNELS}: {} * {})", self.load(input, "r, k"), self.load(matrix, at))
    }

    fn step(&mut self) -> String {
        let latest = self.tensors[self.tensors.len() - 1].clone();
        let earlier = self.tensors[self.random.usize(..self.tensors.len())].clone();
        let skipped = self.load(&earlier, "r, c");
        match self.random.u8(..6) {
            0 => self.dense(&latest),
            1 | 2 => format!("{skipped} + {}", self.dense(&latest)),
            // A gate is bounded, so that huge inputs come nowhere near overflow.
            3 => format!("{skipped} * min(max({}, 0), 1)", self.dense(&latest)),
            4 => format!("max({skipped}, {})", self.load(&latest, "r, c")),
            _ => {
                let has_idle_columns = self.random.bool();
                let taps = self.constant(2, false, has_idle_columns);
                let data = self.load(&latest, "r + k - 1, c");
                format!("sum(k < 2: (r + k >= 1 ? {data} : 0) * {})", self.load(&taps, "k, c"))
            }
        }
    }

    /// Adds a node that gives the result a bias and an activation.
    fn layer(&mut self, result: &str) {
        let has_idle_columns = self.random.bool();
        let bias = self.constant(1, false, has_idle_columns);
        let sum = format!("{result} + {}", self.load(&bias, "0, c"));
        let activated = match self.random.u8(..5) {
            0 => sum,
            // This one makes a number of NaN.
            1 => format!("0 < (s := {sum}) ? s : 0"),
            _ => format!("max({sum}, 0)"),
        };
        let (elem, value) = if self.is_integer {
            ("i8", format!("i8(max(min(({activated}) >> 1, 127), -128))"))
        } else {
            ("f32", activated)
        };
        let name = format!("%t{}", self.tensors.len());
        self.text +=
            &format!("{name}: {elem}[{ROWS}, {CHANNELS}] = compute(r < {ROWS}, c < {CHANNELS}) {value}\n");
        self.tensors.push(name);
    }
}

/// Gives the number of networks that lose channels.
fn check(is_integer: bool, idle_weights: IdleWeights, inputs: &[agreement::Floats]) -> usize {
    let mut pruned = 0;
    for seed in 0..200 {
        let text = network(seed, is_integer);
        let program = parse(&text).unwrap();
        let options = Options { idle_weights, ..Options::default() };
        let optimized = optimize(program.clone(), &options, &mut |_, _| {}).unwrap();
        if let Err(cause) = agreement::compare(&program, &optimized.program, inputs, 0.0) {
            panic!("seed {seed}: {cause}\n{text}");
        }
        pruned += usize::from(optimized.removed.channels > 0);
    }
    pruned
}

#[test]
fn integers_stay_exact() {
    assert!(check(true, IdleWeights::DropSafely, agreement::ORDINARY) >= 60);
}

#[test]
fn floats_keep_their_results_on_any_input() {
    assert!(check(false, IdleWeights::DropSafely, agreement::ANY) >= 30);
}

#[test]
fn inexact_floats_keep_their_results_on_ordinary_inputs() {
    assert!(check(false, IdleWeights::DropAll, agreement::ORDINARY) >= 60);
}
