//! The forms in which a sum reads a tensor of bytes.

use crate::uses::has_load;
use kilnc_ir::{Elem, Expr, ExprKind, Index, Value};

/// The `I32` that is `offset` plus `source[at]` where the guard holds, and plus the border elsewhere.
pub struct ByteOperand {
    pub source: Value,
    pub at: Vec<Index>,
    /// The guard, which reads nothing, and the border, an `I32` that is the same everywhere.
    pub padding: Option<(Expr, Expr)>,
    pub offset: i64,
}

impl ByteOperand {
    pub fn of(expr: &Expr) -> Option<ByteOperand> {
        if expr.elem() != Elem::I32 {
            return None;
        }
        let (expr, offset) = expr.without_offset();
        let inner = if let ExprKind::Cast(inner) = expr.kind() { inner } else { expr };
        let operand = match inner.kind() {
            ExprKind::Load(source, at)
                if matches!(source.elem(), Elem::I8 | Elem::U8) && source.data().is_none() =>
            {
                ByteOperand { source: source.clone(), at: at.clone(), padding: None, offset }
            }
            ExprKind::Select(guard, value, border) if border.free_vars().is_empty() && !has_load(guard) => {
                let inside = ByteOperand::of(&value.cast(Elem::I32))?;
                if inside.padding.is_some() {
                    return None;
                }
                let border = border.cast(Elem::I32) - inside.offset;
                ByteOperand {
                    padding: Some((guard.clone(), border)),
                    offset: inside.offset + offset,
                    ..inside
                }
            }
            _ => return None,
        };
        if operand.at.iter().any(Index::reads_data) || operand.offset.abs() > 255 {
            return None;
        }
        if let Some((_, border)) = &operand.padding {
            let (least_byte, most_byte) = operand.source.elem().int_range()?;
            let (least, most) = border.int_range()?;
            if least < least_byte || most > most_byte {
                return None;
            }
        }
        Some(operand)
    }

    /// Whether the padding is zero, and every value within 255 of it.
    pub fn is_centred(&self) -> bool {
        let is_zero_point = |(least, most)| (least..=most).contains(&-i128::from(self.offset));
        self.source.elem().int_range().is_some_and(is_zero_point)
            && self.padding.iter().all(|(_, border)| border.is(-self.offset as f64))
    }

    /// The border, if it is read exactly where the subscripts leave the source.
    pub fn outer_border(&self) -> Option<&Expr> {
        let (guard, border) = self.padding.as_ref()?;
        let given = guard.conjuncts();
        let bounds = self.source.holds(&self.at).conjuncts();
        let are_the_same =
            given.iter().all(|part| bounds.contains(part)) && bounds.iter().all(|part| given.contains(part));
        are_the_same.then_some(border)
    }
}
