//! What the self-test expects of each kernel: a digest of all that it stores in one call of the model.
//!
//! The C that takes the same digests is in `self_test_exact.c` and `self_test_rounded.c`.

use super::self_test::{GoldenCall, HASH_FACTOR, HASH_START};
use crate::MemoryPlan;
use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Node, NodeKind, State, Tensor, UnaryOp, Value};
use std::collections::HashSet;

/// Each call takes 12 bytes of flash for each kernel.
const MOST_CALLS: usize = 4;
/// With test data nothing else interprets the model, and this would take minutes.
const MOST_MACS: u64 = 1 << 30;
/// Larger magnitudes are masks or infinities. They are counted, and not added.
pub const LARGEST_ADDED: f32 = 1e30;
/// The error allowed in a sum of floats, as a share of their Euclidean norm, and the same beside 16-bit floats.
const FLOAT_SHARE: f64 = 1e-3;
const HALF_SHARE: f64 = 3e-2;

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// A hash of integers that nothing before them can have rounded another way.
    Exact,
    /// A sum with pseudo-random signs, in which errors of rounding mostly cancel.
    Rounded,
}

#[derive(Clone)]
pub struct Digest {
    /// It is `HASH_START` for a kernel that has stored nothing.
    pub hash: u32,
    pub sum: f64,
    squares_of_floats: f64,
    rounded_integers: f64,
}

pub struct Digests {
    /// For each result of each kernel, unless it is left out.
    pub methods: Vec<Vec<Option<Method>>>,
    /// For each of the first calls, one for each kernel. Empty if the interpreter cannot run the model.
    pub calls: Vec<Vec<Digest>>,
    float_share: f64,
}

impl Digests {
    pub fn new(plan: &MemoryPlan, golden: &[GoldenCall], macs: Option<u64>) -> Digests {
        let nodes = leaves(&plan.program.nodes);
        let is_half = |part: Expr| matches!(part.elem(), Elem::F16 | Elem::BF16);
        let has_halves = nodes.iter().flat_map(|node| parts(node)).any(is_half);
        let float_share = if has_halves { HALF_SHARE } else { FLOAT_SHARE };
        let mut digests = Digests { methods: methods(plan, &nodes), calls: Vec::new(), float_share };
        let calls_other_c = nodes.iter().any(|node| !node.external_calls().is_empty());
        if calls_other_c || macs.is_some_and(|macs| macs > MOST_MACS) {
            return digests;
        }
        let mut state = Vec::from_iter(plan.program.states.iter().map(State::initial_tensor));
        for call in golden.iter().take(MOST_CALLS) {
            let empty = Digest { hash: HASH_START, sum: 0.0, squares_of_floats: 0.0, rounded_integers: 0.0 };
            let mut of_kernels = vec![empty; digests.methods.len()];
            let inputs = [&call.inputs[..], &state].concat();
            let outcome = plan.interpret_kernels(&call.dims, &inputs, &mut |kernel, position, tensor| {
                if let Some(method) = digests.methods[kernel][position] {
                    of_kernels[kernel].take(tensor, method);
                }
            });
            let Ok(mut outputs) = outcome else { break };
            state = outputs.split_off(outputs.len() - state.len());
            digests.calls.push(of_kernels);
        }
        digests
    }

    /// How far the sum may be off. An integer may have been rounded the other way.
    pub fn allowed(&self, digest: &Digest) -> f64 {
        self.float_share * digest.squares_of_floats.sqrt() + digest.rounded_integers.sqrt()
    }
}

impl Digest {
    fn take(&mut self, tensor: &Tensor, method: Method) {
        for element in tensor.iter() {
            if method == Method::Exact {
                self.hash = (self.hash ^ element.to_int() as u32).wrapping_mul(HASH_FACTOR);
                continue;
            }
            let value = element.to_f64() as f32;
            let is_added = value.abs() <= LARGEST_ADDED;
            self.hash = self.hash.wrapping_mul(HASH_FACTOR).wrapping_add(if is_added { 2 } else { 4 });
            if !is_added {
                continue;
            }
            let value = f64::from(value);
            self.sum += if self.hash >> 31 == 0 { value } else { -value };
            // Integers are added as floats, so that rounding counts for them too.
            self.squares_of_floats += value * value;
            if !tensor.elem().is_float() {
                self.rounded_integers += 1.0;
            }
        }
    }
}

fn methods(plan: &MemoryPlan, nodes: &[&Node]) -> Vec<Vec<Option<Method>>> {
    let before_rounding = nodes.iter().take_while(|node| !parts(node).iter().any(may_round_otherwise));
    let exact = HashSet::<&Value>::from_iter(before_rounding.flat_map(|node| &node.outputs));
    // A node that writes a part of a tensor may leave the rest unset, as in a ring of rows.
    let writes_part = |node: &&&Node| matches!(&node.kind, NodeKind::Update(update) if update.base.is_some());
    let partial =
        HashSet::<&Value>::from_iter(nodes.iter().filter(writes_part).flat_map(|node| &node.outputs));
    let mut all = Vec::new();
    for kernel in &plan.module.kernels {
        let mut own = Vec::new();
        for (value, place) in &kernel.results {
            // A reset leaves the positions of a growing state as they are.
            let may_be_unset = plan.program.has_growing_state() && plan.module.states.contains(&place.array);
            own.push(if may_be_unset || partial.contains(value) || value.elem().is_storage() {
                None
            } else if exact.contains(value) && !value.elem().is_float() {
                Some(Method::Exact)
            } else {
                Some(Method::Rounded)
            });
        }
        all.push(own);
    }
    all
}

/// The nodes without regions, in the order of their kernels.
fn leaves(nodes: &[Node]) -> Vec<&Node> {
    let mut all = Vec::new();
    for node in nodes {
        match &node.regions()[..] {
            [] => all.push(node),
            regions => all.extend(regions.iter().flat_map(|region| leaves(&region.nodes))),
        }
    }
    all
}

fn parts(node: &Node) -> Vec<Expr> {
    node.own_exprs().iter().flat_map(Expr::all).collect()
}

/// Whether the C may order it otherwise, fuse it, or take it from a library.
fn may_round_otherwise(part: &Expr) -> bool {
    use UnaryOp::*;
    let is_product = |operand: &Expr| operand.as_binary(BinaryOp::Mul).is_some();
    let adds_product = |op| part.as_binary(op).is_some_and(|(a, b)| is_product(a) || is_product(b));
    if !part.elem().is_float() {
        return false;
    }
    match part.kind() {
        ExprKind::Reduce(..) => true,
        ExprKind::Unary(op, _) => !matches!(op, Neg | Abs | Floor | Ceil | Trunc | RoundEven | RoundAway),
        _ => {
            adds_product(BinaryOp::Add)
                || adds_product(BinaryOp::Sub)
                || part.as_binary(BinaryOp::Pow).is_some()
        }
    }
}
