//! [`Model`] to [`Program`]. Strings, sequences, optionals, functions and sub-byte packing end here; what
//! cannot be decided now becomes a check at run time. It knows nothing of C or of targets.

mod branching;
mod context;
mod custom;
mod float_sizes;
mod graph;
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
mod sequence;
mod sequence_ports;
mod sizes;
mod splitting;
mod storage_type;
mod strings;
mod support;
mod symbolic_values;
mod value_bounds;

pub use branching::{condition, either};
pub use context::Context;
pub use float_sizes::whole_number;
pub use looping::Step;
pub use operand::{Operand, Optional, Outputs};
pub use sequence::{Sequence, StoredSequence};
pub use storage_type::{Extent, StorageType};
pub use strings::{StringPool, StringTensor};

use crate::model::Model;
use crate::{Error, Result};
pub use kilnc_nn::{
    Broadcasts, Checks, ElementExtent, Options, broadcast_at, choose, fixed_input, stretched, wrapped,
};
use kilnc_nn::{CustomOps, Lowered};

pub fn lower(model: &Model, options: &Options, custom: &dyn CustomOps) -> Result<Lowered> {
    if options.exact_requantization == Some(true) {
        return Err(Error::new(
            "--requantize tflite needs a .tflite file: ONNX does not say how TFLite Micro would round",
        )
        .remedy("compile the .tflite file itself, or give --requantize fixed"));
    }
    let run = || {
        support::check(model, custom)?;
        let mut cx = Context::new(model, options, custom);
        cx.warnings.extend(support::newer_format(model));
        cx.warnings.extend(support::frozen_inputs(model));
        let (dims, input_ports, arguments) = inputs::declare(&mut cx)?;
        let scope = cx.lower_in_scope(&model.graph, arguments)?;
        let results = model.outputs().iter().map(|output| &scope[&output.name]);
        let output_ports = outputs::declare(&mut cx, results)?;
        let (mut program, mut warnings) = (cx.builder.finish(dims, input_ports, output_ports), cx.warnings);
        warnings.extend(cx.quantized.annotate(&mut program, options.quantized_io)?);
        Ok(Lowered { program, warnings })
    };
    run().map_err(|error: Error| {
        error.remedy("check the model with onnx.checker, and any sizes given with --input-dim")
    })
}
