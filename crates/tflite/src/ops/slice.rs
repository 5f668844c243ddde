//! Parts of a tensor.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("DYNAMIC_UPDATE_SLICE", "TensorScatter", replace),
    any_size("SLICE", "Slice", slice),
    op("SPLIT", "Split", split_evenly),
    op("SPLIT_V", "Split", split_by_sizes),
    op("STRIDED_SLICE", "Slice", strided),
    op("UNPACK", "Split", unstack),
];

fn split(cx: &mut Context, x: &Value, axis: usize, sizes: &[i64]) -> Results {
    // They repeat the number of outputs.
    cx.ignore(&["num", "num_splits"]);
    let fits = sizes.iter().all(|&size| size >= 0) && x.shape()[axis].is(sizes.iter().sum());
    ensure!(fits, "axis {axis} cannot be split into {}", list(sizes));
    let mut shape = x.shape().to_vec();
    let mut start = 0;
    let mut part = |size: i64| {
        (shape[axis], start) = (size.into(), start + size);
        cx.compute(x.elem(), &shape, |at| {
            x.at(&[&at[..axis], &[&at[axis] + (start - size)], &at[axis + 1..]].concat())
        })
    };
    Ok(sizes.iter().map(|&size| part(size)).collect())
}

fn split_evenly(cx: &mut Context) -> Results {
    let axis = cx.integer(0)?;
    let x = cx.input(1)?;
    let count = cx.node().outputs.len().max(1);
    let axis = cx.normal_axis(axis, x.rank())?;
    split(cx, &x, axis, &vec![(x.extents()[axis] / count) as i64; count])
}

fn split_by_sizes(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let sizes = cx.integers(1)?;
    let axis = cx.integer(2)?;
    let axis = cx.normal_axis(axis, x.rank())?;
    ensure!(sizes.len() == cx.node().outputs.len(), "input 1 must hold a size for each output");
    let rest = x.extents()[axis] as i64 - sizes.iter().filter(|&&size| size > 0).sum::<i64>();
    split(cx, &x, axis, &Vec::from_iter(sizes.iter().map(|&size| if size == -1 { rest } else { size })))
}

fn unstack(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let axis = cx.normal_axis(cx.options()?.int("axis")?, x.rank())?;
    let shape = [&x.shape()[..axis], &x.shape()[axis + 1..]].concat();
    Ok(split(cx, &x, axis, &vec![1; cx.node().outputs.len()])?
        .iter()
        .map(|part| cx.reshape(part, &shape))
        .collect())
}

fn slice(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let starts = cx.indices(1, x.rank())?;
    let sizes = cx.indices(2, x.rank())?;
    let mut shape = Vec::new();
    for (axis, (start, extent)) in starts.iter().zip(x.shape()).enumerate() {
        let size = kilnc_nn::choose(sizes[axis].equals(-1), extent - start, &sizes[axis]);
        let fits = start.at_least(0).and(size.at_least(0)).and((start + &size).at_most(extent));
        cx.check(fits, Status::IndexOutOfRange, || format!("the slice leaves axis {axis}"))?;
        shape.push(cx.bounded(size, &extent.capacity())?);
    }
    // The clamp keeps the load in bounds wherever a later stage moves it.
    let source =
        |at: &[Index], axis: usize| starts[axis].clamped(0, &x.shape()[axis] - &shape[axis]) + &at[axis];
    Ok(vec![
        cx.compute(x.elem(), &shape, |at| x.at(&Vec::from_iter((0..x.rank()).map(|axis| source(at, axis))))),
    ])
}

fn strided(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let options = cx.options()?;
    let begins = cx.integers(1)?;
    let ends = cx.integers(2)?;
    let steps = cx.integers(3)?;
    let count = begins.len();
    ensure!(
        count <= 31 && ends.len() == count && steps.len() == count && !steps.contains(&0),
        "the begins, ends and strides do not fit together"
    );
    let masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];
    let masks: Vec<i64> = masks.iter().map(|name| options.int(name)).collect::<Result<_>>()?;
    let ends_are_offsets = options.flag("offset")?;
    // For each axis of the input: the first position, the step and the count.
    let mut runs = Vec::new();
    let mut shape = Vec::new();
    let extents = x.extents();
    let named = (0..count).filter(|n| (masks[2] | masks[3]) >> n & 1 == 0).count();
    let unnamed = x.rank().checked_sub(named).filter(|_| masks[2].count_ones() <= 1);
    let mut unnamed = unnamed.ok_or_else(|| Error::new("the slice has more axes than the input"))?;
    for n in 0..=count {
        let [from_start, to_end, is_ellipsis, is_new, shrinks] =
            std::array::from_fn(|mask| masks[mask] >> n & 1 == 1);
        if is_ellipsis || n == count {
            for &extent in &extents[runs.len()..][..std::mem::take(&mut unnamed)] {
                runs.push((0, 1, extent as i64));
                shape.push(extent.into());
            }
            continue;
        } else if is_new {
            shape.push(1.into());
            continue;
        }
        let extent = extents[runs.len()] as i64;
        let step = steps[n];
        let (first, last) = if step > 0 { (0, extent) } else { (extent - 1, -1) };
        let place = |at: i64| (if at < 0 { at + extent } else { at }).clamp(first.min(last), first.max(last));
        let start = if from_start { first } else { place(begins[n]) };
        let end = if to_end { last } else { place(ends[n] + if ends_are_offsets { start } else { 0 }) };
        ensure!(!shrinks || (0..extent).contains(&start), "position {} is out of range", begins[n]);
        let length =
            if shrinks { 1 } else { (((end - start) * step.signum()).max(0) + step.abs() - 1) / step.abs() };
        runs.push((start, step, length));
        shape.extend((!shrinks).then(|| Index::from(length)));
    }
    let source = |(at, (start, step, _)): (&Index, &(i64, i64, i64))| at * *step + *start;
    let part = cx.compute(x.elem(), &Vec::from_iter(runs.iter().map(|run| run.2.into())), |at| {
        x.at(&Vec::from_iter(at.iter().zip(&runs).map(source)))
    });
    Ok(vec![cx.reshape(&part, &shape)])
}

fn replace(cx: &mut Context) -> Results {
    let x = cx.input(0)?;
    let part = cx.typed(1, &[x.elem()])?;
    let starts = cx.indices(2, x.rank())?;
    let fits = part.rank() == x.rank()
        && part.shape().iter().zip(x.shape()).all(|(part, whole)| part.is_at_most(whole));
    ensure!(fits, "the update does not fit into the input");
    let target = |at: &[Index], axis: usize| {
        starts[axis].clamped(0, &x.shape()[axis] - &part.shape()[axis]) + &at[axis]
    };
    let write =
        Write::new(part.shape(), |at| ((0..x.rank()).map(|axis| target(at, axis)).collect(), part.at(at)));
    Ok(vec![cx.update(&x, vec![write])])
}
