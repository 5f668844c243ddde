//! Substitution in indices, expressions and nodes. What it rebuilds is simplified again.

use crate::*;
use std::collections::HashMap;
use std::rc::Rc;

type LoadRule<'a> = Box<dyn FnMut(&Value, &[Index]) -> Option<Expr> + 'a>;

/// Replacements are not themselves rewritten. Set those of variables and expressions before the first rewrite
/// that could meet them, because results are remembered.
#[derive(Default)]
pub struct Rewriter<'a> {
    vars: HashMap<Var, Index>,
    values: HashMap<Value, Value>,
    exprs: HashMap<Expr, Expr>,
    remembered: HashMap<Expr, Expr>,
    reductions: HashMap<Rc<Reduction>, Vec<Expr>>,
    load_rule: Option<LoadRule<'a>>,
}

impl<'a> Rewriter<'a> {
    /// Replaces each variable by its index.
    pub fn binding(vars: &[Var], indices: &[Index]) -> Rewriter<'a> {
        Rewriter { vars: vars.iter().cloned().zip(indices.iter().cloned()).collect(), ..Rewriter::default() }
    }

    /// Replaces each variable by 0.
    pub fn at_origin(vars: &[Var]) -> Rewriter<'a> {
        Rewriter::binding(vars, &vec![0.into(); vars.len()])
    }

    /// Offers each load to `rule`, after its tensor and subscripts are rewritten.
    pub fn on_load(mut self, rule: impl FnMut(&Value, &[Index]) -> Option<Expr> + 'a) -> Rewriter<'a> {
        self.load_rule = Some(Box::new(rule));
        self
    }

    pub fn set_var(&mut self, var: &Var, index: Index) {
        self.vars.insert(var.clone(), index);
    }

    pub fn set_local(&mut self, local: &Local, value: Expr) {
        self.set_expr(&local.get(), value);
    }

    pub fn set_expr(&mut self, from: &Expr, to: Expr) {
        self.exprs.insert(from.clone(), to);
    }

    pub fn set_value(&mut self, from: &Value, to: Value) {
        self.values.insert(from.clone(), to);
        // A kernel reads its own outputs, so a load of this one may have been met already.
        (self.remembered, self.reductions) = Default::default();
    }

    pub fn value(&self, value: &Value) -> Value {
        self.values.get(value).unwrap_or(value).clone()
    }

    pub fn index(&mut self, index: &Index) -> Index {
        let rewritten = index.map_atoms(|atom| match (atom, atom.operands()) {
            (Atom::Var(var), _) => self.vars.get(var).cloned(),
            (Atom::Read(expr, range), _) => {
                let new = self.expr(expr);
                (new != *expr)
                    .then(|| new.as_index().unwrap_or_else(|| Index::from_atom(Atom::Read(new, *range))))
            }
            (_, Some([a, b])) => {
                let new_a = self.index(a);
                let new_b = self.index(b);
                (new_a != *a || new_b != *b).then(|| atom.with_operands(new_a, new_b))
            }
            _ => None,
        });
        if rewritten == *index { rewritten } else { rewritten.recombined() }
    }

    pub fn indices(&mut self, indices: &[Index]) -> Vec<Index> {
        indices.iter().map(|index| self.index(index)).collect()
    }

    pub fn expr(&mut self, expr: &Expr) -> Expr {
        if let Some(known) = self.exprs.get(expr).or_else(|| self.remembered.get(expr)) {
            return known.clone();
        }
        let rewritten = match expr.kind() {
            ExprKind::Const(_) | ExprKind::Local(_) | ExprKind::HasByteDot => return expr.clone(),
            ExprKind::Index(index) => self.index(index).into(),
            ExprKind::NonNegative(index) => Expr::nonnegative(self.index(index)),
            ExprKind::Load(value, at) => {
                let value = self.value(value);
                let at = self.indices(at);
                self.load_rule.as_mut().and_then(|rule| rule(&value, &at)).unwrap_or_else(|| value.at(&at))
            }
            ExprKind::Unary(op, a) => self.expr(a).unary(*op),
            ExprKind::Binary(op, a, b) => self.expr(a).binary(*op, &self.expr(b)),
            ExprKind::Select(condition, then, otherwise) => {
                let condition = self.expr(condition);
                match condition.as_const() {
                    Some(known) => self.expr(if known.is_true() { then } else { otherwise }),
                    None => condition.select(self.expr(then), self.expr(otherwise)),
                }
            }
            ExprKind::Cast(a) => self.expr(a).cast(expr.elem()),
            ExprKind::Bitcast(a) => self.expr(a).bitcast(expr.elem()),
            ExprKind::Reduce(reduction, n) => self.reduction(reduction)[*n].clone(),
        };
        self.remembered.insert(expr.clone(), rewritten.clone());
        rewritten
    }

    fn reduction(&mut self, reduction: &Rc<Reduction>) -> Vec<Expr> {
        if let Some(known) = self.reductions.get(reduction) {
            return known.clone();
        }
        let axes = reduction.axes.iter().map(|axis| self.binder(axis)).collect();
        let accumulators = reduction.accumulators.iter().map(|accumulator| Accumulator {
            local: match self.exprs.get(&accumulator.local.get()).map(Expr::kind) {
                Some(ExprKind::Local(renamed)) => renamed.clone(),
                _ => accumulator.local.clone(),
            },
            initial: self.expr(&accumulator.initial),
            next: self.expr(&accumulator.next),
        });
        let results = Reduction { axes, accumulators: accumulators.collect() }.results();
        self.reductions.insert(reduction.clone(), results.clone());
        results
    }

    /// A variable carries its extent, so a new extent needs a new variable. One that is being renamed is
    /// renamed where it is bound too.
    fn binder(&mut self, var: &Var) -> Var {
        if let Some(renamed) = self.vars.get(var).and_then(Index::as_var) {
            return renamed.clone();
        }
        let extent = self.index(var.extent());
        if extent == *var.extent() {
            return var.clone();
        }
        let fresh = Var::new(extent);
        self.set_var(var, fresh.index());
        fresh
    }

    /// Rewrites what the node itself reads and evaluates, leaving out its regions.
    pub fn own_parts(&mut self, node: &mut Node) {
        match &mut node.kind {
            NodeKind::Compute(compute) => compute.results.iter_mut().for_each(|e| *e = self.expr(e)),
            NodeKind::Update(update) => {
                update.base = update.base.as_ref().map(|base| self.value(base));
                for write in &mut update.writes {
                    write.axes = write.axes.iter().map(|axis| self.binder(axis)).collect();
                    write.guard = self.expr(&write.guard);
                    write.subscripts = self.indices(&write.subscripts);
                    write.value = self.expr(&write.value);
                }
            }
            NodeKind::If(branch) => branch.condition = self.expr(&branch.condition),
            NodeKind::Loop(repeat) => repeat.initial.iter_mut().for_each(|value| *value = self.value(value)),
            NodeKind::Kernel(kernel) => self.block(&mut kernel.body),
        }
    }

    pub fn node(&mut self, node: &mut Node) {
        self.own_parts(node);
        for region in node.regions_mut() {
            self.region(region);
        }
    }

    pub fn region(&mut self, region: &mut Region) {
        for node in region.nodes.iter_mut() {
            self.node(node);
        }
        for value in region.results.iter_mut() {
            *value = self.value(value);
        }
    }

    fn block(&mut self, block: &mut [Stmt]) {
        for stmt in block {
            match stmt {
                Stmt::Let(_, value) | Stmt::Set(_, value) => *value = self.expr(value),
                Stmt::Store(_, at, value) => (*at, *value) = (self.indices(at), self.expr(value)),
                Stmt::For(var, body) => {
                    *var = self.binder(var);
                    self.block(body);
                }
                Stmt::While(condition, body) => {
                    *condition = self.expr(condition);
                    self.block(body);
                }
                Stmt::If(condition, then, otherwise) => {
                    *condition = self.expr(condition);
                    self.block(then);
                    self.block(otherwise);
                }
                Stmt::Define(_, size) => *size = self.index(size),
                Stmt::Break | Stmt::Fail(_) | Stmt::Tick(_) | Stmt::DecodeImage(_) | Stmt::External(_) => {}
            }
        }
    }
}

impl Compute {
    /// The value of one output at given subscripts.
    pub fn result_at(&self, output: usize, subscripts: &[Index]) -> Expr {
        Rewriter::binding(&self.axes, subscripts).expr(&self.results[output])
    }
}
