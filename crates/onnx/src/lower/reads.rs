//! Refuses a node that gives an attribute or an input which its lowering never read, as the result would be that
//! of another node. What has no effect is passed to [`Context::ignore`] or [`Context::ignore_inputs`].

use super::Context;
use crate::model::Attribute;
use crate::{Error, Result};
use std::cell::RefCell;
use std::collections::BTreeSet;

/// Asking whether something is there does not count as reading it.
#[derive(Default)]
pub(super) struct Reads {
    attributes: RefCell<BTreeSet<String>>,
    inputs: RefCell<BTreeSet<usize>>,
}

impl Reads {
    pub fn note_attribute(&self, name: &str) {
        self.attributes.borrow_mut().insert(name.into());
    }

    pub fn note_input(&self, n: usize) {
        self.inputs.borrow_mut().insert(n);
    }
}

impl Context<'_> {
    /// Declares that these attributes have no effect on this node.
    pub fn ignore(&self, attributes: &[&str]) {
        for name in attributes.iter() {
            self.current.reads.note_attribute(name);
        }
    }

    /// Declares that these inputs have no effect on this node.
    pub fn ignore_inputs(&self, inputs: &[usize]) {
        for &n in inputs.iter() {
            self.current.reads.note_input(n);
        }
    }

    pub(super) fn check_all_read(&self) -> Result<()> {
        // The first opset's hint that an input may be overwritten.
        self.ignore(&["consumed_inputs"]);
        let reads = &self.current.reads;
        let attribute = self.node().stated_attributes().find(|(name, value)| {
            !reads.attributes.borrow().contains(*name) && !self.is_default(name, value)
        });
        let input =
            (0..self.input_count()).find(|n| self.has_input(*n) && !reads.inputs.borrow().contains(n));
        let unread =
            attribute.map(|(name, _)| format!("attribute '{name}'")).or(input.map(|n| self.input_name(n)));
        unread.map_or(Ok(()), |unread| {
            Err(Error::new(format!("{unread} is not supported on this node"))
                .remedy("export the model without it, or remove it if it has no effect"))
        })
    }

    /// To state a default is the same as to leave it out.
    fn is_default(&self, name: &str, value: &Attribute) -> bool {
        match (value, self.current.schema.and_then(|schema| schema.default(name))) {
            (Attribute::Int(given), Some(Attribute::Int(default))) => given == default,
            (Attribute::Float(given), Some(Attribute::Float(default))) => given == default,
            (Attribute::String(given), Some(Attribute::String(default))) => given == default,
            _ => false,
        }
    }
}
