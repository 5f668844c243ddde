//! C's spelling of types and constants.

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

/// Reads back as exactly this value, apart from a NaN's payload.
pub fn literal(value: Scalar) -> String {
    let (elem, number) = (value.elem(), value.to_f64());
    let sign = if value.bits() >> (elem.bits() - 1) == 1 { "-" } else { "" };
    match elem {
        _ if elem.is_storage() => value.bits().to_string(),
        _ if number.is_nan() => format!("{sign}NAN"),
        _ if number.is_infinite() => format!("{sign}INFINITY"),
        Elem::F32 => format!("{value}f"),
        Elem::F64 => value.to_string(),
        Elem::I64 if value.to_i64() == i64::MIN => "INT64_MIN".into(),
        Elem::I32 if value.to_i64() == i64::from(i32::MIN) => "INT32_MIN".into(),
        Elem::U32 | Elem::U64 => format!("{value}u"),
        _ => value.to_int().to_string(),
    }
}

/// Wraps an expression unless it already binds as tightly as a call.
pub fn enclosed(text: String) -> String {
    let mut depth = 0;
    let is_tight = text.chars().all(|c| {
        depth += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
        depth > 0 || c.is_ascii_alphanumeric() || "_.)]}".contains(c)
    });
    if is_tight { text } else { format!("({text})") }
}
