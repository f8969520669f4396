//! The fake scheduler and its clock. None of these tests sleeps.

use std::pin::pin;

use openai4s_cluster::{Cancel, ErrorKind, Output, Phase, Reason, Stream, SubmitOutcome};

use crate::fixture::{Fixture, block_on, poll_once, request, seconds};

pub(crate) fn each_ending_shows_at_once() {
    let site = Fixture::new();
    let [completed, failed, killed, running, queued] = [(); 5].map(|()| site.watch(&request()).1);
    let began = site.fake.now();
    site.fake.finish(completed.id()).unwrap();
    site.fake.fail(failed.id(), 3).unwrap();
    site.fake.kill(killed.id(), Reason::OutOfMemory).unwrap();
    site.fake.start(running.id()).unwrap();
    assert_eq!((running.status().phase, queued.status().phase), (Phase::Active, Phase::Pending));
    block_on(running.cancel()).unwrap();
    block_on(queued.cancel()).unwrap();

    let ends = [&completed, &failed, &killed, &running, &queued].map(|handle| {
        let status = handle.status();
        (status.phase, status.reason, status.exit_code)
    });
    let cancelled = (Phase::Cancelled, Some(Reason::UserCancelled), None);
    let out_of_memory = (Phase::Failed, Some(Reason::OutOfMemory), None);
    let exited = |phase, code| (phase, None, Some(code));
    let expected = [
        exited(Phase::Completed, 0),
        exited(Phase::Failed, 3),
        out_of_memory,
        cancelled,
        cancelled,
    ];
    assert_eq!(ends, expected);
    assert_eq!((site.fake.live(), site.fake.now()), (vec![], began));
    assert_eq!(site.fake.finish(failed.id()).unwrap_err().code(), "invalid_request");
}

pub(crate) fn a_preempted_run_is_retried_as_often_as_it_allows() {
    let site = Fixture::new();
    let (run, handle) = site.watch(&request().retries(2));
    for epoch in 1..=2 {
        site.fake.preempt(&run).unwrap();
        assert_eq!((handle.status().phase, handle.status().epoch), (Phase::Pending, epoch));
    }
    site.fake.preempt(&run).unwrap();
    assert_eq!(handle.status().reason, Some(Reason::Preempted));
    assert_eq!(site.fake.submitted(), vec![run; 3]);
}

pub(crate) fn a_vanished_job_is_lost_after_twenty_seconds() {
    let site = Fixture::new();
    let (run, handle) = site.watch(&request());
    site.fake.start(&run).unwrap();
    site.fake.forget(&run).unwrap();
    site.fake.advance(seconds(19));
    assert_eq!(handle.status().phase, Phase::Active);
    site.fake.advance(seconds(1));
    assert_eq!(handle.status().reason, Some(Reason::WorkerLost));
}

pub(crate) fn a_blocked_job_is_given_up_after_ten_minutes() {
    let site = Fixture::new();
    let (run, handle) = site.watch(&request());
    site.fake.block(&run, "PartitionConfig").unwrap();
    site.fake.advance(seconds(599));
    assert_eq!(handle.status().message.as_deref(), Some("PartitionConfig"));
    site.fake.advance(seconds(1));
    assert_eq!(handle.status().reason, Some(Reason::Unschedulable));
    assert_eq!(site.fake.live(), []);
}

pub(crate) fn an_outage_makes_a_run_stale_and_changes_no_phase() {
    let site = Fixture::new();
    let (run, handle) = site.watch(&request());
    site.fake.start(&run).unwrap();
    site.fake.begin_outage();
    let (_, late) = site.watch(&request());
    site.fake.advance(seconds(7 * 24 * 3600));
    assert_eq!((handle.status().phase, handle.status().stale), (Phase::Active, true));
    assert_eq!(late.status().phase, Phase::Submitting);

    site.fake.finish(&run).unwrap();
    site.fake.end_outage();
    assert_eq!((handle.status().phase, late.status().phase), (Phase::Completed, Phase::Pending));
}

pub(crate) fn a_cancellation_in_an_outage_is_reported_and_finished_later() {
    let site = Fixture::new();
    let (_, handle) = site.watch(&request());
    site.fake.begin_outage();
    let mut cancelled = pin!(handle.cancel());
    assert!(poll_once(cancelled.as_mut()).is_pending());
    site.fake.advance(seconds(30));
    let error = block_on(cancelled).unwrap_err();
    assert_eq!((error.code(), error.kind()), ("not_released", ErrorKind::Unavailable));
    site.fake.end_outage();
    assert_eq!((handle.status().phase, site.fake.live()), (Phase::Cancelled, vec![]));
}

pub(crate) fn faults_of_submission_make_no_second_job() {
    let site = Fixture::new();
    let request = request().key("once".parse().unwrap());
    site.fake.reject_next_submission("no such account");
    let error = block_on(site.cluster.submit_async(&request)).unwrap_err();
    assert_eq!((error.code(), error.kind()), ("rejected", ErrorKind::InvalidInput));

    site.fake.lose_next_reply();
    let (run, _handle) = site.watch(&request);
    site.fake.advance(seconds(60));
    let repeat = block_on(site.cluster.submit_async(&request)).unwrap();
    assert_eq!((&repeat.run, repeat.outcome), (&run, SubmitOutcome::Existing));
    assert_eq!(site.fake.submitted(), [run]);
}

pub(crate) fn a_dependent_run_follows_its_parent() {
    let site = Fixture::new();
    let first = site.submit(&request());
    let (second, _handle) = site.watch(&request().after(first.clone()));
    let (_, third) = site.watch(&request().after(second.clone()));
    assert_eq!(site.fake.start(&second).unwrap_err().code(), "invalid_request");
    site.fake.finish(&first).unwrap();
    site.fake.fail(&second, 1).unwrap();
    assert_eq!(third.status().reason, Some(Reason::DependencyFailed));
}

pub(crate) fn the_blocking_calls_work_with_the_fake() {
    let (site, never) = (Fixture::new(), Cancel::new());
    let (runs, run) = (site.cluster.runs(), site.submit(&request()));
    site.fake.write_output(&run, Stream::Stderr, "step 1\n").unwrap();
    assert_eq!(runs.status(&run, &never).unwrap().phase, Phase::Active);
    assert_eq!(runs.cancel(&run, &never).unwrap().phase, Phase::Cancelled);
    assert_eq!(runs.wait(&run, None, &never).unwrap().phase, Phase::Cancelled);
    let mut log = Vec::new();
    runs.logs(&run, Stream::Stderr, &never, &mut log).unwrap();
    assert_eq!(log, b"step 1\n");

    let attached = site.cluster.run(&request(), Output::from_fn(|_, _| Ok(())), &never, drop);
    assert_eq!(attached.unwrap_err().code(), "invalid_request");
}
