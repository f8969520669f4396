//! A step in a running job, and whether it was the task or srun that failed.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use bounded_command::{Cancel, Captured, Command, Ending, Stream};
use memchr::memmem;
use slurm_argv::{StepSpec, Tool};
use slurm_parse::ErrorClass;

use crate::broker::{Broker, command_error, random_marker, with_environment};
use crate::error::Error;

const MAX_STDOUT: usize = 8 << 20;
const MAX_STDERR: usize = 64 << 10;
/// On `SIGTERM` srun has its tasks killed, which takes a round trip to the controller.
const KILL_GRACE: Duration = Duration::from_secs(10);
/// The exit code of srun when a task died of `SIGKILL`.
const EXIT_KILLED: u8 = 137;

/// The exit code of a step, and the start of its output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepOutput {
    /// The exit code, as [`Broker::step`] gives it.
    pub code: u8,
    /// Up to 8 MiB of standard output.
    pub stdout: Captured,
    /// Up to 64 KiB of standard error, srun's own remarks included.
    pub stderr: Captured,
}

impl Broker {
    /// Runs a step until it ends, without a timeout, and passes its output to `sink` as it arrives.
    ///
    /// Returns the task's exact exit code. That is 128 plus the signal's number if a signal killed
    /// the task, and 127 if the program does not exist. With several tasks, it is the highest code.
    ///
    /// # Errors
    /// If some task did not start, for example because the job is pending, has ended or belongs to
    /// another user. Also if srun was killed, `cancel` was cancelled or `sink` failed, and in those
    /// cases the tasks are ended.
    pub fn step(
        &self,
        step: &StepSpec,
        cancel: &Cancel,
        sink: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<u8, Error> {
        self.step_with_stdin(step, None, cancel, sink)
    }

    /// Runs a step as [`step`](Self::step) does. srun reads `stdin`, which is a file or a pipe, and
    /// sends it to every task. With `None`, the tasks' input is empty.
    ///
    /// # Errors
    /// As for [`step`](Self::step).
    pub fn step_with_stdin(
        &self,
        step: &StepSpec,
        stdin: Option<OwnedFd>,
        cancel: &Cancel,
        mut sink: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<u8, Error> {
        let marker = random_marker(Tool::Srun)?;
        let call = step.srun(&self.env, Some(&marker));
        tracing::debug!(job = %step.job(), "running a step");
        let command =
            with_environment(self.command(&call)?, &call).kill_grace(KILL_GRACE).cancel_on(cancel);
        let command = stdin.into_iter().fold(command, Command::stdin_from);

        let mut starts = StartFilter::new(marker.as_str(), step.tasks().get());
        let mut message = Captured::default();
        let ending = command.stream(|stream, bytes| match stream {
            Stream::Stdout => sink(stream, bytes),
            Stream::Stderr => {
                let text = starts.strip(bytes);
                keep(&mut message, &text, MAX_STDERR);
                if text.is_empty() { Ok(()) } else { sink(stream, &text) }
            }
        });
        let ending = ending.map_err(|error| command_error(Tool::Srun, error))?;
        if !starts.held.is_empty() {
            sink(Stream::Stderr, &starts.held)
                .map_err(|cause| Error::Sink { cause: cause.into() })?;
        }
        match ending {
            Ending::Exited(code) if starts.remaining == 0 => Ok(code),
            _ => match self.check_ending(Tool::Srun, ending, &message.bytes) {
                // srun may drop a killed task's output, and with it the line that shows its start.
                Err(error)
                    if ending == Ending::Exited(EXIT_KILLED)
                        && error.class() == Some(ErrorClass::TaskFailed) =>
                {
                    Ok(EXIT_KILLED)
                }
                checked => checked.map(|()| 0),
            },
        }
    }

    /// Runs a step as [`step`](Self::step) does, and collects the start of its output.
    ///
    /// # Errors
    /// As for [`step`](Self::step).
    pub fn step_output(&self, step: &StepSpec, cancel: &Cancel) -> Result<StepOutput, Error> {
        let (mut stdout, mut stderr) = (Captured::default(), Captured::default());
        let code = self.step(step, cancel, |stream, bytes| {
            match stream {
                Stream::Stdout => keep(&mut stdout, bytes, MAX_STDOUT),
                Stream::Stderr => keep(&mut stderr, bytes, MAX_STDERR),
            }
            Ok(())
        })?;
        Ok(StepOutput { code, stdout, stderr })
    }
}

fn keep(kept: &mut Captured, bytes: &[u8], cap: usize) {
    let room = bytes.len().min(cap - kept.bytes.len());
    kept.bytes.extend(&bytes[..room]);
    kept.truncated |= room < bytes.len();
}

/// Counts the lines with which tasks announce their start, and takes them out of stderr.
struct StartFilter {
    line: Vec<u8>,
    remaining: u32,
    /// The end of the last piece, which may be the start of such a line.
    held: Vec<u8>,
}

impl StartFilter {
    fn new(marker: &str, tasks: u32) -> Self {
        Self { line: format!("{marker}\n").into_bytes(), remaining: tasks, held: Vec::new() }
    }

    fn strip(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut text = std::mem::take(&mut self.held);
        text.extend(piece);
        while self.remaining > 0 {
            let Some(at) = memmem::find(&text, &self.line) else {
                let begun = (1..self.line.len()).rev().find(|&n| text.ends_with(&self.line[..n]));
                self.held = text.split_off(text.len() - begun.unwrap_or(0));
                break;
            };
            text.drain(at..at + self.line.len());
            self.remaining -= 1;
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::StartFilter;

    #[test]
    fn announcements_vanish_however_the_stream_is_cut() {
        let stream = b"srun: hello\n~ab\npartial ~a~ab\nrest ~ab\n~";
        for size in 1..=stream.len() {
            let mut filter = StartFilter::new("~ab", 2);
            let passed: Vec<u8> =
                stream.chunks(size).flat_map(|piece| filter.strip(piece)).collect();
            assert_eq!(passed, b"srun: hello\npartial ~arest ~ab\n~", "pieces of {size}");
            assert_eq!((filter.remaining, filter.held.len()), (0, 0));
        }
    }
}
