//! What to do next with a run, given what has been learnt. It does no I/O, and is told the time.

use gang_run::Outcome;

use crate::model::record::{Lifecycle, RunRecord};
use crate::model::verdict::{self, RunEnd};
use crate::store::system::Millis;
use crate::store::work_folder::{AttemptFiles, AttemptResult};
use crate::{JobId, JobState, Reason, Sighting};

/// How long lookups must keep missing a job before it is believed absent. Real ones have missed a
/// job for 8 s.
pub(crate) const ABSENCE_TIMEOUT: Millis = 20_000;
/// How long a job with a result may take to end by itself, so that its record shows how it ended.
const JOB_EXIT_TIMEOUT: Millis = 15_000;
/// The same after a worker fell silent, when a retry depends on the scheduler's noticing that a
/// node is down, which commonly takes it 300 s.
pub(crate) const DEAD_NODE_TIMEOUT: Millis = 360_000;
/// A job is cancelled by its id, which a reset of the scheduler can give to another. So a process
/// that was stopped for this long after its lookup began must look again.
pub(crate) const OBSERVATION_LIFETIME: Millis = 120_000;
/// How many submissions of one attempt may go unanswered.
const MAX_SUBMISSIONS: u32 = 3;

/// One lookup of an attempt.
#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub(crate) sighting: Sighting,
    pub(crate) began: Millis,
    /// Whether the winner had signed off before it began, and so could not be missed for landing.
    pub(crate) winner_had_left: bool,
}

/// Where the run that this one waits for stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ParentState {
    /// There is none, it has completed, or the scheduler can wait for it on our behalf.
    Clear,
    /// We must wait for it ourselves.
    Blocking,
    Failed,
}

#[derive(Debug)]
pub(crate) struct Inputs<'a> {
    pub(crate) now: Millis,
    pub(crate) look: &'a Observation,
    /// Read after the look, so a job that was seen to end has left all that it will.
    pub(crate) files: AttemptFiles,
    pub(crate) cancel_requested: bool,
    /// The run is attached, and its controller is dead.
    pub(crate) orphaned: bool,
    pub(crate) dependency: ParentState,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Wait,
    /// Wait, because the scheduler has not given an answer that is needed.
    WaitStale,
    Submit,
    /// The release has begun: take the claim, then decide again.
    Close,
    Cancel(Vec<JobId>),
    /// Every job has ended. Begin a new epoch, which uses up a retry or does not.
    Again {
        retry: bool,
    },
    End(RunEnd),
}

/// Which of the attempt's jobs may still hold nodes.
struct LiveJobs<'a> {
    /// The jobs that were seen, and have not ended.
    live: Vec<(&'a JobId, &'a JobState)>,
    /// Some job may exist that was not seen, and it is too soon to believe that it does not.
    in_doubt: bool,
}

/// Brings the record up to date, and says what must be done once it is saved.
pub(crate) fn decide(record: &mut RunRecord, inputs: &Inputs<'_>) -> Decision {
    let live_jobs = update_jobs(record, inputs);
    match record.stage {
        Lifecycle::Ended { .. } => Decision::Wait,
        Lifecycle::Releasing { since, .. } => match live_jobs {
            Some(live_jobs) => release(record, inputs, &live_jobs, since),
            None => Decision::WaitStale,
        },
        _ => watch(record, inputs, live_jobs.as_ref()),
    }
}

fn update_jobs<'a>(record: &mut RunRecord, inputs: &Inputs<'a>) -> Option<LiveJobs<'a>> {
    let epoch = &mut record.epoch;
    if let Some(winner) = &inputs.files.winner {
        epoch.job(winner);
        epoch.winner = Some(winner.clone());
    }
    epoch.report = epoch.report.take().or_else(|| inputs.files.report.clone());
    let seen: &[_] = match &inputs.look.sighting {
        Sighting::Jobs(jobs) => jobs,
        Sighting::NotQueued(_) => &[],
        Sighting::Unanswered(_) => {
            // Lookups are at their least reliable just after an outage, so the waits start again.
            epoch.missing_since = None;
            epoch.jobs.iter_mut().for_each(|job| job.missing_since = None);
            return None;
        }
    };
    let mut live = Vec::new();
    for (id, state) in seen {
        epoch.job(id).end = if let JobState::Ended(end) = state { Some(*end) } else { None };
        if !matches!(state, JobState::Ended(_)) {
            live.push((id, state));
        }
    }
    let doubt = |since: &mut Option<Millis>, missing: bool| {
        *since = missing.then(|| since.unwrap_or(inputs.now).min(inputs.now));
        since.is_some_and(|since| inputs.look.began < since + ABSENCE_TIMEOUT)
    };
    // A winner that has signed off needs no second look, unless its final state is wanted.
    let signed_off = inputs.look.winner_had_left && !needs_final_state(record);
    let epoch = &mut record.epoch;
    let mut in_doubt = doubt(&mut epoch.missing_since, epoch.asked as usize > epoch.jobs.len());
    for job in &mut epoch.jobs {
        let accounted_for = job.end.is_some()
            || live.iter().any(|(id, _)| **id == job.id)
            || (signed_off && epoch.winner.as_ref() == Some(&job.id));
        in_doubt |= doubt(&mut job.missing_since, !accounted_for);
    }
    Some(LiveJobs { live, in_doubt })
}

/// Whether the verdict depends on a job's final state, which has not been seen.
fn needs_final_state(record: &RunRecord) -> bool {
    !matches!(record.stage, Lifecycle::Releasing { cut_short: Some(_), .. })
        && record.epoch.main_job().is_some_and(|job| job.end.is_none())
        && verdict::needs_scheduler(record.epoch.report.as_ref())
}

fn history_is_needed(record: &RunRecord, inputs: &Inputs<'_>) -> bool {
    matches!(inputs.look.sighting, Sighting::NotQueued(_)) && needs_final_state(record)
}

/// Follows an attempt that is not yet over.
fn watch(
    record: &mut RunRecord,
    inputs: &Inputs<'_>,
    live_jobs: Option<&LiveJobs<'_>>,
) -> Decision {
    let told_to_stop = if inputs.cancel_requested {
        Some(Reason::UserCancelled)
    } else if inputs.orphaned {
        Some(Reason::ControllerLost)
    } else {
        (inputs.dependency == ParentState::Failed).then_some(Reason::DependencyFailed)
    };
    let close = |record: &mut RunRecord, cut_short| {
        record.begin_release(cut_short, inputs.now);
        Decision::Close
    };
    if let Some(reason) = told_to_stop {
        // What has ended by itself keeps its own verdict. Without a controller no gang can report,
        // so then a job's end says nothing.
        let job_ended = record.epoch.main_job().is_some_and(|job| job.end.is_some());
        let ended = record.epoch.report.is_some() || (job_ended && !inputs.orphaned);
        return close(record, (!ended).then(|| RunEnd::because(reason)));
    }
    let Some(live_jobs) = live_jobs.filter(|_| !history_is_needed(record, inputs)) else {
        return Decision::WaitStale;
    };
    let epoch = &record.epoch;
    if epoch.report.is_some() {
        return close(record, None);
    }
    let Some(main) = epoch.main_job() else {
        return match (live_jobs.in_doubt, inputs.dependency) {
            (true, _) => Decision::Wait,
            _ if epoch.asked >= MAX_SUBMISSIONS => {
                let said = epoch.unanswered.as_deref().unwrap_or("no answer");
                let message =
                    format!("{MAX_SUBMISSIONS} submissions made no job ({said}); try `doctor`");
                close(record, Some(RunEnd::saying(Reason::Rejected, message)))
            }
            (false, ParentState::Blocking) => {
                record.stage = Lifecycle::Pending;
                Decision::Wait
            }
            (false, _) => Decision::Submit,
        };
    };
    let is_main = |id: &JobId| *id == main.id;
    let mut candidates =
        live_jobs.live.iter().filter(|(id, _)| epoch.winner.is_none() || is_main(id));
    match candidates.next().map(|(_, state)| state) {
        None if main.end.is_some() || !live_jobs.in_doubt => return close(record, None),
        None => {}
        Some(JobState::Unschedulable(why)) => {
            let message = format!("{why}: {}", Reason::Unschedulable.explanation());
            return close(record, Some(RunEnd::saying(Reason::Unschedulable, message)));
        }
        // A claim outranks a lookup, which is older.
        Some(JobState::Pending(_) | JobState::Blocked(_)) if epoch.winner.is_none() => {
            record.stage = Lifecycle::Pending
        }
        Some(_) => record.stage = Lifecycle::Active,
    }
    let winner = record.epoch.winner.clone();
    cancel(record, inputs, live_jobs, |id| winner.as_ref().is_some_and(|winner| winner != id))
}

/// Sees every job of the attempt to its end, and then says what becomes of the run.
fn release(
    record: &mut RunRecord,
    inputs: &Inputs<'_>,
    live_jobs: &LiveJobs<'_>,
    since: Millis,
) -> Decision {
    let Lifecycle::Releasing { cut_short, .. } = record.stage.clone() else {
        return Decision::Wait;
    };
    if !live_jobs.live.is_empty() {
        let linger = match &record.epoch.report {
            _ if cut_short.is_some() || inputs.cancel_requested || inputs.orphaned => 0,
            Some(AttemptResult::Gang(Outcome::WorkerLost { .. })) if record.has_retries_left() => {
                DEAD_NODE_TIMEOUT
            }
            Some(_) => JOB_EXIT_TIMEOUT,
            None => 0,
        };
        let spared = record.epoch.winner.clone().filter(|_| inputs.now.abs_diff(since) < linger);
        return cancel(record, inputs, live_jobs, |id| spared.as_ref() != Some(id));
    }
    if history_is_needed(record, inputs) && !inputs.cancel_requested {
        return Decision::WaitStale;
    }
    if live_jobs.in_doubt {
        return Decision::Wait;
    }
    let verdict = verdict::judge(&record.epoch, cut_short.as_ref(), inputs.files.unclaimed);
    let retry = verdict.is_some();
    match verdict {
        Some(verdict)
            if !verdict.allows_retry() || !record.has_retries_left() || inputs.orphaned =>
        {
            Decision::End(verdict)
        }
        _ if inputs.cancel_requested => Decision::End(RunEnd::because(Reason::UserCancelled)),
        _ if inputs.dependency == ParentState::Failed => {
            Decision::End(RunEnd::because(Reason::DependencyFailed))
        }
        _ => Decision::Again { retry },
    }
}

fn cancel(
    record: &mut RunRecord,
    inputs: &Inputs<'_>,
    live_jobs: &LiveJobs<'_>,
    doomed: impl Fn(&JobId) -> bool,
) -> Decision {
    if inputs.now.abs_diff(inputs.look.began) > OBSERVATION_LIFETIME {
        return Decision::Wait;
    }
    let jobs: Vec<JobId> =
        live_jobs.live.iter().map(|(id, _)| *id).filter(|id| doomed(id)).cloned().collect();
    jobs.iter().for_each(|id| record.epoch.job(id).cancelled_by_us = true);
    if jobs.is_empty() { Decision::Wait } else { Decision::Cancel(jobs) }
}

#[cfg(test)]
mod tests;
