//! A typed scalar, and the meaning of conversions between types.

use crate::Elem;
use std::fmt;

/// One element. Equality is by bits, so a NaN equals itself and the two zeros differ.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scalar {
    elem: Elem,
    bits: u64,
}

impl Scalar {
    /// Keeps the low `elem.bits()` bits; any non-zero byte is a true bool.
    pub fn from_bits(elem: Elem, bits: u64) -> Scalar {
        let bits = bits & (u64::MAX >> (64 - elem.bits()));
        Scalar { elem, bits: if elem == Elem::Bool { u64::from(bits != 0) } else { bits } }
    }

    /// Wraps into an integer type, rounds into a float type.
    pub fn from_int(elem: Elem, value: i128) -> Scalar {
        match elem {
            Elem::Bool => Scalar::from(value != 0),
            Elem::F64 => Scalar::from(value as f64),
            _ if elem.is_float() => Scalar::from_float(elem, f64::from(value as f32)),
            _ => Scalar::from_bits(elem, value as u64),
        }
    }

    /// Truncates and saturates into an integer type (NaN gives 0), and rounds once into a float type.
    pub fn from_float(elem: Elem, value: f64) -> Scalar {
        match elem {
            Elem::Bool => Scalar::from(value != 0.0),
            Elem::F32 => Scalar::from(value as f32),
            Elem::F64 => Scalar::from(value),
            _ => match (elem.minifloat(), elem.int_range()) {
                (Some(format), _) => Scalar::from_bits(elem, format.encode(rounded_to_odd(value)).into()),
                (_, Some((low, high))) => Scalar::from_int(elem, (value as i128).clamp(low, high)),
                _ => unreachable!("every type is a float or an integer"),
            },
        }
    }

    pub fn zero(elem: Elem) -> Scalar {
        Scalar { elem, bits: 0 }
    }

    /// The identity of a maximum: negative infinity, or the least integer.
    pub fn lowest(elem: Elem) -> Scalar {
        elem.int_range().map_or(Scalar::from_float(elem, f64::NEG_INFINITY), |r| Scalar::from_int(elem, r.0))
    }

    /// The identity of a minimum: infinity, or the greatest integer.
    pub fn highest(elem: Elem) -> Scalar {
        elem.int_range().map_or(Scalar::from_float(elem, f64::INFINITY), |r| Scalar::from_int(elem, r.1))
    }

    pub fn elem(self) -> Elem {
        self.elem
    }

    pub fn bits(self) -> u64 {
        self.bits
    }

    pub fn is_true(self) -> bool {
        if self.elem.is_float() { self.to_f64() != 0.0 } else { self.bits != 0 }
    }

    /// The exact value of an integer or bool; a float is truncated.
    pub fn to_int(self) -> i128 {
        if self.elem.is_signed_int() {
            let unused = 64 - self.elem.bits();
            i128::from((self.bits << unused) as i64 >> unused)
        } else if self.elem.is_float() {
            self.to_f64() as i128
        } else {
            i128::from(self.bits)
        }
    }

    /// The value, saturated to 64 signed bits.
    pub fn to_i64(self) -> i64 {
        self.to_int().clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    pub fn to_f64(self) -> f64 {
        match self.elem {
            Elem::F32 => f64::from(f32::from_bits(self.bits as u32)),
            Elem::F64 => f64::from_bits(self.bits),
            elem => match elem.minifloat() {
                Some(format) => f64::from(format.decode(self.bits as u32)),
                None => self.to_int() as f64,
            },
        }
    }

    /// Converts the value, as [`Scalar::from_int`] and [`Scalar::from_float`] do.
    pub fn cast(self, to: Elem) -> Scalar {
        if to == self.elem {
            self
        } else if self.elem.is_float() {
            Scalar::from_float(to, self.to_f64())
        } else {
            Scalar::from_int(to, self.to_int())
        }
    }
}

/// An inexact result gets an odd last bit, so that it is never taken for a tie of a narrower format.
fn rounded_to_odd(value: f64) -> f32 {
    let near = f64::from(value as f32);
    let bits = (value as f32).to_bits();
    f32::from_bits(match bits % 2 {
        0 if near.abs() < value.abs() => bits + 1,
        0 if near.abs() > value.abs() => bits - 1,
        _ => bits,
    })
}

macro_rules! scalar_from {
    ($($rust:ty => $elem:ident by $bits:expr),*) => {$(
        impl From<$rust> for Scalar {
            fn from(value: $rust) -> Scalar {
                Scalar::from_bits(Elem::$elem, $bits(value) as u64)
            }
        }
    )*};
}

scalar_from!(
    bool => Bool by u8::from, i8 => I8 by i64::from, i16 => I16 by i64::from, i32 => I32 by i64::from,
    i64 => I64 by i64::from, u8 => U8 by u64::from, u16 => U16 by u64::from, u32 => U32 by u64::from,
    u64 => U64 by u64::from, f32 => F32 by f32::to_bits, f64 => F64 by f64::to_bits
);

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.elem {
            Elem::Bool => write!(f, "{}", self.is_true()),
            Elem::F64 => write!(f, "{:?}", self.to_f64()),
            elem if elem.is_float() => write!(f, "{:?}", self.to_f64() as f32),
            _ => write!(f, "{}", self.to_int()),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}:{}", self.elem)
    }
}
