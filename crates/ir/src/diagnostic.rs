//! The diagnostic: what is wrong, where, and what to do. Printing one never sends a model's control
//! characters to the terminal.

use crate::{AlwaysFails, Origin, RegionError, Status};
use std::path::{Path, PathBuf};
use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model was not compiled, run or verified. It displays as a message that names the cause and, where there
/// are any, the node and the remedy.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model, its data or an option is invalid, or asks for something that kilnc does not support.
    #[default]
    Refused,
    /// A file could not be read or written, or another program failed.
    System,
    /// A result differs from its reference.
    Mismatch,
    /// A fault in kilnc itself.
    Internal,
}

/// What a stage may recover from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The rank of a value would depend on the inputs.
    VaryingRank,
    /// The formula for a shape has grown past its limit.
    LongFormula,
    /// A size that depends on data has no capacity.
    UnboundedSize,
}

#[derive(Clone, Default, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    cause: String,
    /// What was being read or done, outermost first.
    subjects: Vec<String>,
    file: Option<PathBuf>,
    /// The operator and the name of the innermost node.
    node: Option<(String, String)>,
    /// From the innermost node outwards.
    places: Vec<String>,
    notes: Vec<String>,
    remedy: Option<String>,
    fault: Option<Status>,
    reason: Option<Reason>,
}

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What is wrong, in one sentence.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// The operator and the name of the node at fault.
    pub fn node(&self) -> Option<(&str, &str)> {
        self.0.node.as_ref().map(|(operator, name)| (&**operator, &**name))
    }

    /// The remedy.
    pub fn help(&self) -> Option<&str> {
        self.0.remedy.as_deref()
    }
}

#[doc(hidden)]
impl Error {
    fn of_kind(kind: ErrorKind, cause: impl fmt::Display) -> Error {
        Error(Box::new(Details { kind, cause: cause.to_string(), ..Details::default() }))
    }

    /// A refusal.
    pub fn new(cause: impl fmt::Display) -> Error {
        Error::of_kind(ErrorKind::Refused, cause)
    }

    pub fn system(cause: impl fmt::Display) -> Error {
        Error::of_kind(ErrorKind::System, cause)
    }

    pub fn mismatch(cause: impl fmt::Display) -> Error {
        Error::of_kind(ErrorKind::Mismatch, cause)
    }

    pub fn internal(cause: impl fmt::Display) -> Error {
        Error::of_kind(ErrorKind::Internal, format!("internal error: {cause}"))
            .remedy("this is a fault in kilnc; please report it, with the model if you can")
    }

    /// `action` is a verb, as in "cannot read FILE".
    pub fn io(action: &str, path: &Path, cause: io::Error) -> Error {
        let error = Error::system(format!("cannot {action} {}: {cause}", path.display()));
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                error.remedy("free some space and try again")
            }
            _ => error,
        }
    }

    /// Says what to do, unless that was said already.
    pub fn remedy(mut self, remedy: impl Into<String>) -> Error {
        self.0.remedy.get_or_insert_with(|| remedy.into());
        self
    }

    /// Adds a line of detail, such as an operand's type.
    pub fn note(mut self, note: impl Into<String>) -> Error {
        self.0.notes.push(note.into());
        self
    }

    /// Names the tensor, function or nodes around the places named so far.
    pub fn within(mut self, place: impl fmt::Display) -> Error {
        self.0.places.push(place.to_string());
        self
    }

    /// Says which node is at fault, unless that was said already. [`Error::within`] shows it.
    pub fn blaming(mut self, operator: &str, name: &str) -> Error {
        self.0.node.get_or_insert_with(|| (operator.to_owned(), name.to_owned()));
        self
    }

    pub fn in_origin(self, node: Option<&std::rc::Rc<Origin>>) -> Error {
        let Some(Origin { operator, name, .. }) = node.map(|node| &**node) else { return self };
        self.blaming(operator, name).within(format!("node '{name}' ({operator})"))
    }

    pub fn in_file(mut self, file: &Path) -> Error {
        self.0.file.get_or_insert_with(|| file.to_owned());
        self
    }

    /// Puts what was being read or done before the message.
    pub fn at(mut self, subject: impl fmt::Display) -> Error {
        self.0.subjects.insert(0, subject.to_string());
        self
    }

    /// Marks a well-formed node that would end with this status whenever it ran.
    pub fn always(mut self, status: Status) -> Error {
        self.0.fault = Some(status);
        self
    }

    pub fn fault(&self) -> Option<Status> {
        self.0.fault
    }

    pub fn because(mut self, reason: Reason) -> Error {
        self.0.reason = Some(reason);
        self
    }

    pub fn reason(&self) -> Option<Reason> {
        self.0.reason
    }

    /// The nodes, tensors or functions that it names, innermost first.
    pub fn places(&self) -> &[String] {
        &self.0.places
    }

    pub fn notes(&self) -> &[String] {
        &self.0.notes
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const PLACES_SHOWN: usize = 6;
        let details = &*self.0;
        details.subjects.iter().try_for_each(|subject| write!(f, "{}: ", escape(subject)))?;
        if let Some(file) = &details.file {
            write!(f, "{}: ", escape(&file.to_string_lossy()))?;
        }
        f.write_str(&escape(&details.cause))?;
        for place in details.places.iter().take(PLACES_SHOWN) {
            write!(f, "\n  in {}", escape(place))?;
        }
        if details.places.len() > PLACES_SHOWN {
            write!(f, "\n  in {} more", details.places.len() - PLACES_SHOWN)?;
        }
        for note in &details.notes {
            write!(f, "\n  {}", escape(note))?;
        }
        match &details.remedy {
            Some(remedy) => write!(f, "\n  help: {}", escape(remedy)),
            None => Ok(()),
        }
    }
}

// The message again, because `fn main() -> Result` and `unwrap` in build scripts show this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<AlwaysFails> for Error {
    fn from(AlwaysFails(status): AlwaysFails) -> Error {
        Error::new(format!("{status}, whatever the inputs are")).always(status)
    }
}

#[doc(hidden)]
impl From<RegionError> for Error {
    fn from(error: RegionError) -> Error {
        Error::new(error.to_string())
    }
}

/// One line of text that is safe on a terminal: control and direction characters are spelt out, and the
/// middle of a very long line is left out.
pub fn escape(text: &str) -> String {
    const KEPT_AT_EACH_END: usize = 400;
    let omitted = KEPT_AT_EACH_END..text.chars().count().saturating_sub(KEPT_AT_EACH_END);
    let mut safe = String::new();
    for (position, c) in text.chars().enumerate() {
        if omitted.contains(&position) {
            safe.push_str(if position == omitted.start { "..." } else { "" });
        } else {
            push_safely(&mut safe, c);
        }
    }
    safe
}

/// As [`escape`], for a whole message: it keeps its length, its line breaks and its tabs.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if matches!(c, '\n' | '\t') {
            safe.push(c)
        } else {
            push_safely(&mut safe, c)
        };
    }
    safe
}

fn push_safely(text: &mut String, c: char) {
    let steers =
        matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if c.is_control() || steers { text.extend(c.escape_default()) } else { text.push(c) }
}

/// Returns an [`Error`] with a formatted cause.
#[macro_export]
macro_rules! bail {
    ($($format:tt)+) => { return Err($crate::Error::new(format!($($format)+))) };
}

/// Returns an [`Error`] with a formatted cause unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($format:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!($($format)+),
        }
    };
}

/// As [`bail!`], for operands whose shapes no runtime takes. In a branch, that is a status and no refusal.
#[macro_export]
macro_rules! bail_on_shapes {
    ($($format:tt)+) => {
        return Err($crate::Error::new(format!($($format)+)).always($crate::Status::ShapeMismatch))
    };
}

/// As [`ensure!`], with the error of [`bail_on_shapes!`].
#[macro_export]
macro_rules! ensure_shapes {
    ($condition:expr, $($format:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail_on_shapes!($($format)+),
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn model_text_cannot_steer_a_terminal() {
        let error = Error::new("bad \x1b[2J name").within("node 'a\nb\u{202e}é'").remedy("rename it");
        assert_eq!(error.to_string(), "bad \\u{1b}[2J name\n  in node 'a\\nb\\u{202e}é'\n  help: rename it");
        assert_eq!(escape(&"x".repeat(100_000)).len(), 803);
    }
}
