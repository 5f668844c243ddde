//! Lets a lowering hand its work to a standard operator.

use super::context::Current;
use super::{Context, Operand, Outputs};
use crate::model::{Attribute, Node};
use crate::{Result, schema};
use std::mem::replace;

impl Context<'_> {
    /// The inputs at these positions, with `None` for one that is left out.
    pub fn given(&self, positions: impl IntoIterator<Item = usize>) -> Result<Vec<Option<Operand>>> {
        positions.into_iter().map(|n| self.has_input(n).then(|| self.operand(n)).transpose()).collect()
    }

    /// Those of the attributes that have a value.
    pub fn forwarded(&self, names: &[&'static str]) -> Vec<(&'static str, Attribute)> {
        names.iter().filter_map(|&name| Some((name, self.attribute(name)?.clone()))).collect()
    }

    /// Lowers the newest version of a standard operator, whose outputs stand for the node's own.
    pub fn standard(
        &mut self,
        operator: &str,
        mut inputs: Vec<Option<Operand>>,
        attributes: impl IntoIterator<Item = (&'static str, Attribute)>,
    ) -> Result<Outputs> {
        inputs.truncate(inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        let node = Node {
            name: self.node().name.clone(),
            op_type: operator.into(),
            opset: schema::newest_opset("").unwrap_or_default(),
            inputs: inputs.iter().map(|input| input.as_ref().map_or("", |_| "input").into()).collect(),
            outputs: self.node().outputs.clone(),
            attributes: attributes.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            ..Node::default()
        };
        let inner = Current { node, inputs, start: self.current.start.clone(), ..Current::default() };
        let own = replace(&mut self.current, inner);
        let outputs = self.apply_builtin();
        if replace(&mut self.current, own).imposes_capacity.get() {
            self.current.imposes_capacity.set(true);
        }
        outputs
    }
}
