//! Gives each constant its place: an array in the source, or a part of the weight file.

use super::header::section_macro;
use super::literal::{literal, stored_type};
use super::weight_file::{FILE_ALIGN, bytes_after_header};
use crate::Options;
use bytes::Bytes;
use kilnc_ir::{Tensor, Value};
use std::collections::HashMap;
use std::fmt::Write;

/// Smaller arrays stay in the source even when there is a weight file.
const SMALLEST_EXTERNAL_BYTES: usize = 256;

pub struct Weights {
    /// The C expression for each constant array.
    pub names: HashMap<Value, String>,
    pub definitions: String,
    /// The arrays that are in the source, with their names.
    pub embedded: Vec<(String, Tensor)>,
    /// What belongs in the data file, if there is one.
    pub data: String,
    /// The arrays of the weight file, if there is one, in parts of whole words.
    pub file: Option<Vec<Bytes>>,
    /// Their declarations.
    pub members: String,
    pub embedded_bytes: u64,
    pub external_bytes: u64,
}

/// Equal arrays are stored once. The `resident` arrays are read before any file is, and stay in the source.
pub fn lay_out(arrays: &[Value], resident: &[Value], options: &Options, aligned: &str) -> Weights {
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
        let belongs_in_file = if options.replaceable_weights {
            // A byte that holds fewer bits could have a value that its type rules out.
            tensor.is_replaceable() && tensor.elem().bits() >= 8 && !tensor.is_empty()
        } else {
            threshold > 0 && total > threshold && tensor.bytes().len() >= smallest
        };
        belongs_in_file && !resident.iter().any(|array| array.data() == Some(tensor))
    };
    // Replaceable weights have many short arrays, and a microcontroller little room for padding.
    let align =
        if options.replaceable_weights { options.target.align_bytes.max(8) as usize } else { FILE_ALIGN };
    let mut definitions = String::new();
    let mut members = String::new();
    let mut file = Vec::new();
    let mut embedded_bytes = 0;
    for (n, tensor) in distinct.iter().enumerate() {
        let kind = stored_type(tensor.elem());
        if is_external(tensor) {
            let padded = tensor.bytes().len().next_multiple_of(align);
            members += &format!("    {kind} w{n}[{}];\n", padded / tensor.elem().bytes());
            // Every part is whole words, so that the checksum can run over them in turn.
            let whole_blocks = tensor.bytes().len() / align * align;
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
    if members.is_empty() && !options.replaceable_weights {
        return Weights {
            names,
            definitions,
            embedded,
            data,
            file: None,
            members,
            embedded_bytes,
            external_bytes: 0,
        };
    }
    let external_bytes = bytes_after_header(file.iter().map(|part: &Bytes| part.len() as u64).sum());
    definitions += &format!(
        "/* The weight file, once {model}_load or {model}_attach has accepted it. */\n\
         static const struct kc_file {{\n    uint64_t header[{}];\n{members}}} *kc_weights;\n",
        FILE_ALIGN / 8
    );
    Weights { names, definitions, embedded, data, file: Some(file), members, embedded_bytes, external_bytes }
}

pub fn print_elements(text: &mut String, tensor: &Tensor, most: usize) {
    let per_line = if tensor.elem().bytes() >= 4 { 8 } else { 16 };
    for (n, element) in tensor.iter().take(most).enumerate() {
        let _ = write!(text, "{}{},", if n % per_line == 0 { "\n    " } else { " " }, literal(element));
    }
    *text += if tensor.len() > most { " ..." } else { "" };
    *text += if tensor.is_empty() { "0};\n" } else { "\n};\n" };
}
