//! Settles the type and the shape of each state of `--state`, from all entries that read it or write it.

use super::Entry;
use crate::state::Pair;
use kilnc_codegen::EntryName;
use kilnc_ir::{Error, Index, Port, Program, Result, Symbol, Value};
use kilnc_opt::state::{Link, OpenAxis, described, find, tensor};

/// One entry's port for a state.
struct End<'a> {
    /// The entry's position.
    entry: usize,
    entry_name: &'a EntryName,
    port: &'a str,
    value: Value,
}

impl End<'_> {
    fn described(&self) -> String {
        let kind = described(&self.value);
        match &self.entry_name.entry {
            Some(entry) => format!("'{}' of the entry '{entry}', which is {kind}", self.port),
            None => format!("'{}', which is {kind}", self.port),
        }
    }
}

/// The ports of one state. There is at least one of each kind.
struct Ends<'a> {
    readers: Vec<End<'a>>,
    writers: Vec<End<'a>>,
}

/// A size of a state that its writers settle, and one of its readers leaves open.
pub struct Inferred {
    /// The position of that reader.
    pub entry: usize,
    /// As `INPUT:AXIS`.
    pub dim: String,
    pub size: u64,
    /// Whether the size is only the most that is written.
    pub is_bound: bool,
}

fn ends_named<'a>(entries: &'a [Entry<Program>], name: &'a str, side: &str) -> Result<Vec<End<'a>>> {
    let ports_of = |program: &'a Program| if side == "input" { &program.inputs } else { &program.outputs };
    let mut ends = Vec::new();
    for (number, entry) in entries.iter().enumerate() {
        if let Some(port) = ports_of(&entry.item).iter().find(|port| port.name == name) {
            let value = tensor(port, "--state").map_err(|error| entry.name.blamed_for(error))?;
            ends.push(End { entry: number, entry_name: &entry.name, port: name, value });
        }
    }
    if ends.is_empty() {
        let all: Vec<Port> = entries.iter().flat_map(|entry| ports_of(&entry.item)).cloned().collect();
        find(&all, name, "--state", side)?;
    }
    Ok(ends)
}

impl<'a> Ends<'a> {
    fn of(entries: &'a [Entry<Program>], (input, output): &'a Pair) -> Result<Ends<'a>> {
        let ends = Ends {
            readers: ends_named(entries, input, "input")?,
            writers: ends_named(entries, output, "output")?,
        };
        let first = &ends.readers[0].value;
        for other in ends.readers.iter().chain(&ends.writers) {
            if other.value.elem() != first.elem() || other.value.rank() != first.rank() {
                return Err(ends.disagreement(other));
            }
        }
        Ok(ends)
    }

    fn misfit(&self, other: &End, remedy: impl Into<String>) -> Error {
        let first = self.readers[0].described();
        Error::new(format!("--state cannot carry {}, into {first}", other.described())).remedy(remedy)
    }

    fn disagreement(&self, other: &End) -> Error {
        self.misfit(other, "pair an input with an output of its type and shape")
    }

    fn extents(ends: &[End], axis: usize) -> Vec<Index> {
        ends.iter().map(|end| end.value.shape()[axis].clone()).collect()
    }

    /// Whether some entry replaces the state without reading it.
    fn has_starter(&self) -> bool {
        self.writers.iter().any(|writer| self.readers.iter().all(|reader| reader.entry != writer.entry))
    }

    /// The size that an axis must have in every entry, if there is one.
    fn fixed_size(&self, axis: usize) -> Option<i64> {
        let read = Ends::extents(&self.readers, axis);
        if let Some(size) = read.iter().find_map(Index::as_const) {
            return Some(size);
        }
        // With a bound, the user has asked for a state that starts empty.
        let has_bound = read.iter().filter_map(Index::as_symbol).any(|dim| !dim.is_unbounded());
        // A state's only open axis may be meant to start empty too, unless another entry starts it.
        let open_axes = self.readers[0].value.shape().iter().filter(|extent| extent.as_const().is_none());
        if has_bound || (open_axes.count() == 1 && !self.has_starter()) {
            return None;
        }
        let written = Ends::extents(&self.writers, axis);
        let size = written.iter().find_map(Index::as_const)?;
        let mut of_readers = self.writers.iter().zip(&written).filter(|(_, extent)| !extent.is(size));
        // An entry that passes the axis on as it is agrees with any size.
        let passes_on = |(writer, extent): (&End, &Index)| {
            self.readers
                .iter()
                .any(|reader| reader.entry == writer.entry && reader.value.shape()[axis] == *extent)
        };
        if of_readers.all(passes_on) { Some(size) } else { None }
    }

    /// The most that the entries write along an axis, if that does not depend on what they read.
    fn written_bound(&self, axis: usize) -> Option<i64> {
        let mut most = 0;
        for extent in Ends::extents(&self.writers, axis) {
            if extent.capacity().symbols().iter().any(Symbol::is_unbounded) {
                return None;
            }
            most = most.max(extent.capacity().range().max);
        }
        if self.has_starter() { Some(most) } else { None }
    }

    /// The bound of an axis that is open in every reader.
    fn open_bound(&self, axis: usize) -> Result<i64> {
        let writer = &self.writers[0];
        let mut bound = 0;
        for reader in &self.readers {
            let extent = &reader.value.shape()[axis];
            let Some(dim) = extent.as_symbol() else { return Err(self.disagreement(reader)) };
            let name = dim.name();
            if self.writers.iter().all(|writer| writer.value.shape()[axis] == *extent) {
                return Err(self.misfit(
                    writer,
                    format!("'{name}' does not grow, so pin it with --input-dim {name}=SIZE"),
                ));
            }
            if dim.is_unbounded() {
                let remedy =
                    format!("give --max-dim {name}=SIZE if it grows, or --input-dim {name}=SIZE if not");
                return Err(self.misfit(writer, remedy));
            }
            bound = bound.max(dim.range().max);
        }
        Ok(bound)
    }
}

/// The sizes that readers should be lowered with, so that the user need not give them.
pub fn inferred_sizes(entries: &[Entry<Program>], pairs: &[Pair]) -> Result<Vec<Inferred>> {
    let mut all = Vec::new();
    for pair in pairs {
        let ends = Ends::of(entries, pair)?;
        for reader in &ends.readers {
            for (axis, extent) in reader.value.shape().iter().enumerate() {
                let Some(dim) = extent.as_symbol() else { continue };
                let (size, is_bound) = match (ends.fixed_size(axis), ends.written_bound(axis)) {
                    (Some(size), _) => (size, false),
                    (None, Some(bound)) if dim.is_unbounded() => (bound, true),
                    _ => continue,
                };
                let dim = format!("{}:{axis}", reader.port);
                all.push(Inferred { entry: reader.entry, dim, size: size as u64, is_bound });
            }
        }
    }
    Ok(all)
}

pub fn of(entries: &[Entry<Program>], pairs: &[Pair]) -> Result<Vec<Link>> {
    // States have one length where the same entries write them along the same dimension.
    let mut lengths: Vec<(String, Vec<usize>, String)> = Vec::new();
    let mut links = Vec::new();
    for (n, pair @ (input, output)) in pairs.iter().enumerate() {
        if pairs[..n].iter().any(|(a, b)| a == input || b == output) {
            return Err(
                Error::new(format!("--state names '{input}' or '{output}' twice")).remedy("name each once")
            );
        }
        let ends = Ends::of(entries, pair)?;
        let mut link =
            Link { input: input.clone(), output: output.clone(), shape: Vec::new(), open_axis: None };
        for (axis, extent) in ends.readers[0].value.shape().iter().enumerate() {
            let Some(dim) = extent.as_symbol() else {
                let differs = |end: &&End| end.value.shape()[axis] != *extent;
                let never_fits = |end: &&End| end.value.shape()[axis].equals(extent).is(0.0);
                if let Some(other) =
                    ends.readers.iter().find(differs).or(ends.writers.iter().find(never_fits))
                {
                    return Err(ends.disagreement(other));
                }
                link.shape.push(extent.clone());
                continue;
            };
            let bound = ends.open_bound(axis);
            if link.open_axis.is_some() && !ends.writers.iter().all(|end| end.value.shape()[axis] == *extent)
            {
                let remedy = "only one dimension can grow, so pin the others with --input-dim";
                return Err(ends.misfit(&ends.writers[0], remedy));
            }
            let bound = bound?;
            link.shape.push(bound.into());
            let writers = Vec::from_iter(ends.writers.iter().map(|writer| writer.entry));
            let length = length_name(&mut lengths, dim.name(), writers, input);
            link.open_axis = Some(OpenAxis { axis, length, bound });
        }
        links.push(link);
    }
    Ok(links)
}

/// The dimension's own name, unless the length of other states has that already.
fn length_name(
    known: &mut Vec<(String, Vec<usize>, String)>,
    dim: &str,
    writers: Vec<usize>,
    state: &str,
) -> String {
    if let Some((.., name)) = known.iter().find(|(other, others, _)| other == dim && *others == writers) {
        return name.clone();
    }
    let is_taken = known.iter().any(|(other, ..)| other == dim);
    let name = if is_taken { format!("{dim} of {state}") } else { dim.to_owned() };
    known.push((dim.to_owned(), writers, name.clone()));
    name
}
