//! MediaPipe's operators that crop a region around landmarks, and map what is found there back to the image.
//!
//! A transform is a 4 by 4 matrix. Its first two rows take `(x, y, 0, 1)` in the crop to `x` and `y` in the image.

use super::custom::{attribute, custom_op, list_attribute, real_attribute};
use super::mediapipe::image;
use super::prelude::*;
use kilnc_ir::reduce;

pub const OPERATORS: &[Operator] = &[
    custom_op("Landmarks2TransformMatrix", "", crop_transform),
    custom_op("Resampler", "GridSample", resample),
    custom_op("TransformLandmarks", "", transform_landmarks),
    custom_op("TransformTensorBilinear", "", crop),
];

/// `[1, landmarks, coordinates]`. The first version of these operators has rank 4.
fn landmarks(cx: &mut Context) -> Result<Value> {
    let points = cx.typed(0, &[Elem::F32])?;
    ensure!(points.rank() != 4, "only version 2 of this operator is supported, whose landmarks have rank 3");
    cx.ranked(0, 3..=3)?;
    cx.same_extent(&points.shape()[0], &1.into(), "the batch and the one that the operator takes")?;
    Ok(points.value)
}

fn transform(cx: &mut Context) -> Result<Value> {
    let matrix = cx.typed(1, &[Elem::F32])?;
    cx.same_extent(&matrix.count(), &16.into(), "the elements that the transform has and needs")?;
    Ok(cx.reshape(&matrix, &shape![4, 4]))
}

/// Coordinate `axis` of the image, for a point of the crop.
fn transformed(matrix: &Value, axis: impl Into<Index>, x: Expr, y: Expr) -> Expr {
    let axis = axis.into();
    at!(matrix[&axis, 0]) * x + at!(matrix[&axis, 1]) * y + at!(matrix[&axis, 3])
}

/// The width and the height.
fn crop_size(cx: &Context) -> Result<[i64; 2]> {
    Ok([attribute(cx, "output_width", 1..=1 << 15)?, attribute(cx, "output_height", 1..=1 << 15)?])
}

/// The cosine and the sine of the crop's angle, which gives the line between two landmarks a wanted slope.
fn rotation(cx: &mut Context, points: &Value, last: i64) -> Result<[Expr; 2]> {
    let left = attribute(cx, "left_rotation_idx", 0..=last)?;
    let right = attribute(cx, "right_rotation_idx", 0..=last)?;
    let (target_sine, target_cosine) = real_attribute(cx, "target_rotation_radians")?.sin_cos();
    let [across, down] = [0, 1].map(|axis| at!(points[0, right, axis]) - at!(points[0, left, axis]));
    let length = (&across * &across + &down * &down).sqrt();
    let cosine = length.equals(0).select(Expr::float(Elem::F32, 1.0), across / &length);
    let sine = length.equals(0).select(Expr::zero(Elem::F32), down / &length);
    let both = [&cosine * target_cosine + &sine * target_sine, sine * target_cosine - cosine * target_sine];
    let both = cx.vector(Elem::F32, &both);
    Ok([at!(both[0]), at!(both[1])])
}

/// The crop is the rotated rectangle around some of the landmarks, enlarged.
fn crop_transform(cx: &mut Context) -> Results {
    let points = landmarks(cx)?;
    cx.same_extent(&points.shape()[2], &3.into(), "the coordinates that a landmark has and needs")?;
    let last = points.shape()[1].range().min - 1;
    let chosen = Value::constant(Tensor::vector(Elem::I32, list_attribute(cx, "subset_idxs", 0..=last)?));
    let size = crop_size(cx)?;
    let enlargement = [real_attribute(cx, "scale_x")?, real_attribute(cx, "scale_y")?];
    let [cosine, sine] = rotation(cx, &points, last)?;

    let upright = cx.compute(Elem::F32, &shape![2, chosen.count()], |at| {
        let point = at!(chosen[&at[1]]).to_index().clamped(0, last);
        let [x, y] = [0, 1].map(|axis| at!(points[0, &point, axis]));
        at[0].equals(0).select(&cosine * &x + &sine * &y, &cosine * &y - &sine * &x)
    });
    let [low, high] = [BinaryOp::Min, BinaryOp::Max].map(|op| {
        cx.compute(Elem::F32, &shape![2], |at| reduce(op, chosen.shape(), |n| at!(upright[&at[0], &n[0]])))
    });
    // Along each of the crop's own axes: the distance between its pixels, and the place of the first.
    let step = [0, 1].map(|axis| (at!(high[axis]) - at!(low[axis])) * enlargement[axis] / size[axis]);
    let start = [0, 1].map(|axis| (at!(high[axis]) + at!(low[axis]) - &step[axis] * size[axis]) * 0.5);
    let [zero, one] = [0.0, 1.0].map(|number| Expr::float(Elem::F32, number));
    let rows = [
        [&cosine * &step[0], -&sine * &step[1], zero.clone(), &cosine * &start[0] - &sine * &start[1]],
        [&sine * &step[0], &cosine * &step[1], zero.clone(), &sine * &start[0] + &cosine * &start[1]],
        [zero.clone(), zero.clone(), one.clone(), zero.clone()],
        [zero.clone(), zero.clone(), zero, one],
    ];
    let matrix = cx.vector(Elem::F32, rows.as_flattened());
    Ok(vec![cx.reshape(&matrix, &shape![1, 4, 4])])
}

/// A third coordinate stays as it is.
fn transform_landmarks(cx: &mut Context) -> Results {
    let points = landmarks(cx)?;
    ensure!(matches!(points.shape()[2].as_const(), Some(2 | 3)), "a landmark must have 2 or 3 coordinates");
    let matrix = transform(cx)?;
    Ok(vec![cx.compute(Elem::F32, points.shape(), |at| {
        let [x, y] = [0, 1].map(|axis| at!(points[0, &at[1], axis]));
        at[2].below(2).select(transformed(&matrix, &at[2], x, y), points.at(at))
    })])
}

/// Interpolates an image at the `x` and the `y` that `places` has for each pixel. Around the image there are zeros,
/// and so there are more than `margin` beyond its outer pixels.
fn sampled(cx: &mut Context, source: &Value, places: &Value, margin: f32) -> Result<Value> {
    let shape = [&places.shape()[..3], &source.shape()[3..]].concat();
    cx.check_limits(Elem::F32, &shape)?;
    Ok(cx.compute(Elem::F32, &shape, |at| {
        let [x, y] = [0, 1].map(|axis| at!(places[&at[0], &at[1], &at[2], axis]));
        let is_near = |place: &Expr, extent: &Index| {
            place.at_least(-margin).and(place.at_most(Expr::from(extent - 1).cast(Elem::F32) + margin))
        };
        let [left, top] = [&x, &y].map(|place| place.floor().cast(Elem::I32).to_index());
        let pixel = |down: i64, across: i64| {
            let at = shape![&at[0], &top + down, &left + across, &at[3]];
            source.holds(&at).select(source.at(&at), 0)
        };
        let between = |first: Expr, second: Expr, place: &Expr| {
            let share = place - place.floor();
            (1.0 - &share) * first + share * second
        };
        let [upper, lower] = [0, 1].map(|down| between(pixel(down, 0), pixel(down, 1), &x));
        let is_inside = is_near(&x, &source.shape()[2]).and(is_near(&y, &source.shape()[1]));
        is_inside.select(between(upper, lower, &y), 0)
    }))
}

fn crop(cx: &mut Context) -> Results {
    // The operator's name says the same.
    cx.ignore(&["mode"]);
    let source = image(cx, 0)?;
    cx.same_extent(&source.shape()[0], &1.into(), "the batch and the one that the operator takes")?;
    let matrix = transform(cx)?;
    let [width, height] = crop_size(cx)?;
    let shape = shape![1, height, width, 2];
    cx.check_limits(Elem::F32, &shape)?;
    // The transform is between the corners of pixels, and their values stand at their centres.
    let places = cx.compute(Elem::F32, &shape, |at| {
        let [y, x] = [1, 2].map(|axis| Expr::from(&at[axis]).cast(Elem::F32) + 0.5);
        transformed(&matrix, &at[3], x, y) - 0.5
    });
    Ok(vec![sampled(cx, &source, &places, 0.0)?])
}

fn resample(cx: &mut Context) -> Results {
    let source = image(cx, 0)?;
    let places = image(cx, 1)?;
    cx.expect_shape(&places, &[&source.shape()[..3], &shape![2]].concat(), "the places")?;
    Ok(vec![sampled(cx, &source, &places, 1.0)?])
}
