//! Checks an op that is bound to a C function, which has one signature.

use super::operands::check_identifier;
use crate::error::Result;
use crate::model::{Definition, Name, Role, TypeVar};

pub(super) fn check(definition: &Definition, function: &Name) -> Result<()> {
    check_identifier(function)?;
    if let Some(comprehension) = definition.comprehensions.first() {
        let error = comprehension
            .target
            .operand
            .span
            .error(format!("`{function}` computes this op, so it has no statements"));
        return Err(error.help("put them in an op of their own"));
    }
    for operand in &definition.operands {
        let name = &operand.name;
        let (cause, help) = match (&operand.role, operand.ty()) {
            (Role::FunctionAttr { .. }, _) => {
                (format!("the function attribute `{name}`"), "pass an integer instead")
            }
            (_, Some(TypeVar::Variable(variable))) => {
                (format!("`{name}` of any type {variable}"), "give it one type, such as f32")
            }
            (Role::Scalar { .. }, Some(TypeVar::Fixed(elem))) if elem.is_storage() => {
                (format!("the scalar `{name}` of type {elem}"), "make it f32")
            }
            _ => continue,
        };
        return Err(name.span.error(format!("a C function cannot take {cause}")).help(help));
    }
    Ok(())
}
