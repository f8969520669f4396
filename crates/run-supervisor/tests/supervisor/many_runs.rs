//! The statuses of more runs than are read one by one.

use std::fs;

use run_supervisor::{Cancel, Phase, RunId, Status};

use crate::setup::{Setup, eventually};

const MANY: usize = 40;

fn listed(setup: &Setup) -> Vec<Status> {
    setup.runs.list_statuses(&Cancel::new()).unwrap().into_iter().map(Result::unwrap).collect()
}

fn of<'a>(statuses: &'a [Status], run: &RunId) -> &'a Status {
    statuses.iter().find(|status| status.run == *run).unwrap()
}

pub(crate) fn one_lookup_gives_each_run_the_status_that_it_has_alone() {
    let setup = Setup::new();
    let ended = setup.submit(setup.local("exit 3"));
    setup.wait(&ended);
    let held = setup.held(MANY);
    let dependent = setup.submit(Setup::scheduled(setup.plan("true")).after(held[1].clone()));
    setup.scheduler.queue().cancel_job(0);
    setup.scheduler.queue().lookups = 0;

    let statuses = listed(&setup);
    assert_eq!(setup.scheduler.queue().lookups, 1);
    let phases = [&ended, &held[0], &held[1], &dependent].map(|run| of(&statuses, run).phase);
    assert_eq!(phases, [Phase::Failed, Phase::Cancelled, Phase::Pending, Phase::Pending]);
    let alone = |run: &RunId| setup.runs.status(run, &Cancel::new()).unwrap();
    assert_eq!(statuses, Vec::from_iter(setup.runs.list().unwrap().iter().map(alone)));
}

pub(crate) fn a_damaged_unknown_or_repeated_run_affects_no_other() {
    let setup = Setup::new();
    let mut runs = setup.held(MANY);
    fs::write(setup.path("state/runs/live").join(runs[0].as_str()), "damaged").unwrap();
    setup.scheduler.queue().cancel_job(1);
    runs.extend([runs[1].clone(), "run_unknown".parse().unwrap()]);

    let results = setup.runs.status_all(&runs, &Cancel::new());
    let results = Vec::from_iter(
        results.iter().map(|it| it.as_ref().map(|it| it.phase).map_err(|it| it.code())),
    );
    let mut expected = vec![Ok(Phase::Pending); MANY];
    (expected[0], expected[1]) = (Err("journal_damaged"), Ok(Phase::Cancelled));
    expected.extend([Ok(Phase::Cancelled), Err("unknown_run")]);
    assert_eq!(results, expected);
}

pub(crate) fn a_queued_run_is_released_if_it_was_cancelled_or_has_been_requeued() {
    let setup = Setup::new();
    let runs = setup.held(MANY);
    fs::write(setup.path(&format!("state/runs/live/{}.cancel", runs[0])), "").unwrap();
    fs::write(setup.path(&format!("work/runs/{}/0/claim", runs[1])), "1").unwrap();
    assert_eq!(of(&listed(&setup), &runs[0]).phase, Phase::Cancelled);
    // Only a lookup that begins after the claim was seen can show a requeue.
    eventually(|| of(&listed(&setup), &runs[1]).phase != Phase::Pending);
    assert_eq!(listed(&setup).iter().filter(|it| it.phase == Phase::Pending).count(), MANY - 2);
}

pub(crate) fn a_job_that_is_submitted_during_the_lookup_is_looked_up_again() {
    let setup = Setup::new();
    let newest = setup.held(MANY).pop().unwrap();
    setup.scheduler.queue().misses_newest_job_early = true;
    let statuses = listed(&setup);
    let status = of(&statuses, &newest);
    assert_eq!((status.stale, status.message.as_deref()), (false, Some("held")));
    assert_eq!(setup.scheduler.queue().lookups, 2);
    assert_eq!(setup.runs.metrics().lookups.calls, 2);
}

pub(crate) fn an_outage_makes_every_status_stale_and_a_panic_reaches_no_caller() {
    let setup = Setup::new();
    setup.held(MANY);
    setup.scheduler.queue().is_down = true;
    let summary = || Vec::from_iter(listed(&setup).iter().map(|it| (it.phase, it.stale)));
    assert_eq!(summary(), [(Phase::Pending, true); MANY]);
    setup.scheduler.queue().is_down = false;
    setup.scheduler.queue().panics = true;
    assert_eq!(summary(), [(Phase::Pending, false); MANY]);
}
