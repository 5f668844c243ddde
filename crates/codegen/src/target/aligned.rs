//! Copies and fills for cores on which a word must be aligned, and whose C libraries go byte by byte.

use super::each;

/// The longest run that is handled in line.
const LONGEST_BYTES: usize = 256;
const UNROLLED_WORDS: usize = 16;

fn in_words(bytes: usize, addresses: &str, word: &str, otherwise: &str) -> Option<String> {
    let piece = |at: String| format!("    ((word *)to)[{at}] = {};\n", word.replace('#', &at));
    let words = match bytes / 4 {
        count @ ..=UNROLLED_WORDS => each(count, |n| piece(n.to_string())),
        count => format!("    for (int n = 0; n < {count}; n++)\n    {}", piece("n".into())),
    };
    let aligned = || {
        format!(
            "typedef uint32_t __attribute__((may_alias)) word;\nif (({addresses}) % 4 == 0) {{\n{words}}} else {otherwise};"
        )
    };
    (bytes.is_multiple_of(4) && bytes <= LONGEST_BYTES).then(aligned)
}

fn in_bytes(bytes: usize, byte: &str) -> Option<String> {
    (bytes <= UNROLLED_WORDS)
        .then(|| each(bytes, |n| format!("((uint8_t *)to)[{n}] = {};\n", byte.replace('#', &n.to_string()))))
}

pub fn copy(bytes: usize) -> Option<String> {
    in_words(
        bytes,
        "(uintptr_t)to | (uintptr_t)from",
        "((const word *)from)[#]",
        &format!("(void)kc_memcpy(to, from, {bytes})"),
    )
    .or_else(|| in_bytes(bytes, "((const uint8_t *)from)[#]"))
}

pub fn fill(bytes: usize) -> Option<String> {
    in_words(bytes, "(uintptr_t)to", "byte * 0x01010101u", &format!("(void)kc_memset(to, byte, {bytes})"))
        .or_else(|| in_bytes(bytes, "byte"))
}
