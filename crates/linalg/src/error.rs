//! Op files as text, and errors that point into them.

use crate::python;
use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Renderer, Snippet};
use std::fmt;
use std::sync::Arc;

pub(crate) type Result<T> = std::result::Result<T, OpError>;

/// A range of bytes in a [`Source`]. What the Rust builder makes has the default, which is nowhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span(Option<(usize, usize)>);

impl Span {
    pub fn new(start: usize, end: usize) -> Span {
        Span(Some((start, end.max(start))))
    }

    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Span) -> Span {
        Span(self.0.zip(last.0).map(|(first, last)| (first.0, last.1.max(first.0))))
    }

    pub fn error(self, message: impl Into<String>) -> OpError {
        OpError { message: message.into(), help: None, span: self, source: None }
    }
}

/// A file's text, without a byte-order mark and with line feeds for line ends.
#[derive(Debug)]
pub(crate) struct Source {
    pub path: String,
    pub text: String,
}

impl Source {
    /// Bytes that are not UTF-8 become U+FFFD, which is harmless in a comment and an error elsewhere.
    pub fn decode(path: &str, bytes: &[u8]) -> Source {
        let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
            String::from_utf16_lossy(&bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
        };
        let text = match bytes {
            [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
            [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
            _ => String::from_utf8_lossy(bytes).into_owned(),
        };
        let text = text.trim_start_matches('\u{FEFF}').trim_end_matches('\u{1A}');
        let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
        Source { path: path.to_string(), text }
    }
}

/// Why an op cannot be read, built or applied. It displays with the line it is about, where there is one.
#[derive(Clone, Debug)]
pub struct OpError {
    message: String,
    help: Option<String>,
    span: Span,
    source: Option<Arc<Source>>,
}

impl OpError {
    pub(crate) fn new(message: impl Into<String>) -> OpError {
        Span::default().error(message)
    }

    pub(crate) fn help(self, help: impl Into<String>) -> OpError {
        OpError { help: Some(help.into()), ..self }
    }

    pub(crate) fn within(self, source: Option<&Arc<Source>>) -> OpError {
        OpError { source: self.source.or(source.cloned()), ..self }
    }

    fn snippet(&self) -> Option<Snippet<'_, Annotation<'_>>> {
        let (source, (start, end)) = self.source.as_ref().zip(self.span.0)?;
        source.text.get(start..end)?;
        if let Some(python::Line { number, path, code }) = python::line_of(&source.text, start) {
            let whole = AnnotationKind::Primary.span(code.len() - code.trim_start().len()..code.len());
            return Some(Snippet::source(code).line_start(number).path(path).annotation(whole));
        }
        Some(
            Snippet::source(&source.text)
                .path(&source.path)
                .annotation(AnnotationKind::Primary.span(start..end)),
        )
    }

    /// The cause, in one line.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The line and the column in characters, both counted from 1.
    pub fn position(&self) -> Option<(usize, usize)> {
        let before = self.source.as_ref()?.text.get(..self.span.0?.0)?;
        Some((before.split('\n').count(), before.rsplit('\n').next()?.chars().count() + 1))
    }
}

impl fmt::Display for OpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(snippet) = self.snippet() else {
            f.write_str(&self.message)?;
            return self.help.iter().try_for_each(|help| write!(f, "; {help}"));
        };
        let mut report = Level::ERROR.no_name().primary_title(&self.message).element(snippet);
        if let Some(help) = &self.help {
            report = report.element(Level::HELP.message(help));
        }
        f.write_str(&Renderer::plain().render(&[report]))
    }
}

impl std::error::Error for OpError {}

impl From<OpError> for kilnc_ir::Error {
    fn from(error: OpError) -> kilnc_ir::Error {
        let excerpt = error
            .snippet()
            .map(|snippet| Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]));
        let located = excerpt
            .unwrap_or_default()
            .lines()
            .fold(kilnc_ir::Error::new(&error.message), kilnc_ir::Error::note);
        error.help.into_iter().fold(located, kilnc_ir::Error::remedy)
    }
}
