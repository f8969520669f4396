//! Details, snapshots and reruns.

use std::fs;

use run_supervisor::gang_run::Secrets;
use run_supervisor::{Cancel, Phase};

use crate::setup::Setup;

pub(crate) fn a_run_that_has_not_started_has_no_measurements() {
    let setup = Setup::new();
    let run = setup.held(1).remove(0);
    assert_eq!(setup.runs.resolve(&run.as_str()[..8]).unwrap(), run);
    let details = setup.runs.details(&run, &Cancel::new()).unwrap();
    assert_eq!((details.status.phase, details.attempts.len()), (Phase::Pending, 1));
    assert_eq!((details.started, details.estimated_start), (None, None));
    assert_eq!((details.ranks, details.usage), (None, None));
    setup.runs.cancel(&run, &Cancel::new()).unwrap();
}

pub(crate) fn a_rerun_has_the_same_snapshot_and_needs_the_secrets_again() {
    let setup = Setup::new();
    let token = |value| Secrets::new([("TOKEN", value)]).unwrap();
    fs::write(setup.path("code"), "old ").unwrap();
    let order = setup.local("ls; cat code; echo $TOKEN").snapshot(setup.path(""));
    let run = setup.submit(order.secrets(token("a")));
    assert_eq!(setup.stdout(&run), "code\nold a\n");

    fs::write(setup.path("code"), "new ").unwrap();
    let again = || setup.runs.rerun_order(&run).unwrap();
    assert_eq!(again().secret_names(), ["TOKEN"]);
    assert_eq!(again().build().unwrap_err().code(), "invalid_request");
    assert_eq!(setup.stdout(&setup.submit(again().secrets(token("b")))), "code\nold b\n");
}

pub(crate) fn a_submission_that_fails_after_the_copy_removes_the_copy() {
    let setup = Setup::new();
    let order = setup.local("true").snapshot(setup.path("")).worker_program(setup.path("missing"));
    let error = setup.runs.submit(&order.build().unwrap(), &Cancel::new()).unwrap_err();
    assert_eq!(error.code(), "io");
    assert_eq!(fs::read_dir(setup.path("work/snapshots")).unwrap().count(), 0);
}
