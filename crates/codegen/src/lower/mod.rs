//! Turns IR expressions over flat arrays into loop IR, computing each shared part once.
//!
//! An expression that depends on a lane variable becomes a vector. What has no vector form is computed lane by
//! lane, so any expression can be vectorised.

pub mod long_sums;
mod statement;
mod vector;

pub use vector::{has_narrow_form, has_vector_form, is_vector_elem, routine};

use crate::Target;
use crate::lir::{Access, Loop, LoopKind, Op, OpKind, Reg, Stmt};
use kilnc_ir::{Atom, BinaryOp, Elem, Expr, ExprKind, Index, Local, Reduction, Rewriter, Scalar, Var};
use std::collections::{HashMap, HashSet};

/// Operations in one C expression before a part gets a name, to keep lines readable.
const LONGEST_EXPRESSION: usize = 7;

#[derive(Default)]
pub struct Emitter {
    width: usize,
    /// Whether every product that is added to something is fused with the addition.
    pub fuses_products: bool,
    /// Whether that holds for scalars too.
    fuses_scalars: bool,
    /// Arrays with room after each row, so that every access may be a whole vector.
    pub padded_arrays: HashSet<kilnc_ir::Value>,
    /// Where the hook may be called between tiles: the work of one point of the present nest.
    pub point_work: Option<u64>,
    /// The work of that nest's largest tile.
    pub largest_piece: u64,
    block: Vec<Stmt>,
    /// What is already in a register, by scope. The flag marks a broadcast of the expression.
    known: Vec<HashMap<(Expr, bool), Op>>,
    shared: HashSet<Expr>,
    lanes: HashSet<Var>,
    vector_locals: HashMap<Local, Var>,
    lane_of: HashMap<Expr, Option<Var>>,
    /// The lane variable, while a scalar loop runs over it.
    scalarised: Option<Var>,
}

impl Emitter {
    /// `width` is the number of lanes in a vector.
    pub fn new(width: usize) -> Emitter {
        Emitter { width, known: vec![HashMap::new()], ..Emitter::default() }
    }

    pub fn for_target(target: &Target) -> Emitter {
        Emitter { fuses_scalars: target.fuses_scalars, ..Emitter::new(target.lanes) }
    }

    pub fn finish(self) -> Vec<Stmt> {
        self.block
    }

    pub fn push(&mut self, stmt: Stmt) {
        self.block.push(stmt);
    }

    /// Marks the start of a tile of so many points, if the hook may be called there.
    pub fn begin_piece(&mut self, points: u64) {
        let Some(point_work) = self.point_work else { return };
        let work = points.saturating_mul(point_work);
        self.largest_piece = self.largest_piece.max(work);
        self.push(Stmt::Piece(work));
    }

    /// Collects statements into a block, whose registers are not known outside it.
    pub fn nested<T>(&mut self, emit: impl FnOnce(&mut Emitter) -> T) -> (Vec<Stmt>, T) {
        let outer = std::mem::take(&mut self.block);
        self.known.push(HashMap::new());
        let result = emit(self);
        self.known.pop();
        (std::mem::replace(&mut self.block, outer), result)
    }

    /// Emits statements whose registers are not to be reused afterwards.
    pub fn isolated(&mut self, emit: impl FnOnce(&mut Emitter)) {
        let (block, ()) = self.nested(emit);
        self.block.extend(block);
    }

    pub fn repeat(&mut self, var: &Var, body: impl FnOnce(&mut Emitter)) {
        if var.extent().is(1) {
            return self.isolated(body);
        } else if var.extent().range().max <= 0 {
            return;
        }
        let end = self.index(var.extent());
        let (body, ()) = self.nested(body);
        self.push(Stmt::repeat(var, end, body));
    }

    pub fn repeat_unrolled(&mut self, var: &Var, body: impl FnOnce(&mut Emitter)) {
        self.repeat(var, body);
        if let Some(Stmt::For(repeat)) = self.block.last_mut() {
            repeat.kind = LoopKind::Unrolled;
        }
    }

    /// Over one of equal parts of the variable's range. The values of `parts` together choose it.
    pub fn repeat_part(&mut self, var: &Var, parts: &[Var], body: impl FnOnce(&mut Emitter)) {
        if parts.is_empty() {
            return self.repeat(var, body);
        }
        let extents = Var::extents(parts);
        let part = Index::flatten(&Var::indices(parts), &extents);
        let count = Index::product(&extents);
        let [start, end] = [&part + 0, part + 1].map(|boundary| var.extent() * boundary / &count);
        let (body, ()) = self.nested(body);
        self.push(Stmt::For(Loop { var: var.clone(), start, end, kind: LoopKind::Plain, body }));
    }

    pub fn repeat_over(&mut self, axes: &[Var], body: &mut dyn FnMut(&mut Emitter)) {
        match axes.split_first() {
            Some((outer, inner)) => self.repeat(outer, |emitter| emitter.repeat_over(inner, body)),
            None => body(self),
        }
    }

    pub fn either(
        &mut self,
        condition: &Expr,
        then: impl FnOnce(&mut Emitter),
        otherwise: impl FnOnce(&mut Emitter),
    ) {
        match condition.as_const() {
            Some(known) if known.is_true() => self.isolated(then),
            Some(_) => self.isolated(otherwise),
            None => {
                let condition = self.value(condition);
                let then = self.nested(then).0;
                let otherwise = self.nested(otherwise).0;
                self.push(Stmt::If(condition, then, otherwise));
            }
        }
    }

    pub fn when(&mut self, condition: &Expr, then: impl FnOnce(&mut Emitter)) {
        self.either(condition, then, |_| {});
    }

    /// Announces expressions that are about to be emitted together, so that their common parts get registers.
    pub fn expect(&mut self, roots: impl IntoIterator<Item = Expr>) {
        let roots: Vec<Expr> = roots.into_iter().collect();
        let mut seen = HashSet::new();
        let uses = Expr::all_in(roots.clone()).into_iter().flat_map(|expr| expr.children()).chain(roots);
        self.shared.extend(uses.filter(|expr| !seen.insert(expr.clone())));
    }

    pub fn named(&mut self, op: Op) -> Op {
        if matches!(op.kind, OpKind::Reg(_) | OpKind::Const(_)) {
            return op;
        }
        let reg = Reg::new(op.elem, op.lanes);
        self.push(Stmt::Let(reg.clone(), op));
        reg.get()
    }

    fn recall(&self, expr: &Expr, broadcast: bool) -> Option<Op> {
        let key = (expr.clone(), broadcast);
        self.known.iter().rev().find_map(|scope| scope.get(&key)).cloned()
    }

    fn remember(&mut self, expr: &Expr, broadcast: bool, op: Op) -> Op {
        let op = self.named(op);
        if let Some(scope) = self.known.last_mut() {
            scope.insert((expr.clone(), broadcast), op.clone());
        }
        op
    }

    /// A vector if the expression varies by lane, else a scalar.
    pub fn value(&mut self, expr: &Expr) -> Op {
        if let Some(known) = self.recall(expr, false) {
            return self.in_present_lane(known);
        }
        let op = match self.lane_of(expr) {
            Some(lane) => self.varying(expr, &lane),
            None => self.uniform(expr),
        };
        // A cast stays in sight of a store, which narrows for free.
        let is_long = op.size() > LONGEST_EXPRESSION && !matches!(op.kind, OpKind::Cast(_));
        let is_worth_a_name = self.shared.contains(expr) || is_long;
        if is_worth_a_name && !matches!(op.kind, OpKind::Reg(_)) {
            self.remember(expr, false, op)
        } else {
            op
        }
    }

    /// A vector if `lanes` is more than one, even for a uniform expression.
    pub fn value_in(&mut self, expr: &Expr, lanes: usize) -> Op {
        if lanes == 1 || self.lane_of(expr).is_some() {
            return self.value(expr);
        }
        self.recall(expr, true).filter(|known| known.lanes == lanes).unwrap_or_else(|| {
            let is_load = expr.as_load().is_some() && self.recall(expr, false).is_none();
            let op = if is_load { self.uniform(expr) } else { self.value(expr) }.splat(lanes);
            if self.shared.contains(expr) && expr.as_const().is_none() {
                self.remember(expr, true, op)
            } else {
                op
            }
        })
    }

    fn in_present_lane(&self, op: Op) -> Op {
        match &self.scalarised {
            Some(lane) => op.lane(lane.index()),
            None => op,
        }
    }

    /// Moves what the index reads into registers.
    pub fn index(&mut self, index: &Index) -> Index {
        index.map_atoms(|atom| match (atom, atom.operands()) {
            (Atom::Read(expr, range), _) => {
                let op = self.value(expr);
                Some(match self.remember(expr, false, op).kind {
                    OpKind::Reg(local) => Index::from_atom(Atom::Read(local.get(), *range)),
                    OpKind::Const(value) => value.to_i64().into(),
                    _ => unreachable!("a named value is a register or a constant"),
                })
            }
            (_, Some([a, b])) if a.reads_data() || b.reads_data() => {
                let a = self.index(a);
                let b = self.index(b);
                Some(atom.with_operands(a, b))
            }
            _ => None,
        })
    }

    fn uniform(&mut self, expr: &Expr) -> Op {
        let kind = match expr.kind() {
            ExprKind::Const(value) => OpKind::Const(*value),
            ExprKind::Index(index) => OpKind::Index(self.index(index)),
            ExprKind::NonNegative(index) => OpKind::NonNegative(self.index(index)),
            ExprKind::HasByteDot => OpKind::HasByteDot,
            ExprKind::Local(local) => {
                let lanes = if self.vector_locals.contains_key(local) { self.width } else { 1 };
                return self.in_present_lane(Reg { local: local.clone(), lanes }.get());
            }
            ExprKind::Load(array, at) => OpKind::Load(Access::new(array, self.index(&at[0]), 1)),
            ExprKind::Binary(op, a, b) => match settled_comparison(*op, a, b) {
                Some(known) => OpKind::Const(known.into()),
                None => return self.arithmetic(expr, 1),
            },
            ExprKind::Unary(..) | ExprKind::Cast(_) | ExprKind::Bitcast(_) => {
                return self.arithmetic(expr, 1);
            }
            ExprKind::Select(condition, then, otherwise) => {
                return self.branching(condition, [then, otherwise], 1);
            }
            ExprKind::Reduce(reduction, n) => return self.reduction(reduction, *n, None),
        };
        Op::scalar(kind, expr.elem())
    }

    fn arithmetic(&mut self, expr: &Expr, lanes: usize) -> Op {
        let may_fuse = lanes > 1 || (self.fuses_scalars && expr.elem() == Elem::F32);
        let kind = match expr.kind() {
            ExprKind::Unary(op, a) if lanes > 1 && a.elem().is_int() => return self.integer_unary(*op, a),
            ExprKind::Unary(op, a) => OpKind::Unary(*op, self.value_in(a, lanes).into()),
            ExprKind::Binary(BinaryOp::Add, a, b) if self.fuses_products && may_fuse => {
                let is_product =
                    |part: &Expr| part.as_binary(BinaryOp::Mul).is_some() && !self.shared.contains(part);
                let (product, addend) = if is_product(a) { (a, b) } else { (b, a) };
                let is_fusable = is_product(product);
                let addend = self.value_in(addend, lanes);
                return match is_fusable {
                    true => self.accumulated(BinaryOp::Add, addend, product),
                    false => addend.binary(BinaryOp::Add, self.value_in(product, lanes)),
                };
            }
            ExprKind::Binary(op, a, b) => {
                OpKind::Binary(*op, [self.value_in(a, lanes), self.value_in(b, lanes)].into())
            }
            ExprKind::Cast(a) => OpKind::Cast(self.value_in(a, lanes).into()),
            ExprKind::Bitcast(a) => OpKind::Bitcast(self.value_in(a, lanes).into()),
            _ => unreachable!("the caller passes arithmetic only"),
        };
        Op { kind, elem: expr.elem(), lanes }
    }

    /// `so_far op term`, with a product fused into a sum.
    pub fn accumulated(&mut self, op: BinaryOp, so_far: Op, term: &Expr) -> Op {
        let lanes = so_far.lanes;
        let may_fuse = self.width > 1 || self.fuses_scalars;
        match term.as_binary(BinaryOp::Mul) {
            Some((a, b)) if op == BinaryOp::Add && term.elem() == Elem::F32 && may_fuse => {
                self.value_in(a, lanes).multiply_add(self.value_in(b, lanes), so_far)
            }
            _ => so_far.binary(op, self.value_in(term, lanes)),
        }
    }

    /// A select whose condition is the same in all lanes, and which evaluates one arm only.
    fn branching(&mut self, condition: &Expr, arms: [&Expr; 2], lanes: usize) -> Op {
        let condition = self.value(condition);
        // Shared parts are computed ahead where that is safe. Inside the arms each level would double them.
        let mut safe = HashMap::new();
        let mut pending = arms.map(Expr::clone).to_vec();
        let mut seen = HashSet::new();
        while let Some(part) = pending.pop() {
            if matches!(part.kind(), ExprKind::Reduce(..))
                || part.children().is_empty()
                || !seen.insert(part.clone())
            {
                continue;
            }
            if self.shared.contains(&part) && self.is_safe_ahead(&part, &mut safe) {
                self.value(&part);
            } else if part.indices().is_empty() {
                pending.extend(part.children());
            }
        }
        let arms = arms.map(|arm| self.nested(|emitter| emitter.value_in(arm, lanes)));
        self.joined(condition, arms)
    }

    /// The value of whichever block runs.
    fn joined(&mut self, condition: Op, [then, otherwise]: [(Vec<Stmt>, Op); 2]) -> Op {
        if then.0.is_empty() && otherwise.0.is_empty() {
            return condition.select(then.1, otherwise.1);
        }
        let result = Reg::new(then.1.elem, then.1.lanes);
        self.push(Stmt::Let(result.clone(), Op::constant(Scalar::zero(then.1.elem), then.1.lanes)));
        let [then, otherwise] = [then, otherwise].map(|(mut block, op)| {
            block.push(Stmt::Set(result.clone(), op));
            block
        });
        self.push(Stmt::If(condition, then, otherwise));
        result.get()
    }

    /// Whether the expression can be evaluated outside the guards that it stands in.
    fn is_safe_ahead(&self, expr: &Expr, verdicts: &mut HashMap<Expr, bool>) -> bool {
        if let Some(&verdict) = verdicts.get(expr) {
            return verdict;
        }
        let verdict = self.recall(expr, false).is_some()
            || match expr.kind() {
                ExprKind::Reduce(..) => false,
                ExprKind::Load(array, at) => !at[0].reads_data() && at[0].is_within(&array.shape()[0]),
                _ => expr.children().iter().all(|child| self.is_safe_ahead(child, verdicts)),
            };
        verdicts.insert(expr.clone(), verdict);
        verdict
    }

    fn reduction(&mut self, reduction: &Reduction, result: usize, lane: Option<&Var>) -> Op {
        let all = &reduction.accumulators;
        let regs: Vec<Reg> = all.iter().map(|a| self.declare(&a.initial, lane)).collect();
        let mut own = Rewriter::default();
        for (accumulator, reg) in all.iter().zip(&regs) {
            own.set_local(&accumulator.local, reg.local.get());
        }
        let next: Vec<Expr> = all.iter().map(|accumulator| own.expr(&accumulator.next)).collect();
        let is_box = reduction.axes.iter().skip(1).all(|axis| axis.extent().is_size());
        let in_chunks = |(op, term)| Some((term, long_sums::chunk_length(op, term, &reduction.axes, 1)?));
        match reduction.as_simple().and_then(in_chunks) {
            Some((term, length)) if is_box => {
                self.sum_in_chunks(&regs[0], &reduction.axes, term, length, lane)
            }
            _ => self.step_over(&reduction.axes, &regs, &next),
        }
        for (expr, reg) in reduction.clone().results().iter().zip(&regs) {
            self.remember(expr, false, reg.get());
        }
        regs[result].get()
    }

    /// Gives all the registers their next values at once, at each point.
    fn step_over(&mut self, axes: &[Var], regs: &[Reg], next: &[Expr]) {
        self.expect(next.to_vec());
        self.repeat_over(axes, &mut |emitter| {
            let mut values = Vec::new();
            for (next, reg) in next.iter().zip(regs) {
                let value = emitter.value_in(next, reg.lanes);
                values.push(if regs.len() == 1 { value } else { emitter.copied(value) });
            }
            for (reg, value) in regs.iter().zip(values) {
                emitter.push(Stmt::Set(reg.clone(), value));
            }
        });
    }

    fn sum_in_chunks(&mut self, total: &Reg, axes: &[Var], term: &Expr, length: i64, lane: Option<&Var>) {
        let Some(mut cut) = long_sums::cut(axes, 1, length) else {
            return self
                .repeat(&axes[0], |emitter| emitter.sum_in_chunks(total, &axes[1..], term, length, lane));
        };
        let term = cut.rewriter.expr(term);
        self.repeat(&cut.chunk, |emitter| {
            let part = emitter.declare(&Expr::zero(term.elem()), lane);
            let next = part.local.get() + &term;
            emitter.step_over(&[&[cut.step], &axes[1..]].concat(), std::slice::from_ref(&part), &[next]);
            emitter.push(Stmt::Set(total.clone(), total.get().binary(BinaryOp::Add, part.get())));
        });
    }

    fn copied(&mut self, op: Op) -> Op {
        let reg = Reg::new(op.elem, op.lanes);
        self.push(Stmt::Let(reg.clone(), op));
        reg.get()
    }

    /// A register that may change, with a value for each lane if a lane variable is given.
    pub fn declare(&mut self, initial: &Expr, lane: Option<&Var>) -> Reg {
        let reg = Reg::new(initial.elem(), lane.map_or(1, |_| self.width));
        let value = self.value_in(initial, reg.lanes);
        self.push(Stmt::Let(reg.clone(), value));
        self.vector_locals.extend(lane.map(|lane| (reg.local.clone(), lane.clone())));
        reg
    }
}

/// The outcome of an integer comparison that the types decide, which C compilers would warn about.
fn settled_comparison(op: BinaryOp, a: &Expr, b: &Expr) -> Option<bool> {
    let x = a.int_range()?;
    let y = b.int_range()?;
    match op {
        BinaryOp::Equal | BinaryOp::LessEqual if a == b => Some(true),
        BinaryOp::Equal if x.1 < y.0 || y.1 < x.0 => Some(false),
        BinaryOp::Less if a == b || x.0 >= y.1 => Some(false),
        BinaryOp::Less if x.1 < y.0 => Some(true),
        BinaryOp::LessEqual if x.1 <= y.0 => Some(true),
        BinaryOp::LessEqual if x.0 > y.1 => Some(false),
        _ => None,
    }
}
