//! The reference interpreter: the meaning of a program, and the oracle for every later stage.
//!
//! It follows the definitions literally and checks every subscript. It knows no schedule.

mod evaluate;

use crate::*;
use evaluate::Evaluator;
use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RunError {
    /// The program ends as its generated C would.
    #[error("{0}")]
    Fault(#[from] Status),
    /// The program or its arguments break a rule of the IR.
    #[error("{0}")]
    Invalid(String),
}

/// Runs one call: from the open dimensions and [`Program::input_values`] to [`Program::output_values`].
pub fn interpret(program: &Program, dims: &[i64], inputs: &[Tensor]) -> Result<Vec<Tensor>, RunError> {
    interpret_observed(program, dims, inputs, &mut |_, _| {})
}

/// Sees each result of a node that has no regions, whenever it has been computed.
type Observer<'a> = &'a mut dyn FnMut(&Value, &Tensor);

/// [`interpret`], with a view of the values in between.
pub fn interpret_observed(
    program: &Program,
    dims: &[i64],
    inputs: &[Tensor],
    observe: Observer,
) -> Result<Vec<Tensor>, RunError> {
    let parameters = program.input_values();
    if dims.len() != program.dims.len() || inputs.len() != parameters.len() {
        return Err(RunError::Invalid("the number of dimensions or input buffers is wrong".into()));
    }
    program.check_dims(dims, &inputs[inputs.len() - program.states.len()..])?;
    let mut machine = Machine::default();
    machine.sizes.extend(program.dims.iter().cloned().zip(dims.iter().copied()));
    for (parameter, tensor) in parameters.iter().zip(inputs) {
        machine.bind(parameter, tensor.clone())?;
    }
    program.nodes.iter().try_for_each(|node| machine.run_observed(node, observe))?;
    program.output_values().iter().map(|value| machine.tensor(value)).collect()
}

/// The state of a run: the tensors and sizes defined so far.
#[derive(Default)]
pub struct Machine {
    tensors: HashMap<Value, Tensor>,
    sizes: HashMap<Symbol, i64>,
    ticks: u64,
}

impl Machine {
    pub fn tensor(&self, value: &Value) -> Result<Tensor, RunError> {
        let tensor = value.data().or_else(|| self.tensors.get(value));
        tensor.cloned().ok_or_else(|| RunError::Invalid("a tensor is used before it is defined".into()))
    }

    pub fn run_node(&mut self, node: &Node) -> Result<(), RunError> {
        self.run_observed(node, &mut |_, _| {})
    }

    fn run_observed(&mut self, node: &Node, observe: Observer) -> Result<(), RunError> {
        let outcome = match &node.kind {
            NodeKind::If(branch) => self.run_if(node, branch, observe),
            NodeKind::Loop(repeat) => self.run_loop(node, repeat, observe),
            _ => self.run_leaf(node, observe),
        };
        outcome.map_err(|error| match (error, node.origins.last()) {
            (RunError::Invalid(why), Some(origin)) => {
                RunError::Invalid(format!("{} {:?}: {why}", origin.operator.escape_debug(), origin.name))
            }
            (error, _) => error,
        })
    }

    fn size(&self, size: &Index) -> Result<i64, RunError> {
        let value = size.evaluate(&|symbol| self.sizes.get(symbol).copied());
        value.ok_or_else(|| RunError::Invalid(format!("the size {size} has no value")))
    }

    fn shape(&self, value: &Value) -> Result<Vec<usize>, RunError> {
        let extent = |extent| {
            let negative = |_| RunError::Invalid(format!("the extent {extent} is negative"));
            usize::try_from(self.size(extent)?).map_err(negative)
        };
        value.shape().iter().map(extent).collect()
    }

    fn bind(&mut self, value: &Value, tensor: Tensor) -> Result<(), RunError> {
        let shape = self.shape(value)?;
        if tensor.elem() != value.elem() || tensor.shape() != shape {
            return Err(RunError::Invalid(format!("expected {}{shape:?}, found {tensor:?}", value.elem())));
        }
        self.tensors.insert(value.clone(), tensor);
        Ok(())
    }

    fn define(&mut self, symbol: &Symbol, size: i64) -> Result<(), RunError> {
        let bound = symbol.bound().map_or(Ok(MAX_EXTENT), |bound| self.size(bound))?;
        if size < 0 {
            return Err(Status::ShapeMismatch.into());
        } else if size > bound.clamp(0, MAX_EXTENT) {
            return Err(Status::CapacityExceeded.into());
        }
        self.sizes.insert(symbol.clone(), size);
        Ok(())
    }

    /// Binds tensors that flow into values, and the node's symbols among those values' extents.
    fn receive(&mut self, node: &Node, values: &[Value], tensors: Vec<Tensor>) -> Result<(), RunError> {
        for (value, tensor) in values.iter().zip(&tensors) {
            for (extent, &size) in value.shape().iter().zip(tensor.shape()) {
                if let Some(symbol) = extent.as_symbol().filter(|symbol| node.defines.contains(symbol)) {
                    self.define(symbol, size as i64)?;
                } else if !extent.is(size as i64) && self.size(extent)? != size as i64 {
                    // A symbol that can only be 0 has folded away, and its capacity with it.
                    return Err(Status::CapacityExceeded.into());
                }
            }
        }
        values.iter().zip(tensors).try_for_each(|(value, tensor)| self.bind(value, tensor))
    }

    fn tensors(&self, values: &[Value]) -> Result<Vec<Tensor>, RunError> {
        values.iter().map(|value| self.tensor(value)).collect()
    }

    fn run_region(&mut self, region: &Region, observe: Observer) -> Result<Vec<Tensor>, RunError> {
        region.nodes.iter().try_for_each(|node| self.run_observed(node, observe))?;
        self.tensors(&region.results)
    }

    fn run_if(&mut self, node: &Node, branch: &If, observe: Observer) -> Result<(), RunError> {
        let taken = Evaluator::new(self, node, &[])?.scalar(&branch.condition)?.is_true();
        let results = self.run_region(if taken { &branch.then } else { &branch.otherwise }, observe)?;
        self.receive(node, &node.outputs, results)
    }

    fn run_loop(&mut self, node: &Node, repeat: &Loop, observe: Observer) -> Result<(), RunError> {
        let carried = repeat.parameters.len();
        self.receive(node, &repeat.parameters, self.tensors(&repeat.initial)?)?;
        let mut stacks: Vec<Vec<Tensor>> = vec![Vec::new(); node.outputs.len() - carried];
        let mut iterations = 0;
        while iterations < self.size(&repeat.trips)? {
            if let Some(condition) = repeat.condition
                && !self.tensor(&repeat.parameters[condition])?.iter().all(Scalar::is_true)
            {
                break;
            }
            self.sizes.insert(repeat.counter.clone(), iterations);
            iterations += 1;
            repeat.count.iter().try_for_each(|count| self.define(count, iterations))?;
            let mut results = self.run_region(&repeat.body, observe)?;
            for (stack, item) in stacks.iter_mut().zip(results.split_off(carried)) {
                if stack.first().is_some_and(|first| first.shape() != item.shape()) {
                    return Err(Status::ShapeMismatch.into());
                }
                stack.push(item);
            }
            self.receive(node, &repeat.parameters, results)?;
        }
        let mut results = self.tensors(&repeat.parameters)?;
        for (output, items) in node.outputs[carried..].iter().zip(stacks) {
            let unset =
                |extent: &Index| extent.as_symbol().is_some_and(|symbol| node.defines.contains(symbol));
            let mut shape = vec![items.len()];
            for (axis, extent) in output.shape()[1..].iter().enumerate() {
                shape.push(match items.first() {
                    Some(item) => item.shape()[axis],
                    None if unset(extent) => 0,
                    None => self.size(extent)? as usize,
                });
            }
            let bytes: Vec<u8> = items.iter().flat_map(|item| item.bytes().iter().copied()).collect();
            results.push(Tensor::from_bytes(output.elem(), shape, bytes).expect("the items have one shape"));
        }
        self.receive(node, &node.outputs, results)
    }

    fn run_leaf(&mut self, node: &Node, observe: Observer) -> Result<(), RunError> {
        let scratch = if let NodeKind::Kernel(kernel) = &node.kind { &kernel.scratch[..] } else { &[] };
        let mut evaluator = Evaluator::new(self, node, &[&node.outputs, scratch].concat())?;
        let effects = evaluator.run(&node.as_statements())?;
        self.ticks = effects.ticks;
        effects.sizes.iter().try_for_each(|(symbol, size)| self.define(symbol, *size))?;
        for (output, tensor) in node.outputs.iter().zip(effects.written) {
            observe(output, &tensor);
            self.bind(output, tensor)?;
        }
        Ok(())
    }
}

impl Node {
    /// The plainest imperative form of a Compute, Update or Kernel.
    pub fn as_statements(&self) -> Vec<Stmt> {
        match &self.kind {
            NodeKind::Compute(compute) => {
                let at = Var::indices(&compute.axes);
                let stores = self.outputs.iter().zip(&compute.results);
                nest(
                    &compute.axes,
                    stores.map(|(o, e)| Stmt::Store(o.clone(), at.clone(), e.clone())).collect(),
                )
            }
            NodeKind::Update(update) => {
                let output = &self.outputs[0];
                let copy =
                    update.base.iter().map(|base| Write::new(base.shape(), |at| (at.to_vec(), base.at(at))));
                copy.chain(update.writes.iter().cloned())
                    .flat_map(|write| write.as_statements(output))
                    .collect()
            }
            NodeKind::Kernel(kernel) => kernel.body.clone(),
            NodeKind::If(_) | NodeKind::Loop(_) => Vec::new(),
        }
    }
}

impl Write {
    pub fn as_statements(&self, output: &Value) -> Vec<Stmt> {
        let mut current = Rewriter::default();
        current.set_local(&self.current, output.at(&self.subscripts));
        let store = vec![Stmt::Store(output.clone(), self.subscripts.clone(), current.expr(&self.value))];
        let body =
            if self.guard.is(1.0) { store } else { vec![Stmt::If(self.guard.clone(), store, Vec::new())] };
        nest(&self.axes, body)
    }
}

fn nest(axes: &[Var], body: Vec<Stmt>) -> Vec<Stmt> {
    axes.iter().rev().fold(body, |inner, axis| vec![Stmt::For(axis.clone(), inner)])
}
