//! Makes extents of sizes that are read from tensors, and gives each its capacity.
//!
//! A capacity comes from the first of: `--max-dim`, the declared shape of a model's output, the arithmetic
//! that gives the size or the tensors that it is read from, `--max-extent`, and the largest extent that the model's interface declares. The last
//! is kept only if an output's declared shape turns out to restrict such sizes.

use super::{Context, Operand};
use crate::model::ValueInfo;
use crate::types::{Dim, Type, list};
use crate::{Error, Result, ensure, limits};
use kilnc_ir::{Elem, Index, MAX_EXTENT, Region, Status, Symbol, Value};
use kilnc_nn::Checks;
use std::collections::HashMap;

/// A derived capacity above this comes from the range of a type, not from the model.
const PLAUSIBLE_EXTENT: i64 = 1 << 20;

/// How many sizes may be bounded one by the next.
const BOUND_DEPTH: usize = 3;

#[derive(Default)]
pub(super) struct Sizes {
    /// The symbol of each size that is defined in the open regions.
    symbols: HashMap<Index, Index>,
    /// The keys of `symbols` in order, so that a region can take its own back.
    defined: Vec<Index>,
    /// Why the interface's largest extent was first taken for a capacity, and that extent.
    pub assumed: Option<(Error, i64)>,
}

/// The value of a size's capacity when each open dimension that has no maximum is 1.
fn least_capacity(size: &Index) -> i64 {
    let value = size.capacity().evaluate(&|dim| Some(if dim.is_unbounded() { 1 } else { dim.range().max }));
    value.unwrap_or(i64::MAX)
}

fn rests_on_more_than(size: &Index, depth: usize) -> bool {
    size.symbols()
        .iter()
        .filter_map(Symbol::bound)
        .any(|bound| depth == 0 || rests_on_more_than(bound, depth - 1))
}

/// The value of a flag, as an extent.
pub(super) fn flag_extent(value: u64) -> Index {
    Index::from(value.min(MAX_EXTENT as u64) as i64)
}

/// Making extents of sizes. A negative size is a fault, as is one past its capacity.
impl Context<'_> {
    /// The shape of the node's first output.
    pub fn output_shape(&mut self, sizes: &[Index]) -> Result<Vec<Index>> {
        ensure!(sizes.len() <= limits::RANK, "rank {} exceeds the limit of {}", sizes.len(), limits::RANK);
        sizes.iter().enumerate().map(|(axis, size)| self.extent(size.clone(), 0, axis)).collect()
    }

    /// The extent of one axis of one of the node's outputs.
    pub fn extent(&mut self, size: Index, output: usize, axis: usize) -> Result<Index> {
        if let Some(symbol) = self.sizes.symbols.get(&size) {
            return Ok(symbol.clone());
        } else if self.has_capacity(&size) {
            let bound = size.capacity();
            return self.extent_up_to(size, &bound, output, axis);
        }
        let counted = self.value_bounds.capacity(&size);
        if least_capacity(&counted) <= PLAUSIBLE_EXTENT {
            return self.extent_up_to(size, &counted, output, axis);
        }
        let bound = self.capacity(output, axis)?;
        self.hold_to(&size, &bound)?;
        Ok(self.define_size(size, &bound))
    }

    /// As [`Context::extent`], for a size that the operator itself bounds.
    pub fn extent_up_to(&mut self, size: Index, bound: &Index, output: usize, axis: usize) -> Result<Index> {
        let stated = if size.is_size() { None } else { self.stated_capacity(output, axis) };
        stated.iter().try_for_each(|stated| self.hold_to(&size, stated))?;
        self.bounded(size, &stated.map_or(bound.clone(), |stated| bound.least(stated)))
    }

    /// Checks a capacity that was stated, not derived. Simplification relies on it even where it leaves no use of
    /// the size, whose definition, and the check in that, then goes.
    fn hold_to(&mut self, size: &Index, capacity: &Index) -> Result<()> {
        Ok(self.require(size.at_most(capacity), Status::CapacityExceeded)?)
    }

    /// A size that is never above `bound`, as a symbol if it is read from data.
    pub(super) fn bounded_size(&mut self, size: Index, bound: &Index) -> Result<Index> {
        if !size.is_size() {
            return Ok(self.define_size(size, bound));
        }
        self.check(size.at_least(0), Status::ShapeMismatch, || {
            format!("an extent would be negative: {size}")
        })?;
        if size.is_known_at_entry() || least_capacity(&size) <= least_capacity(bound) {
            return Ok(size);
        }
        Ok(self.define_size(size, bound))
    }

    fn define_size(&mut self, size: Index, bound: &Index) -> Index {
        if let Some(symbol) = self.sizes.symbols.get(&size) {
            return symbol.clone();
        }
        // Proofs and capacities follow a bound's own bounds, so a long chain of them is cut short.
        let bound = if rests_on_more_than(bound, BOUND_DEPTH) { bound.capacity() } else { bound.clone() };
        let symbol = self.kernel(|kernel| kernel.define(size.clone(), bound));
        self.sizes.symbols.insert(size.clone(), symbol.clone());
        self.sizes.defined.push(size);
        symbol
    }

    /// Whether arithmetic bounds the size by something worth reserving memory for.
    pub fn has_capacity(&self, size: &Index) -> bool {
        let operands = self.current.inputs.iter().flatten().flat_map(Operand::storage);
        let largest = operands.map(|value| least_capacity(&value.count())).max().unwrap_or(0);
        size.is_known_at_entry() || least_capacity(size) <= largest.saturating_add(PLAUSIBLE_EXTENT)
    }

    /// What the user or the model's interface says of an axis of one of the node's outputs.
    pub fn stated_capacity(&self, output: usize, axis: usize) -> Option<Index> {
        let name = self.node().outputs.get(output)?;
        let flag = |key: &str| self.options.max_dims.get(key).map(|&value| flag_extent(value));
        let dim = |declared: Option<&Type>| match declared? {
            Type::Tensor { shape, .. } => shape.as_ref()?.get(axis).cloned(),
            _ => None,
        };
        let declared = dim(self.output_types.get(name).copied().filter(|_| self.depth == 1));
        flag(&format!("{name}:{axis}")).or_else(|| match (declared, dim(self.model.graph.hints.get(name))) {
            (Some(Dim::Fixed(extent)), _) => Some(extent.min(MAX_EXTENT).into()),
            (Some(Dim::Named(dim)), _) | (_, Some(Dim::Named(dim))) => flag(&dim),
            _ => None,
        })
    }

    /// The capacity of an axis of one of the node's outputs, where nothing can be derived.
    pub fn capacity(&mut self, output: usize, axis: usize) -> Result<Index> {
        if let Some(stated) = self.stated_capacity(output, axis).or(self.options.max_extent.map(flag_extent))
        {
            return Ok(stated);
        }
        let name = self.node().outputs.get(output).map_or("", String::as_str);
        let error = Error::new(format!(
            "the extent of axis {axis} of '{name}' depends on data, and has no bound"
        ))
        .remedy(format!(
            "give its capacity with --max-dim {name}:{axis}=N, or that of all such with --max-extent N"
        ));
        let largest = |ports: &[ValueInfo]| {
            let dims = ports.iter().flat_map(|port| port.declared.as_ref()?.innermost().1).flatten();
            dims.filter_map(|dim| if let Dim::Fixed(extent) = dim { Some(*extent) } else { None }).max()
        };
        let Some(of_outputs) = largest(self.model.outputs()) else { return Err(error) };
        let assumed = of_outputs.max(largest(self.model.inputs()).unwrap_or(0)).min(MAX_EXTENT);
        self.sizes.assumed.get_or_insert((error.within(&self.current.node), assumed));
        Ok(assumed.into())
    }

    /// Refuses a tensor that passes a limit.
    pub(super) fn check_size(&self, elem: Elem, shape: &[Index]) -> Result<()> {
        // Strings and sequences each add an axis to their storage.
        ensure!(
            shape.len() <= limits::RANK + 2,
            "rank {} exceeds the limit of {}",
            shape.len(),
            limits::RANK
        );
        if shape.iter().any(|extent| extent.has_more_atoms_than(limits::SHAPE_TERMS)) {
            return Err(Error::new(format!(
                "the formula for a shape exceeds the limit of {} terms",
                limits::SHAPE_TERMS
            ))
            .remedy("pin the open dimensions with --input-dim"));
        }
        let extents: Vec<i64> = shape.iter().map(|extent| least_capacity(extent).max(1)).collect();
        let bytes =
            extents.iter().fold(elem.bytes() as u64, |bytes, &extent| bytes.saturating_mul(extent as u64));
        if bytes <= limits::TENSOR_BYTES && extents.iter().all(|&extent| extent <= MAX_EXTENT) {
            return Ok(());
        }
        let error = Error::new(format!(
            "{elem}{} is too large: the limits are {} bytes for a tensor, and {MAX_EXTENT} for an extent",
            list(&extents),
            limits::TENSOR_BYTES
        ));
        Err(match shape.iter().all(|extent| extent.as_const().is_some()) {
            true => error.remedy("check the shapes in the model"),
            false => error.remedy("this is its capacity; lower it with --max-dim VALUE:AXIS=N"),
        })
    }

    /// Collects what `build` adds into a region, which has no results yet. On an error it is dropped.
    pub fn region<T>(&mut self, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Region, T)> {
        let outer = self.sizes.defined.len();
        self.begin_region();
        let built = build(self);
        let region = self.end_region(Vec::new());
        for size in self.sizes.defined.split_off(outer) {
            self.sizes.symbols.remove(&size);
        }
        Ok((region, built?))
    }

    /// Adds what `build` builds to the end of a region, and makes what it gives the region's results.
    pub fn finish_region(
        &mut self,
        region: &mut Region,
        build: impl FnOnce(&mut Self) -> Result<Vec<Value>>,
    ) -> Result<()> {
        let (tail, results) = self.region(build)?;
        region.nodes.extend(tail.nodes);
        region.results = results;
        Ok(())
    }
}
