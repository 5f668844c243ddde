//! Operators that join, pad or reorder elements.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("BATCH_TO_SPACE_ND", "", batch_to_space),
    any_size("CONCATENATION", "Concat", concatenate),
    op("DEPTH_TO_SPACE", "DepthToSpace", depth_to_space),
    op("MIRROR_PAD", "Pad", mirror),
    op("PACK", "Concat", stack),
    op("PAD", "Pad", pad),
    op("PADV2", "Pad", pad),
    op("REVERSE_V2", "Slice", reverse),
    op("SPACE_TO_BATCH_ND", "", space_to_batch),
    op("SPACE_TO_DEPTH", "SpaceToDepth", space_to_depth),
    op("TILE", "Tile", tile),
    any_size("TRANSPOSE", "Transpose", transpose),
];

fn joined(cx: &mut Context, parts: &[Value], axis: usize) -> Results {
    for (n, part) in parts.iter().enumerate() {
        let mut shape = parts[0].shape().to_vec();
        shape[axis] = part.shape().get(axis).unwrap_or(&shape[axis]).clone();
        cx.expect_shape(part, &shape, &format!("input {n}"))?;
        cx.typed(n, &[parts[0].elem()])?;
    }
    Ok(vec![cx.concat(parts, axis)])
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
                super::activation::converted(cx, &part, from, to, multiplier, limits_of(to.elem))
            }
            _ => part.value,
        });
    }
    joined(cx, &parts, cx.normal_axis(options.int("axis")?, rank)?)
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
    joined(cx, &parts, axis)
}

/// What an input says to add, or to take, before and after each of so many axes.
fn margins(cx: &mut Context, n: usize, axes: usize) -> Result<Vec<[i64; 2]>> {
    let all = cx.integers(n)?;
    ensure!(
        all.len() == 2 * axes && all.iter().all(|&margin| margin >= 0),
        "input {n} must hold {axes} pairs of sizes"
    );
    Ok(all.as_chunks().0.to_vec())
}

/// Input 0 inside the margins in input 1. `element` gets subscripts that may lie outside it.
fn padded(
    cx: &mut Context,
    x: &Value,
    margins: &[[i64; 2]],
    element: impl FnOnce(&[Index]) -> Expr,
) -> Results {
    let shape = Vec::from_iter(
        x.shape().iter().zip(margins).map(|(extent, [before, after])| extent + (before + after)),
    );
    cx.check_limits(x.elem(), &shape)?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| {
        element(&Vec::from_iter(at.iter().zip(margins).map(|(at, margins)| at - margins[0])))
    })])
}

fn real_zero(cx: &Context, elem: Elem) -> Result<Expr> {
    Ok(Expr::int(elem, cx.output(0)?.quantization().map_or(0, |known| known.zero_point)))
}

fn pad(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let margins = margins(cx, 1, x.rank())?;
    let border = match cx.optional(2)? {
        Some(value) if value.count().is(1) && value.elem() == x.elem() => value.at_flat(0),
        Some(_) => bail!("input 2 must be one element of the input's type"),
        None => real_zero(cx, x.elem())?,
    };
    padded(cx, &x, &margins, |at| x.holds(at).select(x.at(at), border))
}

fn mirror(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let repeats_edge = i64::from(cx.options()?.flag("mode")?);
    let margins = margins(cx, 1, x.rank())?;
    let fits =
        |(extent, [before, after]): (&usize, &[i64; 2])| before.max(after) - repeats_edge < *extent as i64;
    ensure!(x.extents().iter().zip(&margins).all(fits), "the padding is wider than what it mirrors");
    let reflected = |(at, extent): (&Index, &Index)| {
        at.greatest(-at.clone() - repeats_edge)
            .least(extent * 2 - 2 + repeats_edge - at)
            .clamped(0, extent - 1)
    };
    padded(cx, &x, &margins, |at| x.at(&Vec::from_iter(at.iter().zip(x.shape()).map(reflected))))
}

fn reverse(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let axes: Vec<usize> =
        cx.integers(1)?.into_iter().map(|axis| cx.normal_axis(axis, x.rank())).collect::<Result<_>>()?;
    let source = |(axis, at): (usize, &Index)| {
        if axes.contains(&axis) { &x.shape()[axis] - 1 - at } else { at.clone() }
    };
    Ok(vec![cx.compute(x.elem(), x.shape(), |at| x.at(&Vec::from_iter(at.iter().enumerate().map(source))))])
}

fn tile(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let repeats = cx.extents_in(1)?;
    ensure!(repeats.len() == x.rank(), "input 1 must have an element for each axis");
    let shape = Vec::from_iter(x.shape().iter().zip(repeats).map(|(extent, repeats)| extent * repeats));
    cx.check_limits(x.elem(), &shape)?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| {
        x.at(&Vec::from_iter(at.iter().zip(x.shape()).map(|(at, extent)| at % extent)))
    })])
}

fn transpose(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let axes: Vec<usize> =
        cx.integers(1)?.into_iter().map(|axis| cx.normal_axis(axis, x.rank())).collect::<Result<_>>()?;
    ensure!(
        axes.len() == x.rank() && (0..x.rank()).all(|axis| axes.contains(&axis)),
        "{} is no order of the axes",
        list(&axes)
    );
    Ok(vec![cx.transpose(&x, &axes)])
}

fn depth_to_space(cx: &mut Context) -> Results {
    let x = cx.ranked(0, 4..=4)?;
    let side = cx.options()?.positive("block_size")?;
    let from = x.shape();
    let depth = &x.shape()[3] / (side * side);
    ensure!(&depth * (side * side) == from[3], "the channels are no whole blocks");
    let shape = shape![&from[0], &from[1] * side, &from[2] * side, &depth];
    cx.check_limits(x.elem(), &shape)?;
    let element = |at: &[Index]| at!(x[&at[0], &at[1] / side, &at[2] / side, (&at[1] % side * side + &at[2] % side) * &depth + &at[3]]);
    Ok(vec![cx.compute(x.elem(), &shape, element)])
}

fn space_to_depth(cx: &mut Context) -> Results {
    let x = cx.ranked(0, 4..=4)?;
    let side = cx.options()?.positive("block_size")?;
    let [batch, height, width, depth] = std::array::from_fn(|axis| &x.shape()[axis]);
    ensure!(
        (height % side).is(0) && (width % side).is(0) && !x.count().is(0),
        "the image is no whole blocks"
    );
    let blocks = cx.reshape(&x, &shape![batch, height / side, side, width / side, side, depth]);
    let blocks = cx.transpose(&blocks, &[0, 1, 3, 2, 4, 5]);
    Ok(vec![cx.reshape(&blocks, &shape![batch, height / side, width / side, depth * (side * side)])])
}

/// The input, the sides of a block, and the margins of the axes that those lie along.
fn blocks<'a>(cx: &mut Context<'a>) -> Result<(Operand<'a>, Vec<Index>, Vec<[i64; 2]>)> {
    let sides = cx.extents_in(1)?;
    ensure!(!Index::product(&sides).is(0), "a block is empty");
    Ok((cx.ranked(0, sides.len() + 1..)?, sides.clone(), margins(cx, 2, sides.len())?))
}

fn space_to_batch(cx: &mut Context) -> Results {
    let (x, sides, margins) = blocks(cx)?;
    let mut shape = x.shape().to_vec();
    let batch = &x.shape()[0];
    let border = real_zero(cx, x.elem())?;
    shape[0] = batch * Index::product(&sides);
    for (extent, (side, [before, after])) in shape[1..].iter_mut().zip(sides.iter().zip(&margins)) {
        ensure!(((&*extent + (before + after)) % side).is(0), "the padded input is no whole blocks");
        *extent = (&*extent + (before + after)) / side;
    }
    cx.check_limits(x.elem(), &shape)?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| {
        let mut source = [&[&at[0] % batch], &at[1..]].concat();
        for (n, offset) in (&at[0] / batch).unflatten(&sides).into_iter().enumerate() {
            source[n + 1] = &at[n + 1] * &sides[n] + offset - margins[n][0];
        }
        x.holds(&source).select(x.at(&source), border)
    })])
}

fn batch_to_space(cx: &mut Context) -> Results {
    let (x, sides, margins) = blocks(cx)?;
    let mut shape = x.shape().to_vec();
    ensure!((&shape[0] % Index::product(&sides)).is(0), "the batch is no whole blocks");
    shape[0] = &shape[0] / Index::product(&sides);
    for (extent, (side, [before, after])) in shape[1..].iter_mut().zip(sides.iter().zip(&margins)) {
        *extent = &*extent * side - (before + after);
        ensure!(extent.is_nonnegative(), "more is cropped than there is");
    }
    cx.check_limits(x.elem(), &shape)?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| {
        let places = sides.iter().enumerate().map(|(n, side)| (&at[n + 1] + margins[n][0], side));
        let (block, offsets): (Vec<_>, Vec<_>) =
            places.map(|(place, side)| (&place / side, &place % side)).unzip();
        x.at(&[&[Index::flatten(&offsets, &sides) * &shape[0] + &at[0]], &block[..], &at[sides.len() + 1..]]
            .concat())
    })])
}
