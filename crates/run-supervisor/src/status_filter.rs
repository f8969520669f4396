//! Selects runs by their status.

use std::time::SystemTime;

use crate::id::RunName;
use crate::status::{Phase, Status};

/// A set of conditions on a [`Status`], all of which must hold. The default accepts every run.
///
/// ```
/// use run_supervisor::{Phase, Status, StatusFilter};
///
/// fn keep_unsuccessful(statuses: &mut Vec<Status>) {
///     let filter = StatusFilter::default().phases([Phase::Failed, Phase::Lost]);
///     statuses.retain(|status| filter.matches(status));
/// }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct StatusFilter {
    phases: Vec<Phase>,
    name: Option<RunName>,
    since: Option<SystemTime>,
}

impl StatusFilter {
    /// Accepts only runs that are in one of these phases. An empty list accepts any phase.
    pub fn phases(self, phases: impl IntoIterator<Item = Phase>) -> Self {
        Self { phases: phases.into_iter().collect(), ..self }
    }

    /// Accepts only runs that have exactly this name.
    pub fn name(self, name: impl Into<Option<RunName>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Accepts only runs that were submitted at this time or later.
    pub fn since(self, time: impl Into<Option<SystemTime>>) -> Self {
        Self { since: time.into(), ..self }
    }

    /// Returns `true` if the status meets every condition.
    #[must_use]
    pub fn matches(&self, status: &Status) -> bool {
        (self.phases.is_empty() || self.phases.contains(&status.phase))
            && (self.name.is_none() || self.name == status.name)
            && self.since.is_none_or(|since| status.created >= since)
    }
}
