//! Decides when a worker's processes get `SIGTERM` and `SIGKILL`, and when the worker exits. It is
//! told the time, and does no I/O.

use std::time::{Duration, Instant};

use super::error::WorkerError;
use super::external::TERMINATED;
use super::processes::SignalSchedule;
use crate::limits::FOREVER;

/// After a `SIGTERM` to the guard alone, how long we wait to see whether the ranks get one too.
const GUARD_SIGTERM_DELAY: Duration = Duration::from_millis(500);
/// The same wait when the signal reached this process or another node. Then it is likely that a
/// scheduler is signalling every process of the job.
const JOB_SIGTERM_DELAY: Duration = Duration::from_secs(1);
/// The time between `SIGTERM` and `SIGKILL` once the controller no longer waits for the ranks.
const ABANDONED_STOP_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a terminated worker with no process left tries to reach its controller.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long after its `SIGKILL` a worker stays to send the rest of its output. The guard ends any
/// process that is left.
const LINGER: Duration = Duration::from_secs(2);
/// A terminated worker stays longer, since its exit makes the launcher end the others.
const LINGER_TERMINATED: Duration = Duration::from_secs(20);

pub(super) struct Shutdown {
    grace: Duration,
    term_at: Option<Instant>,
    kill_at: Option<Instant>,
    /// `Some(true)` if this process got `SIGTERM`, and `Some(false)` if only the guard did.
    terminated: Option<bool>,
    /// Set once the worker is to exit whatever else happens.
    leaving: Option<Result<(), WorkerError>>,
}

impl Shutdown {
    pub(super) fn new(grace: Duration) -> Self {
        Self { grace, term_at: None, kill_at: None, terminated: None, leaving: None }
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

    /// The controller's latest timeout replaces an earlier one, unless the worker is leaving.
    pub(super) fn stop(
        &mut self,
        timeout: Duration,
        relayed: bool,
        now: Instant,
    ) -> SignalSchedule {
        let wanted = now + timeout.min(FOREVER);
        let kill_at =
            self.kill_at.filter(|_| self.is_leaving()).map_or(wanted, |at| at.min(wanted));
        self.schedule(if relayed { JOB_SIGTERM_DELAY } else { Duration::ZERO }, kill_at, now)
    }

    /// Notes a `SIGTERM` to this process if `first_hand`, or else to the guard. Returns a new
    /// schedule unless the signal was already known.
    pub(super) fn terminate(&mut self, first_hand: bool, now: Instant) -> Option<SignalSchedule> {
        if self.terminated >= Some(first_hand) {
            return None;
        }
        self.terminated = Some(first_hand);
        let delay = if first_hand { JOB_SIGTERM_DELAY } else { GUARD_SIGTERM_DELAY };
        self.term_at.take_if(|term_at| *term_at > now);
        Some(self.schedule(delay, self.kill_at.unwrap_or(now + self.grace), now))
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

    /// A `SIGTERM` that is already being held back stays so, but leaves time before the `SIGKILL`.
    fn schedule(&mut self, delay: Duration, kill_at: Instant, now: Instant) -> SignalSchedule {
        let latest = now + kill_at.saturating_duration_since(now) / 2;
        let term_at = self.term_at.unwrap_or(now + delay).min(latest);
        (self.term_at, self.kill_at) = (Some(term_at), Some(kill_at));
        SignalSchedule { term_at, kill_at }
    }
}
