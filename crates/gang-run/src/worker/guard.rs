//! The outer process of a worker. It does nothing that could block or exhaust memory, so it is
//! there to clean up when the inner one dies.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use bounded_command::Reaper;
use signal_hook::consts::{SIGCHLD, SIGTERM};
use signal_hook::iterator::Signals;

use super::error::{WorkerError, print_error, system_error};
use super::program::{INNER, WORKER, own_program};
use super::signals;

/// The ranks' output has nowhere to go, and the rest of the gang is waiting to hear of the failure.
const ORPHANS_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) fn run(ticket: &OsStr) -> Result<u8, WorkerError> {
    let reaper = Reaper::new().map_err(|error| error.to_string())?;
    let status = supervise(ticket);
    reaper.end_all(ORPHANS_TIMEOUT);
    let status = status.map_err(system_error)?;
    if let Some(signal) = status.signal() {
        print_error(&format!("killed by signal {signal}; its ranks were ended"));
    }
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// The child's stdin is its lifeline: a byte there passes on a `SIGTERM`, and its end is ours.
fn supervise(ticket: &OsStr) -> io::Result<ExitStatus> {
    let mut signals = Signals::new([SIGTERM, SIGCHLD])?;
    signals::reset()?;
    let mut child = Command::new(own_program())
        .args([WORKER.as_ref(), INNER.as_ref(), ticket])
        .stdin(Stdio::piped())
        // One SIGKILL to our group must not take both processes.
        .process_group(0)
        .spawn()?;
    let mut passed_on = false;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if signals.wait().any(|signal| signal == SIGTERM)
            && !std::mem::replace(&mut passed_on, true)
            && let Some(pipe) = &mut child.stdin
        {
            let _ = pipe.write(&[0]);
        }
    }
}
