//! `--target A,B,...`: each target is compiled alone, and the preprocessor chooses among their C.

use crate::Compiled;
use crate::options::{Options, Requantization};
use crate::report::types::ListedTarget;
use kilnc_codegen::{ListedFile, Target};
use kilnc_ir::{Error, Result};

impl Options {
    /// Reads a name, or several with commas between them.
    pub fn set_target(&mut self, names: &str) -> Result<()> {
        let targets: Result<Vec<_>> = names.split(',').map(|name| target_named(name.trim())).collect();
        self.set_targets(&targets?)
    }

    pub fn set_targets(&mut self, targets: &[&'static Target]) -> Result<()> {
        let Some((first, further)) = targets.split_first() else {
            return Err(Error::new("the list of targets is empty"));
        };
        for (number, target) in targets.iter().enumerate() {
            if targets[..number].iter().any(|earlier| earlier.name == target.name) {
                return Err(Error::new(format!("the list of targets has {} twice", target.name)));
            }
        }
        self.back.target = first;
        self.further_targets = further.to_vec();
        Ok(())
    }

    pub fn targets(&self) -> Vec<&'static Target> {
        [&[self.back.target], &self.further_targets[..]].concat()
    }

    /// The options of each target alone. All round alike, so that a test on the host sees the board's integers.
    pub fn for_each_target(&self) -> Vec<Options> {
        let mut shared = Options { further_targets: Vec::new(), ..self.clone() };
        if self.targets().iter().any(|target| target.prefers_fixed_point) {
            shared.requantize.get_or_insert(Requantization::Fixed);
        }
        let alone = |target| {
            let mut own = shared.clone();
            own.back.target = target;
            own
        };
        self.targets().into_iter().map(alone).collect()
    }

    /// Makes an error name its target, if that is one of a list.
    pub fn blamed_on(&self, target: &Target, error: Error) -> Error {
        if self.further_targets.is_empty() { error } else { error.at(format!("target '{}'", target.name)) }
    }
}

/// Gives each target its options and a copy of the programs. The last gets the programs themselves, so that weights
/// which are rewritten do not stay in memory twice.
pub fn with_each_target<T: Clone>(programs: T, options: &Options) -> impl Iterator<Item = (Options, T)> {
    let all = options.for_each_target();
    let copies = std::iter::repeat_n(programs, all.len());
    all.into_iter().zip(copies)
}

/// The first target that has a weight file gets `NAME.bin`, and each later one `NAME.TARGET.bin`.
pub fn weight_file_ending(target: &Target, is_first: bool) -> String {
    if is_first { "bin".into() } else { format!("{}.bin", target.name) }
}

fn target_named(name: &str) -> Result<&'static Target> {
    Target::from_name(name).ok_or_else(|| {
        let known = Vec::from_iter(Target::all().iter().map(|target| target.name)).join(", ");
        Error::new(format!("'{name}' is no target")).remedy(format!("there are native, {known}"))
    })
}

impl Compiled {
    /// Takes one for each target. The report is that of the first, with a list of all.
    pub fn joined(mut all: Vec<Compiled>) -> Compiled {
        if all.len() == 1 {
            return all.remove(0);
        }
        let file = |text_of: fn(&Compiled) -> &str| ListedFile {
            model_name: &all[0].name,
            texts: all.iter().map(|one| (one.targets[0], text_of(one))).collect(),
        };
        let source = file(|one| &one.code.source).source();
        let header = file(|one| &one.code.header).header();
        let has_data = all[0].code.data.is_some();
        let data = has_data.then(|| file(|one| one.code.data.as_deref().unwrap_or_default()).data());

        let mut listed = Vec::new();
        let mut weight_files = Vec::new();
        for one in &mut all {
            let mut weight_file = None;
            if let Some(weights) = one.code.weights.take() {
                let ending = weight_file_ending(one.targets[0], weight_files.is_empty());
                let name = format!("{}.{ending}", one.name);
                weight_files.push((name.clone(), weights));
                weight_file = Some(name);
            }
            listed.push(ListedTarget::of(&one.report, weight_file));
        }

        let targets = all.iter().map(|one| one.targets[0]).collect();
        let mut first = all.remove(0);
        first.targets = targets;
        first.code.source = source;
        first.code.header = header;
        first.code.data = data;
        first.report.targets = listed;
        let mut weight_files = weight_files.into_iter();
        first.code.weights = weight_files.next().map(|(_, weights)| weights);
        first.further_weights = weight_files.collect();
        first
    }
}
