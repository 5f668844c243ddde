//! Operators that make a tensor from attributes, sizes or a few scalars.

use crate::data::Data;
use crate::model::Attribute;
use crate::ops::prelude::*;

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
    cx.check(!delta.equals(0), Status::InvalidValue, || "delta is 0".into())?;
    let count = match [&start, &limit, &delta].map(whole_number) {
        [Some(start), Some(limit), Some(delta)] if delta.range().min > 0 => (limit - start).div_ceil(delta),
        [Some(start), Some(limit), Some(delta)] if delta.range().max < 0 => (start - limit).div_ceil(-delta),
        [Some(start), Some(limit), Some(delta)] => {
            let rising = delta.greatest(1);
            let falling = (-delta.clone()).greatest(1);
            let steps = |distance: Index, step: &Index, exists: Index| {
                distance.greatest(0).div_ceil(step) * exists.clamped(0, 1)
            };
            // The step is not 0, so one that cannot be negative is positive.
            match delta.is_nonnegative() {
                true if (&limit - &start).is_multiple_of(&delta) => (limit - start) / delta,
                true => steps(limit - start, &rising, 1.into()),
                false => {
                    steps(&limit - &start, &rising, delta.clone()) + steps(start - limit, &falling, -delta)
                }
            }
        }
        _ if elem.is_float() => ((&limit - &start).cast(Elem::F64) / delta.cast(Elem::F64)).ceil().to_index(),
        _ if start.is(0.0) && delta.is(1.0) => limit.to_index(),
        _ => {
            // In unsigned arithmetic no distance overflows.
            let [from, to, step] =
                [&start, &limit, &delta].map(|value| value.cast(Elem::I64).cast(Elem::U64));
            let rising = delta.above(0);
            let steps = rising.select(&to - &from - 1, &from - &to - 1) / rising.select(&step, -&step);
            let count =
                choose(rising.select(start.below(&limit), limit.below(&start)), steps.to_index() + 1, 0);
            // No step is shorter than 1, which gives the count its capacity.
            let [from, to] = [&start, &limit].map(|value| value.cast(Elem::F64));
            let distance = (&to - &from).greatest(&from - &to).to_index();
            match cx.capacity_of_positive(&distance.greatest(0)) {
                Some(_) => count.least(distance),
                None => count,
            }
        }
    };
    let shape = cx.output_shape(&[count.greatest(0)])?;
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
