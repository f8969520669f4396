//! The promises that every schedule must keep.

use super::world::State;
use crate::id::RunId;
use crate::status::{Phase, Reason, Status};
use crate::store::entry::decode;

pub(super) const RETRIES: u32 = 2;

pub(super) fn command_starts(state: &mut State, run: &RunId, epoch: u64) {
    let entry = state.disk.read(&format!("/state/runs/live/{run}")).ok();
    let after = entry.and_then(|bytes| decode(&bytes).ok()?.spec.after);
    let parent_completed = after.is_none_or(|parent| state.ledger.of(&parent).own_exit == Some(0));
    let truth = state.ledger.of(run);
    let promises = [
        (!truth.started.contains(&epoch), "an attempt runs its command once"),
        (!truth.running, "two attempts never run at once"),
        (truth.own_exit.is_none(), "a command's own end is never retried"),
        (truth.started.len() <= RETRIES as usize, "retries are counted"),
        (truth.told.is_none(), "nothing starts after the end"),
        (parent_completed, "a run starts only after the one that it waits for has completed"),
    ];
    let again = !truth.started.is_empty();
    truth.started.push(epoch);
    truth.running = true;
    promises.into_iter().for_each(|(holds, promise)| state.require(holds, promise));
    if again {
        state.note("retry");
    }
}

/// Checks a status that a user was given.
pub(super) fn check(state: &mut State, status: &Status) {
    if !status.phase.is_terminal() {
        return;
    }
    let released = !state.scheduler.jobs.iter().any(|job| job.run == status.run && job.is_held());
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
            end(truth.told.get_or_insert_with(|| status.clone())) == end(status),
            "an end is final, and the same on both hosts",
        ),
    ];
    promises.into_iter().for_each(|(holds, promise)| state.require(holds, promise));
}
