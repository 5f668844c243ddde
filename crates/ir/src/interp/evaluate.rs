//! Runs the statements and expressions of one node, by first turning them into closures over numbered slots.

use super::{Machine, RunError};
use crate::tensor::read_element;
use crate::*;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

type Code<T> = Rc<dyn Fn(&mut Frame) -> T>;

/// The most bytes that the interpreter allocates for one tensor.
const TENSOR_BYTES_LIMIT: usize = 1 << 33;

#[derive(Default)]
struct Frame {
    vars: Vec<i64>,
    locals: Vec<Scalar>,
    written: Vec<Vec<u8>>,
    sizes: Vec<(Symbol, i64)>,
    ticks: u64,
    /// Values of shared expressions, each with the moment it is valid for.
    remembered: Vec<(u64, Scalar)>,
    /// Names the present state of all variables.
    moment: u64,
    moments_used: u64,
    error: Option<RunError>,
}

impl Frame {
    fn state_changed(&mut self) {
        self.moments_used += 1;
        self.moment = self.moments_used;
    }

    fn stop(&mut self, error: RunError) {
        self.error.get_or_insert(error);
    }
}

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
}

pub(super) struct Effects {
    pub written: Vec<Tensor>,
    pub sizes: Vec<(Symbol, i64)>,
    pub ticks: u64,
}

pub(super) struct Evaluator<'a> {
    machine: &'a Machine,
    writable: Vec<Value>,
    frame: Frame,
    vars: HashMap<Var, usize>,
    locals: HashMap<Local, usize>,
    shared: HashSet<Expr>,
    compiled: HashMap<Expr, Code<Scalar>>,
}

impl<'a> Evaluator<'a> {
    pub fn new(machine: &'a Machine, node: &Node, writable: &[Value]) -> Result<Evaluator<'a>, RunError> {
        let mut frame = Frame { ticks: machine.ticks, ..Frame::default() };
        for value in writable {
            let bytes = machine.shape(value)?.iter().fold(value.elem().bytes(), |n, &e| n.saturating_mul(e));
            if bytes > TENSOR_BYTES_LIMIT {
                return Err(RunError::Invalid(format!(
                    "a tensor of {bytes} bytes is too large to interpret"
                )));
            }
            frame.written.push(vec![0; bytes]);
        }
        frame.state_changed();
        let mut seen = HashSet::new();
        let uses = Expr::all_in(node.own_exprs()).into_iter().flat_map(|expr| expr.children());
        let shared = uses.filter(|expr| !seen.insert(expr.clone())).collect();
        let (vars, locals, compiled) = Default::default();
        Ok(Evaluator { machine, writable: writable.to_vec(), frame, vars, locals, shared, compiled })
    }

    pub fn scalar(&mut self, expr: &Expr) -> Result<Scalar, RunError> {
        let value = self.expr(expr)?(&mut self.frame);
        self.frame.error.take().map_or(Ok(value), Err)
    }

    pub fn run(&mut self, block: &[Stmt]) -> Result<Effects, RunError> {
        self.block(block)?(&mut self.frame);
        let frame = std::mem::take(&mut self.frame);
        frame.error.map_or(Ok(()), Err)?;
        let mut written = Vec::new();
        for (value, bytes) in self.writable.iter().zip(frame.written) {
            written.extend(Tensor::from_bytes(value.elem(), self.machine.shape(value)?, bytes));
        }
        Ok(Effects { written, sizes: frame.sizes, ticks: frame.ticks })
    }

    fn var(&mut self, var: &Var) -> usize {
        *self.vars.entry(var.clone()).or_insert_with(|| {
            self.frame.vars.push(0);
            self.frame.vars.len() - 1
        })
    }

    fn local(&mut self, local: &Local) -> usize {
        *self.locals.entry(local.clone()).or_insert_with(|| {
            self.frame.locals.push(Scalar::zero(local.elem()));
            self.frame.locals.len() - 1
        })
    }

    fn block(&mut self, block: &[Stmt]) -> Result<Code<Flow>, RunError> {
        let statements = block.iter().map(|stmt| self.statement(stmt)).collect::<Result<Vec<_>, _>>()?;
        Ok(Rc::new(move |frame| {
            for statement in &statements {
                let flow = statement(frame);
                frame.state_changed();
                if flow == Flow::Break || frame.error.is_some() {
                    return Flow::Break;
                }
            }
            Flow::Next
        }))
    }

    fn statement(&mut self, stmt: &Stmt) -> Result<Code<Flow>, RunError> {
        fn step(action: impl Fn(&mut Frame) + 'static) -> Code<Flow> {
            Rc::new(move |frame| {
                action(frame);
                Flow::Next
            })
        }
        Ok(match stmt {
            Stmt::Let(local, value) | Stmt::Set(local, value) => {
                let slot = self.local(local);
                let value = self.expr(value)?;
                step(move |frame| frame.locals[slot] = value(frame))
            }
            Stmt::Store(target, at, value) => {
                let slot = self.writable.iter().position(|writable| writable == target);
                let slot =
                    slot.ok_or_else(|| RunError::Invalid("a store into another node's tensor".into()))?;
                let position = self.position(target, at)?;
                let value = self.expr(value)?;
                let size = target.elem().bytes();
                step(move |frame| {
                    if let (bits, Some(position)) = (value(frame).bits().to_le_bytes(), position(frame)) {
                        frame.written[slot][position * size..][..size].copy_from_slice(&bits[..size]);
                    }
                })
            }
            Stmt::For(var, body) => {
                let slot = self.var(var);
                let extent = self.index(var.extent())?;
                let body = self.block(body)?;
                step(move |frame| {
                    for value in 0..extent(frame) {
                        frame.vars[slot] = value;
                        frame.state_changed();
                        if body(frame) == Flow::Break {
                            break;
                        }
                    }
                })
            }
            Stmt::While(condition, body) => {
                let condition = self.expr(condition)?;
                let body = self.block(body)?;
                step(move |frame| while condition(frame).is_true() && body(frame) == Flow::Next {})
            }
            Stmt::If(condition, then, otherwise) => {
                let condition = self.expr(condition)?;
                let then = self.block(then)?;
                let otherwise = self.block(otherwise)?;
                Rc::new(move |frame| if condition(frame).is_true() { then(frame) } else { otherwise(frame) })
            }
            Stmt::Break => Rc::new(|_| Flow::Break),
            &Stmt::Fail(status) => step(move |frame| frame.stop(status.into())),
            Stmt::Define(symbol, size) => {
                let symbol = symbol.clone();
                let size = self.index(size)?;
                step(move |frame| {
                    let size = size(frame);
                    frame.sizes.push((symbol.clone(), size));
                })
            }
            Stmt::External(call) => {
                return Err(RunError::Invalid(format!("the interpreter cannot call {}", call.function)));
            }
            Stmt::DecodeImage(_) => {
                return Err(RunError::Invalid("the interpreter cannot decode images; give test data".into()));
            }
            Stmt::Tick(local) => {
                let slot = self.local(local);
                step(move |frame| {
                    frame.locals[slot] = frame.ticks.into();
                    frame.ticks += 1;
                })
            }
        })
    }

    fn index(&mut self, index: &Index) -> Result<Code<i64>, RunError> {
        let mut linear = Vec::new();
        let mut products = Vec::new();
        for term in index.terms() {
            match &term.factors[..] {
                [Atom::Var(var)] => linear.push((self.var(var), term.coefficient)),
                atoms => {
                    let factors = atoms.iter().map(|atom| self.atom(atom)).collect::<Result<Vec<_>, _>>()?;
                    products.push((factors, term.coefficient));
                }
            }
        }
        let constant = index.constant_term();
        Ok(Rc::new(move |frame| {
            let mut sum = constant;
            for &(slot, coefficient) in &linear {
                sum = sum.wrapping_add(frame.vars[slot].wrapping_mul(coefficient));
            }
            for (factors, coefficient) in &products {
                let product = factors.iter().try_fold(*coefficient, |p, factor| p.checked_mul(factor(frame)));
                sum = product.and_then(|product| sum.checked_add(product)).unwrap_or_else(|| {
                    frame.stop(RunError::Invalid("index arithmetic overflows".into()));
                    0
                });
            }
            sum
        }))
    }

    fn atom(&mut self, atom: &Atom) -> Result<Code<i64>, RunError> {
        Ok(match atom {
            Atom::Symbol(symbol) => {
                let value = self.machine.size(&symbol.index())?;
                Rc::new(move |_| value)
            }
            Atom::Var(var) => {
                let slot = self.var(var);
                Rc::new(move |frame| frame.vars[slot])
            }
            Atom::Read(expr, _) => {
                let value = self.expr(expr)?;
                Rc::new(move |frame| value(frame).to_i64())
            }
            Atom::Div(a, b) | Atom::Mod(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                let operation = atom.operation();
                let a = self.index(a)?;
                let b = self.index(b)?;
                Rc::new(move |frame| operation(a(frame), b(frame)))
            }
        })
    }

    /// The row-major position of an element; out of bounds, it stops the run.
    fn position(&mut self, value: &Value, at: &[Index]) -> Result<Code<Option<usize>>, RunError> {
        let shape = self.machine.shape(value)?;
        let subscripts = at.iter().map(|index| self.index(index)).collect::<Result<Vec<_>, _>>()?;
        Ok(Rc::new(move |frame| {
            let mut position = 0;
            for (axis, (subscript, &extent)) in subscripts.iter().zip(&shape).enumerate() {
                let at = subscript(frame);
                if at < 0 || at >= extent as i64 {
                    frame.stop(RunError::Invalid(format!("subscript {at} leaves axis {axis} of {shape:?}")));
                    return None;
                }
                position = position * extent + at as usize;
            }
            Some(position)
        }))
    }

    fn expr(&mut self, expr: &Expr) -> Result<Code<Scalar>, RunError> {
        if let Some(code) = self.compiled.get(expr) {
            return Ok(code.clone());
        }
        let mut code = self.unshared(expr)?;
        if self.shared.contains(expr) && !matches!(expr.kind(), ExprKind::Const(_) | ExprKind::Local(_)) {
            let slot = self.frame.remembered.len();
            let compute = code;
            self.frame.remembered.push((0, false.into()));
            code = Rc::new(move |frame| {
                if frame.remembered[slot].0 != frame.moment {
                    frame.remembered[slot] = (frame.moment, compute(frame));
                }
                frame.remembered[slot].1
            });
        }
        self.compiled.insert(expr.clone(), code.clone());
        Ok(code)
    }

    fn unshared(&mut self, expr: &Expr) -> Result<Code<Scalar>, RunError> {
        let elem = expr.elem();
        Ok(match expr.kind() {
            &ExprKind::Const(value) => Rc::new(move |_| value),
            ExprKind::HasByteDot => Rc::new(|_| false.into()),
            ExprKind::Index(index) => {
                let index = self.index(index)?;
                Rc::new(move |frame| index(frame).into())
            }
            ExprKind::NonNegative(index) => {
                let index = self.index(index)?;
                Rc::new(move |frame| (index(frame) >= 0).into())
            }
            ExprKind::Local(local) => {
                let slot = self.local(local);
                Rc::new(move |frame| frame.locals[slot])
            }
            ExprKind::Load(value, at) => {
                let position = self.position(value, at)?;
                let zero = Scalar::zero(elem);
                match self.writable.iter().position(|writable| writable == value) {
                    Some(slot) => Rc::new(move |frame| {
                        position(frame)
                            .map_or(zero, |position| read_element(elem, &frame.written[slot], position))
                    }),
                    None => {
                        let tensor = self.machine.tensor(value)?;
                        Rc::new(move |frame| position(frame).map_or(zero, |position| tensor.get(position)))
                    }
                }
            }
            ExprKind::Unary(op, a) => {
                let op = *op;
                let a = self.expr(a)?;
                Rc::new(move |frame| op.apply(a(frame)))
            }
            ExprKind::Binary(op, a, b) => {
                let op = *op;
                let a = self.expr(a)?;
                let b = self.expr(b)?;
                Rc::new(move |frame| op.apply(a(frame), b(frame)))
            }
            ExprKind::Select(condition, a, b) => {
                let condition = self.expr(condition)?;
                let a = self.expr(a)?;
                let b = self.expr(b)?;
                Rc::new(move |frame| if condition(frame).is_true() { a(frame) } else { b(frame) })
            }
            ExprKind::Cast(a) => {
                let a = self.expr(a)?;
                Rc::new(move |frame| a(frame).cast(elem))
            }
            ExprKind::Bitcast(a) => {
                let a = self.expr(a)?;
                Rc::new(move |frame| Scalar::from_bits(elem, a(frame).bits()))
            }
            ExprKind::Reduce(reduction, n) => self.reduction(reduction, *n)?,
        })
    }

    fn reduction(&mut self, reduction: &Reduction, result: usize) -> Result<Code<Scalar>, RunError> {
        // The reference must not drift over a long sum, as one running `F32` does.
        if let Some((BinaryOp::Add, term)) =
            reduction.as_simple().filter(|(_, term)| term.elem() == Elem::F32)
        {
            let sum = term.cast(Elem::F64).reduced_over(BinaryOp::Add, reduction.axes.clone());
            return self.expr(&(reduction.accumulators[0].initial.cast(Elem::F64) + sum).cast(Elem::F32));
        }
        let all = &reduction.accumulators;
        let mut step: Vec<Stmt> = Vec::new();
        if let [only] = &all[..] {
            step.push(Stmt::Set(only.local.clone(), only.next.clone()));
        } else {
            let staged: Vec<Local> =
                all.iter().map(|accumulator| Local::new(accumulator.local.elem())).collect();
            step.extend(all.iter().zip(&staged).map(|(a, next)| Stmt::Let(next.clone(), a.next.clone())));
            step.extend(all.iter().zip(&staged).map(|(a, next)| Stmt::Set(a.local.clone(), next.get())));
        }
        let start =
            all.iter().map(|accumulator| Stmt::Let(accumulator.local.clone(), accumulator.initial.clone()));
        let code = self.block(&start.chain(super::nest(&reduction.axes, step)).collect::<Vec<_>>())?;
        let slot = self.local(&all[result].local);
        Ok(Rc::new(move |frame| {
            // A reduction changes nothing outside itself, so what was remembered before it stays valid.
            let before = frame.moment;
            code(frame);
            frame.moment = before;
            frame.locals[slot]
        }))
    }
}
