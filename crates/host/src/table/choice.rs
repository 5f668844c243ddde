//! Chooses the columns that feed each input, and the one that holds the labels.

use super::{LABEL_NAMES, Table, name_key, quoted};
use crate::reading::{Parameter, counted};
use crate::windows::Placement;
use kilnc_ir::{Error, Result};
use kilnc_nn::types::DataType;

/// Columns of these names are left out if the input has no room for them.
const BOOKKEEPING_NAMES: [&str; 9] =
    ["id", "index", "idx", "row", "t", "time", "timems", "timestamp", "date"];

/// Where the labels of a table's rows are.
#[derive(Clone, Copy)]
pub enum LabelColumn<'a> {
    /// In a column of one of the usual names, if there is one.
    Usual,
    Named(&'a str),
    /// Somewhere else, or nowhere.
    Unwanted,
}

pub struct Choice<'a> {
    pub inputs: Vec<(&'a Parameter, Vec<usize>, Placement)>,
    pub labels: Option<usize>,
}

impl Table {
    /// The column of this name, spelt exactly so if several are alike.
    pub(super) fn named(&self, name: &str) -> Result<Option<usize>> {
        let key = name_key(name);
        let mut found =
            Vec::from_iter(self.present().filter(|&n| self.columns[n].names.iter().any(|own| own == name)));
        if found.is_empty() {
            found.extend(self.present().filter(|&n| self.columns[n].is_named(&key)));
        }
        if let [one, other, ..] = found[..] {
            let cause = format!("columns {} and {} are both named {}", one + 1, other + 1, quoted(name));
            return Err(Error::new(cause).remedy("rename one, or give its number"));
        }
        Ok(found.pop())
    }

    /// By its number from 1, or else by its name.
    fn column(&self, wanted: &str) -> Result<Option<usize>> {
        match wanted.parse::<usize>() {
            Ok(number) => Ok((1..=self.columns.len()).contains(&number).then(|| number - 1)),
            Err(_) => self.named(wanted),
        }
    }

    fn lacks(&self, what: String) -> Error {
        Error::new(what).note(format!("it has the {}", self.titles(&Vec::from_iter(self.present()))))
    }

    fn listed(&self, list: &[String]) -> Result<Vec<usize>> {
        let mut columns = Vec::new();
        for wanted in list.iter().map(|wanted| wanted.trim()) {
            let end = |name| self.column(name).ok().flatten();
            let range = wanted.split_once('-').and_then(|(first, last)| Some(end(first)?..=end(last)?));
            match (range.filter(|range| !range.is_empty()), self.column(wanted)?) {
                (Some(range), _) => columns.extend(range),
                (None, Some(column)) => columns.push(column),
                (None, None) => {
                    return Err(self
                        .lacks(format!("--columns names {}, which is no column", quoted(wanted)))
                        .remedy("give names, numbers from 1, or ranges such as 2-5"));
                }
            }
        }
        Ok(columns)
    }

    /// The first column of one of the usual names for labels, among these.
    pub(super) fn usual_labels(&self, among: &[usize]) -> Option<usize> {
        LABEL_NAMES.iter().find_map(|name| among.iter().copied().find(|&n| self.columns[n].is_named(name)))
    }

    pub(super) fn is_bookkeeping(&self, column: usize) -> bool {
        BOOKKEEPING_NAMES.iter().any(|name| self.columns[column].is_named(name))
    }

    pub(super) fn choose<'a>(
        &self,
        inputs: &'a [Parameter],
        list: &[String],
        labels: LabelColumn,
    ) -> Result<Choice<'a>> {
        let mut named_labels = None;
        if let LabelColumn::Named(name) = labels {
            let cause = format!("--labels names {}, which is no file and no column", quoted(name));
            named_labels = Some(self.column(name)?.ok_or_else(|| self.lacks(cause))?);
        }
        let free = Vec::from_iter(self.present().filter(|&n| !self.is_index(n) && Some(n) != named_labels));
        let columns = match inputs {
            [_] if !list.is_empty() => vec![self.listed(list)?],
            [input] => vec![self.for_only_input(input, &free)?],
            _ if !list.is_empty() => dealt(inputs, self.listed(list)?)?,
            _ => inputs.iter().map(|input| self.for_input_by_name(input)).collect::<Result<_>>()?,
        };
        let mut unused = free;
        let mut choice = Choice { inputs: Vec::new(), labels: named_labels };
        let used = std::collections::BTreeSet::from_iter(columns.iter().flatten());
        unused.retain(|column| !used.contains(column));
        if let LabelColumn::Usual = labels {
            // Fractions are the targets of a regression, which has no accuracy.
            choice.labels = self.usual_labels(&unused).filter(|&n| !self.columns[n].has_fractions);
        }
        for (input, columns) in inputs.iter().zip(columns) {
            let placement = Placement::of_rows(input, columns.len());
            let placement = placement.ok_or_else(|| self.misfit(input, &columns, &unused))?;
            choice.inputs.push((input, columns, placement));
        }
        Ok(choice)
    }

    /// All that can be its values, or else without those whose names say that they are something else.
    fn for_only_input(&self, input: &Parameter, free: &[usize]) -> Result<Vec<usize>> {
        if values_in_row(input) == 1
            && let Some(column) = self.named(input.name())?
        {
            return Ok(vec![column]);
        }
        let takes_text = input.data_type()? == DataType::String;
        let labels = self.usual_labels(free);
        // Beside x and z, y is an axis.
        let may_be_value = |n: usize| Some(n) != labels || self.columns[n].is_named("y");
        let mut all = free.to_vec();
        all.retain(|&n| may_be_value(n) && (takes_text || !self.columns[n].is_text()));
        let without = |is_dropped: &dyn Fn(usize) -> bool| {
            Vec::from_iter(all.iter().copied().filter(|&n| !is_dropped(n)))
        };
        let mut candidates = vec![
            all.clone(),
            without(&|n| self.is_bookkeeping(n)),
            without(&|n| Some(n) == labels),
            without(&|n| self.is_bookkeeping(n) || Some(n) == labels),
        ];
        // An input of open width has room for anything, which is no reason to feed it the row's number.
        let is_open =
            input.extents.as_ref().is_none_or(|extents| extents.iter().skip(1).any(Option::is_none));
        if is_open {
            candidates.swap(0, 1);
        }
        let fitting =
            candidates.into_iter().find(|columns| Placement::of_rows(input, columns.len()).is_some());
        Ok(fitting.unwrap_or(all))
    }

    /// The column of its name, or those that have its name and a number.
    fn for_input_by_name(&self, input: &Parameter) -> Result<Vec<usize>> {
        if let Some(column) = self.named(input.name())? {
            return Ok(vec![column]);
        }
        let key = name_key(input.name());
        let number = |n: usize| {
            self.columns[n].keys.iter().find_map(|own| own.strip_prefix(&key)?.parse::<u64>().ok())
        };
        let mut numbered = Vec::from_iter(self.present().filter_map(|n| Some((number(n)?, n))));
        numbered.sort();
        if numbered.is_empty() {
            return Err(self.lacks(format!("no column is named after the input '{}'", input.name())).remedy(format!(
                "name one so, list a column for each input in order with --columns, or add --input {}=FILE",
                input.name()
            )));
        }
        Ok(numbered.into_iter().map(|(_, column)| column).collect())
    }

    fn misfit(&self, input: &Parameter, columns: &[usize], unused: &[usize]) -> Error {
        let values = counted(columns.len(), "value");
        let mut error = Error::new(format!("rows of {values} do not fit the input {}", input.title()));
        if !columns.is_empty() {
            error = error.note(format!("the values are the {}", self.titles(columns)));
        }
        for &column in unused.iter().filter(|&&n| self.columns[n].is_text()).take(3) {
            let Some((place, cell)) = &self.columns[column].first_text else { continue };
            error = error.note(format!("{}: {} is no number", self.cell_title(*place, column), quoted(cell)));
        }
        if let Some(empty) = self.columns.iter().position(|column| !column.is_filled) {
            error = error.note(format!("column {} is empty", empty + 1));
        }
        if input.data_type() == Ok(DataType::String) {
            error = error.note("if each line is one text, give --delimiter none");
        } else if self.layout.delimiter == b',' && self.layout.width == 2 {
            error = error.note("if it is one column with decimal commas, give --decimal comma");
        }
        let open_axes = input.extents.iter().flatten().skip(1).filter(|extent| extent.is_none()).count();
        if open_axes > 1 {
            return error.remedy("give the sizes of its open axes with --input-dim");
        }
        error.remedy(
            "choose the values with --columns, as in --columns 2-5, or name a column of labels with --labels",
        )
    }
}

/// How many values one sample of the input has, if its open axes have one.
fn values_in_row(input: &Parameter) -> usize {
    let extents = input.extents.as_deref().unwrap_or_default();
    let batch_axes = usize::from(extents.len() > 1);
    extents[batch_axes..].iter().flatten().fold(1, |count, &extent| count.saturating_mul(extent))
}

/// Gives each input in turn as many of the columns as it takes.
fn dealt(inputs: &[Parameter], columns: Vec<usize>) -> Result<Vec<Vec<usize>>> {
    let needed = inputs.iter().map(values_in_row).fold(0, usize::saturating_add);
    if needed != columns.len() {
        let listed = counted(columns.len(), "column");
        return Err(Error::new(format!("--columns lists {listed}, and the inputs take {needed}"))
            .remedy("list the columns of each input, in the order that `kilnc inspect` shows"));
    }
    let mut columns = columns.into_iter();
    Ok(inputs.iter().map(|input| columns.by_ref().take(values_in_row(input)).collect()).collect())
}
