//! A scheduler with the faults that real ones have. Its jobs use the real claim and result files.

use std::sync::Arc;

use gang_run::Outcome;

use super::process::Process;
use super::{State, World};
use crate::model::decide::OBSERVATION_LIFETIME;
use crate::store::system::{Millis, System};
use crate::store::work_folder::{AttemptFolder, AttemptResult};
use crate::{
    Attempt, BackendError, JobEnd, JobId, JobRequest, JobState, Reason, RunId, Sighting, Submission,
};

/// The longest that a lookup misses a job, unless the job lands late.
const LAG: Millis = 10_000;
/// How long the queue remembers a job that has ended.
const MEMORY: Millis = 30_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Life {
    Landing,
    Pending,
    Running,
    Completing(JobEnd),
    Ended(JobEnd),
}

#[derive(Debug)]
pub(super) struct Job {
    id: JobId,
    token: String,
    pub(super) run: RunId,
    folder: AttemptFolder,
    after: Vec<JobId>,
    life: Life,
    /// When its life next changes, or when it ended.
    due: Millis,
    /// It lands after any lookup could be expected to wait for it, so only the claim can stop it.
    late: bool,
    hopeless: bool,
    killed: bool,
}

impl Job {
    fn has_ended(&self) -> bool {
        matches!(self.life, Life::Ended(_))
    }

    /// Whether it holds nodes, or a place in the queue that a lookup should have found.
    pub(super) fn is_held(&self) -> bool {
        self.life == Life::Running || !(self.has_ended() || self.late)
    }
}

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    pub(super) jobs: Vec<Job>,
    pub(super) down_until: Millis,
    pub(super) accounting_down_until: Millis,
    pub(super) forgets: bool,
}

impl Scheduler {
    pub(super) fn is_idle(&self) -> bool {
        self.jobs.iter().all(|job| job.has_ended() || job.late && job.hopeless)
    }
}

fn no_answer() -> BackendError {
    BackendError::new("no_answer", "no answer")
}

pub(super) fn submit(state: &mut State, request: &JobRequest<'_>) -> Submission {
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
    let job = Job {
        id: id.clone(),
        token: token.to_owned(),
        run: folder.parent().unwrap().file_name().unwrap().to_str().unwrap().parse().unwrap(),
        folder: AttemptFolder(folder.clone()),
        // Like Slurm, it ignores a dependency on a job that it has forgotten.
        after: request.after.iter().flat_map(|after| after.jobs.clone()).collect(),
        life: Life::Landing,
        due: state.now + state.rng.u64(..if late { 200_000 } else { LAG }),
        late,
        hopeless: state.fault(30, "unschedulable"),
        killed: false,
    };
    state.scheduler.jobs.push(job);
    if lost { Submission::Unknown(no_answer()) } else { Submission::Created(id) }
}

pub(super) fn observe(state: &mut State, attempt: &Attempt<'_>) -> Sighting {
    let Scheduler { jobs, down_until, accounting_down_until, forgets } = &state.scheduler;
    if state.now < *down_until {
        return Sighting::Unanswered(no_answer());
    }
    let (mut seen, mut notes, mut unsure) = (Vec::new(), Vec::new(), false);
    let accounting_is_down = state.now < *accounting_down_until;
    for job in jobs.iter().filter(|job| job.token == attempt.token) {
        let age = state.now.saturating_sub(job.due);
        match job.life {
            Life::Landing => notes.push("lagging lookup"),
            Life::Ended(_) if age < 2000 && state.rng.bool() => notes.push("lagging lookup"),
            Life::Ended(_) if age > MEMORY && *forgets => notes.push("forgotten"),
            Life::Ended(_) if age > MEMORY && accounting_is_down => unsure = true,
            Life::Ended(end) => seen.push((job.id.clone(), JobState::Ended(end))),
            Life::Pending if job.hopeless => {
                seen.push((job.id.clone(), JobState::Unschedulable("never".into())))
            }
            Life::Pending => seen.push((job.id.clone(), JobState::Pending(None))),
            Life::Running | Life::Completing(_) => seen.push((job.id.clone(), JobState::Running)),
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
    let (now, mut only_ours) = (state.now, true);
    for job in
        state.scheduler.jobs.iter_mut().filter(|job| ids.contains(&job.id) && !job.has_ended())
    {
        only_ours &= job.token == attempt.token;
        if matches!(job.life, Life::Pending | Life::Running) {
            (job.killed, job.due) = (true, now);
        }
    }
    state.require(only_ours, "no other run's job is cancelled");
    Ok(())
}

/// Lets time pass, and the jobs live through it.
pub(super) fn pass(world: &Arc<World>, duration: Millis) {
    let until = world.state().now + duration;
    loop {
        let mut state = world.state();
        let jobs = &state.scheduler.jobs;
        let is_blocked = |job: &Job| {
            job.hopeless
                || jobs.iter().any(|other| {
                    job.after.contains(&other.id)
                        && other.run != job.run
                        && !other.has_ended()
                        && other.life != Life::Landing
                        && other.after.is_empty()
                })
        };
        let can_move = |job: &Job| {
            !job.has_ended()
                && job.due <= until
                && (job.life != Life::Pending || job.killed || !is_blocked(job))
        };
        let Some(index) =
            (0..jobs.len()).filter(|&i| can_move(&jobs[i])).min_by_key(|&i| jobs[i].due)
        else {
            state.now = until;
            return;
        };
        state.now = state.now.max(state.scheduler.jobs[index].due);
        drop(state);
        let (life, longest) = live(world, index);
        let mut state = world.state();
        let due = state.now + state.rng.u64(..=longest);
        let job = &mut state.scheduler.jobs[index];
        (job.life, job.due) = (life, due);
    }
}

/// Gives the job's next stage of life, and the longest that it lasts.
fn live(world: &Arc<World>, index: usize) -> (Life, Millis) {
    let node = Process::new(world, u32::MAX);
    let (life, killed, id, folder) = {
        let job = &world.state().scheduler.jobs[index];
        (job.life, job.killed, job.id.clone(), job.folder.clone())
    };
    match life {
        Life::Landing => (Life::Pending, 40_000),
        Life::Pending if killed => (Life::Ended(JobEnd::Because(Reason::UserCancelled)), 0),
        Life::Pending => start(world, &*node, &id, &folder),
        Life::Running => finish(world, &*node, killed, &folder),
        Life::Completing(end) | Life::Ended(end) => (Life::Ended(end), 0),
    }
}

fn start(world: &World, node: &dyn System, id: &JobId, folder: &AttemptFolder) -> (Life, Millis) {
    let exits = (Life::Completing(JobEnd::Exited), 2000);
    let Some(manifest) =
        folder.read_manifest(node).ok().filter(|_| folder.claim(node, id).unwrap())
    else {
        world.state().note("loser");
        return exits;
    };
    if !manifest.is_due(node).unwrap() {
        world.state().note("too early");
        folder.write_result(node, &AttemptResult::TooEarly).unwrap();
    } else if manifest.detached || world.state().ledger.has_controller(&manifest.run) {
        super::users::command_starts(&mut world.state(), &manifest.run, manifest.epoch);
        return (Life::Running, 90_000);
    }
    folder.mark_exited(node).unwrap();
    exits
}

fn finish(
    world: &World,
    node: &dyn System,
    killed: bool,
    folder: &AttemptFolder,
) -> (Life, Millis) {
    let manifest = folder.read_manifest(node).unwrap();
    let mut state = world.state();
    let failed = |exit_code, signal| Some(super::rank_failed(exit_code, signal));
    let ends = |reason| Life::Completing(JobEnd::Because(reason));
    let (outcome, life) = if killed || state.fault(20, "cancelled from outside") {
        (failed(143, Some(15)), ends(Reason::UserCancelled))
    } else if state.fault(5, "preemption") {
        (failed(143, Some(15)), ends(Reason::Preempted))
    } else if state.fault(10, "node failure") {
        (None, ends(Reason::NodeFailed))
    } else if state.fault(10, "requeue") {
        (None, Life::Pending)
    } else if state.one_in(3) {
        (failed(7, None), Life::Completing(JobEnd::Exited))
    } else {
        (Some(Outcome::Completed), Life::Completing(JobEnd::Succeeded))
    };
    let hosted = manifest.detached || state.ledger.has_controller(&manifest.run);
    let own_exit = match life {
        Life::Completing(JobEnd::Exited) => Some(7),
        Life::Completing(JobEnd::Succeeded) => Some(0),
        _ => None,
    };
    state.ledger.command_ends(&manifest.run, own_exit.filter(|_| hosted), killed);
    drop(state);
    if let Some(outcome) = outcome {
        if hosted {
            folder.write_result(node, &AttemptResult::Gang(outcome)).unwrap();
        }
        // Without the claim, another job may have left first.
        let _ = folder.mark_exited(node);
    }
    (if own_exit.is_some() && !hosted { Life::Completing(JobEnd::Exited) } else { life }, 3000)
}
