//! Sequences at the interface, where each element lies dense at the start of its slot.

use super::inputs::flagged;
use super::{
    Context, ElementExtent, Extent, Operand, Sequence, StorageType, StoredSequence, inputs, outputs,
};
use crate::types::{DataType, Dim};
use crate::{Error, Result};
use kilnc_ir::{Buffer, Elem, Expr, Index, Port, Role, Status, Value, at, shape};
use kilnc_nn::Checks;
use kilnc_nn::sizes::flag_extent;

fn element_extents(cx: &Context, name: &str, declared: Option<&[Dim]>) -> Result<Vec<Extent>> {
    if let Some(given) = cx.options.sequence_element_shapes.get(name) {
        let extent = |given: &ElementExtent| match *given {
            ElementExtent::Exactly(extent) => Extent::Same(flag_extent(extent)),
            ElementExtent::UpTo(room) => Extent::UpTo(flag_extent(room)),
        };
        return Ok(given.iter().map(extent).collect());
    }
    let extent = |(axis, dim): (usize, &Dim)| {
        let flag = |values| flagged(cx, values, name, axis, dim).map(flag_extent);
        match dim {
            Dim::Fixed(extent) => Some(Extent::Same((*extent).into())),
            _ => flag(&cx.options.input_dims)
                .map(Extent::Same)
                .or(flag(&cx.options.max_dims).map(Extent::UpTo)),
        }
    };
    declared.and_then(|dims| dims.iter().enumerate().map(extent).collect()).ok_or_else(|| {
        Error::new("the shape of the sequence's elements has no bound")
            .remedy(format!("give one, as in --sequence-element-shape '{name}=[<=100,4]'"))
    })
}

fn check_element_type(elem: DataType) -> Result<()> {
    let is_packed = elem.elem().is_ok_and(|elem| elem.bits() < 8);
    if is_packed {
        return Err(Error::new(format!("a sequence of {elem} cannot be an input or output"))
            .remedy("cast it to a wider type"));
    }
    Ok(())
}

/// Where `present` is false, nothing that the buffers hold matters.
pub(super) fn input(
    cx: &mut Context,
    name: &str,
    elem: DataType,
    declared: Option<&[Dim]>,
    present: &Expr,
) -> Result<(Port, Operand)> {
    check_element_type(elem)?;
    let capacity = flag_extent(cx.options.max_sequence_length);
    let axes = element_extents(cx, name, declared)?;
    let mut storage_type =
        StorageType { axes: Some(axes.clone()), length: Some(capacity.clone()), ..StorageType::empty(elem) };
    let room = storage_type.room();
    let storage = [&shape![&capacity], &room[..]].concat();
    let (mut port, mut slots) = inputs::dense(cx, name, elem, &storage)?;
    let table = Value::new(Elem::I64, &shape![&capacity, room.len()]);
    let length = Value::new(Elem::I64, &shape![1]);
    port.shape = room.clone();
    port.buffers.push(Buffer { role: Role::Shape, value: table.clone() });
    port.buffers.push(Buffer { role: Role::Count, value: length.clone() });

    let count = cx.bounded(present.select(at!(length[0]), 0).to_index(), &capacity)?;
    for (axis, extent) in axes.iter().enumerate() {
        let given = |at: &[Index]| at!(table[&at[0], axis]).to_index();
        match extent {
            Extent::Same(same) => {
                cx.require_all(&shape![&count], |at| given(at).equals(same), Status::ShapeMismatch)?
            }
            Extent::UpTo(room) => {
                cx.require_all(&shape![&count], |at| given(at).within(room + 1), Status::CapacityExceeded)?;
            }
        }
    }
    let mut stored = StoredSequence {
        storage_type: storage_type.clone(),
        count,
        shapes: table,
        slots: slots.clone(),
        keeps_capacity: false,
    };
    let is_used = |at: &[Index]| {
        let shape = stored.element_shape(&at[0]);
        let inside = Expr::every(at[1..].iter().zip(&shape).map(|(at, extent)| at.below(extent)));
        (at[0].below(&stored.count).select(inside, false), Index::flatten(&at[1..], &shape).unflatten(&room))
    };
    if axes.iter().any(|extent| matches!(extent, Extent::UpTo(_))) || elem == DataType::String {
        slots = cx.moved(&[slots], |cx, x| {
            Ok(cx.compute(x[0].elem(), &storage, |at| {
                let (is_used, source) = is_used(at);
                is_used.select(x[0].at(&[&at[..1], &source].concat()), 0)
            }))
        })?;
    }
    if let Operand::Strings(strings) = &slots {
        inputs::check_lengths(cx, strings)?;
        storage_type.width = strings.width().clone();
    }
    (stored.storage_type, stored.slots) = (storage_type, slots);
    Ok((port, stored.into()))
}

pub(super) fn output(cx: &mut Context, name: &str, sequence: &Sequence) -> Result<Port> {
    check_element_type(sequence.elem())?;
    let stored = cx.stored(sequence)?;
    let room = stored.storage_type.room();
    let storage = stored.slots.shape()?.to_vec();
    let slots = cx.moved(std::slice::from_ref(&stored.slots), |cx, x| {
        Ok(cx.compute(x[0].elem(), &storage, |at| {
            let shape = stored.element_shape(&at[0]);
            let position = Index::flatten(&at[1..], &room);
            let source = if shape == room { at[1..].to_vec() } else { position.unflatten(&shape) };
            let element =
                position.below(Index::product(&shape)).select(x[0].at(&[&at[..1], &source].concat()), 0);
            at[0].below(&stored.count).select(element, 0)
        }))
    })?;
    let mut port = Port { shape: room, ..outputs::dense(cx, name, &slots, &storage) };
    let shapes = &stored.shapes;
    let table =
        cx.compute(Elem::I64, shapes.shape(), |at| at[0].below(&stored.count).select(shapes.at(at), 0));
    port.buffers.push(Buffer { role: Role::Shape, value: table });
    port.buffers.push(Buffer { role: Role::Count, value: cx.vector(Elem::I64, &[stored.count.into()]) });
    Ok(port)
}
