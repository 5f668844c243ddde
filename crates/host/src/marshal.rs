//! Converts between values on the host and the buffers of a program's ports. The interpreter and the built C
//! both go through it.

use crate::compare::describe;
use crate::maps;
use bytes::Bytes;
use kilnc_ir::{Elem, Index, Port, PortElem, Program, Role, Symbol, Tensor, Value};
use kilnc_ir::{Error, Result};
use kilnc_nn::data::{self, Data, Strings};

/// In a sequence's table of shapes, an axis that an element of lower rank lacks.
const NO_AXIS: i64 = -1;

/// The arguments of one run.
pub struct Call {
    pub dims: Dims,
    /// One for each buffer of each input port.
    pub buffers: Vec<Tensor>,
}

/// The values of a program's open dimensions, in its order.
pub struct Dims(Vec<(Symbol, i64)>);

impl Dims {
    pub fn values(&self) -> Vec<i64> {
        self.0.iter().map(|entry| entry.1).collect()
    }

    fn capacity(&self, extent: &Index) -> Result<usize> {
        let value_of = |symbol: &Symbol| self.0.iter().find(|entry| entry.0 == *symbol).map(|entry| entry.1);
        let extent = extent.capacity().evaluate(&value_of).map(|extent| extent.max(0) as usize);
        extent.ok_or_else(|| Error::new("a buffer's size overflows for these inputs"))
    }

    fn shape(&self, extents: &[Index]) -> Result<Vec<usize>> {
        extents.iter().map(|extent| self.capacity(extent)).collect()
    }

    /// The room that the caller provides for a buffer.
    pub fn bytes(&self, buffer: &Value) -> Result<usize> {
        self.capacity(&(buffer.count() * buffer.elem().bytes()))
    }
}

impl Call {
    pub fn new(program: &Program, inputs: &[Data]) -> Result<Call> {
        let in_port = |port: &Port| {
            let name = kilnc_ir::escape(&port.name);
            move |error: Error| error.at(format!("input '{name}'"))
        };
        let plain = |(port, data): (&Port, &Data)| maps::as_row(port, data).unwrap_or_else(|| data.clone());
        let inputs: &[Data] = &program.inputs.iter().zip(inputs).map(plain).collect::<Vec<_>>();
        let mut solver =
            Solver { program, sizes: program.dims.iter().map(|s| (s.range().min, false)).collect() };
        for (port, data) in program.inputs.iter().zip(inputs) {
            solver.fit(port, data).map_err(in_port(port))?;
        }
        let dims = Dims(program.dims.iter().cloned().zip(solver.sizes.iter().map(|size| size.0)).collect());
        let mut buffers = Vec::new();
        for (port, data) in program.inputs.iter().zip(inputs) {
            buffers.extend(fill(port, data, &dims).map_err(in_port(port))?);
        }
        Ok(Call { dims, buffers })
    }

    /// Reads the results from the bytes of the output buffers, which may go on past their contents.
    pub fn results(&self, program: &Program, buffers: Vec<Bytes>) -> Result<Vec<Data>> {
        let mut buffers = buffers.into_iter();
        let result = |port: &Port| {
            let parts = port.buffers.iter().map(|buffer| buffer.role).zip(buffers.by_ref()).collect();
            Results { port, dims: &self.dims, parts }.read().ok_or_else(|| {
                Error::internal(format!("the buffers of the output '{}' contradict each other", port.name))
            })
        };
        program.outputs.iter().map(result).collect()
    }
}

/// The tensors in a value: none for an absent optional, several for a sequence.
pub fn tensors(data: &Data) -> &[Data] {
    match data {
        Data::Optional(None) => &[],
        Data::Optional(Some(inner)) => tensors(inner),
        Data::Sequence(items) => items,
        _ => std::slice::from_ref(data),
    }
}

/// Finds the open dimensions, and checks that the data fit the ports.
struct Solver<'a> {
    program: &'a Program,
    /// The value of each dimension so far, and whether a tensor's extent has fixed it.
    sizes: Vec<(i64, bool)>,
}

impl Solver<'_> {
    fn fit(&mut self, port: &Port, data: &Data) -> Result<()> {
        let wanted = kilnc_pipeline::report::port_type(port);
        let misfit = || Error::new(format!("the data is {}, but the model takes {wanted}", describe(data)));
        let content = if let Data::Optional(Some(inner)) = data { inner } else { data };
        let fits_kind = match content {
            Data::Optional(_) => port.is_optional(),
            _ => matches!(content, Data::Sequence(_)) == port.is_sequence(),
        };
        if !fits_kind {
            return Err(misfit());
        }
        let buffer = port.buffer(Role::Data).ok_or_else(misfit)?;
        let items = tensors(data);
        if port.is_sequence() && !self.hold(&buffer.shape()[0], items.len(), false)? {
            return Err(Error::new(format!("{} items exceed the capacity", items.len()))
                .remedy("raise --max-sequence-length"));
        }
        for item in items {
            let shape = match (item, port.elem) {
                (Data::Tensor(tensor), PortElem::Number(elem)) if tensor.elem() == elem => tensor.shape(),
                (Data::Strings(strings), PortElem::String) => {
                    let longest = strings.values.iter().map(Bytes::len).max().unwrap_or(0);
                    if !self.hold(&buffer.shape()[buffer.rank() - 1], longest, false)? {
                        return Err(Error::new(format!("a string has {longest} bytes"))
                            .remedy("raise --max-string-bytes"));
                    }
                    &strings.shape
                }
                _ => return Err(misfit()),
            };
            if shape.len() > port.shape.len() || (shape.len() < port.shape.len() && !port.is_sequence()) {
                return Err(misfit());
            }
            for (extent, &size) in port.shape.iter().zip(shape) {
                if !self.hold(extent, size, !port.is_sequence())? {
                    return Err(misfit());
                }
            }
        }
        Ok(())
    }

    /// Makes an extent equal to `size`, or at least that if it is only a capacity. False if it is fixed otherwise.
    fn hold(&mut self, extent: &Index, size: usize, exact: bool) -> Result<bool> {
        let size = size as i64;
        let Some(position) = self.program.dims.iter().position(|dim| extent.as_symbol() == Some(dim)) else {
            return Ok(extent.as_const().is_none_or(|fixed| size == fixed || (!exact && size < fixed)));
        };
        let name = self.program.dims[position].name();
        let (known, is_fixed) = self.sizes[position];
        if is_fixed && (size > known || (exact && size != known)) {
            return Err(Error::new(format!("the dimension '{name}' is {size} here, but {known} before"))
                .remedy("if the two may differ, give --separate-dim INPUT:AXIS"));
        }
        if !is_fixed {
            self.sizes[position] = (if exact { size } else { size.max(known) }, exact);
        }
        Ok(true)
    }
}

fn fill(port: &Port, data: &Data, dims: &Dims) -> Result<Vec<Tensor>> {
    let items = tensors(data);
    let string_capacity = port.buffer(Role::Data).and_then(|buffer| buffer.shape().last());
    let string_capacity = string_capacity.map_or(Ok(0), |extent| dims.capacity(extent))?;
    let part = |role, item: &Data| -> Bytes {
        match (role, item) {
            (Role::Data, Data::Tensor(tensor)) => data::pack(tensor),
            (Role::Data, Data::Strings(strings)) => {
                let padded = |text: &Bytes| [text, &vec![0; string_capacity - text.len()][..]].concat();
                strings.values.iter().flat_map(padded).collect()
            }
            (Role::Lengths, Data::Strings(strings)) => {
                strings.values.iter().flat_map(|text| (text.len() as i32).to_le_bytes()).collect()
            }
            _ => {
                let extents = item.shape().unwrap_or(&[]).iter().map(|&extent| extent as i64);
                extents
                    .chain(std::iter::repeat(NO_AXIS))
                    .take(port.shape.len())
                    .flat_map(i64::to_le_bytes)
                    .collect()
            }
        }
    };
    let buffer = |role, value: &Value| {
        let shape = dims.shape(value.shape())?;
        let size = dims.bytes(value)?;
        let bytes: Bytes = match (role, items) {
            (Role::Count, _) => (items.len() as i64).to_le_bytes().to_vec().into(),
            (Role::Present, _) => vec![u8::from(*data != Data::Optional(None))].into(),
            (_, [only]) if !port.is_sequence() => part(role, only),
            _ => {
                let mut bytes = vec![0; size];
                for (slot, item) in items.iter().enumerate() {
                    let part = part(role, item);
                    bytes[slot * (size / shape[0])..][..part.len()].copy_from_slice(&part);
                }
                bytes.into()
            }
        };
        Tensor::from_bytes(value.elem(), shape, bytes).ok_or_else(|| Error::new("the data does not fit"))
    };
    port.buffers.iter().map(|each| buffer(each.role, &each.value)).collect()
}

/// The bytes of one output port's buffers.
struct Results<'a> {
    port: &'a Port,
    dims: &'a Dims,
    parts: Vec<(Role, Bytes)>,
}

impl Results<'_> {
    fn read(&self) -> Option<Data> {
        if self.port.is_optional() && *self.part(Role::Present, None)?.first()? == 0 {
            return Some(Data::Optional(None));
        }
        let content = match self.part(Role::Count, None) {
            Some(count) => {
                let count = *sizes(&count, Elem::I64, 1)?.first()?;
                Data::Sequence((0..count).map(|slot| self.tensor(Some(slot))).collect::<Option<_>>()?)
            }
            None => self.tensor(None)?,
        };
        let content = match (&self.port.labels, content) {
            (Some(labels), Data::Tensor(rows)) => maps::from_rows(labels, &rows)?,
            (_, content) => content,
        };
        Some(if self.port.is_optional() { Data::Optional(Some(Box::new(content))) } else { content })
    }

    /// A buffer's bytes, from the start of a sequence's slot if one is given.
    fn part(&self, role: Role, slot: Option<usize>) -> Option<Bytes> {
        let bytes = &self.parts.iter().find(|part| part.0 == role)?.1;
        let Some(slot) = slot else { return Some(bytes.clone()) };
        let buffer = self.port.buffer(role)?;
        let shape = self.dims.shape(buffer.shape()).ok().filter(|shape| slot < shape[0])?;
        let start = slot * shape[1..].iter().product::<usize>() * buffer.elem().bytes();
        (start <= bytes.len()).then(|| bytes.slice(start..))
    }

    fn tensor(&self, slot: Option<usize>) -> Option<Data> {
        let shape = match self.port.buffer(Role::Shape) {
            Some(_) => {
                let table = self.part(Role::Shape, slot)?;
                let extents = table
                    .as_chunks()
                    .0
                    .iter()
                    .take(self.port.shape.len())
                    .map(|word| i64::from_le_bytes(*word));
                let present = extents.filter(|&extent| slot.is_none() || extent != NO_AXIS);
                present.map(|extent| extent.try_into().ok()).collect::<Option<_>>()?
            }
            None => self.dims.shape(&self.port.shape).ok()?,
        };
        let count = shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent))?;
        let bytes = self.part(Role::Data, slot)?;
        let piece = |start: usize, length: usize| Some(bytes.slice_ref(bytes.get(start..)?.get(..length)?));
        if let PortElem::Number(elem) = self.port.elem {
            let packed = piece(0, count.checked_mul(elem.bits() as usize)?.div_ceil(8))?;
            return data::unpack(elem, shape, packed).map(Data::Tensor);
        }
        let capacity = self.dims.capacity(self.port.buffer(Role::Data)?.shape().last()?).ok()?;
        let lengths = sizes(&self.part(Role::Lengths, slot)?, Elem::I32, count)?;
        let string = |(n, &length): (usize, &usize)| {
            if length <= capacity { piece(n * capacity, length) } else { None }
        };
        Some(Data::Strings(Strings {
            shape,
            values: lengths.iter().enumerate().map(string).collect::<Option<_>>()?,
        }))
    }
}

/// The first `count` integers, unless one is negative.
fn sizes(bytes: &Bytes, elem: Elem, count: usize) -> Option<Vec<usize>> {
    let bytes = bytes.get(..count.checked_mul(elem.bytes())?)?.to_vec();
    Tensor::from_bytes(elem, vec![count], bytes)?.iter().map(|size| size.to_int().try_into().ok()).collect()
}
