//! A table as the frames of inputs: each cell in its input's type.

pub use super::choice::LabelColumn;

use super::choice::Choice;
use super::layout::Expected;
use super::numbers::{self, Number};
use super::rows::Row;
use super::{LabelCells, Table, quoted};
use crate::reading::{self, Parameter, Reading, counted};
use crate::windows::{Frames, Item, Origin, Target, Windows};
use kilnc_ir::{Elem, Error, Quantization, Result, Scalar};
use kilnc_nn::types::DataType;
use std::path::Path;
use std::rc::Rc;

#[derive(Clone, Copy)]
enum Conversion {
    Text,
    Number(Elem),
    Quantized(Elem, Quantization),
}

struct Cells {
    table: Rc<Table>,
    rows: Box<dyn Iterator<Item = Result<Row>>>,
    columns: Vec<(usize, Conversion)>,
    labels: Option<usize>,
    decimal_mark: char,
    missing: Option<f64>,
}

impl Cells {
    fn item(&self, cell: &str, conversion: Conversion) -> Result<Item> {
        let scalar = match conversion {
            Conversion::Text => return Ok(Item::Text(text(cell)?)),
            Conversion::Number(elem) => exactly(self.number(cell)?, elem),
            Conversion::Quantized(elem, steps) => {
                let real = self.number(cell)?.to_f64();
                (!real.is_nan()).then(|| reading::quantized(real, steps, elem)).ok_or(elem)
            }
        };
        let misfit = |elem| Error::new(format!("{} is no value of the input's type, {elem}", quoted(cell)));
        scalar.map(Item::Number).map_err(misfit)
    }

    fn number(&self, cell: &str) -> Result<Number> {
        if let Some(number) = numbers::parse(cell, self.decimal_mark) {
            return Ok(number);
        } else if numbers::is_missing(cell) {
            let cause = if cell.is_empty() {
                "the cell is empty".into()
            } else {
                format!("{} is no value", quoted(cell))
            };
            let remedy = "fill it in, or say what stands for it, as in --missing nan or --missing 0";
            return self.missing.map(Number::Float).ok_or_else(|| Error::new(cause).remedy(remedy));
        } else if numbers::is_number(cell) {
            return Err(Error::new(format!(
                "{} has not the decimal mark that --decimal states",
                quoted(cell)
            )));
        }
        Err(Error::new(format!("{} is no number", quoted(cell))).remedy(
            "write it as in -1.5 or 2e-3; for a line above the data, give --header yes or --skip-lines; \
             --columns leaves a column out",
        ))
    }
}

pub(super) fn text(cell: &str) -> Result<bytes::Bytes> {
    if cell.contains(char::REPLACEMENT_CHARACTER) {
        return Err(
            Error::new(format!("{} is not UTF-8", quoted(cell))).remedy("save the table as CSV in UTF-8")
        );
    }
    Ok(cell.to_owned().into())
}

/// Floats are rounded, but nothing overflows, and no integer is rounded.
fn exactly(number: Number, elem: Elem) -> Result<Scalar, Elem> {
    if elem.is_float() {
        let rounded = Scalar::from_float(elem, number.to_f64());
        let overflows = number.to_f64().is_finite() && !rounded.to_f64().is_finite();
        return if overflows { Err(elem) } else { Ok(rounded) };
    }
    let (low, high) = elem.int_range().unwrap_or((0, 1));
    let whole = number.whole().filter(|whole| (low..=high).contains(whole));
    whole.map(|whole| Scalar::from_int(elem, whole)).ok_or(elem)
}

impl Frames for Cells {
    fn read(&mut self, items: &mut Vec<Item>) -> Result<()> {
        let row = self.rows.next().ok_or_else(|| Error::new("the file changed while it was read"))??;
        for &(column, conversion) in &self.columns {
            let item = self.item(row.cell(column), conversion);
            items.push(item.map_err(|error| error.at(self.table.cell_title(row.place, column)))?);
        }
        if let Some(column) = self.labels {
            items.push(Item::Text(self.table.label(&row, column)?));
        }
        Ok(())
    }
}

impl Table {
    /// Whether these columns hold the integers that a quantised input stores, where only one reading fits them all.
    fn holds_stored(&self, columns: &[usize], mark: char, elem: Elem, steps: Quantization) -> Result<bool> {
        let (low, high) = reading::real_range(steps, elem);
        let step = f64::from(steps.scale);
        let mut may_be_stored = true;
        let mut may_be_real = true;
        for row in self.rows()? {
            let row = row?;
            for number in columns.iter().filter_map(|&column| numbers::parse(row.cell(column), mark)) {
                if number.whole().is_none() {
                    return Ok(false);
                }
                may_be_stored &= exactly(number, elem).is_ok();
                may_be_real &= (low - step..=high + step).contains(&number.to_f64());
            }
        }
        if may_be_stored != may_be_real {
            return Ok(may_be_stored);
        }
        let (low, high) = (low as f32, high as f32);
        let fit = if may_be_real { "both as" } else { "neither as" };
        let and = if may_be_real { "and" } else { "nor" };
        Err(Error::new(format!(
            "its whole numbers fit {fit} the {elem} that the input stores {and} as real values, {low} .. {high}"
        ))
        .remedy("give --values stored or --values real"))
    }

    fn notes(&self, choice: &Choice) -> Vec<String> {
        let mut notes = Vec::from_iter(self.start_note());
        let used = Vec::from_iter(choice.inputs.iter().flat_map(|(_, columns, _)| columns).copied());
        let is_by_position = matches!(&choice.inputs[..], [(_, columns, _)] if columns.len() > 1);
        let has_names = !self.layout.header.is_empty();
        let order = if is_by_position && has_names { ", which the model takes in this order" } else { "" };
        let header = if has_names { " below a header" } else { "" };
        notes.push(format!(
            "{}{header}, with values in the {}{order}",
            counted(self.length, "row"),
            self.titles(&used)
        ));
        notes.extend(choice.labels.map(|column| format!("the labels are the {}", self.titles(&[column]))));
        let used = std::collections::BTreeSet::from_iter(used.into_iter().chain(choice.labels));
        let unused = Vec::from_iter(self.present().filter(|column| !used.contains(column)));
        if !unused.is_empty() {
            notes.push(format!("left out: the {}", self.titles(&unused)));
        }
        notes
    }
}

pub fn open(path: &Path, inputs: &[Parameter], reading: &Reading, labels: LabelColumn) -> Result<Windows> {
    let mut known = Vec::from_iter(inputs.iter().map(Parameter::name));
    known.extend(reading.columns.iter().map(String::as_str));
    if let LabelColumn::Named(name) = labels {
        known.push(name);
    }
    let is_words = inputs.iter().all(|input| input.data_type() == Ok(DataType::String));
    let table = Table::survey(path, reading, Expected { names: &known, is_words })?;
    if table.layout.is_words && table.length == 1 && !is_words {
        return Err(Error::new("the table has no rows of data: its only line has no number"));
    }
    let choice = table.choose(inputs, &reading.columns, labels)?;
    if table.is_header_in_doubt() && reading.has_header.is_none() && table.length > 1 {
        return Err(Error::new("among words, the first line may be a header or a sample")
            .remedy("give --header yes or --header no"));
    }
    let mut numeric = Vec::new();
    for (input, columns, _) in &choice.inputs {
        if input.data_type()? != DataType::String {
            numeric.extend(columns);
        }
    }
    let decimal_mark = table.decimal_mark(&numeric, reading)?;

    let mut notes = table.notes(&choice);
    let mut conversions = Vec::new();
    let mut targets = Vec::new();
    for (input, columns, placement) in choice.inputs {
        let conversion = match (input.data_type()?, input.quantization) {
            (DataType::String, _) => Conversion::Text,
            (DataType::Elem(elem), None) => Conversion::Number(elem),
            (DataType::Elem(elem), Some(steps)) => {
                let found = || table.holds_stored(&columns, decimal_mark, elem, steps);
                if reading.values_are_stored.map_or_else(found, Ok)? {
                    notes.push(format!("the values are the {elem} that '{}' stores", input.name()));
                    Conversion::Number(elem)
                } else {
                    notes.push(reading::quantization_note(input.name(), steps, elem));
                    Conversion::Quantized(elem, steps)
                }
            }
        };
        conversions.extend(columns.into_iter().map(|column| (column, conversion)));
        targets.push(Target::new(input, placement)?);
    }
    let length = table.length;
    let table = Rc::new(table);
    let labels = choice.labels.map(|column| LabelCells { table: table.clone(), column });
    let rows = Box::new(table.rows()?);
    let cells = Cells {
        table,
        rows,
        columns: conversions,
        labels: choice.labels,
        decimal_mark,
        missing: reading.missing,
    };
    let mut windows = Windows::new(Box::new(cells), length, Origin::Table { labels }, targets, reading.hop)
        .map_err(|error| notes.iter().fold(error, Error::note))?;
    windows.notes.splice(..0, notes);
    Ok(windows)
}
