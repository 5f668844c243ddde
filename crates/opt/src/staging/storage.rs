//! How a tensor of bytes is held: in which type, and inside what border.

use crate::Options;
use crate::byte_operand::ByteOperand;
use crate::padding::span;
use kilnc_ir::{Builder, Elem, Expr, Index, Rewriter, Tensor, Value, Var, Write};

/// The widest border that is stored.
const WIDEST_MARGIN: i64 = 16;

/// Holds `element + shift` as `elem`.
pub struct Storage {
    elem: Elem,
    shift: i64,
    /// The width of the border before and after each axis.
    margins: Vec<[i64; 2]>,
    /// What the margins stand for, if any reader cares.
    border: Option<Expr>,
}

/// How far the subscripts reach outside the source.
fn overhang(operand: &ByteOperand) -> Option<Vec<[i64; 2]>> {
    let margins = |(at, extent): (&Index, &Index)| {
        let least = |needed: Index| (0..=WIDEST_MARGIN).find(|&margin| needed.is_at_most(&margin.into()));
        let (low, high) = if at.is_within(extent) { (0.into(), extent - 1) } else { span(at)? };
        Some([least(-low)?, least(high + 1 - extent)?])
    };
    operand.at.iter().zip(operand.source.shape()).map(margins).collect()
}

impl Storage {
    fn tight(source: &Value, elem: Elem, shift: i64) -> Storage {
        Storage { elem, shift, margins: vec![[0; 2]; source.rank()], border: None }
    }

    pub fn in_floats(operand: &ByteOperand) -> Storage {
        Storage::tight(&operand.source, Elem::F32, operand.offset)
    }

    /// `None` if the source will do as it is.
    pub fn for_dots(
        operand: &ByteOperand,
        reduced: &[Var],
        weights: &Tensor,
        options: &Options,
        may_grow: bool,
    ) -> Option<Storage> {
        let source = &operand.source;
        let own = operand.source.elem();
        let best = options.dots.iter().find(|dot| dot.is_exact_for(weights))?;
        let depth =
            options.dots.iter().filter(|dot| dot.operands == best.operands).map(|dot| dot.depth).max()?;
        let elem = if best.operands.contains(&own) { own } else { best.operands[0] };
        let shift = if elem.bytes() == 1 { elem.int_range()?.0 - own.int_range()?.0 } else { 0 };
        let mut storage = Storage::tight(source, elem, shift as i64);
        if !may_grow {
            return (shift != 0).then_some(storage);
        }
        if let Some((border, margins)) = operand.outer_border().zip(overhang(operand)) {
            storage.border = Some(border.clone());
            storage.margins = margins;
        }
        // The last step along a run may read past it, for weights of zero.
        let is_innermost =
            |axis: &&Var| Index::flatten(&operand.at, source.shape()).stride(axis).is_some_and(|s| s.is(1));
        let is_whole = |axis: &Var| axis.extent().is_multiple_of(&depth.into());
        if let Some(outer) = source.shape().iter().position(|extent| !extent.is(1))
            && !reduced.iter().find(is_innermost).is_none_or(is_whole)
        {
            let row = Index::product(&source.shape()[outer + 1..]).range().min.max(1);
            storage.margins[outer][1] += (depth as i64 + row - 2) / row;
        }
        let has_margins = storage.margins.as_flattened().iter().any(|&margin| margin > 0);
        (elem != own || has_margins).then_some(storage)
    }

    /// Makes room for another reader, if it wants the same type and border.
    pub fn widen(&mut self, other: &Storage) {
        let agrees = self.border.as_ref().zip(other.border.as_ref()).is_none_or(|(own, other)| own == other);
        if self.elem == other.elem && self.shift == other.shift && agrees {
            self.border = self.border.take().or(other.border.clone());
            for (own, other) in self.margins.as_flattened_mut().iter_mut().zip(other.margins.as_flattened()) {
                *own = *other.max(own);
            }
        }
    }

    /// Gives up a border that is computed after the tensor.
    pub fn keep_border_if(&mut self, exists: impl Fn(&Value) -> bool) {
        let is_ready =
            |border: &Expr| border.all().iter().filter_map(Expr::as_load).all(|(value, _)| exists(value));
        self.border = self.border.take().filter(|border| {
            is_ready(border) && border.all().iter().all(|part| part.own_symbols().is_empty())
        });
    }

    fn stored(&self, byte: &Expr) -> Expr {
        let wide = byte.cast(Elem::I32);
        let (rest, offset) = wide.without_offset();
        (rest + (offset + self.shift)).cast(self.elem)
    }

    fn inside(&self, at: &[Index]) -> Vec<Index> {
        at.iter().zip(&self.margins).map(|(at, [before, _])| at + *before).collect()
    }

    pub fn build(
        &self,
        builder: &mut Builder,
        source: &Value,
        element: impl FnOnce(&[Index]) -> Expr,
    ) -> Value {
        let inner = source.shape();
        let outer: Vec<Index> =
            inner.iter().zip(&self.margins).map(|(extent, [a, b])| extent + (a + b)).collect();
        if outer == inner {
            return builder.compute(self.elem, inner, |at| self.stored(&element(at)));
        }
        let border = self.border.as_ref().map_or(Expr::zero(self.elem), |border| self.stored(border));
        let mut writes = vec![Write::new(inner, |at| (self.inside(at), self.stored(&element(at))))];
        for (axis, &[before, after]) in self.margins.iter().enumerate() {
            for (first, width) in [(0.into(), before), (&inner[axis] + before, after)] {
                let extents = [&inner[..axis], &[width.into()], &outer[axis + 1..]].concat();
                writes.push(Write::new(&extents, |at| {
                    let subscripts =
                        [&self.inside(&at[..axis])[..], &[&at[axis] + first], &at[axis + 1..]].concat();
                    (subscripts, border.clone())
                }));
            }
        }
        builder.assemble(self.elem, &outer, writes)
    }

    /// An element of the source in a type that holds it and its shift.
    pub fn read(&self, staged: &Value, at: &[Index], elem: Elem) -> Expr {
        staged.at(&self.inside(at)).cast(elem) - self.shift
    }

    pub fn read_operand(&self, staged: &Value, operand: &ByteOperand, rewriter: &mut Rewriter) -> Expr {
        let fits = |needed: Vec<[i64; 2]>| {
            needed.as_flattened().iter().zip(self.margins.as_flattened()).all(|(a, b)| a <= b)
        };
        let is_stored = self.border.is_some() && operand.outer_border() == self.border.as_ref();
        let load = staged.at(&self.inside(&operand.at));
        let element = match &operand.padding {
            Some((guard, border)) if !(is_stored && overhang(operand).is_some_and(fits)) => {
                guard.select(load, self.stored(&rewriter.expr(border)))
            }
            _ => load,
        };
        element.cast(Elem::I32) + (operand.offset - self.shift)
    }

    /// A centred operand as an `F32`, if that is what is stored.
    pub fn read_centred(&self, staged: &Value, operand: &ByteOperand) -> Option<Expr> {
        let guard = operand.padding.as_ref().map_or(true.into(), |(guard, _)| guard.clone());
        if self.elem != Elem::F32 || self.shift != operand.offset {
            return None;
        }
        Some(guard.select(staged.at(&operand.at), 0.0))
    }
}
