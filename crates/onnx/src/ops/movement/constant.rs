//! Operators that make a tensor from attributes, sizes or a few scalars.

use crate::data::Data;
use crate::model::Attribute;
use crate::ops::prelude::*;
use kilnc_nn::movement::range_length;

pub const OPERATORS: &[Operator] = &[
    op("Constant", constant),
    op("ConstantOfShape", constant_of_shape),
    op("EyeLike", eye_like),
    op("OneHot", one_hot).moves_strings(),
    op("Range", range),
    op("Shape", shape_of),
    op("Size", size_of),
];

fn constant(cx: &mut Context) -> Result<Outputs> {
    let mut given = cx.node().stated_attributes().filter_map(|(name, _)| cx.attribute(name));
    let (Some(value), None) = (given.next(), given.next()) else {
        bail!("a Constant must have exactly one attribute")
    };
    let tensor = match value {
        Attribute::Tensor(data) => return Ok(Operand::constant(data)?.into()),
        Attribute::String(text) => return Ok(StringTensor::constant(&[], &[text])?.into()),
        Attribute::Strings(texts) => return Ok(StringTensor::constant(&[texts.len()], texts)?.into()),
        Attribute::Float(value) => Tensor::scalar(*value),
        Attribute::Int(value) => Tensor::scalar(*value),
        Attribute::Floats(values) => Tensor::vector(Elem::F32, values.iter().copied()),
        Attribute::Ints(values) => Tensor::vector(Elem::I64, values.iter().copied()),
        other => bail!("a Constant cannot hold a {}", other.kind()),
    };
    Ok(Value::constant(tensor).into())
}

fn constant_of_shape(cx: &mut Context) -> Result<Outputs> {
    let value = match cx.opt_data("value") {
        None => Scalar::from(0f32),
        Some(Data::Tensor(tensor)) if tensor.len() == 1 => tensor.get(0),
        Some(_) => bail!("attribute 'value' must hold one number"),
    };
    let sizes = cx.indices(0)?;
    let shape = cx.output_shape(&sizes)?;
    Ok(cx.compute(value.elem(), &shape, |_| value.into()).into())
}

fn eye_like(cx: &mut Context) -> Result<Outputs> {
    let x = cx.ranked(0, 2..=2)?;
    let diagonal = cx.index_of(&Expr::int(Elem::I64, cx.int("k")?));
    let elem = cx.data_type("dtype")?.map_or(Ok(x.elem()), DataType::elem)?;
    Ok(cx.compute(elem, x.shape(), |at| (&at[0] + diagonal).equals(&at[1])).into())
}

fn one_hot(cx: &mut Context) -> Result<Outputs> {
    let indices = cx.input(0)?;
    let depth = cx.index(1)?;
    let values = cx.input(2)?;
    cx.expect_shape(&values, &shape![2], "input values")?;
    let axis = cx.axis("axis", indices.rank() + 1)?;
    let mut shape = indices.shape().to_vec();
    shape.insert(axis, cx.extent(depth, 0, axis)?);
    let hot = cx.compute(values.elem(), &shape, |at| {
        let index = indices.at(&[&at[..axis], &at[axis + 1..]].concat()).to_index();
        let is_hot = index.equals(&at[axis]).or(index.equals(&at[axis] - &shape[axis]));
        is_hot.select(at!(values[1]), at!(values[0]))
    });
    Ok(hot.into())
}

fn range(cx: &mut Context) -> Result<Outputs> {
    // Narrow floats are always computed in `F32`.
    cx.ignore(&["stash_type"]);
    let elem = cx.input(0)?.elem();
    let start = cx.scalar(0)?;
    let limit = cx.scalar(1)?;
    let delta = cx.scalar(2)?;
    let [start, limit, delta] = [start, limit, delta].map(|value| cx.resolved(&value));
    let shape = [range_length(cx, start.clone(), limit, delta.clone(), Elem::F64)?];
    Ok(cx.compute(elem, &shape, |at| start + delta.widened() * &at[0]).into())
}

fn shape_of(cx: &mut Context) -> Result<Outputs> {
    let x = cx.operand(0)?;
    let rank = x.shape()?.len() as i64;
    let limit = |name, default| {
        let axis: i64 = cx.opt_int(name).unwrap_or(default).clamp(-rank, rank);
        (if axis < 0 { axis + rank } else { axis }) as usize
    };
    let extents = x.shape()?.get(limit("start", 0)..limit("end", rank)).unwrap_or_default();
    Ok(cx.vector(Elem::I64, &extents.iter().map(Expr::from).collect::<Vec<_>>()).into())
}

fn size_of(cx: &mut Context) -> Result<Outputs> {
    let count = Index::product(cx.operand(0)?.shape()?);
    Ok(cx.compute(Elem::I64, &[], |_| count.into()).into())
}
