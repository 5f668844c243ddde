//! A file of schedules, by target and key. It is a stored format: every later release must read version 1.
//!
//! ```text
//! kilnc schedules 1
//! target x86-64-v3
//! 3f2a9c0b7d41e655 multiply_add rows=6@i0 registers=2@i1 ...  # a comment
//! end
//! ```

use super::key::Key;
use super::value::Schedule;
use crate::Target;
use kilnc_ir::{Error, printable};
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

const VERSION: &str = "1";
/// No line of a schedule is half as long, and a message may quote from a line.
const LONGEST_LINE: usize = 1000;

#[derive(Clone, Debug)]
pub struct Schedules {
    /// Where the text came from, for messages.
    path: Option<PathBuf>,
    /// The text as it was, so that a change keeps the comments.
    lines: Vec<String>,
    /// By the target's name.
    sections: BTreeMap<String, Section>,
    /// The position of the line `end`.
    end: usize,
}

#[derive(Clone, Debug)]
struct Section {
    /// The position of its last line that is no comment.
    last: usize,
    entries: BTreeMap<Key, Entry>,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub schedule: Schedule,
    position: usize,
}

/// A schedule to store.
pub struct Change {
    pub key: Key,
    pub schedule: Schedule,
    /// Follows the schedule on its line.
    pub comment: String,
}

/// How far the reader has come.
enum Part {
    BeforeHeader,
    BeforeTargets,
    Target(String),
    AfterEnd,
}

impl Default for Schedules {
    fn default() -> Schedules {
        Schedules::parse(&format!("kilnc schedules {VERSION}\nend\n"), None)
            .expect("an empty file is well formed")
    }
}

impl Schedules {
    pub fn read(path: &Path) -> Result<Schedules, Error> {
        let bytes = std::fs::read(path).map_err(|cause| Error::io("read", path, cause))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        Schedules::parse(&text, Some(path))
    }

    /// The file that the text came from.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn parse(text: &str, path: Option<&Path>) -> Result<Schedules, Error> {
        let lines = Vec::from_iter(text.lines().map(String::from));
        let mut file = Schedules {
            path: path.map(Path::to_owned),
            lines: Vec::new(),
            sections: BTreeMap::new(),
            end: 0,
        };
        let mut part = Part::BeforeHeader;
        for (position, line) in lines.iter().enumerate() {
            let content = line.split('#').next().unwrap_or_default().trim();
            if !content.is_empty() {
                part =
                    file.read_line(part, content, position).map_err(|cause| file.fault(position, &cause))?;
            }
        }
        let last = lines.len().saturating_sub(1);
        match part {
            Part::AfterEnd => Ok(Schedules { lines, ..file }),
            Part::BeforeHeader => Err(file.fault(last, "the file is empty")),
            _ => Err(file.fault(last, "the file is cut short: its last line must be 'end'")),
        }
    }

    fn read_line(&mut self, part: Part, content: &str, position: usize) -> Result<Part, String> {
        let words = Vec::from_iter(content.split_whitespace().take(4));
        match (part, &words[..]) {
            (Part::BeforeHeader, ["kilnc", "schedules", VERSION]) => Ok(Part::BeforeTargets),
            (Part::BeforeHeader, ["kilnc", "schedules", other]) if other.parse::<u32>().is_ok() => {
                Err(format!("the file has version {other}, and this kilnc reads version {VERSION}"))
            }
            (Part::BeforeHeader, _) => {
                Err(format!("this is no file of schedules: it must start with 'kilnc schedules {VERSION}'"))
            }
            _ if content.len() > LONGEST_LINE => Err(format!("the line is longer than {LONGEST_LINE} bytes")),
            (Part::AfterEnd, _) => Err("text follows the line 'end'".into()),
            (_, ["end"]) => {
                self.end = position;
                Ok(Part::AfterEnd)
            }
            (_, ["target", name]) => {
                if Target::all().iter().all(|target| target.name != *name) {
                    return Err(format!("'{name}' is no target"));
                }
                let section = Section { last: position, entries: BTreeMap::new() };
                self.sections.entry((*name).into()).or_insert(section).last = position;
                Ok(Part::Target((*name).into()))
            }
            (Part::BeforeTargets, _) => Err("expected a line 'target NAME'".into()),
            (Part::Target(name), _) => {
                let key: Key = words[0].parse()?;
                let schedule = content[words[0].len()..].parse()?;
                let section = self.sections.get_mut(&name).expect("the target's line made its section");
                section.last = position;
                match section.entries.insert(key, Entry { schedule, position }) {
                    Some(earlier) => {
                        Err(format!("line {} has a schedule for this kernel too", earlier.position + 1))
                    }
                    None => Ok(Part::Target(name)),
                }
            }
        }
    }

    fn fault(&self, position: usize, cause: &str) -> Error {
        let error = Error::new(printable(cause)).at(format!("line {}", position + 1));
        let error = error.remedy("mend or delete the line, or run `kilnc tune` for a new file");
        self.path.iter().fold(error, |error, path| error.in_file(path))
    }

    pub(super) fn misfit(&self, entry: &Entry, cause: &str) -> Error {
        self.fault(entry.position, cause)
    }

    pub(super) fn get(&self, target: &Target, key: Key) -> Option<&Entry> {
        self.sections.get(target.name)?.entries.get(&key)
    }

    /// The names of the targets that have schedules here.
    pub fn targets(&self) -> Vec<&str> {
        let filled = self.sections.iter().filter(|(_, section)| !section.entries.is_empty());
        filled.map(|(name, _)| name.as_str()).collect()
    }

    /// The file with these changes for one target. Every other line stays as it is.
    pub fn changed(&self, target: &Target, changes: &[Change]) -> Schedules {
        // Each old line becomes any number of new ones.
        let mut lines = Vec::from_iter(self.lines.iter().map(|line| vec![line.clone()]));
        let mut added = Vec::new();
        for Change { key, schedule, comment } in changes {
            let line = format!("{key} {schedule}  # {}", one_line(comment));
            match self.get(target, *key) {
                Some(entry) => lines[entry.position] = vec![line],
                None => added.push(line),
            }
        }
        match self.sections.get(target.name) {
            Some(section) => lines[section.last].extend(added),
            None if added.is_empty() => {}
            None => drop(
                lines[self.end].splice(0..0, [format!("target {}", target.name)].into_iter().chain(added)),
            ),
        }
        Schedules::parse(&lines.concat().join("\n"), self.path.as_deref())
            .expect("the changed file is well formed")
    }
}

/// A comment may hold a node's name, which may hold anything.
fn one_line(comment: &str) -> String {
    comment.chars().map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}

impl fmt::Display for Schedules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}
