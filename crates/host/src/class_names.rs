//! Reads labels that are text, as a table's cells and the names of folders are, in the terms of a model's output.

use crate::data_set::Sample;
use crate::table::{labels, numbers};
use bytes::Bytes;
use kilnc_ir::{Elem, Error, Labels, Port, PortElem, Program, Result, Tensor, escape};
use kilnc_nn::data::{Data, Strings};
use std::collections::BTreeMap;
use std::path::Path;
use unicode_normalization::UnicodeNormalization;

/// How many names a message lists.
const LISTED_NAMES: usize = 12;

/// An accent is one character or two, by the system that wrote it.
pub fn normalized(name: &[u8]) -> Vec<u8> {
    str::from_utf8(name).map_or(name.to_vec(), |name| String::from_iter(name.nfc()).into())
}

#[derive(Clone)]
pub struct ClassNames {
    /// The number of each, where the user or the model lists them.
    numbers: BTreeMap<Vec<u8>, i64>,
    /// Whether the output gives names itself.
    predicts_names: bool,
    /// Whether it was the user who listed them.
    are_given: bool,
}

impl ClassNames {
    /// `given` is a file with a name on each line, or names with commas between them.
    pub fn new(program: &Program, port: &Port, given: Option<&str>) -> Result<ClassNames> {
        let keys = |port: &Port| {
            if let Some(Labels::Strings(keys)) = &port.labels { Some(keys.clone()) } else { None }
        };
        let predicts_names = port.elem == PortElem::String || keys(port).is_some();
        let names = match given {
            Some(list) if list.contains(',') && !Path::new(list).is_file() => {
                list.split(',').map(|name| name.trim().into()).collect()
            }
            Some(file) => labels::class_names(Path::new(file))?.into_iter().map(Vec::from).collect(),
            None if predicts_names => {
                keys(port).or_else(|| program.outputs.iter().find_map(keys)).unwrap_or_default()
            }
            None => Vec::new(),
        };
        let mut numbers = BTreeMap::new();
        for (name, number) in names.iter().zip(0..) {
            numbers.entry(normalized(name)).or_insert(number);
        }
        Ok(ClassNames { numbers, predicts_names, are_given: given.is_some() })
    }

    /// Whether a label can be checked against a list of the classes.
    pub fn are_known(&self) -> bool {
        !self.numbers.is_empty()
    }

    /// The labels as names if the output gives names, and else as numbers. A folder's name counts for more than its
    /// number wherever names mean something.
    pub fn resolve(&self, sample: &Sample, labels: &Data) -> Result<Data> {
        let Strings { shape, values } = match (labels, &sample.class_name) {
            (_, Some(name)) if self.predicts_names || self.are_given => {
                Strings { shape: vec![1], values: vec![name.clone().into()] }
            }
            (Data::Strings(texts), _) => texts.clone(),
            _ => return Ok(labels.clone()),
        };
        let located = |label: &[u8], error: Error| {
            let place = sample.label_cells.as_ref().and_then(|cells| cells.place_of(label));
            place.into_iter().fold(error, Error::at)
        };
        if self.predicts_names {
            let name = |label: &Bytes| self.name(label).map_err(|error| located(label, error));
            return Ok(Data::Strings(Strings {
                shape,
                values: values.iter().map(name).collect::<Result<_>>()?,
            }));
        }
        let number = |label: &Bytes| self.number(label).map_err(|error| located(label, error));
        let numbers: Vec<i64> = values.iter().map(number).collect::<Result<_>>()?;
        Ok(Data::Tensor(Tensor::new(Elem::I64, &shape, numbers)))
    }

    /// The class of this name, or else the only one that differs from it in case alone.
    fn find(&self, label: &[u8]) -> Option<(&Vec<u8>, &i64)> {
        let label = normalized(label);
        self.numbers.get_key_value(&label).or_else(|| {
            let mut alike = self.numbers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(&label));
            match (alike.next(), alike.next()) {
                (Some(only), None) => Some(only),
                _ => None,
            }
        })
    }

    fn name(&self, label: &Bytes) -> Result<Bytes> {
        match self.find(label) {
            Some((name, _)) => Ok(name.clone().into()),
            None if self.are_known() => Err(self.unknown(label)),
            None => Ok(label.clone()),
        }
    }

    fn number(&self, label: &[u8]) -> Result<i64> {
        if let Some((_, &number)) = self.find(label) {
            return Ok(number);
        }
        let text = String::from_utf8_lossy(label);
        match numbers::parse_either(&text) {
            Some(number) => number.whole().and_then(|whole| whole.try_into().ok()).ok_or_else(|| {
                Error::new(format!("the label {text} is no class")).remedy("accuracy needs whole numbers")
            }),
            None if self.are_known() => Err(self.unknown(label)),
            None => Err(Error::new(format!(
                "the label '{}' is a name, and the model numbers its classes",
                escape(&text)
            ))
            .remedy("list the names in the model's order, as in --classes cat,dog, or give --labels none")),
        }
    }

    fn unknown(&self, label: &[u8]) -> Error {
        let quoted = |name: &[u8]| format!("'{}'", escape(&String::from_utf8_lossy(name)));
        let mut names = Vec::from_iter(self.numbers.keys().take(LISTED_NAMES).map(|name| quoted(name)));
        names.extend((self.numbers.len() > LISTED_NAMES).then(|| "...".into()));
        Error::new(format!("the label {} is not among the classes", quoted(label)))
            .remedy(format!("spell it as one of {}", names.join(", ")))
    }
}
