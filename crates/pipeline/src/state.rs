//! What the user says about state, applied to a lowered program.

use kilnc_ir::Result;
use kilnc_ir::{Port, Program};
use kilnc_opt::state;

/// The name of an input and of an output.
pub type Pair = (String, String);

#[derive(Clone, Debug, Default)]
pub struct StateOptions {
    pub carried: Vec<Pair>,
    pub shared: Vec<Pair>,
    pub streams: Vec<Stream>,
}

#[derive(Clone, Debug)]
pub struct Stream {
    pub input: String,
    pub axis: usize,
    pub hop: usize,
}

impl StateOptions {
    pub fn apply(&self, program: &mut Program) -> Result<()> {
        let inputs: Vec<String> = program.inputs.iter().map(|port: &Port| port.name.clone()).collect();
        let carried = expanded(&self.carried, &inputs);
        let shared = expanded(&self.shared, &inputs);
        state::carry(program, &carried)?;
        self.streams
            .iter()
            .try_for_each(|stream| state::window(program, &stream.input, stream.axis, stream.hop))?;
        state::share(program, &shared)
    }
}

/// A `*` on both sides stands for the same text. A pattern that fits no input stays, to be refused by its name.
pub fn expanded(pairs: &[Pair], inputs: &[String]) -> Vec<Pair> {
    let expand = |pair @ (input, output): &Pair| {
        let fit = |name: &String| {
            let (start, end) =
                input.split_once('*').filter(|_| output.contains('*') && !inputs.contains(input))?;
            Some((name.clone(), output.replacen('*', name.strip_prefix(start)?.strip_suffix(end)?, 1)))
        };
        Some(Vec::from_iter(inputs.iter().filter_map(fit)))
            .filter(|found| !found.is_empty())
            .unwrap_or(vec![pair.clone()])
    };
    pairs.iter().flat_map(expand).collect()
}
