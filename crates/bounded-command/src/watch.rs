//! Supervises a running child on the calling thread: writes its input, reads its output, and
//! terminates its process group.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, getpgid, kill_process, kill_process_group, waitid,
};

use crate::cancel::Cancel;
use crate::error::Error;
use crate::output::{Ending, Stream};

/// The longest delay before a timeout, a cancellation or an exit is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The most that a pipe can hold. More than this after the exit comes from an escaped descendant.
const PIPE_CAPACITY: usize = 1 << 20;

type Sink<'a> = dyn FnMut(Stream, &[u8]) -> io::Result<()> + 'a;

pub(crate) struct StopConditions<'a> {
    pub(crate) deadline: Option<Instant>,
    pub(crate) grace: Duration,
    pub(crate) cancel: Option<&'a Cancel>,
}

impl StopConditions<'_> {
    fn triggered(&self) -> Option<Ending> {
        if self.cancel.is_some_and(Cancel::is_cancelled) {
            return Some(Ending::Cancelled);
        }
        self.deadline.filter(|deadline| Instant::now() >= *deadline).map(|_| Ending::TimedOut)
    }
}

/// The leader of a process group. Dropping it, as a panic in a sink does, ends the group.
struct GroupLeader {
    child: Child,
    reaped: bool,
}

impl GroupLeader {
    fn end(&mut self) -> io::Result<ExitStatus> {
        // Until the leader is reaped, its number cannot belong to anyone else.
        if !std::mem::replace(&mut self.reaped, true) {
            signal(Pid::from_child(&self.child), Signal::KILL);
        }
        self.child.wait()
    }
}

impl Drop for GroupLeader {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

fn signal(leader: Pid, signal: Signal) {
    let _ = kill_process_group(leader, signal);
    // It may have moved to another group.
    if getpgid(Some(leader)) != Ok(leader) {
        let _ = kill_process(leader, signal);
    }
}

pub(crate) fn run_to_completion(
    child: Child,
    input: &[u8],
    conditions: &StopConditions<'_>,
    sink: &mut Sink<'_>,
) -> Result<Ending, Error> {
    let group = Pid::from_child(&child);
    let mut leader = GroupLeader { child, reaped: false };
    let followed = Pipes::take(&mut leader.child, input)
        .and_then(|mut pipes| supervise(group, &mut pipes, conditions, sink));
    let status = leader.end().map_err(|cause| Error::Io { cause })?;
    let own = match status.signal() {
        Some(signal) => Ending::Signalled(signal as u8),
        None => Ending::Exited(status.code().unwrap_or(1) as u8),
    };
    followed.map_err(|cause| Error::Io { cause })?.unwrap_or(Ok(own))
}

/// Returns once the child has exited, with our reason for ending it if we did.
fn supervise(
    group: Pid,
    pipes: &mut Pipes<'_>,
    conditions: &StopConditions<'_>,
    sink: &mut Sink<'_>,
) -> io::Result<Option<Result<Ending, Error>>> {
    let mut sink_error = None;
    let mut stopping: Option<(Option<Ending>, Instant)> = None;
    let mut backoff = Duration::from_micros(50);
    let mut left_after_exit = 2 * PIPE_CAPACITY;
    loop {
        let exited = has_exited(group)?;
        if !exited {
            // Closed pipes mean that the exit is moments away.
            pipes.wait(if pipes.outputs.is_empty() { backoff } else { POLL_INTERVAL })?;
            backoff =
                if pipes.outputs.is_empty() { POLL_INTERVAL.min(backoff * 2) } else { backoff };
        }
        let bytes_read = pipes.transfer(&mut |stream, bytes| {
            if sink_error.is_none() {
                sink_error = sink(stream, bytes).err();
            }
        })?;
        if exited {
            left_after_exit = left_after_exit.saturating_sub(bytes_read);
            if bytes_read == 0 || left_after_exit == 0 {
                let ending = stopping.and_then(|(ending, _)| ending);
                return Ok(sink_error.map(|cause| Err(Error::Sink { cause })).or(ending.map(Ok)));
            }
        } else if let Some((_, since)) = stopping {
            if since.elapsed() >= conditions.grace {
                signal(group, Signal::KILL);
            }
        } else if sink_error.is_some() || conditions.triggered().is_some() {
            signal(group, Signal::TERM);
            stopping = Some((conditions.triggered(), Instant::now()));
        }
    }
}

fn has_exited(pid: Pid) -> io::Result<bool> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    Ok(waitid(WaitId::Pid(pid), options)?.is_some())
}

/// The child's open pipes, none of which blocks.
struct Pipes<'a> {
    input: Option<(File, &'a [u8])>,
    outputs: Vec<(Stream, File)>,
    buffer: Vec<u8>,
}

impl<'a> Pipes<'a> {
    fn take(child: &mut Child, input: &'a [u8]) -> io::Result<Self> {
        fn open(pipe: Option<impl Into<OwnedFd>>) -> io::Result<Option<File>> {
            let Some(pipe) = pipe.map(Into::into) else { return Ok(None) };
            rustix::io::ioctl_fionbio(&pipe, true)?;
            Ok(Some(pipe.into()))
        }
        let stdout = open(child.stdout.take())?.map(|pipe| (Stream::Stdout, pipe));
        let stderr = open(child.stderr.take())?.map(|pipe| (Stream::Stderr, pipe));
        Ok(Self {
            input: open(child.stdin.take())?.map(|pipe| (pipe, input)),
            outputs: stdout.into_iter().chain(stderr).collect(),
            buffer: vec![0; 64 << 10],
        })
    }

    fn wait(&self, timeout: Duration) -> io::Result<()> {
        let reads = self.outputs.iter().map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN));
        let write = self.input.iter().map(|(pipe, _)| PollFd::new(pipe, PollFlags::OUT));
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        match poll(&mut reads.chain(write).collect::<Vec<_>>(), Some(&timeout)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Makes one write and one read of each pipe, and returns how many bytes were read.
    fn transfer(&mut self, sink: &mut dyn FnMut(Stream, &[u8])) -> io::Result<usize> {
        if let Some((pipe, rest)) = &mut self.input {
            match pipe.write(rest) {
                Ok(written) if written < rest.len() => *rest = &rest[written..],
                Err(error) if is_transient(&error) => {}
                // A child may stop reading; its ending says whether that was a failure.
                _ => self.input = None,
            }
        }
        let mut bytes_read = 0;
        for index in (0..self.outputs.len()).rev() {
            let (stream, pipe) = &mut self.outputs[index];
            match pipe.read(&mut self.buffer) {
                Ok(0) => drop(self.outputs.remove(index)),
                Ok(read) => {
                    bytes_read += read;
                    sink(*stream, &self.buffer[..read]);
                }
                Err(error) if is_transient(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(bytes_read)
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
