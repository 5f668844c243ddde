//! Reads the results of a model's nodes from the trace of its C.
//!
//! The passes keep no record of what became of a value. So the interpreter runs the model as written and as planned,
//! and a kernel of the node holds the node's value where the two agree. The C has no say in that, so a wrong result of
//! the C is never taken for another value.

use crate::execute::{self, Executable, Interpreter};
use crate::marshal::Call;
use crate::stored_form::StoredForm;
use kilnc_codegen::{KernelReport, MemoryPlan};
use kilnc_ir::{Error, Origin, Port, Program, Result, State, Tensor};
use kilnc_nn::data::Data;
use std::collections::BTreeMap;

/// Follows consecutive calls.
pub struct NodeValues<'a> {
    /// The model with every node's results as outputs.
    pub exposed: &'a Program,
    as_written: Interpreter<'a>,
    plan: MemoryPlan,
    planned_state: Vec<Tensor>,
    kernels: Vec<KernelReport>,
}

pub struct NodeValue {
    pub data: Data,
    /// Whether it is the C's. Otherwise it is the interpreter's.
    pub is_stored: bool,
}

/// A result of a kernel, as the interpreter and as the C have it.
struct Stored {
    kernel: usize,
    interpreted: Tensor,
    traced: Tensor,
}

impl<'a> NodeValues<'a> {
    /// `plan` is that of the C, and was made of `optimized`.
    pub fn new(
        exposed: &'a Program,
        optimized: &Program,
        plan: MemoryPlan,
        kernels: Vec<KernelReport>,
    ) -> Self {
        let planned_state = optimized.states.iter().map(State::initial_tensor).collect();
        NodeValues { exposed, as_written: Interpreter::new(exposed, None), plan, planned_state, kernels }
    }

    /// One for each output of the exposed program, after the executable has made `outputs` of `inputs`.
    pub fn of_call(
        &mut self,
        executable: &Executable,
        inputs: &[Data],
        outputs: &[Data],
    ) -> Result<Vec<NodeValue>> {
        let stored = self.stored(executable, inputs)?;
        let as_written = execute::outputs(self.as_written.run(inputs)?)?;
        let mut values = Vec::new();
        for (port, interpreted) in self.exposed.outputs.iter().zip(as_written) {
            let of_c = match executable.program.outputs.iter().position(|output| output.name == port.name) {
                Some(position) => Some(outputs[position].clone()),
                None => self.find(port, &interpreted, &stored).map(Data::Tensor),
            };
            values.push(NodeValue { is_stored: of_c.is_some(), data: of_c.unwrap_or(interpreted) });
        }
        Ok(values)
    }

    /// The results of the kernels that ran once.
    fn stored(&mut self, executable: &Executable, inputs: &[Data]) -> Result<Vec<Stored>> {
        let call = Call::new(executable.program, inputs)?;
        let buffers = [&call.buffers[..], &self.planned_state].concat();
        let mut results = BTreeMap::new();
        let outcome =
            self.plan.interpret_kernels(&call.dims.values(), &buffers, &mut |kernel, position, tensor| {
                results
                    .entry((kernel, position))
                    .and_modify(|only| *only = None)
                    .or_insert(Some(tensor.clone()));
            });
        let mut outputs =
            outcome.map_err(|cause| Error::internal(format!("the interpreter stopped: {cause}")))?;
        self.planned_state = outputs.split_off(outputs.len() - self.planned_state.len());

        let mut stored = Vec::new();
        for (key, bytes) in executable.trace()? {
            let Some(interpreted) = results.remove(&key).flatten() else { continue };
            if let Some(traced) = Tensor::from_bytes(interpreted.elem(), interpreted.shape().to_vec(), bytes)
            {
                stored.push(Stored { kernel: key.0, interpreted, traced });
            }
        }
        Ok(stored)
    }

    /// The C's value of a port, from the kernel of its node whose result is most like it.
    fn find(&self, port: &Port, interpreted: &Data, stored: &[Stored]) -> Option<Tensor> {
        let Data::Tensor(wanted) = interpreted else { return None };
        let origin = self.origin(port)?;
        let of_node = stored.iter().filter(|result| self.kernels[result.kernel].origins.contains(origin));
        let forms =
            of_node.filter_map(|result| Some((StoredForm::find(&result.interpreted, wanted)?, result)));
        let (form, result) = forms.min_by(|(one, _), (other, _)| one.distance.total_cmp(&other.distance))?;
        Some(form.restored(&result.traced, wanted))
    }

    fn origin(&self, port: &Port) -> Option<&Origin> {
        let value = &port.buffers.first()?.value;
        let node = self.exposed.nodes.iter().find(|node| node.outputs.contains(value))?;
        node.origins.last().map(|origin| &**origin)
    }
}
