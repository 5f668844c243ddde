//! Tests of schedules. Each starts from IR as text, and ends in a comparison with the IR's interpreter.

mod files;
mod misses;
mod random;
mod snapshots;

use super::{Change, NestReport, Schedule, Schedules};
use crate::{MemoryPlan, Options, Target};
use kilnc_ir::{Error, Program, Scalar, Tensor, Value};
use std::collections::HashMap;
use std::sync::Arc;

/// A program with one nest that has a choice of schedules, on one target.
struct Subject {
    program: Program,
    options: Options,
}

impl Subject {
    fn new(text: &str, target: &str, threads: usize) -> Subject {
        let program = kilnc_ir::parse(text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        let target = Target::from_name(target).unwrap();
        Subject { program, options: Options { target, threads, ..Options::default() } }
    }

    fn plan_with(&self, schedules: Schedules, lists_candidates: bool) -> Result<MemoryPlan, Error> {
        let options =
            Options { schedules: Some(Arc::new(schedules)), lists_candidates, ..self.options.clone() };
        MemoryPlan::new(&self.program, &options)
    }

    /// The cost model's choice, with its candidates.
    fn nest(&self) -> NestReport {
        let plan = self.plan_with(Schedules::default(), true).unwrap();
        let nests = plan.module.kernels.iter().flat_map(|kernel| &kernel.nests);
        nests.max_by_key(|nest| nest.tuning.is_some()).unwrap().clone()
    }

    /// Goes through the text of a file, as a user's schedule does.
    fn forced(&self, nest: &NestReport, schedule: &Schedule) -> Result<MemoryPlan, Error> {
        let key = nest.tuning.as_ref().expect("the nest has a choice").key;
        let change = Change { key, schedule: schedule.clone(), comment: String::new() };
        self.plan_with(Schedules::default().changed(self.options.target, &[change]), false)
    }

    /// Random inputs, where every open dimension has this size, and what the interpreter makes of them.
    fn reference(&self, open_size: i64, random: &mut fastrand::Rng) -> Reference {
        let size_of = |value: &Value| {
            let size = |extent: &kilnc_ir::Index| extent.evaluate(&|_| Some(open_size)).unwrap() as usize;
            Vec::from_iter(value.shape().iter().map(size))
        };
        let mut inputs = Vec::new();
        for value in self.program.input_values() {
            let shape = size_of(&value);
            let mut element = || match value.elem().int_range() {
                Some((least, most)) => Scalar::from_int(value.elem(), random.i128(least..=most)),
                None => Scalar::from(random.f32() - 0.5),
            };
            let elements = Vec::from_iter((0..shape.iter().product()).map(|_| element()));
            inputs.push(Tensor::new(value.elem(), &shape, elements));
        }
        let sizes = vec![open_size; self.program.dims.len()];
        let outputs = kilnc_ir::interpret(&self.program, &sizes, &inputs).unwrap();
        Reference { dims: self.program.dims.iter().cloned().zip(sizes).collect(), inputs, outputs }
    }
}

struct Reference {
    dims: HashMap<kilnc_ir::Symbol, i64>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

impl Reference {
    /// Integers must be equal. Floats may differ as sums in another order do.
    fn check(&self, plan: &MemoryPlan) -> Result<(), String> {
        let outputs =
            plan.interpret(self.dims.clone(), &self.inputs).map_err(|error| format!("{error:?}"))?;
        for (got, expected) in outputs.iter().zip(&self.outputs) {
            let allowed =
                if expected.elem().is_float() { 1e-5 * expected.magnitudes().1.max(1.0) } else { 0.0 };
            for (position, wanted) in expected.iter().enumerate() {
                let is_close = (got.get(position).to_f64() - wanted.to_f64()).abs() <= allowed;
                if !is_close {
                    return Err(format!(
                        "element {position} is {}, and should be {wanted}",
                        got.get(position)
                    ));
                }
            }
        }
        Ok(())
    }
}
