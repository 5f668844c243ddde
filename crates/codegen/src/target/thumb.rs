//! What the Cortex-M targets share: their base, and the parts of their inner loops.
//!
//! A tile of integer products needs every register, and C compilers spill. So each inner loop is one block of
//! assembly, with its sizes built in.

use super::portable::{C99, PORTABLE};
use super::{Block, Dialect, Emulation, Target, each};

pub const MIB: u32 = 1 << 20;
/// Steps of a tile in one pass of its loop. More would save under 2% of the instructions, and cost flash.
pub const UNROLLED_STEPS: usize = 4;
/// The longest run that is copied or filled by straight code.
const LONGEST_UNROLLED_BYTES: usize = 64;

pub const CORTEX_M: Target = Target {
    registers: 8,
    pointer_bytes: Some(4),
    is_bare_metal: true,
    prefers_fixed_point: true,
    c: Dialect { is_gnu: true, prelude: PRELUDE, copy, fill, ..C99 },
    runs_here: || false,
    ..PORTABLE
};

pub const QEMU: Emulation = Emulation {
    compiler: "arm-none-eabi-gcc",
    compiler_packages: "gcc-arm-none-eabi and libnewlib-arm-none-eabi",
    flags: "",
    refused_flag: None,
    emulator: "qemu-system-arm",
    emulator_package: "qemu-system-arm",
    board: None,
};

const PRELUDE: &str = r#"/* Loops are unrolled and vectorised already. More of that would pass the stated bound on the stack. */
#if !defined(__clang__) && __GNUC__ >= 12 && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#pragma GCC optimize("O2", "no-tree-vectorize", "no-unroll-loops")
#endif
"#;

/// Runs the instructions with the operands in `r0` on. The block saves `saved` itself, as a compiler cannot give up
/// its frame pointer. A naked function would not do: the stack protector and `-finstrument-functions` put code into
/// those (tests/compilers/naked_function.c).
pub fn assembly(operands: &[&str], saved: &str, clobbered: &str, instructions: &str) -> String {
    let bound =
        |n: usize| format!("register uintptr_t r{n} __asm__(\"r{n}\") = (uintptr_t){};\n", operands[n]);
    let lines = format!(".syntax unified\npush {{{saved}}}\n{instructions}pop {{{saved}}}");
    format!(
        "{}__asm__ __volatile__({}\n    : {} : : {clobbered}\"r3\", \"r12\", \"cc\", \"memory\");",
        each(operands.len(), bound),
        lines.lines().map(|line| format!("\n    \"{line}\\n\"")).collect::<String>(),
        (0..operands.len()).map(|n| format!("\"+r\"(r{n})")).collect::<Vec<_>>().join(", "),
    )
}

/// `to = from + offset`, for any offset; `spare` may be overwritten.
pub fn offset(to: &str, from: &str, offset: i64, spare: &str) -> String {
    let (operation, size) = (if offset < 0 { "sub" } else { "add" }, offset.unsigned_abs());
    match size {
        0..4096 => format!("{operation}w {to}, {from}, #{size}\n"),
        _ => format!(
            "movw {spare}, #{}\nmovt {spare}, #{}\n{operation} {to}, {from}, {spare}\n",
            size & 0xFFFF,
            size >> 16
        ),
    }
}

/// Stores the accumulators, which are listed row by row, two at a time, and moves `base` on to the next group.
pub fn store_sums(accumulators: &[&str], base: &str, &Block { columns, groups, .. }: &Block) -> String {
    let store = |pair: usize| {
        let registers = accumulators[2 * pair..][..2].join(", ");
        match 2 * pair / columns * columns * groups + 2 * pair % columns {
            0 => format!("strd {registers}, [{base}], #{}\n", 4 * columns),
            at => format!("strd {registers}, [{base}, #{}]\n", 4 * at),
        }
    };
    (0..accumulators.len() / 2).rev().map(store).collect()
}

/// Statements that cover `bytes` with pieces of `size`. The last piece overlaps the one before it.
pub fn covering(bytes: usize, size: usize, piece: impl Fn(String) -> String) -> String {
    let last =
        if !bytes.is_multiple_of(size) { piece((bytes - size).to_string()) + "\n" } else { String::new() };
    let whole = match bytes <= LONGEST_UNROLLED_BYTES {
        true => each(bytes / size, |n| piece((n * size).to_string()) + "\n"),
        false => {
            format!("for (int32_t at = 0; at + {size} <= {bytes}; at += {size}) {}\n", piece("at".into()))
        }
    };
    whole + &last
}

/// The library's `memcpy` is slow to start, and compilers call it where they do not know the alignment.
pub fn copy(bytes: usize) -> Option<String> {
    let size = if bytes >= 4 { 4 } else { bytes.min(2) };
    let piece = |at| format!("memcpy((int8_t *)to + {at}, (const int8_t *)from + {at}, {size});");
    (bytes <= 4 * LONGEST_UNROLLED_BYTES).then(|| covering(bytes, size, piece))
}

pub fn fill(bytes: usize) -> Option<String> {
    let size = if bytes >= 4 { 4 } else { bytes.min(2) };
    let pieces = || covering(bytes, size, |at| format!("memcpy((int8_t *)to + {at}, &word, {size});"));
    (bytes <= 4 * LONGEST_UNROLLED_BYTES)
        .then(|| format!("uint32_t word = byte * 0x01010101u;\n{}", pieces()))
}
