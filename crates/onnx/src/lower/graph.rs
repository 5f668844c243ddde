//! Walks graphs: checks each node against its schema, and hands it to its lowering or expands its function.

use super::context::{Current, Scope};
use super::reads::Reads;
use super::{Context, Operand, Outputs, StringPool};
use crate::model::{Attribute, Function, Graph, Node};
use crate::{Error, Result, bail, ensure, limits, ops, schema};
use kilnc_ir::Symbol;
use kilnc_nn::Checks;
use std::mem::replace;

impl Context<'_> {
    /// Lowers a subgraph of the current node on the given arguments, and gives its outputs.
    pub fn lower_graph(&mut self, graph: &Graph, arguments: Vec<Operand>) -> Result<Vec<Operand>> {
        ensure!(
            arguments.len() == graph.inputs.len(),
            "graph '{}' has {} inputs, and is given {}",
            graph.name,
            graph.inputs.len(),
            arguments.len()
        );
        let scope = self.lower_in_scope(graph, arguments)?;
        let output = |name: &String| scope.get(name).cloned().map_or_else(|| self.named(name), Ok);
        graph.outputs.iter().map(|info| output(&info.name)).collect()
    }

    /// Gives every value that the graph defines. Inputs past the arguments stay undefined.
    pub(super) fn lower_in_scope(&mut self, graph: &Graph, arguments: Vec<Operand>) -> Result<Scope> {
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
        let current = Current { node: self.with_bindings(node), inputs, ..Current::default() };
        let outer = replace(&mut self.current, current);
        let origin = self.set_origin(&node.operator(), node.label(), super::quantization::kind(node));
        let first_new = self.nodes().len();
        let outputs = self.dispatch().and_then(|outputs| self.checked(outputs));
        outputs.iter().for_each(|outputs| self.mark_quantized(outputs));
        self.restore_origin(origin);
        if outputs.is_err() {
            self.keep_visible_question();
        }
        let imposes_capacity = replace(&mut self.current, outer).imposes_capacity.get();
        let outputs = outputs.map_err(|error| self.located(error, node))?;
        for node in &self.builder.nodes()[first_new..] {
            node.defines.iter().filter(|_| imposes_capacity).for_each(Symbol::impose);
            self.symbolic_values.follow(node);
            self.value_bounds.follow(node);
        }
        let named = node.outputs.iter().zip(outputs).filter(|(name, _)| !name.is_empty());
        let scope = self.scopes.last_mut().expect("a node is in a graph");
        scope.extend(named.map(|(name, operand)| (name.clone(), operand)));
        Ok(())
    }

    /// The node with the caller's attributes in place of references to them.
    fn with_bindings(&self, node: &Node) -> Node {
        let mut node = node.clone();
        node.attributes.retain(|_, attribute| match attribute {
            Attribute::Reference(name) => {
                self.bindings.get(name).map(|bound| *attribute = bound.clone()).is_some()
            }
            _ => true,
        });
        node
    }

    fn dispatch(&mut self) -> Result<Outputs> {
        self.nodes_lowered += 1;
        if self.nodes_lowered > limits::EXPANDED_NODES {
            let most = limits::EXPANDED_NODES;
            let cause =
                format!("settling the shapes of nested loops and branches exceeds the limit of {most} nodes");
            return Err(Error::new(cause).remedy(self.pin_or("nest fewer loops and branches")));
        }
        if let Some(function) = self.model.function(self.node()) {
            return self.call(function);
        }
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

    fn call(&mut self, function: &Function) -> Result<Outputs> {
        let (node, body) = (self.node(), &function.body);
        let (given, taken) = (self.input_count(), body.inputs.len());
        ensure!(given <= taken, "too many inputs: function '{}' takes {taken}, and has {given}", body.name);
        if node.subgraphs().next().is_some() {
            bail!("a graph cannot be passed to a function as an attribute");
        }
        let mut bindings = function.defaults.clone();
        bindings.extend(node.attributes.clone());
        let arguments = body.inputs.iter().zip(&self.current.inputs);
        let arguments =
            arguments.filter_map(|(input, operand)| Some((input.name.clone(), operand.clone()?))).collect();

        let outer = (replace(&mut self.scopes, vec![arguments]), replace(&mut self.bindings, bindings));
        let results = self.lower_in_scope(body, Vec::new()).and_then(|scope| {
            self.scopes.push(scope);
            body.outputs.iter().map(|output| self.named(&output.name)).collect()
        });
        (self.scopes, self.bindings) = outer;
        results.map(Outputs)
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
