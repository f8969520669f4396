//! Connects a session's stream to the standard input and output of any program.
//!
//! The service reads the end of the stream only if the program ended its output on purpose. After
//! a failure or a `SIGTERM` it learns from the run's status what happened, so that output which a
//! preemption cut short never looks complete.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use bootstrap_cred::Claims;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread};
use signal_hook::consts::SIGTERM;

use super::dial::WorkerEnd;
use crate::error::Error;
use crate::stream::SessionStream;

const CHUNK_LEN: usize = 128 << 10;
/// How far apart a program's exit and the end of its output may be, and still count as one event.
const EXIT_WINDOW: Duration = Duration::from_secs(1);
/// How long a bridge that got `SIGTERM` tries to deliver its program's last output.
const TERMINATED_TIMEOUT: Duration = Duration::from_secs(2);
/// A scheduler signals a job's processes one by one, so the program may answer its `SIGTERM` and
/// exit with 0 just before the bridge gets one.
const SIGNAL_DELAY: Duration = Duration::from_millis(100);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) enum BridgeError {
    Session(Error),
    /// The program could not be started.
    Spawn(io::Error),
}

impl From<Error> for BridgeError {
    fn from(error: Error) -> Self {
        Self::Session(error)
    }
}

enum BridgeEvent {
    Exited(io::Result<ExitStatus>),
    OutputEnded,
    SessionLost(Error),
}

/// Runs the program, and returns its exit status once its output has been delivered.
///
/// After an error the program may still run. The gang's worker ends it when the bridge exits.
pub(super) fn run(
    folder: PathBuf,
    claims: Claims,
    program: &OsStr,
    args: &[OsString],
) -> Result<ExitStatus, BridgeError> {
    let (sender, events) = mpsc::channel();
    let on_loss = sender.clone();
    let on_loss = move |error| drop(on_loss.send(BridgeEvent::SessionLost(error)));
    let stream = WorkerEnd::connect(folder, claims, on_loss)?.into_stream(|end| end);
    // The program gets the signal too, and the bridge must stay for its last output.
    let terminated = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGTERM, terminated.clone()).map_err(Error::system)?;
    let child = spawn(program, args).map_err(BridgeError::Spawn)?;
    start_threads(child, &stream, sender).map_err(Error::system)?;
    Ok(supervise(stream, &events, || terminated.load(Ordering::Relaxed))?)
}

fn spawn(program: &OsStr, args: &[OsString]) -> io::Result<Child> {
    let spawn = |command: &mut Command| {
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
    };
    spawn(&mut Command::new(program)).or_else(|error| match Errno::from_io_error(&error) {
        // A script without `#!`, which an ordinary run would start too.
        Some(Errno::NOEXEC) => spawn(Command::new("/bin/sh").arg("--").arg(program)),
        _ => Err(error),
    })
}

fn start_threads(
    mut child: Child,
    stream: &SessionStream,
    events: Sender<BridgeEvent>,
) -> io::Result<()> {
    let (stdin, stdout) =
        child.stdin.take().zip(child.stdout.take()).ok_or(ErrorKind::BrokenPipe)?;
    let (input, output, output_events) = (stream.clone(), stream.clone(), events.clone());
    let exited_at = Arc::new(OnceLock::new());
    let exit_time = exited_at.clone();
    thread::Builder::new().spawn(move || forward_input(input, stdin))?;
    thread::Builder::new().spawn(move || {
        let _ = output_events.send(match forward_output(stdout, output, &exit_time) {
            Ok(()) => BridgeEvent::OutputEnded,
            Err(error) => BridgeEvent::SessionLost(error.downcast().unwrap_or_else(Error::system)),
        });
    })?;
    thread::Builder::new().spawn(move || {
        let status = child.wait();
        let _ = exited_at.set(Instant::now());
        let _ = events.send(BridgeEvent::Exited(status));
    })?;
    Ok(())
}

fn forward_input(mut stream: SessionStream, mut stdin: ChildStdin) {
    let _ = rustix::pipe::fcntl_setpipe_size(&stdin, 2 * CHUNK_LEN);
    let mut chunk = vec![0; CHUNK_LEN];
    loop {
        match stream.read(&mut chunk) {
            Ok(0) => return,
            Ok(count) if stdin.write_all(&chunk[..count]).is_err() => return,
            Ok(_) => {}
            // The program must not take input that was cut short for the whole of it.
            Err(_) => return std::mem::forget(stdin),
        }
    }
}

/// Copies the output until it ends, or until shortly after the program has exited, because a
/// process that it left in the background may keep the pipe open.
fn forward_output(
    mut stdout: ChildStdout,
    mut stream: SessionStream,
    exited_at: &OnceLock<Instant>,
) -> io::Result<()> {
    let _ = rustix::pipe::fcntl_setpipe_size(&stdout, 2 * CHUNK_LEN);
    let (mut chunk, timeout) = (vec![0; CHUNK_LEN], Timespec::try_from(EXIT_WINDOW).ok());
    while exited_at.get().is_none_or(|at| at.elapsed() < EXIT_WINDOW) {
        if let Ok(1..) = poll(&mut [PollFd::new(&stdout, PollFlags::IN)], timeout.as_ref()) {
            match stdout.read(&mut chunk)? {
                0 => return Ok(()),
                count => stream.write_all(&chunk[..count])?,
            }
        }
    }
    let rest = ioctl_fionread(&stdout)?;
    io::copy(&mut stdout.take(rest), &mut stream).map(drop)
}

fn supervise(
    mut stream: SessionStream,
    events: &Receiver<BridgeEvent>,
    is_terminated: impl Fn() -> bool,
) -> Result<ExitStatus, Error> {
    stream.set_timeout(CHECK_INTERVAL);
    let (mut output_ended, mut timeout) = (false, Duration::MAX);
    let status = loop {
        match events.recv_timeout(std::mem::replace(&mut timeout, Duration::MAX)) {
            Ok(BridgeEvent::Exited(status)) => break status.map_err(Error::system)?,
            Ok(BridgeEvent::OutputEnded) => (output_ended, timeout) = (true, EXIT_WINDOW),
            Ok(BridgeEvent::SessionLost(error)) => return Err(error),
            // The program has closed its output and goes on. The end is delivered in the background.
            Err(_) if !is_terminated() => drop(stream.close_write()),
            Err(_) => {}
        }
    };
    let exited_at = Instant::now();
    thread::sleep(SIGNAL_DELAY);
    while !is_terminated() || exited_at.elapsed() < TERMINATED_TIMEOUT {
        if !output_ended {
            match events.recv_timeout(CHECK_INTERVAL) {
                Ok(BridgeEvent::SessionLost(error)) => return Err(error),
                event => output_ended = event.is_ok(),
            }
            continue;
        }
        let is_complete = status.success() && !is_terminated();
        match if is_complete { stream.close_write() } else { stream.wait_until_delivered() } {
            Ok(()) => break,
            Err(error) if error.kind() == ErrorKind::TimedOut => {}
            Err(error) => return Err(error.downcast().unwrap_or_else(Error::system)),
        }
    }
    Ok(status)
}
