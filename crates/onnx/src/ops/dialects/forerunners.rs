//! ONNX Runtime's variants of standard operators. Exporters write them for opsets that lack the standard one.

use crate::model::Attribute;
use crate::ops::math::matmul::product;
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("MemcpyFromHost", |cx| Ok(cx.operand(0)?.into())),
    op("MemcpyToHost", |cx| Ok(cx.operand(0)?.into())),
    op("ConvTransposeWithDynamicPads", conv_transpose).domain("com.microsoft"),
    op("ExpandDims", expand_dims).domain("com.microsoft").moves_strings(),
    op("GatherND", gather_nd).domain("com.microsoft"),
    op("GatherPacked", gather_packed).domain("com.microsoft"),
    op("GridSample", grid_sample).domain("com.microsoft"),
    op("MatMulInteger16", matmul_integer).domain("com.microsoft"),
    op("NhwcMaxPool", max_pool).domain("com.microsoft"),
    op("Pad", pad).domain("com.microsoft"),
    op("Range", range).domain("com.microsoft"),
    op("Trilu", |cx| cx.standard("Trilu", cx.given(0..2)?, cx.forwarded(&["upper"]))).domain("com.microsoft"),
    op("UnfoldTensor", unfold).domain("com.microsoft").moves_strings(),
    op("Unique", unique).domain("com.microsoft"),
];

fn conv_transpose(cx: &mut Context) -> Result<Outputs> {
    let mut attributes =
        cx.forwarded(&["auto_pad", "dilations", "group", "kernel_shape", "output_padding", "strides"]);
    if let Some(pads) = cx.optional(2)? {
        let Some(pads) = cx.evaluate(&pads) else {
            return Err(Error::new("the pads must be known when compiling")
                .remedy(cx.pin_or("use ConvTranspose, and Slice its result")));
        };
        attributes.push(("pads", Attribute::Ints(pads.iter().map(|pad| pad.to_i64()).collect())));
    }
    cx.standard("ConvTranspose", cx.given([0, 1, 3])?, attributes)
}

fn expand_dims(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let axis = cx.scalar(1)?;
    let axes = cx.vector(Elem::I64, &[axis]);
    cx.standard("Unsqueeze", vec![Some(x.into()), Some(axes.into())], [])
}

fn gather_nd(cx: &mut Context) -> Result<Outputs> {
    let data = cx.operand(0)?;
    let indices = cx.input(1)?;
    let indices = cx.map(&indices, |index| index.cast(Elem::I64));
    cx.standard("GatherND", vec![Some(data), Some(indices.into())], [])
}

fn grid_sample(cx: &mut Context) -> Result<Outputs> {
    cx.standard("GridSample", cx.given(0..2)?, cx.forwarded(&["align_corners", "mode", "padding_mode"]))
}

fn matmul_integer(cx: &mut Context) -> Result<Outputs> {
    let [a, b] = [cx.input(0)?, cx.input(1)?].map(|x| cx.map(&x, |x| x.cast(Elem::I32)));
    Ok(product(cx, &a, &b)?.into())
}

fn max_pool(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 3..)?;
    let mut axes: Vec<usize> = (0..x.rank()).collect();
    axes[1..].rotate_right(1);
    let channels_first = cx.transpose(&x, &axes);
    let attributes = cx.forwarded(&["auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides"]);
    let Outputs(pooled) = cx.standard("MaxPool", vec![Some(channels_first.into())], attributes)?;
    axes[1..].rotate_left(2);
    Ok(cx.transpose(pooled[0].tensor()?, &axes).into())
}

fn pad(cx: &mut Context) -> Result<Outputs> {
    let mut inputs = cx.given(0..3)?;
    let pads = cx.ranked(1, 1..=2)?;
    inputs[1] = Some(cx.reshape(&pads, &[pads.count()]).into());
    cx.standard("Pad", inputs, cx.forwarded(&["mode"]))
}

fn range(cx: &mut Context) -> Result<Outputs> {
    let mut inputs = cx.given(0..3)?;
    let elem = cx.input(0)?.elem();
    inputs[2].get_or_insert(Value::constant(Tensor::new(elem, &[], [1])).into());
    cx.standard("Range", inputs, [])
}

fn unfold(cx: &mut Context) -> Result<Outputs> {
    let x = cx.input(0)?;
    let size = cx.positive("size")?;
    let step = cx.positive("step")?;
    let axis = cx.axis("dim", x.rank())?;
    let extent = &x.shape()[axis];
    let mut shape = [x.shape(), &shape![size]].concat();
    cx.check(extent.at_least(size), Status::ShapeMismatch, || {
        format!("an axis of extent {extent} has no window of {size}")
    })?;
    shape[axis] = ((extent - size) / step + 1).greatest(0);
    let element = |at: &[Index]| {
        let mut source = at[..x.rank()].to_vec();
        source[axis] = &at[axis] * step + &at[x.rank()];
        x.at(&source)
    };
    Ok(cx.compute(x.elem(), &shape, element).into())
}

fn unique(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 1..=1)?;
    let Outputs(mut outputs) =
        cx.standard("Unique", vec![Some(x.into())], [("sorted", Attribute::Int(0))])?;
    // The positions of the first occurrences.
    outputs.remove(1);
    Ok(outputs.into())
}

/// GGML's number for a block format, and DequantizePacked's name.
#[rustfmt::skip]
const BLOCK_FORMATS: [(i64, &str); 12] = [
    (2, "q4_0"), (6, "q5_0"), (8, "q8_0"), (13, "q5_k"), (14, "q6_k"), (16, "iq2_xxs"), (17, "iq2_xs"),
    (18, "iq3_xxs"), (20, "iq4_nl"), (22, "iq2_s"), (23, "iq4_xs"), (42, "q2_0"),
];

/// An index that is out of range picks row 0.
fn gather_packed(cx: &mut Context) -> Result<Outputs> {
    let table = cx.ranked(0, 2..=2)?;
    let indices = cx.input(1)?;
    let length = cx.positive("K")?;
    let rows = &table.shape()[0];
    let number = cx.int("packed_type")?;
    cx.check(rows.above(0), Status::ShapeMismatch, || "the table is empty".into())?;
    let all = match BLOCK_FORMATS.iter().find(|format| format.0 == number) {
        Some((_, name)) => dequantized_table(cx, &table, name, length)?,
        None => float_table(cx, &table, number, length)?,
    };
    let element = |at: &[Index]| {
        let row = indices.at(&at[..indices.rank()]).to_index();
        at!(all[choose(row.within(rows), &row, 0).clamped(0, rows - 1), &at[indices.rank()]])
    };
    Ok(cx.compute(all.elem(), &[indices.shape(), &shape![length]].concat(), element).into())
}

fn dequantized_table(cx: &mut Context, table: &Value, format: &str, length: i64) -> Result<Value> {
    let Some(rows) = table.shape()[0].as_const() else {
        return Err(Error::new("the table's rows must be known when compiling")
            .remedy(cx.pin_or("make it a constant")));
    };
    let attributes = [
        ("format", Attribute::String(format!("gguf:{format}").into())),
        ("shape", Attribute::Ints(vec![rows, length])),
        ("output_dtype", Attribute::Int(cx.int("output_dtype")?)),
    ];
    let bytes = cx.reshape(table, &[table.count()]);
    cx.standard("DequantizePacked", vec![Some(bytes.into())], attributes)?.0[0].tensor().cloned()
}

fn float_table(cx: &mut Context, table: &Value, number: i64, length: i64) -> Result<Value> {
    let (stored, word) = match number {
        0 => (Elem::F32, Elem::U32),
        1 => (Elem::F16, Elem::U16),
        30 => (Elem::BF16, Elem::U16),
        _ => bail!("attribute 'packed_type' is {number}, which is no format of GatherPacked"),
    };
    let width = stored.bytes() as i64;
    let elem = crate::types::data_type(cx.int("output_dtype")?)?.elem()?;
    cx.same_extent(&table.shape()[1], &(length * width).into(), "the bytes that a row has and needs")?;
    let element = |at: &[Index]| {
        let parts = (0..width).map(|n| at!(table[&at[0], &at[1] * width + n]).cast(Elem::U32) << (8 * n));
        parts.fold(Expr::zero(Elem::U32), |all, part| all | part).cast(word).bitcast(stored)
    };
    Ok(cx.compute(elem, &shape![&table.shape()[0], length], element))
}
