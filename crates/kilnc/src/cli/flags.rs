//! The flags that several commands share, and the syntax of their values.

use crate::error::Result;
use crate::host::cc::Toolchain;
use crate::options::Options;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kilnc_codegen::Target;
use std::time::Duration;

/// How the model is compiled.
#[derive(Args)]
pub struct ModelFlags {
    /// The processor to write for [default: portable; native for run and bench]
    #[arg(long, value_parser = target())]
    target: Option<Target>,
    /// The prefix of every symbol [default: the stem of the C file]
    #[arg(long, value_name = "NAME", value_parser = model_name)]
    pub model_name: Option<String>,
    /// Pin an open dimension, given by its name or as INPUT:AXIS
    #[arg(long, value_name = "DIM=SIZE", value_parser = dim)]
    input_dim: Vec<(String, u32)>,
    /// Leave a dimension open up to a size, which fixes the size of the arena
    #[arg(long, value_name = "DIM=SIZE", value_parser = dim)]
    max_dim: Vec<(String, u32)>,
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
    /// Definitions for nodes outside the standard domains, in the op language or LLVM's YAML
    #[arg(long, value_name = "FILE")]
    ops: Vec<std::path::PathBuf>,
    /// For ImageDecoder: any of libjpeg-turbo,libpng,libwebp,libtiff,openjpeg, or none. BMP and PNM need none
    #[arg(long, value_name = "LIST", value_parser = image_libraries)]
    image_decoder_libs: Option<String>,
    /// Weights past this size go to NAME.bin; 0 is never [default: 4M]
    #[arg(long, value_name = "BYTES", value_parser = byte_count)]
    large_weight_threshold: Option<u64>,
}

impl ModelFlags {
    pub fn options(&self, default_target: Target) -> Result<Options> {
        let mut options = Options::new();
        options.back.target = self.target.unwrap_or(default_target);
        options = self.model_name.iter().fold(options, Options::model_name);
        options = self.input_dim.iter().fold(options, |options, (dim, size)| options.input_dim(dim, *size));
        options = self.max_dim.iter().fold(options, |options, (dim, size)| options.max_dim(dim, *size));
        options = self.max_extent.into_iter().fold(options, Options::max_extent);
        options = self.max_sequence_length.into_iter().fold(options, Options::max_sequence_length);
        options = self.max_string_bytes.into_iter().fold(options, Options::max_string_bytes);
        options = self
            .image_decoder_libs
            .iter()
            .try_fold(options, |options, names| options.image_decoder_libs(names))?;
        self.ops.iter().try_for_each(|path| options.custom.library.add_file(path))?;
        for (input, shape) in &self.sequence_element_shape {
            options = options.sequence_element_shape(input, shape)?;
        }
        Ok(self.large_weight_threshold.into_iter().fold(options, Options::large_weight_threshold))
    }
}

/// How the C is built and run.
#[derive(Args)]
#[command(next_help_heading = "Building the C")]
pub struct BuildFlags {
    /// The C compiler, with any flags [default: $CC, else cc]
    #[arg(long, value_name = "COMMAND")]
    cc: Option<String>,
    /// Stop the compiler, or what it built, after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

impl BuildFlags {
    pub fn toolchain(&self, sanitize: bool) -> Toolchain {
        Toolchain { cc: self.cc.clone(), sanitize, timeout: Duration::from_secs(self.timeout.into()) }
    }
}

pub fn target() -> impl TypedValueParser<Value = Target> {
    let names = Target::ALL.map(Target::name).into_iter().chain(["native"]);
    PossibleValuesParser::new(names).map(|name| Target::from_name(&name).unwrap_or_default())
}

pub fn model_name(text: &str) -> Result<String, String> {
    match kilnc_codegen::is_valid_model_name(text) {
        true => Ok(text.into()),
        false => Err(format!("this cannot name a C function; try {}", kilnc_codegen::model_name_from(text))),
    }
}

fn image_libraries(text: &str) -> Result<String> {
    Options::new().image_decoder_libs(text).map(|_| text.into())
}

fn size(text: &str) -> Result<u32, String> {
    let size = text.parse().ok().filter(|&size| size <= i32::MAX as u32);
    size.ok_or_else(|| "a size must be a whole number below 2^31".into())
}

fn dim(text: &str) -> Result<(String, u32), String> {
    let (name, value) = text.rsplit_once('=').ok_or("expected NAME=SIZE or INPUT:AXIS=SIZE")?;
    Ok((name.into(), size(value)?))
}

fn element_shape(text: &str) -> Result<(String, String), String> {
    let mut splits = text.match_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
    let split = splits.find(|(_, shape)| kilnc_onnx::ElementExtent::parse_shape(shape).is_some());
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
