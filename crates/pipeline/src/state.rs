//! What the user says about state and outputs, applied to the lowered programs of all entries.

use crate::entries::{Entry, links};
use kilnc_ir::{Port, Program, Result};
use kilnc_opt::state;

/// The name of an input and of an output.
pub type Pair = (String, String);

#[derive(Clone, Debug, Default)]
pub struct StateOptions {
    pub carried: Vec<Pair>,
    pub shared: Vec<Pair>,
    pub streams: Vec<Stream>,
    /// The outputs of which only the last position along an axis is wanted.
    pub last: Vec<(String, usize)>,
}

#[derive(Clone, Debug)]
pub struct Stream {
    pub input: String,
    pub axis: usize,
    pub hop: usize,
}

fn has(ports: &[Port], name: &str) -> bool {
    ports.iter().any(|port| port.name == name)
}

/// Applies a flag to each entry that has its port. If none has, the first entry refuses it by name.
fn apply_where(
    entries: &mut [Entry<Program>],
    has_port: impl Fn(&Program) -> bool,
    apply: impl Fn(&mut Program) -> Result<()>,
) -> Result<()> {
    let is_known = entries.iter().any(|entry| has_port(&entry.item));
    for entry in entries.iter_mut().filter(|entry| has_port(&entry.item) || !is_known) {
        apply(&mut entry.item).map_err(|error| entry.name.blamed_for(error))?;
    }
    Ok(())
}

impl StateOptions {
    /// The pairs of `--state`, for the inputs that the entries have.
    pub fn carried_in(&self, entries: &[Entry<Program>]) -> Vec<Pair> {
        expanded(&self.carried, &input_names(entries))
    }

    pub fn apply(&self, entries: &mut [Entry<Program>]) -> Result<()> {
        for (output, axis) in &self.last {
            let keep_last = |program: &mut Program| kilnc_opt::keep_last_position(program, output, *axis);
            apply_where(entries, |program| has(&program.outputs, output), keep_last)?;
        }
        let shared = expanded(&self.shared, &input_names(entries));
        let links = links::of(entries, &self.carried_in(entries))?;
        for entry in entries.iter_mut() {
            state::carry(&mut entry.item, &links).map_err(|error| entry.name.blamed_for(error))?;
        }
        for Stream { input, axis, hop } in &self.streams {
            let slide = |program: &mut Program| state::window(program, input, *axis, *hop);
            apply_where(entries, |program| has(&program.inputs, input), slide)?;
        }
        for pair @ (input, output) in &shared {
            let has_both = |program: &Program| has(&program.inputs, input) && has(&program.outputs, output);
            apply_where(entries, has_both, |program| state::share(program, std::slice::from_ref(pair)))?;
        }
        Ok(())
    }
}

fn input_names(entries: &[Entry<Program>]) -> Vec<String> {
    distinct(entries.iter().flat_map(|entry| &entry.item.inputs).map(|port| &port.name))
}

/// Each name once, in the order of first use.
pub(crate) fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|name| seen.insert(*name)).cloned().collect()
}

/// Each `*` stands for the same text on both sides. A pattern that fits no input stays, to be refused by its name.
pub fn expanded(pairs: &[Pair], inputs: &[String]) -> Vec<Pair> {
    let mut all = Vec::new();
    for pair @ (input, output) in pairs {
        let stars = input.matches('*').count();
        let is_pattern = stars > 0 && stars == output.matches('*').count() && !inputs.contains(input);
        let before = all.len();
        for name in inputs {
            if is_pattern && let Some(texts) = star_texts(input, name) {
                let parts = output.split('*').zip(texts.into_iter().chain([""]));
                all.push((name.clone(), parts.flat_map(|(fixed, text)| [fixed, text]).collect()));
            }
        }
        if all.len() == before {
            all.push(pair.clone());
        }
    }
    all
}

/// What each star of the pattern stands for in the name. All but the last take as little as they can.
fn star_texts<'a>(pattern: &str, name: &'a str) -> Option<Vec<&'a str>> {
    let fixed = Vec::from_iter(pattern.split('*'));
    let [first, between @ .., last] = &fixed[..] else { return None };
    let mut rest = name.strip_prefix(first)?.strip_suffix(last)?;
    let mut texts = Vec::new();
    for separator in between {
        let (text, later) = rest.split_once(separator)?;
        texts.push(text);
        rest = later;
    }
    texts.push(rest);
    Some(texts)
}

#[cfg(test)]
mod tests {
    use super::expanded;

    #[test]
    fn each_star_keeps_its_own_text() {
        let inputs = ["past.0.self.key", "past.11.self.value", "past.0.cross.key"].map(String::from);
        let pair = |input: &str, output: &str| (input.to_owned(), output.to_owned());
        assert_eq!(
            expanded(&[pair("past.*.self.*", "new_*_*")], &inputs),
            [pair("past.0.self.key", "new_0_key"), pair("past.11.self.value", "new_11_value")]
        );
        let uneven = [pair("past.*.self.*", "new_*")];
        assert_eq!(expanded(&uneven, &inputs), uneven);
    }
}
