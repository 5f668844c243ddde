//! Splits op text into tokens. White space, line ends included, only separates them.

use crate::error::{OpError, Result, Span};
use crate::model::Name;

/// Expressions are walked by recursion, so their depth is limited.
const MAX_DEPTH: usize = 256;
/// A mark stands before those that it starts with.
const PUNCTUATION: &str = "... -> += *= <= >= == != << >> ( ) [ ] { } , : ; = + - * / < > & | ^ ~";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Word,
    Number,
    Punctuation,
    End,
}

#[derive(Clone, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub span: Span,
    /// The `///` lines before the token.
    pub doc: Vec<&'a str>,
}

pub(super) struct Tokens<'a> {
    tokens: Vec<Token<'a>>,
    position: usize,
    depth: usize,
}

impl<'a> Tokens<'a> {
    /// `locate` maps a range of `text` to the span that errors should show.
    pub fn new(text: &'a str, locate: impl Fn(usize, usize) -> Span) -> Result<Tokens<'a>> {
        let mut tokens = Vec::new();
        let mut doc = Vec::new();
        let mut rest = text;
        loop {
            rest = rest.trim_start_matches(|c: char| c.is_whitespace() || "\u{FEFF}\u{200B}".contains(c));
            let start = text.len() - rest.len();
            let is_word = |c: char| c.is_alphanumeric() || c == '_';
            let (kind, length) = match rest.chars().next() {
                None => {
                    let end = text.trim_end().len();
                    tokens.push(Token { kind: Kind::End, text: "", span: locate(end, end), doc });
                    return Ok(Tokens { tokens, position: 0, depth: 0 });
                }
                Some(first) if first == '#' || rest.starts_with("//") => {
                    let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
                    let text = line.strip_prefix("///").filter(|text| !text.starts_with('/'));
                    doc.extend(text.map(|text| text.strip_prefix(' ').unwrap_or(text).trim_end()));
                    rest = after;
                    continue;
                }
                _ if rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit()) => {
                    let mut previous = ' ';
                    let ends = |c: char| {
                        let is_exponent_sign =
                            "eE".contains(std::mem::replace(&mut previous, c)) && "+-".contains(c);
                        !(is_word(c) || c == '.' || is_exponent_sign)
                    };
                    (Kind::Number, rest.find(ends).unwrap_or(rest.len()))
                }
                Some(first) if is_word(first) => {
                    (Kind::Word, rest.find(|c| !is_word(c)).unwrap_or(rest.len()))
                }
                Some(first) => match PUNCTUATION.split(' ').find(|mark| rest.starts_with(mark)) {
                    Some(mark) => (Kind::Punctuation, mark.len()),
                    None => {
                        let span = locate(start, start + first.len_utf8());
                        return Err(span.error(format!("unexpected character {first:?}")));
                    }
                },
            };
            let span = locate(start, start + length);
            tokens.push(Token { kind, text: &rest[..length], span, doc: std::mem::take(&mut doc) });
            rest = &rest[length..];
        }
    }

    pub fn peek(&self) -> &Token<'a> {
        self.ahead(0)
    }

    pub fn ahead(&self, distance: usize) -> &Token<'a> {
        &self.tokens[(self.position + distance).min(self.tokens.len() - 1)]
    }

    /// The span of the token taken last.
    pub fn last_span(&self) -> Span {
        self.tokens[self.position.saturating_sub(1)].span
    }

    pub fn take(&mut self) -> Token<'a> {
        let token = self.peek().clone();
        self.position = (self.position + 1).min(self.tokens.len() - 1);
        token
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.peek().text == text;
        if found {
            self.take();
        }
        found
    }

    pub fn expected(&self, what: &str) -> OpError {
        let token = self.peek();
        token.span.error(match token.kind {
            Kind::End => format!("expected {what}, but the text ends"),
            _ => format!("expected {what}, found `{}`", token.text),
        })
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    pub fn name(&mut self, what: &str) -> Result<Name> {
        if self.peek().kind != Kind::Word {
            return Err(self.expected(what));
        }
        let token = self.take();
        Ok(Name { text: token.text.to_string(), span: token.span })
    }

    pub fn integer(&mut self) -> Result<i64> {
        let sign = if self.eat("-") { "-" } else { "" };
        let value =
            format!("{sign}{}", self.peek().text).parse().map_err(|_| self.expected("a 64-bit integer"))?;
        self.take();
        Ok(value)
    }

    /// Items between two marks, separated by commas; one may follow the last.
    pub fn list<T>(&mut self, marks: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let (open, close) = marks.split_at(1);
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && self.peek().text != close {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// Runs `parse` one level deeper; it calls [`Tokens::deepen`] for each further level that it builds.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let depth = self.depth;
        self.deepen()?;
        let parsed = parse(self);
        self.depth = depth;
        parsed
    }

    pub fn deepen(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            let error = self.peek().span.error("the expression is too deep");
            return Err(error.help("split it over several local tensors"));
        }
        Ok(())
    }
}
