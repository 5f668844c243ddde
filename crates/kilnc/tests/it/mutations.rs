//! Seeded changes to the structure of valid models. Each result must be refused with a remedy, or lower to valid
//! IR that stays in bounds on any input and gives the same results when optimised.
//! `KILNC_SEEDS=100..200` tries others, and `KILNC_CORPUS` other models.

use crate::cases;
use crate::mutator::{HUGE, Mutator, SMALL};
use fastrand::Rng;
use kilnc_conformance as conformance;
use kilnc_ir::{Elem, NodeKind, Program, RunError, Scalar, Tensor};
use kilnc_nn::{FrontEnd, NoCustomOps, Options};
use kilnc_onnx::Model;
use kilnc_onnx::proto::{AttributeProto, Message, ModelProto};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// How far a changed model gets.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Refused,
    OnlyCompiled,
    Faulted,
    Compared,
}

#[test]
fn changed_models_are_refused_or_safe() {
    let corpus = corpus();
    let mut attributes: BTreeMap<&str, Vec<&AttributeProto>> = BTreeMap::new();
    for node in corpus.iter().flat_map(|(_, model)| &model.graph).flat_map(|graph| &graph.node) {
        attributes.entry(&node.op_type).or_default().extend(&node.attribute);
    }
    let seeds = std::env::var("KILNC_SEEDS").unwrap_or("0..4000".into());
    let (first, end) = seeds.split_once("..").expect("KILNC_SEEDS is FIRST..END");
    let (mut failures, mut fates) = (Vec::new(), Vec::new());
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut random = Rng::with_seed(seed);
        let (name, mut model) = random.choice(&corpus).unwrap().clone();
        let mut mutator = Mutator { random, attributes: &attributes, used_huge: false };
        (0..mutator.random.usize(1..=3)).for_each(|_| mutator.model(&mut model));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| mutator.check(&model)));
        match outcome.unwrap_or(Err("panicked".into())) {
            Ok(fate) => fates.push(fate),
            Err(why) => failures.push(format!("seed {seed}, from {name}: {why}")),
        }
    }
    assert!(failures.is_empty(), "{} models failed:\n{}", failures.len(), failures.join("\n"));
    // A front end that refuses too much, or changes that break too much, would leave the later stages untested.
    for (fate, least_percent) in [(Fate::Refused, 45), (Fate::Faulted, 5), (Fate::Compared, 20)] {
        let count = fates.iter().filter(|&&other| other == fate).count();

        assert!(count * 100 >= fates.len() * least_percent, "{fate:?}: {count} of {}", fates.len());
    }
}

/// Float sums and products may be reordered, which moves the last bits, and where they overflow.
fn agree(a: &Tensor, b: &Tensor) -> bool {
    let magnitudes = a.iter().map(|value| value.to_f64().abs());
    let tolerance = 1e-3 * magnitudes.filter(|value| value.is_finite()).fold(1.0, f64::max);
    let is_close = |(a, b): (Scalar, Scalar)| match [a, b].map(Scalar::to_f64) {
        _ if !a.elem().is_float() => a == b,
        [a, b] => (a - b).abs() <= tolerance || !(a.is_finite() || b.is_finite()),
    };
    a.shape() == b.shape() && a.iter().zip(b.iter()).all(is_close)
}

fn corpus() -> Vec<(String, ModelProto)> {
    let read = |case: PathBuf| {
        let bytes = std::fs::read(case.join("model.onnx")).unwrap();
        (conformance::name(&case).to_string(), ModelProto::decode(&bytes[..]).unwrap())
    };
    if let Some(folder) = std::env::var_os("KILNC_CORPUS") {
        return conformance::cases(folder.as_ref()).into_iter().map(read).collect();
    }
    let subjects = ["containers", "control_flow", "convolution", "elementwise", "runtime_shapes"];
    let models = subjects.iter().flat_map(|subject| {
        let file = cases::repository().join(format!("crates/kilnc/tests/models/{subject}.txt"));
        let folder = cases::write(&std::fs::read_to_string(file).unwrap());
        conformance::cases(folder.path()).into_iter().map(read).collect::<Vec<_>>()
    });
    models.collect()
}

impl Mutator<'_> {
    fn check(&mut self, proto: &ModelProto) -> Result<Fate, String> {
        let options = Options {
            max_extent: Some(6),
            max_string_bytes: 4,
            max_sequence_length: 3,
            ..Options::default()
        };
        let lowered =
            Model::read(proto.encode_to_vec(), None).and_then(|model| model.lower(&options, &NoCustomOps));
        let program = match lowered {
            Ok(lowered) => lowered.program,
            Err(error) if error.help().is_some() => return Ok(Fate::Refused),
            Err(error) => return Err(format!("no remedy: {error}")),
        };
        kilnc_ir::verify(&program).map_err(|error| format!("invalid IR: {error}"))?;
        let optimized = kilnc_opt::optimize(program.clone(), &Default::default(), &mut |_, _| {});
        let (optimized, options) =
            (optimized.map_err(|invalid| format!("{invalid:?}"))?.program, Default::default());
        // It may refuse, but must not panic.
        let plan = kilnc_codegen::MemoryPlan::new(&optimized, &options);
        let _ = plan.and_then(|plan| kilnc_codegen::generate(&optimized, &plan, &options));
        let Some((dims, inputs)) = self.inputs(&program).filter(|_| !self.used_huge) else {
            return Ok(Fate::OnlyCompiled);
        };
        match [program, optimized].map(|program| kilnc_ir::interpret(&program, &dims, &inputs)) {
            [Err(RunError::Invalid(why)), _] => Err(format!("lowered: {why}")),
            [_, Err(RunError::Invalid(why))] => Err(format!("optimised: {why}")),
            // The optimiser may drop a fault along with a result that nothing uses.
            [Err(RunError::Fault(_)), _] => Ok(Fate::Faulted),
            [Ok(_), Err(fault)] => Err(format!("only the optimised program ends with: {fault}")),
            [Ok(plain), Ok(optimized)] => {
                match plain.iter().zip(&optimized).position(|(a, b)| !agree(a, b)) {
                    Some(buffer) => Err(format!("optimisation changes output buffer {buffer}")),
                    None => Ok(Fate::Compared),
                }
            }
        }
    }

    /// Odd values for a program that is sure to end soon.
    fn inputs(&mut self, program: &Program) -> Option<(Vec<i64>, Vec<Tensor>)> {
        let loops = program.nodes.iter().filter_map(|node| match &node.kind {
            NodeKind::Loop(repeat) => Some(repeat),
            _ => None,
        });
        if loops.clone().any(|repeat| repeat.trips.as_const().is_some_and(|trips| trips > 100)) {
            return None;
        }
        let has_regions = program.nodes.iter().any(|node| !node.regions().is_empty());
        let dims: Vec<i64> = program.dims.iter().map(|_| self.random.i64(0..5)).collect();
        let value_of = |symbol: &_| Some(dims[program.dims.iter().position(|dim| dim == symbol)?]);
        let mut inputs = Vec::new();
        for input in program.input_values() {
            let extents = input.shape().iter().map(|extent| Some(extent.evaluate(&value_of)? as usize));
            let shape: Vec<usize> = extents.collect::<Option<_>>()?;
            let count = shape
                .iter()
                .try_fold(1usize, |count, &extent| count.checked_mul(extent))
                .filter(|&n| n < 2000)?;
            let value = |_| match self.random.u8(..40) {
                0 if !has_regions => Scalar::from(*self.random.choice(&HUGE).unwrap()),
                1 if !has_regions => {
                    Scalar::from(*self.random.choice(&[f32::NAN, f32::INFINITY, 0.3]).unwrap())
                }
                _ => Scalar::from_int(Elem::I64, (*self.random.choice(&SMALL).unwrap()).into()),
            };
            inputs.push(Tensor::new(input.elem(), &shape, (0..count).map(value)));
        }
        Some((dims, inputs))
    }
}
