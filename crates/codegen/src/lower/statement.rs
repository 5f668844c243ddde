//! Turns the imperative statements of a Kernel node into loop IR, one for one.

use super::Emitter;
use crate::lir::{Reg, Stmt};
use kilnc_ir::{self as ir, Expr, Index, MAX_EXTENT, Status, Symbol};

impl Emitter {
    /// The statements' tensors must already be flat arrays.
    pub fn statements(&mut self, block: &[ir::Stmt]) {
        // Any statement may change what an earlier expression read, so none is reused.
        for stmt in block.iter() {
            self.statement(stmt);
        }
    }

    fn statement(&mut self, stmt: &ir::Stmt) {
        let scalar = |local: &ir::Local| Reg { local: local.clone(), lanes: 1 };
        match stmt {
            ir::Stmt::Let(local, value) | ir::Stmt::Set(local, value) => self.isolated(|emitter| {
                emitter.expect([value.clone()]);
                let reg = scalar(local);
                let value = emitter.value(value);
                emitter.push(if matches!(stmt, ir::Stmt::Let(..)) {
                    Stmt::Let(reg, value)
                } else {
                    Stmt::Set(reg, value)
                });
            }),
            ir::Stmt::Store(array, at, value) => self.isolated(|emitter| {
                emitter.expect([value.clone()]);
                let value = emitter.value(value);
                emitter.store(array, &at[0], value, None);
            }),
            ir::Stmt::For(var, body) if var.extent().range().max > 0 => {
                let (setup, end) = self.nested(|emitter| emitter.index(var.extent()));
                let (body, ()) = self.nested(|emitter| emitter.statements(body));
                self.block.extend(setup);
                self.push(Stmt::repeat(var, end, body));
            }
            ir::Stmt::For(..) => {}
            ir::Stmt::While(condition, body) => {
                let (body, ()) = self.nested(|emitter| {
                    emitter.statement(&ir::Stmt::If(!condition, vec![ir::Stmt::Break], Vec::new()));
                    emitter.statements(body);
                });
                self.push(Stmt::Forever(body));
            }
            ir::Stmt::If(condition, then, otherwise) => {
                self.expect([condition.clone()]);
                let (setup, condition) = self.nested(|emitter| emitter.value(condition));
                self.block.extend(setup);
                let [then, otherwise] = [then, otherwise].map(|block| self.nested(|e| e.statements(block)).0);
                self.push(Stmt::If(condition, then, otherwise));
            }
            ir::Stmt::Break => self.push(Stmt::Break),
            ir::Stmt::Fail(status) => self.push(Stmt::Fail(*status)),
            ir::Stmt::Define(symbol, size) => self.isolated(|emitter| {
                let size = emitter.checked_size(symbol, size);
                emitter.push(Stmt::SetSize(symbol.clone(), size));
            }),
            ir::Stmt::DecodeImage(arrays) => self.push(Stmt::DecodeImage(arrays.clone())),
            ir::Stmt::External(call) => self.push(Stmt::External(call.clone())),
            ir::Stmt::Tick(local) => self.push(Stmt::Tick(scalar(local))),
        }
    }

    pub fn require(&mut self, condition: &Expr, status: Status) {
        self.when(&!condition, |emitter| emitter.push(Stmt::Fail(status)));
    }

    /// Fails unless the size is one that the symbol may take.
    pub fn checked_size(&mut self, symbol: &Symbol, size: &Index) -> Index {
        let size = self.index(size);
        let bound = symbol.bound().map_or(MAX_EXTENT.into(), |bound| bound.clamped(0, MAX_EXTENT));
        self.require(&size.at_least(0), Status::ShapeMismatch);
        self.require(&size.at_most(bound), Status::CapacityExceeded);
        size
    }
}
