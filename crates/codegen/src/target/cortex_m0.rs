//! The Cortex-M0, M0+ and M23: eight registers that multiply, and no product of 64 bits.

use super::cortex_m3::{ANY_NARROW, CORTEX_M3};
use super::costs::IN_ORDER;
use super::thumb::{MPS2, QEMU, UNROLLED_STEPS, assembly, load_suffix};
use super::{Costs, Dialect, Dot, DotCost, Emulation, Form, InnerLoop, Target, TileRow, Timing, each};

/// A product overwrites one of its factors, and its sum waits in a high register or on the stack. Every load and
/// store takes two cycles, and a taken branch three.
const COSTS: Costs = Costs {
    integer_product: 5.0,
    addressing: 1.0,
    load_interference: 2.0,
    store: 2.0,
    spill: 4.0,
    step: 5.0,
    guard: 8.0,
    tile: 16.0,
    copied_element: 1.0,
    ..IN_ORDER
};

pub const CORTEX_M0: Target = Target {
    name: "cortex-m0",
    condition: super::condition::THUMB,
    timing: Some(Timing::M0),
    registers: 5,
    costs: &COSTS,
    dots: &[Dot {
        name: "muls",
        types: ANY_NARROW,
        form: Form::Assembly { tile: [4, 1], columns_of_one_row: &[1], inner_loop: muls },
        cost: DotCost { per_sum: 4.0, per_row: 0.0, per_column: 1.5 },
    }],
    c: Dialect {
        scalars: bodies! {
            mulhigh_i32 "int32_t a0 = a & 0xffff, a1 = a >> 16, b0 = b & 0xffff, b1 = b >> 16;\n\
                int32_t t = a1 * b0 + (int32_t)((uint32_t)a0 * (uint32_t)b0 >> 16), u = a0 * b1 + (t & 0xffff);\n\
                return a1 * b1 + (t >> 16) + (u >> 16);";
        },
        ..CORTEX_M3.c
    },
    // The core has no atomic counter for random operators, and the emulated runs never overlap.
    emulation: Some(Emulation { flags: "-mcpu=cortex-m0plus -DKILNC_ONE_THREAD", board: Some(MPS2), ..QEMU }),
    ..CORTEX_M3
};

/// Its pipeline is a stage shorter, so a taken branch takes two cycles.
pub const CORTEX_M0_PLUS: Target = Target {
    name: "cortex-m0plus",
    timing: Some(Timing::M0Plus),
    costs: &Costs { step: 4.0, guard: 7.0, ..COSTS },
    ..CORTEX_M0
};

/// An instruction holds only a byte.
fn set(register: &str, value: usize) -> String {
    let bytes = (value as u32).to_be_bytes();
    let (first, rest) = bytes[bytes.iter().take(3).take_while(|&&byte| byte == 0).count()..]
        .split_first()
        .expect("one byte is kept");
    format!("movs {register}, #{first}\n")
        + &each(rest.len(), |n| format!("lsls {register}, #8\nadds {register}, #{}\n", rest[n]))
}

/// One column at a time. Signed loads take only a register as their offset, so `r2` counts up to zero from the end
/// of each row. The sums lie in the high registers, which can add.
fn muls(shape: &TileRow) -> InnerLoop {
    const ROWS: [&str; 4] = ["r0", "r3", "r4", "r5"];
    // The platform may need `r9`.
    const SUMS: [&str; 4] = ["r8", "r10", "r11", "r12"];
    let TileRow { rows, length, tile_count, operand, .. } = *shape;
    let suffix = load_suffix(shape.operand);
    let shares_count = operand.bytes() == 1 && !shape.has_nibbles();
    let step = |number: usize| {
        let weight = match (shape.has_nibbles(), number % 2) {
            _ if shares_count => "ldrsb r6, [r1, r2]\n",
            (false, _) => "ldrb r6, [r1]\nsxtb r6, r6\nadds r1, #1\n",
            (true, 0) => "ldrb r6, [r1]\nlsls r6, #28\nasrs r6, #28\n",
            (true, _) => "ldrb r6, [r1]\nsxtb r6, r6\nasrs r6, #4\nadds r1, #1\n",
        };
        let product =
            |row: usize| format!("ldr{suffix} r7, [{}, r2]\nmuls r7, r6\nadd {}, r7\n", ROWS[row], SUMS[row]);
        format!("{weight}{}adds r2, #{}\n", each(rows, product), operand.bytes())
    };
    let straight = length % UNROLLED_STEPS;
    let instructions = [
        "push {r2}\n".into(),
        set("r2", length * operand.bytes()),
        format!("adds r0, r2\n{}negs r2, r2\n", if shares_count { "adds r1, r2\n" } else { "" }),
        set("r6", shape.row_bytes()),
        each(rows - 1, |row| format!("adds {}, {}, r6\n", ROWS[row + 1], ROWS[row])),
        format!("movs r7, #0\n{}", each(rows, |row| format!("mov {}, r7\n", SUMS[row]))),
        each(straight, step),
        each(usize::from(length > straight), |_| {
            format!("1:\n{}bne 1b\n", each(UNROLLED_STEPS, |n| step(straight + n)))
        }),
        format!("pop {{r2}}\n{}", set("r6", 4 * tile_count)),
        each(rows, |row| format!("mov r7, {}\nstr r7, [r2]\nadds r2, r6\n", SUMS[row])),
    ];
    let column = assembly(&["x", "w", "sums"], "r4-r7", r#""r8", "r10", "r11", "#, &instructions.concat());
    let column_bytes = if shape.has_nibbles() { length.div_ceil(2) } else { length };
    let body = format!(
        "for (int32_t *end = sums + {tile_count}; sums != end; sums++, w += {column_bytes}) {{\n{column}\n}}"
    );
    InnerLoop { body, scratch_words: 0 }
}
