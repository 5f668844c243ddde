//! Operators that reorder, repeat or join whole tensors.

use crate::ops::prelude::*;
use kilnc_nn::movement::{expanded, joined, tiled};

pub const OPERATORS: &[Operator] = &[
    op("Concat", concat).moves_strings(),
    op("DepthToSpace", depth_to_space).moves_strings(),
    op("Expand", expand).moves_strings(),
    op("SpaceToDepth", space_to_depth).moves_strings(),
    op("Tile", tile).moves_strings(),
    op("Transpose", transpose).moves_strings(),
    op("Trilu", trilu).moves_strings(),
];

fn concat(cx: &mut Context) -> Result<Outputs> {
    let parts = cx.inputs(0)?;
    let axis = cx.opt_int("axis").unwrap_or(1);
    Ok(joined(cx, parts, axis)?.into())
}

fn transpose(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let given = cx.opt_ints("perm").unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
    let is_permutation = given.len() == x.rank() && (0..x.rank() as i64).all(|axis| given.contains(&axis));
    cx.check(is_permutation.into(), Status::ShapeMismatch, || {
        format!("perm {} is no permutation of the axes of a tensor of rank {}", list(&given), x.rank())
    })?;
    Ok(cx.transpose(&x, &given.iter().map(|&axis| axis as usize).collect::<Vec<_>>()).into())
}

fn expand(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let sizes = cx.indices(1)?;
    Ok(expanded(cx, &x, &sizes)?.into())
}

fn tile(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let repeats = if cx.opset() < 6 {
        let count = cx.index(1)?;
        let axis = cx.index(2)?;
        let along = cx.normal_axes(&[axis], x.rank())?.remove(0);
        (0..x.rank()).map(|axis| choose(along.equals(axis), &count, 1)).collect()
    } else {
        cx.indices(1)?
    };
    Ok(tiled(cx, &x, &repeats)?.into())
}

fn trilu(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 2..)?;
    let upper = cx.flag("upper");
    let diagonal = if cx.has_input(1) { cx.index(1)? } else { 0.into() };
    let kept = cx.compute(x.elem(), x.shape(), |at| {
        let offset = &at[x.rank() - 1] - &at[x.rank() - 2];
        (if upper { offset.at_least(diagonal) } else { offset.at_most(diagonal) }).select(x.at(at), 0)
    });
    Ok(kept.into())
}

/// The input, the side of a block, and whether the channel varies fastest in the depth.
fn blocks(cx: &Context) -> Result<(Value, i64, bool)> {
    Ok((cx.ranked(0, 4..=4)?, cx.positive("blocksize")?, cx.choice("mode", &["DCR", "CRD"])? == "DCR"))
}

fn depth_to_space(cx: &mut Context) -> Result<Outputs> {
    let (x, side, channel_last) = blocks(cx)?;
    let [batch, depth, height, width] = x.shape() else { unreachable!("the rank is 4") };
    let channels = depth / (side * side);
    cx.check((depth % (side * side)).equals(0), Status::ShapeMismatch, || {
        format!("{depth} channels are no multiple of the square of blocksize {side}")
    })?;
    let y = cx.compute(x.elem(), &shape![batch, &channels, height * side, width * side], |at| {
        let in_block = &at[2] % side * side + &at[3] % side;
        let depth =
            if channel_last { in_block * &channels + &at[1] } else { &at[1] * (side * side) + in_block };
        at!(x[&at[0], depth, &at[2] / side, &at[3] / side])
    });
    Ok(y.into())
}

fn space_to_depth(cx: &mut Context) -> Result<Outputs> {
    let (x, side, channel_last) = blocks(cx)?;
    let [batch, channels, height, width] = x.shape() else { unreachable!("the rank is 4") };
    cx.check((height % side + width % side).equals(0), Status::ShapeMismatch, || {
        format!("height {height} and width {width} must be multiples of blocksize {side}")
    })?;
    let y =
        cx.compute(x.elem(), &shape![batch, channels * (side * side), height / side, width / side], |at| {
            let (channel, in_block) = match channel_last {
                true => (&at[1] % channels, &at[1] / channels),
                false => (&at[1] / (side * side), &at[1] % (side * side)),
            };
            at!(x[&at[0], channel, &at[2] * side + &in_block / side, &at[3] * side + in_block % side])
        });
    Ok(y.into())
}
