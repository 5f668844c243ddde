//! How tensors are used, and the shapes of expression that several passes ask about.

use kilnc_ir::{Atom, Expr, ExprKind, Index, Node, Program, Reduction, Rewriter, Value, Var};
use std::collections::{HashMap, HashSet};

pub struct Uses {
    /// How many distinct loads read each tensor, over all the nodes.
    loads: HashMap<Value, usize>,
    /// Tensors that are an output, a region's result, or otherwise needed in memory as they are.
    whole: HashSet<Value>,
    splits: HashMap<Value, Vec<SplitAxis>>,
}

/// Two axes of a tensor that a reader takes as one, by the quotient and the remainder of one subscript.
#[derive(PartialEq)]
pub struct SplitAxis {
    pub quotient: usize,
    pub remainder: usize,
}

impl Uses {
    pub fn of(program: &Program) -> Uses {
        let mut uses = Uses {
            loads: HashMap::new(),
            splits: HashMap::new(),
            whole: program.output_values().into_iter().collect(),
        };
        uses.add(&program.nodes);
        uses
    }

    fn add(&mut self, nodes: &[Node]) {
        for node in nodes {
            for expr in Expr::all_in(node.own_exprs()) {
                if let Some((value, at)) = expr.as_load() {
                    *self.loads.entry(value.clone()).or_default() += 1;
                    self.note_splits(value, at);
                }
            }
            self.whole.extend(node.whole_operands());
            for region in node.regions().iter() {
                self.add(&region.nodes);
            }
        }
    }

    fn note_splits(&mut self, value: &Value, at: &[Index]) {
        for (remainder, subscript) in at.iter().enumerate() {
            let Some(Atom::Mod(dividend, divisor)) = subscript.as_atom() else { continue };
            let is_quotient = |other: &Index| (other - dividend / divisor).as_const().is_some();
            let Some(quotient) = at.iter().position(is_quotient) else { continue };
            let splits = self.splits.entry(value.clone()).or_default();
            let split = SplitAxis { quotient, remainder };
            if !splits.contains(&split) {
                splits.push(split);
            }
        }
    }

    pub fn split_axes(&self, value: &Value) -> &[SplitAxis] {
        self.splits.get(value).map_or(&[], Vec::as_slice)
    }

    pub fn is_whole(&self, value: &Value) -> bool {
        self.whole.contains(value)
    }

    pub fn is_loaded_once(&self, value: &Value) -> bool {
        !self.is_whole(value) && self.loads.get(value) == Some(&1)
    }
}

/// A typical value of a size, for cost estimates.
pub fn nominal(size: &Index) -> f64 {
    size.nominal() as f64
}

pub fn reductions_in(expr: &Expr) -> Vec<Reduction> {
    let reduction = |part: Expr| match part.kind() {
        ExprKind::Reduce(reduction, _) => Some(Reduction::clone(reduction)),
        _ => None,
    };
    expr.all().into_iter().filter_map(reduction).collect()
}

/// Whether the expression itself is a reduction, whatever its parts are.
pub fn is_reduction(expr: &Expr) -> bool {
    matches!(expr.kind(), ExprKind::Reduce(..))
}

pub fn has_reduction(expr: &Expr) -> bool {
    expr.all().iter().any(is_reduction)
}

pub fn has_load(expr: &Expr) -> bool {
    expr.all().iter().any(|part| part.as_load().is_some())
}

/// The number of points in the domain of some axes.
pub fn point_count(axes: &[Var]) -> Index {
    Index::product(axes.iter().map(Var::extent))
}

/// The expression with `by` wherever `part` stood.
pub fn replaced(expr: &Expr, part: &Expr, by: &Expr) -> Expr {
    let mut rewriter = Rewriter::default();
    rewriter.set_expr(part, by.clone());
    rewriter.expr(expr)
}

/// Whether the expression reads constants, and nothing else that varies but its iteration variables.
pub fn reads_only_constants(expr: &Expr) -> bool {
    let parts = expr.all();
    let is_constant = |part: &Expr| match part.kind() {
        ExprKind::Load(value, _) => value.data().is_some(),
        kind => !matches!(kind, ExprKind::Local(_) | ExprKind::Reduce(..)),
    };
    // A loop's counter or an open size in a subscript chooses among the constants at run time.
    parts.iter().all(|part| is_constant(part) && part.own_symbols().is_empty())
}

/// Lets a pass replace each node of every region by any number of nodes, inner regions first.
pub fn replace_nodes(nodes: &mut Vec<Node>, replace: &mut impl FnMut(Node) -> Vec<Node>) {
    for mut node in std::mem::take(nodes) {
        for region in node.regions_mut() {
            replace_nodes(&mut region.nodes, replace);
        }
        nodes.extend(replace(node));
    }
}

/// Whether no `select` stands between an expression and a part of it.
pub fn is_always_evaluated(whole: &Expr, part: &Expr) -> bool {
    let guards = |expr: &Expr| match expr.kind() {
        ExprKind::Select(condition, ..) => expr.contains(part) && !condition.contains(part),
        _ => false,
    };
    !whole.all().iter().any(guards)
}

/// Calls `visit` on each node of every region, inner regions first.
pub fn visit_nodes(nodes: &[Node], visit: &mut impl FnMut(&Node)) {
    for node in nodes {
        for region in node.regions() {
            visit_nodes(&region.nodes, visit);
        }
        visit(node);
    }
}

/// The bytes of the constants that a node reads.
pub fn weight_bytes(node: &Node) -> usize {
    node.reads().iter().filter_map(Value::data).map(|data| data.bytes().len()).sum()
}

/// A typical number of elements for one item of a batch. A leading axis of open extent is taken to be the batch,
/// which most callers leave at 1.
pub fn nominal_per_item(shape: &[Index]) -> f64 {
    let has_open_batch = shape.first().is_some_and(|batch| batch.as_const().is_none());
    shape.iter().skip(usize::from(has_open_batch)).map(nominal).product()
}
