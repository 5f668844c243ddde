//! The diagnostic: what is wrong, where, and what to do. Printing one never sends a model's control
//! characters to the terminal.

use kilnc_ir::{AlwaysFails, RegionError, Status};
use std::fmt;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Default, PartialEq, Eq)]
struct Details {
    cause: String,
    file: Option<PathBuf>,
    /// From the innermost node outwards.
    places: Vec<String>,
    notes: Vec<String>,
    remedy: Option<String>,
    fault: Option<Status>,
}

impl Error {
    pub fn new(cause: impl Into<String>) -> Error {
        Error(Box::new(Details { cause: cause.into(), ..Details::default() }))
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

    /// Names the node, tensor or function around the places named so far.
    pub fn within(mut self, place: impl fmt::Display) -> Error {
        self.0.places.push(place.to_string());
        self
    }

    pub fn in_file(mut self, file: &Path) -> Error {
        self.0.file.get_or_insert_with(|| file.to_owned());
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

    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    pub fn help(&self) -> Option<&str> {
        self.0.remedy.as_deref()
    }

    /// How many nodes, tensors or functions it names.
    pub fn depth(&self) -> usize {
        self.0.places.len()
    }

    pub fn has_place(&self) -> bool {
        !self.0.places.is_empty()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const PLACES_SHOWN: usize = 6;
        let details = &*self.0;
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

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<AlwaysFails> for Error {
    fn from(AlwaysFails(status): AlwaysFails) -> Error {
        Error::new(format!("{status}, whatever the inputs are")).always(status)
    }
}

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
    text.chars()
        .for_each(|c| if matches!(c, '\n' | '\t') { safe.push(c) } else { push_safely(&mut safe, c) });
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
