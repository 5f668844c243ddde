//! [`Model`] to [`Program`]. Strings, sequences, optionals, functions and sub-byte packing end here; what
//! cannot be decided now becomes a check at run time. It knows nothing of C or of targets.

mod agenda;
mod branching;
mod cases;
mod context;
mod custom;
mod delegation;
mod functions;
mod graph;
mod growth;
mod half;
mod inputs;
mod looping;
mod maps;
mod operand;
mod outputs;
mod packing;
mod positions;
mod quantization;
mod reads;
mod remedies;
mod replaceable;
mod sequence;
mod sequence_ports;
mod sizes;
mod splitting;
mod storage_type;
mod strings;
mod support;

pub use branching::{condition, either};
pub use context::Context;
pub use looping::Step;
pub use operand::{Operand, Optional, Outputs};
pub use sequence::{Sequence, StoredSequence};
pub use storage_type::StorageType;
pub use strings::{StringPool, StringTensor};

use crate::model::Model;
use crate::{Error, Result};
use kilnc_ir::Port;
use kilnc_nn::sizes::Sizes;
pub use kilnc_nn::sizes::{Extent, Sizing, whole_number};
pub use kilnc_nn::{
    Broadcasts, Checks, ElementExtent, Negative, Options, broadcast_at, choose, fixed_input, stretched,
    wrapped,
};
use kilnc_nn::{CustomOps, Lowered};

pub fn lower(model: &Model, options: &Options, custom: &dyn CustomOps) -> Result<Lowered> {
    if options.exact_requantization == Some(true) {
        return Err(Error::new(
            "--requantize tflite needs a .tflite file: ONNX does not say how TFLite Micro would round",
        )
        .remedy("compile the .tflite file itself, or give --requantize fixed"));
    }
    support::check(model, custom).map_err(remedies::for_malformed_node)?;
    Sizes::with_formulas_if_short(|sizes| {
        let mut cx = Context::new(model, options, custom, sizes);
        let ports = lower_main_graph(&mut cx).map_err(|error| cx.with_remedy(error))?;
        let mut program = cx.builder.finish(cx.dims, ports.0, ports.1);
        let mut warnings = cx.warnings;
        warnings.extend(cx.quantized.annotate(&mut program, options.quantized_io)?);
        Ok(Lowered { program, warnings })
    })
}

/// Gives the ports of the inputs and of the outputs.
fn lower_main_graph(cx: &mut Context) -> Result<(Vec<Port>, Vec<Port>)> {
    let model = cx.model;
    cx.warnings.extend(support::newer_format(model));
    cx.warnings.extend(support::frozen_inputs(model));
    let (dims, input_ports, arguments) = inputs::declare(cx)?;
    cx.dims = dims;
    let scope = cx.lower_in_scope(&model.graph, arguments)?;
    Ok((input_ports, outputs::declare(cx, model.outputs().iter().map(|output| &scope[&output.name]))?))
}
