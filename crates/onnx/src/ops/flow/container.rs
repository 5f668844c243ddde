//! Sequences and optionals.

use crate::model::Attribute;
use crate::ops::prelude::*;
use crate::types::Type;
use kilnc_nn::movement::joined;
use kilnc_nn::movement::part;

pub const OPERATORS: &[Operator] = &[
    op("ConcatFromSequence", concat),
    op("Optional", optional),
    op("OptionalGetElement", |cx| Ok(cx.operand(0).and_then(|operand| cx.unwrapped(operand))?.into())),
    op("OptionalHasElement", has_element),
    op("SequenceAt", item_at),
    op("SequenceConstruct", |cx| Ok(listed(cx.operand(0)?.data_type(), cx.operands(0)?).into())),
    op("SequenceEmpty", |cx| {
        Ok(listed(cx.data_type("dtype")?.unwrap_or(DataType::Elem(Elem::F32)), vec![]).into())
    }),
    op("SequenceErase", erase),
    op("SequenceInsert", insert),
    op("SequenceLength", |cx| {
        Ok(sequence(cx).map(|all| cx.compute(Elem::I64, &[], |_| all.count().into()))?.into())
    }),
    op("SequenceMap", map),
    op("SplitToSequence", split),
];

/// Up to this many parts of a tensor are separate tensors; more share storage, and the code that reads them.
const MOST_LISTED: usize = 256;

fn listed(elem: DataType, items: Vec<Operand>) -> Operand {
    Operand::Sequence(Sequence::Listed { elem, items })
}

fn sequence(cx: &Context) -> Result<Sequence> {
    match cx.operand(0)? {
        Operand::Sequence(sequence) => Ok(sequence),
        other => bail!("a sequence is needed, not {other}"),
    }
}

fn optional(cx: &mut Context) -> Result<Outputs> {
    let (present, elem, payload) = match (cx.operand(0), cx.attribute("type")) {
        (Ok(operand), _) => (true, operand.data_type(), Some(operand)),
        (_, Some(Attribute::Type(Type::Tensor { elem, .. }))) => (false, *elem, None),
        (_, Some(Attribute::Type(Type::Sequence(inner)))) => {
            (false, inner.innermost().0, Some(listed(inner.innermost().0, Vec::new())))
        }
        _ => bail!("an Optional needs an input, or the type of a tensor or a sequence"),
    };
    Ok(Operand::Optional(Optional { present: present.into(), elem, payload: payload.map(Box::new) }).into())
}

fn has_element(cx: &mut Context) -> Result<Outputs> {
    let present = match cx.operand(0) {
        Ok(Operand::Optional(optional)) => optional.present,
        other => other.is_ok().into(),
    };
    Ok(cx.compute(Elem::Bool, &[], |_| present).into())
}

/// Checks a position, which counts from the end where it is negative, against `count` tensors and `beyond`
/// further places.
fn position(cx: &mut Context, given: Index, count: &Index, beyond: i64) -> Result<Index> {
    cx.check((&given + count).within(count * 2 + beyond), Status::IndexOutOfRange, || {
        format!("position {given} is out of range for a sequence of {count}")
    })?;
    Ok(wrapped(&given, count))
}

fn item_at(cx: &mut Context) -> Result<Outputs> {
    let sequence = sequence(cx)?;
    let given = cx.index(1)?;
    let position = position(cx, given, &sequence.count(), 0)?;
    Ok(cx.item(&sequence, &position)?.into())
}

fn insert(cx: &mut Context) -> Result<Outputs> {
    let sequence = sequence(cx)?;
    let item = cx.operand(1)?;
    let given = cx.has_input(2).then(|| cx.index(2)).transpose()?;
    let position = given.map(|given| position(cx, given, &sequence.count(), 1)).transpose()?;
    Ok(cx.inserted(sequence, item, position)?.into())
}

fn erase(cx: &mut Context) -> Result<Outputs> {
    let sequence = sequence(cx)?;
    let given = if cx.has_input(1) { cx.index(1)? } else { (-1).into() };
    let position = position(cx, given, &sequence.count(), 0)?;
    if let (Sequence::Listed { elem, items }, Some(position)) = (&sequence, position.as_usize()) {
        return Ok(listed(*elem, [&items[..position], &items[position + 1..]].concat()).into());
    }
    let stored = cx.stored(&sequence)?;
    let stored = cx.shuffled(stored, |slot| slot + (slot - &position + 1).clamped(0, 1))?;
    Ok(StoredSequence { count: (&stored.count - 1).greatest(0), ..stored }.into())
}

fn concat(cx: &mut Context) -> Result<Outputs> {
    let sequence = sequence(cx)?;
    let axis = cx.int("axis")?;
    let stacks = cx.flag("new_axis");
    cx.check(sequence.count().above(0), Status::ShapeMismatch, || "the sequence is empty".into())?;
    let stored = match sequence {
        Sequence::Stored(stored) => stored,
        Sequence::Listed { items, .. } => {
            let whole = cx.moved(&items, |cx, parts| {
                let mut parts = parts.to_vec();
                if stacks {
                    for part in &mut parts {
                        let (before, after) = part.shape().split_at(cx.normal_axis(axis, part.rank() + 1)?);
                        *part = cx.reshape(part, &[before, &shape![1], after].concat());
                    }
                }
                joined(cx, parts, axis)
            });
            return Ok(whole?.into());
        }
    };
    let count = &stored.count;
    let shapes = &stored.shapes;
    let mut shape = cx.shape_in(&stored, &0.into())?;
    let axis = cx.normal_axis(axis, shape.len() + usize::from(stacks))?;
    for (other, extent) in
        stored.storage_type.extents().iter().enumerate().filter(|(_, e)| matches!(e, Extent::UpTo(_)))
    {
        let fits = |at: &[Index]| match at!(shapes[&at[0], other]).to_index() {
            own if other == axis && !stacks => own.within(extent.room() + 1),
            own => own.equals(&shape[other]),
        };
        cx.require_all(&shape![count], fits, Status::ShapeMismatch)?;
    }
    let whole = cx.moved(std::slice::from_ref(&stored.slots), |cx, x| {
        let slots = &x[0];
        if stacks {
            shape.insert(axis, count.clone());
            let read = |at: &[Index]| slots.at(&[&at[axis..=axis], &at[..axis], &at[axis + 1..]].concat());
            return Ok(cx.compute(slots.elem(), &shape, read));
        }
        let (starts, total) = offsets(cx, count, |slot| stored.extent(slot, axis));
        shape[axis] = stored.storage_type.room()[axis].clone();
        let domain = [shape![count], shape.clone()].concat();
        shape[axis] = cx.extent_up_to(total, &(count * &shape[axis]), 0, axis)?;
        let write = Write::combining(slots.elem(), &domain, |at, _| {
            let mut target = at[1..].to_vec();
            target[axis] = starts(&at[0]) + &at[axis + 1];
            (at[axis + 1].below(stored.extent(&at[0], axis)), target, slots.at(at))
        });
        Ok(cx.assemble(slots.elem(), &shape, vec![write]))
    });
    Ok(whole?.into())
}

type StartOf = Box<dyn Fn(&Index) -> Index>;

/// Where each of `count` parts of the given sizes starts, and where the last ends.
fn offsets(cx: &mut Context, count: &Index, size: impl Fn(&Index) -> Index) -> (StartOf, Index) {
    let [first, any] =
        [Index::from(0), kilnc_ir::Var::new(kilnc_ir::MAX_EXTENT).index()].map(|slot| size(&slot));
    if first == any && first.is_size() {
        let total = count * &first;
        return (Box::new(move |slot| slot * &first), total);
    }
    let starts = cx.kernel(|kernel| {
        let starts = kernel.output(Elem::I64, &shape![count + 1]);
        kernel
            .repeat(count, |kernel, slot| kernel.store(&starts, &[slot + 1], at!(starts[slot]) + size(slot)));
        starts
    });
    let total = at!(starts[count]).to_index();
    (Box::new(move |slot| at!(starts[slot]).to_index()), total)
}

fn split(cx: &mut Context) -> Result<Outputs> {
    let x = cx.operand(0)?;
    let sizes = cx.optional(1)?.map(|sizes| cx.folded(sizes));
    let shape = x.shape()?;
    let axis = cx.axis("axis", x.shape()?.len())?;
    let extent = &shape[axis];
    let drops_axis = !cx.flag("keepdims") && sizes.is_none();
    type Size<'a> = Box<dyn Fn(&Index) -> Index + 'a>;
    let (count, size, room): (Index, Size, Index) = match &sizes {
        None => (extent.clone(), Box::new(|_| 1.into()), 1.into()),
        Some(sizes) if sizes.rank() == 0 => {
            let chunk = cx.index(1)?;
            cx.check(chunk.above(0), Status::InvalidValue, || "split must be positive".into())?;
            let (chunk, room) = (chunk.greatest(1), chunk.least(extent));
            (
                cx.bounded(extent.div_ceil(&chunk), extent)?,
                Box::new(move |n| (extent - n * &chunk).clamped(0, &chunk)),
                room,
            )
        }
        Some(_) => {
            let sizes = cx.folded(cx.ranked(1, 1..=1)?);
            let room = cx.upper_bound(&sizes).map_or(extent.clone(), |most| extent.least(most));
            let given = |n: &Index| at!(sizes[n]).to_index();
            let fills = sum(sizes.shape(), |n| given(&n[0]).into()).equals(extent);
            let fills = cx.compute(Elem::Bool, &[], |_| fills);
            let cause = || format!("cannot split an axis of extent {extent} into parts of these sizes");
            cx.check_all(
                sizes.shape(),
                |n| given(&n[0]).within(&room + 1).and(fills.at(&[])),
                Status::ShapeMismatch,
                cause,
            )?;
            (sizes.count(), Box::new(move |n| at!(sizes[n]).to_index().clamped(0, extent)), room)
        }
    };
    let with = |items: &[Index], on_axis: Index| {
        [&items[..axis], &vec![on_axis; usize::from(!drops_axis)], &items[axis + 1..]].concat()
    };
    if let Some(count) = count.as_usize().filter(|&count| count <= MOST_LISTED) {
        let mut items = Vec::new();
        let mut start = Index::from(0);
        for n in 0..count {
            let own = cx.bounded(size(&n.into()), extent)?;
            items.push(cx.moved(std::slice::from_ref(&x), |cx, x| {
                let item = part(cx, &x[0], axis, &start, &own);
                Ok(cx.reshape(&item, &with(shape, own.clone())))
            })?);
            start = start + own;
        }
        return Ok(listed(x.data_type(), items).into());
    }
    let capacity = count.capacity();
    let like = StorageType::of(&x)?;
    let mut storage_type =
        StorageType { length: Some(capacity.clone()), ..StorageType::empty(like.elem) }.holding(&x)?;
    let own = if sizes.is_none() { Extent::Same(room) } else { Extent::UpTo(room.capacity()) };
    for axes in storage_type.axes.iter_mut() {
        axes.splice(axis..=axis, (!drops_axis).then(|| own.clone()));
    }
    let (starts, _) = offsets(cx, &count, &size);
    let slots = cx.moved(std::slice::from_ref(&x), |cx, x| {
        Ok(cx.compute(x[0].elem(), &[shape![&capacity], storage_type.room()].concat(), |at| {
            let mut source = at[1..].to_vec();
            source.splice(axis..axis, drops_axis.then(|| 0.into()));
            source[axis] = starts(&at[0]) + &source[axis];
            at[0].below(&count).select(x[0].holds(&source).select(x[0].at(&source), 0), 0)
        }))
    })?;
    let shapes = cx.compute(Elem::I64, &shape![&capacity, storage_type.extents().len()], |at| {
        let extents = with(shape, size(&at[0])).into_iter().enumerate();
        let extent =
            extents.fold(Expr::zero(Elem::I64), |other, (n, extent)| at[1].equals(n).select(extent, other));
        at[0].below(&count).select(extent, 0)
    });
    Ok(StoredSequence { storage_type, count, shapes, slots, keeps_capacity: false }.into())
}

fn map(cx: &mut Context) -> Result<Outputs> {
    let body = cx.graph("body")?;
    let mut operands = cx.operands(0)?;
    let mut count = sequence(cx)?.count();
    for operand in &operands {
        if let Operand::Sequence(other) = operand {
            count = cx.same_extent(&count, &other.count(), "the lengths of the sequences")?;
        }
    }
    let apply = |cx: &mut Context, operands: &[Operand], position: &Index| {
        let argument = |operand: &Operand| match operand {
            Operand::Sequence(sequence) => cx.item(sequence, position),
            tensor => Ok(tensor.clone()),
        };
        let arguments = operands.iter().map(argument).collect::<Result<_>>()?;
        cx.lower_graph(&body, arguments)
    };
    let append = |cx: &mut Context, so_far: Vec<Operand>, results: Vec<Operand>| {
        let longer = |(so_far, result): (Operand, Operand)| match so_far {
            Operand::Sequence(sequence) => cx.inserted(sequence, result, None),
            _ => unreachable!("the outputs start as sequences"),
        };
        so_far.into_iter().zip(results).map(longer).collect::<Result<Vec<_>>>()
    };
    for operand in &mut operands {
        if let (Operand::Sequence(sequence), None | Some(0)) = (&*operand, count.as_usize()) {
            *operand = cx.stored(sequence)?.into();
        }
    }
    // The results' types are known only once the body has been lowered.
    let empty = |results: &[Operand]| {
        results.iter().map(|result| listed(result.data_type(), vec![])).collect::<Vec<_>>()
    };
    match count.as_usize() {
        Some(0) => {
            let declared = |info: &crate::model::ValueInfo| {
                info.declared.as_ref().map(|t| listed(t.innermost().0, vec![]))
            };
            let outputs: Option<Vec<Operand>> = body.outputs.iter().map(declared).collect();
            outputs.map(Outputs).ok_or_else(|| Error::new("the body must declare its outputs' types"))
        }
        Some(count) => {
            let mut outputs = None;
            for position in 0..count {
                let results = apply(cx, &operands, &position.into())?;
                outputs = Some(append(cx, outputs.unwrap_or_else(|| empty(&results)), results)?);
            }
            Ok(outputs.unwrap_or_default().into())
        }
        None => {
            let (_, results) = cx.region(|cx| apply(cx, &operands, &0.into()))?;
            let outputs = cx.iterate(&count, true.into(), &empty(&results), |cx, position, so_far| {
                let results = apply(cx, &operands, position)?;
                Ok(Step { proceeds: true.into(), carried: append(cx, so_far, results)?, items: Vec::new() })
            });
            Ok(outputs?.into())
        }
    }
}
