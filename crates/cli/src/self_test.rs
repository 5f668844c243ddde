//! Chooses the inputs of `--self-test`, and finds the outputs that it is to expect.

use crate::inputs::RandomFlags;
use kilnc_codegen::{GoldenCall, GoldenOutput};
use kilnc_host::data_set::Sample;
use kilnc_host::execute::{self, Interpreter};
use kilnc_host::marshal::Call;
use kilnc_host::tolerance::Tolerance;
use kilnc_host::{calls, compare, files, maps};
use kilnc_ir::{Error, Node, PortElem, Program, Result};
use kilnc_nn::Interface;
use kilnc_nn::data::Data;
use kilnc_pipeline::Options;
use kilnc_pipeline::report;
use std::path::Path;

/// Each call takes flash, and these show that a state is carried.
const RANDOM_CALLS: usize = 4;

const REMEDY: &str = "give a folder of input_N.pb and output_N.pb with --self-test-data";

/// The calls of the self-test. `data` is a folder of test data.
pub fn samples(
    program: &Program,
    model: &Interface,
    options: &Options,
    data: Option<&Path>,
) -> Result<Vec<Sample>> {
    check_is_foreseeable(program)?;
    let calls_other_c = calls_other_c(program, options);
    if let Some(folder) = data {
        let called = calls::as_called(model, options);
        let sets = files::data_sets_or_itself(folder);
        return sets.iter().map(|set| files::read_sample(set, &called, calls_other_c)).collect();
    }
    if calls_other_c {
        return Err(Error::new("a self-test cannot foresee what other C computes").remedy(REMEDY));
    }
    RandomFlags::default().samples(model, options, calls::usual_count(model, options).min(RANDOM_CALLS))
}

pub fn can_make_up_calls(program: &Program, options: &Options) -> bool {
    check_is_foreseeable(program).is_ok() && !calls_other_c(program, options)
}

fn calls_other_c(program: &Program, options: &Options) -> bool {
    program.nodes.iter().flat_map(Node::external_calls).next().is_some()
        || options.back.image_libraries.is_some()
}

fn check_is_foreseeable(program: &Program) -> Result<()> {
    if let Some(node) = program.nodes.iter().find(|node| node.is_random()) {
        return Err(Error::new("a self-test cannot foresee random numbers")
            .in_origin(node.origins.last())
            .remedy("leave --self-test out"));
    }
    for port in &program.outputs {
        if port.buffers.len() != 1 || !matches!(port.elem, PortElem::Number(elem) if !elem.is_storage()) {
            let cause = format!(
                "a self-test needs outputs of known shapes and of types that C has, but '{}' is {}",
                port.name,
                report::port_type(port)
            );
            return Err(Error::new(cause).remedy("leave --self-test out, and use `kilnc verify`"));
        }
    }
    Ok(())
}

/// The program is the optimised one, whose requantisation is the target's.
pub fn golden_calls(program: &Program, samples: Vec<Sample>) -> Result<Vec<GoldenCall>> {
    let mut interpreter = Interpreter::new(program, None);
    let golden = |Sample { inputs, expected: stored, .. }| {
        let call = Call::new(program, &inputs)?;
        let expected = match stored {
            Some(outputs) => outputs,
            None => execute::outputs(interpreter.run(&inputs)?)
                .map_err(|error| error.at("the self-test").remedy(REMEDY))?,
        };
        let mut outputs = Vec::new();
        for ((port, data), precision) in
            program.outputs.iter().zip(&expected).zip(compare::precisions(program))
        {
            let buffer = &port.buffers[0].value;
            // The test gives the C as much room as the expected values take.
            let size = call.dims.bytes(buffer)?;
            let elem = buffer.elem();
            let expected = match maps::as_rows(data).map_or(data.clone(), Data::Tensor) {
                Data::Tensor(tensor) if tensor.elem() == elem && tensor.bytes().len() == size => tensor,
                other => {
                    let found = compare::describe(&other);
                    let wanted = report::port_type(port);
                    return Err(Error::new(format!(
                        "the self-test's output '{}' is {found}, but the model gives {wanted}",
                        port.name
                    )));
                }
            };
            let (relative, absolute) = Tolerance::default().allowed(&expected, precision);
            outputs.push(GoldenOutput { expected, relative, absolute });
        }
        Ok(GoldenCall { dims: call.dims.values(), inputs: call.buffers, outputs })
    };
    samples.into_iter().map(golden).collect()
}
