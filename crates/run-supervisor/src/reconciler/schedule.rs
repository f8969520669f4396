//! How often the scheduler is asked, and for how long.

use std::time::Duration;

use crate::store::system::Millis;
use crate::{Phase, Status};

/// A scheduler that gives no answer for this long is not waited for.
const MAX_SILENCE: Millis = 30_000;
/// Nor is a job that it shows as still ending after this long.
const MAX_RELEASE: Millis = 600_000;

/// Spaces lookups further and further apart, up to the site's interval, until something happens.
#[derive(Debug)]
pub(crate) struct PollSchedule {
    longest: Millis,
    gap: Millis,
    next: Millis,
}

impl PollSchedule {
    /// The first lookup is due in a second, by when a job that has room has usually started.
    pub(crate) fn new(longest: Duration, now: Millis) -> Self {
        let longest = Millis::try_from(longest.as_millis()).unwrap_or(Millis::MAX);
        let gap = longest.min(1000);
        Self { longest, gap, next: now + gap }
    }

    /// The files show that a job is ending, so the scheduler is about to know.
    pub(crate) fn hurry(&mut self, now: Millis) {
        self.gap = 10;
        self.next = now + self.gap;
    }

    /// Something is amiss, which the scheduler may be able to explain now.
    pub(crate) fn restart(&mut self, now: Millis) {
        *self = Self::new(Duration::from_millis(self.longest), now);
        self.next = now + self.gap / 4;
    }

    /// Whatever ordinarily happens next will show in the files, or be told by the workers.
    pub(crate) fn relax(&mut self, now: Millis) {
        self.gap = self.longest;
        self.next = now.saturating_add(self.gap);
    }

    pub(crate) fn is_due(&self, now: Millis) -> bool {
        // The second case is a clock that was set back.
        now >= self.next || self.next - now > self.gap
    }

    pub(crate) fn looked(&mut self, now: Millis) {
        self.gap = self.longest.min(self.gap.saturating_mul(2));
        self.next = now.saturating_add(self.gap);
    }
}

/// Bounds the wait for a release.
#[derive(Debug)]
pub(crate) struct ReleaseTimeout {
    began: Millis,
    answered: Millis,
}

impl ReleaseTimeout {
    pub(crate) fn new(now: Millis) -> Self {
        Self { began: now, answered: now }
    }

    /// Takes in a fresh status, and says why we give up if we do.
    pub(crate) fn runs_out(&mut self, status: &Status, now: Millis) -> Option<String> {
        if !status.stale && status.phase == Phase::Releasing {
            self.answered = now;
        }
        let (silence, release) = (MAX_SILENCE / 1000, MAX_RELEASE / 1000);
        if status.phase.is_terminal() {
            None
        } else if now.abs_diff(self.answered) < MAX_SILENCE {
            (now.abs_diff(self.began) >= MAX_RELEASE)
                .then(|| format!("its job is still ending after {release} s"))
        } else if status.stale {
            let cause = status.message.as_deref().unwrap_or("no answer");
            Some(format!("the scheduler could not be asked for {silence} s ({cause})"))
        } else {
            Some(format!(
                "the process that holds the run has not acted for {silence} s, and may be stopped"
            ))
        }
    }
}
