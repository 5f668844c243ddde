//! The weight file, and the C that loads or attaches it.
//!
//! It starts with `KILNCWTS` and three little-endian `u64`s, and the arrays follow from byte 64 on. The first word is the
//! version, and the last the checksum of all that follows the words.
//!
//! - Version 1 belongs to one compilation. Its second word counts the bytes that follow the words. Each array starts and
//!   ends at a multiple of 64 bytes.
//! - Version 2 has replaceable weights. Its second word is the hash of the structure. Each array starts and ends at a
//!   multiple of the target's alignment, and of 8 bytes.

use crate::Options;
use bytes::Bytes;
use std::sync::OnceLock;

const FILE_MAGIC: &[u8; 8] = b"KILNCWTS";
const HEADER_BYTES: usize = 32;
/// Where the arrays start.
pub const FILE_ALIGN: usize = 64;
/// Weights from this size on may not link in the default code model, beside the program's own data.
const NEAR_BYTES: u64 = 1 << 30;
/// Weights from this size on are past what the translation buffers cover in small pages.
const LARGE_PAGES_FROM_BYTES: u64 = 16 << 20;
const CHECKSUM_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
const BEFORE_REPLACING: &str = "    /* A damaged file must not overwrite the weights that are in use. */
    if (is_whole && kc_weights == kc_loaded) is_whole = kc_has_checksum(file, kc_word(&header[24]));
    if (is_whole) (void)kc_memcpy((unsigned char *)kc_loaded, header, sizeof header);
";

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

/// The bytes that follow the header, for arrays of so many.
pub fn bytes_after_header(array_bytes: u64) -> u64 {
    array_bytes + (FILE_ALIGN - HEADER_BYTES) as u64
}

/// Gives the file and its loader. `seed` stands for the code, so that no other code accepts the file. Each of the
/// arrays' parts is whole words.
pub fn seal(arrays: &[Bytes], options: &Options, seed: u64, aligned: &str) -> (WeightFile, String) {
    let mut parts = vec![Bytes::from(vec![0; FILE_ALIGN - HEADER_BYTES])];
    parts.extend_from_slice(arrays);
    let bytes: u64 = parts.iter().map(|part| part.len() as u64).sum();
    let sum = parts.iter().fold(seed, |sum, part| checksum(sum, part));
    let words = if options.replaceable_weights { [2, seed, sum] } else { [1, bytes, sum] };
    let header = [&FILE_MAGIC[..], words.map(u64::to_le_bytes).as_flattened()].concat();
    let loader = loader(options, &header, [seed, sum], bytes).replace("@ALIGNED", aligned);
    parts.insert(0, header.into());
    (WeightFile { parts, whole: OnceLock::new() }, loader)
}

/// The same functions for a model without a file.
pub fn no_loader(model: &str) -> String {
    with_model(include_str!("no_loader.c"), model)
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
    // Code for replaceable weights takes any checksum that is right.
    let (known, take, file_checksum, before_reading) = match options.replaceable_weights {
        true => {
            (HEADER_BYTES - 8, include_str!("take_any.c"), include_str!("file_checksum.c"), BEFORE_REPLACING)
        }
        false => (HEADER_BYTES, include_str!("take_own.c"), "", ""),
    };
    let parts = [
        ("@TAKE\n", take.into()),
        ("@FILE_CHECKSUM\n", file_checksum.into()),
        ("@BEFORE_READING\n", before_reading.into()),
        ("@KNOWN", known.to_string()),
        ("@BUFFER\n", buffer.to_owned() + if has_large_pages { include_str!("large_pages.c") } else { "" }),
        ("@ADVISE", if has_large_pages { "kc_ask_for_large_pages();\n        " } else { "" }.into()),
        ("@HEADER", Vec::from_iter(header[..known].iter().map(u8::to_string)).join(", ")),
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
