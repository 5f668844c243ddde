//! Checks that loop IR is well formed: scopes, types and lanes. The interpreter checks the subscripts.

use super::{Access, Op, OpKind, Reg, Stmt};
use crate::Target;
use kilnc_ir::{Atom, Elem, ExprKind, Index, Local, Var};
use std::collections::{HashMap, HashSet};

struct Verifier<'a> {
    target: &'a Target,
    /// The lanes of each register in scope.
    registers: HashMap<Local, usize>,
    vars: HashSet<Var>,
    loops: usize,
}

type Checked = Result<(), &'static str>;

fn ensure(holds: bool, fault: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(fault) }
}

pub fn verify(body: &[Stmt], target: &Target) -> Checked {
    Verifier { target, registers: HashMap::new(), vars: HashSet::new(), loops: 0 }.block(body)
}

impl Verifier<'_> {
    fn block(&mut self, block: &[Stmt]) -> Checked {
        block.iter().try_for_each(|stmt| self.statement(stmt))?;
        for stmt in block {
            if let Stmt::Let(reg, _) | Stmt::Tick(reg) = stmt {
                self.registers.remove(&reg.local);
            }
        }
        Ok(())
    }

    fn statement(&mut self, stmt: &Stmt) -> Checked {
        stmt.indices().into_iter().try_for_each(|index| self.index(index))?;
        stmt.ops().into_iter().try_for_each(|op| self.op(op))?;
        ensure(
            stmt.arrays().iter().all(|(array, writes)| !writes || array.data().is_none()),
            "a constant is written",
        )?;
        let holds = |reg: &Reg, value: &Op| (reg.local.elem(), reg.lanes) == (value.elem, value.lanes);
        let is_declared = |reg: &Reg| self.registers.get(&reg.local) == Some(&reg.lanes);
        match stmt {
            Stmt::Let(reg, value) if !holds(reg, value) => Err("a register is declared with another type"),
            Stmt::Let(reg, _) | Stmt::Tick(reg) => ensure(
                self.registers.insert(reg.local.clone(), reg.lanes).is_none(),
                "a register is declared twice",
            ),
            Stmt::Set(reg, value) => {
                ensure(is_declared(reg) && holds(reg, value), "a register is set wrongly")
            }
            Stmt::SetLane(reg, _, value) => ensure(
                is_declared(reg) && (reg.local.elem(), 1) == (value.elem, value.lanes),
                "a lane is set wrongly",
            ),
            Stmt::Store(access, value) => ensure(moves(access, value), "a store does not fit its value"),
            Stmt::Copy(to, from) => ensure(to.array.elem() == from.array.elem(), "a copy changes the type"),
            Stmt::Fill(_, value) => {
                let is_zero = value.as_const().is_some_and(|value| value.bits() == 0);
                ensure(value.lanes == 1 && (is_zero || value.elem.bytes() == 1), "a fill is not of one byte")
            }
            Stmt::For(repeat) => {
                let is_new = self.vars.insert(repeat.var.clone());
                self.repeated(&repeat.body)?;
                self.vars.retain(|var| !is_new || *var != repeat.var);
                Ok(())
            }
            Stmt::Forever(body) => self.repeated(body),
            Stmt::If(condition, then, otherwise) => {
                ensure((condition.elem, condition.lanes) == (Elem::Bool, 1), "a branch is not on one bool")?;
                self.block(then).and_then(|()| self.block(otherwise))
            }
            Stmt::Break => ensure(self.loops > 0, "a break is outside every loop"),
            Stmt::Override(own) => self.block(&own.meaning),
            _ => Ok(()),
        }
    }

    fn repeated(&mut self, body: &[Stmt]) -> Checked {
        self.loops += 1;
        self.block(body).map(|()| self.loops -= 1)
    }

    fn index(&self, index: &Index) -> Checked {
        let mut is_unknown = |atom: &Atom| match atom {
            Atom::Var(var) => !self.vars.contains(var),
            Atom::Read(read, _) => {
                !matches!(read.kind(), ExprKind::Local(local) if self.registers.get(local) == Some(&1))
            }
            _ => false,
        };
        ensure(
            !index.any_atom(&mut is_unknown),
            "an index uses what is no variable or scalar register in scope",
        )
    }

    fn op(&self, op: &Op) -> Checked {
        let operands = op.operands();
        let width = self.target.lanes;
        let is_like = |other: &Op| (other.elem, other.lanes) == (op.elem, op.lanes);
        let is_scalar = |other: &Op| (other.elem, other.lanes) == (op.elem, 1);
        let fills_register =
            [1, 2, 4].contains(&(op.lanes / width)) && op.lanes * op.elem.bytes() <= 4 * width;
        ensure(op.lanes == 1 || fills_register, "a vector does not fit a register")?;
        let is_right = match &op.kind {
            OpKind::Const(value) => (value.elem(), 1) == (op.elem, op.lanes),
            OpKind::Reg(local) => local.elem() == op.elem && self.registers.get(local) == Some(&op.lanes),
            OpKind::Index(_) => (op.elem, op.lanes) == (Elem::I64, 1),
            OpKind::NonNegative(_) | OpKind::HasByteDot => (op.elem, op.lanes) == (Elem::Bool, 1),
            OpKind::Load(access) => moves(access, op),
            OpKind::Runs(runs) => runs.iter().all(|run| moves(run, op)),
            OpKind::Unary(unary, a) => is_like(a) && unary.accepts(op.elem),
            OpKind::Binary(binary, pair) => {
                let result = if binary.is_comparison() { Elem::Bool } else { pair[0].elem };
                let is_pair = pair.iter().all(|one| (one.elem, one.lanes) == (pair[0].elem, op.lanes));
                is_pair && binary.accepts(pair[0].elem) && op.elem == result
            }
            OpKind::MultiplyAdd(_) => op.elem == Elem::F32 && operands.iter().all(is_like),
            OpKind::Select(all) => {
                all[0].elem == Elem::Bool
                    && [1, op.lanes].contains(&all[0].lanes)
                    && all[1..].iter().all(is_like)
            }
            OpKind::Cast(a) => a.lanes == op.lanes,
            OpKind::Bitcast(a) => (a.elem.bytes(), a.lanes) == (op.elem.bytes(), op.lanes),
            OpKind::Splat(_) | OpKind::Gather(_) => {
                operands.len() <= op.lanes && operands.iter().all(is_scalar)
            }
            OpKind::Lane(a, _) | OpKind::Across(_, a) => a.lanes > 1 && a.elem == op.elem && op.lanes == 1,
            OpKind::Join(count, pair) => 2 * count <= op.lanes && pair.iter().all(is_like),
            OpKind::Dot(dot, row, all) => {
                let [sums, operand, weights @ ..] = &all[..] else {
                    return Err("a dot product lacks operands");
                };
                dot.vector_rows().is_some_and(|rows| *row < rows && rows * dot.types.depth <= operand.lanes)
                    && (is_like(sums)
                        && op.elem == dot.types.sum
                        && dot.types.operands.contains(&operand.elem))
                    && weights.iter().all(|part| {
                        part.lanes == operand.lanes
                            && dot.types.weights.iter().any(|elem| elem.arithmetic() == part.elem)
                    })
                    && weights.len() * operand.lanes == op.lanes * dot.types.depth
            }
            OpKind::DotResult(_, row, all) => *row < all.len() && all.iter().all(is_like),
        };
        ensure(is_right, "an operation does not fit its operands")
    }
}

fn moves(access: &Access, value: &Op) -> bool {
    access.array.elem() == value.elem && access.count.range().max <= value.lanes as i64
}
