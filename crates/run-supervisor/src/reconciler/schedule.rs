//! How often the scheduler is asked, and for how long.

use std::time::Duration;

use crate::model::time::{Millis, millis};
use crate::status::{Phase, Status};

/// A release is given up if nothing moves it on for this long.
const SILENCE_TIMEOUT: Millis = 30_000;
/// A release is given up if its job is still ending this long after the ranks' grace.
const RELEASE_TIMEOUT: Millis = 600_000;
const LONGEST_SUBMISSION_GAP: Millis = 300_000;
/// The average gap between lookups that nobody has asked for, however much is happening.
const LOOKUP_GAP: Millis = 500;
/// How many lookups may follow each other at once, so that the end of one run is noticed quickly.
const LOOKUP_BURST: Millis = 6;

/// Spaces one run's lookups further and further apart, up to the poll interval.
#[derive(Debug)]
pub(crate) struct PollSchedule {
    longest: Millis,
    gap: Millis,
    next: Millis,
}

impl PollSchedule {
    pub(crate) fn new(poll_interval: Duration, first: Millis) -> Self {
        let longest = millis(poll_interval);
        Self { longest, gap: longest.min(1000), next: first }
    }

    pub(crate) fn next(&self) -> Millis {
        self.next
    }

    /// Looks again after `delay`, and then in quick succession, because a job is ending.
    pub(crate) fn poll_soon(&mut self, now: Millis, delay: Millis) {
        (self.gap, self.next) = (10, now + delay);
    }

    /// Looks again within a second, by when a job that has room has usually started.
    pub(crate) fn restart(&mut self, now: Millis) {
        self.gap = self.longest.min(1000);
        self.next = now + self.gap;
    }

    /// Waits a whole interval, because whatever ordinarily happens next will show in the files.
    pub(crate) fn poll_after_interval(&mut self, now: Millis) {
        self.gap = self.longest;
        self.next = now.saturating_add(self.gap);
    }

    pub(crate) fn back_off(&mut self, now: Millis) {
        self.gap = self.longest.min(self.gap.saturating_mul(2));
        self.next = now.saturating_add(self.gap);
    }

    pub(crate) fn after_error(&mut self, now: Millis) {
        self.gap = self.gap.max(500);
        self.back_off(now);
    }

    /// Backs off from a second up to minutes, whatever the poll interval is. This is for repeating
    /// a submission, which adds two revisions to the run's history each time.
    pub(crate) fn back_off_far(&mut self, now: Millis) {
        self.gap = self.gap.saturating_add(self.gap / 4).clamp(1000, LONGEST_SUBMISSION_GAP);
        self.next = now + self.gap;
    }

    /// Returns `true` if the run should join a lookup that is made for others. Runs that wait for
    /// the same interval thus come to share one lookup.
    pub(crate) fn is_nearly_due(&self, now: Millis) -> bool {
        now.saturating_add(self.gap.min(self.longest) / 2) >= self.next
    }
}

/// Limits the rate of lookups at one scheduler.
#[derive(Debug, Default)]
pub(crate) struct RateLimit {
    /// When all lookups so far would have been made, had they been evenly spaced.
    paid_until: Millis,
}

impl RateLimit {
    pub(crate) fn next_allowed(&self) -> Millis {
        self.paid_until.saturating_sub(LOOKUP_BURST * LOOKUP_GAP)
    }

    pub(crate) fn count(&mut self, now: Millis) {
        // Lookups that callers insist on must not hold the others back for long afterwards.
        let latest = now + (LOOKUP_BURST + 1) * LOOKUP_GAP;
        self.paid_until = (self.paid_until.max(now) + LOOKUP_GAP).min(latest);
    }
}

/// Bounds the wait for a release.
#[derive(Debug)]
pub(crate) struct ReleaseTimeout {
    pub(crate) began: Millis,
    answered: Millis,
}

impl ReleaseTimeout {
    pub(crate) fn new(now: Millis) -> Self {
        Self { began: now, answered: now }
    }

    /// Takes a fresh status, and returns the reason for giving up if it is time to.
    pub(crate) fn check(
        &mut self,
        status: &Status,
        grace: Duration,
        now: Millis,
    ) -> Option<String> {
        if !status.stale && status.phase == Phase::Releasing {
            self.answered = now;
        }
        let (silence, longest) =
            (SILENCE_TIMEOUT / 1000, RELEASE_TIMEOUT.saturating_add(millis(grace)));
        if status.phase.is_terminal() {
            None
        } else if now.abs_diff(self.answered) < SILENCE_TIMEOUT {
            (now.abs_diff(self.began) >= longest)
                .then(|| format!("its job is still ending after {} s", longest / 1000))
        } else if status.stale {
            let cause = status.message.as_deref().unwrap_or("there was no answer");
            Some(format!("the scheduler could not be asked for {silence} s ({cause})"))
        } else {
            Some(format!(
                "the process that holds the run has not acted for {silence} s, and may be stopped"
            ))
        }
    }
}
