//! The attributes that describe the window of a convolution or a pool.

use crate::ops::prelude::*;
use kilnc_ir::MAX_EXTENT;

/// A list attribute of `length` entries from `least` up; all `least` where it is not given.
pub fn list_attribute(cx: &Context, name: &str, length: usize, least: i64) -> Result<Vec<i64>> {
    let values = cx.opt_ints(name).filter(|values| !values.is_empty()).unwrap_or_else(|| vec![least; length]);
    ensure_shapes!(
        values.len() == length,
        "attribute '{name}' has {} entries, and must have {length}",
        values.len()
    );
    ensure!(
        values.iter().all(|value| (least..=MAX_EXTENT).contains(value)),
        "attribute '{name}' is {}, and its entries must be from {least} to {MAX_EXTENT}",
        list(&values)
    );
    Ok(values)
}

pub fn auto_pad(cx: &Context) -> Result<&'static str> {
    match cx.opt_bytes("auto_pad") {
        Some(text) if text.is_empty() => Ok("NOTSET"),
        _ => cx.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]),
    }
}

/// What the node's `kernel_shape`, `strides`, `dilations` and `pads` say; the outputs are left at 0.
/// `kernel` is the spatial shape of the weights, where there are any.
pub fn described_window(cx: &mut Context, input: &[Index], kernel: Option<&[Index]>) -> Result<Window> {
    let rank = input.len();
    let stated = cx.opt_ints("kernel_shape").filter(|extents| !extents.is_empty() || kernel.is_none());
    let mut extents: Vec<Index> =
        list_attribute(cx, "kernel_shape", rank, 1)?.into_iter().map(Index::from).collect();
    for (extent, of_weights) in extents.iter_mut().zip(kernel.unwrap_or_default()) {
        *extent = match stated {
            Some(_) => cx.same_extent(extent, of_weights, "kernel_shape and the weights' shape")?,
            None => of_weights.clone(),
        };
        cx.check(extent.above(0), Status::ShapeMismatch, || "the kernel is empty".into())?;
    }
    let strides = list_attribute(cx, "strides", rank, 1)?;
    let dilations = list_attribute(cx, "dilations", rank, 1)?;
    let pads = if auto_pad(cx)? == "NOTSET" {
        list_attribute(cx, "pads", 2 * rank, 0)?
    } else {
        // Exporters write both, and `auto_pad` wins.
        cx.ignore(&["pads"]);
        vec![0; 2 * rank]
    };
    let axis = |n: usize| WindowAxis {
        input: input[n].clone(),
        kernel: extents[n].clone(),
        stride: strides[n],
        dilation: dilations[n],
        before: pads[n].into(),
        after: pads[rank + n].into(),
        output: 0.into(),
    };
    Ok(Window { axes: (0..rank).map(axis).collect() })
}

/// [`described_window`], with `auto_pad` and `ceil_mode` applied and the outputs worked out.
pub fn window(cx: &mut Context, input: &[Index], kernel: Option<&[Index]>) -> Result<Window> {
    let mut window = described_window(cx, input, kernel)?;
    let auto_pad = auto_pad(cx)?;
    let rounds_up = cx.flag("ceil_mode");
    for axis in &mut window.axes {
        match auto_pad.starts_with("SAME") {
            true => axis.pad_to_same(auto_pad == "SAME_UPPER"),
            false => axis.count_windows(cx, rounds_up)?,
        }
    }
    Ok(window)
}
