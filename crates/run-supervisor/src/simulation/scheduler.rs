//! The lives of the simulated jobs, which use the real claim and result files.

use std::sync::Arc;

use gang_run::Outcome;

use super::jobs::{JobStage, SimulatedJob};
use super::process::Process;
use super::promises::command_starts;
use super::world::{State, World};
use crate::backend::JobEnd;
use crate::model::manifest::JobManifest;
use crate::model::record::tests::rank_failed;
use crate::model::result::{AttemptResult, Interruption};
use crate::model::time::Millis;
use crate::status::Reason;
use crate::store::job_attempts::ClaimedAttempt;
use crate::store::system::System;

/// The host that jobs run on. The login hosts are 0 and 1.
const NODE: u8 = 2;

/// Lets time pass, and the jobs live through it.
pub(super) fn pass(world: &Arc<World>, duration: Millis) {
    let until = world.state().now + duration;
    loop {
        let mut state = world.state();
        let jobs = &state.scheduler.jobs;
        let is_blocked = |job: &SimulatedJob| {
            job.hopeless
                || jobs.iter().any(|other| {
                    job.after.contains(&other.id)
                        && other.run != job.run
                        && !other.has_ended()
                        && other.life != JobStage::Landing
                        && other.after.is_empty()
                })
        };
        let can_move = |job: &SimulatedJob| {
            !job.has_ended()
                && job.due <= until
                && (job.life != JobStage::Pending || job.killed || !is_blocked(job))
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

/// Returns the job's next stage of life, and the longest that it lasts.
fn live(world: &Arc<World>, index: usize) -> (JobStage, Millis) {
    let node = Process::new(world, NODE, u32::MAX);
    let (life, killed) = {
        let job = &world.state().scheduler.jobs[index];
        (job.life, job.killed)
    };
    match life {
        JobStage::Landing => (JobStage::Pending, 40_000),
        JobStage::Pending if killed => (JobStage::Ended(JobEnd::Because(Reason::UserCancelled)), 0),
        JobStage::Pending if world.state().fault(12, "failed launch") => {
            (JobStage::Ended(JobEnd::LaunchFailed), 0)
        }
        JobStage::Pending => start(world, &*node, index),
        JobStage::Running => finish(world, &*node, index),
        JobStage::Completing(end) | JobStage::Ended(end) => (JobStage::Ended(end), 0),
    }
}

fn start(world: &World, node: &dyn System, index: usize) -> (JobStage, Millis) {
    let exits = (JobStage::Completing(JobEnd::Exited), 2000);
    let (id, folder) = {
        let job = &world.state().scheduler.jobs[index];
        (job.id.clone(), job.folder.clone())
    };
    let claim = |first: JobManifest| first.claim_attempt(node, &id, &|_| Interruption::NodeFailed);
    let manifest = match folder.read_manifest(node).map(|first| claim(first).unwrap()) {
        Ok(ClaimedAttempt::Run(manifest)) => manifest,
        Ok(ClaimedAttempt::Finished(manifest)) => {
            manifest.attempt_folder().mark_exited(node).unwrap();
            return exits;
        }
        Ok(ClaimedAttempt::Lost) | Err(_) => {
            world.state().note("loser");
            return exits;
        }
    };
    if manifest.attempt_folder() != folder {
        world.state().note("same job");
    }
    if !manifest.may_start(node).unwrap() {
        world.state().note("too early");
        manifest.attempt_folder().write_result(node, &AttemptResult::TooEarly).unwrap();
    } else if manifest.detached || world.state().ledger.of(&manifest.run).has_controller() {
        let mut state = world.state();
        command_starts(&mut state, &manifest.run, manifest.epoch);
        state.scheduler.jobs[index].manifest = Some(manifest);
        return (JobStage::Running, 90_000);
    }
    manifest.attempt_folder().mark_exited(node).unwrap();
    exits
}

/// How a running attempt ends, before its job has had a chance to requeue itself.
struct AttemptEnd {
    /// `None` if the job is killed before it can write anything.
    outcome: Option<Outcome>,
    interruption: Option<Interruption>,
    /// `None` if the scheduler requeues the job.
    job_end: Option<JobEnd>,
}

fn choose_end(
    state: &mut State,
    manifest: &JobManifest,
    killed: bool,
    stop_requested: bool,
) -> AttemptEnd {
    let end = |outcome, interruption, job_end| AttemptEnd { outcome, interruption, job_end };
    let exits = |code| end(Some(rank_failed(code, None)), None, Some(JobEnd::ExitedWith(code)));
    let (signalled, because) =
        (Some(rank_failed(143, Some(15))), |reason| Some(JobEnd::Because(reason)));
    let may_requeue = manifest.allowance.has_any();
    if killed || state.fault(20, "cancelled from outside") {
        state.ledger.of(&manifest.run).was_scancelled = !killed;
        end(signalled, Some(Interruption::Cancelled), because(Reason::UserCancelled))
    } else if stop_requested {
        state.note("graceful stop");
        let is_wanted = state.ledger.of(&manifest.run).may_be_stopped();
        state.require(is_wanted, "no command, on either host, ends a healthy run");
        end(Some(Outcome::Stopped), None, Some(JobEnd::ExitedWith(125)))
    } else if state.fault(5, "preemption") {
        let job_end = because(Reason::Preempted).filter(|_| !may_requeue || state.rng.bool());
        end(signalled, Some(Interruption::Preempted), job_end)
    } else if state.fault(8, "node failure") {
        end(None, None, because(Reason::NodeFailed).filter(|_| !may_requeue || state.rng.bool()))
    } else if may_requeue && state.fault(10, "requeue") {
        end(signalled, Some(Interruption::Requeued), None)
    } else {
        match state.rng.u8(..4) {
            0 => exits(7),
            1 => exits(75),
            _ => end(Some(Outcome::Completed), None, Some(JobEnd::Succeeded)),
        }
    }
}

fn finish(world: &World, node: &dyn System, index: usize) -> (JobStage, Millis) {
    let (manifest, killed) = {
        let job = &world.state().scheduler.jobs[index];
        (job.manifest.clone().unwrap(), job.killed)
    };
    let folder = manifest.attempt_folder();
    let stop_requested = folder.files(node).unwrap().stop_requested;
    let mut state = world.state();
    let AttemptEnd { outcome, interruption, mut job_end } =
        choose_end(&mut state, &manifest, killed, stop_requested);
    let truth = state.ledger.of(&manifest.run);
    let is_hosted = manifest.detached || truth.has_controller();
    let exit_code = match job_end {
        Some(JobEnd::ExitedWith(code @ (7 | 75))) => Some(code),
        Some(JobEnd::Succeeded) => Some(0),
        _ => None,
    };
    truth.running = false;
    truth.own_exit = exit_code.filter(|code| is_hosted && *code != 75);
    truth.wants_resume = exit_code == Some(75) || interruption == Some(Interruption::Requeued);
    let can_requeue = manifest.detached && !state.fault(6, "lost requeue");
    drop(state);
    if exit_code.is_some() && !is_hosted {
        job_end = Some(JobEnd::Exited);
    }
    if let Some(outcome) = outcome {
        if is_hosted {
            folder.write_result(node, &AttemptResult::Gang(outcome)).unwrap();
        }
        interruption.inspect(|it| folder.record_interruption(node, *it).unwrap());
        let files = folder.files(node).unwrap();
        if can_requeue && files.next.is_none() && manifest.next_cause(&files).is_some() {
            folder.record_interruption(node, Interruption::Requeued).unwrap();
            job_end = None;
        } else {
            folder.mark_exited(node).unwrap();
        }
    }
    (
        job_end.map_or(JobStage::Pending, JobStage::Completing),
        if job_end.is_some() { 3000 } else { 60_000 },
    )
}
