//! Inputs and outputs that may be one buffer, such as a recurrent network's state.

use crate::{Error, Options};
use kilnc_ir::{Port, Program};

/// The positions among the input buffers and the output buffers of each shared state.
pub fn shared_states(program: &Program, options: &Options) -> Result<Vec<(usize, usize)>, Error> {
    let find = |ports: &[Port], name: &str, kind: &str| {
        let Some(port) = ports.iter().position(|port| port.name == name) else {
            return Err(Error(format!("--share-state names {name:?}, which is no {kind} of the model")));
        };
        match ports[port].buffers.len() {
            1 => Ok(ports[..port].iter().map(|port| port.buffers.len()).sum::<usize>()),
            _ => Err(Error(format!(
                "--share-state needs a tensor of numbers whose shape is known, and {name:?} is none"
            ))),
        }
    };
    let (inputs, outputs, mut pairs) = (program.input_values(), program.output_values(), Vec::new());
    for (input, output) in &options.shared_states {
        let (from, to) = (find(&program.inputs, input, "input")?, find(&program.outputs, output, "output")?);
        if inputs[from].elem() != outputs[to].elem() || inputs[from].count() != outputs[to].count() {
            return Err(Error(format!(
                "{input:?} and {output:?} cannot share a buffer: their types or sizes differ; pin any open dimensions"
            )));
        } else if pairs.iter().any(|&(a, b)| a == from || b == to) {
            return Err(Error(format!("--share-state names {input:?} or {output:?} twice")));
        }
        pairs.push((from, to));
    }
    Ok(pairs)
}
