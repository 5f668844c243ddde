//! What a file of replaceable weights must have been made for: a hash of all the code, and one of each kernel.
//!
//! The hash covers everything that the C computes with, and none of its names. So a file with that hash was written
//! together with code that does the same, and gives its own model's results.

use super::function::Call;
use super::weight_file::checksum;
use kilnc_ir::Value;

const HEADING: &str = "/* The structure, for `kilnc weights`:";
const KERNELS_PER_LINE: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Structure {
    pub target: String,
    pub hash: u64,
    /// They only serve to say where two structures part.
    pub kernels: Vec<u32>,
}

impl Structure {
    /// Finds that of each target in the source that they were printed in.
    pub fn read_all(source: &str) -> Option<Vec<Structure>> {
        source.split(HEADING).skip(1).map(Structure::read).collect()
    }

    fn read(rest: &str) -> Option<Structure> {
        let (comment, _) = rest.split_once("*/")?;
        let mut words = comment.split_whitespace().filter(|word| *word != "*");
        let target = words.next()?.to_owned();
        let hash = u64::from_str_radix(words.next()?, 16).ok()?;
        let kernels = words.map(|word| u32::from_str_radix(word, 16).ok()).collect::<Option<_>>()?;
        Some(Structure { target, hash, kernels })
    }

    pub(super) fn comment(&self) -> String {
        let mut text = format!("{HEADING} {} {:016x}", self.target, self.hash);
        for line in self.kernels.chunks(KERNELS_PER_LINE) {
            text += "\n *";
            text.extend(line.iter().map(|hash| format!(" {hash:08x}")));
        }
        text + " */\n"
    }
}

/// Takes in any bytes, and their number.
pub fn hashed(start: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.split_at(bytes.len() / 8 * 8);
    let mut ending = [0; 16];
    ending[..rest.len()].copy_from_slice(rest);
    ending[8..].copy_from_slice(&(bytes.len() as u64).to_le_bytes());
    checksum(checksum(start, words), &ending)
}

pub fn kernel_hash(call: &Call) -> u32 {
    let mut hash = call.text_hash;
    for data in call.arrays.iter().filter_map(Value::data) {
        hash = if data.is_replaceable() {
            hashed(hash, &(data.len() as u64).to_le_bytes())
        } else {
            hashed(hash, data.bytes())
        };
    }
    (hash >> 32) as u32
}
