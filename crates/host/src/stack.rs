//! A NumPy array as a stack of samples, along its first axis.

use crate::arrays::Array;
use crate::npy;
use crate::reading::Parameter;
use kilnc_ir::{Error, Result};
use kilnc_nn::data::Data;
use kilnc_nn::types::{Dim, Type, ValueInfo};

/// An array that is cut along its first axis.
pub struct Stack {
    pub title: String,
    reader: npy::Reader,
    /// The shape of one part.
    part: Vec<usize>,
    pub count: usize,
    pub batch: Option<usize>,
    /// The only part, which every call gets.
    constant: Option<Data>,
}

pub(crate) fn declared_dims(input: &ValueInfo) -> Option<&[Dim]> {
    input.declared.as_ref()?.innermost().1
}

fn fixed(dim: &Dim) -> Option<usize> {
    if let Dim::Fixed(size) = dim { Some(*size as usize) } else { None }
}

/// The shape with axes of one element added or dropped, so that it is the input's. An open first axis counts as one.
fn as_declared(shape: &[usize], dims: &[Dim]) -> Option<Vec<usize>> {
    let sizes = dims.iter().enumerate().map(|(axis, dim)| fixed(dim).or((axis == 0).then_some(1)));
    let sizes: Vec<usize> = sizes.collect::<Option<_>>()?;
    sizes.iter().filter(|&&size| size != 1).eq(shape.iter().filter(|&&size| size != 1)).then_some(sizes)
}

/// The input's shape for one sample that was saved without the batch axis, or without other axes of one element.
pub fn with_batch_axis(shape: &[usize], input: &ValueInfo) -> Option<Vec<usize>> {
    let dims = declared_dims(input).filter(|dims| dims.len() > shape.len())?;
    let batched = [&[1], shape].concat();
    let fits = |(dim, &size): (&Dim, &usize)| fixed(dim).is_none_or(|fixed| fixed == size);
    let is_plain = dims.len() == batched.len() && dims.iter().zip(&batched).all(fits);
    if is_plain { Some(batched) } else { as_declared(shape, dims) }
}

/// The value of a file that holds one sample, in the rank of the input.
pub fn as_one_sample(value: Data, input: &ValueInfo) -> Data {
    let (Data::Tensor(tensor), Some(dims)) = (&value, declared_dims(input)) else { return value };
    if dims.len() == tensor.shape().len() {
        return value;
    }
    let shape = with_batch_axis(tensor.shape(), input).or_else(|| as_declared(tensor.shape(), dims));
    shape.and_then(|shape| tensor.reshaped(shape)).map_or(value, Data::Tensor)
}

/// Whether an array of this shape cannot be one value of the input, but can be several.
pub fn holds_several(shape: &[usize], input: &ValueInfo) -> bool {
    let Some(Type::Tensor { shape: Some(dims), .. }) = &input.declared else { return false };
    let is_longer = |(dim, &size): (&Dim, &usize)| fixed(dim).is_some_and(|batch| size > batch);
    shape.len() == dims.len() + 1
        || (shape.len() == dims.len() && dims.first().zip(shape.first()).is_some_and(is_longer))
}

impl Stack {
    pub fn of_input(array: &Array, reader: npy::Reader, parameter: &Parameter) -> Result<Stack> {
        let input = &parameter.info;
        let dims = declared_dims(input);
        let shape = reader.shape.clone();
        let own_batch = parameter.extents.iter().flatten().next().map(|extent| extent.unwrap_or(1));
        if let Some(part) = with_batch_axis(&shape, input) {
            return Ok(Stack { title: array.title(), reader, part, count: 1, batch: None, constant: None });
        }
        let (count, batch, part) = match (shape.split_first(), own_batch) {
            (None, _) => (1, None, dims.and_then(|dims| as_declared(&[], dims)).unwrap_or_default()),
            (Some((&rows, rest)), Some(batch)) if dims.is_some_and(|dims| dims.len() == shape.len()) => {
                if batch == 0 || rows % batch != 0 {
                    let cause = format!(
                        "its {rows} samples do not fill batches of {batch}, which '{}' takes",
                        input.name
                    );
                    return Err(Error::new(cause)
                        .remedy("drop the last samples, or export the model with an open batch")
                        .at(array.title()));
                }
                (rows / batch, Some(batch), [&[batch], rest].concat())
            }
            (Some((&rows, rest)), _) => {
                match dims.filter(|dims| dims.len() != rest.len()).and_then(|dims| as_declared(rest, dims)) {
                    Some(part) => (rows, (own_batch == Some(1)).then_some(1), part),
                    None => (rows, None, rest.to_vec()),
                }
            }
        };
        Ok(Stack { title: array.title(), reader, part, count, batch, constant: None })
    }

    pub fn of_labels(array: &Array, calls: usize, batch: Option<usize>) -> Result<Stack> {
        let reader = array.open()?;
        let rows = reader.shape.first().copied().unwrap_or(0);
        let mut part = reader.shape.clone();
        if rows != calls * batch.unwrap_or(1) {
            return Err(Error::new(format!(
                "it has {rows} labels for {} samples",
                calls * batch.unwrap_or(1)
            ))
            .at(array.title()));
        }
        part[0] = rows / calls;
        Ok(Stack { title: array.title(), reader, part, count: calls, batch, constant: None })
    }

    pub fn read(&mut self) -> Result<Data> {
        if let Some(value) = &self.constant {
            return Ok(value.clone());
        }
        let value = self.reader.read(&self.part).map_err(|error| error.at(&self.title))?;
        self.constant = (self.count == 1).then(|| value.clone());
        Ok(value)
    }
}
