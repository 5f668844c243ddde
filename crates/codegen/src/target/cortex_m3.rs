//! The Cortex-M3: Thumb-2 with `mla`, and no floats.

use super::costs::IN_ORDER;
use super::thumb::{self, CORTEX_M, Extra, MPS2, QEMU, assembly_with_extra, load_suffix, offset};
use super::{
    Costs, Dialect, Dot, DotCost, Emulation, Form, InnerLoop, Target, TileRow, Timing, aligned, each,
};
use kilnc_ir::{DotTypes, Elem};

/// What a multiplier of whole words takes.
pub const ANY_NARROW: DotTypes = DotTypes {
    weights: &[Elem::I8, Elem::I4],
    ..DotTypes::new(&[Elem::I8, Elem::U8, Elem::I16, Elem::U16], 1)
};

/// `mla` takes two cycles, and a taken branch three.
const COSTS: Costs = Costs { integer_product: 2.0, step: 5.0, guard: 7.0, tile: 14.0, ..IN_ORDER };

pub const CORTEX_M3: Target = Target {
    name: "cortex-m3",
    condition: super::condition::THUMB_2,
    costs: &COSTS,
    timing: Some(Timing::M3),
    dots: &[Dot {
        name: "mla",
        types: ANY_NARROW,
        form: Form::Assembly { tile: [2, 4], columns_of_one_row: &[8], inner_loop: mla },
        cost: DotCost { per_sum: 2.0, per_row: 1.0, per_column: 2.0 },
    }],
    c: Dialect {
        scalars: bodies! {
            saturate_i8 thumb::SATURATE_I8;
            saturate_u8 thumb::SATURATE_U8;
            saturate_i16 thumb::SATURATE_I16;
        },
        copy: aligned::copy,
        fill: aligned::fill,
        ..CORTEX_M.c
    },
    emulation: Some(Emulation { flags: "-mcpu=cortex-m3", board: Some(MPS2), ..QEMU }),
    ..CORTEX_M
};

fn mla(shape: &TileRow) -> InnerLoop {
    let body = assembly_with_extra(&["x", "w", "sums"], |extra| tiles(shape, extra));
    InnerLoop { body, scratch_words: 0 }
}

fn tiles(shape: &TileRow, extra: Extra) -> String {
    let TileRow { rows, columns, length, operand, .. } = *shape;
    let suffix = load_suffix(operand);
    let sums = &["r6", "r7", "r8", extra.register(), "r10", "r11", "r12", "lr"][..rows * columns];
    let second_row = match shape.row_bytes() {
        _ if rows == 1 => String::new(),
        near @ ..4096 => format!("ldr{suffix} r4, [r0, #{near}]\n"),
        far => offset("r4", "r0", far as i64, "r4") + &format!("ldr{suffix} r4, [r4]\n"),
    };
    let step = |number: usize| {
        let weight = |column: usize| match (shape.has_nibbles(), number % 2) {
            (false, _) => "ldrsb r5, [r1], #1\n".into(),
            (true, 0) => format!("ldrb r5, [r1, #{column}]\nsbfx r5, r5, #0, #4\n"),
            (true, _) => "ldrsb r5, [r1], #1\nasrs r5, #4\n".into(),
        };
        let product = |row: usize, column: usize| match sums[row * columns + column] {
            sum if number == 0 => format!("mul {sum}, r{}, r5\n", 3 + row),
            sum => format!("mla {sum}, r{}, r5, {sum}\n", 3 + row),
        };
        format!("{second_row}ldr{suffix} r3, [r0], #{}\n", operand.bytes())
            + &each(columns, |column| weight(column) + &each(rows, |row| product(row, column)))
    };
    let finish =
        if shape.has_nibbles() && length % 2 == 1 { format!("adds r1, #{columns}\n") } else { String::new() };
    thumb::tiles(shape, extra, length, sums, step, &finish)
}
