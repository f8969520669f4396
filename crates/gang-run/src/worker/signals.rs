//! Puts a worker's signals in a known state, whatever its launcher left.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{fs, io};

use nix::sys::signal::SigSet;
use signal_hook::consts::{FORBIDDEN, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGUSR1, SIGUSR2};

/// Unblocks every signal, and survives those that users send to a whole job for its ranks' sake.
///
/// A child inherits an ignored signal but not a handled one. So every signal that the launcher
/// ignored gets a handler that does nothing, and ranks start with the defaults.
pub(super) fn reset() -> io::Result<()> {
    let status = fs::read("/proc/self/status")?;
    let ignored = String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let ignored = (1..32).filter(|signal| ignored.unwrap_or(0) >> (signal - 1) & 1 == 1);
    for signal in ignored.chain([SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE]) {
        if !FORBIDDEN.contains(&signal) {
            signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
        }
    }
    Ok(SigSet::empty().thread_set_mask()?)
}
