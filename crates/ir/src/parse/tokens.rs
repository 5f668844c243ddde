//! Cuts the text into tokens. Line breaks count as spaces, and `#` starts a comment.

use super::{Parsed, fault};
use std::fmt;
use std::str::FromStr;

/// A sign comes before the shorter ones that it starts with.
const SIGNS: [&str; 29] = [
    "...", ":=", "<<", ">>", "<=", ">=", "==", "(", ")", "[", "]", "{", "}", ",", ":", "=", "?", ".", "+",
    "-", "*", "/", "%", "&", "|", "^", "<", ">", "!",
];

#[derive(Clone, PartialEq)]
pub enum Token {
    /// A keyword or a name. That of a size may start with `$`.
    Word(String),
    /// The name of a tensor, with its `%` or `@`.
    Tensor(String),
    Number(String),
    Quoted(String),
    Sign(&'static str),
    End,
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Token::Word(text) | Token::Tensor(text) | Token::Number(text) => write!(f, "`{text}`"),
            Token::Quoted(text) => write!(f, "{text:?}"),
            Token::Sign(sign) => write!(f, "`{sign}`"),
            Token::End => f.write_str("the end"),
        }
    }
}

#[derive(Default)]
pub struct Tokens {
    /// Each with its line.
    all: Vec<(Token, usize)>,
    next: usize,
}

impl Tokens {
    pub fn of(text: &str) -> Parsed<Tokens> {
        let mut all = Vec::new();
        for (content, line) in text.lines().zip(1..) {
            let mut rest = content.trim_start();
            while !rest.is_empty() && !rest.starts_with('#') {
                let (token, length) = first_token(rest).or_else(|cause| fault(line, cause))?;
                all.push((token, line));
                rest = rest[length..].trim_start();
            }
        }
        Ok(Tokens { all, next: 0 })
    }

    /// The line of the next token, or at the end that of the last.
    pub fn line(&self) -> usize {
        self.all.get(self.next).or(self.all.last()).map_or(1, |(_, line)| *line)
    }

    pub fn peek(&self) -> &Token {
        self.ahead(0)
    }

    pub fn ahead(&self, skipped: usize) -> &Token {
        self.all.get(self.next + skipped).map_or(&Token::End, |(token, _)| token)
    }

    pub fn skip(&mut self) {
        self.next += 1;
    }

    /// Whether this sign or keyword comes next.
    pub fn is_at(&self, text: &str) -> bool {
        match self.peek() {
            Token::Sign(sign) => *sign == text,
            Token::Word(word) => word == text,
            _ => false,
        }
    }

    /// Skips this sign or keyword if it comes next, and says whether it did.
    pub fn take(&mut self, text: &str) -> bool {
        let is_next = self.is_at(text);
        if is_next {
            self.skip();
        }
        is_next
    }

    pub fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.take(text) { Ok(()) } else { self.expected(&format!("`{text}`")) }
    }

    pub fn expected<T>(&self, what: &str) -> Parsed<T> {
        fault(self.line(), format!("expected {what}, found {}", self.peek()))
    }

    pub fn word(&mut self) -> Parsed<String> {
        let Token::Word(word) = self.peek().clone() else { return self.expected("a name") };
        self.skip();
        Ok(word)
    }

    pub fn quoted(&mut self) -> Parsed<String> {
        let Token::Quoted(text) = self.peek().clone() else { return self.expected("a quoted name") };
        self.skip();
        Ok(text)
    }

    pub fn word_or_quoted(&mut self) -> Parsed<String> {
        if matches!(self.peek(), Token::Quoted(_)) { self.quoted() } else { self.word() }
    }

    pub fn tensor_name(&mut self) -> Parsed<String> {
        let Token::Tensor(name) = self.peek().clone() else { return self.expected("a tensor") };
        self.skip();
        Ok(name)
    }

    /// The text of a number or a bool, with its sign.
    pub fn literal(&mut self) -> Parsed<String> {
        let sign = if self.take("-") { "-" } else { "" };
        let Some(text) = self.peek().as_literal() else { return self.expected("a number") };
        let text = format!("{sign}{text}");
        self.skip();
        Ok(text)
    }

    pub fn number<T: FromStr>(&mut self) -> Parsed<T> {
        let line = self.line();
        let text = self.literal()?;
        text.parse().or_else(|_| fault(line, format!("{text} does not fit here")))
    }

    /// Moves on to the next item of a list that ends with `close`, and says whether there is one.
    pub fn has_item(&mut self, close: &str, items_read: usize) -> Parsed<bool> {
        if self.take(close) {
            return Ok(false);
        }
        if items_read > 0 && !self.take(",") {
            return self.expected(&format!("`,` or `{close}`"));
        }
        Ok(true)
    }

    /// Items with commas between them, up to and with `close`.
    pub fn list<T>(&mut self, close: &str, item: impl Fn(&mut Tokens) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while self.has_item(close, items.len())? {
            items.push(item(self)?);
        }
        Ok(items)
    }
}

impl Token {
    pub fn as_literal(&self) -> Option<&str> {
        match self {
            Token::Number(text) => Some(text),
            Token::Word(word) if matches!(&**word, "inf" | "NaN" | "true" | "false") => Some(word),
            _ => None,
        }
    }
}

/// Also gives its length in bytes.
fn first_token(text: &str) -> Result<(Token, usize), String> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let name_end = || text[1..].find(|c| !is_in_name(c)).map_or(text.len(), |length| 1 + length);
    if text.starts_with('"') {
        quoted(text)
    } else if text.starts_with(|c: char| c.is_ascii_digit()) {
        let end = number_end(text);
        Ok((Token::Number(text[..end].into()), end))
    } else if text.starts_with(['%', '@']) && name_end() > 1 {
        Ok((Token::Tensor(text[..name_end()].into()), name_end()))
    } else if text.starts_with(|c| is_in_name(c) || c == '$') {
        Ok((Token::Word(text[..name_end()].into()), name_end()))
    } else if let Some(sign) = SIGNS.into_iter().find(|sign| text.starts_with(sign)) {
        Ok((Token::Sign(sign), sign.len()))
    } else {
        Err(format!("{:?} has no meaning", text.chars().next().unwrap_or_default()))
    }
}

fn number_end(text: &str) -> usize {
    let is_outside = |&(position, c): &(usize, char)| {
        let is_exponent_sign = c == '-' && text[..position].ends_with('e');
        !(c.is_ascii_digit() || c == '.' || c == 'e' || is_exponent_sign)
    };
    text.char_indices().find(is_outside).map_or(text.len(), |(position, _)| position)
}

/// Undoes the escapes of Rust's `{:?}`.
fn quoted(text: &str) -> Result<(Token, usize), String> {
    let mut content = String::new();
    let mut chars = text[1..].chars();
    loop {
        content.push(match chars.next() {
            None => return Err("the quotes are not closed".into()),
            Some('"') => return Ok((Token::Quoted(content), text.len() - chars.as_str().len())),
            Some('\\') => escaped(&mut chars).ok_or("an escape is not valid")?,
            Some(plain) => plain,
        });
    }
}

fn escaped(chars: &mut std::str::Chars) -> Option<char> {
    match chars.next()? {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        '0' => Some('\0'),
        'u' => {
            let digits: String = chars.take_while(|&c| c != '}').collect();
            char::from_u32(u32::from_str_radix(digits.strip_prefix('{')?, 16).ok()?)
        }
        itself @ ('\\' | '"' | '\'') => Some(itself),
        _ => None,
    }
}
