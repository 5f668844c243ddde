//! The flags that settle what a table or a recording leaves open.

use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use kilnc_host::reading::Reading;
use kilnc_host::table::NO_DELIMITER;

#[derive(Args, Clone)]
#[command(next_help_heading = "Tables and recordings")]
pub struct ReadingFlags {
    /// The columns that hold the values, in the model's order: names, numbers from 1, or ranges such as 2-5
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    columns: Vec<String>,
    /// Whether a table starts with the names of its columns [default: as the table shows]
    #[arg(long, value_enum)]
    header: Option<Answer>,
    /// What parts a table's cells [default: as the table shows]
    #[arg(long, value_enum)]
    delimiter: Option<Delimiter>,
    /// The decimal mark of a table's numbers [default: as the table shows]
    #[arg(long, value_enum)]
    decimal: Option<Decimal>,
    /// Pass over this many lines at the top of a table
    #[arg(long, value_name = "N")]
    skip_lines: Option<usize>,
    /// What stands for an empty cell, such as 0 or nan [default: none, so it is an error]
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    missing: Option<f64>,
    /// What the numbers are, for a quantised input or in a recording
    #[arg(long, value_enum)]
    values: Option<Values>,
    /// The channels of a recording, from 1 [default: all; their average for an input of one]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    channels: Vec<usize>,
    /// Cut a long recording or table into windows, each this many positions after the last
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    hop: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Answer {
    Yes,
    No,
}

#[derive(Clone, Copy, ValueEnum)]
enum Delimiter {
    #[value(alias = ",")]
    Comma,
    #[value(alias = ";")]
    Semicolon,
    Tab,
    #[value(alias = "|")]
    Bar,
    Space,
    None,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Decimal {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Values {
    /// Real values, which are quantised; sound lies between -1 and 1
    Real,
    /// The integers that the model stores; sound is PCM
    Stored,
}

impl ReadingFlags {
    pub fn reading(&self) -> Reading {
        let byte = |delimiter| match delimiter {
            Delimiter::Comma => b',',
            Delimiter::Semicolon => b';',
            Delimiter::Tab => b'\t',
            Delimiter::Bar => b'|',
            Delimiter::Space => b' ',
            Delimiter::None => NO_DELIMITER,
        };
        Reading {
            columns: self.columns.clone(),
            has_header: self.header.map(|answer| answer == Answer::Yes),
            delimiter: self.delimiter.map(byte),
            decimal_mark: self.decimal.map(|mark| if mark == Decimal::Comma { ',' } else { '.' }),
            skipped_lines: self.skip_lines.unwrap_or(0),
            missing: self.missing,
            values_are_stored: self.values.map(|values| values == Values::Stored),
            channels: self.channels.clone(),
            hop: self.hop,
        }
    }
}
