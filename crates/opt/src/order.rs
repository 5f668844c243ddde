//! Orders the nodes of the outermost region so that few tensors are alive at once.

use crate::liveness::Liveness;
use kilnc_ir::{Node, Program, Value};
use std::collections::{BTreeSet, HashMap};

/// The greedy order weighs this many of the nodes that could run next.
const CANDIDATES: usize = 16;

/// Keeps the model's own order unless another has a lower peak.
pub fn order_for_low_peak(program: &mut Program) {
    let liveness = Liveness::of(program);
    let dependencies = Dependencies::of(&program.nodes);
    let mut least = liveness.peak_bytes(&program.nodes);
    let original = program.nodes.clone();
    let mut trial = program.clone();
    for order in [dependencies.on_demand(), dependencies.greedy(&original, &liveness)] {
        if order.is_sorted() {
            continue;
        }
        trial.nodes = order.iter().map(|&n| original[n].clone()).collect();
        let peak = Liveness::of(&trial).peak_bytes(&trial.nodes);
        if peak < least {
            least = peak;
            program.nodes = std::mem::take(&mut trial.nodes);
        }
    }
}

struct Dependencies {
    /// The nodes that must run before each.
    needs: Vec<Vec<usize>>,
    /// The distinct tensors that each reads, of those that nodes make.
    reads: Vec<Vec<Value>>,
}

impl Dependencies {
    fn of(nodes: &[Node]) -> Dependencies {
        let mut makers = HashMap::new();
        let mut dependencies = Dependencies { needs: Vec::new(), reads: Vec::new() };
        let mut barrier = None;
        for (position, node) in nodes.iter().enumerate() {
            let reads: BTreeSet<Value> =
                node.reads().into_iter().filter(|read| makers.contains_key(read)).collect();
            let mut needs: Vec<usize> = reads.iter().map(|read| makers[read]).chain(barrier).collect();
            // Later nodes rely on a check or a size, and random numbers on their order.
            if node.has_check() || node.is_random() || !node.defines.is_empty() {
                barrier = Some(position);
            }
            needs.sort_unstable();
            needs.dedup();
            makers.extend(node.outputs.iter().map(|output| (output.clone(), position)));
            dependencies.needs.push(needs);
            dependencies.reads.push(reads.into_iter().collect());
        }
        dependencies
    }

    fn users(&self) -> Vec<Vec<usize>> {
        let mut users = vec![Vec::new(); self.needs.len()];
        for (user, needs) in self.needs.iter().enumerate() {
            for &needed in needs.iter() {
                users[needed].push(user);
            }
        }
        users
    }

    /// An order that goes depth first from the results, so that one branch ends before the next begins.
    fn on_demand(&self) -> Vec<usize> {
        let users = self.users();
        let mut seen = vec![false; self.needs.len()];
        let mut order = Vec::new();
        for root in (0..users.len()).filter(|&node| users[node].is_empty()) {
            let mut path = vec![(root, self.needs[root].iter())];
            while let Some((node, rest)) = path.last_mut() {
                if let Some(&needed) = rest.find(|&&needed| !seen[needed]) {
                    seen[needed] = true;
                    path.push((needed, self.needs[needed].iter()));
                } else {
                    order.push(*node);
                    path.pop();
                }
            }
        }
        order
    }

    /// An order that always runs the node which adds the least memory, less what it frees.
    fn greedy(&self, nodes: &[Node], liveness: &Liveness) -> Vec<usize> {
        let users = self.users();
        let mut order = Vec::new();
        let mut waiting: Vec<usize> = self.needs.iter().map(Vec::len).collect();
        let mut unread: HashMap<&Value, usize> = HashMap::new();
        for read in self.reads.iter().flatten() {
            *unread.entry(read).or_default() += 1;
        }
        let added: Vec<u64> =
            nodes.iter().map(|node| node.outputs.iter().map(|o| liveness.bytes(o)).sum()).collect();
        let mut ready: BTreeSet<usize> = (0..nodes.len()).filter(|&node| waiting[node] == 0).collect();
        loop {
            let growth = |&node: &usize| {
                let freed =
                    self.reads[node].iter().filter(|read| unread[read] == 1).map(|read| liveness.bytes(read));
                added[node] as i64 - freed.sum::<u64>() as i64
            };
            let Some(node) = ready.iter().copied().take(CANDIDATES).min_by_key(growth) else { return order };
            ready.remove(&node);
            order.push(node);
            for read in self.reads[node].iter() {
                *unread.entry(read).or_default() -= 1;
            }
            for &user in &users[node] {
                waiting[user] -= 1;
                if waiting[user] == 0 {
                    ready.insert(user);
                }
            }
        }
    }
}
