//! Checks the static rules of the IR: types, ranks, and that everything is defined before it is used.

use crate::*;
use std::collections::HashSet;
use std::hash::Hash;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct VerifyError(String);

type Verdict = Result<(), String>;

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

pub fn verify(program: &Program) -> Result<(), VerifyError> {
    let mut scope = Scope::default();
    let mut check = || {
        for symbol in program.dims.iter() {
            scope.symbols.push(symbol);
        }
        program.input_values().iter().try_for_each(|value| scope.define(value))?;
        program.nodes.iter().try_for_each(|node| scope.node(node))?;
        program.output_values().iter().try_for_each(|value| scope.use_value(value))?;
        program.states.iter().try_for_each(keeps_its_type)
    };
    check().map_err(VerifyError)
}

fn keeps_its_type(State { name, before, after, initial, .. }: &State) -> Verdict {
    let is_kept = (before.elem(), before.shape()) == (after.elem(), after.shape());
    ensure!(is_kept && before.static_shape().is_some(), "the state {name:?} goes from {before} to {after}");
    let fits = |pattern: &Tensor| pattern.elem() == before.elem() && !pattern.is_empty();
    ensure!(initial.as_ref().is_none_or(fits), "the state {name:?} cannot start as {initial:?}");
    Ok(())
}

/// A set that can be cut back to an earlier state.
struct Stack<T> {
    order: Vec<T>,
    members: HashSet<T>,
}

impl<T> Default for Stack<T> {
    fn default() -> Self {
        Stack { order: Vec::new(), members: HashSet::new() }
    }
}

impl<T: Clone + Eq + Hash> Stack<T> {
    fn push(&mut self, item: &T) {
        if self.members.insert(item.clone()) {
            self.order.push(item.clone());
        }
    }

    fn truncate(&mut self, length: usize) {
        for item in self.order.split_off(length) {
            self.members.remove(&item);
        }
    }
}

#[derive(Default)]
struct Scope {
    values: Stack<Value>,
    symbols: Stack<Symbol>,
    vars: Stack<Var>,
    locals: Stack<Local>,
    checked: Stack<Expr>,
}

impl Scope {
    fn nested(&mut self, check: impl FnOnce(&mut Scope) -> Verdict) -> Verdict {
        let Scope { values, symbols, vars, locals, checked } = self;
        let marks = [
            values.order.len(),
            symbols.order.len(),
            vars.order.len(),
            locals.order.len(),
            checked.order.len(),
        ];
        check(self)?;
        self.values.truncate(marks[0]);
        self.symbols.truncate(marks[1]);
        self.vars.truncate(marks[2]);
        self.locals.truncate(marks[3]);
        self.checked.truncate(marks[4]);
        Ok(())
    }

    fn define(&mut self, value: &Value) -> Verdict {
        ensure!(value.data().is_none() && !self.values.members.contains(value), "a tensor is defined twice");
        for extent in value.shape() {
            ensure!(extent.is_size() && extent.range().max >= 0, "{extent} cannot be an extent");
            self.index(extent)?;
        }
        self.values.push(value);
        Ok(())
    }

    fn use_value(&self, value: &Value) -> Verdict {
        ensure!(
            value.data().is_some() || self.values.members.contains(value),
            "a tensor is not defined here"
        );
        Ok(())
    }

    fn bind(&mut self, axes: &[Var]) -> Verdict {
        for axis in axes {
            ensure!(!self.vars.members.contains(axis), "a variable is bound inside its own scope");
            self.index(axis.extent())?;
            self.vars.push(axis);
        }
        Ok(())
    }

    fn node(&mut self, node: &Node) -> Verdict {
        let mut check = || {
            self.nested(|scope| scope.node_body(node))?;
            for symbol in node.defines.iter() {
                self.symbols.push(symbol);
            }
            node.outputs.iter().try_for_each(|output| self.define(output))
        };
        check().map_err(|why| match node.origins.last() {
            Some(origin) => format!("{} {:?}: {why}", origin.operator.escape_debug(), origin.name),
            None => why,
        })
    }

    fn node_body(&mut self, node: &Node) -> Verdict {
        match &node.kind {
            NodeKind::Compute(compute) => {
                ensure!(compute.results.len() == node.outputs.len(), "results and outputs differ in number");
                self.bind(&compute.axes)?;
                for (output, result) in node.outputs.iter().zip(&compute.results) {
                    ensure!(
                        output.shape() == Var::extents(&compute.axes),
                        "an output's shape is not the domain"
                    );
                    self.typed(result, output.elem())?;
                }
            }
            NodeKind::Update(update) => {
                let [output] = &node.outputs[..] else { return Err("an update has one output".into()) };
                if let Some(base) = &update.base {
                    self.use_value(base)?;
                    ensure!(
                        (base.elem(), base.shape()) == (output.elem(), output.shape()),
                        "the base's type differs"
                    );
                }
                update.writes.iter().try_for_each(|write| self.nested(|scope| scope.write(write, output)))?;
            }
            NodeKind::If(branch) => {
                self.typed(&branch.condition, Elem::Bool)?;
                for region in node.regions() {
                    self.nested(|scope| scope.region(region))?;
                    flows_into(&region.results, &node.outputs, 0)?;
                }
            }
            NodeKind::Loop(repeat) => self.loop_body(node, repeat)?,
            NodeKind::Kernel(kernel) => {
                let writable = [&node.outputs[..], &kernel.scratch].concat();
                writable.iter().try_for_each(|value| self.define(value))?;
                self.block(&kernel.body, &writable, false)?;
                for symbol in &node.defines {
                    let sets = |stmt: &Stmt| matches!(stmt, Stmt::Define(set, _) if set == symbol);
                    ensure!(kernel.body.iter().any(sets), "a size is not defined on every path");
                }
            }
        }
        Ok(())
    }

    fn loop_body(&mut self, node: &Node, repeat: &Loop) -> Verdict {
        let carried = repeat.parameters.len();
        ensure!(repeat.trips.is_size(), "the trip count {} is not a size", repeat.trips);
        self.index(&repeat.trips)?;
        repeat.initial.iter().try_for_each(|value| self.use_value(value))?;
        for symbol in node.defines.iter().chain([&repeat.counter]) {
            self.symbols.push(symbol);
        }
        repeat.parameters.iter().try_for_each(|value| self.define(value))?;
        if let Some(condition) = repeat.condition {
            let is_flag = |value: &Value| value.elem() == Elem::Bool && value.count().is(1);
            ensure!(repeat.parameters.get(condition).is_some_and(is_flag), "the condition is not one bool");
        }
        self.region(&repeat.body)?;
        ensure!(carried <= repeat.body.results.len().min(node.outputs.len()), "a loop has too few results");
        let (next, items) = repeat.body.results.split_at(carried);
        flows_into(&repeat.initial, &repeat.parameters, 0)?;
        flows_into(next, &repeat.parameters, 0)?;
        flows_into(&repeat.parameters, &node.outputs[..carried], 0)?;
        flows_into(items, &node.outputs[carried..], 1)
    }

    fn region(&mut self, region: &Region) -> Verdict {
        region.nodes.iter().try_for_each(|node| self.node(node))?;
        region.results.iter().try_for_each(|value| self.use_value(value))
    }

    fn write(&mut self, write: &Write, output: &Value) -> Verdict {
        self.bind(&write.axes)?;
        self.typed(&write.guard, Elem::Bool)?;
        self.subscripts(output, &write.subscripts)?;
        if write.current.elem() == output.elem() {
            self.locals.push(&write.current);
        }
        self.typed(&write.value, output.elem())
    }

    fn block(&mut self, block: &[Stmt], writable: &[Value], in_loop: bool) -> Verdict {
        self.nested(|scope| block.iter().try_for_each(|stmt| scope.statement(stmt, writable, in_loop)))
    }

    fn statement(&mut self, stmt: &Stmt, writable: &[Value], in_loop: bool) -> Verdict {
        match stmt {
            Stmt::Let(local, value) => {
                self.typed(value, local.elem())?;
                self.locals.push(local);
            }
            Stmt::Set(local, value) => {
                [&local.get(), value].iter().try_for_each(|e| self.typed(e, local.elem()))?
            }
            Stmt::Store(target, at, value) => {
                ensure!(writable.contains(target), "a store into another node's tensor");
                self.subscripts(target, at)?;
                self.typed(value, target.elem())?;
            }
            Stmt::For(var, body) => self.nested(|scope| {
                scope.bind(std::slice::from_ref(var))?;
                scope.block(body, writable, true)
            })?,
            Stmt::While(condition, body) => {
                self.typed(condition, Elem::Bool)?;
                self.block(body, writable, true)?;
            }
            Stmt::If(condition, then, otherwise) => {
                self.typed(condition, Elem::Bool)?;
                [then, otherwise].iter().try_for_each(|block| self.block(block, writable, in_loop))?;
            }
            Stmt::Break => ensure!(in_loop, "a break outside a loop"),
            Stmt::Fail(_) => {}
            Stmt::Define(symbol, size) => {
                ensure!(
                    symbol.bound().is_some_and(Index::is_size),
                    "a size has no bound in terms of other sizes"
                );
                [size].into_iter().chain(symbol.bound()).try_for_each(|index| self.index(index))?;
            }
            Stmt::Tick(local) => self.locals.push(local),
            Stmt::External(call) => {
                ensure!(
                    call.vectors().all(|vector| writable.contains(vector)),
                    "a call on another node's tensor"
                )
            }
            Stmt::DecodeImage(vectors) => {
                ensure!(
                    vectors.iter().all(|vector| writable.contains(vector)),
                    "decoding in another node's tensor"
                )
            }
        }
        Ok(())
    }

    fn subscripts(&mut self, value: &Value, at: &[Index]) -> Verdict {
        ensure!(at.len() == value.rank(), "{} subscripts for a tensor of rank {}", at.len(), value.rank());
        at.iter().try_for_each(|index| self.index(index))
    }

    fn index(&mut self, index: &Index) -> Verdict {
        for atom in index.atoms() {
            match atom {
                Atom::Symbol(symbol) => {
                    ensure!(self.symbols.members.contains(symbol), "a size is not defined here")
                }
                Atom::Var(var) => ensure!(self.vars.members.contains(var), "a variable is not bound here"),
                Atom::Read(expr, _) => self.typed(expr, Elem::I64)?,
                _ => atom.operands().into_iter().flatten().try_for_each(|operand| self.index(operand))?,
            }
        }
        Ok(())
    }

    fn typed(&mut self, expr: &Expr, elem: Elem) -> Verdict {
        ensure!(expr.elem() == elem, "expected {elem}, found {} in {expr}", expr.elem());
        if !self.checked.members.contains(expr) {
            self.expr(expr)?;
            self.checked.push(expr);
        }
        Ok(())
    }

    fn expr(&mut self, expr: &Expr) -> Verdict {
        match expr.kind() {
            ExprKind::Const(_) | ExprKind::HasByteDot => Ok(()),
            ExprKind::Index(index) | ExprKind::NonNegative(index) => self.index(index),
            ExprKind::Local(local) => {
                ensure!(self.locals.members.contains(local), "a local is not declared here");
                Ok(())
            }
            ExprKind::Load(value, at) => self.use_value(value).and_then(|()| self.subscripts(value, at)),
            ExprKind::Unary(op, a) => {
                ensure!(op.accepts(a.elem()), "{op:?} does not take {}", a.elem());
                self.typed(a, expr.elem())
            }
            ExprKind::Binary(op, a, b) => {
                ensure!(op.accepts(a.elem()), "{op:?} does not take {}", a.elem());
                self.typed(a, a.elem()).and_then(|()| self.typed(b, a.elem()))
            }
            ExprKind::Select(condition, a, b) => {
                self.typed(condition, Elem::Bool)?;
                [a, b].iter().try_for_each(|arm| self.typed(arm, expr.elem()))
            }
            ExprKind::Cast(a) => self.typed(a, a.elem()),
            ExprKind::Bitcast(a) => {
                ensure!(
                    a.elem().bytes() == expr.elem().bytes(),
                    "a bitcast from {} to {}",
                    a.elem(),
                    expr.elem()
                );
                self.typed(a, a.elem())
            }
            ExprKind::Reduce(reduction, _) => self.nested(|scope| {
                reduction.accumulators.iter().try_for_each(|a| scope.typed(&a.initial, a.local.elem()))?;
                scope.bind(&reduction.axes)?;
                for accumulator in reduction.accumulators.iter() {
                    scope.locals.push(&accumulator.local);
                }
                reduction.accumulators.iter().try_for_each(|a| scope.typed(&a.next, a.local.elem()))
            }),
        }
    }
}

fn flows_into(sources: &[Value], targets: &[Value], added_axes: usize) -> Verdict {
    ensure!(sources.len() == targets.len(), "{} values flow into {}", sources.len(), targets.len());
    for (source, target) in sources.iter().zip(targets) {
        let fits = source.elem() == target.elem() && source.rank() + added_axes == target.rank();
        ensure!(fits, "{source} flows into {target}");
    }
    Ok(())
}
