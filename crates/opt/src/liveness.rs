//! Which tensors of the outermost region are alive at each node: an estimate of memory before any is planned.

use crate::uses::nominal;
use kilnc_ir::{Node, Program, Value};
use std::collections::{HashMap, HashSet};

pub struct Liveness {
    /// The number of nodes before each tensor exists.
    born: HashMap<Value, usize>,
    /// The position of the last node that reads each tensor. An output is read one past the last node.
    last_use: HashMap<Value, usize>,
    /// Tensors in the caller's memory.
    uncounted: HashSet<Value>,
    nodes: usize,
}

/// The size of a tensor at its bounds, or at a typical size where it has none.
pub fn bytes(value: &Value) -> u64 {
    let count = value.count().capacity();
    let is_bounded = !count.symbols().iter().any(kilnc_ir::Symbol::is_unbounded);
    let count = if is_bounded { count.range().max as f64 } else { nominal(&count) };
    (count * value.elem().bytes() as f64).min((1u64 << 40) as f64) as u64
}

impl Liveness {
    pub fn of(program: &Program) -> Liveness {
        let inputs = program.input_values();
        let outputs = program.output_values();
        let nodes = program.nodes.len();
        let mut born: HashMap<Value, usize> = inputs.iter().map(|input| (input.clone(), 0)).collect();
        let mut last_use = HashMap::new();
        for (position, node) in program.nodes.iter().enumerate() {
            born.extend(node.outputs.iter().map(|output| (output.clone(), position + 1)));
            last_use.extend(node.reads().into_iter().map(|read| (read, position)));
        }
        last_use.extend(outputs.iter().map(|output| (output.clone(), nodes)));
        Liveness { born, last_use, uncounted: inputs.into_iter().chain(outputs).collect(), nodes }
    }

    pub fn counting_interface(mut self, counts: bool) -> Liveness {
        if counts {
            self.uncounted.clear();
        }
        self
    }

    pub fn last_use(&self, value: &Value) -> usize {
        self.last_use.get(value).copied().unwrap_or(0)
    }

    /// The memory that a tensor takes in the arena.
    pub fn bytes(&self, value: &Value) -> u64 {
        if self.born.contains_key(value) && !self.uncounted.contains(value) { bytes(value) } else { 0 }
    }

    /// What is alive when each node starts.
    pub fn bytes_before_each(&self) -> Vec<u64> {
        let mut changes = vec![0i64; self.nodes + 2];
        for (value, &born) in &self.born {
            changes[born] += self.bytes(value) as i64;
            let freed = self.last_use.get(value).map_or(born, |last| last + 1);
            changes[freed] -= self.bytes(value) as i64;
        }
        let running = |alive: &mut i64, change: &i64| {
            *alive += change;
            Some(*alive as u64)
        };
        changes.iter().scan(0, running).collect()
    }

    /// What a node's outputs add while it runs: nothing, where one takes the place of an operand.
    pub fn added_by(&self, position: usize, node: &Node) -> u64 {
        let is_spare = |operand: &Value| {
            let is_computed = self.born.get(operand).is_some_and(|&born| born > 0);
            is_computed
                && self.last_use(operand) == position
                && self.bytes(operand) > 0
                && node.may_overwrite(operand)
        };
        if node.reads().iter().any(is_spare) {
            0
        } else {
            node.outputs.iter().map(|output| self.bytes(output)).sum()
        }
    }

    pub fn peak_bytes(&self, nodes: &[Node]) -> u64 {
        let before = self.bytes_before_each();
        nodes.iter().enumerate().map(|(n, node)| before[n] + self.added_by(n, node)).max().unwrap_or(0)
    }
}
