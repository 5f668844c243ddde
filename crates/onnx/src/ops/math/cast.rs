//! Conversions between element types.

use crate::ops::prelude::*;
use crate::ops::strings::number_text::{parsed, printed};

pub const OPERATORS: &[Operator] = &[
    op("Cast", |cx| target(cx).and_then(|to| cast(cx, to))),
    op("CastLike", |cx| cx.operand(1).and_then(|like| cast(cx, like.data_type()))),
    op("BitCast", bit_cast),
];

fn target(cx: &Context) -> Result<DataType> {
    if cx.opset() >= 6 {
        return crate::types::data_type(cx.int("to")?);
    }
    // The first version names the type, and the names are listed here in the order of their codes.
    const NAMES: [&str; 13] = [
        "FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64", "STRING", "BOOL", "FLOAT16", "DOUBLE",
        "UINT32", "UINT64",
    ];
    let name = cx.choice("to", &NAMES)?;
    crate::types::data_type(NAMES.iter().take_while(|&&other| other != name).count() as i64 + 1)
}

fn cast(cx: &mut Context, to: DataType) -> Result<Outputs> {
    cx.operand(0).and_then(|x| cast_operand(cx, x, to))
}

pub fn cast_operand(cx: &mut Context, x: Operand, to: DataType) -> Result<Outputs> {
    let saturate = cx.opt_int("saturate") != Some(0);
    let round_mode = cx.choice("round_mode", &["up", "down", "nearest"])?;
    if x.data_type() == to {
        return Ok(x.into());
    }
    let DataType::Elem(to) = to else { return Ok(printed(cx, x.tensor()?).into()) };
    let x = match &x {
        Operand::Strings(text) => parsed(cx, text, to),
        number => number.tensor()?.clone(),
    };

    let converted = cx.map(&x, |x| match to {
        Elem::F8E8M0 => power_of_two(&x, round_mode, saturate),
        _ => convert(&x, to, saturate),
    });
    Ok(converted.into())
}

/// Converts as Cast does. `saturate` concerns the 8-bit floats, which otherwise overflow.
pub fn convert(x: &Expr, to: Elem, saturate: bool) -> Expr {
    match to.minifloat() {
        Some(_) if to == Elem::F8E8M0 => power_of_two(x, "up", saturate),
        Some(format) if saturate && to.bits() == 8 => {
            let wide = if x.elem() == Elem::F64 { x.clone() } else { x.cast(Elem::F32) };
            wide.clamped(-format.largest(), format.largest()).cast(to)
        }
        // The specification leaves values out of range undefined; ONNX's own cases keep the low bits.
        None if to.is_storage() && x.elem().is_float() => x.cast(Elem::I32).cast(to),
        _ => x.cast(to),
    }
}

/// To `F8E8M0`, whose code is a float's exponent field: 0 is 2^-127, and 255 is NaN.
fn power_of_two(x: &Expr, round_mode: &str, saturate: bool) -> Expr {
    const SMALLEST: i64 = 1 << 22;
    const LARGEST: i64 = 254 << 23;
    const INFINITY: i64 = 255 << 23;
    let bits = x.cast(Elem::F32).bitcast(Elem::U32) & 0x7fff_ffff;
    // The smallest value is subnormal as a float, so the step above it has its own threshold.
    let (carry, second_code_from) = match round_mode {
        "up" => ((1 << 23) - 1, SMALLEST + 1),
        "nearest" => (1 << 22, SMALLEST + SMALLEST / 2),
        _ => (0, 2 * SMALLEST),
    };
    let code = bits.below(second_code_from).select(Expr::zero(Elem::U32), (&bits + carry) >> 23).least(254);
    let is_nan = if saturate { bits.above(INFINITY) } else { bits.above(LARGEST).or(bits.below(SMALLEST)) };
    is_nan.select(Expr::int(Elem::U32, 255), code).cast(Elem::U8).bitcast(Elem::F8E8M0)
}

fn bit_cast(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let to = crate::types::data_type(cx.int("to")?)?.elem()?;
    ensure!(x.elem().bits() == to.bits(), "{} and {to} differ in their number of bits", x.elem());
    let converted = cx.map(&x, |x| match (x.elem(), to) {
        (Elem::Bool, _) => x.cast(Elem::U8).bitcast(to),
        (_, Elem::Bool) => x.bitcast(Elem::U8).cast(to),
        _ => x.bitcast(to),
    });
    Ok(converted.into())
}
