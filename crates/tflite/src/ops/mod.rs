//! The lowerings, a file for each family of operators.

mod activation;
mod addition;
mod arithmetic;
mod bits;
mod complex;
mod control;
mod convolution;
mod custom;
mod detection;
mod diagonal;
mod gather;
mod hashing;
mod hybrid;
mod landmarks;
mod lookup;
mod looping;
mod mediapipe;
mod pool;
mod products;
mod random;
mod ranking;
mod rearrange;
mod recurrent;
mod reduce;
mod replaceable;
mod replaced_rows;
mod resize;
mod scatter;
mod selection;
mod shape;
mod signal;
mod slice;
mod softmax;
mod stablehlo;
mod storage;
mod trip_count;
mod volume;
mod weighted;

use crate::context::Context;
use crate::model::{Model, Node, TENSOR_LIST_REMEDY};
use crate::omitted::{Omission, omission_of};
pub use complex::takes_complex_values;
pub use custom::{apply_custom, attribute_names, correct_custom_output};
use kilnc_ir::{Error, Result, Value};
use kilnc_nn::CustomOps;
pub use replaceable::{check_is_replaceable, scales_are_fixed};
pub use replaced_rows::Excerpt;

const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    bits::OPERATORS,
    complex::OPERATORS,
    control::OPERATORS,
    convolution::OPERATORS,
    detection::OPERATORS,
    diagonal::OPERATORS,
    gather::OPERATORS,
    hashing::OPERATORS,
    landmarks::OPERATORS,
    lookup::OPERATORS,
    mediapipe::OPERATORS,
    looping::OPERATORS,
    pool::OPERATORS,
    products::OPERATORS,
    random::OPERATORS,
    ranking::OPERATORS,
    rearrange::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    scatter::OPERATORS,
    selection::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    slice::OPERATORS,
    softmax::OPERATORS,
    stablehlo::OPERATORS,
    stablehlo::indexing::OPERATORS,
    stablehlo::windows::OPERATORS,
    storage::OPERATORS,
    volume::OPERATORS,
];

/// What most families use.
mod prelude {
    pub(super) use super::activation::Activation;
    pub(super) use super::replaceable::Destination;
    pub(super) use super::{Operator, Results, any_size, op};
    pub(super) use crate::context::Context;
    pub(super) use crate::fixed_point::{
        Multiplier, by_channel, int, rescaled, shifted_right, times, trained_by_channel,
    };
    pub(super) use crate::operand::{Affine, Limits, Operand, limits_of};
    pub(super) use crate::options::NodeOptions;
    pub(super) use kilnc_ir::Numbers;
    pub(super) use kilnc_ir::{
        BinaryOp, Elem, Error, Expr, Index, Result, Scalar, Status, Tensor, UnaryOp, Value, Write,
    };
    pub(super) use kilnc_ir::{at, bail, ensure, fold, shape, sum};
    pub(super) use kilnc_nn::sizes::Sizing;
    pub(super) use kilnc_nn::types::list;
    pub(super) use kilnc_nn::{Broadcasts, Checks};
}

type Results = Result<Vec<Value>>;

pub struct Operator {
    name: &'static str,
    /// The ONNX operator that does its work, for the table in the manual.
    counterpart: &'static str,
    pub lower: fn(&mut Context) -> Results,
    is_custom: bool,
    /// Whether it keeps something for the next call.
    pub remembers: bool,
    /// Whether its inputs may have extents that are known only at run time.
    takes_computed_sizes: bool,
    /// The inputs that may not, even so.
    fixed_inputs: &'static [usize],
}

const fn op(name: &'static str, counterpart: &'static str, lower: fn(&mut Context) -> Results) -> Operator {
    Operator {
        name,
        counterpart,
        lower,
        is_custom: false,
        remembers: false,
        takes_computed_sizes: false,
        fixed_inputs: &[],
    }
}

/// An operator that takes computed sizes.
const fn any_size(
    name: &'static str,
    counterpart: &'static str,
    lower: fn(&mut Context) -> Results,
) -> Operator {
    Operator { takes_computed_sizes: true, ..op(name, counterpart, lower) }
}

impl Operator {
    /// For the inputs whose shapes must be known when compiling, such as weights.
    const fn fixing(self, fixed_inputs: &'static [usize]) -> Operator {
        Operator { fixed_inputs, ..self }
    }

    pub fn takes_any_size(&self, input: usize) -> bool {
        self.takes_computed_sizes && !self.fixed_inputs.contains(&input)
    }

    const fn remembering(self) -> Operator {
        Operator { remembers: true, ..self }
    }
}

pub fn find(node: &Node) -> Option<&'static Operator> {
    FAMILIES
        .iter()
        .copied()
        .flatten()
        .find(|row| row.name == node.operator && row.is_custom == node.is_custom)
}

/// Each name, with that of the ONNX operator which does its work, or none.
pub fn supported_operators() -> impl Iterator<Item = (&'static str, &'static str)> {
    FAMILIES.iter().copied().flatten().map(|row| (row.name, row.counterpart))
}

/// The custom operators that hold a vendor's compiled code.
const ACCELERATORS: [(&str, &str); 7] = [
    ("ethos-u", "Arm's Ethos-U"),
    ("edgetpu-custom-op", "the Edge TPU"),
    ("NeutronGraph", "NXP's Neutron"),
    ("NeutronOp", "NXP's Neutron"),
    ("XC_", "XMOS's xcore"),
    ("vsi-npu", "a VeriSilicon NPU"),
    ("DISPATCH_OP", "an NPU, by LiteRT"),
];

/// Finds every node that cannot be lowered before any is, so that one message lists them all.
pub fn check_support(model: &Model, custom: &dyn CustomOps) -> Result<()> {
    const KINDS_SHOWN: usize = 100;
    let mut errors: Vec<Error> = Vec::new();
    for (graph, node) in
        model.subgraphs.iter().flat_map(|graph| graph.nodes.iter().map(move |node| (graph, node)))
    {
        let name = &node.operator;
        let is_listed = errors.len() >= KINDS_SHOWN
            || errors.iter().any(|error| error.node().is_some_and(|known| known.0 == name));
        if is_listed || find(node).is_some() || (node.is_custom && custom.defines(name)) {
            continue;
        }
        let error = match ACCELERATORS.iter().find(|(start, _)| name.starts_with(start)) {
            Some((_, accelerator)) => {
                let error = Error::new(format!(
                    "the file is already compiled for {accelerator}, and no longer holds its layers"
                ));
                return Err(
                    graph.blamed(node, error.remedy("give kilnc the .tflite file from before that step"))
                );
            }
            None if !node.is_custom => match omission_of(name) {
                Some(Omission { reason, remedy, .. }) => {
                    Error::new(format!("operator {name} is not supported: {reason}")).remedy(*remedy)
                }
                None => Error::new(format!("operator {name} is not supported"))
                    .remedy("it is newer than this kilnc; upgrade, or export the model to ONNX"),
            },
            None if name.trim_start_matches("Flex").starts_with("TensorList") => {
                Error::new(format!("{name} works on a tensor list, which is not supported"))
                    .remedy(TENSOR_LIST_REMEDY)
            }
            None if name.starts_with("Flex") => {
                Error::new(format!("{name} is a Flex operator, which only TensorFlow itself runs"))
                    .remedy("convert the model without SELECT_TF_OPS, or export it to ONNX")
            }
            None => Error::new(format!("the custom operator {name} is unknown")).remedy(custom.remedy()),
        };
        errors.push(graph.blamed(node, error));
    }
    if errors.len() <= 1 {
        return errors.pop().map_or(Ok(()), Err);
    }
    let remedies = std::collections::BTreeSet::from_iter(errors.iter().filter_map(Error::help));
    let all = Error::new(format!("{} operators cannot be compiled", errors.len()))
        .remedy(Vec::from_iter(remedies).join("; "));
    Err(errors
        .iter()
        .fold(all, |all, error| all.note(format!("{} (in {})", error.cause(), error.places()[0]))))
}
