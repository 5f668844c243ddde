//! Element types. Arithmetic exists only on those that C has; the rest are storage types.

use crate::minifloat::{Minifloat, Specials};
use std::fmt;

/// The type of a scalar, or of a tensor's elements.
///
/// Inside the IR every element takes at least one byte. Front ends pack narrower ones at the interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Elem {
    Bool,
    I2,
    I4,
    I8,
    I16,
    I32,
    I64,
    U2,
    U4,
    U8,
    U16,
    U32,
    U64,
    F4E2M1,
    F6E2M3,
    F6E3M2,
    F8E4M3Fn,
    F8E4M3Fnuz,
    F8E5M2,
    F8E5M2Fnuz,
    F8E8M0,
    F16,
    BF16,
    F32,
    F64,
}

impl Elem {
    pub(crate) const ALL: [Elem; 25] = {
        use Elem::*;
        [
            Bool, I2, I4, I8, I16, I32, I64, U2, U4, U8, U16, U32, U64, F4E2M1, F6E2M3, F6E3M2, F8E4M3Fn,
            F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F8E8M0, F16, BF16, F32, F64,
        ]
    };

    /// Significant bits; a bool counts as a byte.
    pub fn bits(self) -> u32 {
        use Elem::*;
        match self {
            I2 | U2 => 2,
            I4 | U4 | F4E2M1 => 4,
            F6E2M3 | F6E3M2 => 6,
            Bool | I8 | U8 | F8E4M3Fn | F8E4M3Fnuz | F8E5M2 | F8E5M2Fnuz | F8E8M0 => 8,
            I16 | U16 | F16 | BF16 => 16,
            I32 | U32 | F32 => 32,
            I64 | U64 | F64 => 64,
        }
    }

    /// Bytes that one element takes inside the IR.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    pub fn is_signed_int(self) -> bool {
        (Elem::I2..=Elem::I64).contains(&self)
    }

    pub fn is_unsigned_int(self) -> bool {
        (Elem::U2..=Elem::U64).contains(&self)
    }

    pub fn is_int(self) -> bool {
        self.is_signed_int() || self.is_unsigned_int()
    }

    pub fn is_float(self) -> bool {
        self >= Elem::F4E2M1
    }

    /// The type that arithmetic on this one is done in: itself, unless it is a storage type.
    pub fn arithmetic(self) -> Elem {
        match self {
            Elem::I2 | Elem::I4 => Elem::I8,
            Elem::U2 | Elem::U4 => Elem::U8,
            Elem::F64 => Elem::F64,
            _ if self.is_float() => Elem::F32,
            _ => self,
        }
    }

    /// Whether values can only be moved, selected and cast.
    pub fn is_storage(self) -> bool {
        self.arithmetic() != self
    }

    /// The unsigned integer type that takes as many bytes.
    pub fn unsigned_container(self) -> Elem {
        match self.bytes() {
            1 => Elem::U8,
            2 => Elem::U16,
            4 => Elem::U32,
            _ => Elem::U64,
        }
    }

    /// The least and greatest value of an integer or bool type.
    pub fn int_range(self) -> Option<(i128, i128)> {
        match self {
            Elem::Bool => Some((0, 1)),
            _ if self.is_signed_int() => Some((-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1)),
            _ if self.is_unsigned_int() => Some((0, (1 << self.bits()) - 1)),
            _ => None,
        }
    }

    /// The encoding of a float narrower than `F32`.
    pub fn minifloat(self) -> Option<Minifloat> {
        let (exponent_bits, mantissa_bits, bias, specials) = match self {
            Elem::F4E2M1 => (2, 1, 1, Specials::None),
            Elem::F6E2M3 => (2, 3, 1, Specials::None),
            Elem::F6E3M2 => (3, 2, 3, Specials::None),
            Elem::F8E4M3Fn => (4, 3, 7, Specials::NanAllOnes),
            Elem::F8E4M3Fnuz => (4, 3, 8, Specials::NanNegativeZero),
            Elem::F8E5M2 => (5, 2, 15, Specials::Ieee),
            Elem::F8E5M2Fnuz => (5, 2, 16, Specials::NanNegativeZero),
            Elem::F8E8M0 => (8, 0, 127, Specials::PowerOfTwo),
            Elem::F16 => (5, 10, 15, Specials::Ieee),
            Elem::BF16 => (8, 7, 127, Specials::Ieee),
            _ => return None,
        };
        Some(Minifloat { exponent_bits, mantissa_bits, bias, specials })
    }
}

impl fmt::Display for Elem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
