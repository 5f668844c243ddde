//! Reads attributes in MLIR's syntax. Literals without a type stay plain, so that a kind can give them one.

use super::{AttrError, Attribute, Plain, Type, is_name_char};
use std::str::FromStr;

const MAX_NESTING: usize = 64;
/// A splat is expanded, so its stated length must not be trusted with memory.
const MAX_ELEMENTS: u64 = 1 << 20;

type Result<T> = std::result::Result<T, AttrError>;

impl FromStr for Attribute {
    type Err = AttrError;

    fn from_str(text: &str) -> Result<Attribute> {
        Cursor::read_all(text, false)?.with_default_types()
    }
}

impl FromStr for Plain {
    type Err = AttrError;

    /// Besides MLIR's syntax this takes what people type on a command line: a bare word is a string, and
    /// `1,2` is a list.
    fn from_str(text: &str) -> Result<Plain> {
        Cursor::read_all(text, true)
    }
}

struct Cursor<'a> {
    rest: &'a str,
    lenient: bool,
}

impl<'a> Cursor<'a> {
    fn read_all(text: &'a str, lenient: bool) -> Result<Plain> {
        let mut cursor = Cursor { rest: text, lenient };
        let mut items = vec![cursor.value(0)?];
        while lenient && cursor.eat(",") {
            items.push(cursor.value(0)?);
        }
        if !cursor.rest.trim().is_empty() {
            return Err(cursor.expected("the end of the value"));
        }
        Ok(if items.len() == 1 { items.remove(0) } else { Plain::List(items) })
    }

    fn expected(&self, what: &str) -> AttrError {
        match self.rest.trim() {
            "" => AttrError(format!("expected {what}, but the text ends")),
            rest => AttrError(format!("expected {what} at `{}`", rest.chars().take(24).collect::<String>())),
        }
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn take_while(&mut self, mut keep: impl FnMut(char) -> bool) -> &'a str {
        let text = self.rest.trim_start();
        let (taken, rest) = text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()));
        self.rest = rest;
        taken
    }

    fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn value(&mut self, depth: usize) -> Result<Plain> {
        if depth > MAX_NESTING {
            return Err(AttrError(format!("arrays nest more than {MAX_NESTING} deep")));
        }
        if self.eat("[") {
            return self.list("]", |cursor| cursor.value(depth + 1)).map(Plain::List);
        }
        if self.eat("\"") {
            return self.string().map(Plain::String);
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '.') {
            return self.number();
        }
        let attribute = if self.eat("@") {
            let mut path = vec![self.symbol()?];
            while self.eat("::@") {
                path.push(self.symbol()?);
            }
            Attribute::SymbolRef(path)
        } else if self.eat("#") {
            let name = self.take_while(is_name_char).to_string();
            Attribute::Dialect { name, body: self.angled()?.to_string() }
        } else if self.eat("array<") {
            self.expect("i64")?;
            self.eat(":");
            Attribute::DenseI64Array(self.list(">", Cursor::int64)?)
        } else if self.eat("dense<") {
            self.elements()?
        } else {
            return self.word();
        };
        Ok(Plain::Typed(attribute))
    }

    fn word(&mut self) -> Result<Plain> {
        let start = self.rest;
        if let Ok(ty) = self.ty() {
            return Ok(Plain::Typed(Attribute::Type(ty)));
        }
        self.rest = start;
        match self.take_while(is_name_char) {
            "true" => Ok(Plain::Bool(true)),
            "false" => Ok(Plain::Bool(false)),
            word if self.lenient && !word.is_empty() => Ok(Plain::String(word.to_string())),
            _ => Err(Cursor { rest: start, ..*self }.expected("an attribute")),
        }
    }

    /// The text between `<` and its matching `>`.
    fn angled(&mut self) -> Result<&'a str> {
        self.expect("<")?;
        let mut depth = 0;
        let body = self.take_while(|c| {
            depth += i32::from(c == '<') - i32::from(c == '>');
            depth >= 0
        });
        self.expect(">").map(|()| body)
    }

    fn ty(&mut self) -> Result<Type> {
        match self.take_while(is_name_char) {
            "tensor" => format!("tensor<{}>", self.angled()?).parse(),
            name => name.parse(),
        }
    }

    fn symbol(&mut self) -> Result<String> {
        if self.eat("\"") {
            return self.string();
        }
        match self.take_while(is_name_char) {
            "" => Err(self.expected("a symbol's name")),
            name => Ok(name.to_string()),
        }
    }

    /// The rest of a string, after its opening quote.
    fn string(&mut self) -> Result<String> {
        let mut text = Vec::new();
        let mut rest = self.rest.as_bytes();
        loop {
            let (byte, length) = match rest {
                [] => return Err(AttrError::new("a string has no closing quote")),
                [b'"', ..] => break,
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte @ (b'"' | b'\\'), ..] => (*byte, 2),
                [b'\\', digits @ ..] => match digits.get(..2).and_then(hex_byte) {
                    Some(byte) => (byte, 3),
                    None => return Err(AttrError::new("a string has an unknown escape")),
                },
                [byte, ..] => (*byte, 1),
            };
            text.push(byte);
            rest = &rest[length..];
        }
        self.rest = &self.rest[self.rest.len() - rest.len() + 1..];
        String::from_utf8(text).map_err(|_| AttrError::new("a string is not UTF-8"))
    }

    fn number(&mut self) -> Result<Plain> {
        let literal = self.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        let bits = literal.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let plain = match (bits, literal.parse(), literal.parse()) {
            (Some(bits), ..) => Plain::Int(bits.into()),
            (_, Ok(value), _) => Plain::Int(value),
            (.., Ok(value)) if f64::is_finite(value) => Plain::Float(value),
            _ => return Err(AttrError(format!("`{literal}` is not a finite number"))),
        };
        if !self.eat(":") {
            return Ok(plain);
        }
        let ty = self.ty()?;
        Ok(Plain::Typed(match (&ty, bits.map(|bits| (bits, u32::try_from(bits)))) {
            (Type::Float("f32"), Some((_, Ok(bits)))) => Attribute::F32(f32::from_bits(bits)),
            (Type::Float("f64"), Some((bits, _))) => Attribute::F64(f64::from_bits(bits)),
            (Type::Float("f32"), None) => Attribute::F32(plain.to_f32()?),
            (Type::Float("f64"), None) => Attribute::F64(plain.to_f64()?),
            (Type::Float(_), _) => return Err(AttrError(format!("`{literal} : {ty}` is no f32 or f64"))),
            _ => Attribute::integer(plain.to_int()?, ty)?,
        }))
    }

    fn int64(&mut self) -> Result<i64> {
        let digits = self.take_while(|c| c.is_ascii_digit() || c == '-');
        digits.parse().map_err(|_| AttrError(format!("expected a 64-bit integer, found `{digits}`")))
    }

    /// The rest of `dense<...> : tensor<Nxtype>`: a list, a splat, nothing, or little-endian bytes in hex.
    fn elements(&mut self) -> Result<Attribute> {
        let mut values = Vec::new();
        let mut splat = None;
        let mut hex = None;
        if self.eat("[") {
            values = self.list("]", Cursor::int64)?;
        } else if self.eat("\"0x") {
            hex = Some(self.string()?);
        } else if !self.rest.starts_with('>') {
            splat = Some(self.int64()?);
        }
        self.expect(">")?;
        self.expect(":")?;
        // MLIR's own tests write strides as vectors, whose elements are read alike.
        let ty = if self.eat("vector") { format!("tensor<{}>", self.angled()?).parse()? } else { self.ty()? };
        let unsuited = || AttrError(format!("the elements are not a vector of integers that fills {ty}"));
        let Type::Tensor(shape, element) = &ty else { return Err(unsuited()) };
        let ([Some(length @ ..=MAX_ELEMENTS)], Some(elem)) = (&shape[..], element.to_elem()) else {
            return Err(unsuited());
        };
        if let Some(value) = splat {
            values = vec![value; *length as usize];
        } else if let Some(hex) = hex {
            let bytes: Option<Vec<u8>> = hex.as_bytes().chunks(2).map(hex_byte).collect();
            let tensor =
                bytes.and_then(|bytes| crate::Tensor::from_bytes(elem, vec![*length as usize], bytes));
            values = tensor.ok_or_else(unsuited)?.iter().map(|value| value.to_i64()).collect();
        }
        if values.len() as u64 != *length || !elem.is_int() {
            return Err(unsuited());
        }
        for value in &values {
            Attribute::integer((*value).into(), (**element).clone())?;
        }
        Ok(Attribute::Elements(values, (**element).clone()))
    }
}

fn hex_byte(digits: &[u8]) -> Option<u8> {
    let [high, low] = digits else { return None };
    Some((char::from(*high).to_digit(16)? * 16 + char::from(*low).to_digit(16)?) as u8)
}
