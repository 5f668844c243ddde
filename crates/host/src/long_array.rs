//! A NumPy array as a long recording, which is longer along one axis than a call takes.

use crate::npy::Reader;
use crate::reading::{Parameter, Reading};
use crate::windows::{Frames, Item, Origin, Placement, Target, Windows};
use kilnc_ir::{Elem, Error, Result, Tensor};
use kilnc_nn::data::{Data, element_count};
use kilnc_nn::types::DataType;

/// How many elements are read at a time, where time is the first axis.
const BLOCK_ELEMENTS: usize = 4096;

struct LongArray {
    reader: Reader,
    input: Parameter,
    /// The product of the axes before time, and of those after it.
    outer: usize,
    inner: usize,
    positions_left: usize,
    /// Has the shape `[outer, positions, inner]`.
    block: Tensor,
    next: usize,
}

impl LongArray {
    fn read_block(&mut self) -> Result<()> {
        // With an axis before time, each position is spread over the whole file.
        let most = if self.outer == 1 { BLOCK_ELEMENTS.div_ceil(self.inner) } else { usize::MAX };
        let positions = self.positions_left.min(most);
        let block = self.input.converted(self.reader.read(&[self.outer, positions, self.inner])?);
        let wanted = self.input.data_type()?;
        match block {
            Data::Tensor(block) if DataType::Elem(block.elem()) == wanted => self.block = block,
            _ => {
                return Err(Error::new(format!(
                    "its elements are not those of the input {}",
                    self.input.title()
                ))
                .remedy("convert it with astype"));
            }
        }
        self.positions_left -= positions;
        self.next = 0;
        Ok(())
    }
}

impl Frames for LongArray {
    fn read(&mut self, items: &mut Vec<Item>) -> Result<()> {
        if self.next == self.block.shape()[1] {
            self.read_block()?;
        }
        for run in 0..self.outer {
            let start = (run * self.block.shape()[1] + self.next) * self.inner;
            items.extend((start..start + self.inner).map(|position| Item::Number(self.block.get(position))));
        }
        self.next += 1;
        Ok(())
    }
}

pub fn is_recording(shape: &[usize], input: &Parameter, reading: &Reading) -> bool {
    placement(shape, input, reading).is_some()
}

/// How an array of this shape is cut and along which of its axes, if it is a recording and not a stack of calls.
pub(crate) fn placement(shape: &[usize], input: &Parameter, reading: &Reading) -> Option<(Placement, usize)> {
    let extents = input.extents.as_ref()?;
    let is_series = input.has_state || reading.hop.is_some();
    let matches = |(&size, extent): (&usize, &Option<usize>)| extent.is_none_or(|extent| extent == size);
    let ends_like_input =
        shape.iter().rev().zip(extents.iter().rev()).take(shape.len().max(1) - 1).all(matches);
    let batch = extents.first().copied().flatten().unwrap_or(1);
    let fills_batches = shape.len() == extents.len() && shape.first()?.is_multiple_of(batch);
    let is_stack = (shape.len() > extents.len() || fills_batches) && ends_like_input && reading.hop.is_none();
    if !is_series || is_stack || element_count(shape).is_none() {
        return None;
    }
    Placement::of_array(input, shape)
}

pub(crate) fn open(
    reader: Reader,
    cut: (Placement, usize),
    input: &Parameter,
    reading: &Reading,
) -> Result<Windows> {
    let (placement, time) = cut;
    let length = reader.shape[time];
    let array = LongArray {
        outer: reader.shape[..time].iter().product(),
        inner: reader.shape[time + 1..].iter().product(),
        reader,
        input: input.clone(),
        positions_left: length,
        block: Tensor::new(Elem::U8, &[0, 0, 0], [0; 0]),
        next: 0,
    };
    Windows::new(Box::new(array), length, Origin::Array, vec![Target::new(input, placement)?], reading.hop)
}
