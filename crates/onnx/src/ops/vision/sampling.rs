//! Operators that read an image at computed coordinates. No coordinate, however large or NaN, leads outside it.

use super::resize::{cubic_weight, interpolation_type};
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("GridSample", grid_sample),
    op("AffineGrid", affine_grid),
    op("DeformConv", deform_conv),
    op("Col2Im", col2im),
];

fn float(index: &Index, elem: Elem) -> Expr {
    Expr::from(index).cast(elem)
}

/// `x[leading, positions]`, or zero outside the image. The positions are whole floats.
fn pixel_or_zero(x: &Value, leading: &[Index], positions: &[Expr], weight: Expr) -> Expr {
    let at =
        [leading, &positions.iter().map(|position| position.cast(Elem::I32).to_index()).collect::<Vec<_>>()]
            .concat();
    let inside =
        Expr::every(at.iter().zip(x.shape()).skip(leading.len()).map(|(at, extent)| at.within(extent)));
    inside.select(x.at(&at).cast(weight.elem()) * weight, 0)
}

/// Interpolates over `taps` elements on each axis: 2 is linear, and 4 cubic. `fold` moves a tap on an axis.
fn interpolated(
    x: &Value,
    leading: &[Index],
    point: &[Expr],
    taps: i64,
    fold: impl Fn(usize, Expr) -> Expr,
) -> Expr {
    sum(&vec![taps.into(); point.len()], |tap| {
        let positions = point.iter().zip(tap).map(|(at, tap)| at.floor() + (tap - (taps / 2 - 1)));
        let weights = point.iter().zip(tap).map(|(at, tap)| {
            let distance = (at - at.floor() - (tap - (taps / 2 - 1))).abs();
            if taps == 2 { 1.0 - distance } else { cubic_weight(&distance, -0.75) }
        });
        let positions: Vec<Expr> =
            positions.enumerate().map(|(axis, position)| fold(axis, position)).collect();
        pixel_or_zero(x, leading, &positions, weights.reduce(|a, b| a * b).expect("an image has an axis"))
    })
}

fn grid_sample(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 3..)?;
    let grid = cx.ranked(1, x.rank()..=x.rank())?;
    let extents = &x.shape()[2..];
    let points = &grid.shape()[1..x.rank() - 1];
    cx.expect_shape(&grid, &[&x.shape()[..1], points, &shape![extents.len()]].concat(), "the grid")?;
    let mode = cx.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?;
    let padding = cx.choice("padding_mode", &["zeros", "border", "reflection"])?;
    let aligned = cx.flag("align_corners");
    let elem = interpolation_type(x.elem()).max(grid.elem().arithmetic());

    let fold = |axis: usize, position: Expr| {
        let last = float(&(&extents[axis] - 1), elem);
        let (low, span) = if aligned { (0.0, last.clone()) } else { (-0.5, &last + 1) };
        match padding {
            "border" => position.clamped(0, last),
            "reflection" => {
                let travelled = (position - low).abs() % (&span * 2);
                span.above(0).select(travelled.least(&span * 2 - &travelled) + low, 0)
            }
            _ => position,
        }
    };
    // The grid lists the axes from the last to the first.
    let coordinates = cx.compute_many(&grid.shape()[..x.rank() - 1], |at| {
        let coordinate = |(axis, extent): (usize, &Index)| {
            let share = grid.at(&[at, &shape![extents.len() - 1 - axis]].concat()).cast(elem) + 1;
            if aligned { share / 2 * (extent - 1) } else { (share * extent - 1) / 2 }
        };
        extents.iter().enumerate().map(coordinate).collect()
    });
    let element = |at: &[Index]| {
        let point: Vec<Expr> =
            coordinates.iter().map(|axis| axis.at(&[&at[..1], &at[2..]].concat())).collect();
        if mode == "nearest" {
            let positions: Vec<Expr> =
                point.iter().enumerate().map(|(axis, at)| fold(axis, at.round_even())).collect();
            return pixel_or_zero(&x, &at[..2], &positions, Expr::float(elem, 1.0));
        }
        interpolated(&x, &at[..2], &point, if mode.ends_with("cubic") { 4 } else { 2 }, fold)
    };
    Ok(cx.compute(x.elem(), &[&x.shape()[..2], points].concat(), element).into())
}

fn affine_grid(cx: &mut Context) -> Result<Outputs> {
    let theta = cx.ranked(0, 3..=3)?;
    let size = cx.indices(1)?;
    let aligned = cx.flag("align_corners");
    ensure_shapes!(matches!(size.len(), 4 | 5), "'size' has {} elements, and must have 4 or 5", size.len());
    let rank = size.len() - 2;
    let elem = theta.elem().arithmetic();
    cx.expect_shape(&theta, &shape![&size[0], rank, rank + 1], "theta")?;
    let shape = cx.output_shape(&[&theta.shape()[..1], &size[2..], &shape![rank]].concat())?;
    let element = |at: &[Index]| {
        let factor = |column: usize| at!(theta[&at[0], &at[rank + 1], column]);
        (0..rank).fold(factor(rank).widened(), |total, column| {
            let position = &at[rank - column];
            let extent = &shape[rank - column];
            let from_start = match aligned {
                true => float(&(position * 2), elem) / (extent - 1).greatest(1),
                false => float(&(position * 2 + 1), elem) / extent,
            };
            total + factor(column) * (from_start - 1)
        })
    };
    Ok(cx.compute(theta.elem(), &shape, element).into())
}

/// Samples each tap of each window, then multiplies by the weights as a plain product.
fn deform_conv(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 3..)?;
    let w = cx.ranked(1, x.rank()..=x.rank())?;
    let offsets = cx.input(2)?;
    let bias = cx.optional(3)?;
    let mask = cx.optional(4)?;
    let groups = cx.positive("group")?;
    let offset_groups = cx.positive("offset_group")?;
    let rank = x.rank() - 2;
    let [batch, channels] = [&x.shape()[0], &x.shape()[1]];
    let [maps, depth] = [&w.shape()[0], &w.shape()[1]];
    let divides = (depth * groups)
        .equals(channels)
        .and((maps % groups).equals(0))
        .and((channels % offset_groups).equals(0));
    cx.check(divides, Status::ShapeMismatch, || {
        "'group' or 'offset_group' does not divide the channels".into()
    })?;
    let window = crate::ops::layers::window::window(cx, &x.shape()[2..], Some(&w.shape()[2..]))?;
    let kernel = window.kernel();
    let taps = Index::product(&window.kernel());
    cx.expect_shape(
        &offsets,
        &window.output_shape(&shape![batch, &taps * offset_groups * rank]),
        "the offsets",
    )?;
    let mask_shape = window.output_shape(&shape![batch, &taps * offset_groups]);
    mask.iter().try_for_each(|mask| cx.expect_shape(mask, &mask_shape, "the mask"))?;
    bias.iter().try_for_each(|bias| cx.expect_shape(bias, &shape![maps], "the bias"))?;

    let elem = x.elem().arithmetic();
    let sample_shape = window.output_shape(&shape![batch, channels, &taps]);
    cx.check_limits(elem, &sample_shape)?;
    let samples = cx.compute(elem, &sample_shape, |at| {
        let row = &at[1] / (channels / offset_groups).greatest(1) * &taps + &at[2];
        let output = &at[3..];
        let source = window.source(output, &at[2].unflatten(&kernel));
        let moved =
            |axis: usize| offsets.at(&[&shape![&at[0], &row * rank + axis], output].concat()) + &source[axis];
        let sample =
            interpolated(&x, &at[..2], &(0..rank).map(moved).collect::<Vec<_>>(), 2, |_, position| position);
        mask.iter().fold(sample, |sample, mask| sample * mask.at(&[&shape![&at[0], &row], output].concat()))
    });
    let w = cx.reshape(&w, &shape![maps, depth, &taps]);
    let element = |at: &[Index]| {
        let first = &at[1] / (maps / groups).greatest(1) * depth;
        let total = sum(&shape![depth, &taps], |r| {
            samples.at(&[&shape![&at[0], first + &r[0], &r[1]], &at[2..]].concat())
                * at!(w[&at[1], &r[0], &r[1]])
        });
        bias.iter().fold(total, |total, bias| total + at!(bias[&at[1]]))
    };
    Ok(cx.compute(x.elem(), &window.output_shape(&shape![batch, maps]), element).into())
}

/// Each pixel sums the taps of the windows that cover it.
fn col2im(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 3..=3)?;
    let image = cx.indices(1)?;
    let block = cx.indices(2)?;
    ensure_shapes!(
        !image.is_empty() && image.len() == block.len(),
        "image_shape and block_shape must have one length"
    );
    ensure!(x.elem() != Elem::Bool, "bools cannot be summed");
    let rows = &x.shape()[1];
    let block =
        block.into_iter().map(|size| cx.bounded(size, &rows.capacity())).collect::<Result<Vec<_>>>()?;
    let taps = Index::product(&block);
    let channels = rows / taps.greatest(1);
    cx.check((&channels * &taps).equals(rows), Status::ShapeMismatch, || {
        format!("blocks of shape {} do not divide the input's {rows} rows", list(&block))
    })?;
    let shape = cx.output_shape(&[shape![&x.shape()[0], channels], image].concat())?;
    let window = crate::ops::layers::window::window(cx, &shape[2..], Some(&block))?;
    let counts = window.output_shape(&[]);
    cx.same_extent(&Index::product(&counts), &x.shape()[2], "the number of blocks")?;
    let element = |at: &[Index]| {
        sum(&block, |tap| {
            let mut covers = Expr::from(true);
            let mut position = Vec::new();
            for ((axis, pixel), tap) in window.axes.iter().zip(&at[2..]).zip(tap) {
                let start = pixel + &axis.before - tap * axis.dilation;
                position.push(&start / axis.stride);
                covers = covers
                    .and((&start % axis.stride).equals(0))
                    .and((start / axis.stride).within(&axis.output));
            }
            let row = &at[1] * &taps + Index::flatten(tap, &block);
            covers.select(at!(x[&at[0], row, Index::flatten(&position, &counts)]).widened(), 0)
        })
    };
    Ok(cx.compute(x.elem(), &shape, element).into())
}
