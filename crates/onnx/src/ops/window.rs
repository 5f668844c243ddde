//! The geometry of a window that slides over the spatial axes, as in convolutions and pools.

use super::prelude::*;
use kilnc_ir::MAX_EXTENT;

#[derive(Clone)]
pub struct WindowAxis {
    pub input: Index,
    pub kernel: Index,
    pub stride: i64,
    pub dilation: i64,
    /// Padding.
    pub before: Index,
    pub after: Index,
    pub output: Index,
}

pub struct Window {
    pub axes: Vec<WindowAxis>,
}

impl WindowAxis {
    /// The positions from the first tap to the last.
    pub fn span(&self) -> Index {
        (&self.kernel - 1) * self.dilation + 1
    }

    /// The position in the input of one tap of one window; it may lie in the padding.
    pub fn source(&self, output: &Index, tap: &Index) -> Index {
        output * self.stride + tap * self.dilation - &self.before
    }

    /// Splits padding between the sides. An odd element goes to the end only with `SAME_UPPER`.
    pub fn share_padding(&mut self, total: &Index, auto_pad: &str) {
        self.before = if auto_pad == "SAME_UPPER" { total / 2 } else { total - total / 2 };
        self.after = total - &self.before;
    }
}

/// A list attribute of `length` entries from `least` up; all `least` where it is not given.
pub fn list_attribute(cx: &Context, name: &str, length: usize, least: i64) -> Result<Vec<i64>> {
    let values = cx.opt_ints(name).filter(|values| !values.is_empty()).unwrap_or_else(|| vec![least; length]);
    ensure!(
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

impl Window {
    /// What the node's `kernel_shape`, `strides`, `dilations` and `pads` say; the outputs are left at 0.
    /// `kernel` is the spatial shape of the weights, where there are any.
    pub fn described(cx: &mut Context, input: &[Index], kernel: Option<&[Index]>) -> Result<Window> {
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
        let (strides, dilations) =
            (list_attribute(cx, "strides", rank, 1)?, list_attribute(cx, "dilations", rank, 1)?);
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

    /// [`Window::described`], with `auto_pad` and `ceil_mode` applied and the outputs worked out.
    pub fn new(cx: &mut Context, input: &[Index], kernel: Option<&[Index]>) -> Result<Window> {
        let (mut window, auto_pad) = (Window::described(cx, input, kernel)?, auto_pad(cx)?);
        let rounds_up = cx.flag("ceil_mode");
        for axis in &mut window.axes {
            let slack = &axis.input + &axis.before + &axis.after - axis.span();
            if auto_pad.starts_with("SAME") {
                axis.output = axis.input.div_ceil(axis.stride);
                axis.share_padding(&((&axis.output - 1) * axis.stride - slack).greatest(0), auto_pad);
                continue;
            }
            axis.output = match rounds_up {
                // No window starts in the padding at the end.
                true => (slack.div_ceil(axis.stride) + 1)
                    .least((&axis.input + &axis.before).div_ceil(axis.stride)),
                false => slack / axis.stride + 1,
            };
            cx.check(axis.output.above(0), Status::ShapeMismatch, || {
                let padded = &axis.input + &axis.before + &axis.after;
                format!(
                    "the kernel spans {} positions, and is larger than the padded input's {padded}",
                    axis.span()
                )
            })?;
        }
        Ok(window)
    }

    pub fn kernel(&self) -> Vec<Index> {
        self.axes.iter().map(|axis| axis.kernel.clone()).collect()
    }

    /// The shape of the result, behind its leading axes.
    pub fn output_shape(&self, leading: &[Index]) -> Vec<Index> {
        leading.iter().chain(self.axes.iter().map(|axis| &axis.output)).cloned().collect()
    }

    /// The spatial subscripts of one tap of one window.
    pub fn source(&self, output: &[Index], tap: &[Index]) -> Vec<Index> {
        self.axes.iter().zip(output).zip(tap).map(|((axis, output), tap)| axis.source(output, tap)).collect()
    }

    /// Whether spatial subscripts lie in the input, and not in its padding.
    pub fn holds(&self, source: &[Index]) -> Expr {
        Expr::every(self.axes.iter().zip(source).map(|(axis, at)| at.within(&axis.input)))
    }

    /// One tap of `x[leading, ...]`, in its arithmetic type; `fill` in the padding.
    pub fn read(&self, x: &Value, leading: &[Index], output: &[Index], tap: &[Index], fill: Scalar) -> Expr {
        let source = self.source(output, tap);
        self.holds(&source).select(x.at(&[leading, &source].concat()).widened(), fill)
    }
}
