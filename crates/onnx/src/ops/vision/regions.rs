//! Pooling over regions of interest, each cut into a grid of bins. Axis 0 is the height here, and a region lists
//! the width first.

use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[op("RoiAlign", align), op("MaxRoiPool", max_pool)];

/// Samples along one side of a bin. A region that needs more is a fault, as its run would not end.
const MOST_SAMPLES: i64 = 1 << 12;

const MOST_TABLED_SAMPLES: i64 = 16;

/// Checks each region's image, and gives it as a subscript.
fn image_of<F: Fn(&Index) -> Expr>(
    cx: &mut Context,
    x: &Value,
    regions: &Index,
    read: F,
) -> Result<impl Fn(&Index) -> Index + use<F>> {
    let batch = x.shape()[0].clone();
    let exists = |at: &[Index]| read(&at[0]).to_index().within(&batch);
    cx.check_all(&shape![regions], exists, Status::IndexOutOfRange, || {
        "a region's batch index is out of range".into()
    })?;
    let has_pixels = Index::product(&x.shape()[2..]).above(0);
    cx.check(has_pixels, Status::ShapeMismatch, || "the image is empty".into())?;
    Ok(move |region: &Index| read(region).to_index().clamped(0, &batch - 1))
}

fn align(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 4..=4)?;
    let regions = cx.ranked(1, 2..=2)?;
    let images = cx.input(2)?;
    let count = &regions.shape()[0];
    let elem = x.elem().arithmetic();
    cx.expect_shape(&regions, &shape![count, 4], "rois")?;
    cx.expect_shape(&images, &shape![count], "batch_indices")?;
    let image = image_of(cx, &x, count, |region| at!(images[region]))?;
    let bins = [cx.positive("output_height")?, cx.positive("output_width")?];
    let scale = cx.float("spatial_scale")?;
    let is_centred =
        cx.choice("coordinate_transformation_mode", &["output_half_pixel", "half_pixel"])? == "half_pixel";
    let is_average = cx.choice("mode", &["avg", "max"])? == "avg";
    let ratio = cx.int("sampling_ratio")?;

    let edge = |region: &Index, column: usize| {
        at!(regions[region, column]) * scale - if is_centred { 0.5 } else { 0.0 }
    };
    let bin = |region: &Index, axis: usize| {
        let size = edge(region, 3 - axis) - edge(region, 1 - axis);
        (if is_centred { size } else { size.greatest(1) }) / bins[axis]
    };
    let samples = |region: &Index, axis| {
        if ratio > 0 { ratio.into() } else { bin(region, axis).ceil().cast(Elem::I64).to_index() }
    };
    let is_bounded =
        |at: &[Index]| Expr::every([0, 1].map(|axis| samples(&at[0], axis).at_most(MOST_SAMPLES)));
    let cause = || format!("a bin would take more than {MOST_SAMPLES} samples along a side");
    cx.check_all(&shape![count], is_bounded, Status::InvalidValue, cause)?;

    let counts = |region: &Index| [0, 1].map(|axis| samples(region, axis).clamped(0, MOST_SAMPLES));
    // The position and the weight of one side of a sample, at `[region, bin, sample, side]`.
    let tap = |axis: usize, at: &[Index]| {
        let extent = &x.shape()[2 + axis];
        let step = bin(&at[0], axis);
        let within_bin = (Expr::from(&at[2]).cast(elem) + 0.5) * &step / &counts(&at[0])[axis];
        let point = edge(&at[0], 1 - axis) + step * &at[1] + within_bin;
        let inside = point.clamped(0, extent - 1);
        let weight = 1.0 - (&inside - inside.floor() - &at[3]).abs();
        let weight = point.at_least(-1).and(point.at_most(extent)).select(weight, 0);
        vec![inside.floor().cast(Elem::I32) + Expr::from(&at[3]).cast(Elem::I32), weight]
    };
    // With a fixed number of samples, the channels can share that arithmetic.
    let is_tabled = (1..=MOST_TABLED_SAMPLES).contains(&ratio);
    let tables = [0, 1].map(|axis| {
        is_tabled.then(|| cx.compute_many(&shape![count, bins[axis], ratio, 2], |at| tap(axis, at)))
    });
    let element = |at: &[Index]| {
        let region = &at[0];
        let counts = counts(&at[0]);
        let op = if is_average { BinaryOp::Add } else { BinaryOp::Max };
        let pooled = reduce(op, &[&counts[..], &shape![2, 2]].concat(), |r| {
            let [(row, high), (column, wide)] = [0, 1].map(|axis| {
                let place = shape![region, &at[2 + axis], &r[axis], &r[2 + axis]];
                let tap = match &tables[axis] {
                    Some(tables) => tables.iter().map(|table| table.at(&place)).collect(),
                    None => tap(axis, &place),
                };
                (tap[0].to_index().clamped(0, &x.shape()[2 + axis] - 1), tap[1].clone())
            });
            high * wide * at!(x[image(region), &at[1], row, column])
        });
        let total = Index::product(&counts);
        if is_average { pooled / total.greatest(1) } else { total.above(0).select(pooled, 0) }
    };
    Ok(cx.compute(x.elem(), &shape![count, &x.shape()[1], bins[0], bins[1]], element).into())
}

fn max_pool(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 4..=4)?;
    let regions = cx.ranked(1, 2..=2)?;
    let scale = cx.float("spatial_scale")?;
    let count = &regions.shape()[0];
    let bins = crate::ops::layers::window::list_attribute(cx, "pooled_shape", 2, 1)?;
    cx.expect_shape(&regions, &shape![count, 5], "rois")?;
    let image = image_of(cx, &x, count, |region| at!(regions[region, 0]).cast(Elem::I64))?;
    let element = |at: &[Index]| {
        let edge = |column: usize| (at!(regions[&at[0], column]) * scale).unary(UnaryOp::RoundAway);
        let [rows, columns] = [0, 1].map(|axis| {
            let start = edge(2 - axis);
            let bin = &at[2 + axis];
            let step = (edge(4 - axis) - &start + 1).greatest(1) / bins[axis];
            let ends = [(&step * bin).floor(), (&step * (bin + 1)).ceil()];
            ends.map(|end| (end + &start).cast(Elem::I32).to_index().clamped(0, &x.shape()[2 + axis]))
        });
        let extents = [&rows, &columns].map(|[first, end]| (end - first).greatest(0));
        let pixel = |r: &[Index]| at!(x[image(&at[0]), &at[1], &rows[0] + &r[0], &columns[0] + &r[1]]);
        Index::product(&extents).above(0).select(reduce(BinaryOp::Max, &extents, pixel), 0)
    };
    Ok(cx.compute(x.elem(), &shape![count, &x.shape()[1], bins[0], bins[1]], element).into())
}
