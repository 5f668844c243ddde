//! C's spelling of types and constants.

use super::families::MARK;
use kilnc_ir::{Elem, Scalar};

/// The type of an array's elements. A bool is a byte, so that any contents are safe to read.
pub fn stored_type(elem: Elem) -> &'static str {
    match elem {
        Elem::F32 => "float",
        Elem::F64 => "double",
        Elem::I8 => "int8_t",
        Elem::I16 => "int16_t",
        Elem::I32 => "int32_t",
        Elem::I64 => "int64_t",
        Elem::U16 | Elem::F16 | Elem::BF16 => "uint16_t",
        Elem::U32 => "uint32_t",
        Elem::U64 => "uint64_t",
        _ => "uint8_t",
    }
}

pub fn scalar_type(elem: Elem) -> &'static str {
    if elem == Elem::Bool { "int" } else { stored_type(elem) }
}

/// As an initialiser it reads back as exactly this value, apart from a NaN's payload.
pub fn literal(value: Scalar) -> String {
    let elem = value.elem();
    let number = value.to_f64();
    let sign = if value.bits() >> (elem.bits() - 1) == 1 { "-" } else { "" };
    match elem {
        _ if elem.is_storage() => value.bits().to_string(),
        _ if number.is_nan() => format!("{sign}NAN"),
        _ if number.is_infinite() => format!("{sign}INFINITY"),
        Elem::F32 => format!("{value}f"),
        // Firmware is often built with `-fsingle-precision-constant`, which leaves only `long double` wide.
        Elem::F64 if is_exact_in_decimal(value) => format!("{value}L"),
        Elem::F64 => {
            let exponent = value.bits() >> 52 & 0x7ff;
            let fraction = value.bits() & ((1 << 52) - 1);
            format!("{sign}0x{}.{fraction:013x}p{}L", exponent.min(1), exponent.max(1) as i64 - 1023)
        }
        Elem::I64 if value.to_i64() == i64::MIN => "INT64_MIN".into(),
        Elem::I32 if value.to_i64() == i64::from(i32::MIN) => "INT32_MIN".into(),
        Elem::U32 | Elem::U64 => format!("{value}u"),
        _ => value.to_int().to_string(),
    }
}

/// A constant within an expression, where C may keep a literal in a wider format than its type's.
pub fn operand(value: Scalar) -> String {
    match value.elem() {
        Elem::F64 => format!("(double){}", literal(value)),
        Elem::F32 if value.to_f64().is_finite() && !is_exact_in_decimal(value) => {
            format!("(float){}", literal(value))
        }
        _ => literal(value),
    }
}

/// Whether the float's shortest digits are all of its digits.
fn is_exact_in_decimal(value: Scalar) -> bool {
    let digits = |text: String| -> String {
        let mantissa = text.split('e').next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').into()
    };
    // A binary fraction with more places than these has more than the 17 digits of any shortest form.
    let is_short = (value.to_f64() * 2f64.powi(24)).fract() == 0.0 && value.to_f64().abs() < 1e22;
    is_short && digits(value.to_string()) == digits(format!("{:.24}", value.to_f64()))
}

/// Wraps an expression unless it already binds as tightly as a call.
pub fn enclosed(text: String) -> String {
    let mut depth = 0;
    let is_tight = text.chars().all(|c| {
        depth += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
        depth > 0 || c.is_ascii_alphanumeric() || "_.)]}".contains(c) || c == MARK
    });
    if is_tight { text } else { format!("({text})") }
}
