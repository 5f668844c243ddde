//! Applies an op that is bound to a C function. The function takes the operands in order, then each symbol.

use super::bindings::{Bindings, check_rank, describe, require_equal};
use super::extents::size;
use crate::error::Result;
use crate::model::{Name, Operand, Role};
use kilnc_ir::{Builder, Elem, Expr, ExternalOperand, Index, MAX_EXTENT, Status, Value};

pub(super) fn call(builder: &mut Builder, bindings: &mut Bindings, function: &Name) -> Result<Vec<Value>> {
    let definition = bindings.definition;
    let mut arguments = Vec::new();
    let mut output_elems = Vec::new();
    for operand in &definition.operands {
        let (name, Some(ty)) = (&operand.name, operand.ty()) else { continue };
        let elem = bindings.elem_of(ty, name.span)?;
        let given = bindings.tensors.get(name.text.as_str()).cloned();
        let argument = match (&operand.role, given) {
            (Role::Scalar { .. }, Some(scalar)) => ExternalOperand::Scalar(scalar.at_flat(0).cast(elem)),
            (_, Some(tensor)) => ExternalOperand::Input(elem, tensor),
            (Role::Local { .. }, _) => ExternalOperand::Scratch(elem, shape(builder, bindings, operand)?),
            _ => {
                output_elems.push(bindings.declared(name).and_then(|declared| declared.elem).unwrap_or(elem));
                ExternalOperand::Output(elem, shape(builder, bindings, operand)?)
            }
        };
        arguments.push((name.text.clone(), argument));
    }
    // No subscript says what the function reads, so it may rely on every extent as declared.
    for operand in definition.operands.iter().filter(|operand| operand.is_input()) {
        let name = &operand.name;
        for (axis, (extent, found)) in
            operand.shape().iter().zip(bindings.tensors[name.text.as_str()].shape()).enumerate()
        {
            require_equal(
                builder,
                found,
                &size(bindings, extent)?,
                &format!("axis {axis} of `{name}`"),
                extent.span,
            )?;
        }
    }
    for symbol in &definition.symbols {
        let value = Expr::from(bindings.size(symbol, function.span)?);
        arguments.push((symbol.clone(), ExternalOperand::Scalar(value.cast(Elem::I32))));
    }
    let outputs = builder.call_external(&function.text, arguments);
    Ok(outputs
        .iter()
        .zip(output_elems)
        .map(|(output, elem)| builder.map(output, |value| value.cast(elem)))
        .collect())
}

/// The model's declaration gives the symbols that no input has.
fn shape<'a>(builder: &mut Builder, bindings: &mut Bindings<'a>, operand: &'a Operand) -> Result<Vec<Index>> {
    let name = &operand.name;
    let declared = bindings.declared(name).and_then(|declared| declared.shape.as_ref());
    declared.map_or(Ok(()), |shape| check_rank(operand, shape.len()))?;
    let mut shape = Vec::new();
    for (axis, extent) in operand.shape().iter().enumerate() {
        let what = format!("axis {axis} of `{name}`");
        if let Some(found) = declared.and_then(|shape| shape[axis].as_ref()) {
            bindings.bind_extent(builder, extent, found, &what)?;
            require_equal(builder, found, &size(bindings, extent)?, &what, extent.span)?;
        }
        let value = size(bindings, extent)?;
        if builder.require(value.at_least(0), Status::ShapeMismatch).is_err() {
            return Err(extent.span.error(format!("the extent `{extent}` is {}", describe(&value))));
        }
        shape.push(value.greatest(0));
    }
    if shape.iter().map(|extent| extent.range().min.max(1) as f64).product::<f64>() > MAX_EXTENT as f64 {
        return Err(name.span.error(format!("`{name}` has more than {MAX_EXTENT} elements")));
    }
    Ok(shape)
}
