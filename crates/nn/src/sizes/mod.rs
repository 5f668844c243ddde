//! Makes extents of sizes that are read from tensors, and gives each its capacity.

mod float_sizes;
mod growth;
mod number_range;
mod symbolic_values;
mod value_bounds;

pub use float_sizes::whole_number;
pub use growth::{Extent, Growths, MOST_ROUNDS, add_parameter, useful_trips};

use crate::{Checks, Error, Result, limits};
use kilnc_ir::{
    BinaryOp, Buffer, Elem, Expr, Index, MAX_EXTENT, Node, Reason, Region, Role, Status, Symbol, Value,
};
use std::collections::hash_map::{Entry, HashMap};
use symbolic_values::SymbolicValues;
use value_bounds::ValueBounds;

/// A derived capacity above this comes from the range of a type, not from the model.
const PLAUSIBLE_EXTENT: i64 = 1 << 20;

/// How many sizes may be bounded one by the next.
const BOUND_DEPTH: usize = 3;

/// The atoms of a formula that is kept where long ones are named.
const SHORT_FORMULA: usize = 16;

/// Constants saturate here. It is past every extent, and leaves room for sums.
pub const SATURATION: i64 = 1 << 40;

/// An integer as an index. Keeping small offsets apart shows how far two positions lie from one that is read.
fn with_offsets_apart(element: &Expr) -> Index {
    let small =
        |offset: &Expr| offset.as_index()?.as_const().filter(|offset| offset.unsigned_abs() <= 1 << 20);
    match element.as_binary(BinaryOp::Add).and_then(|(base, offset)| Some((base, small(offset)?))) {
        Some((base, offset)) if element.elem() == Elem::I64 => with_offsets_apart(base) + offset,
        _ => element.to_index(),
    }
}

/// What is known of the sizes and the small tensors of the graph so far.
#[derive(Default)]
pub struct Sizes {
    /// The symbol of each size that is defined in the open regions.
    symbols: HashMap<Index, Index>,
    /// The keys of `symbols` in order, so that a region can take its own back.
    defined: Vec<Index>,
    symbolic_values: SymbolicValues,
    value_bounds: ValueBounds,
    /// Whether an extent with a long formula becomes a symbol, so that no chain of nodes can double it for ever.
    names_long_formulas: bool,
}

impl Sizes {
    /// Lowers a model, and does so again with names for long formulas if one grows too long. A formula tells a
    /// caller the shape of an output beforehand, so it is kept while it can be.
    pub fn with_formulas_if_short<T>(lower: impl Fn(Sizes) -> Result<T>) -> Result<T> {
        match lower(Sizes::default()) {
            Err(error) if error.reason() == Some(Reason::LongFormula) => {
                lower(Sizes { names_long_formulas: true, ..Sizes::default() })
            }
            outcome => outcome,
        }
    }

    /// Learns from the IR that one node of the model became. See [`Sizing::impose_capacity`].
    pub fn follow(&mut self, nodes: &[Node], imposes_capacity: bool) {
        for node in nodes {
            if imposes_capacity {
                node.defines.iter().for_each(Symbol::impose);
            }
            self.symbolic_values.follow(node);
            self.value_bounds.follow(node);
        }
    }

    /// The condition in terms of the oldest tensors that decide it.
    pub fn resolved_condition(&self, condition: &Expr) -> Expr {
        self.symbolic_values.resolved_condition(condition)
    }
}

/// A region that is built in several turns, with the symbols of the sizes that it defines.
#[derive(Default)]
pub struct OpenRegion {
    nodes: Vec<Node>,
    sizes: Vec<(Index, Index)>,
}

/// The value of a size's capacity when each open dimension that has no maximum is 1.
pub fn least_capacity(size: &Index) -> i64 {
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
pub fn flag_extent(value: u64) -> Index {
    Index::from(value.min(MAX_EXTENT as u64) as i64)
}

/// Making extents of sizes, for the node that a front end is lowering. A negative size is a fault, as is one past
/// its capacity.
pub trait Sizing: Checks + Sized {
    fn sizes(&self) -> &Sizes;

    fn sizes_mut(&mut self) -> &mut Sizes;

    /// The tensors that the node reads.
    fn operand_values(&self) -> Vec<Value>;

    /// What the user or the model's interface says of an axis of one of the node's outputs.
    fn stated_capacity(&self, output: usize, axis: usize) -> Option<Index>;

    /// The capacity of an axis of one of the node's outputs, where nothing can be derived.
    fn capacity(&mut self, output: usize, axis: usize) -> Result<Index>;

    /// Notes that the node was given a capacity that its own arithmetic does not prove.
    fn impose_capacity(&self);

    /// The shape of the node's first output.
    fn output_shape(&mut self, sizes: &[Index]) -> Result<Vec<Index>> {
        limits::check_rank(sizes.len())?;
        let extents = sizes.iter().enumerate().map(|(axis, size)| self.extent(size.clone(), 0, axis));
        let shape = extents.collect::<Result<Vec<_>>>()?;
        self.check_formulas(&shape).map(|()| shape)
    }

    /// The extent of one axis of one of the node's outputs.
    fn extent(&mut self, size: Index, output: usize, axis: usize) -> Result<Index> {
        if let Some(symbol) = self.sizes().symbols.get(&size) {
            return Ok(symbol.clone());
        } else if self.has_capacity(&size) {
            let bound = size.capacity();
            return self.extent_up_to(size, &bound, output, axis);
        }
        let counted = self.sizes().value_bounds.limited(&size).capacity();
        if least_capacity(&counted) <= PLAUSIBLE_EXTENT {
            self.impose_capacity();
            return self.extent_up_to(size, &counted, output, axis);
        }
        let bound = self.capacity(output, axis)?;
        Ok(self.define_size(size, &bound))
    }

    /// The capacity that arithmetic gives a size which is computed from numbers that are never negative.
    fn capacity_of_positive(&self, size: &Index) -> Option<Index> {
        let limited = self.sizes().value_bounds.limited(size);
        let capacity = (!size.is_size() && limited.is_nonnegative()).then(|| limited.capacity());
        capacity.filter(|capacity| least_capacity(capacity) <= PLAUSIBLE_EXTENT)
    }

    /// As [`Sizing::extent`], for a size that the operator itself bounds.
    fn extent_up_to(&mut self, size: Index, bound: &Index, output: usize, axis: usize) -> Result<Index> {
        let stated = if size.is_size() { None } else { self.stated_capacity(output, axis) };
        self.bounded(size, &stated.map_or(bound.clone(), |stated| bound.least(stated)))
    }

    /// A size that is never above `bound`, as a symbol if it is read from data.
    fn bounded_size(&mut self, size: Index, bound: &Index) -> Result<Index> {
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
        if let Some(symbol) = self.sizes().symbols.get(&size) {
            return symbol.clone();
        }
        // Proofs and capacities follow a bound's own bounds, so a long chain of them is cut short.
        let bound = if rests_on_more_than(bound, BOUND_DEPTH) { bound.capacity() } else { bound.clone() };
        let is_long = self.sizes().names_long_formulas && bound.capacity().has_more_atoms_than(SHORT_FORMULA);
        let bound = if is_long { bound.short_capacity() } else { bound };
        let symbol = self.kernel(|kernel| kernel.define(size.clone(), bound));
        self.sizes_mut().symbols.insert(size.clone(), symbol.clone());
        self.sizes_mut().defined.push(size);
        symbol
    }

    /// The value, under a symbol for each long extent if those are named.
    fn with_short_formulas(&mut self, value: &Value) -> Value {
        if !self.sizes().names_long_formulas {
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
    fn check_formulas(&self, shape: &[Index]) -> Result<()> {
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
    fn has_capacity(&self, size: &Index) -> bool {
        let largest =
            self.operand_values().iter().map(|value| least_capacity(&value.count())).max().unwrap_or(0);
        size.is_known_at_entry() || least_capacity(size) <= largest.saturating_add(PLAUSIBLE_EXTENT)
    }

    /// A count that a kernel has stored, as the extent of an axis of the node's first output.
    fn counted_extent(&mut self, count: &Value, most: &Index, axis: usize) -> Result<Index> {
        let count = self.folded(count.clone()).at(&[]).to_index();
        self.extent_up_to(count, &most.capacity(), 0, axis)
    }

    /// What an output of this shape needs beside its elements, if a caller cannot know the shape beforehand.
    fn shape_buffer(&mut self, shape: &[Index]) -> Option<Buffer> {
        if shape.iter().all(Index::is_known_at_entry) {
            return None;
        }
        let value = self.vector(Elem::I64, &Vec::from_iter(shape.iter().map(Expr::from)));
        Some(Buffer { role: Role::Shape, value })
    }

    /// The value under a shape that equals its own at run time.
    fn restated(&mut self, value: &Value, shape: &[Index]) -> Value {
        if value.shape() == shape {
            value.clone()
        } else {
            self.compute(value.elem(), shape, |at| value.at(at))
        }
    }

    /// An element of a small tensor in terms of what it is computed from, as far as that was followed.
    fn resolved(&self, element: &Expr) -> Expr {
        float_sizes::without_floats(&self.sizes().symbolic_values.resolved(element))
    }

    /// An integer as a size or position: a constant where that is known, and saturated far from overflow.
    fn index_of(&self, element: &Expr) -> Index {
        let index = with_offsets_apart(&self.resolved(element));
        match index.as_const() {
            Some(value) => value.clamp(-SATURATION, SATURATION).into(),
            None => index,
        }
    }

    /// A bound on the elements of a tensor that counts things. The caller must check it.
    fn upper_bound(&self, value: &Value) -> Option<Index> {
        self.sizes().value_bounds.upper_bound(value)
    }

    /// Says that each element of `sums` adds up at most `count` elements of `terms`, where the IR hides that.
    fn note_sums(&mut self, sums: &Value, terms: &Value, count: &Index) {
        self.sizes_mut().value_bounds.follow_sums(sums, terms, count);
    }

    /// The value as a constant, if it depends on constants alone.
    fn folded(&self, value: Value) -> Value {
        if value.data().is_some() { value } else { self.evaluate(&value).map_or(value, Value::constant) }
    }

    /// Collects what `build` adds into a region, which has no results yet. On an error it is dropped.
    fn region<T>(&mut self, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Region, T)> {
        let mut open = OpenRegion::default();
        let built = self.reopen(&mut open, build)?;
        Ok((Region { nodes: open.nodes, results: Vec::new() }, built))
    }

    /// Adds what `build` builds to the end of a region.
    fn reopen<T>(&mut self, region: &mut OpenRegion, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.sizes().defined.len();
        self.restore_sizes(std::mem::take(&mut region.sizes));
        self.begin_region();
        let built = build(self);
        region.nodes.extend(self.end_region(Vec::new()).nodes);
        for size in self.sizes_mut().defined.split_off(outer) {
            region.sizes.extend(self.sizes_mut().symbols.remove_entry(&size));
        }
        built
    }

    /// Makes a region a part of the one that is being built.
    fn adopt(&mut self, region: OpenRegion) {
        self.inline(Region { nodes: region.nodes, results: Vec::new() });
        self.restore_sizes(region.sizes);
    }

    fn restore_sizes(&mut self, sizes: Vec<(Index, Index)>) {
        for (size, symbol) in sizes {
            if let Entry::Vacant(place) = self.sizes_mut().symbols.entry(size.clone()) {
                place.insert(symbol);
                self.sizes_mut().defined.push(size);
            }
        }
    }

    /// Adds what `build` builds to the end of a region, and makes what it gives the region's results.
    fn finish_region(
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

/// The refusal of a size that depends on data. `dimension` is how `--max-dim` names it.
pub fn unbounded_size(value: &str, axis: usize, dimension: &str) -> kilnc_ir::Error {
    kilnc_ir::Error::new(format!("the extent of axis {axis} of '{value}' depends on data, and has no bound"))
        .remedy(format!("give the most that any such size may be with --max-extent N, or this one with --max-dim {dimension}=N"))
        .because(kilnc_ir::Reason::UnboundedSize)
}
