//! Complex values inside the graph. Each is a `U64` whose halves are its two floats, so the operators that only move
//! elements need not know of them.

use super::prelude::*;
use kilnc_nn::fft::{Complex, load, tabulate, transform, zero_unless};

pub const OPERATORS: &[Operator] = &[
    any_size("COMPLEX_ABS", "", |cx| real_result(cx, magnitude)),
    any_size("IMAG", "", |cx| real_result(cx, |[_, imaginary]| imaginary)),
    any_size("REAL", "", |cx| real_result(cx, |[real, _]| real)),
    any_size("RFFT2D", "DFT", spectrum),
];

/// The other operators whose lowerings are right for complex values.
#[rustfmt::skip]
const TAKE_COMPLEX_VALUES: [&str; 32] = [
    "BITCAST", "BROADCAST_TO", "CAST", "CONCATENATION", "DILATE", "DYNAMIC_UPDATE_SLICE", "EXPAND_DIMS", "FILL",
    "GATHER", "GATHER_ND", "IF", "MUL", "PACK", "PAD", "PADV2", "RANK", "RESHAPE", "REVERSE_V2", "SELECT", "SELECT_V2",
    "SHAPE", "SLICE", "SPLIT", "SPLIT_V", "SQUEEZE", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", "STRIDED_SLICE", "TILE",
    "TRANSPOSE", "UNPACK", "WHILE",
];

/// Whether a builtin operator may be given complex values, or give them.
pub fn takes_complex_values(name: &str) -> bool {
    TAKE_COMPLEX_VALUES.contains(&name) || OPERATORS.iter().any(|row| row.name == name)
}

pub fn parts(stored: &Expr) -> Complex<Expr> {
    [0, 32].map(|shift| (stored >> shift).cast(Elem::U32).bitcast(Elem::F32))
}

pub fn joined(parts: Complex<Expr>) -> Expr {
    let [real, imaginary] = parts.map(|part| part.cast(Elem::F32).bitcast(Elem::U32).cast(Elem::U64));
    real | (imaginary << 32)
}

/// The smaller part is taken relative to the larger, so that no square overflows or vanishes.
fn magnitude(parts: Complex<Expr>) -> Expr {
    let [a, b] = parts.map(|part| part.abs());
    let larger = a.greatest(&b);
    let ratio = a.equals(&b).select(Expr::float(Elem::F32, 1.0), a.least(&b) / &larger);
    larger * (&ratio * &ratio + 1).sqrt()
}

fn real_result(cx: &mut Context, function: fn(Complex<Expr>) -> Expr) -> Results {
    let x = cx.input(0)?;
    ensure!(x.declared.is_complex, "input 0 is {}, and must be complex", x.elem());
    Ok(vec![cx.map(&x, |stored| function(parts(&stored)))])
}

/// The last two axes are cut, or padded with zeros, to the lengths in input 1.
fn spectrum(cx: &mut Context) -> Results {
    cx.typed(0, &[Elem::F32])?;
    let x = cx.ranked(0, 2..)?;
    ensure!(cx.output(0)?.is_complex, "the output must be complex");
    let [height, width] = cx.integers(1)?[..] else { bail!("input 1 must hold two lengths") };
    ensure!(height > 0 && width > 0, "the lengths are {height} and {width}, and must be positive");
    let leading = &x.shape()[..x.rank() - 2];
    let images = Index::product(leading);
    let bins = width / 2 + 1;
    cx.check_limits(Elem::F64, &[leading, &shape![height, width * 4]].concat())?;

    let rows = tabulate(cx, &shape![&images * height, width], |at| {
        let source = [(&at[0] / height).unflatten(leading), shape![&at[0] % height, &at[1]]].concat();
        zero_unless(x.holds(&source), [x.at(&source), Expr::zero(Elem::F32)])
    });
    let rows = transform(cx, rows)?;
    let columns = tabulate(cx, &shape![&images * bins, height], |at| {
        load(&rows, &shape![&at[0] / bins * height + &at[1], &at[0] % bins])
    });
    let columns = transform(cx, columns)?;
    Ok(vec![cx.compute(Elem::U64, &[leading, &shape![height, bins]].concat(), |at| {
        let (image, place) = at.split_at(leading.len());
        joined(load(&columns, &shape![Index::flatten(image, leading) * bins + &place[1], &place[0]]))
    })])
}
