//! Makes extents of sizes that are read from tensors, and gives each its capacity.
//!
//! A capacity comes from the first of: `--max-dim`, the declared shape of a model's output, the arithmetic
//! that gives the size or the tensors that it is read from, `--max-extent`, and the largest extent that the model's interface declares. The last
//! is kept only if an output's declared shape turns out to restrict such sizes.

use super::{Context, Operand};
use crate::model::ValueInfo;
use crate::types::{Dim, Type, list};
use crate::{Error, Result, limits};
use kilnc_ir::{Elem, Index, MAX_EXTENT, Node, Reason, Region, Status, Symbol, Value};
use kilnc_nn::Checks;
use std::collections::hash_map::{Entry, HashMap};

/// A derived capacity above this comes from the range of a type, not from the model.
const PLAUSIBLE_EXTENT: i64 = 1 << 20;

/// How many sizes may be bounded one by the next.
const BOUND_DEPTH: usize = 3;

/// The atoms of a formula that is kept where long ones are named.
const SHORT_FORMULA: usize = 16;

#[derive(Default)]
pub(super) struct Sizes {
    /// The symbol of each size that is defined in the open regions.
    symbols: HashMap<Index, Index>,
    /// The keys of `symbols` in order, so that a region can take its own back.
    defined: Vec<Index>,
    /// Why the interface's largest extent was first taken for a capacity, and that extent.
    pub assumed: Option<(Error, i64)>,
    /// Whether an extent with a long formula becomes a symbol, so that no chain of nodes can double it for ever.
    pub names_long_formulas: bool,
}

/// A region that is built in several turns, with the symbols of the sizes that it defines.
#[derive(Default)]
pub(super) struct OpenRegion {
    nodes: Vec<Node>,
    sizes: Vec<(Index, Index)>,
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
        limits::check_rank(sizes.len())?;
        let extents = sizes.iter().enumerate().map(|(axis, size)| self.extent(size.clone(), 0, axis));
        let shape = extents.collect::<Result<Vec<_>>>()?;
        self.check_formulas(&shape).map(|()| shape)
    }

    /// The extent of one axis of one of the node's outputs.
    pub fn extent(&mut self, size: Index, output: usize, axis: usize) -> Result<Index> {
        if let Some(symbol) = self.sizes.symbols.get(&size) {
            return Ok(symbol.clone());
        } else if self.has_capacity(&size) {
            let bound = size.capacity();
            return self.extent_up_to(size, &bound, output, axis);
        }
        let counted = self.value_bounds.limited(&size).capacity();
        if least_capacity(&counted) <= PLAUSIBLE_EXTENT {
            self.current.imposes_capacity.set(true);
            return self.extent_up_to(size, &counted, output, axis);
        }
        let bound = self.capacity(output, axis)?;
        Ok(self.define_size(size, &bound))
    }

    /// The capacity that arithmetic gives a size which is computed from numbers that are never negative.
    pub fn capacity_of_positive(&self, size: &Index) -> Option<Index> {
        let limited = self.value_bounds.limited(size);
        let capacity = (!size.is_size() && limited.is_nonnegative()).then(|| limited.capacity());
        capacity.filter(|capacity| least_capacity(capacity) <= PLAUSIBLE_EXTENT)
    }

    /// As [`Context::extent`], for a size that the operator itself bounds.
    pub fn extent_up_to(&mut self, size: Index, bound: &Index, output: usize, axis: usize) -> Result<Index> {
        let stated = if size.is_size() { None } else { self.stated_capacity(output, axis) };
        self.bounded(size, &stated.map_or(bound.clone(), |stated| bound.least(stated)))
    }

    /// A size that is never above `bound`, as a symbol if it is read from data.
    pub(super) fn bounded_size(&mut self, size: Index, bound: &Index) -> Result<Index> {
        if !size.is_size() {
            return Ok(self.define_size(size, bound));
        }
        let size = size.shortened();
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
        let is_long = self.sizes.names_long_formulas && bound.capacity().has_more_atoms_than(SHORT_FORMULA);
        let bound = if is_long { bound.short_capacity() } else { bound };
        let symbol = self.kernel(|kernel| kernel.define(size.clone(), bound));
        self.sizes.symbols.insert(size.clone(), symbol.clone());
        self.sizes.defined.push(size);
        symbol
    }

    /// The value, under a symbol for each long extent if those are named.
    pub(super) fn with_short_formulas(&mut self, value: &Value) -> Value {
        if !self.sizes.names_long_formulas {
            return value.clone();
        }
        let short = |extent: &Index| match extent.has_more_atoms_than(SHORT_FORMULA) {
            true => self.define_size(extent.clone(), &extent.short_capacity()),
            false => extent.clone(),
        };
        let shape: Vec<Index> = value.shape().iter().map(short).collect();
        self.restated(value, &shape)
    }

    /// Refuses a shape whose extents, or whose number of elements, have too long a formula.
    pub fn check_formulas(&self, shape: &[Index]) -> Result<()> {
        let most = limits::SHAPE_TERMS;
        if shape.iter().all(|extent| extent.as_const().is_some())
            || !shape.iter().any(|extent| extent.has_more_atoms_than(most))
                && !Index::product_exceeds(shape, most)
                && !Index::product_exceeds(&Vec::from_iter(shape.iter().map(Index::capacity)), most)
        {
            return Ok(());
        }
        Err(Error::new(format!("the formula for a shape exceeds the limit of {most} terms"))
            .because(Reason::LongFormula))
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
        let stated = flag(&format!("{name}:{axis}")).or_else(|| {
            match (declared, dim(self.model.graph.hints.get(name))) {
                (Some(Dim::Fixed(extent)), _) => Some(extent.min(MAX_EXTENT).into()),
                (Some(Dim::Named(dim)), _) | (_, Some(Dim::Named(dim))) => flag(&dim),
                _ => None,
            }
        });
        stated.inspect(|_| self.current.imposes_capacity.set(true))
    }

    /// The capacity of an axis of one of the node's outputs, where nothing can be derived.
    pub fn capacity(&mut self, output: usize, axis: usize) -> Result<Index> {
        self.current.imposes_capacity.set(true);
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
        if shape.len() > limits::RANK + 2 {
            return limits::check_rank(shape.len());
        }
        self.check_formulas(shape)?;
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
            true => error.remedy("make the tensor smaller, or compute it in parts"),
            false => error.remedy("this is its capacity; lower it with --max-dim VALUE:AXIS=N"),
        })
    }

    /// Collects what `build` adds into a region, which has no results yet. On an error it is dropped.
    pub fn region<T>(&mut self, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Region, T)> {
        let mut open = OpenRegion::default();
        let built = self.reopen(&mut open, build)?;
        Ok((Region { nodes: open.nodes, results: Vec::new() }, built))
    }

    /// Adds what `build` builds to the end of a region.
    pub(super) fn reopen<T>(&mut self, region: &mut OpenRegion, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.sizes.defined.len();
        self.restore_sizes(std::mem::take(&mut region.sizes));
        self.begin_region();
        let built = build(self);
        region.nodes.extend(self.end_region(Vec::new()).nodes);
        for size in self.sizes.defined.split_off(outer) {
            region.sizes.extend(self.sizes.symbols.remove_entry(&size));
        }
        built
    }

    /// Makes a region a part of the one that is being built.
    pub(super) fn adopt(&mut self, region: OpenRegion) {
        self.inline(Region { nodes: region.nodes, results: Vec::new() });
        self.restore_sizes(region.sizes);
    }

    fn restore_sizes(&mut self, sizes: Vec<(Index, Index)>) {
        for (size, symbol) in sizes {
            if let Entry::Vacant(place) = self.sizes.symbols.entry(size.clone()) {
                place.insert(symbol);
                self.sizes.defined.push(size);
            }
        }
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
