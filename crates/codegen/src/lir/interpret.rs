//! Runs loop IR, so that the schedules of any target can be tested on any host.
//!
//! It checks every subscript, and that threads keep apart. Memory starts as junk, as an arena does. The functions that vector code has routines
//! for are the IR's own here.

use super::races::Races;
use super::{Access, Loop, LoopKind, Module, Op, OpKind, Stmt};
use kilnc_ir::{Atom, BinaryOp, Elem, ExprKind, Index, Local, RunError, Scalar, Symbol, Tensor, Value, Var};
use std::collections::HashMap;

const JUNK: u64 = 0x7FF7_A5C3_7FC5_A5D3;

type Lanes = Vec<Scalar>;
type Run<T> = Result<T, RunError>;

struct Machine<'a> {
    module: &'a Module,
    arrays: HashMap<Value, Vec<Scalar>>,
    sizes: HashMap<Symbol, i64>,
    vars: HashMap<Var, i64>,
    registers: HashMap<Local, Lanes>,
    ticks: u64,
    /// While threads run.
    races: Option<Races>,
}

/// Takes the input buffers and the states, and gives the whole of each output buffer and state.
pub fn interpret(module: &Module, dims: HashMap<Symbol, i64>, inputs: &[Tensor]) -> Run<Vec<Tensor>> {
    let arrays = module
        .inputs
        .iter()
        .chain(&module.states)
        .cloned()
        .zip(inputs.iter().map(|input| input.iter().collect()))
        .collect();
    let mut machine = Machine {
        module,
        arrays,
        sizes: dims,
        vars: HashMap::new(),
        registers: HashMap::new(),
        ticks: 0,
        races: None,
    };
    machine.block(&module.entry)?;
    module
        .outputs
        .iter()
        .chain(&module.states)
        .map(|array| Ok(Tensor::vector(array.elem(), machine.array(array).clone())))
        .collect()
}

impl Machine<'_> {
    fn array(&mut self, array: &Value) -> &mut Vec<Scalar> {
        if !self.arrays.contains_key(array) {
            let junk =
                || vec![Scalar::from_bits(array.elem(), JUNK); self.index(&array.count()).max(0) as usize];
            self.arrays.insert(array.clone(), array.data().map_or_else(junk, |data| data.iter().collect()));
        }
        self.arrays.get_mut(array).expect("the array was just made")
    }

    fn elements(&mut self, Access { array, at, count }: &Access, is_write: bool) -> Run<&mut [Scalar]> {
        let count = self.index(count);
        if count <= 0 {
            return Ok(&mut []);
        }
        let at = self.index(at);
        let length = self.array(array).len();
        if at < 0 || at + count > length as i64 {
            return Err(RunError::Invalid(format!("{at}..{} leaves an array of {length}", at + count)));
        }
        let range = at as usize..(at + count) as usize;
        if let Some(races) = &mut self.races {
            races.note(array, range.clone(), is_write)?;
        }
        Ok(&mut self.array(array)[range])
    }

    fn repeat(&mut self, repeat: &Loop) -> Run<()> {
        let is_parallel = repeat.kind == LoopKind::Parallel;
        for value in self.index(&repeat.start)..self.index(&repeat.end) {
            if is_parallel {
                self.races.get_or_insert_default().thread = value;
            }
            self.vars.insert(repeat.var.clone(), value);
            if !self.block(&repeat.body)? {
                break;
            }
        }
        if is_parallel {
            self.races = None;
        }
        Ok(())
    }

    fn index(&self, index: &Index) -> i64 {
        let atom = |atom: &Atom| match (atom, atom.operands()) {
            (Atom::Symbol(symbol), _) => self.sizes.get(symbol).copied().unwrap_or(0),
            (Atom::Var(var), _) => self.vars[var],
            (Atom::Read(read, _), _) => match read.kind() {
                ExprKind::Local(local) => self.registers[local][0].to_i64(),
                _ => unreachable!("an index reads registers only"),
            },
            (_, operands) => operands.map_or(0, |[a, b]| atom.operation()(self.index(a), self.index(b))),
        };
        let terms = index
            .terms()
            .iter()
            .map(|term| term.factors.iter().map(atom).product::<i64>() * term.coefficient);
        terms.sum::<i64>() + index.constant_term()
    }

    /// Says whether the block ran to its end, and met no break.
    fn block(&mut self, block: &[Stmt]) -> Run<bool> {
        for stmt in block {
            match stmt {
                Stmt::Let(reg, value) | Stmt::Set(reg, value) => {
                    let value = self.op(value)?;
                    self.registers.insert(reg.local.clone(), value);
                }
                Stmt::SetLane(reg, lane, value) => {
                    let lane = self.index(lane) as usize;
                    let value = self.op(value)?[0];
                    self.registers.entry(reg.local.clone()).or_default()[lane] = value;
                }
                Stmt::Store(access, value) | Stmt::Fill(access, value) => {
                    let lanes = self.op(value)?;
                    for (to, lane) in self.elements(access, true)?.iter_mut().zip(lanes.iter().cycle()) {
                        *to = *lane;
                    }
                }
                Stmt::Copy(to, from) => {
                    let elements = self.elements(from, false)?.to_vec();
                    self.elements(to, true)?.copy_from_slice(&elements);
                }
                Stmt::Prefetch(_) | Stmt::Fence | Stmt::Piece(_) => {}
                Stmt::StackArray(array) => {
                    if let Some(races) = &mut self.races {
                        races.forget(array);
                    }
                }
                Stmt::For(repeat) => self.repeat(repeat)?,
                Stmt::Forever(body) => while self.block(body)? {},
                Stmt::If(condition, then, otherwise) => {
                    let arm = if self.op(condition)?[0].is_true() { then } else { otherwise };
                    if !self.block(arm)? {
                        return Ok(false);
                    }
                }
                Stmt::Break | Stmt::Return(_) => return Ok(false),
                Stmt::Fail(status) => return Err((*status).into()),
                Stmt::SetSize(symbol, size) => drop(self.sizes.insert(symbol.clone(), self.index(size))),
                Stmt::Tick(reg) => {
                    self.registers.insert(reg.local.clone(), vec![self.ticks.into()]);
                    self.ticks += 1;
                }
                Stmt::Override(own) => drop(self.block(&own.meaning)?),
                Stmt::External(call) => {
                    return Err(RunError::Invalid(format!("the interpreter cannot call {}", call.function)));
                }
                Stmt::DecodeImage(_) => {
                    return Err(RunError::Invalid("the interpreter cannot decode images".into()));
                }
                Stmt::Call(kernel) => drop(self.block(&self.module.kernels[*kernel].body)?),
            }
        }
        Ok(true)
    }

    fn op(&mut self, op: &Op) -> Run<Lanes> {
        if let OpKind::Select(all) = &op.kind
            && all[0].lanes == 1
        {
            let arm = if self.op(&all[0])?[0].is_true() { 1 } else { 2 };
            return self.op(&all[arm]);
        }
        let x: Vec<Lanes> = op.operands().iter().map(|operand| self.op(operand)).collect::<Run<_>>()?;
        let mut loaded = Vec::new();
        for access in op.accesses() {
            loaded.extend_from_slice(self.elements(access, false)?);
        }
        let zero = Scalar::zero(op.elem);
        let lane = |n: usize| match &op.kind {
            OpKind::Const(value) => *value,
            OpKind::Reg(local) => self.registers[local][n],
            OpKind::Index(index) => self.index(index).into(),
            OpKind::NonNegative(index) => (self.index(index) >= 0).into(),
            OpKind::HasByteDot => false.into(),
            OpKind::Load(_) => loaded.get(n).copied().unwrap_or(zero),
            OpKind::Runs(_) => loaded[n % loaded.len()],
            OpKind::Unary(unary, _) => unary.apply(x[0][n]),
            OpKind::Binary(binary, _) => binary.apply(x[0][n], x[1][n]),
            OpKind::MultiplyAdd(_) => {
                let [a, b, c] = [0, 1, 2].map(|operand| x[operand][n].to_f64() as f32);
                a.mul_add(b, c).into()
            }
            OpKind::Select(_) => x[if x[0][n].is_true() { 1 } else { 2 }][n],
            OpKind::Cast(_) => x[0][n].cast(op.elem),
            OpKind::Bitcast(_) => Scalar::from_bits(op.elem, x[0][n].bits()),
            OpKind::Splat(_) => x[0][0],
            OpKind::Gather(_) => x.get(n).map_or(zero, |scalar| scalar[0]),
            OpKind::Lane(_, lane) => x[0][self.index(lane) as usize],
            OpKind::Join(count, _) if (*count..2 * count).contains(&n) => x[1][n - count],
            OpKind::Join(..) => x[0][n],
            OpKind::Across(binary, _) => x[0][1..].iter().fold(x[0][0], |all, &lane| binary.apply(all, lane)),
            OpKind::Dot(dot, row, _) => {
                let weights = x[2..].iter().flatten().skip(n * dot.types.depth);
                let products = x[1][row * dot.types.depth..][..dot.types.depth]
                    .iter()
                    .zip(weights)
                    .map(|(a, b)| a.to_int() * b.to_int());
                BinaryOp::Add.apply(x[0][n], Scalar::from_int(Elem::I32, products.sum()))
            }
            OpKind::DotResult(_, row, _) => x[*row][n],
        };
        Ok((0..op.lanes).map(lane).collect())
    }
}
