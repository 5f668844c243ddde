//! Walks graphs: checks each node against its schema, and hands it to its lowering.

use super::context::{Current, Scope};
use super::functions::with_bindings;
use super::reads::Reads;
use super::{Context, Operand, Outputs, StringPool};
use crate::model::{Graph, Node};
use crate::{Error, Result, bail, limits, ops, schema};
use kilnc_nn::Checks;
use kilnc_nn::sizes::Sizing;
use std::mem::replace;

impl Context<'_> {
    /// Gives every value that the graph defines. Inputs past the arguments stay undefined.
    pub(super) fn lower_in_scope(&mut self, graph: &Graph, arguments: Vec<Operand>) -> Result<Scope> {
        // Graphs that are passed to functions nest in ways that reading the model does not show.
        limits::check_nesting(self.depth)?;
        let mut scope: Scope = graph.inputs.iter().map(|input| input.name.clone()).zip(arguments).collect();
        for (name, data) in &graph.initializers {
            let constant =
                Operand::constant(data).map_err(|error| error.within(format!("tensor '{name}'")))?;
            scope.insert(name.clone(), constant);
        }
        self.scopes.push(scope);
        self.depth += 1;
        let lowered = self.lower_nodes(graph, &graph.nodes);
        self.depth -= 1;
        let scope = self.scopes.pop().expect("it was pushed above");
        lowered.map(|()| scope)
    }

    /// `nodes` are the last ones of the graph.
    pub(super) fn lower_nodes(&mut self, graph: &Graph, nodes: &[Node]) -> Result<()> {
        for (position, node) in nodes.iter().enumerate() {
            if let Err(error) = self.lower_node(node) {
                let question = self.question_in(&error).ok_or(error)?;
                return self.split(graph, &nodes[position..], question);
            }
        }
        Ok(())
    }

    fn lookup(&self, name: &str) -> Option<&Operand> {
        self.scopes.iter().rev().find_map(|scope| scope.get(name))
    }

    pub(super) fn named(&self, name: &str) -> Result<Operand> {
        self.lookup(name)
            .cloned()
            .ok_or_else(|| Error::new(format!("'{name}' is an operand that was left out")))
    }

    pub(super) fn lower_node(&mut self, node: &Node) -> Result<()> {
        // A name without a value is an optional input that a function's caller left out.
        let mut inputs: Vec<Option<Operand>> =
            node.inputs.iter().map(|name| self.lookup(name).cloned()).collect();
        inputs.truncate(inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        if self.options.numbers.are_replaceable() {
            self.mark_replaceable(node, &mut inputs).map_err(|error| self.located(error, node))?;
        }
        let current = Current { node: with_bindings(node, &self.bindings), inputs, ..Current::default() };
        let outer = replace(&mut self.current, current);
        let origin = self.set_origin(&node.operator(), node.label(), super::quantization::kind(node));
        let first_new = self.nodes().len();
        let outputs = self.dispatch().and_then(|outputs| self.checked(outputs));
        for outputs in outputs.iter() {
            self.mark_quantized(outputs);
        }
        self.restore_origin(origin);
        if outputs.is_err() {
            self.keep_visible_question();
        }
        let imposes_capacity = replace(&mut self.current, outer).imposes_capacity.get();
        let outputs = outputs.map_err(|error| self.located(error, node))?;
        self.sizes.follow(&self.builder.nodes()[first_new..], imposes_capacity);
        let named = node.outputs.iter().zip(outputs).filter(|(name, _)| !name.is_empty());
        let scope = self.scopes.last_mut().expect("a node is in a graph");
        scope.extend(named.map(|(name, operand)| (name.clone(), operand)));
        Ok(())
    }

    fn dispatch(&mut self) -> Result<Outputs> {
        self.nodes_lowered += 1;
        if self.nodes_lowered > limits::EXPANDED_NODES {
            let most = limits::EXPANDED_NODES;
            let cause =
                format!("settling the shapes of nested loops and branches exceeds the limit of {most} nodes");
            return Err(Error::new(cause).remedy(self.pin_or("nest fewer loops and branches")));
        }
        match self.model.function(self.node()) {
            Some(function) => self.call(function),
            None => self.apply_builtin(),
        }
    }

    pub(super) fn apply_builtin(&mut self) -> Result<Outputs> {
        let (Ok(schema), Some(operator)) = (schema::find(self.node()), ops::find(self.node())) else {
            return self.apply_custom();
        };
        schema.check_node(self.node())?;
        let types: Vec<_> =
            self.current.inputs.iter().map(|input| Some(input.as_ref()?.schema_type())).collect();
        schema.check_types(&types)?;
        self.current.schema = Some(schema);
        self.current.moves_strings =
            operator.moves_strings && types.iter().flatten().any(|name| name == "string");
        if self.widen_halves(operator) {
            return self.apply(operator).map(|outputs| self.round_to_halves(outputs));
        } else if !self.current.moves_strings {
            return self.apply(operator);
        }
        let pool = StringPool::gather(&mut self.builder, self.current.inputs.iter_mut().flatten());
        let Outputs(moved) = self.apply(operator)?;
        let restored = moved.iter().map(|rows| Ok(pool.restore(&mut self.builder, rows.tensor()?.clone())));
        restored.collect::<Result<_>>().map(Outputs)
    }

    fn apply(&mut self, operator: &ops::Operator) -> Result<Outputs> {
        // Preparing the inputs has read them all.
        self.current.reads = Reads::default();
        let outputs = (operator.lower)(self)?;
        self.check_all_read().map(|()| outputs)
    }

    fn checked(&mut self, Outputs(mut outputs): Outputs) -> Result<Vec<Operand>> {
        if let Some(missing) = (outputs.len()..self.node().outputs.len()).find(|&n| self.wants(n)) {
            bail!("the node names output {missing}, and with these attributes it has only {}", outputs.len());
        }
        for output in &mut outputs {
            if let Operand::Tensor(value) = output {
                *value = self.with_short_formulas(value);
            }
            let rank = output.shape().map_or(0, <[_]>::len);
            limits::check_rank(rank)?;
            output.storage().iter().try_for_each(|value| self.check_limits(value.elem(), value.shape()))?;
        }
        Ok(outputs)
    }

    /// Names the node, and for the innermost one its operands.
    fn located(&self, mut error: Error, node: &Node) -> Error {
        const OPERANDS_SHOWN: usize = 10;
        if error.places().is_empty() {
            for (n, name) in node.inputs.iter().enumerate().take(OPERANDS_SHOWN) {
                if let Some(operand) = self.lookup(name) {
                    error = error.note(format!("input {n}, '{name}': {operand}"));
                }
            }
        }
        node.blamed(error)
    }
}
