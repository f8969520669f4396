//! Recognises a run that is simply waiting in the queue. Most live runs of a large journal are, so
//! it is worth doing without the full rules.

use super::decide::Observation;
use super::record::{Lifecycle, RunRecord};
use crate::backend::{JobState, Sighting};
use crate::id::JobId;

/// Returns the run's job if the run is detached, and waits for nothing but that one job to start.
pub(crate) fn queued_job<G>(record: &RunRecord<G>) -> Option<&JobId> {
    let attempt = &record.attempt;
    let [job] = &attempt.jobs[..] else { return None };
    let is_queued = (record.lifecycle == Lifecycle::Pending && !record.attached)
        && (job.end.is_none() && attempt.submissions == 1)
        && (attempt.winner.is_none() && !attempt.has_timer())
        && record.spec.parents().next().is_none();
    is_queued.then_some(&job.id)
}

/// Returns `true` if the run has a [`queued_job`], and the lookup found it, and no other, waiting.
/// Nothing has then changed, unless the job has taken the claim and has been requeued.
pub(crate) fn is_still_queued<G>(record: &RunRecord<G>, observation: &Observation) -> bool {
    let Sighting::Jobs(seen) = &observation.sighting else { return false };
    matches!(&seen[..], [(id, JobState::Pending(_))] if Some(id) == queued_job(record))
}
