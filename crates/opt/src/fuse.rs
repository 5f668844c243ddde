//! Substitutes a Compute's definition for loads of its result, so that the result never reaches memory.
//!
//! Views fold into indexing this way, elementwise chains become one loop, and a bias, residual or activation
//! joins the reduction that feeds it. A producer that is no longer read is left for `remove_dead`.

use crate::uses::{Uses, has_load, is_reduction, nominal, point_count, reads_only_constants, reductions_in};
use kilnc_ir::{Atom, Expr, ExprKind, Index, Node, NodeKind, Program, Rewriter, Value, Var};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

/// Distinct operations in one fused body: past this, C compilers slow down and registers spill.
const LARGEST_BODY: usize = 96;
/// A tensor with two readers can be fused only once those have merged into one.
const ROUNDS: usize = 3;
/// Source nodes that one node remembers; a longer chain of views is not worth listing.
const MOST_ORIGINS: usize = 64;
/// The widest padding that a window handles by guards.
pub const WIDEST_GUARDED_PADDING: i64 = 3;

struct Producer {
    node: Node,
    /// The number of regions around the node.
    depth: usize,
    /// The number of producers before it.
    order: usize,
}

/// One load in a consumer.
struct Site<'a> {
    value: &'a Value,
    /// The producer's definition at the load's subscripts.
    body: Expr,
    /// The axes of the reductions around the load.
    reduced: Vec<Var>,
    /// How often each element of the producer is read.
    reads_per_element: f64,
    is_conditional: bool,
    is_in_same_region: bool,
}

struct Fuser {
    uses: Uses,
    producers: HashMap<Value, Rc<Producer>>,
    views_only: bool,
    changed: bool,
}

pub fn inline_views(program: &mut Program) {
    run(program, true);
}

pub fn fuse_producers(program: &mut Program) {
    for _ in 0..ROUNDS {
        if !run(program, false) {
            break;
        }
        crate::dead::remove_dead(program);
    }
}

/// Says whether anything was fused.
fn run(program: &mut Program, views_only: bool) -> bool {
    let mut fuser = Fuser { uses: Uses::of(program), producers: HashMap::new(), views_only, changed: false };
    fuser.region(&mut program.nodes, 0);
    fuser.changed
}

impl Fuser {
    fn region(&mut self, nodes: &mut [Node], depth: usize) {
        for node in nodes {
            self.fuse_into(node, depth);
            for region in node.regions_mut() {
                self.region(&mut region.nodes, depth + 1);
            }
            if node.as_compute().is_some()
                && let [output] = &node.outputs[..]
            {
                let producer = Producer { node: node.clone(), depth, order: self.producers.len() };
                self.producers.insert(output.clone(), Rc::new(producer));
            }
        }
    }

    fn fuse_into(&mut self, node: &mut Node, depth: usize) {
        let parts = Expr::all_in(node.own_exprs());
        let producer_of = |load: &Expr| Some((load.clone(), self.producers.get(load.as_load()?.0)?.clone()));
        let mut loads: Vec<(Expr, Rc<Producer>)> = parts.iter().filter_map(producer_of).collect();
        // Only one reduction can be fused, and the latest moves the least.
        loads.sort_by_key(|(_, producer)| std::cmp::Reverse(producer.order));
        let context = Context::of(node);
        let mut size = parts.len();
        let mut has_reduction = parts.iter().any(reduces_data);
        let mut chosen: HashSet<Value> = HashSet::new();
        let mut refused: HashSet<Value> = HashSet::new();
        for (load, producer) in &loads {
            let Some((value, at)) = load.as_load() else { continue };
            let Some(compute) = producer.node.as_compute() else { continue };
            let reduced = context.reduced.get(load).cloned().unwrap_or_default();
            let points = context.points * nominal(&point_count(&reduced));
            let site = Site {
                value,
                body: compute.result_at(0, at),
                reduced,
                reads_per_element: points / nominal(&value.count()).max(1.0),
                is_conditional: !context.unconditional.contains(load),
                is_in_same_region: producer.depth == depth,
            };
            let body = site.body.all();
            let is_fusable =
                node.as_compute().is_some() && !self.views_only && size + body.len() <= LARGEST_BODY;
            let accepts = if is_view(&site.body) {
                site.accepts_view(node)
            } else if body.iter().any(is_reduction) {
                is_fusable && !has_reduction && self.accepts_reduction(&site, at)
            } else {
                is_fusable && self.accepts_elementwise(&site)
            };
            if accepts {
                size += body.len() - 1;
                has_reduction |= body.iter().any(reduces_data);
                chosen.insert(value.clone());
            } else {
                refused.insert(value.clone());
            }
        }
        chosen.retain(|value| !refused.contains(value));
        if chosen.is_empty() {
            return;
        }
        let definition = |value: &Value, at: &[Index]| {
            Some(self.producers[chosen.get(value)?].node.as_compute()?.result_at(0, at))
        };
        Rewriter::default().on_load(definition).own_parts(node);
        for (_, producer) in loads.iter().filter(|(_, producer)| chosen.contains(&producer.node.outputs[0])) {
            let room = MOST_ORIGINS.saturating_sub(node.origins.len());
            node.add_origins(&producer.node.origins[..room.min(producer.node.origins.len())]);
        }
        self.changed = true;
    }

    fn accepts_reduction(&self, site: &Site, at: &[Index]) -> bool {
        let is_regular = |at: &Index| !at.reads_data() && divisions(at).iter().all(|x| x.as_var().is_some());
        self.uses.is_loaded_once(site.value)
            && site.is_in_same_region
            && site.reduced.is_empty()
            && !site.is_conditional
            && site.reads_per_element <= 1.0
            && at.iter().all(is_regular)
    }

    fn accepts_elementwise(&self, site: &Site) -> bool {
        let parts = site.body.all();
        let operations =
            parts.iter().filter(|part| part.as_load().is_none() && part.as_const().is_none()).count();
        let is_cheap =
            !parts.iter().any(|part| matches!(part.kind(), ExprKind::Unary(op, _) if op.is_costly()));
        if reads_only_constants(&site.body) {
            // What was not folded would grow, as dequantised weights do. It must not be unpacked into RAM.
            return is_cheap && operations <= 8;
        }
        if !site.is_in_same_region || !site.keeps_reduction_regular() {
            return false;
        }
        if narrow_padding(&site.body).is_some_and(|border| border.is(0.0)) {
            return self.uses.is_loaded_once(site.value);
        }
        // Fusing into a guarded or gathered load would turn vector code into lane-by-lane code.
        let is_simple_read = !site.is_conditional || (is_cheap && operations <= 2);
        self.uses.is_loaded_once(site.value) && site.reads_per_element <= 1.0 && is_simple_read
    }
}

impl Site<'_> {
    fn accepts_view(&self, consumer: &Node) -> bool {
        let subscripts = self.body.indices();
        let is_irregular = subscripts.iter().any(|at| at.atoms().any(|atom| atom.operands().is_some()));
        // An irregular view of a constant is better folded, unless that would make it grow.
        if let Some((source, _)) = self.body.as_load()
            && source.data().is_some()
            && is_irregular
        {
            return nominal(&self.value.count()) > 2.0 * nominal(&source.count());
        }
        let has_short_subscripts = subscripts.iter().all(|at| at.terms().len() <= 8);
        self.keeps_reduction_regular() && (has_short_subscripts || consumer.as_compute().is_none())
    }

    /// Whether a scheduler can still step through the reduction by strides, after splitting its axes.
    fn keeps_reduction_regular(&self) -> bool {
        let is_irregular = &mut |atom: &Atom| match atom {
            Atom::Div(dividend, _) | Atom::Mod(dividend, _) if is_split(dividend) => false,
            Atom::Var(_) | Atom::Symbol(_) => false,
            other => self.reduced.iter().any(|axis| Index::from_atom(other.clone()).uses(axis)),
        };
        self.body.all().iter().flat_map(Expr::indices).all(|index| !index.any_atom(is_irregular))
    }
}

/// Whether a dividend is one axis, or a quotient of one.
fn is_split(dividend: &Index) -> bool {
    match dividend.as_atom() {
        Some(Atom::Div(inner, _)) => is_split(inner),
        atom => matches!(atom, Some(Atom::Var(_))),
    }
}

/// The innermost dividends in an index.
fn divisions(index: &Index) -> Vec<Index> {
    let mut dividends = Vec::new();
    index.any_atom(&mut |atom| {
        if let Some([operand, _]) = atom.operands()
            && !matches!(operand.as_atom(), Some(Atom::Div(..)))
        {
            dividends.push(operand.clone());
        }
        false
    });
    dividends
}

/// A constant, or another tensor's element at subscripts that cost next to nothing.
fn is_view(body: &Expr) -> bool {
    let mut atoms = 0;
    let is_long = &mut |_: &Atom| {
        atoms += 1;
        atoms > 48
    };
    match body.kind() {
        ExprKind::Const(_) => true,
        ExprKind::Load(..) | ExprKind::Index(_) => {
            body.children().is_empty() && !body.indices().iter().any(|at| at.any_atom(is_long))
        }
        _ => false,
    }
}

/// The constant in the border, if the body is a view with a border that a window can handle by guards.
pub fn narrow_padding(body: &Expr) -> Option<&Expr> {
    let ExprKind::Select(guard, inner, border) = body.kind() else { return None };
    let is_narrow = |part: &Expr| match part.kind() {
        ExprKind::NonNegative(at) => at.range().min >= -WIDEST_GUARDED_PADDING,
        _ => false,
    };
    let is_padding = is_view(inner) && border.as_const().is_some() && guard.conjuncts().iter().all(is_narrow);
    is_padding.then_some(border)
}

fn reduces_data(part: &Expr) -> bool {
    is_reduction(part) && has_load(part)
}

/// Where in a node each load stands.
struct Context {
    /// How often the node evaluates its expressions.
    points: f64,
    /// The axes of the reductions around each part.
    reduced: HashMap<Expr, Vec<Var>>,
    /// The parts that no `select` guards.
    unconditional: HashSet<Expr>,
}

impl Context {
    fn of(node: &Node) -> Context {
        let mut reduced: HashMap<Expr, Vec<Var>> = HashMap::new();
        for reduction in node.own_exprs().iter().flat_map(reductions_in) {
            let steps = reduction.accumulators.iter().map(|accumulator| accumulator.next.clone());
            for part in Expr::all_in(steps) {
                reduced.entry(part).or_default().extend_from_slice(&reduction.axes);
            }
        }
        let mut unconditional = HashSet::new();
        let mut pending = node.own_exprs();
        while let Some(part) = pending.pop() {
            if !unconditional.insert(part.clone()) {
                continue;
            }
            match part.kind() {
                ExprKind::Select(condition, ..) => pending.push(condition.clone()),
                _ => pending.extend(part.children()),
            }
        }
        let points = match &node.kind {
            NodeKind::Compute(_) => nominal(&node.outputs[0].count()),
            _ => f64::MAX,
        };
        Context { points, reduced, unconditional }
    }
}
