//! Operators that join, pad or reorder elements.

use super::prelude::*;
use super::replaced_rows;
use kilnc_nn::choose;
use kilnc_nn::movement::{self, Border, extended, extent_along, membership, padded_shape, shifted};

pub const OPERATORS: &[Operator] = &[
    any_size("BATCH_TO_SPACE_ND", "", batch_to_space),
    any_size("CONCATENATION", "Concat", concatenate),
    any_size("DEPTH_TO_SPACE", "DepthToSpace", depth_to_space),
    any_size("MIRROR_PAD", "Pad", mirror),
    any_size("PACK", "Concat", stack),
    any_size("PAD", "Pad", pad),
    any_size("PADV2", "Pad", pad),
    any_size("REVERSE_SEQUENCE", "ReverseSequence", reverse_sequences),
    any_size("REVERSE_V2", "Slice", reverse),
    any_size("SPACE_TO_BATCH_ND", "", space_to_batch),
    any_size("SPACE_TO_DEPTH", "SpaceToDepth", space_to_depth),
    any_size("TILE", "Tile", tile),
    any_size("TRANSPOSE", "Transpose", transpose),
];

fn joined(cx: &mut Context, parts: Vec<Value>, axis: usize) -> Results {
    for n in 0..parts.len() {
        cx.typed(n, &[parts[0].elem()])?;
    }
    match replaced_rows::as_update(cx, &parts, axis)? {
        Some(updated) => Ok(vec![updated]),
        None => Ok(vec![movement::joined(cx, parts, axis as i64)?]),
    }
}

fn concatenate(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let rank = cx.input(0)?.rank();
    ensure!(Activation::of(&options)? == Activation::NONE, "the operator takes no fused activation");
    let output = cx.output(0)?;
    let mut parts = Vec::new();
    for part in cx.inputs()? {
        parts.push(match (part.declared.quantization(), output.quantization()) {
            (Some(from), Some(to)) if from != to && output.is_quantized() => {
                let from = cx.typed(parts.len(), &[output.elem])?.affine()?;
                let to = output.affine()?;
                let multiplier = Multiplier::of(from.wide_scale() / to.wide_scale())?;
                super::activation::converted(cx, &part, from, to, multiplier, Activation::NONE)
            }
            _ => part.value,
        });
    }
    joined(cx, parts, cx.normal_axis(options.int("axis")?, rank)?)
}

fn stack(cx: &mut Context) -> Results {
    let first = cx.input(0)?;
    // It repeats the number of inputs.
    cx.ignore(&["values_count"]);
    let axis = cx.normal_axis(cx.options()?.int("axis")?, first.rank() + 1)?;
    let mut parts = Vec::new();
    for part in cx.inputs()? {
        cx.expect_shape(&part, first.shape(), "an input")?;
        parts
            .push(cx.reshape(&part, &[&first.shape()[..axis], &[1.into()], &first.shape()[axis..]].concat()));
    }
    joined(cx, parts, axis)
}

/// What an input says to add, or to take, before and after each of some axes.
struct Margins {
    before: Vec<Index>,
    after: Vec<Index>,
}

impl Margins {
    fn read(cx: &mut Context, n: usize, axes: usize) -> Result<Margins> {
        let all = cx.index_list(n)?;
        let fits = Expr::every(all.iter().map(|margin| margin.at_least(0))).and(all.len() == 2 * axes);
        cx.check(fits, Status::InvalidValue, || format!("input {n} must hold {axes} pairs of sizes"))?;
        let (before, after) = all.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).unzip();
        Ok(Margins { before, after })
    }

    fn total(&self, axis: usize) -> Index {
        &self.before[axis] + &self.after[axis]
    }
}

fn real_zero(cx: &Context, elem: Elem) -> Result<Expr> {
    let zero_point = |known: kilnc_ir::Quantization| cx.flags.numbers.int(elem, known.zero_point);
    Ok(cx.output(0)?.quantization().map_or(Expr::zero(elem), zero_point))
}

fn pad(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let Margins { before, after } = Margins::read(cx, 1, x.rank())?;
    let border = match cx.optional(2)? {
        Some(value) if value.count().is(1) && value.elem() == x.elem() => value.at_flat(0),
        Some(_) => bail!("input 2 must be one element of the input's type"),
        None => real_zero(cx, x.elem())?,
    };
    let shape = padded_shape(cx, &x, &before, &after)?;
    cx.check_limits(x.elem(), &shape)?;
    Ok(vec![shifted(cx, &x, &shape, &before, border)])
}

fn mirror(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let repeats_edge = cx.options()?.flag("mode")?;
    let Margins { before, after } = Margins::read(cx, 1, x.rank())?;
    let mut sizes = Vec::new();
    for (axis, extent) in x.shape().iter().enumerate() {
        let widest = (extent - i64::from(!repeats_edge)).greatest(0);
        let fits = before[axis].at_most(&widest).and(after[axis].at_most(&widest));
        cx.check(fits, Status::ShapeMismatch, || "the padding is wider than what it mirrors".into())?;
        sizes.push(cx.extent_up_to(
            extent + &before[axis] + &after[axis],
            &(extent + widest * 2),
            0,
            axis,
        )?);
    }
    cx.check_limits(x.elem(), &sizes)?;
    let border = if repeats_edge { Border::Symmetric } else { Border::Reflect };
    Ok(vec![extended(cx, &x, &sizes, &before, &after, border)?])
}

fn reverse(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let axes = cx.index_list(1)?;
    let marked = membership(&cx.distinct_axes(&axes, x.rank())?, x.rank());
    let source = |(axis, at): (usize, &Index)| choose(marked[axis].clone(), &x.shape()[axis] - 1 - at, at);
    Ok(vec![cx.compute(x.elem(), x.shape(), |at| x.at(&Vec::from_iter(at.iter().enumerate().map(source))))])
}

fn reverse_sequences(cx: &mut Context) -> Results {
    let options = cx.options()?;
    let x = cx.input(0)?;
    let lengths = cx.typed(1, &[Elem::I32, Elem::I64])?;
    let time = cx.normal_axis(options.int("seq_dim")?, x.rank())?;
    let batch = cx.normal_axis(options.int("batch_dim")?, x.rank())?;
    ensure!(time != batch, "the sequences and the batch lie along the same axis");
    Ok(vec![movement::reversed_sequences(cx, &x, &lengths, batch, time)?])
}

fn tile(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let repeats = cx.index_list(1)?;
    Ok(vec![movement::tiled(cx, &x, &repeats)?])
}

fn transpose(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let order = cx.indices(1, x.rank())?;
    let order = cx.distinct_axes(&order, x.rank())?;
    if let Some(known) = order.iter().map(Index::as_usize).collect::<Option<Vec<_>>>() {
        return Ok(vec![cx.transpose(&x, &known)]);
    }
    let longest = x.shape().iter().fold(Index::from(0), |longest, extent| longest.greatest(extent));
    let mut shape = Vec::new();
    for (axis, source) in order.iter().enumerate() {
        shape.push(cx.extent_up_to(extent_along(&x, source), &longest, 0, axis)?);
    }
    cx.check_limits(x.elem(), &shape)?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| {
        let subscript =
            |(axis, extent): (usize, &Index)| movement::for_axis(axis, &order, at, 0).clamped(0, extent - 1);
        x.at(&Vec::from_iter(x.shape().iter().enumerate().map(subscript)))
    })])
}

/// Divides an extent into whole blocks.
fn whole_blocks(cx: &mut Context, extent: &Index, side: i64, what: &str) -> Result<Index> {
    cx.check((extent % side).equals(0), Status::ShapeMismatch, || format!("{what} is no whole blocks"))?;
    Ok(extent / side)
}

fn depth_to_space(cx: &mut Context) -> Results {
    let x = cx.ranked(0, 4..=4)?;
    let side = cx.options()?.positive("block_size")?;
    let from = x.shape();
    let depth = whole_blocks(cx, &from[3], side * side, "the depth")?;
    let shape = shape![&from[0], &from[1] * side, &from[2] * side, &depth];
    cx.check_limits(x.elem(), &shape)?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| {
        let in_block = &at[1] % side * side + &at[2] % side;
        at!(x[&at[0], &at[1] / side, &at[2] / side, in_block * &depth + &at[3]])
    })])
}

fn space_to_depth(cx: &mut Context) -> Results {
    let x = cx.ranked(0, 4..=4)?;
    let side = cx.options()?.positive("block_size")?;
    let batch = &x.shape()[0];
    let height = whole_blocks(cx, &x.shape()[1], side, "the height")?;
    let width = whole_blocks(cx, &x.shape()[2], side, "the width")?;
    let depth = &x.shape()[3];
    let block_shape = shape![batch, &height, &width, side, side, depth];
    cx.check_limits(x.elem(), &block_shape)?;
    let blocks = cx.compute(
        x.elem(),
        &block_shape,
        |at| at!(x[&at[0], &at[1] * side + &at[3], &at[2] * side + &at[4], &at[5]]),
    );
    Ok(vec![cx.reshape(&blocks, &shape![batch, height, width, depth * (side * side)])])
}

/// The input, the sides of a block, and the margins of the axes that those lie along.
fn blocks<'a>(cx: &mut Context<'a>) -> Result<(Operand<'a>, Vec<Index>, Margins)> {
    let sides = cx.integers(1)?;
    ensure!(sides.iter().all(|&side| side > 0), "a block is empty");
    let sides = Vec::from_iter(sides.into_iter().map(Index::from));
    cx.check_limits(Elem::U8, &sides)?;
    let margins = Margins::read(cx, 2, sides.len())?;
    Ok((cx.ranked(0, sides.len() + 1..)?, sides, margins))
}

fn space_to_batch(cx: &mut Context) -> Results {
    let (x, sides, margins) = blocks(cx)?;
    let mut sizes = x.shape().to_vec();
    let batch = &x.shape()[0];
    let border = real_zero(cx, x.elem())?;
    sizes[0] = batch * Index::product(&sides);
    for (n, side) in sides.iter().enumerate() {
        let padded = &sizes[n + 1] + margins.total(n);
        sizes[n + 1] = whole_blocks(cx, &padded, side.constant_term(), "the padded input")?;
    }
    let shape = cx.output_shape(&sizes)?;
    cx.check_limits(x.elem(), &shape)?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| {
        let mut source = [&[&at[0] % batch], &at[1..]].concat();
        for (n, offset) in (&at[0] / batch).unflatten(&sides).into_iter().enumerate() {
            source[n + 1] = &at[n + 1] * &sides[n] + offset - &margins.before[n];
        }
        x.holds(&source).select(x.at(&source), border)
    })])
}

fn batch_to_space(cx: &mut Context) -> Results {
    let (x, sides, margins) = blocks(cx)?;
    let mut shape = x.shape().to_vec();
    shape[0] = whole_blocks(cx, &shape[0], Index::product(&sides).constant_term(), "the batch")?;
    for (n, side) in sides.iter().enumerate() {
        let uncropped = &shape[n + 1] * side;
        shape[n + 1] = cx.extent_up_to(&uncropped - margins.total(n), &uncropped, 0, n + 1)?;
    }
    cx.check_limits(x.elem(), &shape)?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| {
        let places = sides.iter().enumerate().map(|(n, side)| (&at[n + 1] + &margins.before[n], side));
        let (block, offsets): (Vec<_>, Vec<_>) =
            places.map(|(place, side)| (&place / side, &place % side)).unzip();
        x.at(&[&[Index::flatten(&offsets, &sides) * &shape[0] + &at[0]], &block[..], &at[sides.len() + 1..]]
            .concat())
    })])
}
