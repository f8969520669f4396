//! Releases the shell. A release cannot be cancelled.

use crate::det::Det;
use crate::det::list::State;
use crate::event::Event;
use bounded_command::Cancel;
use serde::{Deserialize, Serialize};
use std::thread;
use std::time::{Duration, Instant};

/// The minimum timeout of one call to det, however short the release's own timeout is.
const MIN_CALL_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Whether the shell was released at the end of a launch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Release {
    /// The shell was not killed, because it was never seen active in the configured workspace and
    /// pool.
    Untouched,
    /// The shell was seen in the state TERMINATED.
    Confirmed,
    /// The shell was not seen in the state TERMINATED in time, and may still hold its resources.
    #[non_exhaustive]
    Unconfirmed {
        /// The last state or error that was seen.
        cause: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Releaser {
    pub(crate) det: Det,
    pub(crate) poll_interval: Duration,
    pub(crate) timeout: Duration,
}

impl Releaser {
    pub(crate) fn release(&self, mut emit: impl FnMut(Event)) -> Release {
        let deadline = Instant::now() + self.timeout;
        let call_deadline = || deadline.max(Instant::now() + MIN_CALL_TIMEOUT);
        let (mut attempt, mut acknowledged, mut terminating) = (0, false, false);
        let failure = loop {
            let mut refusal = None;
            // An acknowledged kill can be lost, as when the master restarts.
            if !(acknowledged && terminating) {
                attempt += 1;
                emit(Event::AllocationReleaseAttempt { attempt });
                refusal = self.det.kill(call_deadline()).err();
                acknowledged |= refusal.is_none();
            }
            let row = self.det.find_shell(Some(call_deadline()), &Cancel::new());
            let state = row.map(|row| row.map(|row| row.snapshot.state));
            terminating = state == Ok(Some(State::Terminating));
            let seen = match state {
                Ok(Some(State::Terminated)) => break None,
                Ok(Some(state)) => format!("it is still {state}"),
                Ok(None) => "det does not list it".to_owned(),
                Err(cause) => cause,
            };
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                break Some(refusal.map_or(seen, |cause| format!("the kill failed: {cause}")));
            }
            thread::sleep(self.poll_interval.min(MAX_POLL_INTERVAL).min(left));
        };
        emit(Event::AllocationRelease {
            release_acknowledged: acknowledged,
            release_confirmed: failure.is_none(),
            release_error: failure.clone(),
        });
        failure.map_or(Release::Confirmed, |cause| Release::Unconfirmed { cause })
    }
}
