//! The simulated scheduler's answers, with the faults that real ones have.

use std::collections::{BTreeMap, BTreeSet};

use super::jobs::{JobStage, Scheduler, SimulatedJob};
use super::world::State;
use crate::backend::{Attempt, BackendError, JobRequest, JobState, Sighting, Submission};
use crate::id::JobId;
use crate::model::decide::OBSERVATION_LIFETIME;
use crate::model::paths::AttemptFolder;
use crate::model::time::Millis;

/// The longest that a lookup misses a job, unless the job lands late.
const LAG: Millis = 10_000;
/// How long the queue remembers a job that has ended.
const MEMORY: Millis = 30_000;

fn no_answer() -> BackendError {
    BackendError::new("no_answer", "no answer")
}

/// `recorded` is when the submitter wrote down that it would submit.
pub(super) fn submit(state: &mut State, request: &JobRequest<'_>, recorded: Millis) -> Submission {
    if state.now < state.scheduler.down_until {
        return Submission::Unavailable(no_answer());
    }
    if state.fault(10, "lost request") {
        return Submission::Unknown(no_answer());
    }
    let token = request.attempt.token;
    let jobs = &state.scheduler.jobs;
    let is_free = |id: &&JobId| {
        jobs.iter().filter(|job| job.id == **id).all(|job| {
            job.has_ended()
                && job.due + OBSERVATION_LIFETIME + LAG < state.now
                && job.token != token
        })
    };
    let reused = jobs
        .iter()
        .map(|job| &job.id)
        .find(is_free)
        .cloned()
        .filter(|_| state.fault(2, "reused id"));
    let id = reused.unwrap_or_else(|| state.scheduler.jobs.len().to_string().parse().unwrap());
    let lost = state.fault(3, "lost reply");
    let late = lost && state.fault(2, "late landing");
    let folder = &request.attempt.folder;
    let job = SimulatedJob {
        id: id.clone(),
        token: token.to_owned(),
        run: folder.parent().unwrap().file_stem().unwrap().to_str().unwrap().parse().unwrap(),
        folder: AttemptFolder(folder.clone()),
        manifest: None,
        // Like Slurm, it ignores a dependency on a job that it has forgotten.
        after: request
            .after
            .iter()
            .chain(&request.also_after)
            .flat_map(|after| after.jobs.clone())
            .collect(),
        life: JobStage::Landing,
        due: state.now + state.rng.u64(..if late { 200_000 } else { LAG }),
        // Another host does not wait for a submitter that stood still.
        late: late || state.now > recorded + LAG,
        hopeless: state.fault(30, "unschedulable"),
        killed: false,
    };
    state.scheduler.jobs.push(job);
    if lost { Submission::Unknown(no_answer()) } else { Submission::Created(id) }
}

/// Lists the whole queue, and returns what that shows of any token.
pub(super) fn list_queue(state: &mut State) -> impl Fn(&str) -> Sighting + use<> {
    state.note("early lookup");
    let tokens = BTreeSet::from_iter(state.scheduler.jobs.iter().map(|job| job.token.clone()));
    let seen = BTreeMap::from_iter(tokens.into_iter().map(|it| (it.clone(), observe(state, &it))));
    let unseen = observe(state, "");
    move |token| seen.get(token).unwrap_or(&unseen).clone()
}

pub(super) fn observe(state: &mut State, token: &str) -> Sighting {
    let Scheduler { jobs, down_until, accounting_down_until, forgets } = &state.scheduler;
    if state.now < *down_until {
        return Sighting::Unanswered(no_answer());
    }
    let (mut seen, mut notes, mut unsure) = (Vec::new(), Vec::new(), false);
    let accounting_is_down = state.now < *accounting_down_until;
    for job in jobs.iter().filter(|job| job.token == token) {
        let age = state.now.saturating_sub(job.due);
        match job.life {
            JobStage::Landing => notes.push("lagging lookup"),
            JobStage::Ended(_) if age < 2000 && state.rng.bool() => notes.push("lagging lookup"),
            JobStage::Ended(_) if age > MEMORY && *forgets => notes.push("forgotten"),
            JobStage::Ended(_) if age > MEMORY && accounting_is_down => unsure = true,
            JobStage::Ended(end) => seen.push((job.id.clone(), JobState::Ended(end))),
            JobStage::Pending if job.hopeless => {
                let states = [JobState::Unschedulable, JobState::Blocked];
                seen.push((job.id.clone(), states[job.due as usize % 2]("never".into())));
            }
            JobStage::Pending => seen.push((job.id.clone(), JobState::Pending(None))),
            JobStage::Running | JobStage::Completing(_) => {
                seen.push((job.id.clone(), JobState::Running))
            }
        }
    }
    notes.into_iter().for_each(|name| state.note(name));
    let none_live = seen.iter().all(|(_, state)| matches!(state, JobState::Ended(_)));
    if accounting_is_down && none_live && (unsure || seen.is_empty()) {
        Sighting::NotQueued(no_answer())
    } else {
        Sighting::Jobs(seen)
    }
}

pub(super) fn cancel(
    state: &mut State,
    attempt: &Attempt<'_>,
    ids: &[JobId],
) -> Result<(), BackendError> {
    if state.now < state.scheduler.down_until || state.fault(6, "lost cancel") {
        return Err(no_answer());
    }
    let (now, mut only_ours, mut only_unwanted) = (state.now, true, true);
    for job in
        state.scheduler.jobs.iter_mut().filter(|job| ids.contains(&job.id) && !job.has_ended())
    {
        only_ours &= job.token == attempt.token;
        only_unwanted &=
            job.life != JobStage::Running || state.ledger.of(&job.run).may_be_stopped();
        if matches!(job.life, JobStage::Pending | JobStage::Running) {
            (job.killed, job.due) = (true, now);
        }
    }
    state.require(only_ours, "no other run's job is cancelled");
    state.require(only_unwanted, "no command, on either host, ends a healthy run");
    Ok(())
}
