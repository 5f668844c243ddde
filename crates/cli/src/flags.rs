//! The flags that several commands share, and the syntax of their values.

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use kilnc_codegen::{Overlap, Target};
use kilnc_host::cc::{Place, Toolchain};
use kilnc_ir::{Error, Result};
use kilnc_pipeline::IdleWeights;
use kilnc_pipeline::cleanup::Temporary;
use kilnc_pipeline::entries::Models;
use kilnc_pipeline::model::Model;
use kilnc_pipeline::state::Stream;
use kilnc_pipeline::{Options, Requantization};
use std::path::PathBuf;
use std::time::Duration;

/// One model, or several that become the entries of one C file.
#[derive(Args)]
pub struct ModelFiles {
    /// The ONNX or TFLite file, or the C array of a TFLite one
    #[arg(required_unless_present = "entry")]
    model: Option<PathBuf>,
    /// In place of MODEL: an entry point with this name for this file; may be repeated
    #[arg(long, value_name = "NAME=FILE", value_parser = entry)]
    entry: Vec<(String, PathBuf)>,
    /// The folder that the paths of the models and their test data start from
    #[arg(long, short = 'B', value_name = "DIR")]
    model_base_dir: Option<PathBuf>,
}

impl ModelFiles {
    pub fn resolve(&self, path: &std::path::Path) -> PathBuf {
        self.model_base_dir.clone().unwrap_or_default().join(path)
    }

    /// The file that test data and a tolerance lie beside.
    pub fn first_path(&self) -> PathBuf {
        let first_entry = self.entry.first().map(|(_, path)| path);
        self.resolve(self.model.as_ref().or(first_entry).expect("the command line has one of the two"))
    }

    /// For a command that calls the entries.
    pub fn load_to_run(&self, options: &mut Options) -> Result<Models> {
        let models = self.load(options)?;
        models.spell_out_state(options);
        Ok(models)
    }

    pub fn load(&self, options: &Options) -> Result<Models> {
        match &self.model {
            Some(path) if self.entry.is_empty() => {
                Ok(Models::of(Model::load(&self.resolve(path), &options.part)?, options))
            }
            Some(path) => Err(Error::new(format!(
                "--entry stands in place of a model, and '{}' is given too",
                path.display()
            ))
            .remedy("give each model with --entry, and any file to write with --output")),
            None => {
                let files =
                    Vec::from_iter(self.entry.iter().map(|(name, path)| (name.clone(), self.resolve(path))));
                Models::load(&files, options)
            }
        }
    }
}

/// How the model is compiled.
#[derive(Args)]
pub struct ModelFlags {
    /// The processor to write for, or a list for the C compiler's macros to choose from [default: portable; native for run, bench and tune]
    #[arg(long, value_parser = target(), value_delimiter = ',', num_args = 1, action = clap::ArgAction::Set)]
    pub target: Vec<&'static Target>,
    /// The prefix of every symbol [default: the stem of the C file]
    #[arg(long, value_name = "NAME", value_parser = model_name)]
    pub model_name: Option<String>,
    /// Compile only this signature of a .tflite file [default: an entry point for each]
    #[arg(long, value_name = "NAME")]
    signature: Option<String>,
    /// Make this value an output, and drop what only follows it; may be repeated
    #[arg(long, value_name = "VALUE")]
    cut_at: Vec<String>,
    /// Pin an open dimension, given by its name or as INPUT:AXIS
    #[arg(long, value_name = "DIM=SIZE", value_parser = dim)]
    input_dim: Vec<(String, u32)>,
    /// Leave a dimension open up to a size, which fixes the size of the arena
    #[arg(long, value_name = "DIM=SIZE", value_parser = dim)]
    max_dim: Vec<(String, u32)>,
    /// Give this open axis a size of its own, though other axes have its name
    #[arg(long, value_name = "INPUT:AXIS")]
    separate_dim: Vec<String>,
    /// The capacity of every size that depends on data and has no other bound
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_extent: Option<u32>,
    /// The capacity of input sequences, and of those with no other bound [default: 32]
    #[arg(long, value_name = "LENGTH", value_parser = size)]
    max_sequence_length: Option<u32>,
    /// The capacity of each string of an input [default: 256]
    #[arg(long, value_name = "BYTES", value_parser = size)]
    max_string_bytes: Option<u32>,
    /// The shape of the tensors in an input sequence, as in boxes=[<=100,4]
    #[arg(long, value_name = "INPUT=SHAPE", value_parser = element_shape)]
    sequence_element_shape: Vec<(String, String)>,
    /// How quantised layers rescale their sums [default: tflite for such a file, else fixed on Cortex-M, else float]
    #[arg(long, value_name = "HOW", value_parser = requantization())]
    requantize: Option<Requantization>,
    /// Give the quantised type to inputs that are quantised first, and outputs that are dequantised last
    #[arg(long)]
    quantized_io: bool,
    /// Definitions for nodes outside the standard domains, in Python, the op language or LLVM's YAML
    #[arg(long, value_name = "FILE")]
    ops: Vec<PathBuf>,
    /// For ImageDecoder: any of libjpeg-turbo,libpng,libwebp,libtiff,openjpeg, or none. BMP and PNM need none
    #[arg(long, value_name = "LIST", value_parser = image_libraries)]
    image_decoder_libs: Option<String>,
    /// Weights past this size go to NAME.bin; 0 is never [default: 4M; 0 on Cortex-M]
    #[arg(long, value_name = "BYTES", value_parser = byte_count)]
    large_weight_threshold: Option<u64>,
    /// Put all that training can change in NAME.bin, so that the C takes the file of any model of this structure
    #[arg(long, conflicts_with_all = ["large_weight_threshold", "inexact_weights", "flash_budget"])]
    replaceable_weights: bool,
    /// Fit the arena and the stack in this, running layers a few rows at a time if need be
    #[arg(long, value_name = "BYTES", value_parser = byte_count)]
    ram_budget: Option<u64>,
    /// Fit the constants in this, keeping weights of few distinct values packed if need be; code comes on top
    #[arg(long, value_name = "BYTES", value_parser = byte_count)]
    flash_budget: Option<u64>,
    /// Give the inputs and outputs places in the arena, so that their bytes are reused
    #[arg(long)]
    io_in_arena: bool,
    /// Cut long kernels, so that the hook of -DNAME_HOOK is called at least once in so many multiply-accumulates
    #[arg(long, value_name = "MACS", value_parser = clap::value_parser!(u32).range(1..))]
    hook_every: Option<u32>,
    /// Keep OUTPUT in the arena as the next call's INPUT; each * stands for the same text on both sides
    #[arg(long, value_name = "INPUT=OUTPUT", value_parser = state)]
    state: Vec<(String, String)>,
    /// Pass only HOP new positions of a window that slides along AXIS, and compute only what they change
    #[arg(long, value_name = "INPUT:AXIS=HOP", value_parser = stream)]
    stream: Vec<Stream>,
    /// Compute only the last position of OUTPUT along AXIS, as the logits of a prompt need
    #[arg(long, value_name = "OUTPUT:AXIS", value_parser = last)]
    last: Vec<(String, usize)>,
    /// Fix the value of a small input, which is then no parameter
    #[arg(long, value_name = "NAME=V[,V...]", value_parser = input_value)]
    input_value: Vec<(String, String)>,
    /// Let this input and this output be one buffer, updated in place
    #[arg(long, value_name = "INPUT=OUTPUT", value_parser = state)]
    share_state: Vec<(String, String)>,
    /// Spread large kernels over this many threads, with OpenMP pragmas; build with -fopenmp
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: u16,
    /// Use the schedules that `kilnc tune` wrote to this file
    #[arg(long, value_name = "FILE")]
    pub schedules: Option<PathBuf>,
    /// Compute 3x3 convolutions directly: Winograd's algorithm is faster, but rounds differently
    #[arg(long)]
    no_winograd: bool,
    /// Keep subnormal weights, and products with float weights that are zero
    #[arg(long)]
    exact_weights: bool,
    /// Leave out every subnormal weight and idle float channel, which shows on huge, infinite or NaN inputs
    #[arg(long, conflicts_with = "exact_weights")]
    inexact_weights: bool,
    /// Print the IR to the standard error after this pass
    #[arg(long, value_name = "PASS", value_parser = pass())]
    dump_after: Vec<String>,
    /// Whether sums of float32 are taken in float32, or in float64, which is slower and more exact
    #[arg(long, value_name = "HOW", default_value = "simple", value_parser = ["simple", "fp64"])]
    fp32_accumulation_strategy: String,
    /// Whether sums of float16 are taken in float32, or in float16, which is slower and less exact
    #[arg(long, value_name = "HOW", default_value = "fp32", value_parser = ["simple", "fp32"])]
    fp16_accumulation_strategy: String,
    /// Qualify the buffers of the entry points with restrict
    #[arg(long, overrides_with = "no_restrict_arrays", conflicts_with_all = ["io_in_arena", "share_state"])]
    restrict_arrays: bool,
    /// Let outputs overlap inputs: they are computed in the arena, and copied out last
    #[arg(long, conflicts_with_all = ["io_in_arena", "share_state"])]
    no_restrict_arrays: bool,
}

impl ModelFlags {
    pub fn options(&self, default_target: &'static Target) -> Result<Options> {
        let mut options = self.options_without_schedules(default_target)?;
        if let Some(path) = &self.schedules {
            options.read_schedules(path)?;
        }
        Ok(options)
    }

    /// For a command that builds one program. Of a list, it takes the first target that this machine runs.
    pub fn options_for_one_target(&self) -> Result<Options> {
        let mut all = self.options(Target::native())?.for_each_target();
        let position = all.iter().position(|own| (own.back.target.runs_here)()).unwrap_or(0);
        if all.len() > 1 {
            crate::terminal::note(format!(
                "of the list of targets, this is {}",
                all[position].back.target.name
            ));
        }
        Ok(all.remove(position))
    }

    pub fn options_without_schedules(&self, default_target: &'static Target) -> Result<Options> {
        let mut options = Options::default();
        self.choose_interface(&mut options)?;
        self.choose_arithmetic(&mut options);
        options.set_targets(if self.target.is_empty() {
            std::slice::from_ref(&default_target)
        } else {
            &self.target
        })?;
        options.back.threads = self.threads.into();
        options.back.large_weight_threshold = self.large_weight_threshold;
        options.back.image_libraries =
            self.image_decoder_libs.as_deref().map(kilnc_pipeline::image_libraries).transpose()?;
        options.ram_budget = self.ram_budget;
        options.flash_budget = self.flash_budget;
        options.set_replaceable_weights(self.replaceable_weights);
        options.back.hook_every = self.hook_every;
        options.dump_after = self.dump_after.clone();
        for path in &self.ops {
            crate::op_files::add(&mut options.custom.library, path)?;
        }
        Ok(options)
    }

    /// The names, sizes, state and buffers of the entry points.
    fn choose_interface(&self, options: &mut Options) -> Result<()> {
        if let Some(name) = &self.model_name {
            options.back.model_name = name.clone();
        }
        options.part = kilnc_nn::Part { signature: self.signature.clone(), cut_at: self.cut_at.clone() };
        let sizes =
            |flag: &[(String, u32)]| flag.iter().map(|(dim, size)| (dim.clone(), u64::from(*size))).collect();
        options.front.input_dims = sizes(&self.input_dim);
        options.front.max_dims = sizes(&self.max_dim);
        options.front.separate_dims = self.separate_dim.iter().cloned().collect();
        options.front.max_extent = self.max_extent.map(u64::from);
        if let Some(length) = self.max_sequence_length {
            options.front.max_sequence_length = length.into();
        }
        if let Some(bytes) = self.max_string_bytes {
            options.front.max_string_bytes = bytes.into();
        }
        for (input, shape) in &self.sequence_element_shape {
            options.set_sequence_element_shape(input.clone(), shape)?;
        }
        for (input, values) in &self.input_value {
            options.front.input_values.insert(input.clone(), values.split(',').map(String::from).collect());
        }
        options.front.quantized_io = self.quantized_io;
        options.state.carried = self.state.clone();
        options.state.shared = self.share_state.clone();
        options.state.streams = self.stream.clone();
        options.state.last = self.last.clone();
        options.back.io_in_arena = self.io_in_arena;
        options.back.overlap = match (self.restrict_arrays, self.no_restrict_arrays) {
            (true, _) => Overlap::Restricted,
            (_, true) => Overlap::Allowed,
            _ => Overlap::Forbidden,
        };
        Ok(())
    }

    /// The choices that change how results are rounded.
    fn choose_arithmetic(&self, options: &mut Options) {
        if let Some(requantization) = self.requantize {
            options.set_requantization(requantization);
        }
        options.avoids_winograd = self.no_winograd;
        if self.exact_weights {
            options.idle_weights = IdleWeights::Keep;
        } else if self.inexact_weights {
            options.idle_weights = IdleWeights::DropAll;
        }
        options.wide_sums = self.fp32_accumulation_strategy == "fp64";
        options.front.rounds_every_half = self.fp16_accumulation_strategy == "simple";
    }
}

/// How the C is built and run.
#[derive(Args)]
#[command(next_help_heading = "Building the C")]
pub struct BuildFlags {
    /// The C compiler, with any flags [default: $CC, else cc]
    #[arg(long, value_name = "COMMAND")]
    cc: Option<String>,
    /// A C file, object or library that defines the `extern` functions of your ops
    #[arg(long, value_name = "FILE")]
    pub link: Vec<PathBuf>,
    /// Keep each built program in this folder, and reuse it while the C and the compiler's command stay the same
    #[arg(long, value_name = "DIR", hide = true)]
    build_cache: Option<PathBuf>,
    /// Stop the compiler, or what it built, after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Build in a new folder below this one, and leave the files there
    #[arg(long, value_name = "DIR", conflicts_with = "temp_dir_root")]
    temp_dir: Option<PathBuf>,
    /// Make the temporary folder in this one
    #[arg(long, value_name = "DIR")]
    temp_dir_root: Option<PathBuf>,
    /// Leave the temporary folder, and say where it is
    #[arg(long)]
    keep_temp_dir: bool,
}

impl BuildFlags {
    pub fn toolchain(&self, sanitize: bool) -> Result<Toolchain> {
        let created = |folder: &PathBuf| {
            let create = std::fs::create_dir_all(folder).and_then(|()| std::path::absolute(folder));
            create.map_err(|cause| Error::io("create", folder, cause))
        };
        // Always a new folder: the one given may hold files with the names of ours.
        let root = self.temp_dir.as_ref().or(self.temp_dir_root.as_ref()).map(created).transpose()?;
        let place = if self.temp_dir.is_some() || self.keep_temp_dir {
            let folder = Temporary::folder(root.as_deref())?.keep();
            crate::terminal::note(format!("the build is kept in {}", folder.display()));
            Place::Kept(folder)
        } else {
            Place::Temporary(root)
        };
        let found = |file: &PathBuf| {
            std::fs::File::open(file)
                .and_then(|_| std::path::absolute(file))
                .map_err(|cause| Error::io("read", file, cause))
        };
        Ok(Toolchain {
            link: self.link.iter().map(found).collect::<Result<_>>()?,
            cache: self.build_cache.as_ref().map(created).transpose()?,
            cc: self.cc.clone(),
            sanitize,
            timeout: Duration::from_secs(self.timeout.into()),
            place,
        })
    }
}

pub fn target() -> impl TypedValueParser<Value = &'static Target> {
    let names = Target::all().iter().map(|target| target.name).chain(["native"]);
    PossibleValuesParser::new(names).map(|name| Target::from_name(&name).unwrap_or(Target::portable()))
}

fn requantization() -> impl TypedValueParser<Value = Requantization> {
    let values = [
        PossibleValue::new("float").help("With floats, rounding halves to even"),
        PossibleValue::new("fixed").help("With integers only, rounding halves up"),
        PossibleValue::new("tflite").help("As TFLite Micro does, bit for bit"),
    ];
    PossibleValuesParser::new(values).map(|name| match name.as_str() {
        "float" => Requantization::Float,
        "fixed" => Requantization::Fixed,
        _ => Requantization::Tflite,
    })
}

fn pass() -> PossibleValuesParser {
    PossibleValuesParser::new(
        kilnc_opt::PASSES.iter().map(|pass| pass.name).chain([kilnc_pipeline::budget::PASS, "all"]),
    )
}

pub fn model_name(text: &str) -> Result<String> {
    kilnc_codegen::check_model_name(text).map(|()| text.into())
}

fn image_libraries(text: &str) -> Result<String> {
    kilnc_pipeline::image_libraries(text).map(|_| text.into())
}

fn size(text: &str) -> Result<u32, String> {
    let size = text.parse().ok().filter(|&size| size <= i32::MAX as u32);
    size.ok_or_else(|| "a size must be a whole number below 2^31".into())
}

fn dim(text: &str) -> Result<(String, u32), String> {
    let (name, value) = text.rsplit_once('=').ok_or("expected NAME=SIZE or INPUT:AXIS=SIZE")?;
    Ok((name.into(), size(value)?))
}

fn state(text: &str) -> Result<(String, String), String> {
    let (input, output) = text.split_once('=').ok_or("expected INPUT=OUTPUT")?;
    Ok((input.into(), output.into()))
}

fn stream(text: &str) -> Result<Stream, String> {
    let parse = || {
        let (place, hop) = text.rsplit_once('=')?;
        let (input, axis) = place.rsplit_once(':')?;
        Some(Stream { input: input.into(), axis: axis.parse().ok()?, hop: hop.parse().ok()? })
    };
    parse().ok_or("expected INPUT:AXIS=HOP, as in audio:1=160; axes count from 0".into())
}

fn entry(text: &str) -> Result<(String, PathBuf), String> {
    let (name, file) = text.split_once('=').ok_or("expected NAME=FILE, as in encode=encoder.onnx")?;
    Ok((name.into(), file.into()))
}

fn last(text: &str) -> Result<(String, usize), String> {
    let parse = || {
        let (output, axis) = text.rsplit_once(':')?;
        Some((output.into(), axis.parse().ok()?))
    };
    parse().ok_or("expected OUTPUT:AXIS, as in logits:1; axes count from 0".into())
}

fn input_value(text: &str) -> Result<(String, String), String> {
    let (input, values) = text.rsplit_once('=').ok_or("expected NAME=V or NAME=V,V, as in rate=16000")?;
    Ok((input.into(), values.into()))
}

fn element_shape(text: &str) -> Result<(String, String), String> {
    let mut splits = text.match_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
    let split = splits.find(|(_, shape)| kilnc_nn::ElementExtent::parse_shape(shape).is_some());
    split
        .map(|(input, shape)| (input.into(), shape.into()))
        .ok_or("expected INPUT=SHAPE, as in boxes=[<=100,4]".into())
}

fn byte_count(text: &str) -> Result<u64, String> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let shift = match text[digits.len()..].to_uppercase().trim_end_matches(['I', 'B']) {
        "" => 0,
        "K" => 10,
        "M" => 20,
        "G" => 30,
        _ => return Err("the unit must be K, M or G".into()),
    };
    let count = digits.parse::<u64>().ok().and_then(|count| count.checked_mul(1 << shift));
    count.ok_or_else(|| "expected a number of bytes, such as 65536 or 64K".into())
}

pub fn nonnegative(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or_else(|| "expected a number that is not negative".into())
}
