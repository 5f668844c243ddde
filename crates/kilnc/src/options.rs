//! What a user can choose about a compilation.

use crate::Target;
use kilnc_ir::Error;
use kilnc_pipeline::IdleWeights;
use kilnc_pipeline::Requantization;
use kilnc_pipeline::state::Stream;

/// Options for [`compile`](crate::compile). Each method is the command-line flag of its name.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options(pub(crate) kilnc_pipeline::Options);

impl Options {
    /// Portable C whose symbols start with `model`.
    pub fn new() -> Options {
        Options::default()
    }

    /// The processor to write for.
    pub fn target(mut self, target: Target) -> Options {
        self.0.back.target = kilnc_codegen::Target::of(target);
        self.0.further_targets.clear();
        self
    }

    /// The processor to write for, by any name that `--target` takes, such as `x86-64-v4+vnni`, or a list of them.
    pub fn target_named(mut self, name: &str) -> Result<Options, Error> {
        self.0.set_target(name)?;
        Ok(self)
    }

    /// The processor to write for, by Rust's name of a platform. A build script finds that in the variable `TARGET`.
    /// A platform with no target of its own gets [`Target::Portable`].
    pub fn target_for_triple(self, triple: &str) -> Options {
        let (processor, system) = triple.split_once('-').unwrap_or((triple, ""));
        // These forbid vectors, or have a C compiler that the targets with vectors are not tested with.
        let is_plain = ["none", "uefi", "softfloat", "msvc"].iter().any(|word| system.contains(word));
        self.target(match processor {
            "x86_64" if !is_plain => Target::X86_64,
            "aarch64" if !is_plain => Target::Aarch64,
            "thumbv7neon" if !is_plain => Target::Armv7Neon,
            "thumbv6m" | "thumbv8m.base" => Target::CortexM0,
            "thumbv7em" if system.ends_with("eabihf") => Target::CortexM4,
            "thumbv7m" | "thumbv7em" | "thumbv8m.main" => Target::CortexM3,
            "riscv32im" | "riscv32imc" | "riscv32imac" => Target::Rv32imc,
            _ => Target::Portable,
        })
    }

    /// The prefix of every symbol.
    pub fn model_name(mut self, name: impl Into<String>) -> Options {
        self.0.back.model_name = name.into();
        self
    }

    /// Compiles this signature of a `.tflite` file, in place of its main graph.
    pub fn signature(mut self, name: impl Into<String>) -> Options {
        self.0.part.signature = Some(name.into());
        self
    }

    /// Makes a value of the main graph an output. The model's own outputs, and what only they need, are dropped.
    pub fn cut_at(mut self, value: impl Into<String>) -> Options {
        self.0.part.cut_at.push(value.into());
        self
    }

    /// Pins an open dimension, given by its name or as `INPUT:AXIS`.
    pub fn input_dim(mut self, dim: impl Into<String>, size: u32) -> Options {
        self.0.front.input_dims.insert(dim.into(), size.into());
        self
    }

    /// Leaves a dimension open up to a size, which makes the arena's size fixed.
    pub fn max_dim(mut self, dim: impl Into<String>, size: u32) -> Options {
        self.0.front.max_dims.insert(dim.into(), size.into());
        self
    }

    /// Gives an input's open axis a size of its own, though other axes have its name.
    pub fn separate_dim(mut self, input: &str, axis: usize) -> Options {
        self.0.front.separate_dims.insert(format!("{input}:{axis}"));
        self
    }

    /// The capacity of every size that depends on data and has no other bound.
    pub fn max_extent(mut self, size: u32) -> Options {
        self.0.front.max_extent = Some(size.into());
        self
    }

    /// The capacity of input sequences, and of those whose length has no other bound.
    pub fn max_sequence_length(mut self, length: u32) -> Options {
        self.0.front.max_sequence_length = length.into();
        self
    }

    /// The capacity of each string of an input.
    pub fn max_string_bytes(mut self, bytes: u32) -> Options {
        self.0.front.max_string_bytes = bytes.into();
        self
    }

    /// The shape of the tensors in an input sequence, such as `[<=100,4]`. Other text is an error.
    pub fn sequence_element_shape(mut self, input: impl Into<String>, shape: &str) -> Result<Options, Error> {
        self.0.set_sequence_element_shape(input.into(), shape)?;
        Ok(self)
    }

    /// The default for a `.tflite` file is its own. For ONNX it is fixed point on Cortex-M, and float elsewhere.
    pub fn requantize(mut self, requantization: Requantization) -> Options {
        self.0.set_requantization(requantization);
        self
    }

    /// Gives the quantised type to the inputs that the model quantises first, and the outputs that it dequantises last.
    pub fn quantized_io(mut self, enabled: bool) -> Options {
        self.0.front.quantized_io = enabled;
        self
    }

    /// Definitions for nodes outside the standard domains, each of which binds to the op of its name.
    pub fn ops(mut self, library: crate::ops::OpLibrary) -> Options {
        self.0.custom.library = library;
        self
    }

    /// The builders that make those ops' attributes. It has no flag.
    pub fn attribute_registry(mut self, registry: crate::ops::attr::Registry) -> Options {
        self.0.custom.registry = registry;
        self
    }

    /// The system libraries that ImageDecoder calls, such as `libjpeg-turbo,libpng`, or `none`.
    pub fn image_decoder_libs(mut self, names: &str) -> Result<Options, Error> {
        self.0.back.image_libraries = Some(kilnc_pipeline::image_libraries(names)?);
        Ok(self)
    }

    /// Uses the schedules that `kilnc tune` wrote to this file, for the kernels that they match.
    pub fn schedules(mut self, path: impl AsRef<std::path::Path>) -> Result<Options, Error> {
        self.0.read_schedules(path.as_ref())?;
        Ok(self)
    }

    /// Spreads large kernels over this many threads. The C must then be built with OpenMP.
    pub fn threads(mut self, threads: usize) -> Options {
        self.0.back.threads = threads.max(1);
        self
    }

    /// Whether 3x3 convolutions may use Winograd's algorithm, which is faster but rounds differently. They may
    /// by default.
    pub fn winograd(mut self, is_allowed: bool) -> Options {
        self.0.avoids_winograd = !is_allowed;
        self
    }

    /// Keeps subnormal weights, and products with float weights that are zero. By default they are left out where no
    /// input can show it.
    pub fn exact_weights(self, enabled: bool) -> Options {
        self.choose_idle_weights(IdleWeights::Keep, enabled)
    }

    /// Leaves out every subnormal weight and every idle float channel. That changes results that are tiny, and those
    /// of inputs that are huge, infinite or NaN. Of this and [`Options::exact_weights`], the last one enabled holds.
    pub fn inexact_weights(self, enabled: bool) -> Options {
        self.choose_idle_weights(IdleWeights::DropAll, enabled)
    }

    fn choose_idle_weights(mut self, choice: IdleWeights, enabled: bool) -> Options {
        if enabled {
            self.0.idle_weights = choice;
        } else if self.0.idle_weights == choice {
            self.0.idle_weights = IdleWeights::default();
        }
        self
    }

    /// Fits the arena and the stack in this many bytes, by running layers a few rows at a time if need be.
    pub fn ram_budget(mut self, bytes: u64) -> Options {
        self.0.ram_budget = Some(bytes);
        self
    }

    /// Fits the constants in this many bytes, by keeping weights of few distinct values packed if need be. The code
    /// comes on top.
    pub fn flash_budget(mut self, bytes: u64) -> Options {
        self.0.flash_budget = Some(bytes);
        self
    }

    /// Cuts long kernels, so that the hook is called at least once in so many multiply-accumulates.
    pub fn hook_every(mut self, macs: u32) -> Options {
        self.0.back.hook_every = Some(macs.max(1));
        self
    }

    /// Gives the inputs and outputs places in the arena, so that their bytes serve other tensors too.
    pub fn io_in_arena(mut self, enabled: bool) -> Options {
        self.0.back.io_in_arena = enabled;
        self
    }

    /// Lets an output be written over an input of its type and size, such as a recurrent network's state.
    pub fn share_state(mut self, input: impl Into<String>, output: impl Into<String>) -> Options {
        self.0.state.shared.push((input.into(), output.into()));
        self
    }

    /// Computes only the last position of an output along an axis, as the logits of a prompt need.
    pub fn last(mut self, output: impl Into<String>, axis: usize) -> Options {
        self.0.state.last.push((output.into(), axis));
        self
    }

    /// Keeps an output in the arena, as the next call's input. Each `*` stands for the same text in both names.
    pub fn state(mut self, input: impl Into<String>, output: impl Into<String>) -> Options {
        self.0.state.carried.push((input.into(), output.into()));
        self
    }

    /// Makes an input take `hop` new positions along an axis. The outputs are the model's on the latest window.
    pub fn stream(mut self, input: impl Into<String>, axis: usize, hop: usize) -> Options {
        self.0.state.streams.push(Stream { input: input.into(), axis, hop });
        self
    }

    /// Fixes the elements of an input, in row-major order. It is then no parameter.
    pub fn input_value(
        mut self,
        input: impl Into<String>,
        values: impl IntoIterator<Item: ToString>,
    ) -> Options {
        self.0
            .front
            .input_values
            .insert(input.into(), values.into_iter().map(|value| value.to_string()).collect());
        self
    }

    /// Puts all that training can change in the weight file. Models of one structure then give the same C, which
    /// takes the file of any of them.
    pub fn replaceable_weights(mut self, enabled: bool) -> Options {
        self.0.set_replaceable_weights(enabled);
        self
    }

    /// Weights past this many bytes go to a file beside the C; 0 keeps them all in it. The default is
    /// 4 MiB, and 0 on Cortex-M.
    pub fn large_weight_threshold(mut self, bytes: u64) -> Options {
        self.0.back.large_weight_threshold = Some(bytes);
        self
    }
}
