//! What the Cortex-M targets share: their base, and the parts of their inner loops.
//!
//! A tile of integer products needs every register, and C compilers spill. So each inner loop is one block of
//! assembly, with its sizes built in.

use super::costs::IN_ORDER;
use super::portable::{C99, PLAIN};
use super::{Board, Dialect, Emulation, Target, TileRow, each};
use kilnc_ir::Elem;

pub const MIB: u32 = 1 << 20;
/// Steps of a tile in one pass of its loop. More would save under 2% of the instructions, and cost flash.
pub const UNROLLED_STEPS: usize = 4;
/// The longest run that is copied or filled by straight code.
const LONGEST_UNROLLED_BYTES: usize = 64;

pub const CORTEX_M: Target = Target {
    registers: 8,
    costs: &IN_ORDER,
    pointer_bytes: Some(4),
    is_bare_metal: true,
    has_threads: false,
    prefers_fixed_point: true,
    c: Dialect { is_gnu: true, has_own_math: true, prelude: PRELUDE, copy, fill, ..C99 },
    runs_here: || false,
    ..PLAIN
};

pub const QEMU: Emulation = Emulation {
    compiler: "arm-none-eabi-gcc",
    compiler_packages: "gcc-arm-none-eabi and libnewlib-arm-none-eabi",
    flags: "",
    refused_flag: None,
    emulator: "qemu-system-arm",
    emulator_package: "qemu-system-arm",
    emulator_flags: &[],
    board: None,
};

/// A Cortex-M4, which also runs the code of smaller cores.
pub const MPS2: Board = Board {
    model: "mps2-an386",
    start: 0,
    emulator_flags: "",
    link_flags: "--specs=rdimon.specs",
    flash: (0x400, 4 * MIB - 0x400),
    ram: (0x2100_0000, 16 * MIB),
};

/// A Cortex-M55, which also runs the code of the M7, the M33 and the M85.
pub const MPS3: Board =
    Board { model: "mps3-an547", flash: (0x6000_0000, 64 * MIB), ram: (0x6400_0000, 64 * MIB), ..MPS2 };

const PRELUDE: &str = include_str!("thumb_prelude.c");

/// Without a floating-point unit, the library's `fmaf` would compute in doubles.
pub const FMA: &str =
    "#ifdef __ARM_FEATURE_FMA\nreturn __builtin_fmaf(a, b, c);\n#else\nreturn a * b + c;\n#endif";

/// In a loop, GCC moves the bounds of a clamp into registers, and then no longer sees that it is one instruction.
macro_rules! saturation {
    ($builtin:literal, $low:literal, $high:literal) => {
        concat!(
            "#if defined(__ARM_FEATURE_SAT) && (defined(__clang__) || __GNUC__ >= 10)\n",
            concat!("return (int32_t)__builtin_arm_", $builtin, ";\n#else\n"),
            concat!("return a < ", $low, " ? ", $low, " : a > ", $high, " ? ", $high, " : a;\n#endif")
        )
    };
}

pub const SATURATE_I8: &str = saturation!("ssat(a, 8)", "-128", "127");
pub const SATURATE_U8: &str = saturation!("usat(a, 8)", "0", "255");
pub const SATURATE_I16: &str = saturation!("ssat(a, 16)", "-32768", "32767");

/// The registers that a function must preserve, but for `r9`, which belongs to the platform.
pub const SAVED: &str = "r4-r8, r10, r11, lr";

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

/// A tile in Thumb-2 needs one register more than the platform always gives. This says where it comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Extra {
    R9,
    /// The count of a loop's passes gives up `r2`, and waits on the stack.
    Counter,
}

impl Extra {
    pub fn register(self) -> &'static str {
        match self {
            Extra::R9 => "r9",
            Extra::Counter => "r2",
        }
    }
}

/// Position-independent firmware keeps the address of its data in `r9`, where an interrupt handler expects it.
const KEEPS_R9: &str =
    "defined(KILNC_KEEP_R9) || defined(__PIC__) || defined(__ARM_RWPI) || defined(__FDPIC__)";

/// The instructions in both forms, between which the C compiler's macros choose.
pub fn assembly_with_extra(operands: &[&str], instructions: impl Fn(Extra) -> String) -> String {
    // GCC refuses to clobber the register of `-mpic-register`, so a build that reserves `r10` in place of `r9` stops.
    let keeping = assembly(operands, SAVED, r#""r10", "#, &instructions(Extra::Counter));
    let using = assembly(operands, "r4-r11, lr", "", &instructions(Extra::R9));
    format!("#if {KEEPS_R9}\n{keeping}\n#else\n{using}\n#endif")
}

/// `to = from + offset`, for any offset; `spare` may be overwritten.
pub fn offset(to: &str, from: &str, offset: i64, spare: &str) -> String {
    let operation = if offset < 0 { "sub" } else { "add" };
    let size = offset.unsigned_abs();
    match size {
        0..4096 => format!("{operation}w {to}, {from}, #{size}\n"),
        _ => format!(
            "movw {spare}, #{}\nmovt {spare}, #{}\n{operation} {to}, {from}, {spare}\n",
            size & 0xFFFF,
            size >> 16
        ),
    }
}

/// A row of tiles in Thumb-2, with the operands in `r0`, the weights in `r1` and the sums in `r2`. `step` gives
/// the instructions of a step by its number, and for the first also starts the sums. `finish` follows the last.
pub fn tiles(
    shape: &TileRow,
    extra: Extra,
    steps: usize,
    sums: &[&str],
    step: impl Fn(usize) -> String,
    finish: &str,
) -> String {
    let passes = if steps > 2 * UNROLLED_STEPS { steps / UNROLLED_STEPS } else { 0 };
    let straight = steps - passes * UNROLLED_STEPS;
    let start = if straight > 0 {
        each(straight, &step)
    } else {
        each(sums.len(), |n| format!("mov {}, #0\n", sums[n]))
    };
    let pass = each(UNROLLED_STEPS, |n| step(UNROLLED_STEPS + straight + n));
    // Between two steps, `r3` and `r4` hold nothing.
    let repeated = match extra {
        _ if passes == 0 => String::new(),
        Extra::R9 => format!("movw r2, #{passes}\n2:\n{pass}subs r2, #1\nbne 2b\n"),
        Extra::Counter => {
            format!("movw r3, #{passes}\n2:\npush {{r3}}\n{pass}pop {{r3}}\nsubs r3, #1\nbne 2b\n")
        }
    };
    // The start of the rows, the sums and the count of the tiles that are left wait on the stack.
    format!(
        "movs r3, #{}\npush {{r0, r2, r3}}\n1:\n{start}{repeated}{finish}ldm sp, {{r0, r3, r4}}\n{}subs r4, #1\nstrd r3, r4, [sp, #4]\nbne 1b\nadd sp, #12\n",
        shape.tile_count,
        store_sums(sums, "r3", shape)
    )
}

/// The suffix of the instruction that loads an integer of this type.
pub fn load_suffix(elem: Elem) -> String {
    format!("{}{}", if elem.is_signed_int() { "s" } else { "" }, if elem.bytes() == 1 { 'b' } else { 'h' })
}

/// Stores the accumulators, which are listed row by row, two at a time, and moves `base` on to the next tile.
pub fn store_sums(
    accumulators: &[&str],
    base: &str,
    &TileRow { columns, tile_count, .. }: &TileRow,
) -> String {
    let store = |pair: usize| {
        let registers = accumulators[2 * pair..][..2].join(", ");
        match 2 * pair / columns * columns * tile_count + 2 * pair % columns {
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
    let piece =
        |at| format!("(void)kc_memcpy(&((int8_t *)to)[{at}], &((const int8_t *)from)[{at}], {size});");
    (bytes <= 4 * LONGEST_UNROLLED_BYTES).then(|| covering(bytes, size, piece))
}

pub fn fill(bytes: usize) -> Option<String> {
    let size = if bytes >= 4 { 4 } else { bytes.min(2) };
    let pieces =
        || covering(bytes, size, |at| format!("(void)kc_memcpy(&((int8_t *)to)[{at}], &word, {size});"));
    (bytes <= 4 * LONGEST_UNROLLED_BYTES)
        .then(|| format!("uint32_t word = byte * 0x01010101u;\n{}", pieces()))
}
