//! The scalar operators and their meaning. None is undefined for any operand.

use crate::{Elem, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum UnaryOp {
    /// Wraps on integers.
    Neg,
    /// Wraps on integers.
    Abs,
    /// Logical on bools, bitwise on integers.
    Not,
    Floor,
    Ceil,
    Trunc,
    /// Halves go to the even neighbour.
    RoundEven,
    /// Halves go away from zero.
    RoundAway,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Erf,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum BinaryOp {
    /// Integer `Add`, `Sub` and `Mul` wrap.
    Add,
    Sub,
    Mul,
    /// Integers truncate; `x / 0` is 0, and `MIN / -1` wraps.
    Div,
    /// Has the sign of the dividend; an integer `x % 0` is 0.
    Rem,
    /// Integers wrap, and a negative exponent truncates the result.
    Pow,
    /// `Min` and `Max` give NaN if either operand is NaN, and count -0 as less than +0.
    Min,
    Max,
    And,
    Or,
    Xor,
    /// A count outside `0..bits` shifts everything out.
    Shl,
    /// Arithmetic on signed types.
    Shr,
    /// The high 32 bits of the 64-bit product of two `I32`.
    MulHigh,
    Equal,
    Less,
    LessEqual,
}

impl UnaryOp {
    pub(crate) const ALL: [UnaryOp; 26] = {
        use UnaryOp::*;
        [
            Neg, Abs, Not, Floor, Ceil, Trunc, RoundEven, RoundAway, Sqrt, Exp, Expm1, Log, Log1p, Erf, Sin,
            Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
        ]
    };

    pub fn accepts(self, elem: Elem) -> bool {
        !elem.is_storage()
            && match self {
                UnaryOp::Neg | UnaryOp::Abs => elem != Elem::Bool,
                UnaryOp::Not => !elem.is_float(),
                _ => elem.is_float(),
            }
    }

    /// Whether this costs many instructions, and so is not worth computing twice.
    pub fn is_costly(self) -> bool {
        self >= UnaryOp::Sqrt
    }

    pub fn apply(self, operand: Scalar) -> Scalar {
        use UnaryOp::*;
        let elem = operand.elem();
        if !elem.is_float() {
            let value = operand.to_int();
            let result = match self {
                Neg => -value,
                Abs => value.abs(),
                Not if elem == Elem::Bool => 1 - value,
                Not => !value,
                _ => value,
            };
            return Scalar::from_int(elem, result);
        }
        // The libm crate gives the same bits on every host, which keeps folded constants reproducible.
        let function: fn(f64) -> f64 = match self {
            Neg | Not => |x| -x,
            Abs => f64::abs,
            Floor => f64::floor,
            Ceil => f64::ceil,
            Trunc => f64::trunc,
            RoundEven => f64::round_ties_even,
            RoundAway => f64::round,
            Sqrt => f64::sqrt,
            Exp => libm::exp,
            Expm1 => libm::expm1,
            Log => libm::log,
            Log1p => libm::log1p,
            Erf => libm::erf,
            Sin => libm::sin,
            Cos => libm::cos,
            Tan => libm::tan,
            Asin => libm::asin,
            Acos => libm::acos,
            Atan => libm::atan,
            Sinh => libm::sinh,
            Cosh => libm::cosh,
            Tanh => libm::tanh,
            Asinh => libm::asinh,
            // The crate looks at the magnitude alone.
            Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
            Atanh => libm::atanh,
        };
        Scalar::from_float(elem, function(operand.to_f64()))
    }
}

impl BinaryOp {
    pub(crate) const ALL: [BinaryOp; 17] = {
        use BinaryOp::*;
        [Add, Sub, Mul, Div, Rem, Pow, Min, Max, And, Or, Xor, Shl, Shr, MulHigh, Equal, Less, LessEqual]
    };

    /// Its sign in C, if it has one.
    pub fn sign(self) -> Option<&'static str> {
        use BinaryOp::*;
        let arithmetic = [(Add, "+"), (Sub, "-"), (Mul, "*"), (Div, "/"), (Rem, "%")];
        let bitwise = [(And, "&"), (Or, "|"), (Xor, "^"), (Shl, "<<"), (Shr, ">>")];
        let comparisons = [(Equal, "=="), (Less, "<"), (LessEqual, "<=")];
        let mut signs = arithmetic.into_iter().chain(bitwise).chain(comparisons);
        signs.find(|(op, _)| *op == self).map(|(_, sign)| sign)
    }

    pub fn is_comparison(self) -> bool {
        self >= BinaryOp::Equal
    }

    pub fn accepts(self, elem: Elem) -> bool {
        use BinaryOp::*;
        !elem.is_storage()
            && match self {
                Add | Sub | Mul | Div | Rem | Pow => elem != Elem::Bool,
                And | Or | Xor => !elem.is_float(),
                Shl | Shr => elem.is_int(),
                MulHigh => elem == Elem::I32,
                Min | Max | Equal | Less | LessEqual => true,
            }
    }

    /// The starting value of a reduction, for the operators whose order a schedule may change.
    pub fn identity(self, elem: Elem) -> Option<Scalar> {
        match self {
            BinaryOp::Add | BinaryOp::Or | BinaryOp::Xor => Some(Scalar::zero(elem)),
            BinaryOp::Mul => Some(Scalar::from_int(elem, 1)),
            BinaryOp::And => Some(Scalar::from_int(elem, -1)),
            BinaryOp::Min => Some(Scalar::highest(elem)),
            BinaryOp::Max => Some(Scalar::lowest(elem)),
            _ => None,
        }
    }

    pub fn apply(self, left: Scalar, right: Scalar) -> Scalar {
        match left.elem() {
            elem if elem.is_float() => self.apply_float(elem, left.to_f64(), right.to_f64()),
            elem => self.apply_int(elem, left.to_int(), right.to_int()),
        }
    }

    /// Rounding an `f64` result to `F32` equals `F32` arithmetic for `+ - * /`.
    fn apply_float(self, elem: Elem, a: f64, b: f64) -> Scalar {
        use BinaryOp::*;
        let result = match self {
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a / b,
            Rem => a % b,
            Pow => libm::pow(a, b),
            Min if a < b || a.is_nan() || (a == b && a.is_sign_negative()) => a,
            Max if a > b || a.is_nan() || (a == b && a.is_sign_positive()) => a,
            Min | Max => b,
            Equal => return (a == b).into(),
            Less => return (a < b).into(),
            LessEqual => return (a <= b).into(),
            And | Or | Xor | Shl | Shr | MulHigh => f64::NAN,
        };
        Scalar::from_float(elem, result)
    }

    fn apply_int(self, elem: Elem, a: i128, b: i128) -> Scalar {
        use BinaryOp::*;
        let shift = if (0..i128::from(elem.bits())).contains(&b) { b as u32 } else { 64 };
        let result = match self {
            Add => a + b,
            Sub => a - b,
            Mul => a.wrapping_mul(b),
            Div => a.checked_div(b).unwrap_or(0),
            Rem => a.checked_rem(b).unwrap_or(0),
            Pow if b < 0 && a.abs() != 1 => 0,
            Pow => (0..64).rev().fold(1i128, |power, bit| {
                power.wrapping_mul(power).wrapping_mul(if b.abs() >> bit & 1 == 1 { a } else { 1 })
            }),
            Min => a.min(b),
            Max => a.max(b),
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            Shl => a << shift,
            Shr => a >> shift,
            MulHigh => (a * b) >> 32,
            Equal => return (a == b).into(),
            Less => return (a < b).into(),
            LessEqual => return (a <= b).into(),
        };
        Scalar::from_int(elem, result)
    }
}
