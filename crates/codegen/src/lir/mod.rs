//! The loop IR: statements over flat arrays, with scalar and vector registers. It prints to C one to one.
//!
//! An array is a [`Value`] of rank 1. An [`Index`] here reads data only through scalar registers.

mod interpret;
mod module;
mod races;
mod text;
mod tidy;
mod verify;

pub use interpret::interpret;
pub use module::{Kernel, LevelBody, Lifetime, Module, arrays_in};
pub use tidy::remove_unused;
pub use verify::verify;

use crate::target::{Dot, InnerLoop};
use kilnc_ir::{BinaryOp, Elem, Expr, ExprKind, Index, Local, Scalar, Status, Symbol, UnaryOp, Value, Var};

#[derive(Clone, PartialEq)]
pub struct Reg {
    pub local: Local,
    pub lanes: usize,
}

/// A pure expression. A vector fills a register, so the number of its lanes gives their width. An integer is
/// extended to its lane, and a bool is a lane of all ones or zeros.
#[derive(Clone)]
pub struct Op {
    pub kind: OpKind,
    pub elem: Elem,
    pub lanes: usize,
}

#[derive(Clone)]
pub enum OpKind {
    Const(Scalar),
    Reg(Local),
    Index(Index),
    NonNegative(Index),
    HasByteDot,
    Load(Access),
    Unary(UnaryOp, Box<Op>),
    Binary(BinaryOp, Box<[Op; 2]>),
    /// `a * b + c`, rounded once where the target can.
    MultiplyAdd(Box<[Op; 3]>),
    /// Lazy for a scalar condition, lane by lane for a vector one.
    Select(Box<[Op; 3]>),
    Cast(Box<Op>),
    Bitcast(Box<Op>),
    Splat(Box<Op>),
    /// A vector of the given scalars, then zeros.
    Gather(Vec<Op>),
    Lane(Box<Op>, Index),
    /// The first vector, with so many lanes of the second put after so many of its own.
    Join(usize, Box<[Op; 2]>),
    /// Combines the lanes into a scalar.
    Across(BinaryOp, Box<Op>),
    /// The elements of the accesses in turn, over and over.
    Runs(Vec<Access>),
    /// `[sums, operand, weights...]` for one row of the operand, with the weights joined end to end. Lane `n` is
    /// `sums[n]` plus `operand[row * depth + d] * weights[n * depth + d]` for each `d` below the depth.
    Dot(&'static Dot, usize, Vec<Op>),
    /// One of the vectors of sums of an instruction's rows. Until here a target may hold them in any order or form.
    DotResult(&'static Dot, usize, Vec<Op>),
}

/// Consecutive elements. A vector with fewer than all its lanes touches only those, and loads zeros in the rest.
#[derive(Clone)]
pub struct Access {
    pub array: Value,
    pub at: Index,
    pub count: Index,
}

#[derive(Clone)]
pub enum Stmt {
    Let(Reg, Op),
    Set(Reg, Op),
    SetLane(Reg, Index, Op),
    Store(Access, Op),
    /// To the first from the second, which do not overlap.
    Copy(Access, Access),
    /// With a scalar: zero, or any byte.
    Fill(Access, Op),
    Prefetch(Access),
    /// Keeps the C compiler from reusing earlier loads, for which there are no registers.
    Fence,
    /// A piece of at most so many multiply-accumulates follows, before which the hook may be called.
    Piece(u64),
    /// Declares an array on the stack.
    StackArray(Value),
    For(Loop),
    Forever(Vec<Stmt>),
    If(Op, Vec<Stmt>, Vec<Stmt>),
    Break,
    Fail(Status),
    Return(Op),
    SetSize(Symbol, Index),
    Tick(Reg),
    Override(Override),
    /// As in the IR, on whole arrays.
    DecodeImage([Value; 3]),
    /// As in the IR, on arrays.
    External(kilnc_ir::ExternalCall),
    /// Only in the entry point: runs the kernel of this number.
    Call(usize),
}

/// A target's own code for some statements.
#[derive(Clone)]
pub struct Override {
    pub code: InnerLoop,
    /// Where its operands, weights, sums and any scratch start.
    pub starts: Vec<Access>,
    /// What it computes.
    pub meaning: Vec<Stmt>,
}

#[derive(Clone)]
pub struct Loop {
    pub var: Var,
    /// The part of the variable's range that is visited.
    pub start: Index,
    pub end: Index,
    pub kind: LoopKind,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LoopKind {
    Plain,
    /// The C compiler is asked to repeat the body, where the loop's own instructions compete with a full tile's.
    Unrolled,
    /// Each iteration runs on a thread of its own.
    Parallel,
}

/// Whether any operation of the statements passes the test.
pub fn has_op(block: &[Stmt], test: impl Fn(&Op) -> bool) -> bool {
    let mut found = false;
    Stmt::visit_all(block, &mut |stmt| found |= stmt.ops().into_iter().any(&test));
    found
}

impl Reg {
    pub fn new(elem: Elem, lanes: usize) -> Reg {
        Reg { local: Local::new(elem), lanes }
    }

    pub fn get(&self) -> Op {
        Op { kind: OpKind::Reg(self.local.clone()), elem: self.local.elem(), lanes: self.lanes }
    }
}

impl Access {
    pub fn new(array: &Value, at: impl Into<Index>, count: impl Into<Index>) -> Access {
        Access { array: array.clone(), at: at.into(), count: count.into() }
    }

    fn indices(&self) -> Vec<&Index> {
        vec![&self.at, &self.count]
    }
}

impl Op {
    pub fn scalar(kind: OpKind, elem: Elem) -> Op {
        Op { kind, elem, lanes: 1 }
    }

    pub fn constant(value: Scalar, lanes: usize) -> Op {
        Op::scalar(OpKind::Const(value), value.elem()).splat(lanes)
    }

    pub fn splat(self, lanes: usize) -> Op {
        if self.lanes == lanes {
            self
        } else {
            Op { elem: self.elem, lanes, kind: OpKind::Splat(self.into()) }
        }
    }

    pub fn binary(self, op: BinaryOp, right: Op) -> Op {
        let elem = if op.is_comparison() { Elem::Bool } else { self.elem };
        Op { elem, lanes: self.lanes, kind: OpKind::Binary(op, [self, right].into()) }
    }

    pub fn multiply_add(self, factor: Op, addend: Op) -> Op {
        Op { elem: self.elem, lanes: self.lanes, kind: OpKind::MultiplyAdd([self, factor, addend].into()) }
    }

    pub fn select(self, then: Op, otherwise: Op) -> Op {
        Op { elem: then.elem, lanes: then.lanes, kind: OpKind::Select([self, then, otherwise].into()) }
    }

    pub fn lane(self, lane: Index) -> Op {
        if self.lanes == 1 {
            self
        } else {
            Op { elem: self.elem, lanes: 1, kind: OpKind::Lane(self.into(), lane) }
        }
    }

    /// The value in every lane, if that is a constant.
    pub fn as_const(&self) -> Option<Scalar> {
        match &self.kind {
            OpKind::Const(value) => Some(*value),
            OpKind::Splat(inner) => inner.as_const(),
            _ => None,
        }
    }

    pub fn operands(&self) -> &[Op] {
        match &self.kind {
            OpKind::Unary(_, a) | OpKind::Across(_, a) | OpKind::Lane(a, _) => std::slice::from_ref(a),
            OpKind::Cast(a) | OpKind::Bitcast(a) | OpKind::Splat(a) => std::slice::from_ref(a),
            OpKind::Binary(_, pair) | OpKind::Join(_, pair) => &pair[..],
            OpKind::MultiplyAdd(triple) | OpKind::Select(triple) => &triple[..],
            OpKind::Gather(all) | OpKind::Dot(_, _, all) | OpKind::DotResult(_, _, all) => all,
            _ => &[],
        }
    }

    pub fn size(&self) -> usize {
        1 + self.operands().iter().map(Op::size).sum::<usize>()
    }

    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Op)) {
        visitor(self);
        for operand in self.operands().iter() {
            operand.visit(visitor);
        }
    }

    pub fn indices(&self) -> Vec<&Index> {
        match &self.kind {
            OpKind::Index(index) | OpKind::NonNegative(index) | OpKind::Lane(_, index) => vec![index],
            _ => self.accesses().iter().flat_map(Access::indices).collect(),
        }
    }

    pub fn accesses(&self) -> &[Access] {
        match &self.kind {
            OpKind::Load(access) => std::slice::from_ref(access),
            OpKind::Runs(accesses) => accesses,
            _ => &[],
        }
    }
}

impl Stmt {
    pub fn repeat(var: &Var, end: Index, body: Vec<Stmt>) -> Stmt {
        Stmt::For(Loop { var: var.clone(), start: 0.into(), end, kind: LoopKind::Plain, body })
    }

    pub fn blocks(&self) -> Vec<&Vec<Stmt>> {
        match self {
            Stmt::For(Loop { body, .. }) | Stmt::Forever(body) => vec![body],
            Stmt::If(_, then, otherwise) => vec![then, otherwise],
            _ => Vec::new(),
        }
    }

    pub fn blocks_mut(&mut self) -> Vec<&mut Vec<Stmt>> {
        match self {
            Stmt::For(Loop { body, .. }) | Stmt::Forever(body) => vec![body],
            Stmt::If(_, then, otherwise) => vec![then, otherwise],
            _ => Vec::new(),
        }
    }

    /// Visits each statement, and then those nested in it.
    pub fn visit_all<'a>(block: &'a [Stmt], visitor: &mut impl FnMut(&'a Stmt)) {
        for stmt in block {
            visitor(stmt);
            for inner in stmt.blocks() {
                Stmt::visit_all(inner, visitor);
            }
        }
    }

    /// Every operation in the statement itself.
    pub fn ops(&self) -> Vec<&Op> {
        let mut ops = Vec::new();
        if let Stmt::Let(_, root)
        | Stmt::Set(_, root)
        | Stmt::SetLane(_, _, root)
        | Stmt::Store(_, root)
        | Stmt::Fill(_, root)
        | Stmt::If(root, ..)
        | Stmt::Return(root) = self
        {
            root.visit(&mut |op| ops.push(op));
        }
        ops
    }

    /// Every index in the statement itself.
    pub fn indices(&self) -> Vec<&Index> {
        let mut indices = match self {
            Stmt::For(repeat) => vec![&repeat.start, &repeat.end],
            Stmt::SetLane(_, index, _) | Stmt::SetSize(_, index) => vec![index],
            Stmt::External(call) => call.arguments.iter().map(|(_, argument)| &argument.start).collect(),
            _ => self.accesses().into_iter().flat_map(|(access, _)| access.indices()).collect(),
        };
        indices.extend(self.ops().into_iter().flat_map(Op::indices));
        indices
    }

    pub fn registers_read(&self) -> Vec<Local> {
        let own = |op: &Op| if let OpKind::Reg(local) = &op.kind { Some(local.clone()) } else { None };
        let read = self
            .indices()
            .into_iter()
            .filter(|index| index.reads_data())
            .flat_map(|index| Expr::from(index).children());
        let read = read.filter_map(|read| {
            if let ExprKind::Local(local) = read.kind() { Some(local.clone()) } else { None }
        });
        self.ops().into_iter().filter_map(own).chain(read).collect()
    }

    /// Those outside its operations, each with whether it is written.
    fn accesses(&self) -> Vec<(&Access, bool)> {
        match self {
            Stmt::Store(access, _) | Stmt::Fill(access, _) => vec![(access, true)],
            Stmt::Prefetch(access) => vec![(access, false)],
            Stmt::Copy(to, from) => vec![(from, false), (to, true)],
            Stmt::Override(own) => own.starts.iter().enumerate().map(|(n, start)| (start, n >= 2)).collect(),
            _ => Vec::new(),
        }
    }

    /// The arrays that the statement itself touches, each with whether it is written.
    pub fn arrays(&self) -> Vec<(&Value, bool)> {
        if let Stmt::DecodeImage(arrays) = self {
            return arrays.iter().map(|array| (array, true)).collect();
        }
        if let Stmt::External(call) = self {
            return call.vectors().map(|array| (array, true)).collect();
        }
        let loads = self.ops().into_iter().flat_map(Op::accesses).map(|access| (access, false));
        loads.chain(self.accesses()).map(|(access, is_written)| (&access.array, is_written)).collect()
    }
}
