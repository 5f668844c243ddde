//! Numbers as they are written in cells.

/// What programs and people write where a value is unknown.
const MISSING: [&str; 10] = ["", "na", "n/a", "#n/a", "<na>", "null", "none", "?", "-", "."];
/// These part thousands under either decimal mark.
const GROUP_MARKS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];

#[derive(Clone, Copy, PartialEq)]
pub enum Number {
    /// Kept apart, as a double does not hold every 64-bit integer.
    Integer(i128),
    Float(f64),
}

impl Number {
    pub fn to_f64(self) -> f64 {
        match self {
            Number::Integer(value) => value as f64,
            Number::Float(value) => value,
        }
    }

    /// Also of `12.0` and `1.2e1`, as long as a double is exact.
    pub fn whole(self) -> Option<i128> {
        match self {
            Number::Integer(value) => Some(value),
            Number::Float(value) => {
                let is_exact = value.fract() == 0.0 && value.abs() < 2f64.powi(f64::MANTISSA_DIGITS as i32);
                is_exact.then_some(value as i128)
            }
        }
    }
}

pub fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// With a decimal point, or else with a decimal comma.
pub fn parse_either(cell: &str) -> Option<Number> {
    parse(cell, '.').or_else(|| parse(cell, ','))
}

pub fn is_number(cell: &str) -> bool {
    parse_either(cell).is_some()
}

/// Whether the cell is neither a number nor missing.
pub fn is_text(cell: &str) -> bool {
    !is_number(cell) && !is_missing(cell)
}

pub fn parse(cell: &str, decimal_mark: char) -> Option<Number> {
    if cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false") {
        return Some(Number::Integer(cell.eq_ignore_ascii_case("true").into()));
    }
    let has_other_mark = decimal_mark == ',' && cell.contains('.');
    if !has_other_mark && let Some(number) = plain(cell) {
        return Some(number);
    }
    let cell = cell.replace('\u{2212}', "-");
    let (whole, fraction) = cell.split_once(decimal_mark).unwrap_or((&cell, ""));
    let digits = whole.trim_start_matches(['-', '+']);
    let sign = &whole[..whole.len() - digits.len()];
    let point = if whole.len() < cell.len() { "." } else { "" };
    plain(&format!("{sign}{}{point}{fraction}", ungrouped(digits)?))
}

fn plain(text: &str) -> Option<Number> {
    text.parse().map(Number::Integer).or_else(|_| text.parse().map(Number::Float)).ok()
}

/// Without the marks between thousands, if those stand where they should.
fn ungrouped(digits: &str) -> Option<String> {
    let Some(mark) = digits.chars().find(|c| matches!(c, '.' | ',') || GROUP_MARKS.contains(c)) else {
        return Some(digits.into());
    };
    let groups = Vec::from_iter(digits.split(mark));
    let are_digits = groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
    let starts_well = (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0');
    (are_digits && starts_well && groups[1..].iter().all(|group| group.len() == 3)).then(|| groups.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_decimal_mark_reads_its_own_spellings() {
        for (cell, with_point, with_comma) in [
            ("-12", Some(-12.0), Some(-12.0)),
            ("1.234", Some(1.234), Some(1234.0)),
            ("1,234", Some(1234.0), Some(1.234)),
            ("0.234", Some(0.234), None),
            ("1234,567", None, Some(1234.567)),
            ("\u{2212}1,234,567.5", Some(-1234567.5), None),
            ("1.234,5", None, Some(1234.5)),
            ("1\u{a0}234,5", None, Some(1234.5)),
            ("1'234.5", Some(1234.5), None),
            ("1,5E-02", None, Some(0.015)),
            ("TRUE", Some(1.0), Some(1.0)),
            ("1,23,4", None, None),
            ("01.02.2024", None, None),
            ("1 2", None, None),
            ("--1", None, None),
            ("5%", None, None),
            ("(5)", None, None),
            (",", None, None),
        ] {
            let read = ['.', ','].map(|mark| parse(cell, mark).map(Number::to_f64));
            assert_eq!(read, [with_point, with_comma], "{cell}");
        }
    }
}
