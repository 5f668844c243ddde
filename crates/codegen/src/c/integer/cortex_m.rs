//! Integer dot products on Cortex-M: `smlad` on pairs of 16 bits, and Helium's `vmladava` on 16 bytes.
//!
//! A tile needs every register, and C compilers spill. So each is one block of assembly, with the
//! operands `(rows, weights, sums, group count)` in `r0` to `r3` and its sizes built in.

use super::super::helpers::Helpers;
use super::{as_signed, each};
use crate::Target;
use crate::lir::{Channels, Dot};

/// The longest run that is copied or filled by straight code.
const LONGEST_UNROLLED_BYTES: usize = 64;
/// Steps of a tile in one pass of its loop. More would save under 2% of the instructions, and cost flash.
const UNROLLED_STEPS: usize = 4;

const PARAMETERS: [&str; 4] = ["const void *x", "const int8_t *w", "int32_t *sums", "ptrdiff_t groups"];

/// `saved` are the registers that the instructions change and the caller expects to find as they were. The block
/// saves them itself, as a compiler cannot give up its frame pointer. A naked function would not do: the stack
/// protector and `-finstrument-functions` put code into those (tests/compilers/naked_function.c).
fn assembly_function(
    helpers: &mut Helpers,
    name: &str,
    parameters: &[&str],
    saved: &str,
    instructions: &str,
) -> String {
    let vectors = if helpers.target.lanes() > 1 { r#", "q0", "q1", "q2", "q3""# } else { "" };
    helpers.get(name, |_, name| {
        let register = |n: usize| {
            let value = parameters.get(n).and_then(|parameter| parameter.rsplit([' ', '*']).next());
            format!("    register uintptr_t r{n} __asm__(\"r{n}\") = (uintptr_t){};\n", value.unwrap_or("0"))
        };
        let lines = format!(".syntax unified\npush {{{saved}, lr}}\n{instructions}pop {{{saved}, lr}}");
        let text: String = lines.lines().map(|line| format!("\n        \"{line}\\n\"")).collect();
        format!(
            "static inline __attribute__((always_inline, no_instrument_function)) void {name}({}) {{\n{}    \
             __asm__ __volatile__({text}\n        : \"+r\"(r0), \"+r\"(r1), \"+r\"(r2), \"+r\"(r3) : : \"r12\", \"cc\", \"memory\"{vectors});\n}}",
            parameters.join(", "),
            each(4, register),
        )
    })
}

/// `to = from + offset`, for any offset; `spare` may be overwritten.
fn offset(to: &str, from: &str, offset: i64, spare: &str) -> String {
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
fn store_sums(accumulators: &[&str], base: &str, dot: &Dot) -> String {
    let columns = dot.tile.columns;
    let store = |pair: usize| {
        let (registers, at) = (
            accumulators[2 * pair..][..2].join(", "),
            2 * pair / columns * dot.sum_stride + 2 * pair % columns,
        );
        match pair {
            0 => format!("strd {registers}, [{base}], #{}\n", 4 * columns),
            _ => format!("strd {registers}, [{base}, #{}]\n", 4 * at),
        }
    };
    (0..accumulators.len() / 2).rev().map(store).collect()
}

/// Calls `tile` on as many rows at once as the target's tile has, and then on single ones.
fn over_rows(dot: &Dot, mut tile: impl FnMut(usize) -> String) -> String {
    let mut sizes = vec![dot.tile.rows, 1];
    sizes.dedup();
    // Each loop has a counter of its own: with a shared one GCC 12 warns of an overflow that cannot happen
    // (tests/compilers/remainder_loop.c).
    let block = |size: usize| {
        let first =
            if size == dot.tile.rows { "0".into() } else { format!("rows - rows % {}", dot.tile.rows) };
        format!(
            "for (ptrdiff_t row = {first}; row < rows - {}; row += {size}) {{\n{}}}\n",
            size - 1,
            super::indented(&tile(size))
        )
    };
    sizes.into_iter().map(block).collect()
}

/// Each word of a row becomes two: bytes 0 and 2, then bytes 1 and 3, as `sxtb16` splits the weights too.
/// The rows of a tile are interleaved, so that one `ldm` fetches a step.
pub fn dsp(helpers: &mut Helpers, dot: &Dot) -> String {
    let Dot { depth, row_stride, sum_stride, .. } = *dot;
    let sign = if dot.elem.is_unsigned_int() { 'u' } else { 's' };
    let body = format!(
        "uint32_t word, even, odd;\nmemcpy(&word, from, sizeof word);\n\
         __asm__(\"{sign}xtb16 %0, %1\" : \"=r\"(even) : \"r\"(word));\n\
         __asm__(\"{sign}xtb16 %0, %1, ror #8\" : \"=r\"(odd) : \"r\"(word));\nto[0] = even;\nto[1] = odd;"
    );
    let widen =
        helpers.function(&format!("widen_{}", dot.elem), "void", "uint32_t *to, const void *from", &body);
    over_rows(dot, |rows| {
        let name = format!("tile_{rows}x{}x{depth}_{sum_stride}", dot.tile.columns);
        let tile = assembly_function(helpers, &name, &PARAMETERS, "r4-r11", &dsp_tile(dot, rows));
        let words = each(rows, |n| {
            format!(
                "    {widen}(staging + k * {} + {}, x + (row + {n}) * {row_stride} + k * 4);\n",
                2 * rows,
                2 * n
            )
        });
        format!(
            "for (ptrdiff_t k = 0; k < {}; k++) {{\n{words}}}\n{tile}(staging, w, sums + row * {sum_stride}, groups);",
            depth / 4
        )
    })
}

fn dsp_tile(dot: &Dot, rows: usize) -> String {
    const LOADED: [&str; 6] = ["r3", "r4", "r5", "r6", "r7", "r8"];
    let (columns, steps) = (dot.tile.columns, dot.depth / 4);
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
        "push {{r0, r2, r3}}\n1:\n{start}{repeated}ldm sp, {{r0, r2, r3}}\n{}subs r3, #1\nstrd r2, r3, [sp, #4]\nbne 1b\nadd sp, #12\n",
        store_sums(sums, "r2", dot)
    )
}

pub fn helium(helpers: &mut Helpers, dot: &Dot) -> String {
    let (staged, source, stride) = as_signed(dot);
    let tiles = over_rows(dot, |rows| {
        let name = format!("tile_{rows}x{}x{}_{stride}_{}", dot.tile.columns, dot.depth, dot.sum_stride);
        let tile = assembly_function(helpers, &name, &PARAMETERS, "r4-r11", &helium_tile(dot, rows, stride));
        format!("{tile}({source} + row * {stride}, w, sums + row * {}, groups);", dot.sum_stride)
    });
    staged + &tiles
}

/// Uses `q0` to `q3` only, which a function need not preserve, unless more let the rows stay in registers.
fn helium_tile(dot: &Dot, rows: usize, stride: usize) -> String {
    let (columns, steps) = (dot.tile.columns, dot.depth / 16);
    let (pointers, sums) =
        (&["r3", "r5", "r7"][..rows], &["r0", "r2", "r4", "r6", "r8", "r10"][..rows * columns]);
    let is_held = rows * steps <= 7;
    let load = |register: usize, pointer: &str| format!("vldrb.8 q{register}, [{pointer}], #16\n");
    // Loads alternate with products, so that the two overlap on silicon.
    let step = |number: usize| {
        let product = |column: usize, row: usize| {
            let register = 1 + row + if is_held { number * rows } else { 0 };
            let fetch = if column == 0 && !is_held { load(register, pointers[row]) } else { String::new() };
            format!(
                "{fetch}vmladav{}.s8 {}, q{register}, q0\n",
                if number == 0 { "" } else { "a" },
                sums[row * columns + column]
            )
        };
        each(columns, |column| load(0, "r1") + &each(rows, |row| product(column, row)))
    };
    let passes = if steps > 2 * UNROLLED_STEPS { (steps - 1) / UNROLLED_STEPS } else { 0 };
    let mut body = each(steps - passes * UNROLLED_STEPS, step);
    if passes > 0 {
        body +=
            &format!("movw lr, #{passes}\ndls lr, lr\n2:\n{}le lr, 2b\n", each(UNROLLED_STEPS, |_| step(1)));
    }
    body += &store_sums(sums, "r9", dot);
    let mut start = "mov r9, r2\nmov r11, r3\n".to_string()
        + &each(rows, |row| offset(pointers[row], "r0", (row * stride) as i64, "r12"));
    match is_held {
        true => {
            start += &each(steps, |number| each(rows, |row| load(1 + number * rows + row, pointers[row])))
        }
        false => body += &each(rows, |row| offset(pointers[row], pointers[row], -(dot.depth as i64), "r12")),
    }
    let groups = match passes {
        0 => format!("dls lr, r11\n1:\n{body}le lr, 1b\n"),
        _ => format!("1:\n{body}subs r11, r11, #1\nbne 1b\n"),
    };
    let [save, restore] = ["vpush {d8-d15}\n", "vpop {d8-d15}\n"]
        .map(|text| if is_held && rows * steps > 3 { text } else { "" });
    format!("{save}{start}{groups}{restore}")
}

/// Eight channels at a time as 16-bit lanes. The even and the odd ones are summed apart, and stored interleaved.
pub fn helium_window(helpers: &mut Helpers, name: &str, Channels { elem, taps, count }: Channels) -> String {
    let sign = if elem.is_unsigned_int() { 'u' } else { 's' };
    let tap = |number: usize| {
        let products = match number {
            0 => "vmullb.s16 q0, q2, q3\nvmullt.s16 q1, q2, q3\n",
            _ => "vmullb.s16 q4, q2, q3\nvadd.i32 q0, q0, q4\nvmullt.s16 q4, q2, q3\nvadd.i32 q1, q1, q4\n",
        };
        format!("vldrb.{sign}16 q2, [r0], #{count}\nvldrb.s16 q3, [r1], #8\n{products}")
    };
    let instructions = format!(
        "vpush {{d8-d9}}\nmovs r4, #{}\ndls lr, r4\n1:\n{}vst20.32 {{q0, q1}}, [r2]\n{}vst21.32 {{q0, q1}}, [r2]!\nle lr, 1b\nvpop {{d8-d9}}\n",
        count / Channels::GROUP,
        each(taps, tap),
        offset("r0", "r0", Channels::GROUP as i64 - (taps * count) as i64, "r3"),
    );
    assembly_function(helpers, name, &PARAMETERS[..3], "r4", &instructions)
}

/// Statements that cover `bytes` with pieces of `size`. The last piece overlaps the one before it.
fn covering(bytes: usize, size: usize, piece: impl Fn(String) -> String) -> String {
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
pub fn copy(target: Target, bytes: usize) -> Option<String> {
    let (from, to) = ("(const int8_t *)from", "(int8_t *)to");
    Some(match target {
        Target::CortexM55 if bytes >= 16 => {
            covering(bytes, 16, |at| format!("vstrbq_s8({to} + {at}, vldrbq_s8({from} + {at}));"))
        }
        _ if !target.is_microcontroller() || bytes > 4 * LONGEST_UNROLLED_BYTES => return None,
        _ => {
            let size = if bytes >= 4 { 4 } else { bytes.min(2) };
            covering(bytes, size, |at| format!("memcpy({to} + {at}, {from} + {at}, {size});"))
        }
    })
}

pub fn fill(target: Target, bytes: usize) -> Option<String> {
    Some(match target {
        Target::CortexM55 if bytes >= 16 => {
            covering(bytes, 16, |at| format!("vstrbq_s8((int8_t *)to + {at}, vdupq_n_s8((int8_t)byte));"))
        }
        _ if !target.is_microcontroller() || bytes > 4 * LONGEST_UNROLLED_BYTES => return None,
        _ => {
            let size = if bytes >= 4 { 4 } else { bytes.min(2) };
            let pieces = covering(bytes, size, |at| format!("memcpy((int8_t *)to + {at}, &word, {size});"));
            format!("uint32_t word = ((uint32_t)byte & 255) * 0x01010101u;\n{pieces}")
        }
    })
}
