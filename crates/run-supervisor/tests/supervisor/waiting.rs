//! What waiting and cancelling ask of the scheduler.

use std::time::{Duration, Instant};
use std::{fs, thread};

use run_supervisor::{Cancel, Phase};

use crate::setup::{Setup, eventually};

pub(crate) fn threads_that_wait_on_different_runs_share_their_lookups() {
    let setup = &Setup::new();
    let runs = setup.held(40);
    let began = Instant::now();
    thread::scope(|scope| {
        for run in &runs {
            scope.spawn(move || assert_eq!(setup.wait(run).phase, Phase::Cancelled));
        }
        eventually(|| setup.scheduler.queue().lookups >= 4);
        setup.scheduler.queue().cancel_every_job();
    });
    // One wait makes two lookups a second here, after a short burst.
    let allowed = 8 + began.elapsed().as_millis() / 500;
    let lookups = setup.scheduler.queue().lookups;
    assert!(u128::from(lookups) <= allowed, "{lookups} lookups, and {allowed} are allowed");
}

pub(crate) fn many_runs_are_cancelled_in_one_call() {
    let setup = Setup::new();
    let statuses = setup.runs.cancel_all(&setup.held(40), &Cancel::new()).unwrap();
    assert_eq!(Vec::from_iter(statuses.iter().map(|it| it.phase)), [Phase::Cancelled; 40]);
    assert_eq!(setup.scheduler.queue().cancellations, 1);
    assert_eq!(fs::read_dir(setup.path("state/runs/live")).unwrap().count(), 0);
}

pub(crate) fn an_outage_makes_a_status_stale_and_ends_no_wait() {
    let (setup, never) = (Setup::new(), Cancel::new());
    let run = setup.held(1).remove(0);
    assert_eq!(setup.runs.status(&run, &never).unwrap().message.as_deref(), Some("held"));
    setup.scheduler.queue().is_down = true;
    setup.scheduler.queue().cancel_every_job();
    let status = setup.runs.status(&run, &never).unwrap();
    assert_eq!((status.phase, status.stale), (Phase::Pending, true));
    let waited = setup.runs.wait(&run, Instant::now() + Duration::from_millis(700), &never);
    assert_eq!(waited.unwrap_err().code(), "timed_out");

    setup.scheduler.queue().is_down = false;
    assert_eq!(setup.wait(&run).phase, Phase::Cancelled);
}

pub(crate) fn a_backend_that_panics_fails_the_call_and_no_later_one() {
    let (setup, never) = (Setup::new(), Cancel::new());
    let run = setup.held(1).remove(0);
    setup.scheduler.queue().panics = true;
    assert_eq!(setup.runs.status(&run, &never).unwrap_err().code(), "backend_fault");
    assert_eq!(setup.runs.status(&run, &never).unwrap().phase, Phase::Pending);
}

pub(crate) fn a_lookup_that_hangs_does_not_hold_back_a_run_that_has_ended() {
    let (setup, give_up) = (Setup::new(), Cancel::new());
    let (ended, held) = (setup.submit(setup.local("true")), setup.held(1).remove(0));
    setup.wait(&ended);
    setup.scheduler.queue().hangs = true;
    thread::scope(|scope| {
        let stuck = scope.spawn(|| setup.runs.wait(&held, None, &give_up));
        eventually(|| setup.scheduler.queue().lookups == 1);
        assert_eq!(setup.wait(&ended).phase, Phase::Completed);
        assert_eq!(setup.runs.status(&ended, &Cancel::new()).unwrap().phase, Phase::Completed);
        give_up.cancel();
        assert_eq!(stuck.join().unwrap().unwrap_err().code(), "interrupted");
    });
}
