//! The inner loop of the cores with Arm's DSP extension: `smlad` on pairs of 16 bits.
//!
//! A load that follows a load takes one cycle, where `ldm` takes one more than its words. So words are loaded singly,
//! in groups as long as the registers allow. Three rows by two columns then take 26 cycles for 24 products.

use super::thumb::{Extra, assembly_with_extra, offset};
use super::{Dot, DotCost, Form, InnerLoop, TileRow, each};
use kilnc_ir::{DotTypes, Elem};

/// A word of weights takes a load and two unpackings, and a step starts two groups of loads.
pub const BYTES: Dot = Dot {
    name: "smlad",
    types: DotTypes { weights: &[Elem::I8, Elem::I4], ..DotTypes::new(&[Elem::I8, Elem::U8], 4) },
    form: Form::Assembly { tile: [3, 2], columns_of_one_row: &[6, 4], inner_loop },
    cost: DotCost { per_sum: 2.0, per_row: 2.0, per_column: 3.5 },
};

pub const HALFWORDS: Dot = Dot { types: DotTypes::new(&[Elem::I16], 4), ..BYTES };

/// Two rows take a third less scratch memory, for a budget that has no room for three.
pub const TWO_ROWS: &[Dot] = {
    let form = Form::Assembly { tile: [2, 2], columns_of_one_row: &[4], inner_loop };
    &[Dot { form, ..BYTES }, Dot { form, ..HALFWORDS }]
};

/// A longer row is not worth the RAM of a widened copy.
const LONGEST_WIDENED_ROW: usize = 1024;
/// The most steps in one pass of the loop, whose own instructions then take 3% of its cycles.
const LONGEST_PASS: usize = 8;
/// The same where flash matters more: for weights of four bits, and for a row that is left over.
const SHORT_PASS: usize = 4;
const ROTATIONS: [&str; 2] = ["", ", ror #8"];

fn inner_loop(shape: &TileRow) -> InnerLoop {
    let TileRow { rows, length, tile_count, operand, .. } = *shape;
    let is_read_in_place =
        rows == 1 && operand.bytes() == 1 && (tile_count == 1 || length > LONGEST_WIDENED_ROW);
    let tiles = |extra| Tiles { shape, extra, is_read_in_place }.instructions();
    if is_read_in_place {
        return InnerLoop { body: assembly_with_extra(&["x", "w", "sums"], tiles), scratch_words: 0 };
    }
    let body = widening(shape) + &assembly_with_extra(&["scratch", "w", "sums"], tiles);
    InnerLoop { body, scratch_words: rows * length / 2 }
}

fn byte_extension(operand: Elem) -> &'static str {
    if operand.is_unsigned_int() { "uxtb16" } else { "sxtb16" }
}

/// The C that makes two words of four elements of each row: elements 0 and 2, then 1 and 3, as `sxtb16` splits the
/// weights too. They lie in the scratch memory as `[step][half][row]`.
fn widening(shape: &TileRow) -> String {
    let TileRow { rows, length, operand, .. } = *shape;
    let words = operand.bytes();
    // All the loads come first, so that each but the first takes one cycle.
    let load = |n: usize| {
        let at = n / words * shape.row_bytes() + n % words * 4;
        format!("    (void)kc_memcpy(&word[{n}], from + {at}, 4);\n")
    };
    let widen = |n: usize| {
        let half = n / rows;
        let row = n % rows;
        let (instruction, inputs) = if words == 1 {
            (format!("{} %0, %1{}", byte_extension(operand), ROTATIONS[half]), format!("\"r\"(word[{row}])"))
        } else {
            let instruction = ["pkhbt %0, %1, %2, lsl #16", "pkhtb %0, %2, %1, asr #16"][half];
            (instruction.into(), format!("\"r\"(word[{}]), \"r\"(word[{}])", 2 * row, 2 * row + 1))
        };
        format!("    __asm__(\"{instruction}\" : \"=r\"(to[{n}]) : {inputs});\n")
    };
    format!(
        "uint32_t word[{}], *to = scratch;\n\
         for (const char *from = (const char *)x; to != scratch + {}; from += {}, to += {}) {{\n{}{}}}\n",
        rows * words,
        rows * length / 2,
        4 * words,
        2 * rows,
        each(rows * words, load),
        each(2 * rows, widen),
    )
}

/// A row of tiles, with the operands in `r0`, the weights in `r1` and the address of the sums in `r2`.
struct Tiles<'a> {
    shape: &'a TileRow,
    extra: Extra,
    /// Whether the one row is read as bytes where it lies, and not from the widened copy.
    is_read_in_place: bool,
}

impl Tiles<'_> {
    fn sums(&self) -> &'static [&'static str] {
        let all = &["lr", "r12", "r11", "r10", "r8", "r7"];
        &all[..self.shape.rows * self.shape.columns]
    }

    /// The registers that hold nothing between two steps. Loads into the first ones have short encodings.
    fn temporaries(&self) -> Vec<&'static str> {
        let mut free = vec!["r2", "r3", "r4", "r5", "r6", "r7", "r8"];
        if self.extra == Extra::R9 {
            free.push("r9");
        }
        free.retain(|register| !self.sums().contains(register));
        free
    }

    fn operand_bytes(&self, steps: usize) -> i64 {
        let step_bytes = if self.is_read_in_place { 4 } else { 8 * self.shape.rows };
        (step_bytes * steps) as i64
    }

    /// The steps in one pass of the loop, which leave the fewest over. `None` if straight code is about as short.
    fn pass_length(&self, steps: usize) -> Option<usize> {
        let is_left_over = self.shape.rows * self.shape.columns < 4;
        let length = if self.shape.has_nibbles() || is_left_over {
            SHORT_PASS
        } else {
            let lengths = (SHORT_PASS + 1..=LONGEST_PASS).rev();
            lengths.min_by_key(|length| steps % length).expect("there are lengths")
        };
        (steps >= 2 * length).then_some(length)
    }

    fn instructions(&self) -> String {
        let TileRow { columns, tile_count, .. } = *self.shape;
        let sums = self.sums();
        let steps = self.shape.length / 4;
        let pass_length = self.pass_length(steps);
        let straight = pass_length.map_or(steps, |length| steps % length);

        // The stack holds the address of the next sums, their end, and the end of the operands.
        let mut text = offset("r3", "r2", (4 * columns * tile_count) as i64, "r3");
        text += &offset("r4", "r0", self.operand_bytes(steps), "r4");
        text += "push {r2, r3, r4}\n1:\n";
        if straight == 0 {
            text += &each(sums.len(), |n| format!("mov {}, #0\n", sums[n]));
        }
        text += &each(straight, |number| self.step(number));
        if let Some(length) = pass_length {
            let pass = each(length, |n| self.step(length + straight + n));
            text += &format!("2:\n{pass}ldr r2, [sp, #8]\ncmp r0, r2\nbne 2b\n");
        }
        text += &offset("r0", "r0", -self.operand_bytes(steps), "r2");
        if self.shape.has_nibbles() && steps % 2 == 1 {
            text += &format!("adds r1, #{}\n", 4 * columns);
        }
        if self.shape.has_nibbles() {
            text += &each(sums.len(), |n| format!("asr {0}, {0}, #4\n", sums[n]));
        }
        text += "ldrd r2, r3, [sp]\n";
        for n in (1..sums.len()).rev() {
            let at = n / columns * columns * tile_count + n % columns;
            text += &format!("str {}, [r2, #{}]\n", sums[n], 4 * at);
        }
        text + &format!(
            "str {}, [r2], #{}\nstr r2, [sp]\ncmp r2, r3\nbne 1b\nadd sp, #12\n",
            sums[0],
            4 * columns
        )
    }

    /// Four products for each sum, two in each half of the step. Step 0 also starts the sums.
    fn step(&self, number: usize) -> String {
        if self.shape.rows < 3 { self.step_by_columns(number) } else { self.step_by_halves(number) }
    }

    /// Holds both halves of the operands, and loads as many columns at a time as there are registers left.
    fn step_by_columns(&self, number: usize) -> String {
        let rows = self.shape.rows;
        let temporaries = self.temporaries();
        let (operands, rest) = temporaries.split_at(2 * rows);
        let (spare, free) = rest.split_last().expect("a register is left");
        let advances = !self.shares_weights_with_next(number);
        let mut text = String::new();
        for first in (0..self.shape.columns).step_by(free.len()) {
            let weights = &free[..free.len().min(self.shape.columns - first)];
            text += &match first {
                0 => loads(weights, "r1", 0, advances) + &self.load_operands(operands),
                _ if advances => load_multiple(weights, "r1"),
                _ => loads(weights, "r1", first, false),
            };
            for (n, weight) in weights.iter().enumerate() {
                text += &self.unpack(weight, number);
                text += &each(2, |half| {
                    widen(spare, weight, half)
                        + &self.products(first + n, &operands[half * rows..], spare, number + half)
                });
            }
        }
        text
    }

    /// Holds all the columns, and one half of the operands at a time.
    fn step_by_halves(&self, number: usize) -> String {
        let temporaries = self.temporaries();
        let (operands, rest) = temporaries.split_at(self.shape.rows);
        let (weights, spare) = rest.split_at(self.shape.columns);
        // With no spare register, the weights are widened in place, and loaded again for the second half.
        let spare = spare.first();
        let mut text = String::new();
        for half in 0..2 {
            let loads_weights = half == 0 || spare.is_none();
            if loads_weights {
                let is_read_again = self.shares_weights_with_next(number) || (half == 0 && spare.is_none());
                text += &(loads(weights, "r1", 0, !is_read_again) + &self.load_operands(operands));
            } else {
                text += &load_multiple(operands, "r0");
            }
            for (column, weight) in weights.iter().enumerate() {
                if loads_weights {
                    text += &self.unpack(weight, number);
                }
                let widened = spare.unwrap_or(weight);
                text += &(widen(widened, weight, half)
                    + &self.products(column, operands, widened, number + half));
            }
        }
        text
    }

    fn shares_weights_with_next(&self, step: usize) -> bool {
        self.shape.has_nibbles() && step.is_multiple_of(2)
    }

    /// Makes a step's nibbles the high halves of bytes. They then count 16 times, which the finished sums undo.
    fn unpack(&self, weights: &str, step: usize) -> String {
        match (self.shape.has_nibbles(), step % 2) {
            (false, _) => String::new(),
            (true, 0) => format!("lsls {weights}, #4\nand {weights}, {weights}, #0xF0F0F0F0\n"),
            (true, _) => format!("and {weights}, {weights}, #0xF0F0F0F0\n"),
        }
    }

    /// Those of one column with each row. With no `earlier` ones, they start the sums.
    fn products(&self, column: usize, operands: &[&str], weights: &str, earlier: usize) -> String {
        each(self.shape.rows, |row| {
            let sum = self.sums()[row * self.shape.columns + column];
            match earlier {
                0 => format!("smuad {sum}, {}, {weights}\n", operands[row]),
                _ => format!("smlad {sum}, {}, {weights}, {sum}\n", operands[row]),
            }
        })
    }

    fn load_operands(&self, registers: &[&str]) -> String {
        if !self.is_read_in_place {
            return loads(registers, "r0", 0, true);
        }
        let even = registers[0];
        let odd = registers[1];
        let extend = byte_extension(self.shape.operand);
        format!("ldr {odd}, [r0], #4\n{extend} {even}, {odd}\n{extend} {odd}, {odd}, ror #8\n")
    }
}

fn widen(to: &str, weights: &str, half: usize) -> String {
    format!("sxtb16 {to}, {weights}{}\n", ROTATIONS[half])
}

/// Loads consecutive words from the `first` on. They come in reverse, as only a load with no offset can move the
/// pointer on.
fn loads(registers: &[&str], pointer: &str, first: usize, advances: bool) -> String {
    let load = |n: usize| {
        if n == 0 && advances {
            format!("ldr {}, [{pointer}], #{}\n", registers[n], 4 * registers.len())
        } else {
            format!("ldr {}, [{pointer}, #{}]\n", registers[n], 4 * (first + n))
        }
    };
    (0..registers.len()).rev().map(load).collect()
}

/// Where no other load is near, this takes as long as single ones, and less flash.
fn load_multiple(registers: &[&str], pointer: &str) -> String {
    format!("ldm {pointer}!, {{{}}}\n", registers.join(", "))
}
