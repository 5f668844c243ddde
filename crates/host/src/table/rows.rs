//! The rows of a text file as trimmed cells, without the empty ones.

use encoding_rs_io::DecodeReaderBytesBuilder;
use kilnc_ir::{Error, Result};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

/// A file as UTF-8, in which places are counted in bytes.
#[derive(Clone)]
pub struct Text(pub PathBuf);

impl Text {
    fn unreadable(&self, cause: io::Error) -> Error {
        Error::io("read", &self.0, cause)
    }

    fn open(&self) -> Result<impl Read + use<>> {
        let file = File::open(&self.0).map_err(|cause| self.unreadable(cause))?;
        Ok(DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(file))
    }

    pub fn new(path: &Path) -> Result<Text> {
        let text = Text(path.to_owned());
        if path.exists() && !path.is_file() {
            return Err(Error::new("a table must be a plain file, as it is read more than once"));
        }
        Ok(text)
    }

    /// Where each line starts, and whether it is empty. The CSV reader counts neither a lone CR nor empty lines.
    fn lines(&self) -> Result<impl Iterator<Item = (u64, bool)> + use<>> {
        let mut previous = b'\n';
        let bytes = (0..).zip(BufReader::new(self.open()?).bytes().map_while(io::Result::ok));
        Ok(bytes.filter_map(move |(place, byte)| {
            let starts_line = previous == b'\n' || (previous == b'\r' && byte != b'\n');
            previous = byte;
            starts_line.then_some((place, matches!(byte, b'\r' | b'\n')))
        }))
    }

    /// The number of the line on which the row at this place starts.
    pub fn line_at(&self, place: u64) -> usize {
        let mut lines = self.lines().into_iter().flatten();
        lines.position(|(start, is_empty)| start >= place && !is_empty).unwrap_or(0) + 1
    }

    pub fn after_lines(&self, count: usize) -> Result<u64> {
        Ok(self.lines()?.nth(count).map_or(u64::MAX, |(start, _)| start))
    }

    /// The CSV reader takes all that follows a quote without a partner for one cell.
    pub fn has_open_quote_after(&self, place: u64) -> Result<bool> {
        let rest = BufReader::new(self.open_at(place)?).bytes().map_while(io::Result::ok);
        Ok(rest.filter(|&byte| byte == b'"').count() % 2 == 1)
    }

    fn open_at(&self, start: u64) -> Result<impl Read + use<>> {
        let mut source = self.open()?;
        io::copy(&mut source.by_ref().take(start), &mut io::sink())
            .map_err(|cause| self.unreadable(cause))?;
        Ok(source)
    }

    pub fn rows(&self, start: u64, delimiter: u8) -> Result<Rows> {
        let source = self.open_at(start)?;
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(delimiter);
        Ok(Rows { reader: builder.from_reader(Box::new(source)), start, delimiter })
    }
}

pub struct Row {
    pub place: u64,
    pub cells: Vec<String>,
}

impl Row {
    /// Empty past the end.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub fn is_comment(&self) -> bool {
        self.cell(0) == "#" || self.cell(0).starts_with("# ")
    }

    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

pub struct Rows {
    reader: csv::Reader<Box<dyn Read>>,
    start: u64,
    delimiter: u8,
}

impl Rows {
    fn read(&mut self) -> Result<Option<Row>> {
        let mut record = csv::ByteRecord::new();
        loop {
            let place = self.start.saturating_add(self.reader.position().byte());
            if !self.reader.read_byte_record(&mut record).map_err(Error::system)? {
                return Ok(None);
            }
            let mut row = Row { place, cells: record.iter().map(trimmed).collect() };
            if self.delimiter == b' ' {
                row.cells.retain(|cell| !cell.is_empty());
            }
            // pandas writes a missing value in a table of one column as two quotes.
            let is_lone_missing = record.len() == 1 && record.as_slice().is_empty();
            let is_code_fence = row.filled() == 1 && row.cell(0).starts_with("```");
            if is_lone_missing || (row.filled() > 0 && !is_code_fence) {
                return Ok(Some(row));
            }
        }
    }
}

impl Iterator for Rows {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        self.read().transpose()
    }
}

fn trimmed(cell: &[u8]) -> String {
    let text = String::from_utf8_lossy(cell);
    let inner = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
    // After a space, the CSV reader takes quotes for part of the cell.
    let unquoted = inner.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    match unquoted {
        Some(content) if text.starts_with(' ') => content.into(),
        _ => inner.into(),
    }
}
