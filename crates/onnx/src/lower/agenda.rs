//! The order in which the rest of a graph is lowered once it is split into cases: what reads a value that differs
//! between them comes first, so that they can meet again early.

use crate::model::{Graph, Node};
use std::collections::{BTreeSet, HashMap};

pub(super) struct Agenda<'g> {
    nodes: &'g [Node],
    /// Positions of the nodes that are not lowered yet, as in the other fields.
    pending: BTreeSet<usize>,
    producers: HashMap<&'g String, usize>,
    /// A graph's output has a reader past the last node.
    readers: HashMap<&'g String, BTreeSet<usize>>,
    /// The values that each case has for itself, and that are still to be read.
    varying: BTreeSet<&'g String>,
    /// A reader of such a value, and above it what that waits for.
    wanted: Vec<usize>,
}

impl<'g> Agenda<'g> {
    /// `nodes` are the last ones of the graph.
    pub fn new(graph: &'g Graph, nodes: &'g [Node]) -> Agenda<'g> {
        let mut producers = HashMap::new();
        let mut readers = HashMap::<_, BTreeSet<usize>>::new();
        for (position, node) in nodes.iter().enumerate() {
            producers.extend(node.outputs.iter().map(|name| (name, position)));
            for name in node.reads() {
                _ = readers.entry(name).or_default().insert(position);
            }
        }
        for output in graph.outputs.iter() {
            _ = readers.entry(&output.name).or_default().insert(nodes.len());
        }
        let pending = (0..nodes.len()).collect();
        Agenda { nodes, pending, producers, readers, varying: BTreeSet::new(), wanted: Vec::new() }
    }

    /// The next node, and whether it reads a varying value.
    pub fn pop(&mut self) -> Option<(&'g Node, bool)> {
        let position = self.choose()?;
        let node = &self.nodes[position];
        let is_varying = node.reads().any(|name| self.varying.contains(name));
        self.pending.remove(&position);
        for name in node.reads() {
            let readers = self.readers.get_mut(name).expect("every read is listed");
            if readers.remove(&position) && readers.is_empty() {
                self.varying.remove(name);
            }
        }
        Some((node, is_varying))
    }

    fn choose(&mut self) -> Option<usize> {
        loop {
            let first_reader =
                || self.varying.iter().filter_map(|name| self.readers[name].first()).min().copied();
            let wanted = self.wanted.pop().or_else(|| first_reader().filter(|&at| at < self.nodes.len()));
            let Some(position) = wanted else { return self.pending.first().copied() };
            if !self.pending.contains(&position) {
                continue;
            }
            let producers = self.nodes[position].reads().filter_map(|name| self.producers.get(name));
            let missing: BTreeSet<usize> =
                producers.filter(|at| self.pending.contains(at)).copied().collect();
            if missing.is_empty() {
                return Some(position);
            }
            self.wanted.push(position);
            self.wanted.extend(missing.into_iter().rev());
        }
    }

    /// Notes that a node was lowered in each case.
    pub fn vary(&mut self, node: &'g Node) {
        self.varying.extend(node.outputs.iter().filter(|name| self.readers.contains_key(name)));
    }

    pub fn varying(&self) -> Vec<&'g String> {
        self.varying.iter().copied().collect()
    }

    /// Notes that the cases have met.
    pub fn join(&mut self) {
        self.varying.clear();
        self.wanted.clear();
    }
}
