use std::sync::Arc;

use gang_run::Plan;

use super::*;
use crate::engine::Engine;
use crate::system::Os;
use crate::{BackendError, JobEnd, Order, Phase, Placement};

/// A run with one retry, whose job is known and pending.
fn pending() -> Record {
    let plan = Plan::builder(["true"]).chdir("/").build().unwrap();
    let order = Order::builder("p", Placement::local(), plan).retries(1).build().unwrap();
    let engine = Engine::new(Arc::new(Os), "/state".as_ref(), "/work".as_ref());
    let mut record =
        engine.draft("run".parse().unwrap(), &order, "/worker".as_ref(), false).unwrap();
    record.epoch.asked = 1;
    record.epoch.job(&job());
    record.stage = Stage::Pending;
    record
}

fn job() -> JobId {
    "7".parse().unwrap()
}

fn seen(state: Option<JobState>, began: Millis) -> Look {
    let jobs = state.into_iter().map(|state| (job(), state)).collect();
    Look { sighting: Sighting::Jobs(jobs), began, winner_had_left: false }
}

fn facts(look: &Look, outcome: Option<Outcome>) -> Facts<'_> {
    let traces = Traces {
        winner: outcome.as_ref().map(|_| job()),
        left: outcome.is_some(),
        unclaimed: false,
        report: outcome.map(Report::Gang),
    };
    Facts {
        now: look.began,
        look,
        traces,
        cancel_requested: false,
        orphaned: false,
        dependency: Dependency::Clear,
    }
}

fn settle(record: &mut Record, facts: &Facts<'_>) -> Action {
    match decide(record, facts) {
        Action::Close => decide(record, facts),
        action => action,
    }
}

#[test]
fn absence_needs_two_looks_with_no_outage_between() {
    let mut record = pending();
    let outage =
        Look { sighting: Sighting::Unanswered(BackendError::new("down", "")), ..seen(None, 1) };
    for look in [seen(None, 0), outage, seen(None, SETTLE), seen(None, 2 * SETTLE - 1)] {
        settle(&mut record, &facts(&look, None));
        assert_eq!(record.status().phase, Phase::Pending);
    }
    let lost = Action::End(Verdict::because(Reason::WorkerLost));
    assert_eq!(settle(&mut record, &facts(&seen(None, 2 * SETTLE), None)), lost);
}

#[test]
fn a_sign_off_stands_for_a_missing_job_only_if_it_came_before_the_lookup() {
    let (mut record, during) = (pending(), seen(None, 0));
    assert_eq!(settle(&mut record, &facts(&during, Some(Outcome::Completed))), Action::Wait);
    let before = Look { winner_had_left: true, ..seen(None, 1) };
    let ended = settle(&mut record, &facts(&before, Some(Outcome::Completed)));
    assert!(matches!(ended, Action::End(verdict) if verdict.phase() == Phase::Completed));
}

#[test]
fn an_old_lookup_cancels_nothing() {
    let look = seen(Some(JobState::Running), 0);
    let at = |now| Facts { now, cancel_requested: true, ..facts(&look, None) };
    assert_eq!(settle(&mut pending(), &at(LOOK_LIFETIME + 1)), Action::Wait);
    assert_eq!(settle(&mut pending(), &at(LOOK_LIFETIME)), Action::Cancel(vec![job()]));
}

#[test]
fn the_schedulers_final_state_decides_whether_a_failed_rank_is_retried() {
    let decide = |end| {
        let killed = crate::simulation::rank_failed(137, Some(9));
        match settle(&mut pending(), &facts(&seen(Some(JobState::Ended(end)), 0), Some(killed))) {
            Action::End(verdict) => Ok((verdict.reason, verdict.exit_code)),
            action => Err(action),
        }
    };
    assert_eq!(decide(JobEnd::Exited), Ok((None, Some(137))));
    assert_eq!(
        decide(JobEnd::Because(Reason::OutOfMemory)),
        Ok((Some(Reason::OutOfMemory), Some(137)))
    );
    for reason in [Reason::Preempted, Reason::NodeFailed] {
        assert_eq!(decide(JobEnd::Because(reason)), Err(Action::Again { retry: true }));
    }
}
