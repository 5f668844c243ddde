//! ONNX Runtime's weight-only quantisation: narrow integers packed into bytes, lowest bits first, with a scale
//! and a zero point for each block.

use crate::ops::math::matmul::product;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("MatMulNBits", matmul).domain("com.microsoft"),
    op("MatMulBnb4", coded_matmul).domain("com.microsoft"),
    op("GatherBlockQuantized", gather).domain("com.microsoft"),
];

fn bits(cx: &Context) -> Result<i64> {
    let bits = cx.int("bits")?;
    ensure!(matches!(bits, 2 | 4 | 8), "attribute 'bits' is {bits}, and must be 2, 4 or 8");
    Ok(bits)
}

/// Number `n` of a row, as a float. `byte` reads the row.
fn unpacked(bits: i64, n: &Index, byte: impl FnOnce(Index) -> Expr) -> Expr {
    let byte = byte(n / (8 / bits)).cast(Elem::I32);
    if bits == 8 { byte } else { (byte >> (n % (8 / bits) * bits)) & ((1i64 << bits) - 1) }.cast(Elem::F32)
}

/// Exporters give these operands flat or with several axes.
fn as_matrix(cx: &mut Context, n: usize, rows: i64, columns: i64) -> Result<Value> {
    let value = cx.input(n)?;
    let name = cx.input_name(n);
    let shape = shape![rows, columns];
    cx.check_limits(value.elem(), &shape)?;
    cx.same_extent(
        &value.count(),
        &Index::product(&shape),
        &format!("the elements that {name} has and needs"),
    )?;
    Ok(cx.reshape(&value, &shape))
}

/// The numbers of each row, one to an element. Constant ones are unpacked now, so that later stages see what they are.
fn numbers(cx: &mut Context, packed: &Value, bits: i64) -> Value {
    let rows = &packed.shape()[0];
    let bytes = &packed.shape()[1];
    let shape = shape![rows, bytes * (8 / bits)];
    let elem = [Elem::U2, Elem::U4, Elem::U8][bits.ilog2() as usize - 1];
    let fixed = Vec::from_iter(shape.iter().filter_map(Index::as_usize));
    let unpack =
        |data: &Tensor| Some(crate::data::unpack(elem, fixed, data.bytes().clone())?.derived_from(data));
    match packed.data().and_then(unpack) {
        Some(tensor) => Value::constant(tensor),
        None => cx.compute(Elem::U8, &shape, |at| unpacked(bits, &at[1], |n| at!(packed[&at[0], n]))),
    }
}

/// Rounds each block of the last axis to 255 steps of a scale of its own, as ONNX Runtime does. A short last block is
/// filled up with zeros.
fn quantized_in_blocks(cx: &mut Context, a: &Value, blocks: i64, block: i64) -> Value {
    let outer = &a.shape()[..a.rank() - 1];
    let rank = a.rank();
    let element = |at: &[Index]| {
        let at = [&at[..rank - 1], &[&at[rank - 1] * block + &at[rank]]].concat();
        a.holds(&at).select(a.at(&at), 0)
    };
    let grid = [outer, &shape![blocks]].concat();
    let most = cx.compute(Elem::F32, &grid, |at| {
        reduce(BinaryOp::Max, &shape![block], |n| element(&[at, n].concat()).abs())
    });
    let inverse = cx.map(&most, |most| most.equals(0).select(Expr::zero(Elem::F32), 127.0 / most.clone()));
    let steps = cx.compute(Elem::I8, &[&grid[..], &shape![block]].concat(), |at| {
        (element(at) * inverse.at(&at[..rank])).round_even()
    });
    let scales = cx.map(&most, |most| most / 127);
    cx.compute(Elem::F32, &[outer, &shape![blocks * block]].concat(), |at| {
        let place = [&at[..rank - 1], &[&at[rank - 1] / block]].concat();
        steps.at(&[&place[..], &[&at[rank - 1] % block]].concat()).cast(Elem::F32) * scales.at(&place)
    })
}

fn matmul(cx: &mut Context) -> Result<Outputs> {
    ensure!(!cx.flag("weight_prepacked"), "weights that are prepacked for a GPU are not supported");
    let mut a = cx.ranked(0, 1..)?;
    let bits = bits(cx)?;
    let block = cx.positive("block_size")?;
    ensure!(block % 8 == 0, "attribute 'block_size' is {block}, and must be a multiple of 8");
    let mut depth = cx.positive("K")?;
    let columns = cx.positive("N")?;
    let blocks = (depth + block - 1) / block;
    let packed = as_matrix(cx, 1, columns, blocks * (block / 8) * bits)?;
    let scales = as_matrix(cx, 2, columns, blocks)?;
    let width = |zeros: Value| if zeros.elem() == Elem::U8 { (blocks * bits + 7) / 8 } else { blocks };
    let zeros = cx.optional(3)?.map(|zeros| as_matrix(cx, 3, columns, width(zeros))).transpose()?;
    let groups = cx.has_input(4).then(|| cx.ranked(4, 1..=1)).transpose()?;
    let group_of = groups
        .as_ref()
        .map(|groups| cx.positions(groups, &blocks.into(), Negative::CountsFromEnd))
        .transpose()?;
    let covers = Expr::every(groups.iter().map(|groups| groups.count().at_least(depth)));
    cx.check(covers, Status::ShapeMismatch, || "g_idx is shorter than K".into())?;

    // Level 4 allows bytes for A. They are used where ONNX Runtime uses them, so that both round alike.
    let has_float_zeros = zeros.as_ref().is_some_and(|zeros| zeros.elem().is_float());
    let has_kernel =
        bits > 2 && [16, 32, 64, 128, 256].contains(&block) && groups.is_none() && !has_float_zeros;
    if cx.int("accuracy_level")? == 4 && has_kernel && a.elem() == Elem::F32 && packed.data().is_some() {
        cx.same_extent(&a.shape()[a.rank() - 1], &depth.into(), "the inner dimensions")?;
        let exact = cx.restated(&a, &[&a.shape()[..a.rank() - 1], &shape![depth]].concat());
        (a, depth) = (quantized_in_blocks(cx, &exact, blocks, block), blocks * block);
    }
    let codes = numbers(cx, &packed, bits);
    let zeros = zeros.map(|zeros| if has_float_zeros { zeros } else { numbers(cx, &zeros, bits) });
    let middle = || Value::constant(Tensor::scalar((1 << (bits - 1)) as f32));
    let stored = kilnc_nn::BlockWeights { codes, scales, zeros: zeros.unwrap_or_else(middle) };
    let weights = cx.compute(a.elem(), &shape![depth, columns], |at| {
        let group = group_of.map_or(&at[0] / block, |group_of| group_of(&at[..1]));
        stored.element(&shape![&at[1], &at[0]], &shape![&at[1], group])
    });
    let y = product(cx, &a, &weights)?;
    let Some(bias) = cx.optional(5)? else { return Ok(y.into()) };
    cx.expect_shape(&bias, &shape![columns], "the bias")?;
    cx.elementwise(a.elem(), &[y, bias], |terms| &terms[0] + &terms[1]).map(Outputs::from)
}

/// The levels of the 4-bit NormalFloat format of QLoRA (arXiv:2305.14314).
#[rustfmt::skip]
const NORMAL_LEVELS: [f32; 16] = [
    -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
];

/// The magnitudes of bitsandbytes' 4-bit float, in twelfths. The highest bit is the sign.
const FLOAT_LEVELS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// bitsandbytes' format: each code picks a level, the first of a byte is in its high half, and blocks run on
/// from one row into the next.
fn coded_matmul(cx: &mut Context) -> Result<Outputs> {
    // It concerns only the gradient.
    cx.ignore(&["training_mode"]);
    let a = cx.ranked(0, 1..)?;
    let block = cx.positive("block_size")?;
    let shape = shape![cx.positive("N")?, cx.positive("K")?];
    cx.check_limits(a.elem(), &shape)?;
    let count = Index::product(&shape).range().max;
    let codes = as_matrix(cx, 1, 1, (count + 1) / 2)?;
    let scales = as_matrix(cx, 2, 1, (count + block - 1) / block)?;
    let levels = match cx.int("quant_type")? {
        0 => [12.0, -12.0].into_iter().flat_map(|unit| FLOAT_LEVELS.map(|level| level / unit)).collect(),
        1 => NORMAL_LEVELS.to_vec(),
        other => bail!("attribute 'quant_type' is {other}, and must be 0 or 1"),
    };
    let levels = Value::constant(Tensor::vector(Elem::F32, levels));
    let weights = cx.compute(a.elem(), &shape, |at| {
        let n = Index::flatten(at, &shape);
        let code = (at!(codes[0, &n / 2]).cast(Elem::I32) >> ((&n + 1) % 2 * 4)) & 15;
        at!(levels[code.to_index().clamped(0, 15)]) * at!(scales[0, n / block])
    });
    let weights = if cx.flag("transB") { cx.transpose(&weights, &[1, 0]) } else { weights };
    Ok(product(cx, &a, &weights)?.into())
}

/// Unlike Gather, it gives zeros for an index that is out of range.
fn gather(cx: &mut Context) -> Result<Outputs> {
    let data = cx.ranked(0, 1..)?;
    let indices = cx.input(1)?;
    let scales = cx.input(2)?;
    let zeros = cx.optional(3)?;
    let axis = cx.axis("gather_axis", data.rank())?;
    let blocked = cx.axis("quantize_axis", data.rank())?;
    let block = cx.positive("block_size")?;
    let last = data.rank() - 1;
    let bits = if data.elem() == Elem::U8 { bits(cx)? } else { 8 };
    let mut shape = data.shape().to_vec();
    shape[last] = &shape[last] * (8 / bits);
    let mut grid = shape.clone();
    grid[blocked] = grid[blocked].div_ceil(block);
    cx.expect_shape(&scales, &grid, "the scales")?;
    grid[last] = grid[last].div_ceil(8 / bits);
    zeros.iter().try_for_each(|zeros| cx.expect_shape(zeros, &grid, "the zero points"))?;

    let number =
        |from: &Value, at: &[Index]| unpacked(bits, &at[last], |n| from.at(&[&at[..last], &[n]].concat()));
    let element = |at: &[Index]| {
        let (picked, after) = at[axis..].split_at(indices.rank());
        let row = wrapped(&indices.at(picked).to_index(), &shape[axis]);
        let source = [&at[..axis], &shape![&row], after].concat();
        let mut place = source.clone();
        place[blocked] = &place[blocked] / block;
        let middle = if data.elem() == Elem::U8 { 1 << (bits - 1) } else { 0 };
        let zero = zeros.map_or(Expr::int(Elem::F32, middle), |zeros| number(&zeros, &place));
        row.within(&shape[axis]).select((number(&data, &source) - zero) * scales.at(&place), 0)
    };
    Ok(cx
        .compute(scales.elem(), &[&shape[..axis], indices.shape(), &shape[axis + 1..]].concat(), element)
        .into())
}
