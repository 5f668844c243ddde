//! Finds a table's delimiter, its header and its first row of data, from the top of the file.

use super::numbers::{is_missing, is_number, is_text};
use super::rows::{Row, Text};
use super::{LABEL_NAMES, same_name};
use crate::reading::Reading;
use kilnc_ir::{Error, Result};

/// The top of a file is this many rows, or fewer if they are long.
const TOP_ROWS: usize = 200;
const TOP_BYTES: u64 = 1 << 20;
/// A comma comes late, as it also stands within the numbers of other tables.
const DELIMITERS: [u8; 5] = *b"\t;|, ";
/// A byte that no text has, for a table of one column.
pub const NO_DELIMITER: u8 = 0xff;

pub struct Layout {
    pub delimiter: u8,
    /// The rows that name the columns: there may also be one of groups, or of units.
    pub header: Vec<Row>,
    /// Whether anything else stands above the data.
    pub has_title: bool,
    /// Where the data starts.
    pub start: u64,
    pub width: usize,
    /// Whether the cells are words, so that a row without numbers is data like any other.
    pub is_words: bool,
}

/// What the reader of a table knows of it beforehand.
#[derive(Clone, Copy, Default)]
pub struct Expected<'a> {
    /// A row that has one of these is a header.
    pub names: &'a [&'a str],
    /// Whether the cells are wanted as text, even those that look like numbers.
    pub is_words: bool,
}

fn top(text: &Text, start: u64, delimiter: u8) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for row in text.rows(start, delimiter)?.take(TOP_ROWS) {
        let row = row?;
        if row.place - start > TOP_BYTES && rows.len() > 4 {
            break;
        }
        rows.push(row);
    }
    Ok(rows)
}

fn numbers_in(row: &Row) -> usize {
    row.cells.iter().filter(|cell| is_number(cell)).count()
}

/// The commonest number of cells in a row, and of two as common the later.
fn usual_width(rows: &[Row], is_words: bool) -> usize {
    let has_numbers = !is_words && rows.iter().any(|row| numbers_in(row) > 0);
    let data = rows.iter().filter(|row| !has_numbers || numbers_in(row) > 0);
    let widths = Vec::from_iter(data.map(|row| row.cells.len()));
    let frequency = |width: &usize| widths.iter().filter(|other| *other == width).count();
    widths.iter().copied().max_by_key(frequency).unwrap_or(0)
}

fn find_delimiter(text: &Text, start: u64, reading: &Reading, is_words: bool) -> Result<u8> {
    let mut among_words = None;
    for delimiter in DELIMITERS {
        let rows = top(text, start, delimiter)?;
        let splits = |row: &&Row| row.cells.len() > 1;
        if usual_width(&rows, is_words) < 2 || rows.iter().filter(splits).count() * 4 < rows.len() {
            continue;
        }
        let is_decimal_mark = delimiter == b','
            && reading.decimal_mark == Some(',')
            && !rows.iter().flat_map(|row| &row.cells).any(|cell| cell.contains(','));
        // Spaces also part the words of one cell.
        let is_within_cells = delimiter == b' '
            && (is_words || rows.last().is_none_or(|row| numbers_in(row) * 2 < row.cells.len()));
        if is_decimal_mark || is_within_cells {
            continue;
        } else if rows.iter().any(|row| numbers_in(row) > 0) {
            return Ok(delimiter);
        }
        among_words = among_words.or(Some(delimiter));
    }
    Ok(among_words.unwrap_or(NO_DELIMITER))
}

impl Layout {
    pub fn find(text: &Text, reading: &Reading, expected: Expected) -> Result<Layout> {
        let mut start = text.after_lines(reading.skipped_lines)?;
        let mut delimiter = reading.delimiter;
        let first_lines = Vec::from_iter(text.rows(start, NO_DELIMITER)?.take(2).flatten());
        if first_lines.iter().any(|line| line.cell(0).matches('\0').count() > 1) {
            return Err(Error::new("this is not text").remedy("save the table as CSV, in UTF-8"));
        }
        // Excel's way to state the delimiter. A tab there is trimmed away, and found again below.
        if let Some(stated) = first_lines.first().and_then(|line| line.cell(0).strip_prefix("sep=")) {
            delimiter = delimiter.or(stated.bytes().next());
            start = first_lines.get(1).map_or(u64::MAX, |line| line.place);
        }
        let delimiter =
            delimiter.map_or_else(|| find_delimiter(text, start, reading, expected.is_words), Ok)?;
        let mut rows = top(text, start, delimiter)?;
        let width = usual_width(&rows, expected.is_words);
        let full = if expected.is_words { None } else { first_full_row(&rows) };
        let above = match (reading.has_header, full) {
            (Some(false), _) => 0,
            (_, Some(full)) => above_numbers(text, &rows, full, width, reading, expected)?,
            (_, None) => above_words(&rows, width, reading, expected),
        };
        let Some(first) = rows.get(above) else { return Err(Error::new("the table has no rows of data")) };
        let start = first.place;
        rows.truncate(above);
        let header = header_among(rows, width, delimiter);
        Ok(Layout {
            delimiter,
            has_title: header.len() < above,
            start,
            width: header.last().map_or(width, |names| width.max(names.cells.len())),
            is_words: full.is_none(),
            header,
        })
    }
}

/// The last rows that are wide enough to name the columns.
fn header_among(mut rows: Vec<Row>, width: usize, delimiter: u8) -> Vec<Row> {
    // NumPy writes its header as a comment.
    for row in rows.iter_mut().filter(|row| row.is_comment()) {
        row.cells[0] = row.cells[0].trim_start_matches(['#', ' ']).into();
        if delimiter == b' ' && row.cells[0].is_empty() {
            row.cells.remove(0);
        }
    }
    let Some(last) = rows.iter().rposition(|row| is_wide(row, width)) else { return Vec::new() };
    let names_width = rows[last].cells.len();
    rows.truncate(last + 1);
    let is_other = |row: &Row| row.cells.len() != names_width || !is_wide(row, width) || width == 1;
    let first = rows[..last].iter().rposition(is_other).map_or(0, |other| other + 1);
    rows.split_off(first)
}

fn is_wide(row: &Row, width: usize) -> bool {
    // pandas' index has no name, and a delimiter at the end of each line adds a column that has none.
    let filled = row.filled() + usize::from(row.cell(0).is_empty());
    filled * 2 > width || (filled == 1 && width == 2 && row.cells.len() == 2)
}

/// The first row that has more than half as many numbers as any.
fn first_full_row(rows: &[Row]) -> Option<usize> {
    let most = rows.iter().map(numbers_in).max()?;
    rows.iter().position(|row| numbers_in(row) * 2 > most && !row.is_comment())
}

/// Whether the first of the rows has a known name that is no value of its column, as `y` is among `y` and `n`.
fn starts_with_known_name(rows: &[Row], expected: Expected) -> bool {
    let is_known = |cell: &str| expected.names.iter().chain(&LABEL_NAMES).any(|name| same_name(name, cell));
    let is_name = |(column, cell): (usize, &String)| {
        is_text(cell) && is_known(cell) && rows[1..].iter().all(|row| row.cell(column) != cell)
    };
    rows.first().is_some_and(|row| row.cells.iter().enumerate().any(is_name))
}

/// How many rows stand above the data, in a table of words.
fn above_words(rows: &[Row], width: usize, reading: &Reading, expected: Expected) -> usize {
    let first = rows.iter().position(|row| is_wide(row, width)).unwrap_or(0);
    let is_header = reading.has_header == Some(true) || starts_with_known_name(&rows[first..], expected);
    if is_header { first + 1 } else { 0 }
}

/// The same in a table of numbers, where the row at `full` is data at the latest, or a header of numbers.
fn above_numbers(
    text: &Text,
    rows: &[Row],
    full: usize,
    width: usize,
    reading: &Reading,
    expected: Expected,
) -> Result<usize> {
    let is_heading = |row: &Row| row.is_comment() || is_words_above(row, &rows[full]);
    let above = rows[..full].iter().rposition(is_heading).map_or(0, |last| last + 1);
    if rows[..above].iter().any(|row| is_wide(row, width) && !row.is_comment()) {
        // In a row of units, a dash stands for none.
        let dashes = rows[above].cells.iter().filter(|cell| *cell == "-").count();
        let has_no_units = width > 1 && dashes > 0 && dashes == rows[above].filled();
        return Ok(above + usize::from(has_no_units));
    }
    let header = (above..full).find(|&row| is_wide(&rows[row], width)).unwrap_or(full);
    let first = &rows[header];
    let later = &rows[header + 1..];
    let is_stated = reading.has_header == Some(true) && !rows[..above].iter().any(|row| is_wide(row, width));
    if is_stated || (!later.is_empty() && starts_with_known_name(&rows[header..], expected)) {
        return Ok(header + 1);
    } else if later.is_empty() || !counts_from_zero(first) {
        return Ok(above);
    }
    let is_fraction = |cell: &str| is_number(cell) && cell.contains(['.', ',']);
    let has_index = first.cell(0).is_empty() && later.iter().all(|row| !is_missing(row.cell(0)));
    let is_unlike_data =
        |row: &Row| (0..width).all(|n| !is_number(first.cell(n)) || is_fraction(row.cell(n)));
    if has_index || later.iter().all(is_unlike_data) {
        return Ok(header + 1);
    }
    Err(Error::new(format!(
        "line {} counts 0, 1 and so on, so it may be data or the header that pandas writes",
        text.line_at(first.place)
    ))
    .remedy("give --header yes or --header no"))
}

/// Whether the row has no number, and has words where the data has numbers.
fn is_words_above(row: &Row, data: &Row) -> bool {
    let is_title = row.cells.len() == 1 && data.cells.len() > 1;
    let names_numbers =
        row.cells.iter().zip(&data.cells).any(|(name, value)| is_text(name) && is_number(value));
    // With nothing else in the row to tell by, `about 1.5` or `(3)` is a fault in the data.
    let is_spoilt_number = |cell: &String| {
        let has_no_word = !cell.chars().any(char::is_alphabetic) && cell.chars().any(char::is_numeric);
        let is_fraction = |word: &str| word.contains('.') && is_number(word);
        has_no_word || cell.split(' ').any(is_fraction) || cell.starts_with('#')
    };
    let may_be_data = numbers_in(data) == 1 && !is_title && row.cells.iter().any(is_spoilt_number);
    numbers_in(row) == 0 && (is_title || names_numbers) && !may_be_data
}

/// Whether its numbers are 0, 1 and so on, which pandas names the columns of an array.
fn counts_from_zero(row: &Row) -> bool {
    let numbers = Vec::from_iter(row.cells.iter().filter(|cell| is_number(cell)));
    let is_enough = numbers.len() > 1 || (row.cell(0).is_empty() && row.cells.len() == 2);
    is_enough && numbers.iter().enumerate().all(|(n, cell)| **cell == n.to_string())
}
