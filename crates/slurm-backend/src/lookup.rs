//! Asks the broker for many attempts' jobs at once, and converts its answers.

use run_supervisor::{Attempt, BackendError, JobState, Sighting};
use slurm_broker::{Broker, Cancel, PendingFind, Status, Wanted};

use crate::address::{JobAddress, job_id};
use crate::error::failed;
use crate::launch_failure::LaunchCheck;
use crate::state::state_of;

/// Returns one answer for each attempt, in order. `locate` gives the address of an attempt's jobs.
pub(crate) fn observe<'a>(
    broker: &Broker,
    attempts: &[Attempt<'a>],
    locate: impl Fn(&Attempt<'a>) -> Result<JobAddress<'a>, BackendError>,
    begun: Option<PendingFind<'_>>,
    cancel: &Cancel,
) -> Vec<Sighting> {
    let question = |attempt| {
        let address = locate(attempt)?;
        Ok((wanted(attempt, &address)?, address.has_several_partitions))
    };
    let questions: Vec<Result<_, BackendError>> = attempts.iter().map(question).collect();
    let valid = questions.iter().flatten().map(|(wanted, _)| wanted);
    let statuses = match begun {
        Some(lookup) => lookup.finish(valid),
        None => broker.find(valid, cancel),
    };
    let mut statuses = statuses.into_iter();
    let mut launches = LaunchCheck::new(broker, cancel);
    let answer = |(question, attempt): (Result<_, _>, &Attempt<'_>)| {
        let Ok((_, has_several_partitions)) = question else {
            return question.err().map(Sighting::Unanswered);
        };
        let state =
            |job: &_| launches.refine(state_of(job, has_several_partitions), job, &attempt.log);
        Some(sighting(&statuses.next()?, state).unwrap_or_else(Sighting::Unanswered))
    };
    questions.into_iter().zip(attempts).map_while(answer).collect()
}

/// A site's plugin may rewrite the name and the comment, so the working directory has the token too.
fn wanted(attempt: &Attempt<'_>, address: &JobAddress<'_>) -> Result<Wanted, BackendError> {
    Ok(Wanted::new(address.job_name(attempt)?, attempt.since)
        .cluster(address.cluster.clone())
        .known(address.job_refs(&attempt.jobs)?)
        .comment(attempt.token)
        .directory_name(attempt.token))
}

fn sighting(
    status: &Status,
    mut state_of: impl FnMut(&slurm_broker::Job) -> JobState,
) -> Result<Sighting, BackendError> {
    let found = match status {
        Status::Present(found) => found,
        Status::Absent => return Ok(Sighting::Jobs(Vec::new())),
        Status::NotInQueue(error) => return Ok(Sighting::NotQueued(failed(error))),
        Status::Unknown(error) => return Err(failed(error)),
    };
    let states = found.jobs().iter().map(|job| (job, state_of(job)));
    // Accounting lags: a job that it shows as live, and the queue does not have, holds nothing.
    let settled =
        states.filter(|(job, state)| job.is_in_queue() || matches!(state, JobState::Ended(_)));
    let jobs: Vec<_> = settled
        .map(|(job, state)| Ok((job_id(job.id())?, state)))
        .collect::<Result<_, BackendError>>()?;
    let all_ended = jobs.iter().all(|(_, state)| matches!(state, JobState::Ended(_)));
    if let Some(error) = found.accounting_error().filter(|_| all_ended) {
        // The job that matters may be the one that only accounting remembers.
        return Ok(Sighting::NotQueued(failed(error)));
    }
    if jobs.is_empty() {
        let message = "the job is not in the queue, and accounting has not recorded its end; \
            ask again later, or cancel the run";
        return Ok(Sighting::NotQueued(BackendError::new("accounting_behind", message)));
    }
    Ok(Sighting::Jobs(jobs))
}
