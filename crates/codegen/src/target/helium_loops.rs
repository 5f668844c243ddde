//! The inner loops of the Cortex-M55.

use super::thumb::{SAVED, UNROLLED_STEPS, assembly, offset, store_sums};
use super::{InnerLoop, TileRow, each};
use kilnc_ir::Elem;

const OPERANDS: &[&str] = &["x", "w", "sums"];
const VECTORS: &str = r#""q0", "q1", "q2", "q3", "#;

/// Uses `q0` to `q3` only, which a function need not preserve, unless more let the rows stay in registers.
pub fn vmladava(shape: &TileRow) -> InnerLoop {
    let TileRow { rows, columns, tile_count, .. } = *shape;
    let bits = shape.operand.bits();
    let stride = shape.row_bytes();
    let steps = shape.length * shape.operand.bytes() / 16;
    let pointers = &["r3", "r5", "r7"][..rows];
    let sums = &["r0", "r2", "r4", "r6", "r8", "r10"][..rows * columns];
    let is_held = rows * steps <= 7;
    let load = |register: usize, pointer: &str| format!("vldrb.8 q{register}, [{pointer}], #16\n");
    // Loads alternate with products, so that the two overlap on silicon.
    let step = |number: usize| {
        let product = |column: usize, row: usize| {
            let register = 1 + row + if is_held { number * rows } else { 0 };
            let fetch = if column == 0 && !is_held { load(register, pointers[row]) } else { String::new() };
            format!(
                "{fetch}vmladav{}.s{bits} {}, q{register}, q0\n",
                if number == 0 { "" } else { "a" },
                sums[row * columns + column]
            )
        };
        let weights = |column: usize| match (shape.has_nibbles(), number % 2) {
            (true, 0) => {
                format!("vldrb.8 q0, [r1, #{}]\nvshl.i8 q0, q0, #4\nvshr.s8 q0, q0, #4\n", 16 * column)
            }
            (true, _) => load(0, "r1") + "vshr.s8 q0, q0, #4\n",
            _ if bits == 16 => "vldrb.s16 q0, [r1], #8\n".into(),
            _ => load(0, "r1"),
        };
        each(columns, |column| weights(column) + &each(rows, |row| product(column, row)))
    };
    let passes = if steps > 2 * UNROLLED_STEPS { (steps - 1) / UNROLLED_STEPS } else { 0 };
    let straight = steps - passes * UNROLLED_STEPS;
    let mut body = each(straight, step);
    if passes > 0 {
        body += &format!(
            "movw lr, #{passes}\ndls lr, lr\n2:\n{}le lr, 2b\n",
            each(UNROLLED_STEPS, |n| step(straight + n))
        );
    }
    if shape.has_nibbles() && steps % 2 == 1 {
        body += &format!("adds r1, #{}\n", 16 * columns);
    }
    body += &store_sums(sums, "r12", shape);
    let mut start = format!("mov r12, r2\nmov r11, #{tile_count}\n")
        + &each(rows, |row| offset(pointers[row], "r0", (row * stride) as i64, "r4"));
    match is_held {
        true => {
            start += &each(steps, |number| each(rows, |row| load(1 + number * rows + row, pointers[row])))
        }
        false => body += &each(rows, |row| offset(pointers[row], pointers[row], -16 * steps as i64, "r4")),
    }
    let all_tiles = match passes {
        0 => format!("dls lr, r11\n1:\n{body}le lr, 1b\n"),
        _ => format!("1:\n{body}subs r11, r11, #1\nbne 1b\n"),
    };
    let [save, restore] = ["vpush {d8-d15}\n", "vpop {d8-d15}\n"]
        .map(|text| if is_held && rows * steps > 3 { text } else { "" });
    let instructions = format!("{save}{start}{all_tiles}{restore}");
    InnerLoop { body: assembly(OPERANDS, SAVED, VECTORS, &instructions), scratch_words: 0 }
}

/// Helium's widening loads reach only 127 bytes from one of eight registers, which starves compiled code.
/// Eight channels at a time as 16-bit lanes. The even and the odd ones are summed apart, and stored interleaved.
pub fn vmull(&TileRow { operand: elem, length: taps, columns, tile_count, .. }: &TileRow) -> InnerLoop {
    let count = columns * tile_count * elem.bytes();
    let load = match elem {
        Elem::U8 => "vldrb.u16",
        Elem::I8 => "vldrb.s16",
        _ => "vldrh.16",
    };
    let tap = |number: usize| {
        let products = match number {
            0 => "vmullb.s16 q0, q2, q3\nvmullt.s16 q1, q2, q3\n",
            _ => "vmullb.s16 q4, q2, q3\nvadd.i32 q0, q0, q4\nvmullt.s16 q4, q2, q3\nvadd.i32 q1, q1, q4\n",
        };
        format!("{load} q2, [r0], #{count}\nvldrb.s16 q3, [r1], #8\n{products}")
    };
    let instructions = format!(
        "vpush {{d8-d9}}\nmovs r4, #{}\ndls lr, r4\n1:\n{}vst20.32 {{q0, q1}}, [r2]\n{}vst21.32 {{q0, q1}}, [r2]!\nle lr, 1b\nvpop {{d8-d9}}\n",
        tile_count,
        each(taps, tap),
        offset("r0", "r0", (columns * elem.bytes()) as i64 - (taps * count) as i64, "r3"),
    );
    InnerLoop { body: assembly(OPERANDS, "r4, lr", VECTORS, &instructions), scratch_words: 0 }
}

/// Sixteen channels at a time. The products of two taps are added in 16 bits, and then widened into four sums.
pub fn vmull_in_pairs(&TileRow { length: taps, columns, tile_count, .. }: &TileRow) -> InnerLoop {
    let count = columns * tile_count;
    let load = format!("vldrb.8 q4, [r0], #{count}\nvldrb.8 q5, [r1], #16\n");
    let pair = |number: usize| {
        // There is no register to keep the operand in.
        let second = format!(
            "{load}vmullb.s8 q4, q4, q5\nvadd.i16 q6, q6, q4\nvldrb.8 q4, [r0, #-{count}]\nvmullt.s8 q4, q4, q5\nvadd.i16 q7, q7, q4\n"
        );
        let widen = |sum: usize| match (['b', 't'][sum / 2], 6 + sum % 2) {
            (half, from) if number == 0 => format!("vmovl{half}.s16 q{sum}, q{from}\n"),
            (half, from) => format!("vmovl{half}.s16 q4, q{from}\nvadd.i32 q{sum}, q{sum}, q4\n"),
        };
        format!(
            "{load}vmullb.s8 q6, q4, q5\nvmullt.s8 q7, q4, q5\n{}{}",
            if 2 * number + 1 < taps { &second } else { "" },
            each(4, widen)
        )
    };
    let instructions = format!(
        "vpush {{d8-d15}}\nmovs r4, #{tile_count}\ndls lr, r4\n1:\n{}{}{}le lr, 1b\nvpop {{d8-d15}}\n",
        each(taps.div_ceil(2), pair),
        offset("r0", "r0", columns as i64 - (taps * count) as i64, "r3"),
        each(4, |n| format!("vst4{n}.32 {{q0, q1, q2, q3}}, [r2]{}\n", if n == 3 { "!" } else { "" })),
    );
    InnerLoop { body: assembly(OPERANDS, "r4, lr", VECTORS, &instructions), scratch_words: 0 }
}

/// Each row's operand is a scalar, which multiplies two vectors of weights. One `ldrd` serves two steps.
pub fn vfma(shape: &TileRow) -> InnerLoop {
    const POINTERS: [&str; 3] = ["r0", "r3", "r12"];
    const PAIRS: [[&str; 2]; 3] = [["r4", "r5"], ["r6", "r7"], ["r8", "r10"]];
    let TileRow { rows, tile_count, length, .. } = *shape;
    let step = |number: usize| {
        let operand = |row: usize| match PAIRS[row] {
            _ if number % 2 == 1 => String::new(),
            [first, _] if number + 1 == length => format!("ldr {first}, [{}], #4\n", POINTERS[row]),
            [first, second] => format!("ldrd {first}, {second}, [{}], #8\n", POINTERS[row]),
        };
        let weights = |q: usize| match shape.weights {
            // It is `vcvtb.f32.f16 q, q`, which the GNU assembler gets wrong: tests/compilers/helium_half_conversion.c.
            Elem::F16 => format!("vldrh.u32 q{q}, [r1], #8\n.inst.w {:#x}\n", 0xFE3F_0E01 | q << 13 | q << 1),
            _ => format!("vldrw.32 q{q}, [r1], #16\n"),
        };
        // Loads alternate with products, so that the two overlap on silicon.
        let product = |half: usize, row: usize| {
            let fetch = if half == 0 { operand(row) } else { String::new() };
            let operation = if number == 0 { "vmul" } else { "vfma" };
            format!("{fetch}{operation}.f32 q{}, q{}, {}\n", 2 * row + half, 6 + half, PAIRS[row][number % 2])
        };
        each(2, |half| weights(6 + half) + &each(rows, |row| product(half, row)))
    };
    let first = length.min(2);
    let passes = (length - first) / UNROLLED_STEPS;
    let repeated =
        format!("movw lr, #{passes}\ndls lr, lr\n2:\n{}le lr, 2b\n", each(UNROLLED_STEPS, |n| step(2 + n)));
    let done = first + passes * UNROLLED_STEPS;
    let store = |row: usize| {
        format!(
            "addw r4, r2, #{}\nvstrw.32 q{}, [r4]\nvstrw.32 q{}, [r4, #16]\n",
            32 * tile_count * row,
            2 * row,
            2 * row + 1
        )
    };
    let instructions = [
        format!("vpush {{d8-d15}}\nmov r11, #{tile_count}\n"),
        each(rows - 1, |row| offset(POINTERS[row + 1], POINTERS[row], shape.row_bytes() as i64, "r4")),
        format!("1:\n{}{}", each(first, step), if passes > 0 { &repeated } else { "" }),
        each(length - done, |n| step(done + n)) + &each(rows, store),
        each(rows, |row| offset(POINTERS[row], POINTERS[row], -4 * length as i64, "r4")),
        "adds r2, #32\nsubs r11, r11, #1\nbne 1b\nvpop {d8-d15}\n".into(),
    ];
    InnerLoop { body: assembly(OPERANDS, SAVED, VECTORS, &instructions.concat()), scratch_words: 0 }
}
