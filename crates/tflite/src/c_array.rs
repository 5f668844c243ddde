//! A `.tflite` file that is kept as an array in C or C++, as `xxd -i` writes it.

use crate::is_tflite;
use kilnc_ir::{Error, Result};

pub struct CArray {
    /// Empty for a bare list of numbers, which is meant to be included between braces.
    pub name: String,
    pub bytes: Vec<u8>,
}

const COPY_AGAIN: &str = "copy the whole array again, or name the .tflite file that it was made from";

/// Whether a file may be source code. No model is: ONNX starts with a control character, and TFLite has zeros.
pub fn is_text(file: &[u8]) -> bool {
    let head = decode(&file[..file.len().min(256)]);
    !head.is_empty() && head.chars().all(|letter| letter >= ' ' || letter.is_whitespace() || letter == '\x1a')
}

/// UTF-16, which PowerShell's `>` writes, is known by its byte-order mark.
fn decode(file: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(file).0
}

/// The one array of the source that holds a model, if any does.
pub fn find(file: &[u8]) -> Result<Option<CArray>> {
    let text = decode(file);
    let mut scanner = Scanner { text: &text, rest: &text };
    let mut code = Vec::new();
    let mut lists = Vec::new();
    while let Some(token) = scanner.next_token() {
        let starts_list = code.last().is_none_or(|&last| last == "{");
        if starts_list && let Some(list) = List::read(&mut scanner, token, &code)? {
            lists.push(list);
        }
        code.push(token);
    }
    if lists.len() > 1 {
        let names = Vec::from_iter(lists.iter().map(|list| format!("'{}'", list.name))).join(", ");
        return Err(Error::new(format!("the file holds {} models: {names}", lists.len()))
            .remedy("copy the one to compile into a file of its own"));
    }
    let Some(list) = lists.pop() else { return Ok(None) };
    list.check_length(&code)?;
    Ok(Some(CArray { name: list.name.into(), bytes: list.bytes }))
}

/// Splits source into words, numbers, string literals and single signs, and skips comments.
#[derive(Clone)]
struct Scanner<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    fn next_token(&mut self) -> Option<&'a str> {
        loop {
            // A backslash only joins lines.
            self.rest =
                self.rest.trim_start_matches(|c: char| c.is_whitespace() || "\\\u{feff}\x1a".contains(c));
            if let Some(comment) = self.rest.strip_prefix("/*") {
                self.rest = comment.split_once("*/").map_or("", |(_, after)| after);
            } else if self.rest.starts_with("//") {
                self.rest = self.rest.trim_start_matches(|c| c != '\n' && c != '\r');
            } else {
                break;
            }
        }
        let first = self.rest.chars().next()?;
        let after = &self.rest[first.len_utf8()..];
        let after = if first == '"' {
            after.split_once(['"', '\n', '\r']).map_or("", |(_, after)| after)
        } else if is_word_letter(first) || first == '-' {
            after.trim_start_matches(is_word_letter)
        } else {
            after
        };
        let token = &self.rest[..self.rest.len() - after.len()];
        self.rest = after;
        Some(token)
    }

    /// The line of the last token.
    fn line(&self) -> usize {
        let before = &self.text[..self.text.len() - self.rest.len()];
        before.matches('\n').count().max(before.matches('\r').count()) + 1
    }
}

fn is_word_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// The value of an integer literal.
fn number(token: &str) -> Option<i64> {
    let digits = token.trim_end_matches(['u', 'U', 'l', 'L']);
    let (sign, digits) = digits.strip_prefix('-').map_or((1, digits), |digits| (-1, digits));
    let (radix, digits) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &digits[2..]),
        [b'0', b'b' | b'B', ..] => (2, &digits[2..]),
        [b'0', _, ..] => (8, digits),
        _ => (10, digits),
    };
    Some(sign * i64::from(u32::from_str_radix(digits, radix).ok()?))
}

/// An array of `signed char` has negative ones.
fn byte(token: &str) -> Option<u8> {
    number(token).filter(|value| (-128..256).contains(value)).map(|value| value as u8)
}

struct List<'a> {
    name: &'a str,
    /// The number between the brackets.
    extent: Option<i64>,
    bytes: Vec<u8>,
}

impl<'a> List<'a> {
    /// Reads on from the token `first` if a model starts there. `before` has the tokens before that one.
    fn read(scanner: &mut Scanner<'a>, first: &'a str, before: &[&'a str]) -> Result<Option<List<'a>>> {
        /// A model is known by this many bytes.
        const HEAD: usize = 8;
        let mut ahead = scanner.clone();
        let mut bytes = Vec::new();
        let mut token = Some(first);
        while let Some(value) = token.and_then(byte) {
            bytes.push(value);
            token = ahead.next_token();
            if token != Some(",") || (bytes.len() == HEAD && !is_tflite(&bytes)) {
                break;
            }
            token = ahead.next_token();
        }
        if !is_tflite(&bytes) {
            return Ok(None);
        }
        let (name, extent) = declarator(before);
        let count = bytes.len();
        let cause = match token {
            Some("}") => None,
            None if before.is_empty() => None,
            None => Some(format!("the array '{name}' is cut off: the file ends after {count} of its bytes")),
            Some(other) => {
                let shown = String::from_iter(other.chars().take(20));
                let expected = if byte(other).is_some() { "a comma" } else { "a byte or its end" };
                Some(format!(
                    "the array '{name}' has '{shown}' on line {}, in place of {expected}",
                    ahead.line()
                ))
            }
        };
        if let Some(cause) = cause {
            return Err(Error::new(cause).remedy(COPY_AGAIN));
        }
        *scanner = ahead;
        Ok(Some(List { name, extent, bytes }))
    }

    /// Lost lines would shift the weights, so every length that the source states must be right.
    fn check_length(&self, code: &[&str]) -> Result<()> {
        let mut stated = Vec::from_iter(self.extent.map(|extent| ("its declaration".to_owned(), extent)));
        for tokens in code.windows(4) {
            let (name, value) = match *tokens {
                [name, "=", value, ";"] | ["#", "define", name, value] => (name, value),
                _ => continue,
            };
            let suffix = name.get(self.name.len()..).unwrap_or_default().to_lowercase();
            if ["len", "length", "size"].contains(&suffix.trim_start_matches('_'))
                && name[..self.name.len()].eq_ignore_ascii_case(self.name)
                && let Some(length) = number(value)
            {
                stated.push((format!("'{name}'"), length));
            }
        }
        let count = self.bytes.len();
        match stated.into_iter().find(|(_, length)| *length != count as i64) {
            Some((place, length)) => Err(Error::new(format!(
                "the array '{}' has {count} bytes, and {place} says {length}",
                self.name
            ))
            .remedy("copy the whole array again, or correct the length if it is that of an earlier model")),
            None => Ok(()),
        }
    }
}

/// The name and the extent in the declaration that these tokens end with. Attributes may stand on either side.
fn declarator<'a>(before: &[&'a str]) -> (&'a str, Option<i64>) {
    const LONGEST: usize = 64;
    let tokens = &before[before.len().saturating_sub(LONGEST)..];
    let statement = tokens.rsplit(|&token| token == ";").next().unwrap_or_default();
    let is_name = |token: &str| token.starts_with(is_word_letter);
    for window in statement.windows(4).rev() {
        match *window {
            [name, "[", extent, "]"] if is_name(name) => return (name, number(extent)),
            [name, "[", "]", _] if is_name(name) => return (name, None),
            _ => {}
        }
    }
    // A `std::array` has no brackets.
    (statement.iter().rev().copied().find(|token| is_name(token)).unwrap_or_default(), None)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODEL: &[u8] = b"\x1c\0\0\0TFL3\xff\x08";
    const HEX: &str = "0x1c, 0x00, 0x00, 0x00, 0x54, 0x46,\n  0x4c, 0x33, 0xff, 0x08";

    fn refusal(source: &str) -> String {
        find(source.as_bytes()).err().expect("the source is refused").cause().into()
    }

    #[test]
    fn every_spelling_gives_the_same_bytes() {
        let sources = [
            format!("unsigned char m[] = {{\n  {HEX}\n}};\nunsigned int m_len = 10;\n"),
            format!(
                "#include \"m.h\"\r\n// {{ 1, 2 }}\r\nalignas(8) const uint8_t m[10] = {{ {HEX}, }};\r\n"
            ),
            format!(
                "\u{feff}#define M_LEN 10\nconst char m[M_LEN] __attribute__((aligned(4))) = {{/* a */ {HEX}}};"
            ),
            format!(
                "const int shape[] = {{1, 49}};\nconst unsigned char m[] DATA_ALIGN_ATTRIBUTE = {{{HEX}}};"
            ),
            format!(
                "/* const char old[] = {{{HEX}}}; */ namespace {{ std::array<uint8_t, 10> m{{{HEX}}}; }}"
            ),
            "signed char m[] = {28, 0, 0, 0, 84, 70, 76U, 0X33, -1, 010};".into(),
        ];
        for source in sources {
            let utf16 = "\u{feff}".encode_utf16().chain(source.encode_utf16()).flat_map(u16::to_le_bytes);
            for file in [source.as_bytes(), &Vec::from_iter(utf16)] {
                assert!(is_text(file));
                let array = find(file).unwrap().expect(&source);
                assert_eq!((array.name.as_str(), &array.bytes[..]), ("m", MODEL), "{source}");
            }
        }
        assert_eq!(find(HEX.as_bytes()).unwrap().unwrap().bytes, MODEL);
        assert!(!is_text(MODEL));
        assert!(find(b"extern const char m[]; int a[] = {1, 2, 3, 4, 5, 6, 7, 8, 9};").unwrap().is_none());
    }

    #[test]
    fn a_doubtful_array_is_refused_by_cause() {
        let causes = [
            (format!("char m[] = {{{HEX},"), "is cut off: the file ends after 10"),
            (format!("char m[] = {{{HEX}, ... }};"), "has '.' on line 2, in place of a byte"),
            (format!("char m[] = {{{HEX}, 256}};"), "has '256' on line 2, in place of a byte"),
            (format!("char m[] = {{{HEX} 0x01}};"), "in place of a comma"),
            (format!("char m[12] = {{{HEX}}};"), "has 10 bytes, and its declaration says 12"),
            (format!("char m[] = {{{HEX}}}; int m_len = 22;"), "'m_len' says 22"),
            (format!("char a[] = {{{HEX}}}; char b[] = {{{HEX}}};"), "holds 2 models: 'a', 'b'"),
        ];
        for (source, cause) in causes {
            assert!(refusal(&source).contains(cause), "{}", refusal(&source));
        }
    }
}
