//! The report as types, which the `kilnc` crate makes public. Its JSON has the same fields, in the same order.

use serde::Serialize;
use std::collections::BTreeMap;

/// The interface, sizes, kernels and arena plan of a compiled model.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Rises when a field changes its meaning or goes away.
    pub version: u32,
    /// The name and version of the compiler.
    pub compiler: String,
    /// The prefix of every symbol.
    pub model_name: String,
    /// As `--target` names it.
    pub target: String,
    /// Each target of a list, or none. The fields that each has too, the state and the kernels are those of the first.
    pub targets: Vec<ListedTarget>,
    /// What gcc or clang needs beyond `-O2`, when compiling and when linking.
    pub compile_flags: Vec<String>,
    /// What it also needs when linking.
    pub link_flags: Vec<String>,
    /// Your own C functions that the model calls.
    pub external_functions: Vec<String>,
    /// The open dimensions, in the order of the parameters.
    pub dims: Vec<Dim>,
    /// In the order of the parameters.
    pub inputs: Vec<Port>,
    /// In the order of the parameters.
    pub outputs: Vec<Port>,
    /// The named entry points. With any, the fields that each has too are those of the first.
    pub entries: Vec<Entry>,
    /// What starts the arena and is no parameter.
    pub state: Vec<State>,
    /// The part of the arena that must last from one call to the next.
    pub state_bytes: u64,
    /// The layers that `--stream` could not shorten.
    pub computed_whole: Vec<WholeLayer>,
    /// The inputs that have an initializer, and so are constants.
    pub frozen_inputs: Vec<String>,
    /// The meaning of each status other than 0.
    pub statuses: BTreeMap<i32, String>,
    /// `None` if a dimension has no bound.
    pub arena_bytes: Option<u64>,
    /// The alignment that the arena needs, in bytes.
    pub arena_align: u64,
    /// A cautious estimate of the stack of one run.
    pub stack_bytes: u64,
    /// With `--io-in-arena`, the offset of each input and output buffer.
    pub buffer_offsets: Vec<u64>,
    /// The constants in the C.
    pub embedded_weight_bytes: u64,
    /// The constants in the weight file.
    pub external_weight_bytes: u64,
    /// The multiply-accumulates of one run at the greatest sizes. `None` if a size or a loop has no bound.
    pub macs: Option<u64>,
    /// What was left out of the weights.
    pub removed: Removed,
    /// In the order in which they run.
    pub kernels: Vec<Kernel>,
    /// The plan of the arena, if its size is fixed.
    pub allocations: Vec<Allocation>,
}

/// The sizes for one target of a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ListedTarget {
    /// As `--target` names it.
    pub target: String,
    /// `None` if a dimension has no bound.
    pub arena_bytes: Option<u64>,
    /// The alignment that the arena needs, in bytes.
    pub arena_align: u64,
    /// A cautious estimate of the stack of one run.
    pub stack_bytes: u64,
    /// The part of the arena that must last from one call to the next.
    pub state_bytes: u64,
    /// With `--io-in-arena`, the offset of each input and output buffer.
    pub buffer_offsets: Vec<u64>,
    /// The constants in the C.
    pub embedded_weight_bytes: u64,
    /// The constants in the weight file.
    pub external_weight_bytes: u64,
    /// The name of that file, if there is one.
    pub weight_file: Option<String>,
}

impl ListedTarget {
    pub(crate) fn of(report: &Report, weight_file: Option<String>) -> ListedTarget {
        ListedTarget {
            target: report.target.clone(),
            arena_bytes: report.arena_bytes,
            arena_align: report.arena_align,
            stack_bytes: report.stack_bytes,
            state_bytes: report.state_bytes,
            buffer_offsets: report.buffer_offsets.clone(),
            embedded_weight_bytes: report.embedded_weight_bytes,
            external_weight_bytes: report.external_weight_bytes,
            weight_file,
        }
    }
}

/// One of several entry points, which share the arena, the state and the weights.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// As given to `--entry`, or the name of the signature.
    pub name: String,
    /// The C function that runs it.
    pub function: String,
    /// The open dimensions, in the order of the parameters.
    pub dims: Vec<Dim>,
    /// In the order of the parameters.
    pub inputs: Vec<Port>,
    /// In the order of the parameters.
    pub outputs: Vec<Port>,
    /// With `--io-in-arena`, the offset of each input and output buffer.
    pub buffer_offsets: Vec<u64>,
    /// The multiply-accumulates of one run at the greatest sizes. `None` if a loop has no bound.
    pub macs: Option<u64>,
    /// In the order in which they run.
    pub kernels: Vec<Kernel>,
    /// Its plan of the arena.
    pub allocations: Vec<Allocation>,
}

/// A dimension whose size is a parameter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Dim {
    /// The model's name for it, or `INPUT:AXIS`.
    pub name: String,
    /// Its least size.
    pub min: i64,
    /// Its greatest size, if it has one.
    pub max: Option<i64>,
}

/// The size of one axis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Extent {
    /// The same in every call.
    Fixed(i64),
    /// A formula in the open dimensions, or `<=` and a capacity where it depends on data.
    Varying(String),
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Port {
    /// As in the model.
    pub name: String,
    /// Such as `f32`, `i8` or `string`.
    #[serde(rename = "type")]
    pub element_type: String,
    /// Of the tensor, or of each tensor in a sequence.
    pub shape: Vec<Extent>,
    /// Whether it is a sequence of tensors.
    pub sequence: bool,
    /// Whether it may be absent.
    pub optional: bool,
    /// How its integers stand for real numbers, if they do.
    pub quantization: Option<Quantization>,
    /// The key of each column, where the model has maps.
    pub labels: Option<Labels>,
    /// The C parameters that carry it.
    pub buffers: Vec<Buffer>,
}

/// An integer `q` stands for `scale * (q - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Quantization {
    /// The size of one step.
    pub scale: f32,
    /// The integer that stands for zero.
    pub zero_point: i64,
}

/// The keys of a map.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Labels {
    /// Integer keys.
    Ints(Vec<i64>),
    /// Text keys.
    Strings(Vec<String>),
}

/// One C parameter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Buffer {
    /// What it holds.
    pub role: Role,
    /// Such as `f32` or `u8`.
    #[serde(rename = "type")]
    pub element_type: String,
    /// Its elements lie dense and row-major.
    pub shape: Vec<Extent>,
}

/// The part of a port that a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// The elements.
    Data,
    /// The bytes in each string.
    Lengths,
    /// A shape that depends on data, or that of each tensor in a sequence.
    Shape,
    /// The length of a sequence.
    Count,
    /// Whether an optional holds a value.
    Present,
}

/// A value that the arena keeps from one call to the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct State {
    /// That of the input or the variable, where it is one.
    pub name: String,
    /// Why it is kept.
    pub kind: StateKind,
    /// The output that a carried state is taken from.
    pub output: Option<String>,
    /// The axis along which a carried state grows, or a window slides.
    pub axis: Option<usize>,
    /// The positions that a window gains in each call.
    pub hop: Option<usize>,
    /// Such as `f32` or `i8`.
    #[serde(rename = "type")]
    pub element_type: String,
    /// At the bound, if it grows. A window that is streamed has no elements of its own.
    pub shape: Vec<Extent>,
    /// From the start of the arena.
    pub offset_bytes: u64,
}

/// Why a state is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum StateKind {
    /// An output that is the next call's input.
    Carried,
    /// How far a carried state has grown.
    Length,
    /// An input that slides.
    Window,
    /// A variable of the model.
    Variable,
    /// The earlier positions that a streamed layer still reads.
    Ring,
    /// Where the rings stand.
    Position,
}

/// A node of the model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Node {
    /// Such as `Conv`.
    pub operator: String,
    /// It may be empty.
    pub name: String,
}

/// A layer that each call computes on the whole window.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WholeLayer {
    /// The nodes that it computes.
    pub nodes: Vec<Node>,
    /// `None` if it only follows another such layer.
    pub cause: Option<String>,
}

/// What was left out of the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Removed {
    /// Dead or unread channels.
    pub channels: usize,
    /// Subnormal weights that became zeros.
    pub subnormal_weights: usize,
}

/// One call of the entry point.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Kernel {
    /// The C function. Kernels that do the same work on different data share one.
    pub function: String,
    /// How it is computed, for reading.
    pub schedule: String,
    /// The nodes that were fused into it.
    pub nodes: Vec<Node>,
    /// Its multiply-accumulates in one run at the greatest sizes, if they have a bound.
    pub macs: Option<u64>,
    /// The constants that it reads.
    pub weight_bytes: u64,
    /// Set where it has a real share of the work, and is slower than the target allows.
    pub miss: Option<Miss>,
}

/// Why a kernel lacks the target's vectors or dot instructions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Miss {
    /// The reason, for reading.
    pub cause: String,
    /// The kernel's share of a run, as the cost model estimates it.
    pub percent: u32,
}

/// A part of the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Allocation {
    /// From the start of the arena.
    pub offset_bytes: u64,
    /// Its size.
    pub bytes: u64,
    /// The first of [`Report::kernels`] during which it is in use.
    pub first_kernel: usize,
    /// The last of them.
    pub last_kernel: usize,
}
