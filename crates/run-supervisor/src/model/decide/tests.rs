use super::*;
use crate::backend::BackendError;
use crate::model::continuation::MAX_RELAUNCHES;
use crate::model::record::tests::{pending, rank_failed};
use crate::model::result::Interruption;
use crate::status::Phase;

fn job() -> JobId {
    "7".parse().unwrap()
}

fn seen(state: Option<JobState>, began: Millis) -> Observation {
    let jobs = state.into_iter().map(|state| (job(), state)).collect();
    Observation { sighting: Sighting::Jobs(jobs), began, winner_had_exited: false }
}

fn ended(end: JobEnd, began: Millis) -> Observation {
    seen(Some(JobState::Ended(end)), began)
}

fn inputs(observation: &Observation, files: AttemptFiles) -> DecisionInputs<'_> {
    DecisionInputs {
        now: observation.began,
        observation,
        files,
        cancel_requested: false,
        attachment: Attachment::Detached,
        parent: ParentState::Clear,
    }
}

fn untouched() -> AttemptFiles {
    AttemptFiles { has_manifest: true, ..AttemptFiles::default() }
}

fn claimed() -> AttemptFiles {
    AttemptFiles { winner: Some(job()), ..untouched() }
}

fn finished(outcome: Outcome) -> AttemptFiles {
    AttemptFiles { result: Some(AttemptResult::Gang(outcome)), exited: true, ..claimed() }
}

fn settle(record: &mut RunRecord, inputs: &DecisionInputs<'_>) -> NextAction {
    match decide(record, inputs) {
        NextAction::Close => decide(record, inputs),
        decision => decision,
    }
}

fn end_of(decision: NextAction) -> (Phase, Option<Reason>, Option<u8>) {
    let NextAction::End(end) = decision else { panic!("{decision:?}") };
    (end.phase(), end.reason, end.exit_code)
}

#[test]
fn absence_needs_two_lookups_with_no_outage_between() {
    let mut record = pending();
    let down = Sighting::Unanswered(BackendError::new("down", ""));
    let outage = Observation { sighting: down, ..seen(None, 1) };
    let timeout = ABSENCE_TIMEOUT;
    for lookup in [seen(None, 0), outage, seen(None, timeout), seen(None, 2 * timeout - 1)] {
        settle(&mut record, &inputs(&lookup, untouched()));
        assert_eq!(record.status().phase, Phase::Pending);
    }
    let lost = NextAction::End(RunEnd::because(Reason::WorkerLost));
    assert_eq!(settle(&mut record, &inputs(&seen(None, 2 * timeout), untouched())), lost);
}

#[test]
fn a_signal_that_outruns_the_request_to_cancel_still_counts_as_the_cancellation() {
    let terminated = serde_json::json!({ "outcome": "terminated", "nodes": [0] });
    let files = finished(serde_json::from_value(terminated).unwrap());
    let lookup = ended(JobEnd::Exited, 0);
    for (cancel_requested, reason) in [(true, Reason::UserCancelled), (false, Reason::WorkerLost)] {
        let inputs = DecisionInputs { cancel_requested, ..inputs(&lookup, files.clone()) };
        assert_eq!(end_of(settle(&mut pending(), &inputs)).1, Some(reason));
    }
}

#[test]
fn an_exit_explains_a_missing_job_only_if_it_came_before_the_lookup() {
    let (mut record, files) = (pending(), finished(Outcome::Completed));
    assert_eq!(settle(&mut record, &inputs(&seen(None, 0), files.clone())), NextAction::Wait);
    let later = Observation { winner_had_exited: true, ..seen(None, 1) };
    assert_eq!(settle(&mut record, &inputs(&later, files)), NextAction::End(RunEnd::COMPLETED));
}

#[test]
fn an_old_lookup_cancels_nothing() {
    let lookup = seen(Some(JobState::Running), 0);
    let at = |now| DecisionInputs { now, cancel_requested: true, ..inputs(&lookup, untouched()) };
    assert_eq!(settle(&mut pending(), &at(OBSERVATION_LIFETIME + 1)), NextAction::Wait);
    assert_eq!(settle(&mut pending(), &at(OBSERVATION_LIFETIME)), NextAction::Cancel(vec![job()]));
}

#[test]
fn the_schedulers_final_state_decides_whether_a_failed_rank_is_retried() {
    let killed = finished(rank_failed(137, Some(9)));
    let after = |end| settle(&mut pending(), &inputs(&ended(end, 0), killed.clone()));
    assert_eq!(end_of(after(JobEnd::Exited)), (Phase::Failed, None, Some(137)));
    assert_eq!(
        end_of(after(JobEnd::Because(Reason::OutOfMemory))),
        (Phase::Failed, Some(Reason::OutOfMemory), Some(137))
    );
    for reason in [Reason::Preempted, Reason::NodeFailed] {
        assert_eq!(after(JobEnd::Because(reason)), NextAction::NewAttempt(NewAttemptCause::Retry));
    }
}

#[test]
fn a_cancelled_gang_has_its_grace_before_its_job_is_cancelled() {
    let at = |record: &mut RunRecord, now, files| {
        let lookup = seen(Some(JobState::Running), now);
        settle(record, &DecisionInputs { cancel_requested: true, ..inputs(&lookup, files) })
    };
    let (mut slow, mut quick, cancel) = (pending(), pending(), NextAction::Cancel(vec![job()]));
    assert_eq!(at(&mut slow, 0, claimed()), NextAction::StopGang);
    assert_eq!(at(&mut slow, 30_000, claimed()), NextAction::StopGang);
    assert_eq!(at(&mut slow, 45_000, claimed()), cancel);

    assert_eq!(at(&mut quick, 0, claimed()), NextAction::StopGang);
    let stopped = AttemptFiles { exited: false, ..finished(Outcome::Stopped) };
    assert_eq!(at(&mut quick, 1, stopped), cancel);

    let mut of_first_release = pending();
    of_first_release.spec.gang.stop_grace = None;
    assert_eq!(at(&mut of_first_release, 0, claimed()), cancel);
}

#[test]
fn a_blocked_job_is_given_up_only_if_it_stays_blocked() {
    let at = |record: &mut RunRecord, now, state| {
        settle(record, &inputs(&seen(Some(state), now), untouched()))
    };
    let (mut record, blocked) = (pending(), || JobState::Blocked("PartitionConfig".into()));
    let story = [
        (0, blocked()),
        (1, JobState::Pending(None)),
        (600_000, blocked()),
        (1_199_999, blocked()),
    ];
    for (now, state) in story {
        assert_eq!(at(&mut record, now, state), NextAction::Wait);
    }
    let mut never_gives_up = record.clone();
    never_gives_up.spec.unschedulable_after = None;
    assert_eq!(at(&mut never_gives_up, 1_200_000, blocked()), NextAction::Wait);
    assert_eq!(at(&mut record, 1_200_000, blocked()), NextAction::Cancel(vec![job()]));
}

#[test]
fn a_job_that_never_started_is_replaced_a_bounded_number_of_times() {
    let after = |relaunches, files| {
        let mut record = RunRecord { relaunches, ..pending() };
        settle(&mut record, &inputs(&ended(JobEnd::LaunchFailed, 0), files))
    };
    let unclaimed = || AttemptFiles { unclaimed: true, ..untouched() };
    let relaunch = NextAction::NewAttempt(NewAttemptCause::Relaunch);
    let failed = (Phase::Failed, Some(Reason::BootstrapFailed), None);
    assert_eq!(after(MAX_RELAUNCHES - 1, unclaimed()), relaunch);
    assert_eq!(after(0, AttemptFiles { no_rank_started: true, ..claimed() }), relaunch);
    assert_eq!(end_of(after(MAX_RELAUNCHES, unclaimed())), failed);
    assert_eq!(end_of(after(0, claimed())), failed, "its ranks may have run");
}

#[test]
fn a_late_result_is_waited_for_unless_the_jobs_end_says_all() {
    let after = |end| settle(&mut pending(), &inputs(&ended(end, 0), claimed()));
    let lost = (Phase::Lost, Some(Reason::WorkerLost), None);
    assert_eq!(end_of(after(JobEnd::ExitedWith(7))), (Phase::Failed, None, Some(7)));
    assert_eq!(end_of(after(JobEnd::Killed)), lost);
    assert_eq!(end_of(after(JobEnd::Exited)), lost);

    let (mut record, unclear) = (pending(), |now| ended(JobEnd::ExitedWith(125), now));
    assert_eq!(settle(&mut record, &inputs(&unclear(0), untouched())), NextAction::Wait);
    assert_eq!(settle(&mut record, &inputs(&unclear(FILE_LAG - 1), claimed())), NextAction::Wait);
    let appeared = settle(&mut record.clone(), &inputs(&unclear(1), finished(Outcome::TimeLimit)));
    assert_eq!(end_of(appeared), (Phase::Failed, Some(Reason::TimeLimitExceeded), None));
    assert_eq!(end_of(settle(&mut record, &inputs(&unclear(FILE_LAG), claimed()))), lost);
}

#[test]
fn a_requeued_job_that_has_left_the_queue_is_not_judged_while_accounting_is_down() {
    let mut record = pending();
    record.spec.gang.resumes = 1;
    let interruption = Some(Interruption::Requeued);
    let files = || AttemptFiles { interruption, exited: false, ..finished(rank_failed(75, None)) };
    let mut last = NextAction::Wait;
    for began in [0, ABSENCE_TIMEOUT] {
        let sighting = Sighting::NotQueued(BackendError::new("accounting_down", ""));
        let outage = Observation { sighting, ..seen(None, began) };
        last = settle(&mut record, &inputs(&outage, files()));
    }
    assert_eq!(last, NextAction::WaitStale);

    let failed = ended(JobEnd::LaunchFailed, 2 * ABSENCE_TIMEOUT);
    let resumed = NextAction::NewAttempt(NewAttemptCause::Resume);
    assert_eq!(settle(&mut record, &inputs(&failed, files())), resumed);
}

#[test]
fn a_lookup_from_before_the_job_started_does_not_count_towards_its_absence() {
    let mut record = pending();
    assert_eq!(settle(&mut record, &inputs(&seen(None, 0), untouched())), NextAction::Wait);
    let later = seen(None, 10 * ABSENCE_TIMEOUT);
    assert_eq!(settle(&mut record, &inputs(&later, claimed())), NextAction::Wait);
    assert!(!record.release_has_begun());
}

#[test]
fn a_job_that_takes_the_claim_just_after_it_was_given_up_is_left_to_run() {
    let running = seen(Some(JobState::Running), 1);
    let reasons = [None, Some(Reason::Rejected), Some(Reason::Unschedulable)];
    for reason in reasons.into_iter().chain([Some(Reason::UserCancelled)]) {
        let mut record = pending();
        record.begin_release(reason.map(RunEnd::because), 0);
        let action = decide(&mut record, &inputs(&running, claimed()));
        let goes_on = (action, record.status().phase) == (NextAction::Wait, Phase::Active);
        assert_eq!(goes_on, reasons.contains(&reason), "{reason:?}");
    }
}

#[test]
fn a_job_that_ran_to_its_end_after_it_was_given_up_has_its_own_exit_code() {
    let mut record = pending();
    record.begin_release(Some(RunEnd::because(Reason::Rejected)), 0);
    let lookup = ended(JobEnd::ExitedWith(7), 1);
    let action = settle(&mut record, &inputs(&lookup, finished(rank_failed(7, None))));
    assert_eq!(end_of(action), (Phase::Failed, None, Some(7)));
}
