//! Refuses a node that gives an option or an input which its lowering never read, as the result would be that of
//! another node. An option that has no effect is passed to [`Context::ignore`].

use crate::context::Context;
use crate::ops;
use kilnc_ir::{Error, Result};
use std::cell::RefCell;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Reads {
    options: RefCell<BTreeSet<String>>,
    inputs: RefCell<BTreeSet<usize>>,
}

impl Reads {
    pub fn note_option(&self, name: &str) {
        self.options.borrow_mut().insert(name.into());
    }

    pub fn note_input(&self, n: usize) {
        self.inputs.borrow_mut().insert(n);
    }
}

impl Context<'_> {
    /// Declares that these options have no effect on this node.
    pub fn ignore(&self, options: &[&str]) {
        for name in options.iter() {
            self.reads().note_option(name);
        }
    }

    pub fn check_all_read(&self) -> Result<()> {
        let node = self.node();
        let reads = self.reads();
        let unsupported = |what: String| {
            Error::new(format!("{what} is not supported on this node"))
                .remedy("convert the model without it, or remove it if it has no effect")
        };
        let stated = if node.is_custom { ops::attribute_names(node)? } else { self.options()?.stated()? };
        if let Some(name) = stated.iter().find(|name| !reads.options.borrow().contains(*name)) {
            return Err(unsupported(format!("the option '{name}'")));
        }
        for (n, input) in node.inputs.iter().enumerate() {
            if input.is_some() && !reads.inputs.borrow().contains(&n) {
                return Err(unsupported(format!("input {n}")));
            }
        }
        Ok(())
    }
}
