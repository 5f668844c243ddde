//! Constants: as arrays in the source, or in a weight file with the C that loads or attaches it.
//!
//! Version 1 of the file is a header of 32 bytes and then the arrays, each of which starts and ends at a multiple of
//! 64 bytes. The header is `KILNCWTS`, then the version, the bytes that follow and their checksum, as little-endian `u64`s.

use super::header::section_macro;
use super::literal::{literal, stored_type};
use crate::Options;
use bytes::Bytes;
use kilnc_ir::{Tensor, Value};
use std::collections::HashMap;
use std::fmt::Write;
use std::sync::OnceLock;

const FILE_MAGIC: &[u8; 8] = b"KILNCWTS";
const FILE_VERSION: u64 = 1;
const HEADER_BYTES: usize = 32;
const FILE_ALIGN: usize = 64;
/// Smaller arrays stay in the source even when there is a weight file.
const SMALLEST_EXTERNAL_BYTES: usize = 256;
/// Weights from this size on may not link in the default code model, beside the program's own data.
const NEAR_BYTES: u64 = 1 << 30;
/// Weights from this size on are past what the translation buffers cover in small pages.
const LARGE_PAGES_FROM_BYTES: u64 = 16 << 20;
const CHECKSUM_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

/// The contents of `NAME.bin`, in parts that share the arrays' bytes, so that it can be written without a copy.
pub struct WeightFile {
    parts: Vec<Bytes>,
    whole: OnceLock<Vec<u8>>,
}

impl WeightFile {
    pub fn parts(&self) -> Vec<&[u8]> {
        self.parts.iter().map(|part| &part[..]).collect()
    }

    pub fn whole(&self) -> &[u8] {
        self.whole.get_or_init(|| self.parts.concat())
    }
}

pub struct Weights {
    /// The C expression for each constant array.
    pub names: HashMap<Value, String>,
    pub definitions: String,
    /// The arrays that are in the source, with their names.
    pub embedded: Vec<(String, Tensor)>,
    /// What belongs in the data file, if there is one.
    pub data: String,
    pub loader: String,
    pub file: Option<WeightFile>,
    pub embedded_bytes: u64,
    pub external_bytes: u64,
}

/// Equal arrays are stored once. `seed` stands for the code, so that no other compilation accepts the file. The
/// `resident` arrays are read before any file is, and stay in the source.
pub fn lay_out(arrays: &[Value], resident: &[Value], options: &Options, seed: u64, aligned: &str) -> Weights {
    let model = &options.model_name;
    let threshold = options.weight_threshold();
    let mut data = String::new();
    // Arrays in a file of their own are global, and so carry the model's name.
    let prefix = if options.data_file { format!("{model}_") } else { "kc_".into() };
    let mut numbers: HashMap<&Tensor, usize> = HashMap::new();
    let mut distinct: Vec<&Tensor> = Vec::new();
    let mut number_of = HashMap::new();
    for (array, tensor) in arrays.iter().chain(resident).filter_map(|array| Some((array, array.data()?))) {
        number_of.entry(array).or_insert_with(|| {
            *numbers.entry(tensor).or_insert_with(|| {
                distinct.push(tensor);
                distinct.len() - 1
            })
        });
    }
    let total: u64 = distinct.iter().map(|tensor| tensor.bytes().len() as u64).sum();
    let smallest = SMALLEST_EXTERNAL_BYTES.min(threshold as usize).max(1);
    let is_external = |tensor: &Tensor| {
        threshold > 0
            && total > threshold
            && tensor.bytes().len() >= smallest
            && !resident.iter().any(|array| array.data() == Some(tensor))
    };
    let mut definitions = String::new();
    let mut members = String::new();
    let mut file = Vec::new();
    let mut embedded_bytes = 0;
    for (n, tensor) in distinct.iter().enumerate() {
        let kind = stored_type(tensor.elem());
        if is_external(tensor) {
            let padded = tensor.bytes().len().next_multiple_of(FILE_ALIGN);
            members += &format!("    {kind} w{n}[{}];\n", padded / tensor.elem().bytes());
            // Every part is whole words, so that the checksum can run over them in turn.
            let whole_blocks = tensor.bytes().len() / FILE_ALIGN * FILE_ALIGN;
            let mut rest = tensor.bytes()[whole_blocks..].to_vec();
            rest.resize(padded - whole_blocks, 0);
            file.extend([tensor.bytes().slice(..whole_blocks), rest.into()]);
        } else {
            embedded_bytes += tensor.bytes().len() as u64;
            let array = format!("{aligned}const {kind} {prefix}w{n}[{}]", tensor.len().max(1));
            let (text, storage) = if options.data_file {
                definitions += &format!("extern {array};\n");
                (&mut data, "")
            } else {
                (&mut definitions, "static ")
            };
            *text += &format!("{storage}{array} KC_WEIGHTS_SECTION = {{");
            print_elements(text, tensor, options.truncate_weights_after.unwrap_or(usize::MAX));
        }
    }
    if embedded_bytes > 0 || distinct.iter().any(|tensor| tensor.is_empty()) {
        if options.data_file { &mut data } else { &mut definitions }
            .insert_str(0, &section_macro(model, "WEIGHTS"));
    }
    let name = |(array, n): (&Value, usize)| {
        (array.clone(), format!("{}w{n}", if is_external(distinct[n]) { "kc_weights->" } else { &prefix }))
    };
    let names = number_of.into_iter().map(name).collect();
    let embedded = distinct.iter().enumerate().filter(|(_, tensor)| !is_external(tensor));
    let embedded = embedded.map(|(n, &tensor)| (format!("{prefix}w{n}"), tensor.clone())).collect();
    if members.is_empty() {
        let loader = with_model(include_str!("no_loader.c"), model);
        return Weights {
            names,
            definitions,
            embedded,
            data,
            loader,
            file: None,
            embedded_bytes,
            external_bytes: 0,
        };
    }
    file.insert(0, vec![0; FILE_ALIGN - HEADER_BYTES].into());
    let external_bytes: u64 = file.iter().map(|part| part.len() as u64).sum();
    let sum = file.iter().fold(seed, |sum, part| checksum(sum, part));
    let header =
        [*FILE_MAGIC, FILE_VERSION.to_le_bytes(), external_bytes.to_le_bytes(), sum.to_le_bytes()].concat();
    definitions += &format!(
        "/* The weight file, once {model}_load or {model}_attach has accepted it. */\n\
         static const struct kc_file {{\n    uint64_t header[{}];\n{members}}} *kc_weights;\n",
        FILE_ALIGN / 8
    );
    let loader = loader(options, &header, [seed, sum], external_bytes).replace("@ALIGNED", aligned);
    file.insert(0, header.into());
    let file = WeightFile { parts: file, whole: OnceLock::new() };
    Weights { names, definitions, embedded, data, loader, file: Some(file), embedded_bytes, external_bytes }
}

pub fn print_elements(text: &mut String, tensor: &Tensor, most: usize) {
    let per_line = if tensor.elem().bytes() >= 4 { 8 } else { 16 };
    for (n, element) in tensor.iter().take(most).enumerate() {
        let _ = write!(text, "{}{},", if n % per_line == 0 { "\n    " } else { " " }, literal(element));
    }
    *text += if tensor.len() > most { " ..." } else { "" };
    *text += if tensor.is_empty() { "0};\n" } else { "\n};\n" };
}

/// Covers whole 8-byte words.
pub fn checksum(seed: u64, bytes: &[u8]) -> u64 {
    let mix = |sum: u64, word: &[u8; 8]| {
        (sum.rotate_right(29) ^ u64::from_le_bytes(*word)).wrapping_mul(CHECKSUM_FACTOR)
    };
    bytes.as_chunks().0.iter().fold(seed, mix)
}

fn loader(options: &Options, header: &[u8], [seed, sum]: [u64; 2], bytes: u64) -> String {
    let has_large_pages = options.target.spends_memory && bytes >= LARGE_PAGES_FROM_BYTES;
    let buffer = match bytes < NEAR_BYTES {
        true => "static @ALIGNEDstruct kc_file kc_buffer;\n#define kc_loaded (&kc_buffer)\n",
        false => include_str!("far_buffer.c"),
    };
    let parts = [
        ("@BUFFER\n", buffer.to_owned() + if has_large_pages { include_str!("large_pages.c") } else { "" }),
        ("@ADVISE", if has_large_pages { "kc_ask_for_large_pages();\n        " } else { "" }.into()),
        ("@HEADER", Vec::from_iter(header.iter().map(u8::to_string)).join(", ")),
        ("@ALIGNMENT", options.target.align_bytes.to_string()),
        ("@SEED", format!("{seed:#x}")),
        ("@SUM", format!("{sum:#x}")),
        ("@FACTOR", format!("{CHECKSUM_FACTOR:#x}")),
    ];
    let text = with_model(include_str!("loader.c"), &options.model_name);
    parts.iter().fold(text, |text, (name, part)| text.replace(name, part))
}

fn with_model(text: &str, model: &str) -> String {
    text.replace("@model", model).replace("@MODEL", &model.to_uppercase())
}
