//! Keeps a worker alive, and turns its death or silence into a verdict.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use serde_json::Value as Json;

use crate::{Check, Error, Outcome, Verdict};

const POLL: Duration = Duration::from_millis(2);
/// Claiming a device may be slow however short the checks' limit is.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(10);
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
const OUTPUT_TAIL_BYTES: u64 = 4096;
const OUTPUT_TAIL_LINES: usize = 5;

/// The plugin that is checked.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub platform: String,
    pub path: String,
    pub api_version: String,
    pub devices: u64,
}

pub struct Supervisor<F> {
    command: F,
    timeout: Duration,
    worker: Option<Worker>,
}

impl<F: Fn() -> Command> Supervisor<F> {
    /// `command` makes a process that calls [`serve`](crate::serve). Each check may take as long as `timeout`.
    pub fn start(command: F, timeout: Duration) -> Result<(Self, Subject), Error> {
        let (worker, subject) = Worker::start(command(), timeout)?;
        Ok((Self { command, timeout, worker: Some(worker) }, subject))
    }

    pub fn run(&mut self, check: &Check) -> Result<Outcome, Error> {
        let restart = || Worker::start((self.command)(), self.timeout).map(|(worker, _)| worker);
        let mut worker = match self.worker.take().map_or_else(restart, Ok) {
            // The plugin started earlier, so fail only this check and keep the results so far.
            Err(Error::Unusable(reason)) => {
                return Ok(Outcome { verdict: Verdict::Failed, detail: format!("it did not start again: {reason}") });
            }
            worker => worker?,
        };
        worker.printed_before = worker.printed.metadata()?.len();
        // If the worker is gone, the read says how it went.
        let _ = worker.socket.get_mut().write_all(format!("{}\n", check.name).as_bytes());
        Ok(match worker.answer(self.timeout)? {
            Ok(answer) => {
                self.worker = Some(worker);
                let verdict = Verdict::ALL.into_iter().find(|verdict| answer["verdict"] == verdict.name());
                Outcome { verdict: verdict.unwrap_or(Verdict::Failed), detail: text(&answer["detail"]) }
            }
            Err(fate) => fate,
        })
    }
}

struct Worker {
    child: Child,
    socket: BufReader<UnixStream>,
    /// Its standard output and standard error.
    printed: File,
    printed_before: u64,
}

impl Worker {
    fn start(mut command: Command, timeout: Duration) -> Result<(Self, Subject), Error> {
        let ((ours, theirs), printed) = (UnixStream::pair()?, tempfile::tempfile()?);
        let child =
            command.stdin(OwnedFd::from(theirs)).stdout(printed.try_clone()?).stderr(printed.try_clone()?).spawn()?;
        // It holds the worker's end of the socket, which would hide the worker's death.
        drop(command);
        let mut worker = Self { child, socket: BufReader::new(ours), printed, printed_before: 0 };
        let answer = worker.answer(timeout.max(MIN_START_TIMEOUT))?;
        let facts = answer.map_err(|fate| Error::Unusable(format!("while the plugin started, {}", fate.detail)))?;
        if facts["unusable"].is_string() {
            return Err(Error::Unusable(text(&facts["unusable"])));
        }
        let [platform, path, api_version] = ["platform", "path", "api_version"].map(|key| text(&facts[key]));
        Ok((worker, Subject { platform, path, api_version, devices: facts["devices"].as_u64().unwrap_or(0) }))
    }

    /// Reads the worker's next line, or else reports that it crashed or timed out.
    fn answer(&mut self, timeout: Duration) -> io::Result<Result<Json, Outcome>> {
        self.socket.get_ref().set_read_timeout(Some(timeout.max(POLL)))?;
        let mut line = Vec::new();
        let read = self.socket.read_until(b'\n', &mut line);
        if let Ok(answer) = serde_json::from_slice(&line) {
            return Ok(Ok(answer));
        }
        let is_silent = read.is_err_and(|error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut));
        let (verdict, fate) = match self.wait(if is_silent { Duration::ZERO } else { EXIT_TIMEOUT })? {
            Some(status) => (Verdict::Crashed, format!("the process ended ({status})")),
            None if is_silent => (Verdict::TimedOut, format!("there was no answer within {timeout:?}")),
            None => (Verdict::Crashed, "the process closed or wrote to its standard input".to_owned()),
        };
        self.child.kill()?;
        Ok(Err(Outcome { verdict, detail: fate + &self.output_tail()? }))
    }

    fn output_tail(&self) -> io::Result<String> {
        let end = self.printed.metadata()?.len();
        let start = end.saturating_sub(OUTPUT_TAIL_BYTES).max(self.printed_before).min(end);
        let mut tail = vec![0; (end - start) as usize];
        self.printed.read_exact_at(&mut tail, start)?;
        let tail = String::from_utf8_lossy(&tail);
        let lines: Vec<_> = tail.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let last = &lines[lines.len().saturating_sub(OUTPUT_TAIL_LINES)..];
        Ok(if last.is_empty() { String::new() } else { format!(", after printing:\n{}", last.join("\n")) })
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<Option<ExitStatus>> {
        let started = Instant::now();
        loop {
            match self.child.try_wait()? {
                None if started.elapsed() < timeout => std::thread::sleep(POLL),
                status => return Ok(status),
            }
        }
    }
}

impl Drop for Worker {
    /// The next worker may need the device that this one holds. One that is stuck in a driver cannot die, though.
    fn drop(&mut self) {
        let _ = self.socket.get_ref().shutdown(Shutdown::Both);
        if !matches!(self.wait(EXIT_TIMEOUT), Ok(Some(_))) {
            let _ = self.child.kill();
        }
    }
}

fn text(json: &Json) -> String {
    json.as_str().unwrap_or_default().to_owned()
}
