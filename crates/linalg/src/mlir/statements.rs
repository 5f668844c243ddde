//! Kernels in SSA form: each loop and branch carries the variables and tensors that it changes.

use super::printer::{Operand, Printer, scalar_type};
use super::{Result, inexpressible};
use kilnc_ir::{Elem, Expr, Kernel, Local, Scalar, Status, Stmt, Value};
use std::collections::BTreeSet;

/// What some statements change, apart from their own variables.
struct Changed {
    locals: Vec<Local>,
    tensors: Vec<Value>,
}

impl Changed {
    fn by(blocks: &[&[Stmt]]) -> Changed {
        let mut locals = BTreeSet::new();
        let mut own = BTreeSet::new();
        let mut tensors = BTreeSet::new();
        for stmt in blocks.iter().flat_map(|block| Stmt::all_in(block)) {
            match stmt {
                Stmt::Let(local, _) => own.insert(local.clone()),
                Stmt::Set(local, _) => locals.insert(local.clone()),
                Stmt::Store(tensor, ..) => tensors.insert(tensor.clone()),
                _ => continue,
            };
        }
        Changed { locals: locals.difference(&own).cloned().collect(), tensors: tensors.into_iter().collect() }
    }

    fn state(&self, printer: &mut Printer) -> Result<Vec<Operand>> {
        let locals =
            self.locals.iter().map(|local| Ok((printer.locals[local].clone(), scalar_type(local.elem())?)));
        Ok([locals.collect::<Result<_>>()?, printer.operands(&self.tensors)?].concat())
    }

    fn set_state(&self, printer: &mut Printer, state: &[Operand]) {
        let mut names = state.iter().map(|operand| operand.0.clone());
        printer.locals.extend(self.locals.iter().cloned().zip(names.by_ref()));
        printer.tensors.extend(self.tensors.iter().cloned().zip(names));
    }

    /// The state after `block` runs from `state`.
    fn after(&self, printer: &mut Printer, state: &[Operand], block: &[Stmt]) -> Result<Vec<Operand>> {
        self.set_state(printer, state);
        printer.statements(block)?;
        self.state(printer)
    }
}

/// Whether the statement can leave the loop around it.
fn breaks(stmt: &Stmt) -> bool {
    match stmt {
        Stmt::If(_, then, otherwise) => then.iter().chain(otherwise).any(breaks),
        _ => matches!(stmt, Stmt::Break),
    }
}

/// `scf` has no break: it clears `running` instead, which guards whatever would follow.
fn without_breaks(block: &[Stmt], running: &Local) -> Vec<Stmt> {
    let Some(position) = block.iter().position(breaks) else { return block.to_vec() };
    let breaking = match &block[position] {
        Stmt::If(condition, then, otherwise) => {
            Stmt::If(condition.clone(), without_breaks(then, running), without_breaks(otherwise, running))
        }
        _ => Stmt::Set(running.clone(), false.into()),
    };
    let rest = without_breaks(&block[position + 1..], running);
    let guarded = (!rest.is_empty()).then(|| Stmt::If(running.get(), rest, Vec::new()));
    block[..position].iter().cloned().chain([breaking]).chain(guarded).collect()
}

impl Printer<'_> {
    pub fn kernel(&mut self, kernel: &Kernel, outputs: &[Value]) -> Result<()> {
        for value in outputs.iter().chain(&kernel.scratch) {
            let zeros = self.filled(value, Scalar::zero(value.elem()))?;
            self.tensors.insert(value.clone(), zeros.0);
        }
        self.statements(&kernel.body)
    }

    pub fn statements(&mut self, block: &[Stmt]) -> Result<()> {
        block.iter().try_for_each(|stmt| self.statement(stmt))
    }

    /// The value at this point. It is not reused, as the next statement may change what it reads.
    fn current(&mut self, expr: &Expr) -> Result<String> {
        self.scoped(|printer| printer.expr(expr))
    }

    fn statement(&mut self, stmt: &Stmt) -> Result<()> {
        match stmt {
            Stmt::Let(local, value) | Stmt::Set(local, value) => {
                let value = self.current(value)?;
                self.locals.insert(local.clone(), value);
            }
            Stmt::Store(target, at, value) => {
                let (value, at) =
                    self.scoped(|printer| Ok((printer.expr(value)?, printer.index_list(at)?)))?;
                let (tensor, ty) = self.tensor(target)?;
                let updated = self.op(format!("tensor.insert {value} into {tensor}[{at}] : {ty}"));
                self.tensors.insert(target.clone(), updated);
            }
            Stmt::For(_, body) | Stmt::While(_, body) if body.iter().any(breaks) => {
                let running = Local::new(Elem::Bool);
                let body = without_breaks(body, &running);
                let repeat = match stmt {
                    Stmt::For(var, _) => {
                        Stmt::For(var.clone(), vec![Stmt::If(running.get(), body, Vec::new())])
                    }
                    Stmt::While(condition, _) => Stmt::While(running.get().select(condition, false), body),
                    _ => unreachable!("the statement is a loop"),
                };
                self.statements(&[Stmt::Let(running, true.into()), repeat])?;
            }
            Stmt::For(var, body) => {
                let changed = Changed::by(&[body]);
                let extent = self.scoped(|printer| printer.index(var.extent()))?;
                let before = changed.state(self)?;
                let after = self.counted_loop(&extent, &before, |printer, counter, state| {
                    printer.vars.insert(var.clone(), counter);
                    changed.after(printer, &state, body)
                })?;
                changed.set_state(self, &after);
            }
            Stmt::While(condition, body) => {
                let changed = Changed::by(&[body]);
                let before = changed.state(self)?;
                let continues = |printer: &mut Self, state: &[Operand]| {
                    changed.set_state(printer, state);
                    printer.current(condition)
                };
                let after = self
                    .while_loop(&before, continues, |printer, state| changed.after(printer, state, body))?;
                changed.set_state(self, &after);
            }
            Stmt::If(condition, then, otherwise) => {
                if let ([Stmt::Fail(status)], []) = (&then[..], &otherwise[..]) {
                    let holds = self.current(&!condition)?;
                    return self.assert(&holds, *status);
                }
                let changed = Changed::by(&[then, otherwise]);
                let condition = self.current(condition)?;
                let before = changed.state(self)?;
                let after = self.fresh_like(&before);
                self.begin_if(&after, &condition);
                self.region("scf.yield", "} else {", |printer| changed.after(printer, &before, then))?;
                self.region("scf.yield", "}", |printer| changed.after(printer, &before, otherwise))?;
                changed.set_state(self, &after);
            }
            Stmt::Fail(status) => {
                let never = self.constant(false.into())?;
                self.assert(&never, *status)?;
            }
            Stmt::Define(symbol, size) => {
                let size = self.scoped(|printer| printer.index(size))?;
                self.assert_order(&0.into(), &size, "sle", Status::ShapeMismatch)?;
                self.define_size(symbol, size)?;
            }
            Stmt::External(_) => return Err(inexpressible("a call of your own C function")),
            Stmt::DecodeImage(_) => return Err(inexpressible("decoding an image")),
            Stmt::Tick(_) => return Err(inexpressible("the state of a random generator")),
            Stmt::Break => unreachable!("its loop has removed it"),
        }
        Ok(())
    }
}
