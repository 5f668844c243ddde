//! DequantizePacked: GGUF's block formats. Each is a formula for element `j` of a block in the block's bytes, so
//! the weights stay packed.

use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[op("DequantizePacked", dequantize_packed)];

type Decode = fn(&Block, &Index) -> Expr;

/// The name, the elements and the bytes of a block, and an element's value.
#[rustfmt::skip]
const FORMATS: [(&str, i64, i64, Decode); 27] = [
    ("gguf:q1_0", 128, 18, |b, j| b.half(0) * real(b.planes(2, 1, 1, j) * 2 - 1)),
    ("gguf:q2_0", 64, 18, |b, j| b.half(0) * real(b.planes(2, 2, 1, j) - 1)),
    ("gguf:q4_0", 32, 18, |b, j| b.half(0) * real(b.planes(2, 4, 16, j) - 8)),
    ("gguf:q4_1", 32, 20, |b, j| b.half(0) * real(b.planes(4, 4, 16, j)) + b.half(2)),
    ("gguf:q5_0", 32, 22, |b, j| b.half(0) * real(b.planes(6, 4, 16, j) + b.planes(2, 1, 1, j) * 16 - 16)),
    ("gguf:q5_1", 32, 24, |b, j| b.half(0) * real(b.planes(8, 4, 16, j) + b.planes(4, 1, 1, j) * 16) + b.half(2)),
    ("gguf:q8_0", 32, 34, |b, j| b.half(0) * b.signed(j + 2)),
    ("gguf:q8_1", 32, 36, |b, j| b.half(0) * b.signed(j + 4)),
    ("gguf:q2_k", 256, 84, q2_k),
    ("gguf:q3_k", 256, 110, q3_k),
    ("gguf:q4_k", 256, 144, |b, j| with_six_bit_scales(b, j, b.planes(16, 4, 32, j))),
    ("gguf:q5_k", 256, 176, |b, j| with_six_bit_scales(b, j, b.planes(48, 4, 32, j) + b.planes(16, 1, 32, j) * 16)),
    ("gguf:q6_k", 256, 210, q6_k),
    ("gguf:q8_k", 256, 292, |b, j| b.word(0, 4).bitcast(Elem::F32) * b.signed(j + 4)),
    ("gguf:iq1_s", 256, 50, iq1_s),
    ("gguf:iq1_m", 256, 56, iq1_m),
    ("gguf:iq2_xxs", 256, 66, iq2_xxs),
    ("gguf:iq2_xs", 256, 74, iq2_xs),
    ("gguf:iq2_s", 256, 82, iq2_s),
    ("gguf:iq3_xxs", 256, 98, iq3_xxs),
    ("gguf:iq3_s", 256, 110, iq3_s),
    ("gguf:iq4_nl", 32, 18, |b, j| b.half(0) * level(&IQ4_LEVELS, b.planes(2, 4, 16, j))),
    ("gguf:iq4_xs", 256, 136, iq4_xs),
    ("gguf:tq1_0", 256, 54, tq1_0),
    ("gguf:tq2_0", 256, 66, |b, j| b.half(64) * real(b.planes(0, 2, 32, j) - 1)),
    ("gguf:mxfp4", 32, 17, mxfp4),
    ("gguf:nvfp4", 64, 36, nvfp4),
];

const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Twice the values of E2M1.
const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

fn dequantize_packed(cx: &mut Context) -> Result<Outputs> {
    let name = cx.choice("format", &FORMATS.map(|format| format.0))?;
    let (_, elements, size, decode) =
        *FORMATS.iter().find(|format| format.0 == name).expect("it is a choice");
    let bytes = cx.ranked(0, 1..=1)?;
    let elem = crate::types::data_type(cx.int("output_dtype")?)?.elem()?;
    ensure!(elem.is_float() && elem.bits() >= 16, "attribute 'output_dtype' cannot be {elem}");
    let sizes = cx.index_list("shape", 1)?.unwrap_or_default();
    let shape = cx.output_shape(&sizes)?;
    cx.check_limits(elem, &shape)?;
    let is_whole = shape.last().is_some_and(|last| (last % elements).is(0));
    ensure!(
        is_whole,
        "the last extent of {} must be a multiple of the block's {elements} elements",
        list(&shape)
    );
    let blocks = Index::product(&shape) / elements;
    cx.expect_shape(&bytes, &[&blocks * size], "the packed data")?;
    let element = |at: &[Index]| decode(&Block { bytes, start: &at[0] * size, size }, &at[1]);
    let values = cx.compute(elem, &shape![blocks, elements], element);
    Ok(cx.reshape(&values, &shape).into())
}

struct Block {
    bytes: Value,
    start: Index,
    size: i64,
}

impl Block {
    fn byte(&self, offset: impl Into<Index>) -> Expr {
        self.bytes.at(&[&self.start + offset.into().least(self.size - 1)]).cast(Elem::I32)
    }

    fn signed(&self, offset: Index) -> Expr {
        real(self.byte(offset).cast(Elem::I8))
    }

    /// A little-endian integer, as `I32`.
    fn word(&self, offset: impl Into<Index>, bytes: i32) -> Expr {
        let offset = offset.into();
        (1..bytes).fold(self.byte(&offset), |word, n| word | (self.byte(&offset + n) << (8 * n)))
    }

    fn half(&self, offset: i64) -> Expr {
        half(self.word(offset, 2))
    }

    /// At most 9 bits, from the stream of bits that starts at a byte.
    fn field(&self, offset: impl Into<Index>, first: impl Into<Index>, bits: i32) -> Expr {
        let first = first.into();
        (self.word(offset.into() + &first / 8, 2) >> (first % 8)) & ((1 << bits) - 1)
    }

    /// Number `n` of an array in which each run of `run` bytes holds `run` numbers in its lowest bits, the next
    /// `run` in the bits above, and so on.
    fn planes(&self, offset: i64, bits: i64, run: i64, n: &Index) -> Expr {
        let byte = self.byte(n / (run * 8 / bits) * run + n % run + offset);
        (byte >> (n / run % (8 / bits) * bits)) & ((1i64 << bits) - 1)
    }
}

fn real(number: Expr) -> Expr {
    number.cast(Elem::F32)
}

fn half(bits: Expr) -> Expr {
    bits.cast(Elem::U16).bitcast(Elem::F16).widened()
}

fn level(levels: &[i8], position: Expr) -> Expr {
    let table = Value::constant(Tensor::vector(Elem::I8, levels.iter().copied()));
    real(at!(table[position.to_index().clamped(0, levels.len() - 1)]))
}

/// Element `j % width` of a row of one of the tables in `codebooks.txt`.
fn codebook(name: &str, row: Expr, width: i64, j: &Index) -> Expr {
    let mut books = include_str!("codebooks.txt").split("\n= ").filter_map(|book| book.strip_prefix(name));
    let (levels, digits) = books.next().and_then(|book| book.split_once('\n')).expect("the codebook exists");
    let levels: Vec<i8> = levels.split_whitespace().flat_map(str::parse).collect();
    let elements: Vec<i8> =
        digits.chars().flat_map(|c| c.to_digit(10)).map(|digit| levels[digit as usize]).collect();
    level(&elements, row * width + j % width)
}

fn negated_if(bit: Expr, value: Expr) -> Expr {
    value * real(bit * -2 + 1)
}

/// Sign `j % 8` of seven that are stored and an eighth that makes their parity even.
fn parity_sign(seven: Expr, j: &Index) -> Expr {
    let parity = [4, 2, 1].into_iter().fold(seven.clone(), |bits, shift| &bits ^ (&bits >> shift));
    ((seven | (parity << 7)) >> (j % 8)) & 1
}

fn q2_k(b: &Block, j: &Index) -> Expr {
    let scales = b.byte(j / 16);
    b.half(80) * real(&scales & 15) * real(b.planes(16, 2, 32, j)) - b.half(82) * real(scales >> 4)
}

fn q3_k(b: &Block, j: &Index) -> Expr {
    let scale = b.planes(96, 4, 8, &(j / 16)) + b.planes(104, 2, 4, &(j / 16)) * 16 - 32;
    b.half(108) * real(scale) * real(b.planes(32, 2, 32, j) + b.planes(0, 1, 32, j) * 4 - 4)
}

/// Twelve bytes hold a scale and a minimum for each of eight groups; the last four borrow their high bits.
fn with_six_bit_scales(b: &Block, j: &Index, quantum: Expr) -> Expr {
    let [scale, minimum] = [0, 4].map(|kind| {
        let place = j / 32 % 4 + kind;
        let own = b.byte(&place + 4);
        real(j.below(128).select(&own & 63, b.planes(12, 4, 4, &place) + (own >> 6) * 16))
    });
    b.half(0) * scale * real(quantum) - b.half(2) * minimum
}

fn q6_k(b: &Block, j: &Index) -> Expr {
    b.half(208) * b.signed(j / 16 + 192) * real(b.planes(0, 4, 64, j) + b.planes(128, 2, 32, j) * 16 - 32)
}

fn iq1(unit: Expr, scale: Expr, row: Expr, is_lowered: Expr, j: &Index) -> Expr {
    unit * real(scale * 2 + 1)
        * (codebook("iq1s_grid", row, 8, j) + negated_if(is_lowered, Expr::float(Elem::F32, 0.125)))
}

fn iq1_s(b: &Block, j: &Index) -> Expr {
    let field = |first: Index, bits| b.field(j / 32 * 2 + 34, first, bits);
    let row = b.byte(j / 8 + 2) + field(j / 8 % 4 * 3, 3) * 256;
    iq1(b.half(0), field(12.into(), 3), row, field(15.into(), 1), j)
}

fn iq1_m(b: &Block, j: &Index) -> Expr {
    let unit = (1..4).fold(b.field(48, 12, 4), |bits, n| bits | (b.field(48 + 2 * n, 12, 4) << (4 * n)));
    let high = b.planes(32, 4, 1, &(j / 8));
    let scale = b.field(j / 64 * 2 + 48, j / 16 % 4 * 3, 3);
    iq1(half(unit), scale, b.byte(j / 8) + (&high & 7) * 256, high >> 3, j)
}

/// The formats whose groups each have a word of 28 sign bits and a scale, at `word`.
fn with_sign_word(b: &Block, j: &Index, word: Index, step: f64, magnitude: Expr) -> Expr {
    let sign = parity_sign(b.field(&word, j / 8 % 4 * 7, 7), j);
    negated_if(sign, b.half(0) * (real(b.field(word, 28, 4)) + 0.5) * step * magnitude)
}

fn iq2_xxs(b: &Block, j: &Index) -> Expr {
    let magnitude = codebook("iq2xxs_grid", b.byte(j / 32 * 8 + j / 8 % 4 + 2), 8, j);
    with_sign_word(b, j, j / 32 * 8 + 6, 0.25, magnitude)
}

fn iq3_xxs(b: &Block, j: &Index) -> Expr {
    with_sign_word(b, j, j / 32 * 4 + 66, 0.5, codebook("iq3xxs_grid", b.byte(j / 4 + 2), 4, j))
}

fn iq2_xs(b: &Block, j: &Index) -> Expr {
    let word = j / 8 * 2 + 2;
    let scale = b.half(0) * (real(b.planes(66, 4, 1, &(j / 16))) + 0.5) * 0.25;
    negated_if(
        parity_sign(b.field(&word, 9, 7), j),
        scale * codebook("iq2xs_grid", b.field(word, 0, 9), 8, j),
    )
}

fn iq2_s(b: &Block, j: &Index) -> Expr {
    let row = b.byte(j / 8 + 2) + b.planes(66, 2, 1, &(j / 8)) * 256;
    let scale = b.half(0) * (real(b.planes(74, 4, 1, &(j / 16))) + 0.5) * 0.25;
    negated_if(b.planes(34, 1, 1, j), scale * codebook("iq2s_grid", row, 8, j))
}

fn iq3_s(b: &Block, j: &Index) -> Expr {
    let row = b.byte(j / 4 + 2) + b.planes(66, 1, 1, &(j / 4)) * 256;
    let scale = b.half(0) * real(b.planes(106, 4, 1, &(j / 32)) * 2 + 1);
    negated_if(b.planes(74, 1, 1, j), scale * codebook("iq3s_grid", row, 4, j))
}

fn iq4_xs(b: &Block, j: &Index) -> Expr {
    let scale = b.planes(4, 4, 1, &(j / 32)) + b.planes(2, 2, 1, &(j / 32)) * 16 - 32;
    b.half(0) * real(scale) * level(&IQ4_LEVELS, b.planes(8, 4, 16, j))
}

/// A byte is a fraction of 256 whose first five digits in base 3 are elements; they lie in runs of 32, 16 and 4.
fn tq1_0(b: &Block, j: &Index) -> Expr {
    let digit = |offset: i64, run: i64| {
        let n = (j - offset * 5).greatest(0);
        let shifted = b.byte(&n % run + offset) * level(&[1, 3, 9, 27, 81], (n / run).into()).cast(Elem::I32);
        ((shifted & 255) * 3) >> 8
    };
    b.half(52) * real(j.below(160).select(digit(0, 32), j.below(240).select(digit(32, 16), digit(48, 4))) - 1)
}

fn mxfp4(b: &Block, j: &Index) -> Expr {
    // Half of an E8M0 scale, which is subnormal for the two least exponents.
    let exponent = b.byte(0);
    let bits = exponent.below(2).select((&exponent + 1) << 21, (&exponent - 1) << 23);
    bits.bitcast(Elem::F32) * level(&FP4_LEVELS, b.planes(1, 4, 16, j))
}

fn nvfp4(b: &Block, j: &Index) -> Expr {
    // Half of an unsigned E4M3 scale; the code 127 stands for zero.
    let code = b.byte(j / 16);
    let exponent = (&code >> 3) & 15;
    let mantissa = &code & 7;
    let steps = exponent.equals(0).select(&mantissa, (&mantissa + 8) << (&exponent - 1));
    (!code.equals(127)).select(real(steps) / 1024, 0) * level(&FP4_LEVELS, b.planes(4, 4, 8, j))
}
