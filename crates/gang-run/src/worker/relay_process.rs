//! The process that a [`Relay`](crate::Relay) has started on the node. It runs one command.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use bounded_command::Reaper;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGTERM};
use signal_hook::iterator::Signals;

use super::pipes::MAX_BUFFERED;
use super::signals;
use super::spawn::{Spawned, describe_failure, spawn};
use super::stdin::{Stdin, StdinWriter};
use crate::relay_protocol::{GREETING, decode};

/// The time between `SIGTERM` and `SIGKILL`. It is shorter than the launcher gives this process.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

enum RelayEnd {
    /// The command exited with this code.
    Exited(u8),
    /// This process got this signal. `SIGHUP` also stands for a caller that has gone.
    Stopped(i32),
}

/// Runs `command`, and returns the code to exit with. `terminal` is JSON.
pub(super) fn run(terminal: &OsStr, command: &[OsString]) -> io::Result<u8> {
    let terminal = serde_json::from_slice(terminal.as_encoded_bytes())?;
    let reaper = Reaper::new().map_err(io::Error::other)?;
    let mut signals = Signals::new([SIGTERM, SIGHUP])?;
    signals::reset()?;
    let (mut writer, stdin) = StdinWriter::open(terminal)?;
    let unbuffered = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
    let mut ours = [unbuffered(&io::stdout())?, unbuffered(&io::stderr())?];
    ours[0].write_all(GREETING)?;
    let set_term = |command: &mut Command| _ = command.envs(stdin.term_variable());
    let Spawned { mut child, outputs } = match spawn(command, &stdin, set_term) {
        Ok(spawned) => spawned,
        Err(error) => {
            let (code, message) = describe_failure(command, &error);
            return ours[1].write_all(message.as_bytes()).map(|()| code);
        }
    };
    let shell = matches!(stdin, Stdin::Terminal(_)).then(|| Pid::from_child(&child));
    drop(stdin);

    let (end, ends) = mpsc::channel();
    let (finished, finish) = io::pipe()?;
    let mut copiers = Vec::new();
    for (from, to) in outputs.into_iter().zip(ours) {
        let (Some(from), finished, end) = (from, finished.try_clone()?, end.clone()) else {
            continue;
        };
        let copy =
            move || copy(from, to, &finished).map_err(|_| end.send(RelayEnd::Stopped(SIGHUP)));
        copiers.push(thread::Builder::new().spawn(copy)?);
    }
    end_after(&end, move || RelayEnd::Stopped(signals.forever().next().unwrap_or(SIGTERM)))?;
    end_after(&end, move || {
        let status = child.wait().ok();
        let code = status.and_then(|it| it.code().or(it.signal().map(|signal| 128 + signal)));
        RelayEnd::Exited(code.unwrap_or(1) as u8)
    })?;
    end_after(&end, move || {
        while let Ok(message) = decode(&mut io::stdin()) {
            // A command may close its stdin and go on.
            let _ = writer.deliver(&message);
        }
        // Closing the pipe would tell the command that an input which was cut short is complete.
        std::mem::forget(writer);
        RelayEnd::Stopped(SIGHUP)
    })?;

    match ends.recv().map_err(io::Error::other)? {
        RelayEnd::Exited(code) => {
            reaper.end_all(STOP_TIMEOUT);
            drop(finish);
            copiers.into_iter().for_each(|copier| drop(copier.join()));
            Ok(code)
        }
        RelayEnd::Stopped(signal) => {
            // An interactive shell ignores `SIGTERM`.
            shell.map(|group| kill_process_group(group, Signal::HUP));
            reaper.end_all(STOP_TIMEOUT);
            Ok(128 + signal as u8)
        }
    }
}

/// Calls `wait` on a thread of its own, and sends what it returns.
fn end_after(
    end: &Sender<RelayEnd>,
    wait: impl FnOnce() -> RelayEnd + Send + 'static,
) -> io::Result<()> {
    let end = end.clone();
    thread::Builder::new().spawn(move || end.send(wait())).map(drop)
}

/// Copies until `from` ends, or until `finished` has ended and `from` has nothing more.
fn copy(mut from: File, mut to: File, finished: &PipeReader) -> io::Result<()> {
    rustix::io::ioctl_fionbio(&from, true)?;
    let (mut buffer, mut left) = (vec![0; 64 << 10], MAX_BUFFERED);
    while left > 0 {
        let mut ready = [PollFd::new(finished, PollFlags::IN), PollFd::new(&from, PollFlags::IN)];
        let is_finished = poll(&mut ready, None).is_ok() && !ready[0].revents().is_empty();
        match from.read(&mut buffer) {
            Ok(read @ 1..) => {
                to.write_all(&buffer[..read])?;
                left = left.saturating_sub(if is_finished { read } else { 0 });
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock && !is_finished => {}
            _ => break,
        }
    }
    Ok(())
}
