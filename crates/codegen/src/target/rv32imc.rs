//! 32-bit RISC-V with multiplication, and no floats. It has registers enough for its inner loop to be C.

use super::cortex_m3::{ANY_NARROW, CORTEX_M3};
use super::costs::IN_ORDER;
use super::thumb::{MIB, UNROLLED_STEPS};
use super::{Board, Costs, Dialect, Dot, DotCost, Emulation, Form, InnerLoop, Target, TileRow, each};

const COSTS: Costs = Costs { integer_product: 2.0, ..IN_ORDER };

pub const RV32IMC: Target = Target {
    name: "rv32imc",
    condition: super::condition::RV32,
    registers: 10,
    costs: &COSTS,
    timing: None,
    dots: &[Dot {
        name: "mul",
        types: ANY_NARROW,
        form: Form::Assembly { tile: [4, 4], columns_of_one_row: &[8], inner_loop: mul },
        cost: DotCost { per_sum: 2.0, per_row: 1.0, per_column: 1.0 },
    }],
    c: Dialect { prelude: PRELUDE, scalars: &[], ..CORTEX_M3.c },
    emulation: Some(Emulation {
        compiler: "riscv64-unknown-elf-gcc",
        compiler_packages: "gcc-riscv64-unknown-elf and picolibc-riscv64-unknown-elf",
        // The core has no atomic counter for random operators, and the emulated runs never overlap.
        flags: "--specs=picolibc.specs -march=rv32imc -mabi=ilp32 -DKILNC_ONE_THREAD",
        refused_flag: None,
        emulator: "qemu-system-riscv32",
        emulator_package: "qemu-system-misc",
        emulator_flags: &[],
        board: Some(Board {
            model: "virt",
            start: 0x8000_0000,
            emulator_flags: "-bios none",
            link_flags: "--oslib=semihost",
            flash: (0x8000_0400, 32 * MIB - 0x400),
            ram: (0x8200_0000, 64 * MIB),
        }),
    }),
    ..CORTEX_M3
};

const PRELUDE: &str = r#"/* Loops are unrolled already, and loads that are moved ahead would spill the tiles. */
#if !defined(__clang__) && __GNUC__ >= 12 && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#pragma GCC optimize("O2", "no-unroll-loops", "no-schedule-insns", "no-tree-reassoc", "no-tree-ter")
#endif
"#;

fn mul(shape: &TileRow) -> InnerLoop {
    let TileRow { rows, columns, tile_count, length, row_stride, .. } = *shape;
    let per_byte = if shape.has_nibbles() { 2 } else { 1 };
    let cells =
        |text: &dyn Fn(usize, usize) -> String| each(rows * columns, |n| text(n / columns, n % columns));
    let step = |number: usize| {
        let weight = |column: usize| match format!("w[{}]", number / per_byte * columns + column) {
            byte if per_byte == 1 => byte,
            byte if number.is_multiple_of(2) => format!("(int32_t)((uint32_t){byte} << 28) >> 28"),
            byte => format!("{byte} >> 4"),
        };
        let products = |column: usize| {
            format!(
                "v = (uint32_t)({});{}\n",
                weight(column),
                each(rows, |row| format!(" s{row}_{column} += a{row} * v;"))
            )
        };
        each(rows, |row| format!("a{row} = (uint32_t)x[{}]; ", row * row_stride + number))
            + "\n"
            + &each(columns, products)
    };
    let steps = |count: usize| {
        format!("{}x += {count}, w += {};\n", each(count, step), count.div_ceil(per_byte) * columns)
    };
    let rest = length % UNROLLED_STEPS;
    let body = [
        format!(
            "for (int32_t *end = sums + {}; sums != end; sums += {columns}, x -= {length}) {{\n",
            tile_count * columns
        ),
        format!(
            "uint32_t v{}{};\n",
            each(rows, |row| format!(", a{row}")),
            cells(&|row, column| format!(", s{row}_{column} = 0"))
        ),
        format!(
            "for (const void *last = x + {}; x != last;) {{\n{}}}\n{}",
            length - rest,
            steps(UNROLLED_STEPS),
            steps(rest)
        ),
        cells(&|row, column| {
            format!("sums[{}] = (int32_t)s{row}_{column};\n", row * tile_count * columns + column)
        }),
        "}".into(),
    ];
    InnerLoop { body: body.concat(), scratch_words: 0 }
}
