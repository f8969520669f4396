//! The lives of the simulated jobs, which use the real claim and result files.

use std::sync::Arc;

use gang_run::Outcome;

use super::jobs::{JobStage, SimulatedJob};
use super::process::Process;
use super::promises::command_starts;
use super::world::World;
use crate::backend::JobEnd;
use crate::id::JobId;
use crate::model::paths::AttemptFolder;
use crate::model::record::tests::rank_failed;
use crate::model::result::AttemptResult;
use crate::model::time::Millis;
use crate::status::Reason;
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

/// Gives the job's next stage of life, and the longest that it lasts.
fn live(world: &Arc<World>, index: usize) -> (JobStage, Millis) {
    let node = Process::new(world, NODE, u32::MAX);
    let (life, killed, id, folder) = {
        let job = &world.state().scheduler.jobs[index];
        (job.life, job.killed, job.id.clone(), job.folder.clone())
    };
    match life {
        JobStage::Landing => (JobStage::Pending, 40_000),
        JobStage::Pending if killed => (JobStage::Ended(JobEnd::Because(Reason::UserCancelled)), 0),
        JobStage::Pending if world.state().fault(12, "failed launch") => {
            (JobStage::Ended(JobEnd::LaunchFailed), 0)
        }
        JobStage::Pending => start(world, &*node, &id, &folder),
        JobStage::Running => finish(world, &*node, killed, &folder),
        JobStage::Completing(end) | JobStage::Ended(end) => (JobStage::Ended(end), 0),
    }
}

fn start(
    world: &World,
    node: &dyn System,
    id: &JobId,
    folder: &AttemptFolder,
) -> (JobStage, Millis) {
    let exits = (JobStage::Completing(JobEnd::Exited), 2000);
    let Some(manifest) =
        folder.read_manifest(node).ok().filter(|_| folder.claim(node, id).unwrap())
    else {
        world.state().note("loser");
        return exits;
    };
    if !manifest.may_start(node).unwrap() {
        world.state().note("too early");
        folder.write_result(node, &AttemptResult::TooEarly).unwrap();
    } else if manifest.detached || world.state().ledger.of(&manifest.run).has_controller() {
        command_starts(&mut world.state(), &manifest.run, manifest.epoch);
        return (JobStage::Running, 90_000);
    }
    folder.mark_exited(node).unwrap();
    exits
}

fn finish(
    world: &World,
    node: &dyn System,
    killed: bool,
    folder: &AttemptFolder,
) -> (JobStage, Millis) {
    let manifest = folder.read_manifest(node).unwrap();
    let stop_requested = folder.files(node).unwrap().stop_requested;
    let mut state = world.state();
    let failed = |exit_code, signal| Some(rank_failed(exit_code, signal));
    let ends = |reason| JobStage::Completing(JobEnd::Because(reason));
    let (outcome, life) = if killed || state.fault(20, "cancelled from outside") {
        (failed(143, Some(15)), ends(Reason::UserCancelled))
    } else if stop_requested {
        state.note("graceful stop");
        let is_wanted = state.ledger.of(&manifest.run).may_be_stopped();
        state.require(is_wanted, "no command, on either host, ends a healthy run");
        (Some(Outcome::Stopped), JobStage::Completing(JobEnd::ExitedWith(125)))
    } else if state.fault(5, "preemption") {
        (failed(143, Some(15)), ends(Reason::Preempted))
    } else if state.fault(10, "node failure") {
        (None, ends(Reason::NodeFailed))
    } else if state.fault(10, "requeue") {
        (None, JobStage::Pending)
    } else if state.one_in(3) {
        (failed(7, None), JobStage::Completing(JobEnd::ExitedWith(7)))
    } else {
        (Some(Outcome::Completed), JobStage::Completing(JobEnd::Succeeded))
    };
    let hosted = manifest.detached || state.ledger.of(&manifest.run).has_controller();
    let own_exit = match life {
        JobStage::Completing(JobEnd::ExitedWith(7)) => Some(7),
        JobStage::Completing(JobEnd::Succeeded) => Some(0),
        _ => None,
    };
    let truth = state.ledger.of(&manifest.run);
    (truth.running, truth.own_exit) = (false, own_exit.filter(|_| hosted));
    drop(state);
    if let Some(outcome) = outcome {
        if hosted {
            folder.write_result(node, &AttemptResult::Gang(outcome)).unwrap();
        }
        // Without the claim, another job may have left first.
        let _ = folder.mark_exited(node);
    }
    (if own_exit.is_some() && !hosted { JobStage::Completing(JobEnd::Exited) } else { life }, 3000)
}
