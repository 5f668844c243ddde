//! Runs another program under a time limit, and says in words how it ended.

use kilnc_ir::Error;
use kilnc_pipeline::cleanup;
use std::io::{self, BufRead, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

/// A virtual environment on Windows has no `python3`.
pub const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

pub struct Finished {
    /// `None` if it was killed at the time limit.
    pub status: Option<ExitStatus>,
    /// Standard output and standard error, interleaved.
    pub output: String,
}

fn spawn(command: &mut Command) -> io::Result<Child> {
    // A compiler driver starts programs of its own, and they must end with it.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    let mut cleanup = cleanup::lock();
    let child = command.spawn()?;
    cleanup.process_groups.push(child.id());
    Ok(child)
}

/// A program that is asked one thing after another. It is ended when this is dropped.
pub struct Dialogue {
    child: Child,
    lines: mpsc::Receiver<String>,
}

impl Dialogue {
    pub fn start(mut command: Command) -> io::Result<Dialogue> {
        let (reader, writer) = io::pipe()?;
        let child = spawn(command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer))?;
        let (sender, lines) = mpsc::channel();
        let all = io::BufReader::new(reader).split(b'\n').map_while(Result::ok);
        std::thread::spawn(move || {
            all.map(|line| String::from_utf8_lossy(&line).into_owned()).try_for_each(|line| sender.send(line))
        });
        Ok(Dialogue { child, lines })
    }

    /// Sends an empty line, and waits for the line `done`. The error is what the program wrote before it ended, or
    /// before the time was up.
    pub fn ask(&mut self, limit: Duration) -> Result<(), Vec<String>> {
        // A program that has ended says why in its output.
        let _ = self.child.stdin.as_mut().map(|input| input.write_all(b"\n"));
        let mut written = Vec::new();
        while let Ok(line) = self.lines.recv_timeout(limit) {
            if line.trim_end() == "done" {
                return Ok(());
            }
            written.push(line);
        }
        Err(written)
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        cleanup::lock().process_groups.retain(|&id| id != self.child.id());
    }
}

pub fn run(command: Command, limit: Duration) -> io::Result<Finished> {
    let (finished, _) = run_reading(command, limit, (), |(), _| false)?;
    Ok(finished)
}

/// Gives each line of the output to `take` as it comes, and keeps only those for which that returns false. The state
/// is lost if the time runs out.
pub fn run_reading<State: Send + 'static>(
    mut command: Command,
    limit: Duration,
    mut state: State,
    take: fn(&mut State, &str) -> bool,
) -> io::Result<(Finished, Option<State>)> {
    let (reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut child = spawn(&mut command)?;
    // It holds the pipe's other end open.
    drop(command);

    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut reader = io::BufReader::new(reader);
        let mut output = String::new();
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            let text = String::from_utf8_lossy(&line);
            if !take(&mut state, text.trim_end()) {
                output += &text;
            }
            line.clear();
        }
        let _ = sender.send((output, state));
    });
    let (output, state) = receiver.recv_timeout(limit).ok().unzip();
    if output.is_none() {
        cleanup::kill_group(child.id());
        let _ = child.kill();
    }
    let status = child.wait();
    cleanup::lock().process_groups.retain(|&id| id != child.id());
    let status = output.is_some().then_some(status?);
    Ok((Finished { status, output: output.unwrap_or_default() }, state))
}

impl Finished {
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    /// How the program that `subject` names ended, with the start of its output.
    pub fn failure(&self, subject: &str, limit: Duration) -> Error {
        const LINES_SHOWN: usize = 20;
        let error = match self.status.map(|status| (status, status.code())) {
            None => {
                Error::system(format!("{subject} did not finish in {} s and was stopped", limit.as_secs()))
                    .remedy("--timeout allows more")
            }
            // On Windows, a crash ends a program with a negative code.
            Some((_, Some(code @ 0..))) => Error::system(format!("{subject} failed with exit status {code}")),
            Some((status, _)) => Error::system(format!("{subject} crashed ({status})")),
        };
        self.output.lines().take(LINES_SHOWN).fold(error, Error::note)
    }
}
