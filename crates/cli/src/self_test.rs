//! Chooses the inputs of `--self-test`, and finds the outputs that it is to expect.

use crate::inputs::RandomFlags;
use kilnc_codegen::{GoldenCall, GoldenOutput};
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

/// The program is the optimised one, whose requantisation is the target's. `data` is a folder of test data.
pub fn golden_calls(
    program: &Program,
    model: &Interface,
    options: &Options,
    data: Option<&Path>,
) -> Result<Vec<GoldenCall>> {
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
    let remedy = "give a folder of input_N.pb and output_N.pb with --self-test-data";
    let is_external = program.nodes.iter().flat_map(Node::external_calls).next().is_some()
        || options.back.image_libraries.is_some();
    let (called, mut interpreter) = (calls::as_called(model, options), Interpreter::new(program, None));
    let samples: Vec<(Vec<Data>, Option<Vec<Data>>)> = match data {
        None if is_external => {
            return Err(Error::new("a self-test cannot foresee what other C computes").remedy(remedy));
        }
        None => (0..calls::usual_count(model, options).min(RANDOM_CALLS))
            .map(|call| Ok((RandomFlags::default().generate(model, options, call)?, None)))
            .collect::<Result<_>>()?,
        Some(folder) => {
            let folders =
                Some(files::data_sets(folder)).filter(|sets| !sets.is_empty()).unwrap_or(vec![folder.into()]);
            let read = |folder: &Path| {
                Ok((
                    files::read_inputs(folder, &called)?,
                    is_external.then(|| files::read_outputs(folder, &called)).transpose()?,
                ))
            };
            folders.iter().map(|folder| read(folder)).collect::<Result<_>>()?
        }
    };
    let golden = |(inputs, stored): (Vec<Data>, Option<Vec<Data>>)| {
        let call = Call::new(program, &inputs)?;
        let expected = match stored {
            Some(outputs) => outputs,
            None => execute::outputs(interpreter.run(&inputs)?)
                .map_err(|error| error.at("the self-test").remedy(remedy))?,
        };
        let mut outputs = Vec::new();
        for ((port, data), precision) in
            program.outputs.iter().zip(&expected).zip(compare::precisions(program))
        {
            let buffer = &port.buffers[0].value;
            // The test gives the C as much room as the expected values take.
            let (size, elem) = (call.dims.bytes(buffer)?, buffer.elem());
            let expected = match maps::as_rows(data).map_or(data.clone(), Data::Tensor) {
                Data::Tensor(tensor) if tensor.elem() == elem && tensor.bytes().len() == size => tensor,
                other => {
                    let (found, wanted) = (compare::describe(&other), report::port_type(port));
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
