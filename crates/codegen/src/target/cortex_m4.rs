//! The Cortex-M4, and the M7 and M33, which have its DSP extension: `smlad` on pairs of 16 bits.

use super::thumb::{self, CORTEX_M, Extra, MPS2, QEMU, assembly_with_extra};
use super::{Dialect, Dot, DotCost, Emulation, Form, InnerLoop, Target, TileRow, each};
use kilnc_ir::{DotTypes, Elem};

/// A word of weights takes two instructions.
const SMLAD: Dot = Dot {
    name: "smlad",
    types: DotTypes { weights: &[Elem::I8, Elem::I4], ..DotTypes::new(&[Elem::I8, Elem::U8], 4) },
    form: Form::Assembly { tile: [2, 2], columns_of_one_row: 4, inner_loop: smlad },
    cost: DotCost { per_sum: 2.0, per_row: 0.75, per_column: 2.5 },
};

pub const CORTEX_M4: Target = Target {
    name: "cortex-m4",
    float_registers: Some(27),
    has_fma: true,
    fuses_scalars: true,
    c: Dialect { scalars: bodies! { fma thumb::FMA; }, ..CORTEX_M.c },
    dots: &[SMLAD, Dot { types: DotTypes::new(&[Elem::I16], 4), ..SMLAD }],
    emulation: Some(Emulation { flags: "-mcpu=cortex-m4 -mfloat-abi=hard", board: Some(MPS2), ..QEMU }),
    ..CORTEX_M
};

/// A longer row is not worth the RAM of a widened copy.
const LONGEST_WIDENED_ROW: usize = 1024;
const ROTATIONS: [&str; 2] = ["", ", ror #8"];

/// Four elements of a row become two words: elements 0 and 2, then 1 and 3, as `sxtb16` splits the weights too.
/// The rows of a tile are interleaved, so that one `ldm` fetches a step.
fn smlad(shape: &TileRow) -> InnerLoop {
    let TileRow { rows, length, tile_count, operand, .. } = *shape;
    let sign = if operand.is_unsigned_int() { 'u' } else { 's' };
    if rows == 1 && operand.bytes() == 1 && (tile_count == 1 || length > LONGEST_WIDENED_ROW) {
        let fetch = format!("ldr r4, [r0], #4\n{sign}xtb16 r3, r4\n{sign}xtb16 r4, r4, ror #8\n");
        return InnerLoop {
            body: assembly_with_extra(&["x", "w", "sums"], |extra| tiles(shape, extra, Some(&fetch))),
            scratch_words: 0,
        };
    }
    let widen = |row: usize| {
        let half = |n: usize| match (2 * row + n, operand.bytes()) {
            (at, 1) => format!(
                "    __asm__(\"{sign}xtb16 %0, %1{}\" : \"=r\"(to[{at}]) : \"r\"(word[0]));\n",
                ROTATIONS[n]
            ),
            (at, _) => {
                let instruction = ["pkhbt %0, %1, %2, lsl #16", "pkhtb %0, %2, %1, asr #16"][n];
                format!(
                    "    __asm__(\"{instruction}\" : \"=r\"(to[{at}]) : \"r\"(word[0]), \"r\"(word[1]));\n"
                )
            }
        };
        let load = |n: usize| {
            format!("    (void)kc_memcpy(&word[{n}], from + {}, 4);\n", row * shape.row_bytes() + 4 * n)
        };
        each(operand.bytes(), load) + &each(2, half)
    };
    let body = format!(
        "uint32_t word[{}], *to = scratch;\nfor (const char *from = (const char *)x; to != scratch + {}; from += {}, to += {}) {{\n{}}}\n{}",
        operand.bytes(),
        rows * length / 2,
        4 * operand.bytes(),
        2 * rows,
        each(rows, widen),
        assembly_with_extra(&["scratch", "w", "sums"], |extra| tiles(shape, extra, None)),
    );
    InnerLoop { body, scratch_words: rows * length / 2 }
}

/// Without `fetch`, the operands are widened already. Nibbles count as the high halves of bytes, and so 16 times.
fn tiles(shape: &TileRow, extra: Extra, fetch: Option<&str>) -> String {
    const LOADED: [&str; 6] = ["r3", "r4", "r5", "r6", "r7", "r8"];
    let TileRow { rows, columns, .. } = *shape;
    let steps = shape.length / 4;
    let halves = &LOADED[..2 * rows];
    let weights = &LOADED[2 * rows..][..columns];
    let sums = &["r10", "r11", "r12", "lr"][..rows * columns];
    let fetch = fetch.map_or(format!("ldm r0!, {{{}}}\n", halves.join(", ")), String::from);
    let widened = extra.register();
    let step = |number: usize| {
        let is_low = shape.has_nibbles() && number.is_multiple_of(2);
        let unpack = |w: &str| match (shape.has_nibbles(), is_low) {
            (false, _) => String::new(),
            (true, false) => format!("and {w}, {w}, #0xF0F0F0F0\n"),
            (true, true) => format!("lsl {w}, {w}, #4\nand {w}, {w}, #0xF0F0F0F0\n"),
        };
        let products = |column: usize, half: usize| {
            let product = |row: usize| match (sums[row * columns + column], halves[2 * row + half]) {
                (sum, operand) if number == 0 && half == 0 => format!("smuad {sum}, {operand}, {widened}\n"),
                (sum, operand) => format!("smlad {sum}, {operand}, {widened}, {sum}\n"),
            };
            format!("sxtb16 {widened}, {}{}\n{}", weights[column], ROTATIONS[half], each(rows, product))
        };
        format!("{fetch}ldm r1{}, {{{}}}\n", if is_low { "" } else { "!" }, weights.join(", "))
            + &each(columns, |column| unpack(weights[column]) + &products(column, 0) + &products(column, 1))
    };
    let finish = match shape.has_nibbles() {
        true => {
            each(steps % 2, |_| format!("adds r1, #{}\n", 4 * columns))
                + &each(sums.len(), |n| format!("asr {0}, {0}, #4\n", sums[n]))
        }
        false => String::new(),
    };
    thumb::tiles(shape, extra, steps, sums, step, &finish)
}
