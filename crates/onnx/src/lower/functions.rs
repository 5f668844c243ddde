//! Expands calls of a model's own functions.

use super::context::Scope;
use super::{Context, Operand, Outputs};
use crate::model::{Attribute, Function, Graph, Node};
use crate::{Error, Result, ensure};
use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::Arc;

/// A graph that was passed to a function, with what its names and references mean where it was written.
#[derive(Clone)]
pub(super) struct Closure {
    graph: Arc<Graph>,
    captured: Scope,
    bindings: BTreeMap<String, Attribute>,
}

/// The node with the caller's attributes in place of references to them.
pub(super) fn with_bindings(node: &Node, bindings: &BTreeMap<String, Attribute>) -> Node {
    let mut node = node.clone();
    node.attributes.retain(|_, attribute| match attribute {
        Attribute::Reference(name) => bindings.get(name).map(|bound| *attribute = bound.clone()).is_some(),
        _ => true,
    });
    node
}

/// The attributes of a call whose own references are resolved.
pub(super) fn bindings(function: &Function, call: &Node) -> BTreeMap<String, Attribute> {
    function.defaults.clone().into_iter().chain(call.attributes.clone()).collect()
}

impl Context<'_> {
    pub(super) fn call(&mut self, function: &Function) -> Result<Outputs> {
        let body = &function.body;
        let bindings = bindings(function, self.node());
        let given = self.input_count();
        let taken = body.inputs.len();
        ensure!(given <= taken, "too many inputs: function '{}' takes {taken}, and has {given}", body.name);
        let arguments = body.inputs.iter().zip(&self.current.inputs);
        let arguments =
            arguments.filter_map(|(input, operand)| Some((input.name.clone(), operand.clone()?))).collect();
        let open_closures = self.closures.len();
        for (name, attribute) in &bindings {
            let Attribute::Graph(graph) = attribute else { continue };
            if !self.has(name) && !graph.captures.is_empty() {
                self.closures.truncate(open_closures);
                return Err(Error::new(format!(
                    "the default of attribute '{name}' reads names from outside itself"
                ))
                .remedy("give the graph in the call"));
            } else if self.closure_of(graph).is_none() {
                let captured =
                    graph.captures.iter().filter_map(|name| Some((name.clone(), self.named(name).ok()?)));
                let closure = Closure {
                    graph: graph.clone(),
                    captured: captured.collect(),
                    bindings: self.bindings.clone(),
                };
                self.closures.push(closure);
            }
        }
        let results = self.in_frame(arguments, bindings, |cx| cx.lower_body(body, Vec::new()));
        self.closures.truncate(open_closures);
        results.map(Outputs)
    }

    /// Lowers a subgraph of the current node on the given arguments, and gives its outputs.
    pub fn lower_graph(&mut self, graph: &Graph, arguments: Vec<Operand>) -> Result<Vec<Operand>> {
        let taken = graph.inputs.len();
        let given = arguments.len();
        ensure!(given == taken, "graph '{}' has {taken} inputs, and is given {given}", graph.name);
        match self.closure_of(graph).cloned() {
            Some(Closure { captured, bindings, .. }) => {
                self.in_frame(captured, bindings, |cx| cx.lower_body(graph, arguments))
            }
            None => self.lower_body(graph, arguments),
        }
    }

    fn lower_body(&mut self, graph: &Graph, arguments: Vec<Operand>) -> Result<Vec<Operand>> {
        let scope = self.lower_in_scope(graph, arguments)?;
        let output = |name: &String| scope.get(name).cloned().map_or_else(|| self.named(name), Ok);
        graph.outputs.iter().map(|info| output(&info.name)).collect()
    }

    fn closure_of(&self, graph: &Graph) -> Option<&Closure> {
        self.closures.iter().find(|closure| std::ptr::eq(&*closure.graph, graph))
    }

    /// Runs `lower` where only these names and attributes can be seen.
    fn in_frame<T>(
        &mut self,
        scope: Scope,
        bindings: BTreeMap<String, Attribute>,
        lower: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = (replace(&mut self.scopes, vec![scope]), replace(&mut self.bindings, bindings));
        let lowered = lower(self);
        (self.scopes, self.bindings) = outer;
        lowered
    }
}
