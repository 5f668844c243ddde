//! The four kinds of node: Compute, Update, the regions (If and Loop), and Kernel.

use crate::{Expr, ExternalCall, Index, Local, Symbol, Value, Var};
use std::rc::Rc;

#[derive(Clone)]
pub struct Node {
    pub kind: NodeKind,
    pub outputs: Vec<Value>,
    /// Sizes that later nodes may use. A Kernel sets them by statements; see [`If`] and [`Loop`] for theirs.
    pub defines: Vec<Symbol>,
    /// The source nodes that this one computes, in the model's order.
    pub origins: Vec<Rc<Origin>>,
}

/// A node of the source model. Its text is the model's, and must be escaped wherever it is shown.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub position: usize,
    pub operator: String,
    pub name: String,
    pub kind: OriginKind,
}

impl Origin {
    /// Of the nodes of one kernel, that which does the most: the first product, or else the last that is no conversion.
    pub fn foremost<T: std::borrow::Borrow<Origin>>(origins: &[T]) -> Option<&Origin> {
        let all = || origins.iter().map(T::borrow);
        let is_product = |origin: &&Origin| {
            let operator = origin.operator.to_lowercase();
            ["conv", "matmul", "gemm", "connected"].iter().any(|word| operator.contains(word))
        };
        let last_of_substance = all().rfind(|origin| origin.kind != OriginKind::Conversion);
        all().find(is_product).or(last_of_substance).or(all().next_back())
    }
}

/// What a source node does with quantised values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum OriginKind {
    #[default]
    Plain,
    /// Quantises or dequantises.
    Conversion,
    /// Computes on quantised values.
    Quantized,
}

#[derive(Clone)]
pub enum NodeKind {
    Compute(Compute),
    Update(Update),
    If(If),
    Loop(Loop),
    Kernel(Kernel),
}

/// `outputs[n][axes] = results[n]`, at every point and in any order.
#[derive(Clone)]
pub struct Compute {
    pub axes: Vec<Var>,
    pub results: Vec<Expr>,
}

/// A copy of `base`, changed by the writes in order. Without a base, the writes cover every element.
#[derive(Clone)]
pub struct Update {
    pub base: Option<Value>,
    pub writes: Vec<Write>,
}

/// For each point of `axes` in row-major order where `guard` holds: `output[subscripts] = value`.
#[derive(Clone)]
pub struct Write {
    pub axes: Vec<Var>,
    pub guard: Expr,
    pub subscripts: Vec<Index>,
    /// Stands in `value` for the element that is being replaced.
    pub current: Local,
    pub value: Expr,
}

/// Nodes that may use whatever is defined around them.
#[derive(Clone, Default)]
pub struct Region {
    pub nodes: Vec<Node>,
    pub results: Vec<Value>,
}

/// The outputs are the results of one region. An output's extent that is one of the node's `defines` takes its
/// value from that result.
#[derive(Clone)]
pub struct If {
    pub condition: Expr,
    pub then: Region,
    pub otherwise: Region,
}

/// The body's results are the next values of `parameters`, then items to stack. The outputs are the last values
/// of `parameters`, then the stacks, each with the iterations as its first axis.
///
/// An extent of a parameter that is one of the node's `defines` follows the tensor that is carried. One of an
/// item is set by the first iteration (or is 0), and it is a fault if a later one differs.
#[derive(Clone)]
pub struct Loop {
    /// Counts iterations from 0.
    pub counter: Symbol,
    /// The most iterations.
    pub trips: Index,
    /// The parameter, one bool, that must be true for an iteration to start.
    pub condition: Option<usize>,
    /// Receives the number of iterations. Passing its bound is a fault.
    pub count: Option<Symbol>,
    pub initial: Vec<Value>,
    pub parameters: Vec<Value>,
    pub body: Region,
}

/// Imperative code. The outputs and the scratch tensors start as zeros, and it may read and write both.
#[derive(Clone)]
pub struct Kernel {
    pub scratch: Vec<Value>,
    pub body: Vec<Stmt>,
}

#[derive(Clone)]
pub enum Stmt {
    /// Declares a variable for the rest of the block.
    Let(Local, Expr),
    Set(Local, Expr),
    Store(Value, Vec<Index>, Expr),
    /// The variable's extent does not change while the loop runs.
    For(Var, Vec<Stmt>),
    While(Expr, Vec<Stmt>),
    If(Expr, Vec<Stmt>, Vec<Stmt>),
    /// Leaves the innermost loop.
    Break,
    /// Ends the whole program with a status.
    Fail(Status),
    /// Sets a size for later nodes. A negative one, or one past the symbol's bound, is a fault.
    Define(Symbol, Index),
    /// Declares a `U64` that counts the earlier ticks of the process: the state of random generators.
    Tick(Local),
    /// Decodes an image file, on three vectors of the kernel's own: the stream, the pixels as dense RGB, and six
    /// `I64`. The first three of those give the stream's length and the greatest height and width. The others
    /// receive the height and width (0 for a bad stream), and 1 if the format has no decoder.
    DecodeImage([Value; 3]),
    External(ExternalCall),
}

/// A fault at run time. The numbers are part of the generated C interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Status {
    #[error("an open dimension is outside the range that was compiled for")]
    DimOutOfRange = 1,
    #[error("an index or axis is out of range")]
    IndexOutOfRange = 2,
    #[error("shapes do not fit together")]
    ShapeMismatch = 3,
    #[error("a size exceeds the capacity that was compiled for")]
    CapacityExceeded = 4,
    #[error("an operand has a value that its operator does not allow")]
    InvalidValue = 5,
    #[error("the external weights are not loaded")]
    WeightsNotLoaded = 6,
    #[error("the hook stopped the run")]
    Stopped = 7,
}

impl Status {
    pub const ALL: [Status; 7] = [
        Status::DimOutOfRange,
        Status::IndexOutOfRange,
        Status::ShapeMismatch,
        Status::CapacityExceeded,
        Status::InvalidValue,
        Status::WeightsNotLoaded,
        Status::Stopped,
    ];
}

impl Stmt {
    /// The statements and all those nested in them.
    pub fn all_in(block: &[Stmt]) -> Vec<&Stmt> {
        let mut all = Vec::new();
        for stmt in block {
            all.push(stmt);
            match stmt {
                Stmt::For(_, body) | Stmt::While(_, body) => all.extend(Stmt::all_in(body)),
                Stmt::If(_, then, otherwise) => {
                    all.extend([then, otherwise].iter().flat_map(|b| Stmt::all_in(b)))
                }
                _ => {}
            }
        }
        all
    }

    fn own_exprs(&self) -> Vec<Expr> {
        match self {
            Stmt::Let(_, e) | Stmt::Set(_, e) | Stmt::While(e, _) | Stmt::If(e, ..) => vec![e.clone()],
            Stmt::Store(_, at, value) => at.iter().map(Expr::from).chain([value.clone()]).collect(),
            Stmt::For(var, _) => vec![var.extent().into()],
            Stmt::Define(symbol, size) => [size].into_iter().chain(symbol.bound()).map(Expr::from).collect(),
            Stmt::Break | Stmt::Fail(_) | Stmt::Tick(_) | Stmt::DecodeImage(_) | Stmt::External(_) => {
                Vec::new()
            }
        }
    }
}

impl Node {
    pub fn as_compute(&self) -> Option<&Compute> {
        if let NodeKind::Compute(compute) = &self.kind { Some(compute) } else { None }
    }

    pub fn regions(&self) -> Vec<&Region> {
        match &self.kind {
            NodeKind::If(branch) => vec![&branch.then, &branch.otherwise],
            NodeKind::Loop(repeat) => vec![&repeat.body],
            _ => Vec::new(),
        }
    }

    pub fn regions_mut(&mut self) -> Vec<&mut Region> {
        match &mut self.kind {
            NodeKind::If(branch) => vec![&mut branch.then, &mut branch.otherwise],
            NodeKind::Loop(repeat) => vec![&mut repeat.body],
            _ => Vec::new(),
        }
    }

    /// The roots of the expressions that the node itself evaluates, leaving out its regions.
    pub fn own_exprs(&self) -> Vec<Expr> {
        match &self.kind {
            NodeKind::Compute(compute) => compute.results.clone(),
            NodeKind::Update(update) => {
                let parts = |write: &Write| {
                    let indices = write.axes.iter().map(Var::extent).chain(&write.subscripts);
                    indices
                        .map(Expr::from)
                        .chain([write.guard.clone(), write.value.clone()])
                        .collect::<Vec<_>>()
                };
                update.writes.iter().flat_map(parts).collect()
            }
            NodeKind::If(branch) => vec![branch.condition.clone()],
            NodeKind::Loop(repeat) => [&repeat.trips]
                .into_iter()
                .chain(self.defines.iter().flat_map(Symbol::bound))
                .map(Expr::from)
                .collect(),
            NodeKind::Kernel(kernel) => {
                Stmt::all_in(&kernel.body).iter().flat_map(|s| s.own_exprs()).collect()
            }
        }
    }

    /// The tensors that the node uses as a whole, not element by element.
    pub fn whole_operands(&self) -> Vec<Value> {
        let results = self.regions().into_iter().flat_map(|region| &region.results);
        let direct = match &self.kind {
            NodeKind::Update(update) => update.base.as_slice(),
            NodeKind::Loop(repeat) => &repeat.initial,
            _ => &[],
        };
        direct.iter().chain(results).cloned().collect()
    }

    /// Every tensor that the node or its regions read, with repeats, and with those defined inside.
    pub fn reads(&self) -> Vec<Value> {
        let exprs = Expr::all_in(self.own_exprs());
        let mut reads: Vec<Value> = exprs.iter().filter_map(|expr| Some(expr.as_load()?.0.clone())).collect();
        reads.extend(self.whole_operands());
        reads.extend(self.regions().iter().flat_map(|region| &region.nodes).flat_map(Node::reads));
        reads
    }

    /// Every symbol that the node or its regions mention, with repeats, and with those defined inside.
    pub fn symbols(&self) -> Vec<Symbol> {
        let exprs = Expr::all_in(self.own_exprs());
        let loaded = exprs.iter().filter_map(|expr| Some(expr.as_load()?.0));
        let scratch = if let NodeKind::Kernel(kernel) = &self.kind { &kernel.scratch[..] } else { &[] };
        let whole = self.whole_operands();
        let values = loaded.chain(&self.outputs).chain(scratch).chain(&whole);
        let mut symbols: Vec<Symbol> = values.flat_map(Value::shape).flat_map(Index::symbols).collect();
        symbols.extend(exprs.iter().flat_map(Expr::own_symbols));
        symbols.extend(self.regions().iter().flat_map(|region| &region.nodes).flat_map(Node::symbols));
        symbols
    }

    /// Whether the node is, or holds, a check: a kernel that is there only to fail.
    pub fn has_check(&self) -> bool {
        match &self.kind {
            NodeKind::Kernel(_) => self.outputs.is_empty() && self.defines.is_empty(),
            _ => self.regions().iter().flat_map(|region| &region.nodes).any(Node::has_check),
        }
    }

    /// Whether the node may end the program with a status.
    pub fn may_fail(&self) -> bool {
        let differ = |a: &[Value], b: &[Value]| a.iter().zip(b).any(|(a, b)| a.shape() != b.shape());
        let by_itself = match &self.kind {
            NodeKind::Kernel(kernel) => Stmt::all_in(&kernel.body).iter().any(|s| matches!(s, Stmt::Fail(_))),
            NodeKind::If(_) => self.regions().iter().any(|arm| differ(&arm.results, &self.outputs)),
            NodeKind::Loop(Loop { initial, parameters, body, .. }) => {
                differ(initial, parameters) || differ(&body.results, parameters)
            }
            NodeKind::Compute(_) | NodeKind::Update(_) => false,
        };
        by_itself
            || !self.defines.is_empty()
            || self.regions().iter().flat_map(|region| &region.nodes).any(Node::may_fail)
    }

    /// The calls of the user's functions in the node and its regions.
    pub fn external_calls(&self) -> Vec<&ExternalCall> {
        let NodeKind::Kernel(kernel) = &self.kind else {
            return self
                .regions()
                .into_iter()
                .flat_map(|region| &region.nodes)
                .flat_map(Node::external_calls)
                .collect();
        };
        let all = Stmt::all_in(&kernel.body).into_iter();
        all.filter_map(|stmt| if let Stmt::External(call) = stmt { Some(call) } else { None }).collect()
    }

    /// Whether two runs on the same operands can differ.
    pub fn is_random(&self) -> bool {
        match &self.kind {
            NodeKind::Kernel(kernel) => Stmt::all_in(&kernel.body).iter().any(|s| matches!(s, Stmt::Tick(_))),
            _ => self.regions().iter().flat_map(|region| &region.nodes).any(Node::is_random),
        }
    }

    /// Whether the node's one output can take the memory of an operand as the node runs.
    pub fn may_overwrite(&self, operand: &Value) -> bool {
        // The cheap tests come first, since a wide node is asked about each of its operands.
        let loads_all = |test: &dyn Fn(&[Index]) -> bool| {
            let exprs = Expr::all_in(self.own_exprs());
            exprs.iter().filter_map(Expr::as_load).all(|(value, at)| value != operand || test(at))
        };
        match (&self.kind, &self.outputs[..]) {
            (_, [output]) if output.elem() != operand.elem() => false,
            (NodeKind::Compute(compute), [output]) => {
                let written = Index::flatten(&Var::indices(&compute.axes), output.shape());
                output.count() == operand.count()
                    && loads_all(&|at| Index::flatten(at, operand.shape()) == written)
            }
            (NodeKind::Update(update), _) => update.base.as_ref() == Some(operand) && loads_all(&|_| false),
            _ => false,
        }
    }

    pub fn add_origins(&mut self, origins: &[Rc<Origin>]) {
        self.origins.extend_from_slice(origins);
        self.origins.sort();
        self.origins.dedup();
    }
}
