//! ONNX Runtime's CropAndResize, which tf2onnx writes for TensorFlow's.

use crate::ops::prelude::*;
use kilnc_ir::UnaryOp::RoundAway;

pub const OPERATORS: &[Operator] = &[op("CropAndResize", crop_and_resize).domain("com.microsoft")];

fn crop_and_resize(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 4..=4)?;
    let boxes = cx.input(1)?;
    let images = cx.ranked(2, 1..=1)?;
    let size = cx.indices(3)?;
    let is_nearest = cx.choice("mode", &["bilinear", "nearest"])? == "nearest";
    let outside = cx.float("extrapolation_value")?;
    ensure_shapes!(size.len() == 2, "crop_size has {} entries, and must have 2", size.len());
    cx.expect_shape(&boxes, &shape![&images.shape()[0], 4], "the boxes")?;
    let exists = |at: &[Index]| images.at(at).to_index().within(&x.shape()[0]);
    cx.check_all(images.shape(), exists, Status::IndexOutOfRange, || "a batch index is out of range".into())?;
    let shape = cx.output_shape(&shape![&images.shape()[0], &x.shape()[1], &size[0], &size[1]])?;

    let last = |axis: usize| Expr::from(&x.shape()[2 + axis] - 1).cast(Elem::F32);
    // The ends of a box are computed apart, so that no rounding moves one out of the image.
    let coordinates = [0, 1].map(|axis| {
        cx.compute(Elem::F32, &shape![&shape[0], &shape[2 + axis]], |at| {
            let [start, end] = [axis, axis + 2].map(|side| at!(boxes[&at[0], side]).cast(Elem::F32));
            let steps = &shape[2 + axis] - 1;
            let between = &start * last(axis) + (&end - &start) * last(axis) / &steps * &at[1];
            steps.equals(0).select(
                (start + &end) * 0.5 * last(axis),
                at[1].equals(&steps).select(end * last(axis), between),
            )
        })
    });
    let element = |at: &[Index]| {
        let [row, column] = [0, 1].map(|axis| coordinates[axis].at(&shape![&at[0], &at[2 + axis]]));
        let image = at!(images[&at[0]]).to_index().clamped(0, &x.shape()[0] - 1);
        let pixel = |row: Expr, column: Expr| {
            let place = |axis: usize, at: Expr| at.to_index().clamped(0, &x.shape()[2 + axis] - 1);
            at!(x[&image, &at[1], place(0, row), place(1, column)]).cast(Elem::F32)
        };
        let blend = |at: &Expr, read: &dyn Fn(Expr) -> Expr| {
            read(at.floor()) + (read(at.ceil()) - read(at.floor())) * (at - at.floor())
        };
        let value = match is_nearest {
            true => pixel(row.unary(RoundAway), column.unary(RoundAway)),
            false => blend(&row, &|row| blend(&column, &|column| pixel(row.clone(), column))),
        };
        let is_inside =
            |axis: usize, at: &Expr| at.at_least(0).and(at.at_most(last(axis))).and(last(axis).at_least(0));
        is_inside(0, &row).and(is_inside(1, &column)).select(value, outside)
    };
    Ok(cx.compute(x.elem(), &shape, element).into())
}
