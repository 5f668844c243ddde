//! The boundary between a model format and the rest of kilnc.

use crate::data::Data;
use crate::types::{Type, ValueInfo};
use crate::{Options, Result};
use kilnc_ir::attr::Plain;
use kilnc_ir::{Builder, Error, Program, Quantization, Value};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// A model that has been read.
pub trait FrontEnd {
    fn interface(&self) -> Interface;

    fn lower(&self, options: &Options, custom: &dyn CustomOps) -> Result<Lowered>;

    fn contents(&self) -> Contents;

    /// Puts the results of the main graph's nodes first among the outputs, in the order in which they are computed.
    /// Gives the node of each, for messages.
    fn expose_inner_values(&mut self) -> BTreeMap<String, String>;

    /// Whether a node of the main graph has a result of this name.
    fn has_value(&self, name: &str) -> bool;

    /// What the file says of a value inside the main graph.
    fn inner_type(&self, name: &str) -> Option<Type>;
}

/// What a model's caller sees.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<ValueInfo>,
    /// Inputs that have a value in the file. They are compiled as constants, and cannot be fed.
    pub frozen_inputs: Vec<(String, Data)>,
    /// The least and greatest value that suit the use of an input, such as an index into a table.
    pub input_ranges: BTreeMap<String, (f64, f64)>,
    /// What the integers of an input stand for, where the file states it.
    pub input_quantizations: BTreeMap<String, Quantization>,
    /// Whether the model itself keeps values from one call to the next.
    pub has_variables: bool,
    /// The files beside the model's own that were read. Any may be a link.
    pub external_files: Vec<PathBuf>,
    /// The dimensions that the inputs declare as fixed, at these sizes, and that a flag may still set or bound.
    pub stored_sizes: Vec<(String, u64)>,
    /// The signature that this graph is, if it is one.
    pub signature: Option<String>,
    /// The file's signatures for other graphs.
    pub other_signatures: Vec<String>,
}

pub struct Lowered {
    pub program: Program,
    /// What was assumed, or found odd, without stopping.
    pub warnings: Vec<Error>,
}

/// What a file holds, for people.
pub struct Contents {
    /// Such as versions, and the exporter.
    pub about: Vec<String>,
    /// That of each node.
    pub operators: Vec<String>,
}

/// The user's definitions, for nodes that neither kilnc nor the model defines.
pub trait CustomOps {
    fn names(&self) -> Vec<&str>;

    fn apply(&self, builder: &mut Builder, call: CustomCall) -> Result<Vec<Value>>;

    fn defines(&self, operator: &str) -> bool {
        self.names().contains(&operator)
    }

    /// What to do about a custom operator that has no definition.
    fn remedy(&self) -> String {
        match self.names().join(", ") {
            names if names.is_empty() => "define it in a file, and give that with --ops".into(),
            names => format!("define it too; the files given with --ops define {names}"),
        }
    }
}

pub struct CustomCall<'a> {
    pub operator: &'a str,
    pub inputs: Vec<Value>,
    /// As far as the model declares them.
    pub outputs: Vec<Option<Type>>,
    pub attributes: Vec<(String, Plain)>,
}

pub struct NoCustomOps;

impl CustomOps for NoCustomOps {
    fn names(&self) -> Vec<&str> {
        Vec::new()
    }

    fn apply(&self, _: &mut Builder, call: CustomCall) -> Result<Vec<Value>> {
        Err(Error::new(format!("operator {} has no definition", call.operator)))
    }
}

impl Interface {
    /// Refuses a flag whose name would be silently ignored.
    pub fn check_names(&self, options: &Options) -> Result<()> {
        crate::fixed_inputs::check_names(self, options)
    }

    pub fn is_frozen(&self, input: &str) -> bool {
        self.frozen_inputs.iter().any(|frozen| frozen.0 == input)
    }
}
