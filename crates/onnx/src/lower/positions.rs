//! Reads the operands and attributes that hold sizes, axes and positions, as indices.

use super::Context;
use crate::limits::{self, LIST_ELEMENTS};
use crate::{Error, Result};
use kilnc_ir::{Index, Value};
use kilnc_nn::Checks;
use kilnc_nn::sizes::{SATURATION, Sizing};

fn too_long(list: &str) -> Error {
    Error::new(format!("{list} exceeds the limit of {LIST_ELEMENTS} elements"))
        .remedy("do the work with several nodes")
}

impl Context<'_> {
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
}
