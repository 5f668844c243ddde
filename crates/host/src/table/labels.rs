//! A table of labels: one for each sample in order, or beside the name of each sample's file. They stay text, as only
//! the model's output tells whether `7` is a name or a number.

use super::layout::Expected;
use super::numbers;
use super::rows::{Row, Text};
use super::{NO_DELIMITER, Table, inputs, quoted};
use crate::reading::Reading;
use bytes::Bytes;
use kilnc_ir::{Error, Result};
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

pub struct Labels {
    pub values: Box<dyn Iterator<Item = Result<Bytes>>>,
    pub cells: LabelCells,
}

/// Where labels stand in a table, so that one which the model does not know can be found again.
#[derive(Clone)]
pub struct LabelCells {
    pub(super) table: Rc<Table>,
    pub(super) column: usize,
}

impl LabelCells {
    /// The file, and the first line that has the label.
    pub fn place_of(&self, label: &[u8]) -> Option<String> {
        let LabelCells { table, column } = self;
        let row = table.rows().ok()?.flatten().find(|row| row.cell(*column).as_bytes() == label)?;
        Some(format!("{}: {}", table.text.0.display(), table.cell_title(row.place, *column)))
    }
}

impl Table {
    pub(super) fn label(&self, row: &Row, column: usize) -> Result<Bytes> {
        let label = match row.cell(column) {
            "" => Err(Error::new("the label is empty").remedy("fill it in, or give --labels none")),
            cell => inputs::text(cell),
        };
        label.map_err(|error| error.at(self.cell_title(row.place, column)))
    }

    /// The place of the 1 among these columns.
    fn one_hot(&self, row: &Row, columns: &[usize]) -> Result<Bytes> {
        let value = |cell| numbers::parse_either(cell)?.whole();
        let values = Vec::from_iter(columns.iter().map(|&column| value(row.cell(column))));
        let zeros = values.iter().filter(|value| **value == Some(0)).count();
        match values.iter().position(|value| *value == Some(1)) {
            Some(class) if zeros + 1 == values.len() => Ok(class.to_string().into()),
            _ => Err(Error::new(format!(
                "line {} has the {}, and is not one-hot",
                self.text.line_at(row.place),
                self.titles(columns)
            ))
            .remedy("keep one column, or name it label in a header")),
        }
    }

    /// The column that has the labels, or the several of a one-hot table.
    fn label_columns(&self, file_column: Option<usize>) -> Vec<usize> {
        let mut columns =
            Vec::from_iter(self.present().filter(|&n| !self.is_index(n) && Some(n) != file_column));
        if columns.len() > 1 {
            columns.retain(|&n| !self.is_bookkeeping(n));
        }
        self.usual_labels(&columns).map_or(columns, |column| vec![column])
    }

    fn label_in(&self, row: &Row, columns: &[usize]) -> Result<Bytes> {
        if let [column] = columns { self.label(row, *column) } else { self.one_hot(row, columns) }
    }

    /// The column whose last cell names one of the files.
    fn file_column(&self, files: &[&Path]) -> Result<Option<usize>> {
        let Some(last) = self.rows()?.last().transpose()? else { return Ok(None) };
        let names_file = |&column: &usize| {
            let key = file_key(last.cell(column));
            !self.is_index(column) && files.iter().any(|file| file_key(&file.to_string_lossy()) == key)
        };
        // With files that have numbers for names, a label names one too.
        let labels = self.usual_labels(&Vec::from_iter(self.present()));
        let is_possible =
            |&column: &usize| Some(column) != labels && self.label_columns(Some(column)).len() == 1;
        Ok(self.present().filter(names_file).find(is_possible))
    }

    fn by_file(&self, files: &[&Path], file_column: usize, columns: &[usize]) -> Result<Vec<Bytes>> {
        let mut by_key = BTreeMap::new();
        for row in self.rows()? {
            let row = row?;
            let label = self.label_in(&row, columns)?;
            if by_key
                .insert(file_key(row.cell(file_column)), label.clone())
                .is_some_and(|other| other != label)
            {
                let cause = format!("{} has two labels", quoted(row.cell(file_column)));
                return Err(Error::new(cause).at(self.cell_title(row.place, file_column)));
            }
        }
        let label = |file: &&Path| {
            let label = by_key.get(&file_key(&file.to_string_lossy())).cloned();
            label.ok_or_else(|| Error::new(format!("it has no label for {}", file.display())))
        };
        files.iter().map(label).collect()
    }

    /// Whether the first row is one too many, and has words that no other row has.
    fn starts_with_header(&self, samples: usize, columns: &[usize]) -> Result<bool> {
        if !self.is_header_in_doubt() || self.length != samples + 1 {
            return Ok(false);
        }
        let mut cells = self.rows()?.flatten().map(|row| row.cell(columns[0]).to_owned());
        let first = cells.next().unwrap_or_default();
        Ok(!numbers::is_number(&first) && cells.all(|cell| cell != first))
    }
}

/// A file's name without its folder and its extension, however the table's system writes paths.
fn file_key(path: &str) -> String {
    let name = path.rsplit(['/', '\\']).next().unwrap_or(path);
    let has_extension = |(_, extension): &(&str, &str)| extension.chars().all(|c| c.is_ascii_alphabetic());
    name.rsplit_once('.').filter(has_extension).map_or(name, |(stem, _)| stem).into()
}

/// A label for each of the samples, which are the `files` if there are any. The flags describe the data's table, so
/// this one is read without them.
pub fn open(path: &Path, samples: usize, files: &[&Path]) -> Result<Labels> {
    let as_numbers = read(path, samples, files, Expected::default());
    // Among names, one that looks like a number does not make those above it a header.
    let as_words = || read(path, samples, files, Expected { is_words: true, ..Expected::default() });
    as_numbers.or_else(|error| as_words().map_err(|_| error))
}

fn read(path: &Path, samples: usize, files: &[&Path], expected: Expected) -> Result<Labels> {
    let table = Rc::new(Table::survey(path, &Reading::default(), expected)?);
    let file_column = if files.is_empty() { None } else { table.file_column(files)? };
    let columns = table.label_columns(file_column);
    let Some(&column) = columns.first() else {
        return Err(Error::new("the table has no column of labels").remedy("name one label"));
    };
    let cells = LabelCells { table: table.clone(), column };
    if let Some(file_column) = file_column {
        let labels = table.by_file(files, file_column, &columns)?;
        return Ok(Labels { values: Box::new(labels.into_iter().map(Ok)), cells });
    }
    let mut rows = table.rows()?;
    let is_row_of_labels = table.length == 1 && columns.len() == samples;
    if !is_row_of_labels && columns.len() > 1 {
        table.rows()?.last().transpose()?.map(|row| table.one_hot(&row, &columns)).transpose()?;
    }
    if is_row_of_labels {
        let row = rows.next().transpose()?;
        let labels = row.iter().flat_map(|row| columns.iter().map(|&column| table.label(row, column)));
        return Ok(Labels { values: Box::new(Vec::from_iter(labels).into_iter()), cells });
    }
    if table.starts_with_header(samples, &columns)? {
        rows.next();
    } else if table.length != samples {
        let error = Error::new(format!("it has {} labels for {samples} samples", table.length));
        if table.length == samples + 1 && table.layout.header.is_empty() {
            return Err(error
                .remedy("if the first line is a header, such as the 0 that pandas writes, make it label"));
        }
        return Err(error.remedy("give a label for each sample, with at most a header above them"));
    }
    Ok(Labels { values: Box::new(rows.map(move |row| table.label_in(&row?, &columns))), cells })
}

/// The lines of a file that lists the names of classes.
pub fn class_names(path: &Path) -> Result<Vec<String>> {
    let lines = Text::new(path)?.rows(0, NO_DELIMITER)?;
    lines.map(|line| Ok(line?.cell(0).to_owned())).collect()
}
