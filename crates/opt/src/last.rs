//! Cuts an output down to its last position along an axis, for `--last`. The pass `narrow` then saves the work.

use crate::rows::with_row;
use crate::state::{described, find, tensor};
use kilnc_ir::{Builder, Error, Port, Program, Result, Status};

pub fn keep_last_position(program: &mut Program, name: &str, axis: usize) -> Result<()> {
    let position = find(&program.outputs, name, "--last", "output")?;
    let port = &program.outputs[position];
    let whole = tensor(port, "--last")?;
    let kind = described(&whole);
    if axis >= whole.rank() {
        return Err(Error::new(format!("--last names axis {axis} of '{name}', which is {kind}"))
            .remedy("axes count from 0"));
    }
    let shape = with_row(whole.shape(), axis, 1);
    if !shape.iter().all(|extent| extent.is_known_at_entry()) || port.labels.is_some() {
        return Err(Error::new(format!(
            "--last needs a tensor whose other axes are known, and '{name}' is {kind}"
        ))
        .remedy("leave the flag out"));
    }
    let extent = &whole.shape()[axis];
    let mut builder = Builder::default();
    builder.require(extent.at_least(1), Status::ShapeMismatch).map_err(|_| {
        Error::new(format!("'{name}' is {kind}, and has no last position")).remedy("leave --last out")
    })?;
    // The select keeps the load in bounds even where a pass moves it ahead of the check.
    let last = builder.compute(whole.elem(), &shape, |at| {
        let element = whole.at(&with_row(at, axis, (extent - 1).greatest(0)));
        extent.at_least(1).select(element, kilnc_ir::Expr::zero(whole.elem()))
    });
    program.nodes.extend(builder.into_nodes());
    program.outputs[position] = Port { quantization: port.quantization, ..Port::tensor(name, last) };
    Ok(())
}
