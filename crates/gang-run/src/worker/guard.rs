//! The outer process of a worker. It does nothing that could block or exhaust memory, so it is
//! there to clean up when the inner one dies.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use bounded_command::Reaper;
use signal_hook::consts::{SIGCHLD, SIGTERM};
use signal_hook::iterator::Signals;

use super::error::{WorkerError, print_error, system_error};
use super::signals;
use crate::program::{ALL_GOT_SIGTERM, GUARD_GOT_SIGTERM, INNER, WORKER, own_program};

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

/// Runs the inner process, and tells it of signals through its stdin. If the guard dies, the end
/// of that pipe says so.
fn supervise(ticket: &OsStr) -> io::Result<ExitStatus> {
    let mut signals = Signals::new([SIGTERM, SIGCHLD])?;
    signals::reset()?;
    let mut child = Command::new(own_program())
        .args([WORKER.as_ref(), INNER.as_ref(), ticket])
        .stdin(Stdio::piped())
        // One SIGKILL to our group must not take both processes.
        .process_group(0)
        .spawn()?;
    let mut sentinel = start_sentinel().ok();
    let mut passed_on = false;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        let mut notices = Vec::new();
        let terminated = signals.wait().filter(|&signal| signal == SIGTERM).count() > 0;
        if let Some(status) = sentinel.as_mut().and_then(|it| it.try_wait().ok().flatten()) {
            sentinel = None;
            notices.extend((status.signal() == Some(SIGTERM)).then_some(ALL_GOT_SIGTERM));
        }
        if terminated && !std::mem::replace(&mut passed_on, true) {
            notices.push(GUARD_GOT_SIGTERM);
        }
        if let Some(pipe) = &mut child.stdin {
            let _ = pipe.write(&notices);
        }
    }
}

/// Starts a process that only waits, and that nobody has a reason to signal by itself.
///
/// Depending on its configuration, Slurm sends `SIGTERM` to a task or to all of the task's
/// descendants. If the sentinel dies of it, the ranks have had it too, and must not get another.
fn start_sentinel() -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", "trap '' HUP INT QUIT USR1 USR2; read -r line"])
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}
