//! Tables as people save them. A table is surveyed in one pass and read in another, a row at a time. What is in doubt is
//! refused, with the line, the value and the flag that settles it.

mod choice;
pub(crate) mod inputs;
pub(crate) mod labels;
mod layout;
pub(crate) mod numbers;
mod rows;

pub use labels::LabelCells;
pub use layout::NO_DELIMITER;

use crate::reading::{Reading, counted};
use kilnc_ir::{Error, Result};
use layout::{Expected, Layout};
use rows::{Row, Text};
use std::path::Path;
use unicode_normalization::UnicodeNormalization;

/// The names of the column that holds the labels, unless the user names another.
const LABEL_NAMES: [&str; 5] = ["labels", "label", "class", "target", "y"];
/// What starts the last row of a spreadsheet, if that is no sample.
const SUMMARY_NAMES: [&str; 6] = ["total", "totals", "grand total", "sum", "mean", "average"];
/// How many columns a message lists.
const LISTED_COLUMNS: usize = 8;

/// Without case, spaces and punctuation, which exporters change when they name an input after a column.
fn name_key(name: &str) -> String {
    name.nfkc().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn same_name(one: &str, other: &str) -> bool {
    one == other || (name_key(one) == name_key(other) && !name_key(one).is_empty())
}

/// A cell's text in a message.
fn quoted(cell: &str) -> String {
    const SHOWN: usize = 40;
    let start: String = cell.chars().take(SHOWN).collect();
    format!("'{}{}'", kilnc_ir::escape(&start), if start.len() < cell.len() { "..." } else { "" })
}

/// A cell, and the place of its row.
type Example = (u64, String);

/// What the survey found in a column.
#[derive(Default)]
struct Column {
    /// From each row of the header.
    names: Vec<String>,
    keys: Vec<String>,
    is_filled: bool,
    has_numbers: bool,
    has_fractions: bool,
    first_text: Option<Example>,
    /// The first number that needs a decimal point, that needs a decimal comma, and that differs under the two.
    with_point: Option<Example>,
    with_comma: Option<Example>,
    with_either: Option<Example>,
}

impl Column {
    fn add(&mut self, place: u64, cell: &str) {
        self.is_filled |= !cell.is_empty();
        let with_point = numbers::parse(cell, '.');
        let has_mark = cell.contains(['.', ',']);
        let with_comma = if has_mark { numbers::parse(cell, ',') } else { with_point };
        if let Some(number) = with_point.or(with_comma) {
            self.has_numbers = true;
            self.has_fractions |= number.whole().is_none();
        }
        let example = match (with_point, with_comma) {
            (None, None) if numbers::is_missing(cell) => return,
            (None, None) => &mut self.first_text,
            (Some(_), None) => &mut self.with_point,
            (None, Some(_)) => &mut self.with_comma,
            _ if has_mark => &mut self.with_either,
            _ => return,
        };
        example.get_or_insert_with(|| (place, cell.into()));
    }

    fn is_text(&self) -> bool {
        self.first_text.is_some() && !self.has_numbers
    }

    fn is_named(&self, key: &str) -> bool {
        !key.is_empty() && self.keys.iter().any(|own| own == key)
    }
}

struct Table {
    text: Text,
    layout: Layout,
    columns: Vec<Column>,
    length: usize,
}

impl Table {
    fn survey(path: &Path, reading: &Reading, expected: Expected) -> Result<Table> {
        let text = Text::new(path)?;
        let layout = Layout::find(&text, reading, expected)?;
        let column = |n: usize| {
            let names = layout.header.iter().map(|row| row.cell(n).to_owned());
            let names = Vec::from_iter(names.filter(|name| !name.is_empty()));
            Column { keys: names.iter().map(|name| name_key(name)).collect(), names, ..Column::default() }
        };
        let mut table = Table { columns: (0..layout.width).map(column).collect(), text, layout, length: 0 };
        let named_width = table.layout.header.last().map_or(table.layout.width, |names| names.cells.len());
        let mut shortest = (usize::MAX, 0);
        let mut last = None;
        for row in table.rows()? {
            let row = row?;
            if row.cells.iter().skip(named_width).any(|cell| !cell.is_empty()) {
                return Err(table.ragged(row.place, row.cells.len(), named_width));
            }
            shortest = shortest.min((row.cells.len(), row.place));
            for (column, cell) in table.columns.iter_mut().zip(&row.cells) {
                column.add(row.place, cell);
            }
            table.length += 1;
            last = Some(row);
        }
        let Some(last) = last else { return Err(Error::new("the table has no rows of data")) };
        table.check_last(&last)?;
        let width = table.present().last().map_or(0, |column| column + 1);
        if shortest.0 < width {
            return Err(table.ragged(shortest.1, shortest.0, width));
        }
        Ok(table)
    }

    /// The rows of data.
    fn rows(&self) -> Result<impl Iterator<Item = Result<Row>> + use<>> {
        let width = self.layout.width;
        let is_words = self.layout.is_words;
        let has_spaces = self.layout.delimiter == b' ';
        let is_remark = move |row: &Row| {
            let may_be_data = is_words || (row.cells.len() == width && width > 1 && !has_spaces);
            let is_comment = row.is_comment() && !may_be_data;
            is_comment || (row.filled() == 0 && width > 1)
        };
        let rows = self.text.rows(self.layout.start, self.layout.delimiter)?;
        Ok(rows.filter(move |row| !row.as_ref().is_ok_and(is_remark)))
    }

    fn ragged(&self, place: u64, cells: usize, width: usize) -> Error {
        let line = self.text.line_at(place);
        let error = Error::new(format!(
            "line {line} has {}, and the table {}",
            counted(cells, "cell"),
            counted(width, "column")
        ));
        if self.layout.is_words {
            return error
                .remedy("put quotes around each text, or if each line is one, give --delimiter none");
        } else if cells > width && self.layout.delimiter == b',' {
            return error.remedy(
                "put quotes around a cell that has a comma; for one column, give --decimal comma or --delimiter none; \
                 --skip-lines passes over a title",
            );
        }
        error.remedy("mend or delete that line; --skip-lines passes over lines above the table")
    }

    fn check_last(&self, last: &Row) -> Result<()> {
        let line = || self.text.line_at(last.place);
        let has_several_lines = last.cells.iter().any(|cell| cell.contains(['\n', '\r']));
        if has_several_lines && self.text.has_open_quote_after(last.place)? {
            return Err(Error::new(format!("a quote on line {} is never closed", line()))
                .remedy("close or delete it"));
        }
        let first_cell = last.cell(0);
        let is_summary = SUMMARY_NAMES.contains(&first_cell.trim_end_matches(':').to_lowercase().as_str());
        if is_summary && !self.layout.is_words {
            let cause =
                format!("line {} starts with {}, and seems to be no sample", line(), quoted(first_cell));
            return Err(Error::new(cause).remedy("delete that line"));
        }
        Ok(())
    }

    /// Whether nothing tells its first row from a header.
    fn is_header_in_doubt(&self) -> bool {
        self.layout.is_words && self.layout.header.is_empty()
    }

    /// The columns that have a name or a value.
    fn present(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&n| self.columns[n].is_filled || !self.columns[n].names.is_empty())
    }

    /// Whether pandas or R wrote this column of their own accord.
    fn is_index(&self, column: usize) -> bool {
        let names = &self.columns[column].names;
        let is_unnamed = column == 0 && names.is_empty() && !self.layout.header.is_empty();
        is_unnamed || names.iter().any(|name| name.starts_with("Unnamed: 0"))
    }

    fn title(&self, column: usize) -> String {
        self.columns[column].names.first().map_or((column + 1).to_string(), |name| quoted(name))
    }

    /// As in `columns 'a', 'b'`.
    fn titles(&self, columns: &[usize]) -> String {
        let mut titles =
            Vec::from_iter(columns.iter().take(LISTED_COLUMNS).map(|&column| self.title(column)));
        if columns.len() > LISTED_COLUMNS
            && let Some(&last) = columns.last()
        {
            titles[LISTED_COLUMNS - 1] = format!("..., {}", self.title(last));
        }
        format!("column{} {}", if columns.len() == 1 { "" } else { "s" }, titles.join(", "))
    }

    fn cell_title(&self, place: u64, column: usize) -> String {
        format!("line {}, column {}", self.text.line_at(place), self.title(column))
    }

    /// Where the data starts, if anything but one row of names stands above it.
    fn start_note(&self) -> Option<String> {
        let is_plain = !self.layout.has_title && self.layout.header.len() <= 1;
        (!is_plain).then(|| format!("the data starts on line {}", self.text.line_at(self.layout.start)))
    }

    /// The one mark that the numbers in these columns allow.
    fn decimal_mark(&self, columns: &[usize], reading: &Reading) -> Result<char> {
        let first = |example: fn(&Column) -> &Option<Example>| {
            columns.iter().filter_map(|&n| Some((example(&self.columns[n]).as_ref()?, n))).min()
        };
        let title = |((place, cell), n): (&Example, usize)| {
            format!("{} ({})", quoted(cell), self.cell_title(*place, n))
        };
        if let Some(mark) = reading.decimal_mark {
            return Ok(mark);
        }
        match (first(|c| &c.with_point), first(|c| &c.with_comma), first(|c| &c.with_either)) {
            (Some(point), Some(comma), _) => Err(Error::new(format!(
                "{} has a decimal point, but {} a decimal comma",
                title(point),
                title(comma)
            ))
            .remedy("write all numbers in one way")),
            (None, Some(_), _) => Ok(','),
            (None, None, Some(either)) if self.may_have_decimal_commas(columns) => Err(Error::new(format!(
                "the mark in {} may be a decimal one, or part thousands",
                title(either)
            ))
            .remedy("give --decimal point or --decimal comma")),
            _ => Ok('.'),
        }
    }

    /// Programs that part cells by commas or spaces write decimal points, unless they quote their numbers.
    fn may_have_decimal_commas(&self, columns: &[usize]) -> bool {
        let has_comma =
            |&n: &usize| self.columns[n].with_either.as_ref().is_some_and(|(_, cell)| cell.contains(','));
        !b", ".contains(&self.layout.delimiter) || columns.iter().any(has_comma)
    }
}
