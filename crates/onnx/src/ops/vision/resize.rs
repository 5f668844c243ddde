//! Resize and Upsample, one axis at a time, through tables of source positions and weights. The tables depend
//! only on sizes and scales, so they are constants wherever those are.
//!
//! Sizes and coordinates are computed in `F32`, as ONNX Runtime does: which neighbour is nearest can hang on
//! the last bit.

use crate::ops::prelude::*;
use kilnc_nn::movement::{Nearest, resized_to_nearest};

pub const OPERATORS: &[Operator] = &[op("Resize", resize), op("Upsample", resize)];

/// One axis that changes.
struct Axis {
    number: usize,
    input: Index,
    output: Index,
    scale: Expr,
    /// The start and end of the region of interest, as shares of the input.
    crop: Option<[Expr; 2]>,
}

struct Method {
    transformation: &'static str,
    /// How a coordinate is rounded to the nearest element.
    rounding: &'static str,
}

/// How elements are weighted, in the modes other than `nearest`.
struct Filter {
    is_cubic: bool,
    cubic_coefficient: f64,
    antialias: bool,
    excludes_outside: bool,
}

fn resize(cx: &mut Context) -> Result<Outputs> {
    let mut operand = cx.operand(0)?;
    let has_numbers = !matches!(operand.data_type(), DataType::String | DataType::Elem(Elem::Bool));
    let strings = StringPool::gather(cx, [&mut operand]);
    let x = operand.tensor()?.clone();
    let method = match cx.opset() {
        ..11 => Method { transformation: "asymmetric", rounding: "toward_the_finer_grid" },
        _ => Method {
            transformation: cx.choice(
                "coordinate_transformation_mode",
                &[
                    "half_pixel",
                    "half_pixel_symmetric",
                    "pytorch_half_pixel",
                    "align_corners",
                    "asymmetric",
                    "tf_half_pixel_for_nn",
                    "tf_crop_and_resize",
                ],
            )?,
            rounding: cx
                .choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?,
        },
    };
    let mut axes = changing_axes(cx, &x, method.transformation == "tf_crop_and_resize")?;
    let mut shape = x.shape().to_vec();
    for axis in &axes {
        let cause = || format!("axis {} is empty, and cannot be resized to {}", axis.number, axis.output);
        cx.check(axis.input.above(0).or(axis.output.equals(0)), Status::ShapeMismatch, cause)?;
        shape[axis.number] = axis.output.clone();
    }
    cx.check_limits(x.elem(), &shape)?;

    let mode = cx.choice("mode", &["nearest", "linear", "cubic", "bilinear"])?;
    let filter = Filter {
        is_cubic: mode == "cubic",
        cubic_coefficient: cx.opt_float("cubic_coeff_a").map_or(-0.75, f64::from),
        antialias: cx.flag("antialias"),
        excludes_outside: cx.flag("exclude_outside"),
    };
    let resized = match mode {
        "nearest" => nearest(cx, &x, &shape, &axes, &method),
        _ => {
            ensure!(has_numbers, "mode '{mode}' needs numbers");
            // Shrinking first leaves less for the other axes to do.
            axes.sort_by_key(|axis| !axis.output.is_at_most(&axis.input));
            axes.iter().try_fold(x.clone(), |x, axis| interpolate(cx, &x, axis, &method, &filter))?
        }
    };
    let crops = axes.iter().filter(|axis| axis.crop.is_some());
    let outside = cx.opt_float("extrapolation_value").unwrap_or(0.0);
    let element = |at: &[Index]| {
        let is_inside = Expr::every(crops.map(|axis| {
            let source = axis.source(&at[axis.number], &method, Elem::F32);
            source.at_least(0).and(source.at_most(&axis.input - 1))
        }));
        let value = is_inside.select(resized.at(at), outside);
        if x.elem().is_int() && value.elem().is_float() { value.round_even() } else { value }
    };
    let result = cx.compute(x.elem(), &shape, element);
    Ok(strings.restore(cx, result).into())
}

fn changing_axes(cx: &mut Context, x: &Value, crops: bool) -> Result<Vec<Axis>> {
    let numbers = match cx.opt_ints("axes") {
        Some(axes) => axes.iter().map(|&axis| cx.normal_axis(axis, x.rank())).collect::<Result<Vec<_>>>()?,
        None => (0..x.rank()).collect(),
    };
    cx.distinct_axes(&numbers.iter().map(|&axis| axis.into()).collect::<Vec<_>>(), x.rank())?;
    let inputs: Vec<&Index> = numbers.iter().map(|&axis| &x.shape()[axis]).collect();
    let constants =
        |values: Vec<f32>| values.into_iter().map(|value| Expr::float(Elem::F32, value.into())).collect();
    let scales: Option<Vec<Expr>> = match (cx.opset(), cx.opt_floats("scales")) {
        (_, Some(scales)) => Some(constants(scales)),
        (..7, _) => Some(constants(vec![1.0, 1.0, cx.float("height_scale")?, cx.float("width_scale")?])),
        (opset, _) => floats(cx, if opset < 11 { 1 } else { 2 }, numbers.len())?,
    };
    let sizes = cx.has_input(3).then(|| cx.indices(3)).transpose()?.filter(|sizes| !sizes.is_empty());
    let count = scales.as_ref().map(Vec::len).or(sizes.as_ref().map(Vec::len));
    ensure!(scales.is_some() != sizes.is_some(), "exactly one of 'scales' and 'sizes' must be given");
    ensure_shapes!(count == Some(numbers.len()), "the scales or sizes must have {} elements", numbers.len());

    let ratio = |size: &Index, input: &Index| Expr::from(size).cast(Elem::F32) / input;
    let policy = cx.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let mut resized: Vec<(Index, Expr)> = Vec::new();
    for (n, (&number, &input)) in numbers.iter().zip(&inputs).enumerate() {
        resized.push(match (&scales, sizes.as_deref().unwrap_or_default()) {
            (Some(scales), _) => (scaled_extent(cx, input, &scales[n], number)?, scales[n].clone()),
            (None, sizes) if policy == "stretch" => match cx.extent(sizes[n].clone(), 0, number)? {
                output if output == *input => (output, Expr::float(Elem::F32, 1.0)),
                output => (output.clone(), ratio(&output, input)),
            },
            (None, sizes) => {
                let pick = |a: Expr, b: Expr| if policy == "not_larger" { a.least(b) } else { a.greatest(b) };
                let ratios = sizes.iter().zip(&inputs).map(|(size, input)| ratio(size, input));
                let scale = ratios.reduce(pick).expect("there is a size for this axis");
                let size = (&scale * input + 0.5).floor().cast(Elem::I64).to_index();
                match policy == "not_larger" && sizes[n].is_size() {
                    true => (cx.extent_up_to(size, &sizes[n], 0, number)?, scale),
                    false => (cx.extent(size, 0, number)?, scale),
                }
            }
        });
    }

    let roi = if crops {
        floats(cx, 1, 2 * numbers.len())?
    } else {
        cx.ignore_inputs(&[1]);
        None
    };
    ensure!(!crops || roi.is_some(), "tf_crop_and_resize needs the input 'roi'");
    let axis = |(n, (output, scale)): (usize, (Index, Expr))| {
        let crop = roi.as_ref().map(|roi| [&roi[n], &roi[numbers.len() + n]].map(|end| end.cast(Elem::F32)));
        let is_whole = crop.as_ref().is_none_or(|[start, end]| start.is(0.0) && end.is(1.0));
        let is_same = is_whole && scale.is(1.0) && output == *inputs[n];
        (!is_same).then(|| Axis { number: numbers[n], input: inputs[n].clone(), output, scale, crop })
    };
    Ok(resized.into_iter().enumerate().filter_map(axis).collect())
}

/// The elements of a vector input; an empty one stands for none.
fn floats(cx: &mut Context, n: usize, count: usize) -> Result<Option<Vec<Expr>>> {
    let Some(value) = cx.optional(n)?.filter(|value| !value.count().is(0)) else { return Ok(None) };
    let value = cx.folded(value);
    let name = cx.input_name(n);
    cx.expect_shape(&value, &shape![count], &name)?;
    Ok(Some((0..count).map(|position| at!(value[position])).collect()))
}

fn scaled_extent(cx: &mut Context, input: &Index, scale: &Expr, axis: usize) -> Result<Index> {
    // Scales such as 2 and 0.5 are exact fractions of this, and give the size as a formula of the input's.
    const DENOMINATOR: i64 = 1 << 10;
    cx.check(scale.above(0).and(scale.at_most(1e9)), Status::InvalidValue, || {
        format!("the scale {scale} is out of range")
    })?;
    let size = (scale * input).floor().cast(Elem::I64).to_index();
    let numerator = match scale.as_const() {
        Some(scale) if !size.is_size() => scale.to_f64() * DENOMINATOR as f64,
        _ => return cx.extent(size, 0, axis),
    };
    let bound = input * numerator.ceil() as i64 / DENOMINATOR;
    if numerator.fract() == 0.0 { Ok(bound) } else { cx.extent_up_to(size, &(bound.capacity() + 1), 0, axis) }
}

impl Axis {
    /// The coordinate in the input of a position in the output.
    fn source(&self, position: &Index, method: &Method, elem: Elem) -> Expr {
        let float = |index: &Index| Expr::from(index).cast(elem);
        let x = float(position);
        let scale = self.scale.cast(elem);
        let last_in = float(&(&self.input - 1));
        let last_out = float(&(&self.output - 1));
        let has_two = self.output.above(1);
        let half_pixel = (&x + 0.5) / &scale - 0.5;
        match (method.transformation, &self.crop) {
            (_, Some(crop)) => {
                let [start, end] = crop.each_ref().map(|share| share.cast(elem));
                let spread = &start * &last_in + x * (&end - &start) * &last_in / last_out;
                has_two.select(spread, (start + end) * 0.5 * last_in)
            }
            ("asymmetric", _) => x / scale,
            ("align_corners", _) => has_two.select(x * last_in / last_out, 0),
            ("pytorch_half_pixel", _) => has_two.select(half_pixel, 0),
            ("tf_half_pixel_for_nn", _) => (x + 0.5) / scale,
            ("half_pixel_symmetric", _) => {
                let kept = float(&self.output) / (scale * &self.input);
                let offset = float(&self.input) / 2 * (1.0 - kept);
                // ONNX Runtime rounds only the sum.
                let [offset, x, scale] = [offset, x, self.scale.clone()].map(|term| term.cast(Elem::F64));
                (offset + (x + 0.5) / scale - 0.5).cast(elem)
            }
            _ => half_pixel,
        }
    }

    /// The number of times that each element is repeated, where that is all that happens.
    fn repeats(&self, method: &Method) -> Option<i64> {
        let repeats = match self.scale.as_const() {
            Some(scale) => {
                Some(scale.to_f64()).filter(|scale| scale.fract() == 0.0).map(|scale| scale as i64)
            }
            None => {
                (2..=16).find(|&n| self.scale == Expr::from(&self.input * n).cast(Elem::F32) / &self.input)
            }
        };
        let stays_in_its_cell = match method.transformation {
            "asymmetric" | "tf_half_pixel_for_nn" => {
                matches!(method.rounding, "floor" | "toward_the_finer_grid")
            }
            "half_pixel" | "half_pixel_symmetric" | "pytorch_half_pixel" => {
                method.rounding.starts_with("round")
            }
            _ => false,
        };
        repeats.filter(|&repeats| stays_in_its_cell && repeats > 0 && self.output == &self.input * repeats)
    }
}

/// A coordinate this near to the middle of two elements is a tie that rounding has moved, as in ONNX Runtime.
const TIE_WIDTH: f64 = 1e-6;

fn nearest(cx: &mut Context, x: &Value, shape: &[Index], axes: &[Axis], method: &Method) -> Value {
    let mut table = |axis: &Axis| {
        cx.compute(Elem::I32, &shape![&axis.output], |at| {
            let source = axis.source(&at[0], method, Elem::F32);
            let past_tie = &source - source.floor() - 0.5;
            match method.rounding {
                "round_prefer_floor" => past_tie.above(TIE_WIDTH).select(source.ceil(), source.floor()),
                "round_prefer_ceil" => past_tie.below(-TIE_WIDTH).select(source.floor(), source.ceil()),
                "floor" => source.floor(),
                "ceil" => source.ceil(),
                _ => axis.scale.below(1).select(source.ceil(), source.floor()),
            }
        })
    };
    let source = |axis: &Axis| match axis.repeats(method) {
        Some(repeats) => (axis.number, Nearest::Repeats(repeats)),
        None => (axis.number, Nearest::Table(table(axis))),
    };
    let sources = Vec::from_iter(axes.iter().map(source));
    resized_to_nearest(cx, x, shape, &sources)
}

/// Keys' cubic convolution kernel, at a distance that is not negative.
pub fn cubic_weight(distance: &Expr, a: f64) -> Expr {
    let near = (distance * (a + 2.0) - (a + 3.0)) * distance * distance + 1;
    let far = (((distance - 5) * distance + 8) * distance - 4) * a;
    distance.at_most(1).select(near, distance.below(2).select(far, 0))
}

/// The float type in which values of a type are interpolated.
pub fn interpolation_type(elem: Elem) -> Elem {
    if elem == Elem::F64 || (elem.is_int() && elem.bits() > 16) { Elem::F64 } else { Elem::F32 }
}

fn interpolate(cx: &mut Context, x: &Value, axis: &Axis, method: &Method, filter: &Filter) -> Result<Value> {
    let Filter { is_cubic, cubic_coefficient: a, antialias, excludes_outside: excludes } = *filter;
    let elem = interpolation_type(x.elem());
    let radius = if is_cubic { 2 } else { 1 };
    // Antialiasing stretches the kernel by as much as the axis shrinks.
    let squeeze = if antialias { axis.scale.least(1).cast(elem) } else { Expr::float(elem, 1.0) };
    let most = (axis.input.capacity() * 2 + 1) * radius;
    let reach = (radius as f64 / squeeze.clone()).ceil().cast(Elem::I64).to_index();
    let reach = cx.bounded(if antialias { reach.clamped(1, &most) } else { reach }, &most)?;
    let table = shape![&axis.output, &reach * 2];
    cx.check_limits(elem, &table)?;

    let source = |at: &[Index]| axis.source(&at[0], method, elem);
    let first = cx.compute(Elem::I32, &table[..1], |at| source(at).floor() - (&reach - 1));
    let mut weights = cx.compute(elem, &table, |at| {
        let position = at!(first[&at[0]]).to_index() + &at[1];
        let distance = ((Expr::from(&position).cast(elem) - source(at)) * &squeeze).abs();
        let weight = if is_cubic { cubic_weight(&distance, a) } else { (1.0 - distance).greatest(0) };
        position.within(&axis.input).or(!excludes).select(weight, 0)
    });
    if antialias || excludes {
        let totals = cx.compute(elem, &table[..1], |at| sum(&table[1..], |r| at!(weights[&at[0], &r[0]])));
        let share = |at: &[Index]| {
            at!(totals[&at[0]]).equals(0).select(weights.at(at), weights.at(at) / at!(totals[&at[0]]))
        };
        weights = cx.compute(elem, &table, share);
    }

    let mut shape = x.shape().to_vec();
    shape[axis.number] = axis.output.clone();
    Ok(cx.compute(elem, &shape, |at| {
        let position = &at[axis.number];
        let term = |tap: &Index| {
            let mut source = at.to_vec();
            source[axis.number] = (at!(first[position]).to_index() + tap).clamped(0, &axis.input - 1);
            x.at(&source).cast(elem) * at!(weights[position, tap])
        };
        // A few taps are written out, which leaves an elementwise loop.
        match table[1].as_const().filter(|&taps| taps <= 4) {
            Some(taps) => (1..taps).fold(term(&0.into()), |total, tap| total + term(&tap.into())),
            None => sum(&table[1..], |r| term(&r[0])),
        }
    }))
}
