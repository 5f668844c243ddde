//! What the commands show: messages, progress, tables and quantities. Nothing that passes here can steer a
//! terminal, and a closed pipe is no failure.

use anstyle::{AnsiColor, Style};
use clap::ColorChoice;
use kilnc_ir::printable;
use kilnc_ir::{Error, Result};
use serde_json::{Value as Json, json};
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

static IS_VERBOSE: AtomicBool = AtomicBool::new(false);
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static IS_JSON: AtomicBool = AtomicBool::new(false);

pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const GREEN: Style = AnsiColor::Green.on_default().bold();
const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
const CYAN: Style = AnsiColor::Cyan.on_default().bold();

pub fn configure(colour: ColorChoice, is_verbose: bool, is_json: bool) {
    let choice = match colour {
        ColorChoice::Auto => anstream::ColorChoice::Auto,
        ColorChoice::Always => anstream::ColorChoice::Always,
        ColorChoice::Never => anstream::ColorChoice::Never,
    };
    choice.write_global();
    IS_VERBOSE.store(is_verbose, Ordering::Relaxed);
    IS_JSON.store(is_json, Ordering::Relaxed);
}

/// A line on standard error: the fields under `--json`, else the text behind its label.
fn emit(label: Option<(&str, Style)>, text: &str, fields: Json) {
    if IS_JSON.load(Ordering::Relaxed) {
        let _ = io::stderr().write_all(format!("{fields}\n").as_bytes());
        return;
    }
    let (label, style) = label.unwrap_or_default();
    let line = format!("{style}{label}{style:#}{}\n", printable(text));
    let _ = anstream::stderr().write_all(line.as_bytes());
}

/// A message on standard error.
pub fn say(message: impl AsRef<str>) {
    let message = message.as_ref().trim_end();
    emit(None, message, json!({ "level": "info", "message": printable(message) }));
}

/// Figures for other programs, which only `--json` shows.
pub fn result(mut fields: Json) {
    fields["level"] = "result".into();
    if IS_JSON.load(Ordering::Relaxed) {
        emit(None, "", fields);
    }
}

/// A line that starts with a coloured label.
pub fn say_labelled(label: &str, colour: Style, rest: &str) {
    emit(
        Some((label, colour)),
        rest,
        json!({ "level": "info", "message": printable(&format!("{label}{rest}")) }),
    );
}

pub fn note(message: impl Display) {
    emit(
        Some(("note:", CYAN)),
        &format!(" {message}"),
        json!({ "level": "note", "message": printable(&message.to_string()) }),
    );
}

pub fn warn(warning: &Error) {
    diagnose("warning", YELLOW, warning);
}

pub fn fail(error: &Error) {
    diagnose("error", RED, error);
}

fn diagnose(level: &str, colour: Style, error: &Error) {
    let fields = json!({
        "level": level,
        "message": error.to_string(),
        "kind": format!("{:?}", error.kind()).to_lowercase(),
        "cause": error.cause(),
        "node": error.node().map(|(operator, name)| json!({ "operator": operator, "name": name })),
        "places": error.places(),
        "notes": error.notes(),
        "status": error.fault().map(|status| status as i32),
        "remedy": error.help(),
    });
    emit(Some((&format!("{level}:"), colour)), &format!(" {error}"), fields);
}

/// A message that only `--verbose` shows.
pub fn detail(message: impl AsRef<str>) {
    if IS_VERBOSE.load(Ordering::Relaxed) {
        say(message);
    }
}

/// Text on standard output.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(printable(text).as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write", Path::new("standard output"), cause))
        }
        _ => Ok(()),
    }
}

/// On a terminal, shows what is being done once it has taken a second.
pub fn progress<T>(activity: &str, work: impl FnOnce() -> T) -> T {
    if IS_COUNTING.load(Ordering::Relaxed) {
        return work();
    }
    let start = Instant::now();
    let result = if io::stderr().is_terminal() && !IS_JSON.load(Ordering::Relaxed) {
        with_clock(activity, work)
    } else {
        work()
    };
    detail(format!("{activity}: {}", duration(start.elapsed().as_secs_f64())));
    result
}

/// Shows how much is done: in place on a terminal, and elsewhere in a line every ten seconds. The stages of each
/// step are not shown meanwhile.
pub struct Counter {
    total: usize,
    start: Instant,
    shown: Instant,
    width: usize,
}

impl Counter {
    pub fn new(total: usize) -> Counter {
        IS_COUNTING.store(true, Ordering::Relaxed);
        Counter { total, start: Instant::now(), shown: Instant::now(), width: 0 }
    }

    pub fn show(&mut self, done: usize) {
        if done == 0 {
            return;
        }
        let seconds_left = self.start.elapsed().as_secs_f64() * (self.total - done) as f64 / done as f64;
        let counts = format!("{} of {}", exact(done as u64), exact(self.total as u64));
        self.show_text(done, format!("{counts} samples, {seconds_left:.0} s left"));
    }

    pub fn show_text(&mut self, done: usize, text: String) {
        let is_live = io::stderr().is_terminal() && !IS_JSON.load(Ordering::Relaxed);
        if self.shown.elapsed() < Duration::from_millis(if is_live { 200 } else { 10_000 }) {
            return;
        }
        if is_live {
            self.width = self.width.max(text.len());
            let _ = write!(io::stderr(), "{text:0$}\r", self.width);
        } else {
            emit(
                None,
                &text,
                json!({ "level": "progress", "message": text, "done": done, "total": self.total }),
            );
        }
        self.shown = Instant::now();
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        IS_COUNTING.store(false, Ordering::Relaxed);
        if self.width > 0 {
            let _ = write!(io::stderr(), "{:1$}\r", "", self.width);
        }
    }
}

fn with_clock<T>(activity: &str, work: impl FnOnce() -> T) -> T {
    let (working, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut seconds = 0;
            while finished.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                seconds += 1;
                let _ = write!(io::stderr(), "\r{activity}... {seconds} s");
            }
            if seconds > 0 {
                let _ = write!(io::stderr(), "\r{:1$}\r", "", activity.len() + 12);
            }
        });
        let _working = working;
        work()
    })
}

/// Lines of columns. `alignment` has `<` or `>` for each.
pub fn table(alignment: &str, rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..alignment.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(alignment.chars().zip(&widths)).map(|(cell, (side, &width))| match side {
            '>' => format!("  {cell:>width$}"),
            _ => format!("  {cell:width$}"),
        });
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = if unit == 0 || value >= 99.95 {
        0
    } else if value >= 9.995 {
        1
    } else {
        2
    };
    format!("{value:.decimals$} {}", units[unit]).trim_end().into()
}

pub fn bytes(count: u64) -> String {
    scaled(count as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

pub fn count(count: u64) -> String {
    scaled(count as f64, 1000.0, &["", "k", "M", "G", "T"])
}

/// Every digit, in groups of three.
pub fn exact(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", exact(count / 1000), count % 1000) }
}

pub fn duration(seconds: f64) -> String {
    scaled(seconds * 1e9, 1000.0, &["ns", "us", "ms", "s"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_have_three_digits() {
        assert_eq!([bytes(999), bytes(1536), bytes(300 << 20)], ["999 B", "1.50 KiB", "300 MiB"]);
        assert_eq!([count(7), count(999_600), duration(0.01234)], ["7", "1.00 M", "12.3 ms"]);
    }
}
