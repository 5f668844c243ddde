//! Reads the operands and attributes that hold sizes, axes and positions, as indices.

use super::Context;
use crate::limits::{self, LIST_ELEMENTS};
use crate::{Error, Result};
use kilnc_ir::{BinaryOp, Elem, Expr, Index, Value};

/// Constants saturate here. It is past every extent, and leaves room for sums.
const SATURATION: i64 = 1 << 40;

/// An integer as an index. Keeping small offsets apart shows how far two positions lie from one that is read.
fn with_offsets_apart(element: &Expr) -> Index {
    let small =
        |offset: &Expr| offset.as_index()?.as_const().filter(|offset| offset.unsigned_abs() <= 1 << 20);
    match element.as_binary(BinaryOp::Add).and_then(|(base, offset)| Some((base, small(offset)?))) {
        Some((base, offset)) if element.elem() == Elem::I64 => with_offsets_apart(base) + offset,
        _ => element.to_index(),
    }
}

fn too_long(list: &str) -> Error {
    Error::new(format!("{list} exceeds the limit of {LIST_ELEMENTS} elements"))
        .remedy("do the work with several nodes")
}

impl Context<'_> {
    /// An element of a small tensor in terms of what it is computed from, as far as that was followed.
    pub fn resolved(&self, element: &Expr) -> Expr {
        super::float_sizes::without_floats(&self.symbolic_values.resolved(element))
    }

    /// An integer as a size or position: a constant where that is known, and saturated far from overflow.
    pub fn index_of(&self, element: &Expr) -> Index {
        let index = with_offsets_apart(&self.resolved(element));
        match index.as_const() {
            Some(value) => value.clamp(-SATURATION, SATURATION).into(),
            None => index,
        }
    }

    /// The one element of an integer input.
    pub fn index(&mut self, n: usize) -> Result<Index> {
        let value = self.folded(self.input(n)?);
        let name = self.input_name(n);
        let element = self.only_element(&value, &name)?;
        Ok(self.index_of(&element))
    }

    /// The elements of an input that holds a shape, axes or the like. Their number must be known.
    pub fn indices(&mut self, n: usize) -> Result<Vec<Index>> {
        let value = self.folded(self.ranked(n, 0..=1)?);
        let count = value.count().as_usize().map_or_else(|| self.assumed_length(&value, n), Ok)?;
        if count > LIST_ELEMENTS {
            return Err(too_long(&self.input_name(n)));
        }
        Ok((0..count).map(|position| self.index_of(&value.at_flat(position))).collect())
    }

    /// Exporters cut lists out of tensors at positions that they read. Only a position out of range leaves such
    /// a list shorter than its capacity.
    fn assumed_length(&mut self, list: &Value, n: usize) -> Result<usize> {
        let length = list.count();
        let name = self.input_name(n);
        let most = usize::try_from(length.range().max)
            .ok()
            .filter(|&most| most <= 2 * limits::RANK && !length.is_known_at_entry());
        let Some(most) = most else {
            return Err(Error::new(format!("the length of {name} must be known when compiling"))
                .remedy(self.pin_or("compute it from a tensor of a fixed shape")));
        };
        let warning = Error::new(format!(
            "the length of {name} depends on data; the model may fail unless it is {most}"
        ));
        for shorter in 0..most {
            if !self.usually(!length.equals(shorter), warning.clone())? {
                return Ok(shorter);
            }
        }
        Ok(most)
    }

    /// A list that older opsets give as an attribute and newer ones as an input; `None` if it is neither.
    pub fn index_list(&mut self, attribute: &str, input: usize) -> Result<Option<Vec<Index>>> {
        let saturated = |value: i64| Index::from(value.clamp(-SATURATION, SATURATION));
        match self.opt_ints(attribute) {
            _ if self.has_input(input) => self.indices(input).map(Some),
            Some(values) if values.len() > LIST_ELEMENTS => {
                Err(too_long(&format!("attribute '{attribute}'")))
            }
            values => Ok(values.map(|values| values.into_iter().map(saturated).collect())),
        }
    }

    /// A bound on the elements of a tensor that counts things. The caller must check it.
    pub fn upper_bound(&self, value: &Value) -> Option<Index> {
        self.value_bounds.upper_bound(value)
    }

    /// Says that each element of `sums` adds up at most `count` elements of `terms`, where the IR hides that.
    pub fn note_sums(&mut self, sums: &Value, terms: &Value, count: &Index) {
        self.value_bounds.follow_sums(sums, terms, count);
    }

    /// The value as a constant, if it depends on constants alone.
    pub fn folded(&self, value: Value) -> Value {
        if value.data().is_some() { value } else { self.evaluate(&value).map_or(value, Value::constant) }
    }
}
