//! YAML documents as trees whose nodes know where they are. Tags carry nothing we need, and are dropped.

use crate::error::{Result, Span};
use crate::model::Name;
use saphyr_parser::{Event, Marker, Parser};

/// A level of a scalar expression takes three here.
const MAX_DEPTH: usize = 768;

pub(super) struct Yaml {
    content: Content,
    pub span: Span,
}

enum Content {
    Scalar(String),
    Sequence(Vec<Yaml>),
    /// Keys and values in turn.
    Mapping(Vec<Yaml>),
}

pub(super) fn documents(text: &str) -> Result<Vec<Yaml>> {
    let mut line_starts = vec![0];
    line_starts.extend(text.match_indices('\n').map(|(offset, _)| offset + 1));
    let offset = |marker: &Marker| {
        let start = line_starts.get(marker.line().saturating_sub(1)).copied().unwrap_or(text.len());
        text[start..].char_indices().nth(marker.col()).map_or(text.len(), |(offset, _)| start + offset)
    };
    let mut documents = Vec::new();
    let mut open: Vec<Yaml> = Vec::new();
    for event in Parser::new_from_str(text) {
        let (event, range) = event.map_err(|error| {
            let at = offset(error.marker());
            Span::new(at, at).error(format!("malformed YAML: {}", error.info()))
        })?;
        let start = offset(&range.start);
        let span =
            Span::new(start, if matches!(event, Event::Scalar(..)) { offset(&range.end) } else { start });
        let node = match event {
            Event::Scalar(value, ..) => Yaml { content: Content::Scalar(value.into_owned()), span },
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() == MAX_DEPTH => {
                return Err(span.error("the document nests too deeply"));
            }
            Event::SequenceStart(..) => {
                open.push(Yaml { content: Content::Sequence(Vec::new()), span });
                continue;
            }
            Event::MappingStart(..) => {
                open.push(Yaml { content: Content::Mapping(Vec::new()), span });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => open.pop().expect("the parser balances its events"),
            Event::Alias(_) => {
                return Err(span.error("op files have no YAML aliases").help("write the value out"));
            }
            _ => continue,
        };
        match open.last_mut().map(|parent| &mut parent.content) {
            Some(Content::Sequence(items) | Content::Mapping(items)) => items.push(node),
            _ if node.is_null() => {}
            _ => documents.push(node),
        }
    }
    Ok(documents)
}

impl Yaml {
    fn is_null(&self) -> bool {
        matches!(&self.content, Content::Scalar(text) if text.is_empty() || text == "~")
    }

    pub fn text(&self) -> Result<&str> {
        match &self.content {
            Content::Scalar(text) => Ok(text),
            _ => Err(self.span.error("expected a single value")),
        }
    }

    pub fn name(&self) -> Result<Name> {
        Ok(Name { text: self.text()?.to_string(), span: self.span })
    }

    pub fn integer(&self) -> Result<i64> {
        self.text()?.parse().map_err(|_| self.span.error("expected a 64-bit integer"))
    }

    pub fn items(&self) -> Result<&[Yaml]> {
        match &self.content {
            Content::Sequence(items) => Ok(items),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self.span.error("expected a list")),
        }
    }

    /// This mapping, checked to have no key but these, and none twice.
    pub fn fields(&self, known: &[&str]) -> Result<Fields<'_>> {
        let Content::Mapping(items) = &self.content else {
            return Err(self.span.error(format!("expected a mapping with the keys {}", known.join(", "))));
        };
        let mut entries = Vec::new();
        for [key, value] in items.as_chunks().0 {
            let name = key.text()?;
            if !known.contains(&name) {
                let error = key.span.error(format!("unknown key `{name}`"));
                return Err(error.help(format!("the keys here are {}", known.join(", "))));
            }
            if entries.iter().any(|(seen, _)| *seen == name) {
                return Err(key.span.error(format!("the key `{name}` appears twice")));
            }
            entries.push((name, value));
        }
        Ok(Fields { entries, span: items.first().map_or(self.span, |key| key.span) })
    }
}

pub(super) struct Fields<'a> {
    entries: Vec<(&'a str, &'a Yaml)>,
    pub span: Span,
}

impl<'a> Fields<'a> {
    pub fn optional(&self, key: &str) -> Option<&'a Yaml> {
        self.entries.iter().find(|entry| entry.0 == key).map(|entry| entry.1)
    }

    pub fn required(&self, key: &str) -> Result<&'a Yaml> {
        self.optional(key).ok_or_else(|| self.span.error(format!("the key `{key}` is missing")))
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }
}
