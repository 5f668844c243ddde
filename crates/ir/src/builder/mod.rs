//! Builds nodes from index notation.
//!
//! ```
//! use kilnc_ir::{Builder, Elem, Index, Value, at, sum};
//!
//! let [m, n, k] = [2, 3, 4].map(Index::from);
//! let (a, b) = (Value::new(Elem::F32, &[m.clone(), k.clone()]), Value::new(Elem::F32, &[k.clone(), n.clone()]));
//! let mut builder = Builder::default();
//! let c = builder.compute(Elem::F32, &[m, n], |i| sum(&[k], |r| at!(a[&i[0], &r[0]]) * at!(b[&r[0], &i[1]])));
//! assert_eq!(c.static_shape(), Some(vec![2, 3]));
//! ```

mod comprehension;
mod control;
mod kernel;
mod movement;
mod tracking;

pub use control::{LoopStart, RegionError};
pub use kernel::KernelBuilder;

use crate::interp::Machine;
use crate::*;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

/// `at!(x[i, j + 1, 0])` loads an element; subscripts are anything that converts to an [`Index`].
#[macro_export]
macro_rules! at {
    ($tensor:ident[$($subscript:expr),*]) => {
        $tensor.at(&[$($crate::Index::from($subscript)),*])
    };
}

/// `shape![n, 3, &extent]` is a `Vec<Index>`.
#[macro_export]
macro_rules! shape {
    ($($extent:expr),* $(,)?) => {
        ::std::vec::Vec::<$crate::Index>::from([$($crate::Index::from($extent)),*])
    };
}

/// Work that [`Builder::evaluate`] will do, in elements of all the tensors involved.
const EVALUATION_LIMIT: i64 = 1 << 24;

#[derive(Default)]
pub struct Builder {
    nodes: Vec<Node>,
    /// The nodes of the enclosing regions, outermost first.
    suspended: Vec<Vec<Node>>,
    origins: Vec<Rc<Origin>>,
    origins_made: usize,
    /// The producers of values that depend on constants alone.
    constant_producers: HashMap<Value, Rc<Node>>,
}

/// A check fails whatever the inputs are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AlwaysFails(pub Status);

impl Builder {
    /// Attributes the nodes that follow to a node of the source model. Gives the origin until now.
    pub fn set_origin(&mut self, operator: &str, name: &str, kind: OriginKind) -> Option<Rc<Origin>> {
        self.origins_made += 1;
        let origin = Origin {
            position: self.origins_made,
            operator: operator.to_owned(),
            name: name.to_owned(),
            kind,
        };
        std::mem::replace(&mut self.origins, vec![Rc::new(origin)]).pop()
    }

    pub fn restore_origin(&mut self, origin: Option<Rc<Origin>>) {
        self.set_origins(origin.into_iter().collect());
    }

    /// For a pass that rebuilds a node.
    pub fn set_origins(&mut self, origins: Vec<Rc<Origin>>) {
        self.origins = origins;
    }

    /// The nodes built so far in the innermost region.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn into_nodes(self) -> Vec<Node> {
        self.nodes
    }

    pub fn finish(self, dims: Vec<Symbol>, inputs: Vec<Port>, outputs: Vec<Port>) -> Program {
        Program { dims, inputs, outputs, nodes: self.nodes, ..Program::default() }
    }

    pub fn push(&mut self, kind: NodeKind, outputs: Vec<Value>, defines: Vec<Symbol>) {
        let node = Node { kind, outputs, defines, origins: self.origins.clone() };
        let own = |value: &Value| match &node.kind {
            NodeKind::Kernel(kernel) => node.outputs.contains(value) || kernel.scratch.contains(value),
            _ => false,
        };
        let is_constant = node.reads().iter().all(|value| self.is_constant(value) || own(value))
            && node.symbols().is_empty()
            && node.defines.is_empty()
            && !node.is_random();
        if is_constant {
            let shared = Rc::new(node.clone());
            self.constant_producers.extend(node.outputs.iter().map(|value| (value.clone(), shared.clone())));
        }
        self.nodes.push(node);
    }

    /// Whether the value depends on constants alone.
    pub fn is_constant(&self, value: &Value) -> bool {
        value.data().is_some() || self.constant_producers.contains_key(value)
    }

    /// The contents of a value that depends on constants alone and is not too large to compute now.
    pub fn evaluate(&self, value: &Value) -> Option<Tensor> {
        if let Some(tensor) = value.data() {
            return Some(tensor.clone());
        }
        let mut needed = vec![self.constant_producers.get(value)?];
        let mut seen = HashSet::new();
        let mut next = 0;
        let mut work = 0i64;
        while let Some(&node) = needed.get(next) {
            next += 1;
            work =
                node.outputs.iter().fold(work, |sum, output| sum.saturating_add(output.count().range().max));
            let producers = node.reads().into_iter().filter_map(|read| self.constant_producers.get(&read));
            needed.extend(producers.filter(|producer| seen.insert(Rc::as_ptr(producer))));
        }
        if work > EVALUATION_LIMIT {
            return None;
        }
        // Operands are made before the outputs that are computed from them.
        needed.sort_by_key(|node| node.outputs.iter().max());
        needed.dedup_by_key(|node| Rc::as_ptr(node));
        let mut machine = Machine::default();
        needed.iter().try_for_each(|node| machine.run_node(node)).ok()?;
        let tensor = machine.tensor(value).ok()?;
        let is_replaceable = needed.iter().any(|node| node.reads().iter().any(Value::is_replaceable));
        Some(if is_replaceable { tensor.into_replaceable() } else { tensor })
    }

    /// A tensor given element by element. The result of each is cast to `elem`.
    pub fn compute(&mut self, elem: Elem, shape: &[Index], element: impl FnOnce(&[Index]) -> Expr) -> Value {
        self.compute_many(shape, |at| vec![element(at).cast(elem)]).remove(0)
    }

    /// Several tensors of one shape that share their work, such as the results of a [`fold`].
    pub fn compute_many(
        &mut self,
        shape: &[Index],
        elements: impl FnOnce(&[Index]) -> Vec<Expr>,
    ) -> Vec<Value> {
        let axes = Var::over(shape);
        let results = elements(&Var::indices(&axes));
        self.add_compute(Compute { axes, results })
    }

    pub fn add_compute(&mut self, compute: Compute) -> Vec<Value> {
        let outputs: Vec<Value> =
            (0..compute.results.len()).map(|n| tracking::computed(&compute, n)).collect();
        let (live, results): (Vec<Value>, Vec<Expr>) = outputs
            .iter()
            .cloned()
            .zip(compute.results)
            .filter(|(output, _)| output.data().is_none())
            .unzip();
        if !live.is_empty() {
            self.push(NodeKind::Compute(Compute { axes: compute.axes, results }), live, Vec::new());
        }
        outputs
    }

    /// An elementwise function of one tensor; the result has the type that the function gives.
    pub fn map(&mut self, value: &Value, function: impl FnOnce(Expr) -> Expr) -> Value {
        self.compute_many(value.shape(), |at| vec![function(value.at(at))]).remove(0)
    }

    /// A copy of `base`, changed by the writes in order.
    pub fn update(&mut self, base: &Value, writes: Vec<Write>) -> Value {
        self.add_update(base.elem(), base.shape(), Update { base: Some(base.clone()), writes })
    }

    /// A tensor made of writes that together cover it.
    pub fn assemble(&mut self, elem: Elem, shape: &[Index], writes: Vec<Write>) -> Value {
        self.add_update(elem, shape, Update { base: None, writes })
    }

    fn add_update(&mut self, elem: Elem, shape: &[Index], mut update: Update) -> Value {
        update.writes.retain(|write| write.axes.iter().all(|axis| axis.extent().range().max > 0));
        for write in update.writes.iter_mut() {
            write.value = write.value.cast(elem);
        }
        let output = tracking::updated(elem, shape, &update);
        if output.data().is_none() {
            self.push(NodeKind::Update(update), vec![output.clone()], Vec::new());
        }
        output
    }

    /// Ends the program with `status` at run time unless the condition holds.
    pub fn require(&mut self, condition: Expr, status: Status) -> Result<(), AlwaysFails> {
        self.require_all(&[], |_| condition, status)
    }

    /// [`Builder::require`] at every point of a domain.
    pub fn require_all(
        &mut self,
        extents: &[Index],
        condition: impl FnOnce(&[Index]) -> Expr,
        status: Status,
    ) -> Result<(), AlwaysFails> {
        let axes = Var::over(extents);
        let condition = condition(&Var::indices(&axes));
        let holds = tracking::unrolled(&condition.reduced_over(BinaryOp::And, axes.clone()));
        match holds.as_const() {
            Some(known) if known.is_true() => {}
            Some(_) => return Err(AlwaysFails(status)),
            None => {
                let check = Stmt::If(!condition, vec![Stmt::Fail(status)], Vec::new());
                let body =
                    vec![axes.into_iter().rev().fold(check, |inner, axis| Stmt::For(axis, vec![inner]))];
                self.push(NodeKind::Kernel(Kernel { scratch: Vec::new(), body }), Vec::new(), Vec::new());
            }
        }
        Ok(())
    }

    /// Makes an index fit to be an extent. One that is read from data becomes a fresh symbol up to `bound`.
    /// A negative value, or one read from data that is past the bound, is a fault.
    pub fn size(&mut self, size: Index, bound: impl Into<Index>) -> Result<Index, AlwaysFails> {
        if !size.is_size() {
            return Ok(self.kernel(|kernel| kernel.define(size, bound)));
        }
        self.require(size.at_least(0), Status::ShapeMismatch)?;
        Ok(size)
    }
}

impl Write {
    /// Stores a value at each point of a domain; `place` gives the subscripts and the value.
    pub fn new(extents: &[Index], place: impl FnOnce(&[Index]) -> (Vec<Index>, Expr)) -> Write {
        Write::combining(Elem::Bool, extents, |at, _| {
            let (subscripts, value) = place(at);
            (true.into(), subscripts, value)
        })
    }

    /// The general form. `place` also gets the element being replaced, of type `elem`, and also gives a guard.
    pub fn combining(
        elem: Elem,
        extents: &[Index],
        place: impl FnOnce(&[Index], Expr) -> (Expr, Vec<Index>, Expr),
    ) -> Write {
        let axes = Var::over(extents);
        let current = Local::new(elem);
        let (guard, subscripts, value) = place(&Var::indices(&axes), current.get());
        Write { axes, guard, subscripts, current, value }
    }

    pub fn is_combining(&self) -> bool {
        self.value.contains(&self.current.get())
    }
}
