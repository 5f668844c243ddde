//! The model's inputs as ports, with their open dimensions pinned, bounded or left as arguments.

use super::{Context, Operand, Optional, StringTensor, fixed_input, maps, packing, sequence_ports, support};
use crate::types::{DataType, Dim, Type};
use crate::{Error, Result, bail, limits};
use kilnc_ir::{Buffer, Elem, Expr, Index, Port, PortElem, Role, Status, Symbol, Value};
use kilnc_nn::Checks;
use kilnc_nn::sizes::flag_extent;
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn declare(cx: &mut Context) -> Result<(Vec<Symbol>, Vec<Port>, Vec<Operand>)> {
    check_flags(cx)?;
    let mut dims = Dims::default();
    let mut ports = Vec::new();
    let mut operands = Vec::new();
    for input in cx.model.inputs() {
        if let Some(tensor) = fixed_input(input, cx.options)? {
            operands.push(Value::constant(tensor).into());
            continue;
        }
        let declared = input.declared.as_ref().expect("the reader checks that inputs have types");
        cx.set_origin("input", &input.name, Default::default());
        let (port, operand) = port(cx, &mut dims, &input.name, declared)
            .map_err(|error| error.within(format!("input '{}': {declared}", input.name)))?;
        ports.push(port);
        operands.push(operand);
    }
    Ok((dims.order, ports, operands))
}

fn port(cx: &mut Context, dims: &mut Dims, name: &str, declared: &Type) -> Result<(Port, Operand)> {
    let Type::Optional(inner) = declared else { return payload(cx, dims, name, declared, &true.into()) };
    let flag = Value::new(Elem::Bool, &[1.into()]);
    let present = flag.at_flat(0);
    let (mut port, operand) = payload(cx, dims, name, inner, &present)?;
    port.buffers.push(Buffer { role: Role::Present, value: flag });
    Ok((
        port,
        Operand::Optional(Optional { present, elem: operand.data_type(), payload: Some(Box::new(operand)) }),
    ))
}

fn payload(
    cx: &mut Context,
    dims: &mut Dims,
    name: &str,
    declared: &Type,
    present: &Expr,
) -> Result<(Port, Operand)> {
    let (elem, shape) = declared.innermost();
    match declared {
        Type::Tensor { .. } => {
            let shape = dims.shape(cx, name, shape)?;
            let (port, mut operand) = dense(cx, name, elem, &shape)?;
            if let Operand::Strings(strings) = &mut operand {
                if !present.is(1.0) {
                    strings.lengths = cx.map(&strings.lengths, |length| present.select(length, 0));
                }
                check_lengths(cx, strings)?;
            }
            Ok((port, operand))
        }
        Type::Sequence(inner) if matches!(**inner, Type::Tensor { .. }) => {
            sequence_ports::input(cx, name, elem, shape, present)
        }
        Type::Map { key, value } if matches!(**value, Type::Tensor { .. }) && present.is(1.0) => {
            let labels = maps::columns(cx, name, *key)?;
            let columns = labels.as_ref().map_or(Dim::Unknown, |labels| Dim::Fixed(labels.count() as i64));
            let shape = dims.shape(cx, name, Some(&[Dim::Fixed(1), columns]))?;
            let (port, row) = dense(cx, name, elem, &shape)?;
            if let Operand::Strings(strings) = &row {
                check_lengths(cx, strings)?;
            }
            Ok((Port { labels, ..port }, Operand::Map { key: *key, row: Box::new(row) }))
        }
        _ => Err(Error::new("nested containers cannot be inputs").remedy("pass the data as a tensor")),
    }
}

pub(super) fn check_lengths(cx: &mut Context, strings: &StringTensor) -> Result<()> {
    let fits = |at: &[Index]| strings.lengths.at(at).to_index().within(strings.width() + 1);
    Ok(cx.require_all(strings.shape(), fits, Status::CapacityExceeded)?)
}

/// A tensor of numbers or strings. The lengths of strings are the caller's, and unchecked.
pub(super) fn dense(
    cx: &mut Context,
    name: &str,
    elem: DataType,
    shape: &[Index],
) -> Result<(Port, Operand)> {
    let (elem, buffers, operand): (_, _, Operand) = match elem {
        DataType::Elem(elem) => {
            cx.check_limits(elem, shape)?;
            let (buffer, value) = packing::unpacked(cx, elem, shape);
            (PortElem::Number(elem), vec![(Role::Data, buffer)], value.into())
        }
        DataType::String => {
            let width = flag_extent(cx.options.max_string_bytes.max(1));
            let bytes = Value::new(Elem::U8, &[shape, &[width]].concat());
            cx.check_limits(Elem::U8, bytes.shape())?;
            let lengths = Value::new(Elem::I32, shape);
            let buffers = vec![(Role::Data, bytes.clone()), (Role::Lengths, lengths.clone())];
            (PortElem::String, buffers, StringTensor { bytes, lengths }.into())
        }
    };
    let buffers = buffers.into_iter().map(|(role, value)| Buffer { role, value }).collect();
    let port = Port {
        name: name.to_owned(),
        elem,
        shape: shape.to_vec(),
        buffers,
        quantization: None,
        labels: None,
    };
    Ok((port, operand))
}

#[derive(Default)]
struct Dims {
    order: Vec<Symbol>,
    by_name: BTreeMap<String, Symbol>,
}

impl Dims {
    fn shape(&mut self, cx: &Context, input: &str, declared: Option<&[Dim]>) -> Result<Vec<Index>> {
        let declared = match declared {
            Some(dims) => dims.to_vec(),
            None => vec![Dim::Unknown; flagged_rank(cx, input)?],
        };
        declared.iter().enumerate().map(|(axis, dim)| self.extent(cx, input, axis, dim)).collect()
    }

    fn extent(&mut self, cx: &Context, input: &str, axis: usize, dim: &Dim) -> Result<Index> {
        let pinned = flagged(cx, &cx.options.input_dims, input, axis, dim);
        let place = format!("{input}:{axis}");
        let name = match (dim, pinned) {
            (Dim::Fixed(extent), Some(value)) if *extent as u64 != value => {
                return Err(Error::new(format!("axis {axis} is fixed at {extent}, and cannot be {value}"))
                    .remedy("export the model with that axis open"));
            }
            (Dim::Fixed(extent), _) => return Ok((*extent).into()),
            (_, Some(value)) => return Ok(flag_extent(value)),
            (Dim::Named(name), _) if !cx.options.separate_dims.contains(&place) => name.clone(),
            _ => place,
        };
        let symbol = self.by_name.entry(name).or_insert_with_key(|name| {
            let most = flagged(cx, &cx.options.max_dims, input, axis, dim);
            self.order.push(Symbol::open(name, 0, most.map(|most| most as i64)));
            self.order[self.order.len() - 1].clone()
        });
        Ok(symbol.index())
    }
}

/// A flag's value for one axis: given for that axis, for its name, or for another input's axis of that name.
pub(super) fn flagged(
    cx: &Context,
    flag: &BTreeMap<String, u64>,
    input: &str,
    axis: usize,
    dim: &Dim,
) -> Option<u64> {
    let by_name = || {
        let Dim::Named(name) = dim else { return None };
        let has_the_name = |key: &str| {
            let separate = &cx.options.separate_dims;
            if separate.contains(key) || separate.contains(&format!("{input}:{axis}")) {
                return None;
            }
            let (other, axis) = split_key(key)?;
            let other = cx.model.inputs().iter().find(|info| info.name == other)?;
            Some(other.declared.as_ref()?.innermost().1?.get(axis)? == dim)
        };
        flag.get(name).or_else(|| Some(flag.iter().find(|(key, _)| has_the_name(key) == Some(true))?.1))
    };
    flag.get(&format!("{input}:{axis}")).or_else(by_name).copied()
}

fn split_key(key: &str) -> Option<(&str, usize)> {
    let (value, axis) = key.rsplit_once(':')?;
    Some((value, axis.parse().ok().filter(|&axis| axis < limits::RANK)?))
}

/// The rank of an input that declares none: flags that name its axes give it.
fn flagged_rank(cx: &Context, input: &str) -> Result<usize> {
    let keys = cx.options.input_dims.keys().chain(cx.options.max_dims.keys());
    let axes = keys.filter_map(|key| split_key(key)).filter(|(name, _)| *name == input);
    axes.map(|(_, axis)| axis + 1).max().ok_or_else(|| {
        Error::new("the input declares no shape, not even a rank")
            .remedy(format!("give each axis, as in --input-dim {input}:0=1 --input-dim {input}:1=64"))
    })
}

/// Refuses a flag that names nothing in the model: it would be silently ignored.
fn check_flags(cx: &Context) -> Result<()> {
    let model = cx.model;
    let options = cx.options;
    let names_in = |declared: &Type| -> Vec<String> {
        let dims = declared.innermost().1.into_iter().flatten();
        dims.filter_map(|dim| if let Dim::Named(name) = dim { Some(name.clone()) } else { None }).collect()
    };
    let mut of_inputs = BTreeSet::new();
    let mut open = Vec::new();
    for (name, declared) in
        model.inputs().iter().filter_map(|input| Some((&input.name, input.declared.as_ref()?)))
    {
        let dims = if matches!(declared, Type::Map { .. }) { None } else { declared.innermost().1 };
        of_inputs.extend((0..dims.map_or(limits::RANK, <[Dim]>::len)).map(|axis| format!("{name}:{axis}")));
        for (axis, dim) in dims.into_iter().flatten().enumerate() {
            match dim {
                Dim::Named(dim) if of_inputs.insert(dim.clone()) => open.push(dim.clone()),
                Dim::Unknown => open.push(format!("{name}:{axis}")),
                _ => {}
            }
        }
    }
    let is_inner = |key: &String| {
        let mut declared =
            model.outputs().iter().flat_map(|output| &output.declared).chain(model.graph.hints.values());
        let gives =
            |name: &str| support::reachable(model).iter().any(|node| node.outputs.iter().any(|o| o == name));
        declared.any(|declared| names_in(declared).contains(key))
            || split_key(key).is_some_and(|(name, _)| gives(name))
    };
    for (flag, values) in [("--input-dim", &options.input_dims), ("--max-dim", &options.max_dims)] {
        for (key, &value) in values {
            limits::check_flag(flag, key, value)?;
            if !(of_inputs.contains(key) || (flag == "--max-dim" && is_inner(key))) {
                return Err(Error::new(format!(
                    "{flag} names '{key}', which is no dimension of the model's inputs"
                ))
                .remedy(match open.is_empty() {
                    true => "the inputs have no open dimension; leave the flag out".to_owned(),
                    false => format!("the open dimensions are: {}", open.join(", ")),
                }));
            }
        }
    }
    match options
        .sequence_element_shapes
        .keys()
        .find(|key| !model.inputs().iter().any(|input| input.name == **key))
    {
        Some(key) => bail!("--sequence-element-shape names '{key}', which is no input of the model"),
        None => Ok(()),
    }
}
