//! Fits a run's own time limit to the scheduler's, which a site may shorten or raise.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::spec::{DEFAULT_STOP_GRACE, GangSpec};

/// Schedulers round a limit up to whole minutes, which does not count as changing it.
const ROUNDING: Duration = Duration::from_secs(60);
/// How late the scheduler's own `SIGTERM` may be. Slurm checks time limits every 30 s.
const SCHEDULER_DELAY: Duration = Duration::from_secs(40);

/// The limit that the scheduler has for a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SchedulerLimit {
    Unlimited,
    Seconds(u64),
}

impl SchedulerLimit {
    /// Reads the last line that a backend's time limit command printed.
    pub(crate) fn parse(output: &str) -> Option<Self> {
        match output.trim().lines().last()?.trim() {
            "unlimited" => Some(Self::Unlimited),
            seconds => seconds.parse().ok().filter(|seconds| *seconds > 0).map(Self::Seconds),
        }
    }
}

/// When a gang is warned and ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GangLimit {
    pub(crate) limit: Option<Duration>,
    /// How long after the limit we leave it to the scheduler to send `SIGTERM`.
    pub(crate) overrun: Duration,
}

impl GangSpec {
    /// The time to ask the scheduler for. It kills a job soon after its limit, so a grace that is
    /// longer than usual has to fit inside that limit.
    pub(crate) fn requested_time(&self) -> Option<Duration> {
        let limit = self.time_limit?;
        let grace = self.stop_grace.filter(|grace| *grace > DEFAULT_STOP_GRACE).unwrap_or_default();
        let most = self.max_time_limit.map_or(Duration::MAX, |most| most.max(limit));
        Some(limit.saturating_add(grace).min(most))
    }

    /// The gang's limit, given the scheduler's.
    pub(crate) fn follow_limit(&self, scheduler: SchedulerLimit) -> GangLimit {
        let SchedulerLimit::Seconds(seconds) = scheduler else {
            return GangLimit { limit: None, overrun: Duration::ZERO };
        };
        let real = Duration::from_secs(seconds);
        let limit = match self.time_limit.zip(self.requested_time()) {
            Some((own, asked)) if real >= asked && real - asked < ROUNDING => own,
            Some((own, asked)) => real - (asked - own).min(real / 2),
            None => real,
        };
        // At its own limit the scheduler signals every process, and ours would be a second signal.
        let overrun = if limit == real { SCHEDULER_DELAY } else { Duration::ZERO };
        GangLimit { limit: Some(limit), overrun }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::tests::pending;

    fn spec(limit: u64, grace: u64, most: u64) -> GangSpec {
        let [time_limit, stop_grace, max_time_limit] =
            [limit, grace, most].map(|seconds| Some(Duration::from_secs(seconds)));
        GangSpec { time_limit, stop_grace, max_time_limit, ..pending().spec.gang }
    }

    fn followed(spec: &GangSpec, real: u64) -> (u64, bool) {
        let GangLimit { limit, overrun } = spec.follow_limit(SchedulerLimit::Seconds(real));
        (limit.unwrap().as_secs(), overrun.is_zero())
    }

    #[test]
    fn only_a_long_grace_is_added_to_the_request_and_never_past_the_maximum() {
        let asked = |spec: GangSpec| spec.requested_time().unwrap().as_secs();
        assert_eq!(asked(spec(600, 30, 3600)), 600);
        assert_eq!(asked(spec(600, 300, 3600)), 900);
        assert_eq!(asked(spec(600, 300, 700)), 700);
    }

    #[test]
    fn a_rounded_limit_stays_exact_and_a_changed_one_is_followed() {
        assert_eq!(followed(&spec(5, 30, 3600), 60), (5, true));
        assert_eq!(followed(&spec(5, 30, 3600), 120), (120, false));
        assert_eq!(followed(&spec(600, 30, 3600), 600), (600, false));
        assert_eq!(followed(&spec(600, 30, 3600), 60), (60, false));
        assert_eq!(followed(&spec(600, 300, 3600), 900), (600, true));
        assert_eq!(followed(&spec(600, 300, 3600), 1800), (1500, true));
        assert_eq!(spec(600, 30, 3600).follow_limit(SchedulerLimit::Unlimited).limit, None);
    }

    #[test]
    fn output_that_is_no_limit_is_unknown() {
        assert_eq!(SchedulerLimit::parse("banner\n120\n"), Some(SchedulerLimit::Seconds(120)));
        assert_eq!(["", "0", "2:00"].map(SchedulerLimit::parse), [None; 3]);
    }
}
