//! Sliding windows: a streamed call gives what the whole model gives on the latest window, with less work.

use crate::cases;
use crate::command::{Sandbox, assert_holds};
use fastrand::Rng;
use kilnc::Options;
use kilnc_conformance::{self as conformance, Executor};
use serde_json::Value as Json;

/// Layers on `[1, channels, length]`.
struct Stack {
    random: Rng,
    channels: usize,
    length: usize,
    /// Positions by which the last result moves at each call, while that is whole.
    shift: usize,
    weights: Vec<String>,
    nodes: Vec<String>,
    last: String,
}

impl Stack {
    fn weight(&mut self, shape: &[usize]) -> String {
        let name = format!("w{}", self.weights.len());
        self.weights.push(format!("float{shape:?} {name}"));
        name
    }

    fn add(&mut self, node: String) -> String {
        self.last = format!("t{}", self.nodes.len());
        self.nodes.push(format!("{} = {node}", self.last));
        self.last.clone()
    }

    fn ints(&mut self, values: &[i64]) -> String {
        let last = self.last.clone();
        let name = self.add(format!("Constant<value_ints = {values:?}>()"));
        self.last = last;
        name
    }

    /// The attributes of a window that is causal, centred or not padded.
    fn window(&mut self, dilation: usize, keeps_length: bool) -> (usize, String) {
        let taps = self.random.usize(1..=4).min((self.length - 1) / dilation + 1);
        let reach = (taps - 1) * dilation;
        // Now and then a stride that the shift does not suit.
        let is_strided =
            !keeps_length && self.random.u8(..if self.shift.is_multiple_of(2) { 2 } else { 12 }) == 0;
        let (before, after) = [(reach, 0), (reach / 2, reach - reach / 2), (0, 0)]
            [self.random.usize(..if keeps_length { 2 } else { 3 })];
        let stride = 1 + usize::from(is_strided);
        (self.length, self.shift) =
            ((self.length + before + after - reach - 1) / stride + 1, self.shift.div_ceil(stride));
        (taps, format!("kernel_shape = [{taps}], strides = [{stride}], pads = [{before}, {after}]"))
    }

    fn convolution(&mut self, keeps_shape: bool) {
        let (dilation, is_depthwise) = (self.random.usize(1..=3), self.random.u8(..3) == 0);
        let filters =
            if is_depthwise || keeps_shape { self.channels } else { [1, 3, 16, 20][self.random.usize(..4)] };
        let ((taps, window), group) =
            (self.window(dilation, keeps_shape), if is_depthwise { self.channels } else { 1 });
        let (w, bias) = (self.weight(&[filters, self.channels / group, taps]), self.weight(&[filters]));
        self.add(format!(
            "Conv<{window}, dilations = [{dilation}], group = {group}>({}, {w}, {bias})",
            self.last
        ));
        self.channels = filters;
    }

    fn layer(&mut self) {
        let x = self.last.clone();
        match self.random.u8(..14) {
            0..4 => self.convolution(false),
            4 => drop(self.add(format!("Tanh({x})"))),
            5 | 6 => {
                let (pool, (_, window)) =
                    (["MaxPool", "AveragePool"][self.random.usize(..2)], self.window(1, false));
                self.add(format!("{pool}<{window}>({x})"));
            }
            7 => {
                self.convolution(true);
                self.add(format!("Add({x}, {})", self.last));
            }
            8 => {
                self.convolution(true);
                self.add(format!("Concat<axis = 1>({x}, {})", self.last));
                self.channels *= 2;
            }
            9 => {
                let (mode, width) = (
                    ["constant", "edge", "reflect"][self.random.usize(..3)],
                    self.random.usize(..self.length.min(6)),
                );
                let pads = self.ints(&[0, 0, width as i64, 0, 0, 0]);
                self.add(format!("Pad<mode = \"{mode}\">({x}, {pads})"));
                self.length += width;
            }
            10 => {
                let taps = self.random.usize(2..=4);
                let w = self.weight(&[self.channels, 3, taps]);
                self.add(format!("ConvTranspose<strides = [2]>({x}, {w})"));
                (self.channels, self.length, self.shift) = (3, 2 * self.length + taps - 2, 2 * self.shift);
            }
            11 => {
                let (first, end) = (
                    self.random.usize(..self.length.div_ceil(3)),
                    self.length - self.random.usize(..=self.length / 3),
                );
                let [from, to, axes] = [first, end, 2].map(|value| self.ints(&[value as i64]));
                self.add(format!("Slice({x}, {from}, {to}, {axes})"));
                self.length = end - first;
            }
            12 => drop(self.add(format!("Softmax<axis = 1>({x})"))),
            _ => {
                let by_position = self.weight(&[self.length]);
                self.add(format!("Add({x}, {by_position})"));
            }
        }
    }
}

fn random_case(seed: u64) -> String {
    let mut random = Rng::with_seed(seed);
    let (channels, length, hop) =
        ([1, 2, 16][random.usize(..3)], random.usize(12..32), [1, 2, 2, 3, 4][random.usize(..5)]);
    let (is_time_major, last) = (random.bool(), "x".to_owned());
    let mut stack =
        Stack { random, channels, length, shift: hop, weights: Vec::new(), nodes: Vec::new(), last };
    if is_time_major {
        stack.add("Transpose<perm = [0, 2, 1]>(x)".into());
    }
    stack.convolution(false);
    (0..stack.random.usize(1..5)).for_each(|_| stack.layer());
    let (x, minus_one) = (stack.last.clone(), stack.ints(&[-1]));
    let ending = [
        format!("Identity({x})"),
        format!("GlobalMaxPool({x})"),
        format!("Gather<axis = 2>({x}, {minus_one})"),
    ];
    let (shape, axis) = if is_time_major { ([1, length, channels], 1) } else { ([1, channels, length], 2) };
    let names = Vec::from_iter((0..stack.weights.len()).map(|n| format!("w{n}"))).join(" ");
    format!(
        "== stack_{seed}\nflags --stream x:{axis}={hop}\ncalls {}\nweights {names}\n(float{shape:?} x, {}) => (y) {{\n{}\ny = {}\n}}\n",
        length / hop + 3,
        stack.weights.join(", "),
        stack.nodes.join("\n"),
        ending[stack.random.usize(..3)]
    )
}

fn report(case: &std::path::Path, options: &Options) -> Json {
    serde_json::from_str(kilnc::compile(case.join("model.onnx"), options).unwrap().report()).unwrap()
}

/// `KILNC_SEEDS=0..500` tries more.
#[test]
fn random_stacks_match_whole_runs() {
    let seeds = std::env::var("KILNC_SEEDS").unwrap_or("0..48".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let folder =
        cases::write(&String::from_iter((first.parse().unwrap()..end.parse().unwrap()).map(random_case)));
    let all = conformance::cases(folder.path());
    cases::assert_pass(&all, &[Executor::Optimized, Executor::Loops]);
    cases::assert_pass(&Vec::from_iter(all.iter().step_by(8).cloned()), &[Executor::Native]);

    // Computing everything whole would pass too.
    let saves = |case: &&std::path::PathBuf| {
        let settings: Json = serde_json::from_slice(&std::fs::read(case.join("data.json")).unwrap()).unwrap();
        let numbers = Vec::from_iter(
            settings["flags"][1].as_str().unwrap().split([':', '=']).filter_map(|n| n.parse().ok()),
        );
        let [whole, streamed] = [Options::new(), Options::new().stream("x", numbers[0], numbers[1])]
            .map(|options| report(case, &options)["macs"].as_u64().unwrap());
        streamed < whole
    };
    let saving = all.iter().filter(saves).count();
    assert!(3 * saving >= 2 * all.len(), "only {saving} of {} stacks do less work", all.len());
}

const LAYERS: &str = "weights w v p
== causal
(float[1,16,200] x, float[16,16,3] w, float[16,16,2] v) => (y) <int64 newest = {-1}> {
  a = Conv<pads = [2, 0]>(x, w)
  b = Conv<pads = [8, 0], dilations = [8]>(a, v)
  y = Gather<axis = 2>(b, newest)
}
== strided
(float[1,16,40] x, float[16,16,3] w, float[16,16,2] v, float[19] p) => (y) {
  [smooth] a = Conv(x, w)
  [halve] b = Conv<strides = [2]>(a, v)
  [place] y = Add(b, p)
}";

#[test]
fn a_causal_stack_costs_one_position_and_keeps_its_reach() {
    let folder = cases::write(LAYERS);
    let report = report(&folder.path().join("causal"), &Options::new().stream("x", 2, 1));
    assert_eq!(report["macs"], 16 * 16 * (3 + 2));
    let rings = report["state"].as_array().unwrap().iter().filter(|state| state["kind"] == "ring");
    assert_eq!(Vec::from_iter(rings.map(|ring| ring["shape"][0].as_u64().unwrap())), [3, 9]);
}

#[test]
fn the_summary_says_which_layers_are_whole_and_why() {
    let sandbox = Sandbox::with_cases(LAYERS);
    let summary =
        |hop: usize| sandbox.ok(&format!("kilnc compile strided/model.onnx --stream x:2={hop}")).stderr;
    assert_holds(&summary(1), "(halve): its stride of 2 does not divide the 1 new positions");
    assert_holds(&summary(2), "whole     Add (place): its result depends on the position in the window");
    assert_holds(&summary(38), "(smooth): each of its positions is new or touches padding");
}

#[test]
fn the_example_hears_the_chime_and_nothing_else() {
    let sandbox = Sandbox::with_digits();
    let example = cases::repository().join("examples/chime");
    for file in ["model.onnx", "main.c"] {
        std::fs::copy(example.join(file), sandbox.path(file)).unwrap();
    }
    sandbox.ok("kilnc compile model.onnx chime.c --stream audio:2=80");
    sandbox.ok("cc -O2 -Wall -Wextra -Werror main.c chime.c -lm -o listen");
    let output = sandbox.finish(&mut std::process::Command::new(sandbox.path("listen")));
    assert_eq!(output.stdout.lines().count(), 1, "{}", output.stdout);
    assert_holds(&output.stdout, "a chime at 2.");
}
