//! Turns a [`Definition`] into an [`Op`], or says at its place what is wrong with it.
//!
//! These checks need no operand types or sizes; instantiation makes the rest.

mod bounds;
mod comprehensions;
mod external;
mod operands;
mod types;

use crate::error::{Result, Source};
use crate::model::{Definition, Op};
use std::sync::Arc;
pub(crate) use types::not_an_integer;

/// Whether values of two different type variables may meet without a cast.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Variables {
    Distinct,
    /// LLVM's rule: they only have to be equal where the op is used.
    MayCoincide,
}

pub(crate) fn check(
    mut definition: Definition,
    variables: Variables,
    source: Option<&Arc<Source>>,
) -> Result<Op> {
    operands::check(&mut definition)
        .and_then(|()| match &definition.external {
            Some(function) => external::check(&definition, function),
            None => comprehensions::check(&mut definition),
        })
        .and_then(|()| types::check(&mut definition, variables))
        .and_then(|()| bounds::check(&definition))
        .map_err(|error| error.within(source))?;
    Ok(Op { definition, source: source.cloned() })
}
