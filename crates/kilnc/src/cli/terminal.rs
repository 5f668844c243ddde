//! What the commands show: messages, progress, tables and quantities. Nothing that passes here can steer a
//! terminal, and a closed pipe is no failure.

use crate::error::{Error, Result, printable};
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// A line on standard error.
pub fn say(message: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", printable(message.as_ref()));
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
    if !io::stderr().is_terminal() {
        return work();
    }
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
