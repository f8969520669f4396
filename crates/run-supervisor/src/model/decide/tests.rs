use std::sync::Arc;

use gang_run::Plan;

use super::*;
use crate::reconciler::engine::Engine;
use crate::store::system::Os;
use crate::{BackendError, JobEnd, Order, Phase, Placement};

/// A run with one retry, whose job is known and pending.
fn pending() -> RunRecord {
    let plan = Plan::builder(["true"]).chdir("/").build().unwrap();
    let order = Order::builder("p", Placement::local(), plan).retries(1).build().unwrap();
    let engine = Engine::new(Arc::new(Os), "/state".as_ref(), "/work".as_ref());
    let mut record =
        engine.draft("run".parse().unwrap(), &order, "/worker".as_ref(), false).unwrap();
    record.epoch.asked = 1;
    record.epoch.job(&job());
    record.stage = Lifecycle::Pending;
    record
}

fn job() -> JobId {
    "7".parse().unwrap()
}

fn seen(state: Option<JobState>, began: Millis) -> Observation {
    let jobs = state.into_iter().map(|state| (job(), state)).collect();
    Observation { sighting: Sighting::Jobs(jobs), began, winner_had_left: false }
}

fn inputs(look: &Observation, outcome: Option<Outcome>) -> Inputs<'_> {
    let files = AttemptFiles {
        winner: outcome.as_ref().map(|_| job()),
        left: outcome.is_some(),
        unclaimed: false,
        report: outcome.map(AttemptResult::Gang),
    };
    Inputs {
        now: look.began,
        look,
        files,
        cancel_requested: false,
        orphaned: false,
        dependency: ParentState::Clear,
    }
}

fn settle(record: &mut RunRecord, inputs: &Inputs<'_>) -> Decision {
    match decide(record, inputs) {
        Decision::Close => decide(record, inputs),
        action => action,
    }
}

#[test]
fn absence_needs_two_looks_with_no_outage_between() {
    let mut record = pending();
    let outage = Observation {
        sighting: Sighting::Unanswered(BackendError::new("down", "")),
        ..seen(None, 1)
    };
    for look in
        [seen(None, 0), outage, seen(None, ABSENCE_TIMEOUT), seen(None, 2 * ABSENCE_TIMEOUT - 1)]
    {
        settle(&mut record, &inputs(&look, None));
        assert_eq!(record.status().phase, Phase::Pending);
    }
    let lost = Decision::End(RunEnd::because(Reason::WorkerLost));
    assert_eq!(settle(&mut record, &inputs(&seen(None, 2 * ABSENCE_TIMEOUT), None)), lost);
}

#[test]
fn a_sign_off_stands_for_a_missing_job_only_if_it_came_before_the_lookup() {
    let (mut record, during) = (pending(), seen(None, 0));
    assert_eq!(settle(&mut record, &inputs(&during, Some(Outcome::Completed))), Decision::Wait);
    let before = Observation { winner_had_left: true, ..seen(None, 1) };
    let ended = settle(&mut record, &inputs(&before, Some(Outcome::Completed)));
    assert!(matches!(ended, Decision::End(verdict) if verdict.phase() == Phase::Completed));
}

#[test]
fn an_old_lookup_cancels_nothing() {
    let look = seen(Some(JobState::Running), 0);
    let at = |now| Inputs { now, cancel_requested: true, ..inputs(&look, None) };
    assert_eq!(settle(&mut pending(), &at(OBSERVATION_LIFETIME + 1)), Decision::Wait);
    assert_eq!(settle(&mut pending(), &at(OBSERVATION_LIFETIME)), Decision::Cancel(vec![job()]));
}

#[test]
fn the_schedulers_final_state_decides_whether_a_failed_rank_is_retried() {
    let decide = |end| {
        let killed = crate::simulation::rank_failed(137, Some(9));
        match settle(&mut pending(), &inputs(&seen(Some(JobState::Ended(end)), 0), Some(killed))) {
            Decision::End(verdict) => Ok((verdict.reason, verdict.exit_code)),
            action => Err(action),
        }
    };
    assert_eq!(decide(JobEnd::Exited), Ok((None, Some(137))));
    assert_eq!(
        decide(JobEnd::Because(Reason::OutOfMemory)),
        Ok((Some(Reason::OutOfMemory), Some(137)))
    );
    for reason in [Reason::Preempted, Reason::NodeFailed] {
        assert_eq!(decide(JobEnd::Because(reason)), Err(Decision::Again { retry: true }));
    }
}
