//! Operators that give or change only a shape, or make a tensor of one.

use super::prelude::*;
use kilnc_nn::movement::{Zero, range_length, reshaped, squeezed, unsqueezed};
use kilnc_nn::sizes::whole_number;
use kilnc_nn::{broadcast_at, choose};

pub const OPERATORS: &[Operator] = &[
    any_size("BROADCAST_ARGS", "", joint_shape),
    any_size("BROADCAST_TO", "Expand", broadcast),
    any_size("EXPAND_DIMS", "Unsqueeze", expand),
    any_size("FILL", "ConstantOfShape", fill),
    any_size("RANGE", "Range", range),
    any_size("RANK", "", |cx| Ok(vec![Value::constant(Tensor::scalar(cx.input(0)?.rank() as i32))])),
    any_size("RESHAPE", "Reshape", reshape),
    any_size("SHAPE", "Shape", shape_of),
    any_size("SQUEEZE", "Squeeze", squeeze),
    any_size("ZEROS_LIKE", "ConstantOfShape", zeros),
];

fn holding(cx: &mut Context, shape: &[Index]) -> Results {
    let elem = cx.output(0)?.elem;
    let extents = Vec::from_iter(shape.iter().map(|extent| Expr::from(extent.clone())));
    Ok(vec![cx.vector(elem, &extents)])
}

fn shape_of(cx: &mut Context) -> Results {
    // It repeats the type of the output.
    cx.ignore(&["out_type"]);
    let x = cx.input(0)?;
    holding(cx, x.shape())
}

/// No tensor has these shapes, so their sizes need no capacity.
fn joint_shape(cx: &mut Context) -> Results {
    let mut shapes = [cx.index_list(0)?, cx.index_list(1)?];
    shapes.sort_by_key(Vec::len);
    let [shorter, mut joint] = shapes;
    for (a, b) in joint.iter_mut().rev().zip(shorter.iter().rev()) {
        let fits = a.equals(b).or(a.equals(1)).or(b.equals(1));
        cx.check(fits, Status::ShapeMismatch, || format!("the extents {a} and {b} cannot be broadcast"))?;
        if !b.is(1) {
            *a = choose(a.equals(1), b, &*a);
        }
    }
    holding(cx, &joint)
}

fn broadcast(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let mut sizes = cx.index_list(1)?;
    // A size that can only repeat the tensor's own needs no capacity.
    for (size, own) in sizes.iter_mut().rev().zip(x.shape().iter().rev()) {
        if own.range().min > 1 {
            *size = cx.same_extent(own, size, "the input's and the given extent")?;
        }
    }
    let shape = cx.output_shape(&sizes)?;
    cx.check_limits(x.elem(), &shape)?;
    cx.broadcast_to(&x, &shape, "the input")?;
    Ok(vec![cx.compute(x.elem(), &shape, |at| broadcast_at(&x, &shape, at))])
}

fn fill(cx: &mut Context) -> Results {
    let shape = cx.extents_in(0)?;
    let value = cx.input(1)?;
    let element = cx.only_element(&value, "input 1")?;
    Ok(vec![cx.compute(value.elem(), &shape, |_| element)])
}

fn zeros(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    Ok(vec![cx.map(&x, |x| Expr::zero(x.elem()))])
}

fn range(cx: &mut Context) -> Results {
    let elem = cx.typed(0, &[Elem::F32, Elem::I32, Elem::I64])?.elem();
    let mut scalar = |n: usize| {
        let input = cx.typed(n, &[elem])?.value;
        let input = cx.folded(input);
        let element = cx.only_element(&input, &format!("input {n}"))?;
        Ok::<_, Error>(cx.resolved(&element))
    };
    let start = scalar(0)?;
    let limit = scalar(1)?;
    let delta = scalar(2)?;
    let approaches = delta.above(0).select(start.at_most(&limit), limit.at_most(&start));
    cx.check(approaches, Status::InvalidValue, || "the steps lead away from the limit".into())?;
    let shape = [range_length(cx, start.clone(), limit, delta.clone(), Elem::F32)?];
    cx.check_limits(elem, &shape)?;
    if elem.is_int() || (whole_number(&start).is_some() && whole_number(&delta).is_some()) {
        return Ok(vec![cx.compute(elem, &shape, |at| start + delta * &at[0])]);
    }
    // LiteRT adds one step after the other, and the roundings add up to more than a product's.
    Ok(vec![cx.kernel(|kernel| {
        let y = kernel.output(elem, &shape);
        let next = kernel.local(start);
        kernel.repeat_over(&shape, |kernel, at| {
            kernel.store(&y, at, next.get());
            kernel.set(&next, next.get() + delta);
        });
        y
    })])
}

fn expand(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let axis = cx.index(1)?;
    Ok(vec![unsqueezed(cx, &x, &[axis])?])
}

fn squeeze(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let listed = cx.options()?.ints("squeeze_dims")?;
    let mut axes: Vec<usize> =
        listed.into_iter().map(|axis| cx.normal_axis(axis, x.rank())).collect::<Result<_>>()?;
    axes.sort();
    axes.dedup();
    if axes.is_empty() {
        axes.extend((0..x.rank()).filter(|&axis| x.shape()[axis].is(1)));
        let others = x.shape().iter().filter(|extent| !extent.is(1));
        let keeps_rank = Expr::every(others.map(|extent| !extent.equals(1)));
        if !keeps_rank.is(1.0) {
            let cause = "with no axes the rank depends on open extents; a call fails if one of them is 1";
            cx.warn(Error::new(cause).remedy("pin them with --input-dim, or give the node its axes"));
            cx.require(keeps_rank, Status::ShapeMismatch)?;
        }
    }
    Ok(vec![squeezed(cx, &x, &Vec::from_iter(axes.into_iter().map(Index::from)))?])
}

fn reshape(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let output = cx.output(0)?;
    let option = cx.options()?.ints("new_shape")?;
    let has_operand = cx.optional(1)?.is_some_and(|shape| shape.rank() == 1 && shape.elem().is_int());
    let sizes = match option[..] {
        _ if has_operand => cx.index_list(1)?,
        // The first converters wrote this for a scalar.
        [0] => Vec::new(),
        _ => option.into_iter().map(Index::from).collect(),
    };
    let stored = output.extents();
    let stored_fits = Index::product(&stored) == x.count();
    // Each size that is read from data would get room for all the elements.
    let is_read = sizes.iter().any(Index::reads_data);
    if is_read && stored_fits && output.has_fixed_shape() && sizes.len() == stored.len() {
        let stored = cx.stored_shape_matching(1)?;
        return Ok(vec![cx.reshape(&x, &stored)]);
    }
    match reshaped(cx, &x, &sizes, Zero::IsEmpty) {
        // LiteRT cannot run such a node. TFLite Micro reads neither the operand nor the option.
        Err(error) if error.fault().is_some() && stored_fits && !cx.flags.gives_sizes() => {
            Ok(vec![cx.reshape(&x, &stored)])
        }
        outcome => Ok(vec![outcome?]),
    }
}
