//! What reaches the inner process from outside the gang: signals, its guard, its ticket and its rank.

use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::stdio::stdin;
use signal_hook::consts::{SIGCHLD, SIGCONT, SIGTERM};
use signal_hook::low_level::pipe;

use super::error::WorkerError;
use super::signals;
use crate::error::Error;
use crate::json_file;
use crate::program::ALL_GOT_SIGTERM;
use crate::ticket::Ticket;

/// NFS may remember for a minute that a file was missing.
const TICKET_TIMEOUT: Duration = Duration::from_secs(65);
/// How long after a rank's `SIGTERM` our own may take to come.
const SIGTERM_TIMEOUT: Duration = Duration::from_secs(1);
pub(super) const GUARD_DIED: &str = "its outer process was killed, so it ended its ranks";
pub(super) const TERMINATED: &str = "it got SIGTERM";

pub(super) struct ExternalEvents {
    signalled: UnixStream,
    terminated: Arc<AtomicBool>,
    continued: Arc<AtomicBool>,
}

/// What the guard has reported since it was last asked.
#[derive(Default)]
pub(super) struct GuardStatus {
    pub(super) got_sigterm: bool,
    /// Every process below the guard got `SIGTERM`, the ranks included.
    pub(super) all_got_sigterm: bool,
    pub(super) is_dead: bool,
}

impl ExternalEvents {
    /// A signal, or a byte from the guard, wakes the poll with `token`.
    pub(super) fn watch(registry: &Registry, token: Token) -> io::Result<Self> {
        let (signalled, alarm) = UnixStream::pair()?;
        let (terminated, continued) = <(Arc<AtomicBool>, Arc<AtomicBool>)>::default();
        signal_hook::flag::register(SIGCONT, continued.clone())?;
        signal_hook::flag::register(SIGTERM, terminated.clone())?;
        pipe::register(SIGTERM, alarm.try_clone()?)?;
        pipe::register(SIGCHLD, alarm)?;
        signals::reset()?;
        signalled.set_nonblocking(true)?;
        rustix::io::ioctl_fionbio(stdin(), true)?;
        for fd in [signalled.as_raw_fd(), stdin().as_raw_fd()] {
            registry.register(&mut SourceFd(&fd), token, Interest::READABLE)?;
        }
        Ok(Self { signalled, terminated, continued })
    }

    /// Whether this process itself has had `SIGTERM`.
    pub(super) fn is_terminated(&self) -> bool {
        self.terminated.load(Ordering::SeqCst)
    }

    /// A scheduler signals a job's processes one by one, so a rank can save its state and exit 0
    /// before our own `SIGTERM` comes, and would seem to have completed. But all get `SIGCONT`
    /// first. So after that one, this gives a `SIGTERM` a moment to arrive.
    pub(super) fn wait_for_expected_sigterm(&self) {
        let began = Instant::now();
        let is_due = self.continued.swap(false, Ordering::SeqCst);
        while is_due && !self.is_terminated() && began.elapsed() < SIGTERM_TIMEOUT {
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Reads the pending wake-ups, and what the guard has reported.
    pub(super) fn drain(&mut self) -> GuardStatus {
        while matches!(self.signalled.read(&mut [0; 256]), Ok(1..)) {}
        let (mut status, mut notice) = (GuardStatus::default(), [0]);
        while !status.is_dead {
            match rustix::io::read(stdin(), &mut notice) {
                Ok(0) => status.is_dead = true,
                Ok(_) if notice == [ALL_GOT_SIGTERM] => status.all_got_sigterm = true,
                Ok(_) => status.got_sigterm = true,
                Err(_) => break,
            }
        }
        status
    }

    /// Fails if the worker should exit. It is for the waits before the poll loop starts.
    pub(super) fn check_running(&mut self) -> Result<(), WorkerError> {
        let guard = self.drain();
        if guard.is_dead {
            Err(GUARD_DIED.into())
        } else if guard.got_sigterm || self.is_terminated() {
            Err(TERMINATED.into())
        } else {
            Ok(())
        }
    }

    pub(super) fn wait_for_ticket(&mut self, path: &Path) -> Result<Ticket, WorkerError> {
        let began = Instant::now();
        loop {
            match Ticket::read_from(path) {
                Err(Error::File { cause, .. })
                    if matches!(
                        cause.kind(),
                        ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle
                    ) && began.elapsed() < TICKET_TIMEOUT => {}
                other => return other.map_err(|error| format!("no ticket: {error}")),
            }
            self.check_running()
                .map_err(|error| format!("{error} while it waited for {path:?}"))?;
            json_file::refresh_folder_cache(path);
            thread::sleep(
                (began.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(250)),
            );
        }
    }
}

pub(super) fn node_rank(ticket: &Ticket) -> Result<u32, WorkerError> {
    let name = &ticket.rank_variable;
    std::env::var(name).ok().and_then(|value| value.parse().ok()).ok_or_else(|| {
        format!("the variable {name:?} does not hold this node's rank; start workers through the launcher")
    })
}
