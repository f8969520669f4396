//! What to do next with a run, given what has been learnt. It does no I/O, and is told the time.

use gang_run::Outcome;

use crate::folder::{Report, Traces};
use crate::record::{Record, Stage};
use crate::system::Millis;
use crate::verdict::{self, Verdict};
use crate::{JobId, JobState, Reason, Sighting};

/// How long lookups must keep missing a job before it is believed absent. Real ones have missed a
/// job for 8 s.
pub(crate) const SETTLE: Millis = 20_000;
/// How long a job with a result may take to end by itself, so that its record shows how it ended.
const LINGER: Millis = 15_000;
/// The same after a worker fell silent, when a retry depends on the scheduler's noticing that a
/// node is down, which commonly takes it 300 s.
pub(crate) const LINGER_FOR_DEAD_NODE: Millis = 360_000;
/// A job is cancelled by its id, which a reset of the scheduler can give to another. So a process
/// that was stopped for this long after its lookup began must look again.
pub(crate) const LOOK_LIFETIME: Millis = 120_000;
/// How many submissions of one attempt may go unanswered.
const MAX_ASKS: u32 = 3;

/// One lookup of an attempt.
#[derive(Clone, Debug)]
pub(crate) struct Look {
    pub(crate) sighting: Sighting,
    pub(crate) began: Millis,
    /// Whether the winner had signed off before it began, and so could not be missed for landing.
    pub(crate) winner_had_left: bool,
}

/// Where the run that this one waits for stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dependency {
    /// There is none, it has completed, or the scheduler can wait for it on our behalf.
    Clear,
    /// We must wait for it ourselves.
    Blocking,
    Failed,
}

#[derive(Debug)]
pub(crate) struct Facts<'a> {
    pub(crate) now: Millis,
    pub(crate) look: &'a Look,
    /// Read after the look, so a job that was seen to end has left all that it will.
    pub(crate) traces: Traces,
    pub(crate) cancel_requested: bool,
    /// The run is attached, and its controller is dead.
    pub(crate) orphaned: bool,
    pub(crate) dependency: Dependency,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Action {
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
    End(Verdict),
}

/// Which of the attempt's jobs may still hold nodes.
struct Census<'a> {
    /// The jobs that were seen, and have not ended.
    live: Vec<(&'a JobId, &'a JobState)>,
    /// Some job may exist that was not seen, and it is too soon to believe that it does not.
    in_doubt: bool,
}

/// Brings the record up to date, and says what must be done once it is saved.
pub(crate) fn decide(record: &mut Record, facts: &Facts<'_>) -> Action {
    let census = take_census(record, facts);
    match record.stage {
        Stage::Ended { .. } => Action::Wait,
        Stage::Releasing { since, .. } => match census {
            Some(census) => release(record, facts, &census, since),
            None => Action::WaitStale,
        },
        _ => watch(record, facts, census.as_ref()),
    }
}

fn take_census<'a>(record: &mut Record, facts: &Facts<'a>) -> Option<Census<'a>> {
    let epoch = &mut record.epoch;
    if let Some(winner) = &facts.traces.winner {
        epoch.job(winner);
        epoch.winner = Some(winner.clone());
    }
    epoch.report = epoch.report.take().or_else(|| facts.traces.report.clone());
    let seen: &[_] = match &facts.look.sighting {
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
        *since = missing.then(|| since.unwrap_or(facts.now).min(facts.now));
        since.is_some_and(|since| facts.look.began < since + SETTLE)
    };
    // A winner that has signed off needs no second look, unless its final state is wanted.
    let signed_off = facts.look.winner_had_left && !awaits_word(record);
    let epoch = &mut record.epoch;
    let mut in_doubt = doubt(&mut epoch.missing_since, epoch.asked as usize > epoch.jobs.len());
    for job in &mut epoch.jobs {
        let accounted_for = job.end.is_some()
            || live.iter().any(|(id, _)| **id == job.id)
            || (signed_off && epoch.winner.as_ref() == Some(&job.id));
        in_doubt |= doubt(&mut job.missing_since, !accounted_for);
    }
    Some(Census { live, in_doubt })
}

/// Whether the verdict depends on a job's final state, which has not been seen.
fn awaits_word(record: &Record) -> bool {
    !matches!(record.stage, Stage::Releasing { cut_short: Some(_), .. })
        && record.epoch.main_job().is_some_and(|job| job.end.is_none())
        && verdict::needs_scheduler(record.epoch.report.as_ref())
}

fn history_is_needed(record: &Record, facts: &Facts<'_>) -> bool {
    matches!(facts.look.sighting, Sighting::NotQueued(_)) && awaits_word(record)
}

/// Follows an attempt that is not yet over.
fn watch(record: &mut Record, facts: &Facts<'_>, census: Option<&Census<'_>>) -> Action {
    let told_to_stop = if facts.cancel_requested {
        Some(Reason::UserCancelled)
    } else if facts.orphaned {
        Some(Reason::ControllerLost)
    } else {
        (facts.dependency == Dependency::Failed).then_some(Reason::DependencyFailed)
    };
    let close = |record: &mut Record, cut_short| {
        record.begin_release(cut_short, facts.now);
        Action::Close
    };
    if let Some(reason) = told_to_stop {
        // What has ended by itself keeps its own verdict. Without a controller no gang can report,
        // so then a job's end says nothing.
        let job_ended = record.epoch.main_job().is_some_and(|job| job.end.is_some());
        let ended = record.epoch.report.is_some() || (job_ended && !facts.orphaned);
        return close(record, (!ended).then(|| Verdict::because(reason)));
    }
    let Some(census) = census.filter(|_| !history_is_needed(record, facts)) else {
        return Action::WaitStale;
    };
    let epoch = &record.epoch;
    if epoch.report.is_some() {
        return close(record, None);
    }
    let Some(main) = epoch.main_job() else {
        return match (census.in_doubt, facts.dependency) {
            (true, _) => Action::Wait,
            _ if epoch.asked >= MAX_ASKS => {
                let said = epoch.unanswered.as_deref().unwrap_or("no answer");
                let message = format!("{MAX_ASKS} submissions made no job ({said}); try `doctor`");
                close(record, Some(Verdict::saying(Reason::Rejected, message)))
            }
            (false, Dependency::Blocking) => {
                record.stage = Stage::Pending;
                Action::Wait
            }
            (false, _) => Action::Submit,
        };
    };
    let is_main = |id: &JobId| *id == main.id;
    let mut candidates = census.live.iter().filter(|(id, _)| epoch.winner.is_none() || is_main(id));
    match candidates.next().map(|(_, state)| state) {
        None if main.end.is_some() || !census.in_doubt => return close(record, None),
        None => {}
        Some(JobState::Unschedulable(why)) => {
            let message = format!("{why}: {}", Reason::Unschedulable.explanation());
            return close(record, Some(Verdict::saying(Reason::Unschedulable, message)));
        }
        // A claim outranks a lookup, which is older.
        Some(JobState::Pending(_) | JobState::Blocked(_)) if epoch.winner.is_none() => {
            record.stage = Stage::Pending
        }
        Some(_) => record.stage = Stage::Active,
    }
    let winner = record.epoch.winner.clone();
    cancel(record, facts, census, |id| winner.as_ref().is_some_and(|winner| winner != id))
}

/// Sees every job of the attempt to its end, and then says what becomes of the run.
fn release(record: &mut Record, facts: &Facts<'_>, census: &Census<'_>, since: Millis) -> Action {
    let Stage::Releasing { cut_short, .. } = record.stage.clone() else { return Action::Wait };
    if !census.live.is_empty() {
        let linger = match &record.epoch.report {
            _ if cut_short.is_some() || facts.cancel_requested || facts.orphaned => 0,
            Some(Report::Gang(Outcome::WorkerLost { .. })) if record.has_retries_left() => {
                LINGER_FOR_DEAD_NODE
            }
            Some(_) => LINGER,
            None => 0,
        };
        let spared = record.epoch.winner.clone().filter(|_| facts.now.abs_diff(since) < linger);
        return cancel(record, facts, census, |id| spared.as_ref() != Some(id));
    }
    if history_is_needed(record, facts) && !facts.cancel_requested {
        return Action::WaitStale;
    }
    if census.in_doubt {
        return Action::Wait;
    }
    let verdict = verdict::judge(&record.epoch, cut_short.as_ref(), facts.traces.unclaimed);
    let retry = verdict.is_some();
    match verdict {
        Some(verdict)
            if !verdict.allows_retry() || !record.has_retries_left() || facts.orphaned =>
        {
            Action::End(verdict)
        }
        _ if facts.cancel_requested => Action::End(Verdict::because(Reason::UserCancelled)),
        _ if facts.dependency == Dependency::Failed => {
            Action::End(Verdict::because(Reason::DependencyFailed))
        }
        _ => Action::Again { retry },
    }
}

fn cancel(
    record: &mut Record,
    facts: &Facts<'_>,
    census: &Census<'_>,
    doomed: impl Fn(&JobId) -> bool,
) -> Action {
    if facts.now.abs_diff(facts.look.began) > LOOK_LIFETIME {
        return Action::Wait;
    }
    let jobs: Vec<JobId> =
        census.live.iter().map(|(id, _)| *id).filter(|id| doomed(id)).cloned().collect();
    jobs.iter().for_each(|id| record.epoch.job(id).cancelled_by_us = true);
    if jobs.is_empty() { Action::Wait } else { Action::Cancel(jobs) }
}

#[cfg(test)]
mod tests;
