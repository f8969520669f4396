//! The promises that every schedule must keep.

use super::world::State;
use crate::id::RunId;
use crate::model::record::RunRecord;
use crate::status::{Phase, Reason, Status};
use crate::store::entry::decode;

pub(super) const RETRIES: u32 = 2;
pub(super) const RESUMES: u32 = 2;

pub(super) fn command_starts(state: &mut State, run: &RunId, epoch: u64) {
    let entry = state.disk.read(&format!("/state/runs/live/{run}")).ok();
    let record: Option<RunRecord> = entry.and_then(|bytes| decode(&bytes).ok());
    let parents = Vec::from_iter(record.iter().flat_map(|record| record.spec.parents()));
    let parent_completed = parents.iter().all(|parent| state.ledger.of(parent).own_exit == Some(0));
    if parents.len() > 1 {
        state.note("two parents");
    }
    let truth = state.ledger.of(run);
    let (again, is_resume) = (!truth.started.is_empty(), truth.wants_resume);
    truth.resumes += u32::from(again && is_resume);
    truth.retries += u32::from(again && !is_resume);
    let promises = [
        (!truth.started.contains(&epoch), "an attempt runs its command once"),
        (!truth.running, "two attempts never run at once"),
        (truth.own_exit.is_none(), "a command's own end is never retried"),
        (truth.retries <= RETRIES && truth.resumes <= RESUMES, "retries and resumes are counted"),
        (!truth.was_scancelled, "a cancellation at the scheduler is final"),
        (truth.told.is_none(), "nothing starts after the end"),
        (parent_completed, "a run starts only after those that it waits for have completed"),
    ];
    truth.started.push(epoch);
    truth.running = true;
    promises.into_iter().for_each(|(holds, promise)| state.require(holds, promise));
    if again {
        state.note(if is_resume { "resume" } else { "retry" });
    }
}

/// Checks a status that a user was given.
pub(super) fn check(state: &mut State, status: &Status) {
    if !status.phase.is_terminal() {
        return;
    }
    let released = !state.scheduler.jobs.iter().any(|job| job.run == status.run && job.is_held());
    let forgets = state.scheduler.forgets;
    let truth = state.ledger.of(&status.run);
    let end = |status: &Status| (status.phase, status.reason, status.exit_code);
    let stopped =
        truth.cancel_asked || truth.attached || status.reason == Some(Reason::Unschedulable);
    let promises = [
        (released, "a run ends only once its allocation is given back"),
        (
            (status.phase == Phase::Completed) == (truth.own_exit == Some(0)),
            "completed means that the command succeeded",
        ),
        (
            truth.own_exit.is_none() || status.exit_code == truth.own_exit || stopped,
            "the exit code is the command's",
        ),
        (
            status.exit_code != Some(75) || truth.resumes == RESUMES || stopped || forgets,
            "a run is resumed as often as it may be",
        ),
        (
            end(truth.told.get_or_insert_with(|| status.clone())) == end(status),
            "an end is final, and the same on both hosts",
        ),
    ];
    promises.into_iter().for_each(|(holds, promise)| state.require(holds, promise));
}
