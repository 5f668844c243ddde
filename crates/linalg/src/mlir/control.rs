//! The loops and branches of `scf`, and the If and Loop nodes made of them.

use super::printer::{Operand, Printer, names, tensor_type, types};
use super::{Result, inexpressible};
use kilnc_ir::{If, Index, Loop, Node, Region, Status, Symbol, Value};

fn assignments(arguments: &[Operand], initial: &[Operand]) -> String {
    let pairs =
        arguments.iter().zip(initial).map(|(argument, value)| format!("{} = {}", argument.0, value.0));
    pairs.collect::<Vec<_>>().join(", ")
}

impl Printer<'_> {
    pub fn block_header(&mut self, arguments: &[Operand]) {
        let declared: Vec<String> = arguments.iter().map(|(name, ty)| format!("{name}: {ty}")).collect();
        self.line(format!("^bb0({}):", declared.join(", ")));
    }

    pub fn begin_if(&mut self, results: &[Operand], condition: &str) {
        self.op_with(results, format!("scf.if {condition} -> ({}) {{", types(results)));
    }

    /// `body` gets the counter and the carried values, and gives the next ones.
    pub fn counted_loop(
        &mut self,
        extent: &str,
        initial: &[Operand],
        body: impl FnOnce(&mut Self, String, Vec<Operand>) -> Result<Vec<Operand>>,
    ) -> Result<Vec<Operand>> {
        let zero = self.index_constant(0)?;
        let one = self.index_constant(1)?;
        let results = self.fresh_like(initial);
        let counter = self.fresh();
        let arguments = self.fresh_like(initial);
        let carried = match initial {
            [] => String::new(),
            _ => format!(" iter_args({}) -> ({})", assignments(&arguments, initial), types(initial)),
        };
        self.op_with(&results, format!("scf.for {counter} = {zero} to {extent} step {one}{carried} {{"));
        self.region("scf.yield", "}", |printer| body(printer, counter, arguments))?;
        Ok(results)
    }

    pub fn while_loop(
        &mut self,
        initial: &[Operand],
        continues: impl FnOnce(&mut Self, &[Operand]) -> Result<String>,
        body: impl FnOnce(&mut Self, &[Operand]) -> Result<Vec<Operand>>,
    ) -> Result<Vec<Operand>> {
        let [results, tested, arguments] = [(); 3].map(|()| self.fresh_like(initial));
        let assigned = assignments(&tested, initial);
        let types = types(initial);
        self.op_with(&results, format!("scf.while ({assigned}) : ({types}) -> ({types}) {{"));
        self.region("", "} do {", |printer| {
            let condition = continues(printer, &tested)?;
            let passed =
                if tested.is_empty() { String::new() } else { format!(" {} : {types}", names(&tested)) };
            printer.line(format!("scf.condition({condition}){passed}"));
            Ok(Vec::new())
        })?;
        self.block_header(&arguments);
        self.region("scf.yield", "}", |printer| body(printer, &arguments))?;
        Ok(results)
    }

    /// The IR simplifies on the strength of a size's bound, so the bound holds here too.
    pub fn define_size(&mut self, symbol: &Symbol, size: String) -> Result<()> {
        if let Some(bound) = symbol.bound() {
            self.assert_order(&bound.greatest(0), &size, "sge", Status::CapacityExceeded)?;
        }
        self.symbols.insert(symbol.clone(), size);
        Ok(())
    }

    /// Reads the node's own sizes off the tensors that have them as extents.
    fn read_sizes(&mut self, node: &Node, values: &[Value]) -> Result<()> {
        for value in values {
            for (axis, extent) in value.shape().iter().enumerate() {
                if let Some(symbol) = extent.as_symbol().filter(|symbol| node.defines.contains(symbol)) {
                    let size = self.extent_of(value, axis)?;
                    self.define_size(symbol, size)?;
                }
            }
        }
        Ok(())
    }

    /// The value under the type of `like`, which may know fewer or more of its extents.
    fn conformed(&mut self, value: &Value, like: &Value) -> Result<Operand> {
        let (name, from) = self.tensor(value)?;
        let to = tensor_type(like)?;
        Ok((if from == to { name } else { self.op(format!("tensor.cast {name} : {from} to {to}")) }, to))
    }

    fn arm(&mut self, region: &Region, outputs: &[Value]) -> Result<Vec<Operand>> {
        self.nodes(&region.nodes)?;
        region.results.iter().zip(outputs).map(|(result, output)| self.conformed(result, output)).collect()
    }

    pub fn branch(&mut self, node: &Node, branch: &If) -> Result<()> {
        let condition = self.expr(&branch.condition)?;
        let results = self.define(&node.outputs)?;
        self.begin_if(&results, &condition);
        self.region("scf.yield", "} else {", |printer| printer.arm(&branch.then, &node.outputs))?;
        self.region("scf.yield", "}", |printer| printer.arm(&branch.otherwise, &node.outputs))?;
        self.read_sizes(node, &node.outputs)
    }

    /// The loop carries the parameters, then the stacks at their capacity, then its counter if it can end early.
    pub fn repeat(&mut self, node: &Node, repeat: &Loop) -> Result<()> {
        let (last_values, stacks) = node.outputs.split_at(repeat.parameters.len());
        let capacity = repeat.count.as_ref().and_then(Symbol::bound).unwrap_or(&repeat.trips);
        let initial =
            repeat.initial.iter().zip(&repeat.parameters).map(|(value, like)| self.conformed(value, like));
        let mut initial = initial.collect::<Result<Vec<_>>>()?;
        for stack in stacks {
            let item_shape = &stack.shape()[1..];
            if item_shape.iter().flat_map(Index::symbols).any(|symbol| node.defines.contains(&symbol)) {
                return Err(inexpressible("stacking tensors whose shape is found inside the loop"));
            }
            initial.push(
                self.empty(&Value::new(
                    stack.elem(),
                    &[std::slice::from_ref(capacity), item_shape].concat(),
                ))?,
            );
        }
        let trips = self.index(&repeat.trips)?;
        let one = self.index_constant(1)?;
        let (results, iterations) = match repeat.condition {
            None => {
                let body = |printer: &mut Self, counter, state: Vec<Operand>| {
                    printer.iteration(node, repeat, counter, &state)
                };
                (self.counted_loop(&trips, &initial, body)?, trips)
            }
            Some(flag) => {
                let counter = initial.len();
                initial.push((self.index_constant(0)?, "index".to_string()));
                let continues = |printer: &mut Self, state: &[Operand]| {
                    let at = printer.index_list(&vec![Index::from(0); repeat.parameters[flag].rank()])?;
                    let wanted =
                        printer.op(format!("tensor.extract {}[{at}] : {}", state[flag].0, state[flag].1));
                    let allowed = printer.on_indices("cmpi slt,", &state[counter].0, &trips);
                    Ok(printer.op(format!("arith.andi {wanted}, {allowed} : i1")))
                };
                let mut results = self.while_loop(&initial, continues, |printer, state| {
                    let mut next =
                        printer.iteration(node, repeat, state[counter].0.clone(), &state[..counter])?;
                    next.push((printer.on_indices("addi", &state[counter].0, &one), "index".to_string()));
                    Ok(next)
                })?;
                let iterations = results.remove(counter).0;
                (results, iterations)
            }
        };
        self.tensors.extend(node.outputs.iter().cloned().zip(results.iter().map(|result| result.0.clone())));
        self.read_sizes(node, last_values)?;
        let Some(count) = &repeat.count else { return Ok(()) };
        self.symbols.insert(count.clone(), iterations);
        for (stack, (name, ty)) in stacks.iter().zip(&results[last_values.len()..]) {
            let slice = self.slice(&vec![Index::from(0); stack.rank()], stack.shape())?;
            let used =
                self.op(format!("tensor.extract_slice {name}{slice} : {ty} to {}", tensor_type(stack)?));
            self.tensors.insert(stack.clone(), used);
        }
        Ok(())
    }

    fn iteration(
        &mut self,
        node: &Node,
        repeat: &Loop,
        counter: String,
        state: &[Operand],
    ) -> Result<Vec<Operand>> {
        if let Some(capacity) = repeat.count.as_ref().and_then(Symbol::bound) {
            self.assert_order(capacity, &counter, "sgt", Status::CapacityExceeded)?;
        }
        self.symbols.insert(repeat.counter.clone(), counter);
        self.tensors
            .extend(repeat.parameters.iter().cloned().zip(state.iter().map(|carried| carried.0.clone())));
        self.read_sizes(node, &repeat.parameters)?;
        self.nodes(&repeat.body.nodes)?;
        let (values, items) = repeat.body.results.split_at(repeat.parameters.len());
        let mut next = Vec::new();
        for (value, parameter) in values.iter().zip(&repeat.parameters) {
            next.push(self.conformed(value, parameter)?);
        }
        for (item, stack) in items.iter().zip(&state[values.len()..]) {
            let offsets = [vec![repeat.counter.index()], vec![Index::from(0); item.rank()]].concat();
            let part = self.tensor(item)?;
            next.push(self.insert_slice(
                &part,
                stack,
                &offsets,
                &[&[Index::from(1)], item.shape()].concat(),
            )?);
        }
        Ok(next)
    }
}
