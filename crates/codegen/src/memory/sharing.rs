//! Decides which tensors share memory: views, the parts of a concatenation, and results computed in place.
//!
//! It walks backwards, and each node offers its output's memory to an operand. So a producer writes straight to
//! where its result is wanted, and the node that would have copied it finds nothing to do.

use super::{Place, Places, capacity};
use crate::Options;
use kilnc_ir::{Expr, Index, Loop, Node, NodeKind, Program, Region, Update, Value, Var};
use std::collections::{HashMap, HashSet};

/// The shortest contiguous run with which a part may lie inside a concatenation.
const SHORTEST_RUN: i64 = 8;

pub fn assign_places(program: &Program, options: &Options) -> Places {
    let target = options.target;
    let states = program.updated_pairs();
    let inputs = program.input_values();
    let outputs = program.output_values();
    let constant_padding = if target.spends_memory { target.lanes.max(target.strip_multiple) } else { 1 };
    let mut places = Places { constant_padding, ..Places::default() };
    places.inputs = inputs.iter().map(|input| places.of(input).array).collect();
    places.outputs = outputs.iter().map(|output| Value::new(output.elem(), &[capacity(output)])).collect();
    for &(from, to) in states.iter() {
        places.outputs[to] = places.inputs[from].clone();
    }
    let mut sharer = Sharer::new(&places, &program.nodes, &outputs);
    let last_failure = program.nodes.iter().rposition(Node::may_fail);
    let occupant = |(n, &(from, _)): (usize, &(usize, usize))| {
        let is_state = n >= program.shared_buffers.len();
        let mut whole_until = if is_state { last_failure } else { None };
        if options.hook_every.is_some() {
            // The hook may stop the run in any node, so what lasts is replaced only after the last.
            whole_until = Some(usize::MAX);
        }
        (places.inputs[from].clone(), (inputs[from].clone(), whole_until))
    };
    sharer.occupants = states.iter().enumerate().map(occupant).collect();
    for (output, array) in outputs.iter().zip(&places.outputs) {
        sharer.offer(output, Place::dense(array, 0.into(), output), usize::MAX);
    }
    sharer.assign();
    places
}

/// Assigns the places within one region.
struct Sharer<'a> {
    places: &'a Places,
    nodes: &'a [Node],
    defined_at: HashMap<Value, usize>,
    /// The results of the region are used one past its last node.
    last_use: HashMap<Value, usize>,
    used_whole: HashSet<Value>,
    /// The node that next writes over a tensor's memory.
    overwritten_at: HashMap<Value, usize>,
    /// Tensors whose memory is taken until they are defined.
    sealed: HashSet<Value>,
    /// The input that each updated array holds at first, and the last node after which a failed call must find it whole.
    occupants: HashMap<Value, (Value, Option<usize>)>,
}

impl<'a> Sharer<'a> {
    fn new(places: &'a Places, nodes: &'a [Node], results: &[Value]) -> Sharer<'a> {
        let mut defined_at = HashMap::new();
        let mut last_use = HashMap::new();
        for (position, node) in nodes.iter().enumerate() {
            defined_at.extend(node.outputs.iter().map(|output| (output.clone(), position)));
            last_use.extend(node.reads().into_iter().map(|read| (read, position)));
        }
        last_use.extend(results.iter().map(|result| (result.clone(), nodes.len())));
        let used_whole =
            nodes.iter().flat_map(whole_operands_within).chain(results.iter().cloned()).collect();
        Sharer {
            places,
            nodes,
            defined_at,
            last_use,
            used_whole,
            overwritten_at: HashMap::new(),
            sealed: HashSet::new(),
            occupants: HashMap::new(),
        }
    }

    /// Puts a tensor of this region in memory that stays its own until the node at `overwritten_at`.
    fn offer(&mut self, value: &Value, place: Place, overwritten_at: usize) -> bool {
        let is_known = place.strides.iter().chain([&place.offset]).all(|index| {
            index.is_known_at_entry()
                || Index::strides(value.shape()).contains(index) && *index != place.offset
        });
        let takes = is_known
            && self.defined_at.contains_key(value)
            && (place.strides == Index::strides(value.shape())
                || self.nodes[self.defined_at[value]].external_calls().is_empty())
            && !self.places.is_assigned(value)
            && value.elem() == place.array.elem()
            && self.is_vacant_for(value, &place);
        if takes {
            self.places.assign(value, place);
            self.overwritten_at.insert(value.clone(), overwritten_at);
        }
        takes
    }

    /// Whether the old state in an array, if there is one, is done with when a tensor is written there.
    fn is_vacant_for(&self, value: &Value, place: &Place) -> bool {
        let Some((old, whole_until)) = self.occupants.get(&place.array) else { return true };
        let written_at = self.defined_at[value];
        let read_until = self.last_use.get(old);
        let is_whole = *place == Place::dense(&place.array, 0.into(), value);
        Some(written_at) > *whole_until
            && read_until.is_none_or(|&read_until| {
                read_until < written_at
                    || read_until == written_at && is_whole && self.nodes[written_at].may_overwrite(old)
            })
    }

    fn assign(&mut self) {
        for (position, node) in self.nodes.iter().enumerate().rev() {
            // A node's outputs are settled before its operands, also those that nothing reads.
            let places: Vec<Place> = node.outputs.iter().map(|output| self.places.of(output)).collect();
            match &node.kind {
                NodeKind::If(_) => {
                    for arm in node.regions() {
                        self.assign_arm(node, arm);
                    }
                }
                NodeKind::Loop(repeat) => self.assign_loop(position, node, repeat),
                _ if node.outputs.len() != 1 || self.sealed.contains(&node.outputs[0]) => {}
                NodeKind::Compute(compute) => {
                    let at = places[0].position(&Var::indices(&compute.axes));
                    if !self.share_with_source(&node.outputs[0], &compute.axes, &at, &compute.results[0]) {
                        self.share_in_place(position, node);
                    }
                }
                NodeKind::Update(Update { base: None, writes }) => {
                    let written =
                        writes.iter().map(|write| Index::product(write.axes.iter().map(Var::extent)));
                    // Writes that cover the tensor and add up to its size cannot overlap.
                    if written.fold(Index::from(0), |sum, count| sum + count) == node.outputs[0].count() {
                        for write in writes.iter().filter(|write| write.guard.is(1.0)) {
                            let at = places[0].position(&write.subscripts);
                            self.share_with_source(&node.outputs[0], &write.axes, &at, &write.value);
                        }
                    }
                }
                NodeKind::Update(_) => self.share_in_place(position, node),
                NodeKind::Kernel(_) => {}
            }
        }
    }

    /// Places the source of a plain copy where the copy would put it.
    fn share_with_source(&mut self, output: &Value, axes: &[Var], at: &Index, value: &Expr) -> bool {
        let Some((source, from)) = value.as_load() else { return false };
        let overwritten_at = self.overwritten_at.get(output).copied().unwrap_or(usize::MAX);
        let covers_source = Index::product(axes.iter().map(Var::extent)) == source.count();
        if !covers_source || self.last_use[source] >= overwritten_at {
            return false;
        }
        let array = self.places.of(output).array;
        let offset = at - Index::flatten(from, source.shape());
        if offset.is_size() {
            return self.offer(source, Place::dense(&array, offset, source), overwritten_at);
        }
        let strides: Option<Vec<Index>> =
            axes.iter().map(|axis| at.stride(axis).filter(Index::is_size)).collect();
        let Some(strides) = strides else { return false };
        if from != Var::indices(axes) {
            return false;
        }
        let is_computed =
            self.defined_at.get(source).is_some_and(|&at| self.nodes[at].as_compute().is_some());
        let mut innermost = strides.iter().zip(source.shape()).filter(|(_, extent)| !extent.is(1));
        let has_long_runs = innermost
            .next_back()
            .is_some_and(|(stride, run)| stride.is(1) && run.range().max >= SHORTEST_RUN);
        let place = Place { array, offset: at - Index::offset(from, &strides), strides };
        let is_fixed = place.strides.iter().all(Index::is_known_at_entry);
        is_computed
            && has_long_runs
            && is_fixed
            && !self.used_whole.contains(source)
            && self.offer(source, place, overwritten_at)
    }

    fn share_in_place(&mut self, position: usize, node: &Node) {
        let output = &node.outputs[0];
        let place = self.places.of(&node.outputs[0]);
        // Joining a part of a larger array would keep all of that array alive for longer.
        if place != Place::dense(&place.array, 0.into(), output) || place.array.shape()[0] != capacity(output)
        {
            return;
        }
        for operand in node.reads() {
            if self.last_use[&operand] == position
                && node.may_overwrite(&operand)
                && self.offer(&operand, Place::dense(&place.array, 0.into(), &operand), position)
            {
                return;
            }
        }
    }

    fn assign_arm(&self, node: &Node, arm: &Region) {
        let mut inner = Sharer::new(self.places, &arm.nodes, &arm.results);
        for (result, output) in arm.results.iter().zip(&node.outputs) {
            if result.shape() == output.shape() && !self.sealed.contains(output) {
                inner.offer(result, self.places.of(output), usize::MAX);
            }
        }
        inner.assign();
    }

    /// The tensors by which a loop's body gets from a carried value to the next, if each can be written over the one
    /// before. An inner loop over the parts of a tensor is such a step, and must not copy all of it for each part.
    fn versions_in_place(&self, parameter: &Value, next: &Value) -> Option<Vec<Value>> {
        let mut versions = Vec::new();
        let mut version = next;
        while version != parameter {
            let position = *self.defined_at.get(version)?;
            let older = changed_in_place(&self.nodes[position], version)?;
            if self.last_use[older] != position
                || older.shape() != version.shape()
                || self.places.is_assigned(version)
            {
                return None;
            }
            versions.push(version.clone());
            version = older;
        }
        Some(versions)
    }

    fn assign_loop(&mut self, position: usize, node: &Node, repeat: &Loop) {
        let mut inner = Sharer::new(self.places, &repeat.body.nodes, &repeat.body.results);
        for (n, (parameter, initial)) in repeat.parameters.iter().zip(&repeat.initial).enumerate() {
            let place = self.places.of(&node.outputs[n]);
            let next = &repeat.body.results[n];
            self.places.assign(parameter, place.clone());
            let is_used_once = repeat.initial.iter().filter(|other| *other == initial).count() == 1
                && self.last_use[initial] == position
                && !inner.last_use.contains_key(initial);
            if is_used_once && initial.shape() == parameter.shape() {
                self.offer(initial, place.clone(), position);
            }
            if let Some(versions) = inner.versions_in_place(parameter, next) {
                for version in versions {
                    inner.offer(&version, place.clone(), inner.last_use[&version]);
                    inner.sealed.insert(version);
                }
                continue;
            }
            let Some(&defined_at) = inner.defined_at.get(next) else { continue };
            let producer = &repeat.body.nodes[defined_at];
            let is_free = match inner.last_use.get(parameter) {
                Some(&used_at) if used_at == defined_at => producer.may_overwrite(parameter),
                used_at => used_at.is_none_or(|&used_at| used_at < defined_at),
            };
            if is_free
                && producer.regions().is_empty()
                && next.shape() == parameter.shape()
                && inner.offer(next, place, usize::MAX)
            {
                inner.sealed.insert(next.clone());
            }
        }
        inner.assign();
    }
}

fn whole_operands_within(node: &Node) -> Vec<Value> {
    let inner = node.regions().into_iter().flat_map(|region| &region.nodes).flat_map(whole_operands_within);
    node.whole_operands().into_iter().chain(inner).collect()
}

/// The operand that a node turns into this output, if it reads that operand in no other way.
fn changed_in_place<'a>(node: &'a Node, output: &Value) -> Option<&'a Value> {
    match &node.kind {
        NodeKind::Update(Update { base: Some(base), .. }) if node.may_overwrite(base) => Some(base),
        NodeKind::Loop(repeat) => {
            let carried = node.outputs.iter().position(|other| other == output)?;
            let initial = repeat.initial.get(carried)?;
            let is_read_once = node.reads().iter().filter(|read| *read == initial).count() == 1;
            is_read_once.then_some(initial)
        }
        _ => None,
    }
}
