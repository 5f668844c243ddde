//! The model's outputs as ports. A declared extent binds only one that depends on data, and is then checked
//! at run time; any other follows from the inputs.

use super::{Context, Operand, Optional, StorageType, StringTensor, packing, sequence_ports};
use crate::types::{Dim, Type, list};
use crate::{Error, Result};
use kilnc_ir::{Buffer, Elem, Index, Port, PortElem, Role, Value};
use kilnc_nn::Checks;
use kilnc_nn::sizes::Sizing;

pub(super) fn declare<'a>(cx: &mut Context, results: impl Iterator<Item = &'a Operand>) -> Result<Vec<Port>> {
    let mut ports = Vec::new();
    let mut restricted = false;
    for (output, result) in cx.model.outputs().iter().zip(results) {
        cx.set_origin("output", &output.name, Default::default());
        let mut declaration = Declaration { cx, name: &output.name, restricted: &mut restricted };
        let port = declaration.port(result, output.declared.as_ref());
        ports.push(port.map_err(|error| error.within(format!("output '{}'", output.name)))?);
    }
    match cx.assumed_capacity.take() {
        Some((unbounded, _)) if !restricted => return Err(unbounded),
        Some((unbounded, extent)) => cx.warnings.push(unbounded.note(format!(
            "such sizes get the capacity {extent}, the largest extent that the inputs and outputs declare"
        ))),
        None => {}
    }
    Ok(ports)
}

struct Declaration<'a, 'm> {
    cx: &'a mut Context<'m>,
    name: &'a str,
    /// Set once a declared extent binds one that depends on data.
    restricted: &'a mut bool,
}

impl Declaration<'_, '_> {
    fn port(&mut self, result: &Operand, declared: Option<&Type>) -> Result<Port> {
        match (result, declared) {
            (Operand::Optional(optional), None) => self.optional(optional, None),
            (Operand::Optional(optional), Some(Type::Optional(inner))) => {
                self.optional(optional, Some(inner))
            }
            (Operand::Optional(_), _) => {
                self.cx.unwrapped(result.clone()).and_then(|payload| self.port(&payload, declared))
            }
            (_, Some(Type::Optional(inner))) => {
                let payload = Some(Box::new(result.clone()));
                self.optional(
                    &Optional { present: true.into(), elem: result.data_type(), payload },
                    Some(inner),
                )
            }
            (Operand::Sequence(sequence), None) => sequence_ports::output(self.cx, self.name, sequence),
            (Operand::Sequence(sequence), Some(Type::Sequence(inner)))
                if inner.innermost().0 == sequence.elem() =>
            {
                sequence_ports::output(self.cx, self.name, sequence)
            }
            (Operand::Maps { values, labels }, None | Some(Type::Sequence(_))) => {
                Ok(Port { labels: Some(labels.clone()), ..self.tensor(&values.clone().into(), None)? })
            }
            (Operand::Tensor(_) | Operand::Strings(_), None) => self.tensor(result, None),
            (Operand::Tensor(_) | Operand::Strings(_), Some(Type::Tensor { elem, shape }))
                if *elem == result.data_type() =>
            {
                self.tensor(result, shape.as_deref())
            }
            (Operand::Map { .. }, None) => Err(Error::new("a single map cannot be an output")
                .remedy("give the row that DictVectorizer or CastMap makes of it")),
            (_, Some(declared)) => Err(Error::new(format!(
                "type mismatch: it is declared as {declared}, and computed as {result}"
            ))
            .remedy("correct the declared type, or insert a Cast")),
        }
    }

    fn optional(&mut self, optional: &Optional, declared: Option<&Type>) -> Result<Port> {
        let mut port = match optional.payload.as_deref() {
            // The shape of a tensor that may be absent cannot be held to its declaration.
            Some(payload @ (Operand::Tensor(_) | Operand::Strings(_))) => self.tensor(payload, None)?,
            Some(payload) => self.port(payload, declared)?,
            None => {
                let nothing = self.cx.blank(&StorageType::empty(optional.elem), &[0.into()]);
                self.tensor(&nothing, None)?
            }
        };
        let value = self.cx.vector(Elem::Bool, std::slice::from_ref(&optional.present));
        port.buffers.push(Buffer { role: Role::Present, value });
        Ok(port)
    }

    fn tensor(&mut self, result: &Operand, declared: Option<&[Dim]>) -> Result<Port> {
        let shape = self.bound_shape(result.shape()?, declared)?;
        let mut port = dense(self.cx, self.name, result, &shape);
        port.buffers.extend(self.cx.shape_buffer(&shape));
        Ok(port)
    }

    fn bound_shape(&mut self, computed: &[Index], declared: Option<&[Dim]>) -> Result<Vec<Index>> {
        let Some(declared) = declared else { return Ok(computed.to_vec()) };
        let contradicts =
            |(extent, dim): (&Index, &Dim)| matches!(dim, Dim::Fixed(fixed) if extent.equals(*fixed).is(0.0));
        if declared.len() != computed.len() || computed.iter().zip(declared).any(contradicts) {
            let name = self.name;
            let declared = list(declared);
            let computed_text = list(computed);
            let stale =
                format!("output '{name}' is declared with shape {declared}, and has shape {computed_text}");
            self.cx.warnings.push(Error::new(stale).remedy("size its buffer by the generated header"));
            return Ok(computed.to_vec());
        }
        let bound = |(extent, dim): (&Index, &Dim)| match dim {
            Dim::Fixed(fixed) if !extent.is_known_at_entry() => {
                *self.restricted = true;
                self.cx.same_extent(extent, &(*fixed).into(), "the computed and declared extents")
            }
            _ => Ok(extent.clone()),
        };
        computed.iter().zip(declared).map(bound).collect()
    }
}

/// The port of a tensor of numbers or strings, under a shape that equals its own at run time.
pub(super) fn dense(cx: &mut Context, name: &str, result: &Operand, shape: &[Index]) -> Port {
    let mut shaped = |value: &Value| cx.restated(value, &[shape, &value.shape()[shape.len()..]].concat());
    let (elem, buffers) = match result {
        Operand::Strings(StringTensor { bytes, lengths }) => {
            (PortElem::String, vec![(Role::Data, shaped(bytes)), (Role::Lengths, shaped(lengths))])
        }
        _ => {
            let value = shaped(result.storage()[0]);
            (PortElem::Number(value.elem()), vec![(Role::Data, packing::packed(cx, &value))])
        }
    };
    let buffers = buffers.into_iter().map(|(role, value)| Buffer { role, value }).collect();
    Port { name: name.to_owned(), elem, shape: shape.to_vec(), buffers, quantization: None, labels: None }
}
