//! The Cortex-M4, and the M7 and M33, which have its DSP extension: `smlad` on pairs of 16 bits.

use super::thumb::{CORTEX_M, MIB, QEMU, UNROLLED_STEPS, assembly, store_sums};
use super::{Block, Board, Dot, Emulation, Form, InnerLoop, Target, each};
use kilnc_ir::{DotTypes, Elem};

pub const CORTEX_M4: Target = Target {
    name: "cortex-m4",
    // A word of bytes takes two instructions.
    dots: &[Dot {
        name: "smlad",
        types: DotTypes::new(&[Elem::I8, Elem::U8], 4),
        form: Form::Scalar { tiles: [[1, 4], [2, 2]], inner_loop: Some(smlad) },
    }],
    emulation: Some(Emulation {
        flags: "-mcpu=cortex-m4 -mfloat-abi=hard",
        board: Some(Board {
            model: "mps2-an386",
            flash: (0x400, 4 * MIB - 0x400),
            ram: (0x2100_0000, 16 * MIB),
        }),
        ..QEMU
    }),
    ..CORTEX_M
};

/// Each word of a row becomes two: bytes 0 and 2, then bytes 1 and 3, as `sxtb16` splits the weights too.
/// The rows of a tile are interleaved, so that one `ldm` fetches a step.
fn smlad(block: &Block) -> InnerLoop {
    let Block { rows, length, row_stride, .. } = *block;
    let sign = if block.operand.is_unsigned_int() { 'u' } else { 's' };
    let widen = |row: usize| {
        let half = |n: usize| {
            let (rotation, at) = (["", ", ror #8"][n], 2 * row + n);
            format!("    __asm__(\"{sign}xtb16 %0, %1{rotation}\" : \"=r\"(to[{at}]) : \"r\"(word));\n")
        };
        format!("    memcpy(&word, from + {}, sizeof word);\n{}", row * row_stride, each(2, half))
    };
    let body = format!(
        "uint32_t word, *to = scratch;\nfor (const char *from = (const char *)x; to != scratch + {}; from += 4, to += {}) {{\n{}}}\n{}",
        rows * length / 2,
        2 * rows,
        each(rows, widen),
        assembly(&["scratch", "w", "sums"], "r4-r11, lr", "", &tiles(block)),
    );
    InnerLoop { body, scratch_words: rows * length / 2 }
}

fn tiles(block: &Block) -> String {
    const LOADED: [&str; 6] = ["r3", "r4", "r5", "r6", "r7", "r8"];
    let (Block { rows, columns, groups, .. }, steps) = (*block, block.length / 4);
    let (halves, weights) = (&LOADED[..2 * rows], &LOADED[2 * rows..][..columns]);
    let sums = &["r10", "r11", "r12", "lr"][..rows * columns];
    let step = |is_first: bool| {
        let products = |column: usize, half: usize| {
            let product = |row: usize| match (sums[row * columns + column], halves[2 * row + half]) {
                (sum, operand) if is_first && half == 0 => format!("smuad {sum}, {operand}, r9\n"),
                (sum, operand) => format!("smlad {sum}, {operand}, r9, {sum}\n"),
            };
            format!("sxtb16 r9, {}{}\n{}", weights[column], ["", ", ror #8"][half], each(rows, product))
        };
        format!("ldm r0!, {{{}}}\nldm r1!, {{{}}}\n", halves.join(", "), weights.join(", "))
            + &each(columns, |column| products(column, 0) + &products(column, 1))
    };
    let passes = if steps > 2 * UNROLLED_STEPS { steps / UNROLLED_STEPS } else { 0 };
    let straight = steps - passes * UNROLLED_STEPS;
    let start = if straight > 0 {
        each(straight, |n| step(n == 0))
    } else {
        each(sums.len(), |n| format!("mov {}, #0\n", sums[n]))
    };
    let repeated = match passes {
        0 => String::new(),
        _ => {
            format!("movw r2, #{passes}\n2:\n{}subs r2, #1\nbne 2b\n", each(UNROLLED_STEPS, |_| step(false)))
        }
    };
    // The start of the rows, the sums and the groups that are left wait on the stack.
    format!(
        "movs r3, #{groups}\npush {{r0, r2, r3}}\n1:\n{start}{repeated}ldm sp, {{r0, r2, r3}}\n{}subs r3, #1\nstrd r2, r3, [sp, #4]\nbne 1b\nadd sp, #12\n",
        store_sums(sums, "r2", block)
    )
}
