//! Prints calls that hand a kernel's result to a function, right after the kernel and from where the result lies.

use super::function::FunctionPrinter;
use super::literal::enclosed;
use crate::memory::Place;
use kilnc_ir::{Index, Value};

#[derive(Clone)]
pub struct Probe {
    pub result: Value,
    pub place: Place,
    /// The call up to its last two arguments: the address and the bytes of each contiguous run, in row-major order.
    pub opening: String,
}

impl FunctionPrinter<'_> {
    pub(super) fn probe(&mut self, Probe { result, place, opening }: &Probe) {
        let mut outer = Vec::from_iter(result.shape().iter().zip(&place.strides));
        outer.retain(|(extent, _)| !extent.is(1));
        let mut run = Index::from(1);
        while let Some((extent, _)) = outer.pop_if(|(_, stride)| **stride == run) {
            run = run * extent;
        }
        let mut loops = String::new();
        let mut position = enclosed(self.index(&place.offset));
        for (depth, (extent, stride)) in outer.iter().enumerate() {
            let end = enclosed(self.index(extent));
            loops += &format!("for (ptrdiff_t p{depth} = 0; p{depth} < {end}; p{depth}++) {{ ");
            position += &format!(" + (p{depth} * {})", enclosed(self.index(stride)));
        }
        let array = self.arrays[&place.array].clone();
        let bytes = enclosed(self.index(&(run * result.elem().bytes())));
        let ends = " }".repeat(outer.len());
        self.line(&format!("{loops}{opening}, &({array})[{position}], (size_t){bytes});{ends}"));
    }
}
