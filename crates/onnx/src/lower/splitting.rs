//! An If whose branches differ in rank, as PyTorch writes for `squeeze` on an open dimension. No tensor can hold
//! both results, so the rest of the graph is lowered once for each branch, and the two meet at its outputs.

use super::storage_type::RANK_REMEDY;
use super::{Context, Operand, condition, either};
use crate::model::{Graph, Node, ValueInfo};
use crate::types::Type;
use crate::{Error, Result, limits};
use kilnc_ir::{Elem, Reason, Status, Tensor, Value};
use std::mem::replace;

impl Context<'_> {
    pub(super) fn can_split(&self, node: &Node, error: &Error) -> bool {
        let is_if = node.domain.is_empty() && node.op_type == "If";
        is_if
            && error.reason() == Some(Reason::VaryingRank)
            && error.places().len() == 1
            && self.splits < limits::RANK_SPLITS
    }

    /// Lowers `nodes`, the first of which is the If, and defines the graph's outputs.
    pub(super) fn split(&mut self, graph: &Graph, nodes: &[Node]) -> Result<()> {
        self.splits += 1;
        let name = &nodes[0].inputs[0];
        let flag = self.named(name)?;
        let (test, rank) = (condition(self, &flag)?, flag.shape()?.len());
        let outer = replace(&mut self.current.node, nodes[0].clone());
        let results = either(self, test, |cx, holds| {
            let known = Value::constant(Tensor::new(Elem::Bool, &vec![1; rank], [holds]));
            cx.scopes.push([(name.clone(), known.into())].into());
            let results = cx.lower_nodes(graph, nodes).and_then(|()| cx.ranked_results(graph));
            cx.scopes.pop();
            // What the schema or a rank rules out fails in any runtime. An error with a remedy is a limit of kilnc.
            results.map_err(|error| match error.help() {
                None if error.fault().is_none() => error.always(Status::ShapeMismatch),
                _ => error,
            })
        });
        self.current.node = outer;
        let results = results
            .map_err(|error| if !error.places().is_empty() { error } else { nodes[0].blamed(error) })?;
        let scope = self.scopes.last_mut().expect("a node is in a graph");
        scope.extend(graph.outputs.iter().map(|output| output.name.clone()).zip(results));
        Ok(())
    }

    /// The graph's outputs. Those of the model must have the rank that it declares, but exporters also declare a
    /// scalar where they know no rank.
    fn ranked_results(&self, graph: &Graph) -> Result<Vec<Operand>> {
        let result = |output: &ValueInfo| match (self.named(&output.name)?, &output.declared) {
            (result, Some(declared @ Type::Tensor { shape: Some(shape), .. }))
                if self.is_in_main_graph()
                    && !shape.is_empty()
                    && result.shape().is_ok_and(|own| own.len() != shape.len()) =>
            {
                let cause =
                    format!("output '{}' is declared as {declared}, and would be {result}", output.name);
                Err(Error::new(cause)
                    .remedy(RANK_REMEDY)
                    .because(Reason::VaryingRank)
                    .always(Status::ShapeMismatch))
            }
            (result, _) => Ok(result),
        };
        graph.outputs.iter().map(result).collect()
    }
}
