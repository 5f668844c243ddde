//! The forms in which a sum reads a tensor of bytes.

use kilnc_ir::{Elem, Expr, ExprKind, Index, Value};

/// The `I32` that is `offset` plus `source[at]` where the guard holds, and plus the border elsewhere.
pub struct Operand {
    pub source: Value,
    pub at: Vec<Index>,
    /// The guard, which reads nothing, and the border, an `I32` that is the same everywhere.
    pub padding: Option<(Expr, Expr)>,
    pub offset: i64,
}

impl Operand {
    pub fn of(expr: &Expr) -> Option<Operand> {
        let (expr, offset) = Some(expr).filter(|expr| expr.elem() == Elem::I32)?.without_offset();
        let inner = if let ExprKind::Cast(inner) = expr.kind() { inner } else { expr };
        let operand = match inner.kind() {
            ExprKind::Load(source, at)
                if matches!(source.elem(), Elem::I8 | Elem::U8) && source.data().is_none() =>
            {
                Operand { source: source.clone(), at: at.clone(), padding: None, offset }
            }
            ExprKind::Select(guard, value, border) if border.free_vars().is_empty() => {
                let inner = Operand::of(&value.cast(Elem::I32)).filter(|inner| inner.padding.is_none())?;
                let padding = Some((guard.clone(), border.cast(Elem::I32) - inner.offset));
                guard.all().iter().all(|part| part.as_load().is_none()).then_some(())?;
                Operand { padding, offset: inner.offset + offset, ..inner }
            }
            _ => return None,
        };
        let (least, most) = operand.source.elem().int_range()?;
        let is_byte =
            |border: &Expr| border.int_range().is_some_and(|range| least <= range.0 && range.1 <= most);
        let is_plain = !operand.at.iter().any(Index::reads_data) && operand.offset.abs() <= 255;
        (is_plain && operand.padding.iter().all(|(_, border)| is_byte(border))).then_some(operand)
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
        let [given, bounds] = [guard.conjuncts(), self.source.holds(&self.at).conjuncts()];
        (given.iter().all(|part| bounds.contains(part)) && bounds.iter().all(|part| given.contains(part)))
            .then_some(border)
    }
}
