//! Reads the term of a reduction as quantised factors times a scale, and recodes the factors that are constant.

use super::{IntegerPass, MOST_DEFINITIONS};
use crate::uses::{has_load, has_reduction};
use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Index, Scalar, Tensor, Value};

/// `bytes - zero_point` where the guard holds, and 0 elsewhere.
#[derive(Clone)]
pub(super) struct Centred {
    pub guard: Expr,
    pub bytes: Expr,
    /// It has the type of the bytes.
    pub zero_point: Expr,
}

/// The product of one or two factors, times a float.
pub(super) struct Scaled {
    pub factors: Vec<Centred>,
    pub scale: Expr,
}

impl Scaled {
    fn of_bytes(bytes: &Expr, zero_point: Expr) -> Scaled {
        let factor = Centred { guard: true.into(), bytes: bytes.clone(), zero_point };
        Scaled { factors: vec![factor], scale: Expr::float(Elem::F32, 1.0) }
    }
}

impl IntegerPass {
    /// `padding` is what a guard may give where it does not hold. `depth` counts the steps taken so far.
    pub(super) fn scaled(&self, expr: &Expr, padding: Scalar, depth: usize) -> Option<Scaled> {
        if depth > MOST_DEFINITIONS {
            return None;
        }
        let inner = |expr: &Expr| self.scaled(expr, padding, depth + 1);
        match expr.kind() {
            ExprKind::Load(..) => inner(&self.definition(expr)?),
            ExprKind::Cast(_) => {
                let bytes = self.bytes_under_cast(expr)?;
                Some(Scaled::of_bytes(bytes, Expr::zero(bytes.elem())))
            }
            ExprKind::Binary(BinaryOp::Sub, minuend, zero) => {
                let bytes = self.bytes_under_cast(minuend)?;
                Some(Scaled::of_bytes(bytes, self.zero_point(zero, bytes.elem())?))
            }
            ExprKind::Select(guard, value, border) if border.as_const() == Some(padding) => {
                let mut scaled = inner(value)?;
                let [factor] = &mut scaled.factors[..] else { return None };
                factor.guard = guard.and(&factor.guard);
                if has_load(&factor.guard) { None } else { Some(scaled) }
            }
            ExprKind::Binary(BinaryOp::Mul, a, b) => match (inner(a), inner(b)) {
                (Some(a), Some(b)) if a.factors.len() + b.factors.len() == 2 => {
                    Some(Scaled { factors: [a.factors, b.factors].concat(), scale: a.scale * b.scale })
                }
                (Some(scaled), None) if expr.elem() == Elem::F32 && !has_reduction(b) => {
                    Some(Scaled { scale: scaled.scale * b, ..scaled })
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn bytes_under_cast<'a>(&self, expr: &'a Expr) -> Option<&'a Expr> {
        match expr.kind() {
            ExprKind::Cast(bytes) if self.is_narrow(bytes.elem()) => Some(bytes),
            _ => None,
        }
    }

    /// A zero point in the type of the bytes that it is subtracted from, if it fits that type.
    fn zero_point(&self, zero: &Expr, elem: Elem) -> Option<Expr> {
        if let Some(number) = zero.as_const()
            && number.cast(elem).to_f64() == number.to_f64()
        {
            return Some(number.cast(elem).into());
        }
        let bytes = self.bytes_under_cast(zero)?;
        if bytes.elem() != elem {
            return None;
        }
        Some(uniform(bytes).unwrap_or_else(|| bytes.clone()))
    }
}

impl Centred {
    /// The bytes as an `I32`, with the zero point in the padding.
    pub fn padded(&self) -> Expr {
        self.guard.select(&self.bytes, &self.zero_point).cast(Elem::I32)
    }

    pub fn zero(&self) -> Expr {
        self.zero_point.cast(Elem::I32)
    }

    /// The form in which a schedule can skip the padding.
    pub fn guarded(&self) -> Expr {
        self.guard.select(self.bytes.cast(Elem::I32) - self.zero(), 0)
    }

    fn recoded(&self, bytes: Expr, zero_point: Expr) -> Centred {
        Centred { guard: self.guard.clone(), bytes, zero_point }
    }

    /// Constant weights of four bits as signed ones. A zero point of 8 becomes 0.
    pub fn as_signed_nibbles(&self) -> Option<Centred> {
        let (data, at) = weights_in(&self.bytes)?;
        if data.elem().bits() != 4 {
            return None;
        }
        let offset = if data.elem() == Elem::U4 { 8 } else { 0 };
        let zero_fits = offset == 0 || self.zero().int_range().is_some_and(|(_, most)| most < 128);
        if !zero_fits {
            return None;
        }
        let signed = Tensor::new(Elem::I4, data.shape(), data.iter().map(|weight| weight.to_i64() - offset));
        let bytes = Value::constant(signed.derived_from(data)).at(at).cast(Elem::I8);
        Some(self.recoded(bytes, (self.zero() - offset).cast(Elem::I8)))
    }

    /// Signed nibbles, stored as one byte each.
    pub fn in_bytes(&self) -> Centred {
        let (data, at) = weights_in(&self.bytes).expect("nibbles are constant");
        let bytes =
            Value::constant(Tensor::new(Elem::I8, data.shape(), data.iter()).derived_from(data)).at(at);
        self.recoded(bytes, self.zero_point.clone())
    }

    /// Unsigned constant weights as signed ones, which the kernels take. A zero point of 128 becomes 0.
    pub fn as_signed_bytes(&self) -> Option<Centred> {
        let (value, at) = self.bytes.as_load()?;
        let data = value.data()?;
        if data.elem() != Elem::U8 {
            return None;
        }
        let flipped: Vec<u8> = data.bytes().iter().map(|byte| byte ^ 0x80).collect();
        let signed = Tensor::from_bytes(Elem::I8, data.shape().to_vec(), flipped)?.derived_from(data);
        Some(self.recoded(Value::constant(signed).at(at), (self.zero() - 128).cast(Elem::I8)))
    }

    /// Constant weights less their zero point, in 16 bits. `None` if the zero point is 0 already.
    pub fn as_centred_words(&self) -> Option<Centred> {
        let (value, at) = self.bytes.as_load()?;
        let data = value.data()?;
        let zero = self.zero_point.as_const()?.to_i64();
        if zero == 0 {
            return None;
        }
        let centred = Tensor::new(Elem::I16, data.shape(), data.iter().map(|byte| byte.to_i64() - zero));
        Some(self.recoded(Value::constant(centred.derived_from(data)).at(at), Expr::zero(Elem::I16)))
    }
}

/// The constant and the subscripts that an expression reads, and at most widens.
pub(super) fn weights_in(expr: &Expr) -> Option<(&Tensor, &[Index])> {
    let (value, at) = expr.before_widening().as_load()?;
    Some((value.data()?, at))
}

/// The one value of a load from a constant whose elements are all equal.
fn uniform(load: &Expr) -> Option<Expr> {
    let (data, _) = weights_in(load)?;
    let first = data.iter().next()?;
    if data.is_replaceable() || data.iter().any(|element| element != first) {
        return None;
    }
    Some(first.cast(load.elem()).into())
}
