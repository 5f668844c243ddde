//! Runs another program under a time limit, and says in words how it ended.

use crate::cleanup;
use std::io::{self, Read};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

pub struct Finished {
    /// `None` if it was killed at the time limit.
    pub status: Option<ExitStatus>,
    /// Standard output and standard error, interleaved.
    pub output: String,
}

pub fn run(mut command: Command, limit: Duration) -> io::Result<Finished> {
    let (mut reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    // A compiler driver starts programs of its own, and they must end with it.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let mut child = {
        let mut cleanup = cleanup::lock();
        let child = command.spawn()?;
        cleanup.process_groups.push(child.id());
        child
    };
    // It holds the pipe's other end open.
    drop(command);

    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut output = Vec::new();
        let _ = reader.read_to_end(&mut output);
        let _ = sender.send(output);
    });
    let output = receiver.recv_timeout(limit).ok();
    if output.is_none() {
        cleanup::kill_group(child.id());
        let _ = child.kill();
    }
    let status = child.wait();
    cleanup::lock().process_groups.retain(|&id| id != child.id());
    let status = output.is_some().then_some(status?);
    Ok(Finished { status, output: String::from_utf8_lossy(&output.unwrap_or_default()).into_owned() })
}

impl Finished {
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    /// Completes a sentence whose subject is the program, and adds the start of its output.
    pub fn describe(&self, limit: Duration) -> String {
        const LINES_SHOWN: usize = 20;
        let mut text = match self.status {
            None => format!("did not finish in {} s and was stopped; --timeout allows more", limit.as_secs()),
            Some(status) => match status.code() {
                Some(code) => format!("failed with exit status {code}"),
                None => format!("crashed ({status})"),
            },
        };
        for line in self.output.lines().take(LINES_SHOWN) {
            text += "\n  ";
            text.extend(line.chars().take(200));
        }
        text
    }
}
