//! The text form of a schedule, which is one line. `docs/tuning.md` describes it, and users store it.

use super::value::{Interleave, Lanes, Layout, LoopLevel, Panel, Schedule, TileSize};
use std::fmt;
use std::str::{FromStr, SplitWhitespace};

/// No count in a schedule comes near this, and products of counts stay in range below it.
const LARGEST_COUNT: usize = 1_000_000_000;

const FLAGS: [(&str, bool); 2] = [("yes", true), ("no", false)];
const PANELS: [(&str, Panel); 3] =
    [("none", Panel::None), ("columns", Panel::Columns), ("rows", Panel::Rows)];
const VECTOR_LANES: [(&str, Lanes); 2] = [("columns", Lanes::Columns), ("reduction", Lanes::Reduction)];
const INTERLEAVES: [(&str, Interleave); 4] = [
    ("none", Interleave::None),
    ("strips", Interleave::Strips),
    ("rows", Interleave::Rows),
    ("steps", Interleave::Steps),
];

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout { lanes, width, row_axis, column_axis, panel } = self.layout;
        write!(f, "{}", self.microkernel)?;
        write!(f, " rows={}", count_along(self.size.rows, row_axis))?;
        write!(f, " registers={}", count_along(self.size.registers, column_axis))?;
        match lanes {
            Lanes::None => write!(f, " lanes=1")?,
            _ => write!(f, " lanes={width}@{}", word_for(lanes, &VECTOR_LANES))?,
        }
        write!(f, " panel={}", word_for(panel, &PANELS))?;
        write!(f, " order={}", Vec::from_iter(self.order.iter().map(LoopLevel::to_string)).join(","))?;
        match self.threads {
            Some(level) => write!(f, " threads={level}")?,
            None => write!(f, " threads=none")?,
        }
        write!(f, " interleave={}", word_for(self.interleave, &INTERLEAVES))?;
        write!(f, " prefetch={}", word_for(self.prefetches, &FLAGS))?;
        write!(f, " window={}", word_for(self.shares_window, &FLAGS))?;
        write!(f, " unroll={}", word_for(self.unrolls, &FLAGS))
    }
}

impl fmt::Display for LoopLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            LoopLevel::Axis(position) => write!(f, "i{position}"),
            LoopLevel::Rows => write!(f, "rows"),
            LoopLevel::Columns => write!(f, "columns"),
            LoopLevel::Bands(rows) => write!(f, "bands:{rows}"),
        }
    }
}

fn count_along(count: usize, axis: Option<usize>) -> String {
    match axis {
        Some(position) => format!("{count}@i{position}"),
        None => count.to_string(),
    }
}

fn word_for<T: PartialEq>(value: T, words: &[(&'static str, T)]) -> &'static str {
    words.iter().find(|(_, meaning)| *meaning == value).expect("every value has a word").0
}

impl FromStr for Schedule {
    /// What is wrong with the text.
    type Err = String;

    fn from_str(text: &str) -> Result<Schedule, String> {
        let mut fields = Fields(text.split_whitespace());
        let microkernel = fields.0.next().ok_or("the schedule is missing")?.to_owned();
        let (rows, row_axis) = fields.read("rows", parse_count_along)?;
        let (registers, column_axis) = fields.read("registers", parse_count_along)?;
        let (width, lanes) = fields.read("lanes", parse_lanes)?;
        let panel = fields.read("panel", |text| meaning_of(text, &PANELS))?;
        let schedule = Schedule {
            microkernel,
            layout: Layout { lanes, width, row_axis, column_axis, panel },
            size: TileSize { rows, registers },
            order: fields.read("order", |text| text.split(',').map(parse_level).collect())?,
            threads: fields.read("threads", parse_threads)?,
            interleave: fields.read("interleave", |text| meaning_of(text, &INTERLEAVES))?,
            prefetches: fields.read("prefetch", |text| meaning_of(text, &FLAGS))?,
            shares_window: fields.read("window", |text| meaning_of(text, &FLAGS))?,
            unrolls: fields.read("unroll", |text| meaning_of(text, &FLAGS))?,
        };
        match fields.0.next() {
            Some(extra) => Err(format!("'{extra}' follows the last field")),
            None => Ok(schedule),
        }
    }
}

/// The words `NAME=VALUE` of a line, which have a fixed order.
struct Fields<'a>(SplitWhitespace<'a>);

impl Fields<'_> {
    fn read<T>(&mut self, name: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, String> {
        let Some(word) = self.0.next() else {
            return Err(format!("the field {name}= is missing"));
        };
        match word.split_once('=') {
            Some((found, value)) if found == name => {
                parse(value).ok_or_else(|| format!("'{value}' is no value for {name}="))
            }
            _ => Err(format!("expected the field {name}=, and found '{word}'")),
        }
    }
}

fn meaning_of<T: Copy>(text: &str, words: &[(&str, T)]) -> Option<T> {
    words.iter().find(|(word, _)| *word == text).map(|(_, meaning)| *meaning)
}

fn parse_count(text: &str) -> Option<usize> {
    text.parse().ok().filter(|count| (1..=LARGEST_COUNT).contains(count))
}

fn parse_axis(text: &str) -> Option<usize> {
    text.strip_prefix('i')?.parse().ok()
}

fn parse_count_along(text: &str) -> Option<(usize, Option<usize>)> {
    match text.split_once('@') {
        Some((count, axis)) => Some((parse_count(count)?, Some(parse_axis(axis)?))),
        None => Some((parse_count(text)?, None)),
    }
}

fn parse_lanes(text: &str) -> Option<(usize, Lanes)> {
    if text == "1" {
        return Some((1, Lanes::None));
    }
    let (width, direction) = text.split_once('@')?;
    Some((parse_count(width)?, meaning_of(direction, &VECTOR_LANES)?))
}

fn parse_level(text: &str) -> Option<LoopLevel> {
    if let Some(rows) = text.strip_prefix("bands:") {
        return parse_count(rows).map(LoopLevel::Bands);
    }
    match text {
        "rows" => Some(LoopLevel::Rows),
        "columns" => Some(LoopLevel::Columns),
        _ => parse_axis(text).map(LoopLevel::Axis),
    }
}

fn parse_threads(text: &str) -> Option<Option<LoopLevel>> {
    match text {
        "none" => Some(None),
        _ => parse_level(text).map(Some),
    }
}
