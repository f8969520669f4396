//! When a worker's processes are asked and killed, and when it exits. It is told the time, and does
//! no I/O.

use std::time::{Duration, Instant};

use super::error::WorkerError;
use super::inputs::TERMINATED;
use super::processes::SignalSchedule;
use crate::limits::FOREVER;

/// How long a `SIGTERM` that we know of at second hand may take to reach this process too.
const SIGTERM_DELAY: Duration = Duration::from_millis(500);
/// What the ranks get once nobody is left to wait for their checkpoint.
const ABANDONED_STOP_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a terminated worker with no process left tries to reach its controller.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long after its `SIGKILL` a worker stays for the last of its output. The keeper sees to any
/// process that is left.
const LINGER: Duration = Duration::from_secs(2);
/// A terminated worker stays longer, since its exit makes the launcher end the others.
const LINGER_TERMINATED: Duration = Duration::from_secs(20);

pub(super) struct Shutdown {
    grace: Duration,
    kill_at: Option<Instant>,
    /// `Some(true)` if this very process got the signal, as all do when a scheduler ends a job.
    terminated: Option<bool>,
    /// Set once the worker is to exit whatever else happens.
    leaving: Option<Result<(), WorkerError>>,
}

impl Shutdown {
    pub(super) fn new(grace: Duration) -> Self {
        Self { grace, kill_at: None, terminated: None, leaving: None }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.is_terminated() || self.is_leaving()
    }

    pub(super) fn is_terminated(&self) -> bool {
        self.terminated.is_some()
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.leaving.is_some()
    }

    /// The controller's latest word on the time holds, unless the worker is leaving.
    pub(super) fn stop(
        &mut self,
        timeout: Duration,
        relayed: bool,
        now: Instant,
    ) -> SignalSchedule {
        let wanted = now + timeout.min(FOREVER);
        let kill_at =
            self.kill_at.filter(|_| self.is_leaving()).map_or(wanted, |at| at.min(wanted));
        self.ending(kill_at, relayed, now)
    }

    /// Returns a new ending if the signal is news.
    pub(super) fn terminate(&mut self, first_hand: bool, now: Instant) -> Option<SignalSchedule> {
        if self.terminated >= Some(first_hand) {
            return None;
        }
        self.terminated = Some(first_hand);
        Some(self.ending(self.kill_at.unwrap_or(now + self.grace), true, now))
    }

    pub(super) fn dismiss(&mut self, now: Instant) -> SignalSchedule {
        self.leaving.get_or_insert(Ok(()));
        self.stop(ABANDONED_STOP_TIMEOUT, false, now)
    }

    pub(super) fn leave(&mut self, error: WorkerError, now: Instant) -> SignalSchedule {
        self.leaving.get_or_insert(Err(error));
        self.stop(ABANDONED_STOP_TIMEOUT, false, now)
    }

    /// The result to exit with, if it is time. `quiet` means that no process is left, and
    /// `delivered` that the controller has all their output too.
    pub(super) fn result(
        &self,
        now: Instant,
        quiet: bool,
        delivered: bool,
        unlinked_since: Option<Instant>,
    ) -> Option<Result<(), WorkerError>> {
        let past = |linger| self.kill_at.is_some_and(|kill_at| now >= kill_at + linger);
        match &self.leaving {
            Some(result) => {
                let nothing_to_send = result.is_ok() || delivered || unlinked_since.is_some();
                (quiet && nothing_to_send || past(LINGER)).then(|| result.clone())
            }
            None if self.is_terminated() => {
                let alone = unlinked_since.is_some_and(|since| now - since >= RECONNECT_TIMEOUT);
                (quiet && alone || past(LINGER_TERMINATED)).then(|| Err(TERMINATED.into()))
            }
            None => None,
        }
    }

    fn ending(&mut self, kill_at: Instant, from_outside: bool, now: Instant) -> SignalSchedule {
        self.kill_at = Some(kill_at);
        match (from_outside, self.terminated) {
            // Most likely every process had the signal, and a second would cut short whatever a
            // rank's handler has started. In case only we did, the ranks themselves are told.
            (true, Some(true)) => SignalSchedule { term_at: now, term_all: false, kill_at },
            (true, _) => SignalSchedule { term_at: now + SIGTERM_DELAY, term_all: true, kill_at },
            (false, _) => SignalSchedule { term_at: now, term_all: true, kill_at },
        }
    }
}
