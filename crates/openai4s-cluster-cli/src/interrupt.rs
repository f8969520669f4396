//! Turns Ctrl-C, SIGTERM and a hang-up into a cancellation, so that clean-up can finish.

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use openai4s_cluster::bounded_command::Cancel;
use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::failure::Failure;

#[derive(Debug)]
pub(crate) struct Interrupt {
    pub(crate) cancel: Cancel,
    signal: Arc<OnceLock<u8>>,
}

impl Interrupt {
    /// From now on the first signal raises `cancel`, and later ones do nothing.
    pub(crate) fn catch() -> Result<Self, Failure> {
        // Catching SIGHUP would undo `nohup`.
        let wanted =
            [SIGINT, SIGTERM, SIGQUIT].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP));
        let mut signals = Signals::new(wanted)
            .map_err(|error| Failure::new("signals", format!("cannot catch signals: {error}")))?;
        let this = Self { cancel: Cancel::new(), signal: Arc::default() };
        let (cancel, first) = (this.cancel.clone(), this.signal.clone());
        thread::spawn(move || {
            for signal in &mut signals {
                first.get_or_init(|| signal as u8);
                cancel.cancel();
            }
        });
        Ok(this)
    }

    /// 128 plus the signal, if one came.
    pub(crate) fn exit_code(&self) -> Option<u8> {
        self.signal.get().map(|signal| 128 + signal)
    }
}

/// Lets `work` clean up after a signal. If it then fails, the exit code is the signal's.
pub(crate) fn interruptible(
    work: impl FnOnce(&Cancel) -> Result<ExitCode, Failure>,
) -> Result<ExitCode, Failure> {
    let interrupt = Interrupt::catch()?;
    work(&interrupt.cancel)
        .map_err(|failure| interrupt.exit_code().into_iter().fold(failure, Failure::exit))
}

/// Calls `act` on a thread of its own a moment after the reader of our stdout has gone. The moment
/// lets `run ... | head -1` succeed.
pub(crate) fn on_stdout_closed(act: impl FnOnce() + Send + 'static) {
    thread::spawn(move || {
        let stdout = io::stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        while poll(&mut watched, None) == Err(rustix::io::Errno::INTR) {}
        if watched[0].revents().contains(PollFlags::ERR) {
            thread::sleep(Duration::from_secs(1));
            act();
        }
    });
}

/// A parent that ignores SIGCHLD hands that down, and the kernel then discards our children's exit
/// codes. Catching it undoes that.
pub(crate) fn reset_sigchld() {
    if is_ignored(SIGCHLD) {
        let _ = signal_hook::flag::register(SIGCHLD, Arc::default());
    }
}

fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
}
