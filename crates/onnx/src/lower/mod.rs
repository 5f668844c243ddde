//! [`Model`] to [`Program`]. Strings, sequences, optionals, functions and sub-byte packing end here; what
//! cannot be decided now becomes a check at run time. It knows nothing of C or of targets.

mod branching;
mod broadcast;
mod checks;
mod context;
mod fixed_inputs;
mod float_sizes;
mod graph;
mod half;
mod inputs;
mod looping;
mod maps;
mod operand;
mod options;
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
pub use broadcast::{broadcast_at, stretched};
pub use checks::{choose, wrapped};
pub use context::Context;
pub use fixed_inputs::fixed_input;
pub use float_sizes::whole_number;
pub use looping::Step;
pub use operand::{Operand, Optional, Outputs};
pub use options::{ElementExtent, Options};
pub use sequence::{Sequence, StoredSequence};
pub use storage_type::{Extent, StorageType};
pub use strings::{StringPool, StringTensor};

use crate::model::{Model, Node};
use crate::{Error, Result};
use kilnc_ir::Program;

pub struct Lowered {
    pub program: Program,
    /// What was assumed, or found odd, without stopping. They print as errors do.
    pub warnings: Vec<Error>,
    /// [`Model::frozen_inputs`]: inputs of the graph that are no ports of the program.
    pub frozen_inputs: Vec<String>,
}

/// Lowers nodes for which neither kilnc nor the model has a definition.
pub trait Extension {
    fn defines(&self, node: &Node) -> bool;

    /// Lowers `cx.node()`. It has no schema: its operands and attributes are unchecked, and have no defaults.
    fn lower(&self, cx: &mut Context) -> Result<Outputs>;
}

pub fn lower(model: &Model, options: &Options) -> Result<Lowered> {
    lower_with(model, options, None)
}

pub fn lower_with(model: &Model, options: &Options, extension: Option<&dyn Extension>) -> Result<Lowered> {
    let run = || {
        support::check(model, extension)?;
        let mut cx = Context::new(model, options, extension);
        cx.warnings.extend(support::newer_format(model));
        cx.warnings.extend(support::frozen_inputs(model));
        let (dims, mut input_ports, arguments) = inputs::declare(&mut cx)?;
        let scope = cx.lower_in_scope(&model.graph, arguments)?;
        let results = model.outputs().iter().map(|output| &scope[&output.name]);
        let mut output_ports = outputs::declare(&mut cx, results)?;
        quantization::annotate(&cx, &scope, &mut input_ports, &mut output_ports);
        let (warnings, frozen_inputs) = (cx.warnings, model.frozen_inputs().to_vec());
        Ok(Lowered { program: cx.builder.finish(dims, input_ports, output_ports), warnings, frozen_inputs })
    };
    run().map_err(|error: Error| {
        model.path.iter().fold(error.remedy(graph::GENERAL_REMEDY), |error, path| error.in_file(path))
    })
}
