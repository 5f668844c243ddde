//! Builds If and Loop nodes from regions.

use super::Builder;
use crate::*;
use std::collections::HashSet;

/// Results that cannot become one tensor. The number is the result's position.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegionError {
    #[error("the number of results differs")]
    Count,
    #[error("result {0} differs in element type")]
    Elem(usize),
    #[error("result {0} differs in rank")]
    Rank(usize),
    /// Start again with a varying symbol on this axis of this parameter, or check the extent at run time.
    #[error("carried value {0} changes its extent on axis {1}")]
    Extent(usize, usize),
}

/// What a loop's body is built from. [`LoopStart::new`] makes a counted loop whose shapes stay the same.
#[derive(Clone)]
pub struct LoopStart {
    pub counter: Symbol,
    /// The most iterations: a size (see [`Builder::size`]), or [`MAX_EXTENT`] for no limit.
    pub trips: Index,
    pub initial: Vec<Value>,
    /// The carried values as the body sees them. Replace one to give it an extent from `varying`.
    pub parameters: Vec<Value>,
    /// Derived symbols, each the extent of one axis of a parameter, that follow the carried tensor.
    pub varying: Vec<Symbol>,
    /// The parameter, one bool, that must be true for an iteration to start.
    pub condition: Option<usize>,
    /// The capacity of the stacks in iterations, where `trips` is not a useful one.
    pub stack_capacity: Option<Index>,
}

impl LoopStart {
    pub fn new(trips: impl Into<Index>, initial: &[Value]) -> LoopStart {
        let trips = trips.into();
        LoopStart {
            counter: Symbol::derived(&trips - 1),
            trips,
            initial: initial.to_vec(),
            parameters: initial.iter().map(|value| Value::new(value.elem(), value.shape())).collect(),
            varying: Vec::new(),
            condition: None,
            stack_capacity: None,
        }
    }
}

impl Builder {
    /// Collects the nodes that follow into a region, until [`Builder::end_region`].
    pub fn begin_region(&mut self) {
        self.suspended.push(std::mem::take(&mut self.nodes));
    }

    /// Dropping the region discards its nodes.
    pub fn end_region(&mut self, results: Vec<Value>) -> Region {
        let outer = self.suspended.pop().expect("a region was begun");
        Region { nodes: std::mem::replace(&mut self.nodes, outer), results }
    }

    /// Adds a region's nodes to those around it.
    pub fn inline(&mut self, region: Region) {
        self.nodes.extend(region.nodes);
    }

    /// An extent on which the arms differ becomes a fresh symbol.
    pub fn branch(
        &mut self,
        condition: Expr,
        then: Region,
        otherwise: Region,
    ) -> Result<Vec<Value>, RegionError> {
        if then.results.len() != otherwise.results.len() {
            return Err(RegionError::Count);
        }
        let mut outputs = Vec::new();
        let mut defines = Vec::new();
        for (n, (a, b)) in then.results.iter().zip(&otherwise.results).enumerate() {
            same_type(n, a, b)?;
            let merge = |(a, b): (&Index, &Index)| match a == b {
                true => a.clone(),
                false => fresh_size(a.capacity().greatest(b.capacity()), &mut defines),
            };
            outputs
                .push(Value::new(a.elem(), &a.shape().iter().zip(b.shape()).map(merge).collect::<Vec<_>>()));
        }
        self.push(NodeKind::If(If { condition, then, otherwise }), outputs.clone(), defines);
        Ok(outputs)
    }

    /// Gives the last carried values, then the stacks of the body's further results.
    pub fn add_loop(&mut self, start: LoopStart, body: Region) -> Result<Vec<Value>, RegionError> {
        let LoopStart { counter, trips, initial, parameters, varying, condition, stack_capacity } = start;
        let (next, items) = body.results.split_at_checked(parameters.len()).ok_or(RegionError::Count)?;
        let is_varying = |extent: &Index| extent.as_symbol().is_some_and(|symbol| varying.contains(symbol));
        for (n, (parameter, next)) in parameters.iter().zip(next).enumerate() {
            same_type(n, parameter, next)?;
            if let Some(axis) =
                parameter.shape().iter().zip(next.shape()).position(|(a, b)| a != b && !is_varying(a))
            {
                return Err(RegionError::Extent(n, axis));
            }
        }
        let inner: HashSet<&Symbol> =
            body.nodes.iter().flat_map(|node| &node.defines).chain(&varying).chain([&counter]).collect();
        let is_counted = condition.is_none() && stack_capacity.is_none();
        let count = (!is_counted && !items.is_empty())
            .then(|| Symbol::derived(stack_capacity.unwrap_or(trips.clone())));
        let mut defines: Vec<Symbol> = varying.iter().chain(&count).cloned().collect();
        let mut outputs: Vec<Value> = parameters.iter().map(|p| Value::new(p.elem(), p.shape())).collect();
        for item in items {
            let mut shape = vec![count.as_ref().map_or(trips.clone(), Symbol::index)];
            for extent in item.shape() {
                let escapes = extent.symbols().iter().any(|symbol| inner.contains(symbol));
                shape.push(if escapes {
                    fresh_size(extent.capacity(), &mut defines)
                } else {
                    extent.clone()
                });
            }
            outputs.push(Value::new(item.elem(), &shape));
        }
        let repeat = Loop { counter, trips, condition, count, initial, parameters, body };
        self.push(NodeKind::Loop(repeat), outputs.clone(), defines);
        Ok(outputs)
    }

    /// A counted loop. `body` gets the iteration and the carried values, and gives the next carried values
    /// followed by the items to stack.
    pub fn repeat(
        &mut self,
        trips: impl Into<Index>,
        initial: &[Value],
        body: impl FnOnce(&mut Builder, &Index, &[Value]) -> Vec<Value>,
    ) -> Result<Vec<Value>, RegionError> {
        let start = LoopStart::new(trips, initial);
        self.begin_region();
        let results = body(self, &start.counter.index(), &start.parameters);
        let body = self.end_region(results);
        self.add_loop(start, body)
    }
}

fn fresh_size(capacity: Index, defines: &mut Vec<Symbol>) -> Index {
    let symbol = Symbol::derived(capacity);
    defines.push(symbol.clone());
    symbol.index()
}

fn same_type(position: usize, a: &Value, b: &Value) -> Result<(), RegionError> {
    match (a.elem() == b.elem(), a.rank() == b.rank()) {
        (false, _) => Err(RegionError::Elem(position)),
        (_, false) => Err(RegionError::Rank(position)),
        _ => Ok(()),
    }
}
