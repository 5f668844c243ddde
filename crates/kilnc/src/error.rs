//! The one error type of the crate: a kind for programs, and a finished message for people.

use kilnc_onnx::printable;
use std::path::Path;
use std::{fmt, io};

/// Why a model was not compiled, run or verified. It displays as a message that names the cause and,
/// where there is one, the remedy.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model, its data or an option is invalid, or asks for something that kilnc does not support.
    Refused,
    /// A file could not be read or written, or another program failed.
    System,
    /// A result differs from its reference.
    Mismatch,
    /// A fault in kilnc itself.
    Internal,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    fn new(kind: ErrorKind, message: impl fmt::Display) -> Error {
        Error { kind, message: printable(&message.to_string()) }
    }

    pub(crate) fn refused(message: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Refused, message)
    }

    pub(crate) fn system(message: impl fmt::Display) -> Error {
        Error::new(ErrorKind::System, message)
    }

    pub(crate) fn mismatch(message: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Mismatch, message)
    }

    pub(crate) fn internal(message: impl fmt::Display) -> Error {
        let advice = "This is a fault in kilnc; please report it, with the model if you can.";
        Error::new(ErrorKind::Internal, format!("internal error: {message}\n{advice}"))
    }

    /// `action` is a verb, as in "cannot read FILE".
    pub(crate) fn io(action: &str, path: &Path, cause: io::Error) -> Error {
        let remedy = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; free some space and try again",
            _ => "",
        };
        let cause = cause.to_string();
        let cause = cause.split(" (os error").next().unwrap_or_default();
        Error::system(format!("cannot {action} {}: {cause}{remedy}", path.display()))
    }

    /// Puts the place or the subject before the message.
    pub(crate) fn at(self, place: impl fmt::Display) -> Error {
        Error::new(self.kind, format!("{place}: {}", self.message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// The message again, because `fn main() -> Result` and `unwrap` in build scripts show this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<kilnc_onnx::Error> for Error {
    fn from(error: kilnc_onnx::Error) -> Error {
        Error::refused(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_cannot_steer_a_terminal() {
        assert_eq!(
            Error::refused("é\x1b[2J\r\u{202e}\u{200f}\n").to_string(),
            "é\\u{1b}[2J\\r\\u{202e}\\u{200f}\n"
        );
    }
}
