//! Decides what to do next with a run, given what has been learnt about it.

use gang_run::Outcome;

use super::record::{Lifecycle, RunRecord};
use super::result::{AttemptFiles, AttemptResult, NewAttemptCause, NextAttempt, RunEnd};
use super::run_end;
use super::time::{FILE_LAG, Millis, millis};
use crate::backend::{JobEnd, JobState, Sighting};
use crate::id::JobId;
use crate::status::Reason;

/// How long lookups must keep missing a job before it is believed absent. Real ones have missed a
/// job for 8 s.
const ABSENCE_TIMEOUT: Millis = 20_000;
/// How long a job with a result may take to end by itself, so that its record shows how it ended.
pub(crate) const JOB_EXIT_TIMEOUT: Millis = 15_000;
/// The same after a worker fell silent, when a retry depends on the scheduler noticing that a node
/// is down. That commonly takes it 300 s.
pub(crate) const DEAD_NODE_TIMEOUT: Millis = 360_000;
/// A job is cancelled by its id, which a reset of the scheduler can give to another job. So a
/// process that was stopped for this long after its lookup began must look again.
pub(crate) const OBSERVATION_LIFETIME: Millis = 120_000;
/// How many submissions of one attempt may go unanswered.
const MAX_SUBMISSIONS: u32 = 3;

/// The answer to one lookup of an attempt.
#[derive(Clone, Debug)]
pub(crate) struct Observation {
    pub(crate) sighting: Sighting,
    pub(crate) began: Millis,
    /// Whether the winner had exited before the lookup began. If the lookup then misses the job,
    /// that is not because the scheduler has yet to list it.
    pub(crate) winner_had_exited: bool,
}

impl Observation {
    /// What a lookup would find of an attempt that was never submitted.
    pub(crate) fn empty(now: Millis) -> Self {
        Self { sighting: Sighting::Jobs(Vec::new()), began: now, winner_had_exited: false }
    }

    /// Returns the jobs that were found and have not ended, or `None` if there was no answer.
    pub(crate) fn live_jobs(&self) -> Option<Vec<(&JobId, &JobState)>> {
        let jobs: &[_] = match &self.sighting {
            Sighting::Jobs(jobs) => jobs,
            Sighting::NotQueued(_) => &[],
            Sighting::Unanswered(_) => return None,
        };
        let live = jobs.iter().filter(|(_, state)| !matches!(state, JobState::Ended(_)));
        Some(live.map(|(id, state)| (id, state)).collect())
    }
}

/// Where the runs that this one waits for stand. Of several, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ParentState {
    /// There is none, it has completed, or the scheduler can wait for it on our behalf.
    Clear,
    /// We must wait for it ourselves.
    Blocking,
    Failed,
}

/// What is known of the process that an attached run belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attachment {
    /// The run is detached, and has no such process.
    Detached,
    /// It is this process, and the gang of the current attempt has not ended.
    GangOpen,
    /// It is this process, and it has no gang for the current attempt.
    GangClosed,
    /// It has died.
    Orphaned,
}

#[derive(Debug)]
pub(crate) struct DecisionInputs<'a> {
    pub(crate) now: Millis,
    pub(crate) observation: &'a Observation,
    /// These are read after the lookup, so a job that was seen to end has written all that it will.
    pub(crate) files: AttemptFiles,
    pub(crate) cancel_requested: bool,
    pub(crate) attachment: Attachment,
    pub(crate) parent: ParentState,
}

impl DecisionInputs<'_> {
    fn is_orphaned(&self) -> bool {
        self.attachment == Attachment::Orphaned
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum NextAction {
    Wait,
    /// Wait, because the scheduler has not given an answer that is needed.
    WaitStale,
    Submit,
    /// The release has begun. Take the claim, and then decide again.
    Close,
    /// The job has gone on to the next attempt. Read that one's files, and then decide again.
    Adopted,
    /// Ask the gang to end its ranks, and leave its job alone while they have their grace.
    StopGang,
    Cancel(Vec<JobId>),
    /// Every job has ended, and the run gets a new attempt.
    NewAttempt(NewAttemptCause),
    End(RunEnd),
}

/// The attempt's jobs that may still hold nodes.
struct LiveJobs<'a> {
    /// The jobs that were seen, and have not ended.
    seen: Vec<(&'a JobId, &'a JobState)>,
    /// Some job may exist that was not seen, and it is too soon to believe that it does not.
    in_doubt: bool,
}

/// Brings the record up to date, and says what must be done once it is saved.
pub(crate) fn decide(record: &mut RunRecord, inputs: &DecisionInputs<'_>) -> NextAction {
    let is_new_claim = record.attempt.winner.is_none() && inputs.files.winner.is_some();
    let live = update_jobs(record, inputs);
    if has_started_after_all(record, is_new_claim, live.as_ref()) {
        record.lifecycle = Lifecycle::Active;
    }
    if let (Some(NextAttempt::SameJob(cause)), None) = (inputs.files.next, record.end()) {
        let reason = run_end::reason_of_past_attempt(record, cause, &inputs.files);
        record.begin_attempt(record.attempt.continued(), cause, reason);
        if !record.is_cut_short() {
            record.lifecycle = Lifecycle::Active;
        }
        return NextAction::Adopted;
    }
    match record.lifecycle {
        Lifecycle::Ended { .. } => NextAction::Wait,
        Lifecycle::Releasing { .. } => {
            live.map_or(NextAction::WaitStale, |live| release(record, inputs, &live))
        }
        _ => follow(record, inputs, live.as_ref()),
    }
}

/// Returns `true` if the attempt was given up for want of a job, although one has its claim. Such a
/// job landed late and took the claim before the release could, or lookups had missed it.
fn has_started_after_all(
    record: &RunRecord,
    is_new_claim: bool,
    live: Option<&LiveJobs<'_>>,
) -> bool {
    let attempt = &record.attempt;
    let mut seen = live.into_iter().flat_map(|live| &live.seen);
    let winner_runs = seen.any(|(id, _)| attempt.winner.as_ref() == Some(id))
        && attempt.result.is_none()
        && !attempt.was_requeued;
    record.is_releasing_for_want_of_a_job()
        && !record.attached
        && (winner_runs || (is_new_claim && record.is_cut_short()))
}

fn update_jobs<'a>(record: &mut RunRecord, inputs: &DecisionInputs<'a>) -> Option<LiveJobs<'a>> {
    let (attempt, observation) = (&mut record.attempt, inputs.observation);
    if let Some(winner) = &inputs.files.winner {
        // A new file shows that the job may have been alive since a lookup last missed it.
        let has_news =
            attempt.winner.is_none() || (attempt.result.is_none() && inputs.files.result.is_some());
        attempt.job(winner).missing_since.take_if(|_| has_news);
        attempt.winner = Some(winner.clone());
        attempt.claim_seen.get_or_insert(inputs.now);
    }
    attempt.result = attempt.result.take().or_else(|| inputs.files.result.clone());
    let Some(seen) = observation.live_jobs() else {
        // Lookups are at their least reliable just after an outage, so the waits start again.
        attempt.missing_since = None;
        attempt.jobs.iter_mut().for_each(|job| job.missing_since = None);
        return None;
    };
    if let Sighting::Jobs(jobs) = &observation.sighting {
        for (id, state) in jobs {
            attempt.job(id).end = if let JobState::Ended(end) = state { Some(*end) } else { None };
        }
    }
    let winner_waits =
        seen.iter().any(|(id, state)| attempt.winner.as_ref() == Some(id) && is_waiting(state));
    let is_after_start = inputs.files.interruption.is_some()
        || attempt.claim_seen.is_some_and(|seen| observation.began > seen);
    attempt.was_requeued |= winner_waits && is_after_start;
    let is_blocked = seen.iter().any(|(_, state)| matches!(state, JobState::Blocked(_)));
    start_or_clear(&mut attempt.blocked_since, is_blocked, inputs.now);

    let doubt = |since: &mut Option<Millis>, is_missing: bool| {
        start_or_clear(since, is_missing, inputs.now);
        since.is_some_and(|since| observation.began < since + ABSENCE_TIMEOUT)
    };
    // A winner that has exited needs no second lookup, unless its final state is wanted.
    let has_exited =
        observation.winner_had_exited && inputs.files.exited && !needs_final_state(record);
    let attempt = &mut record.attempt;
    let some_unknown = attempt.submissions as usize > attempt.jobs.len();
    let mut in_doubt = doubt(&mut attempt.missing_since, some_unknown);
    for job in &mut attempt.jobs {
        let accounted_for = job.end.is_some()
            || seen.iter().any(|(id, _)| **id == job.id)
            || (has_exited && attempt.winner.as_ref() == Some(&job.id));
        in_doubt |= doubt(&mut job.missing_since, !accounted_for);
    }
    Some(LiveJobs { seen, in_doubt })
}

fn is_waiting(state: &JobState) -> bool {
    matches!(state, JobState::Pending(_) | JobState::Blocked(_) | JobState::Unschedulable(_))
}

/// Keeps the time since which a condition has held, even if the clock is set back.
fn start_or_clear(since: &mut Option<Millis>, holds: bool, now: Millis) {
    *since = holds.then(|| since.unwrap_or(now).min(now));
}

/// Returns `true` if the run's end depends on a job's final state, which has not been seen.
fn needs_final_state(record: &RunRecord) -> bool {
    !record.is_cut_short()
        && record.attempt.main_job().is_some_and(|job| job.end.is_none())
        && run_end::needs_scheduler(record.attempt.result.as_ref())
}

fn needs_accounting(record: &RunRecord, inputs: &DecisionInputs<'_>) -> bool {
    matches!(inputs.observation.sighting, Sighting::NotQueued(_)) && needs_final_state(record)
}

/// Returns `true` if all that is known of the attempt's end is that its workers got `SIGTERM`.
fn was_signalled(record: &RunRecord, end: &RunEnd) -> bool {
    end.reason == Some(Reason::WorkerLost)
        && matches!(record.attempt.result, Some(AttemptResult::Gang(Outcome::Terminated { .. })))
}

/// Follows an attempt that is not yet over.
fn follow(
    record: &mut RunRecord,
    inputs: &DecisionInputs<'_>,
    live: Option<&LiveJobs<'_>>,
) -> NextAction {
    let reason_to_stop = if inputs.cancel_requested {
        Some(Reason::UserCancelled)
    } else if inputs.is_orphaned() {
        Some(Reason::ControllerLost)
    } else {
        (inputs.parent == ParentState::Failed).then_some(Reason::DependencyFailed)
    };
    let close = |record: &mut RunRecord, cut_short| {
        record.begin_release(cut_short, inputs.now);
        NextAction::Close
    };
    if let Some(reason) = reason_to_stop {
        // An attempt that has ended by itself keeps its own end. Without a controller no gang can
        // report, so then a job's end says nothing.
        let job_ended = record.attempt.main_job().is_some_and(|job| job.end.is_some());
        let ended = record.attempt.result.is_some() || (job_ended && !inputs.is_orphaned());
        return close(record, (!ended).then(|| RunEnd::because(reason)));
    }
    let Some(live) = live.filter(|_| !needs_accounting(record, inputs)) else {
        return NextAction::WaitStale;
    };
    let attempt = &record.attempt;
    if (attempt.result.is_some() || attempt.was_requeued) && !job_may_go_on(record, inputs, live) {
        return close(record, None);
    }
    let Some(main) = attempt.main_job() else {
        return match (live.in_doubt, inputs.parent) {
            (true, _) => NextAction::Wait,
            _ if attempt.submissions >= MAX_SUBMISSIONS => {
                let said = attempt.unanswered.as_deref().unwrap_or("there was no answer");
                let message = format!("{MAX_SUBMISSIONS} submissions made no job ({said})");
                close(record, Some(RunEnd::with_message(Reason::Rejected, message)))
            }
            (false, ParentState::Blocking) => {
                record.lifecycle = Lifecycle::Pending;
                NextAction::Wait
            }
            // The workers would have no gate to dial.
            _ if inputs.attachment == Attachment::GangClosed => NextAction::Wait,
            (false, _) => NextAction::Submit,
        };
    };
    let blocked_for = attempt.blocked_since.map(|since| inputs.now.abs_diff(since));
    let gives_up = blocked_for.zip(record.spec.unschedulable_after.map(millis));
    let gives_up = gives_up.is_some_and(|(blocked_for, timeout)| blocked_for >= timeout);
    let candidate = live.seen.iter().find(|(id, _)| attempt.winner.is_none() || **id == main.id);
    let holds_no_nodes = attempt.winner.is_none() || attempt.was_requeued;
    match candidate.map(|(_, state)| state) {
        None if main.end.is_some() || !live.in_doubt => return close(record, None),
        None => {}
        Some(JobState::Unschedulable(why)) if holds_no_nodes => {
            let message = format!("{why}: {}", Reason::Unschedulable.explanation());
            return close(record, Some(RunEnd::with_message(Reason::Unschedulable, message)));
        }
        Some(JobState::Blocked(why)) if gives_up && holds_no_nodes => {
            let seconds = blocked_for.unwrap_or_default() / 1000;
            let message = format!(
                "{why}: the job could not start for {seconds} s; ask for less, correct the \
                 profile, or raise `unschedulable_after_s` to wait longer"
            );
            return close(record, Some(RunEnd::with_message(Reason::Unschedulable, message)));
        }
        // A claim outranks a lookup, which is older.
        Some(JobState::Pending(_) | JobState::Blocked(_)) if holds_no_nodes => {
            record.lifecycle = Lifecycle::Pending;
        }
        Some(_) => record.lifecycle = Lifecycle::Active,
    }
    let winner = record.attempt.winner.clone();
    cancel(record, inputs, live, |id| winner.as_ref().is_some_and(|winner| winner != id))
}

/// Returns `true` if the attempt has ended, but its job may yet start the next one by itself.
fn job_may_go_on(record: &RunRecord, inputs: &DecisionInputs<'_>, live: &LiveJobs<'_>) -> bool {
    let (attempt, files) = (&record.attempt, &inputs.files);
    if !record.may_continue_in_job()
        || attempt.result == Some(AttemptResult::Gang(Outcome::Completed))
    {
        return false;
    }
    match live.seen.iter().find(|(id, _)| attempt.winner.as_ref() == Some(id)) {
        Some(_) if !attempt.was_requeued => true,
        // The scheduler may be holding it after a failed launch.
        Some(_) if run_end::failed_to_launch(attempt, files) => false,
        // If the job could not record why it was ended, it finds out when it next starts.
        Some(_) => {
            let next =
                record.allowance().next_attempt(attempt.result.as_ref(), files.interruption, files);
            files.interruption.is_none() || next.is_some()
        }
        None => live.in_doubt && !files.exited && run_end::job_end(attempt).is_none(),
    }
}

/// Sees every job of the attempt to its end, and then says what becomes of the run.
fn release(record: &mut RunRecord, inputs: &DecisionInputs<'_>, live: &LiveJobs<'_>) -> NextAction {
    let Lifecycle::Releasing { since, cut_short } = record.lifecycle.clone() else {
        return NextAction::Wait;
    };
    let elapsed = inputs.now.abs_diff(since);
    if !live.seen.is_empty() {
        return end_jobs(record, inputs, live, elapsed);
    }
    if needs_accounting(record, inputs) && !inputs.cancel_requested {
        return NextAction::WaitStale;
    }
    let awaits_files = cut_short.is_none()
        && !record.attached
        && elapsed < FILE_LAG
        && run_end::may_lack_files(record, &inputs.files);
    if live.in_doubt || awaits_files || inputs.attachment == Attachment::GangOpen {
        return NextAction::Wait;
    }
    let cause = match run_end::of_attempt(record, cut_short.as_ref(), &inputs.files) {
        None => NewAttemptCause::TooEarly,
        // Another process cancelled the job, and its signal came before its request was seen.
        Some(end) if inputs.cancel_requested && was_signalled(record, &end) => {
            return NextAction::End(RunEnd::because(Reason::UserCancelled));
        }
        Some(end) if inputs.is_orphaned() || cut_short.is_some() => return NextAction::End(end),
        Some(end) => match (next_cause(record, &inputs.files), run_end::job_end(&record.attempt)) {
            (None, _) => return NextAction::End(end),
            // Somebody cancelled the job while it waited for its next attempt.
            (
                _,
                Some(JobEnd::Because(reason @ (Reason::UserCancelled | Reason::AdminCancelled))),
            ) => {
                return NextAction::End(RunEnd::because(reason));
            }
            // The same, most likely, and the scheduler has since forgotten the job.
            (_, None) if inputs.files.interruption.is_some() && !record.attached => {
                // Accounting may yet show that its next start failed, which is no reason to end.
                let is_outage = matches!(inputs.observation.sighting, Sighting::NotQueued(_));
                if is_outage && !inputs.cancel_requested {
                    return NextAction::WaitStale;
                }
                return NextAction::End(end);
            }
            (Some(cause), _) => cause,
        },
    };
    if inputs.cancel_requested {
        NextAction::End(RunEnd::because(Reason::UserCancelled))
    } else if inputs.parent == ParentState::Failed {
        NextAction::End(RunEnd::because(Reason::DependencyFailed))
    } else {
        NextAction::NewAttempt(cause)
    }
}

fn next_cause(record: &RunRecord, files: &AttemptFiles) -> Option<NewAttemptCause> {
    let allowance = record.allowance();
    let was_killed_at_once = allowance.is_sweep_job
        && files.unclaimed
        && matches!(run_end::job_end(&record.attempt), Some(JobEnd::Exited | JobEnd::Killed));
    if allowance.relaunches > 0
        && (was_killed_at_once || run_end::failed_to_launch(&record.attempt, files))
    {
        return Some(NewAttemptCause::Relaunch);
    }
    let interruption = run_end::interruption(record, files);
    allowance.next_attempt(record.attempt.result.as_ref(), interruption, files)
}

/// Cancels the jobs that are left. The winner may first have some time to end by itself.
fn end_jobs(
    record: &mut RunRecord,
    inputs: &DecisionInputs<'_>,
    live: &LiveJobs<'_>,
    elapsed: Millis,
) -> NextAction {
    let winner = record.attempt.winner.clone();
    let winner_runs = live
        .seen
        .iter()
        .any(|(id, state)| Some(*id) == winner.as_ref() && **state == JobState::Running);
    // The scheduler would kill the ranks after its own grace, and not after the run's.
    let needs_stop = record.is_cut_short() && winner_runs && !inputs.files.exited;
    let timeout = match (&record.attempt.result, record.spec.gang.stop_grace) {
        _ if inputs.is_orphaned() || (record.attempt.was_requeued && !winner_runs) => 0,
        (None, Some(grace)) if needs_stop => millis(grace).saturating_add(JOB_EXIT_TIMEOUT),
        _ if record.is_cut_short() || inputs.cancel_requested => 0,
        (Some(AttemptResult::Gang(Outcome::WorkerLost { .. })), _)
            if record.allowance().retries > 0 =>
        {
            DEAD_NODE_TIMEOUT
        }
        (Some(_), _) => JOB_EXIT_TIMEOUT,
        (None, _) => 0,
    };
    let spared = winner.filter(|_| elapsed < timeout);
    match cancel(record, inputs, live, |id| spared.as_ref() != Some(id)) {
        NextAction::Wait if needs_stop && spared.is_some() => NextAction::StopGang,
        decision => decision,
    }
}

fn cancel(
    record: &mut RunRecord,
    inputs: &DecisionInputs<'_>,
    live: &LiveJobs<'_>,
    is_unwanted: impl Fn(&JobId) -> bool,
) -> NextAction {
    if inputs.now.abs_diff(inputs.observation.began) > OBSERVATION_LIFETIME {
        return NextAction::Wait;
    }
    let jobs: Vec<JobId> =
        live.seen.iter().map(|(id, _)| *id).filter(|id| is_unwanted(id)).cloned().collect();
    // The end of a run that we cut short is already fixed, so this would only cost a write.
    if !record.is_cut_short() {
        jobs.iter().for_each(|id| record.attempt.job(id).cancelled_by_us = true);
    }
    if jobs.is_empty() { NextAction::Wait } else { NextAction::Cancel(jobs) }
}

#[cfg(test)]
mod tests;
