//! Starting, reading and ending single runs.

use std::error::Error as _;
use std::time::Duration;
use std::{fs, io};

use run_supervisor::gang_run::Output;
use run_supervisor::{Cancel, Event, Key, OrderBuilder, Phase, Reason, RunName, SubmitOutcome};

use crate::setup::{Setup, eventually};

fn keyed(setup: &Setup, script: &str) -> OrderBuilder {
    setup.local(script).key("k".parse::<Key>().unwrap())
}

pub(crate) fn a_detached_run_keeps_its_output_exit_code_and_name() {
    let (setup, name) = (Setup::new(), "first try".parse::<RunName>().unwrap());
    let order =
        setup.local("echo out; exit 3").name(name.clone()).withheld_env(["LD_LIBRARY_PATH"]);
    let run = setup.submit(order);
    assert_eq!(setup.stdout(&run), "out\n");
    let status = setup.wait(&run);
    assert_eq!((status.phase, status.reason, status.exit_code), (Phase::Failed, None, Some(3)));
    assert_eq!(
        (status.name, status.withheld_env),
        (Some(name), vec!["LD_LIBRARY_PATH".to_owned()])
    );
    assert_eq!(setup.runs.list().unwrap(), [run]);
}

pub(crate) fn an_attached_run_reports_each_phase_in_order() {
    let (setup, mut story) = (Setup::new(), Vec::new());
    let order = setup.local("true").nodes(2.try_into().unwrap()).build().unwrap();
    let output = Output::new(io::sink(), io::sink());
    let status = setup.runs.run(&order, output, &Cancel::new(), |event| match event {
        Event::Status(status) if status.phase == Phase::Releasing => {}
        Event::Status(status) => story.push(status.phase.to_string()),
        Event::Started { world_size, .. } => story.push(format!("{world_size} ranks")),
        _ => {}
    });
    story.dedup();
    assert_eq!(story, ["submitting", "pending", "active", "2 ranks", "completed"]);
    let run = status.unwrap().run;
    let logs = setup.runs.logs(&run, run_supervisor::Stream::Stdout, &Cancel::new(), io::sink());
    assert_eq!(logs.unwrap_err().code(), "no_logs");
}

pub(crate) fn a_key_gives_one_run_until_it_is_pruned() {
    let (setup, never) = (Setup::new(), Cancel::new());
    let run = setup.submit(keyed(&setup, "true"));
    setup.wait(&run);
    let repeat = setup.runs.submit(&keyed(&setup, "true").build().unwrap(), &never).unwrap();
    assert_eq!((repeat.outcome, &repeat.run), (SubmitOutcome::Existing, &run));
    let other = keyed(&setup, "true").key_detail("cpus", 4).build().unwrap();
    assert_eq!(setup.runs.submit(&other, &never).unwrap_err().code(), "key_conflict");

    assert_eq!(setup.runs.prune(Duration::ZERO).unwrap(), std::slice::from_ref(&run));
    assert_eq!(setup.runs.status(&run, &never).unwrap_err().code(), "unknown_run");
    setup.wait(&setup.runs.submit(&other, &never).unwrap().run);
}

pub(crate) fn a_key_whose_entry_was_deleted_runs_its_command_again() {
    let setup = Setup::new();
    let script = "echo ran >>count; wc -l <count; test $(wc -l <count) = 1";
    let first = setup.submit(keyed(&setup, script));
    assert_eq!(setup.wait(&first).exit_code, Some(0));
    fs::remove_file(setup.path(&format!("state/runs/done/{first}"))).unwrap();

    let second = setup.submit(keyed(&setup, script));
    assert_eq!((setup.wait(&second).exit_code, setup.stdout(&second).as_str()), (Some(1), "2\n"));
    setup.runs.prune(Duration::ZERO).unwrap();
    assert_eq!(fs::read_dir(setup.path("work/runs")).unwrap().count(), 0);
}

pub(crate) fn an_interrupted_submission_does_not_use_up_its_key() {
    let setup = Setup::new();
    let order = |script| keyed(&setup, script).build().unwrap();
    // Each submission is interrupted a little later than the last, until one gets through.
    let submitted = (0..).find_map(|step| {
        let deadline = std::time::Instant::now() + Duration::from_micros(250 * step * step);
        let interrupt = Cancel::new().until(deadline);
        let submitted = setup.runs.submit(&order("echo ran >>count"), &interrupt);
        submitted.inspect_err(|error| assert_eq!(error.code(), "interrupted")).ok()
    });
    let submitted = submitted.unwrap();
    assert_eq!(submitted.outcome, SubmitOutcome::Created);
    assert_eq!(setup.wait(&submitted.run).phase, Phase::Completed);
    assert_eq!(setup.read("count"), "ran\n");
}

pub(crate) fn a_cancelled_rank_gets_one_sigterm_and_its_grace() {
    let setup = Setup::new();
    let script = "trap 'echo term >>signals; left=20' TERM; touch up; left=-1
        while [ $((left -= 1)) != 0 ]; do sleep 0.1; done; echo saved >>signals";
    let run = setup.submit(setup.local(script));
    eventually(|| setup.path("up").exists());
    let status = setup.runs.cancel(&run, &Cancel::new()).unwrap();
    assert_eq!(
        (status.reason, setup.read("signals").as_str()),
        (Some(Reason::UserCancelled), "term\nsaved\n")
    );
}

pub(crate) fn a_command_runs_inside_an_active_run_only() {
    let (setup, never) = (Setup::new(), Cancel::new());
    let run = setup.submit(setup.local("touch up; until [ -e go ]; do sleep 0.1; done"));
    eventually(|| setup.path("up").exists());
    let exec = || setup.runs.exec(&run, ["sh", "-c", "touch go; exit 9"], &never, |_, _| Ok(()));
    // The run may end, and cut the command off, as soon as the file is there.
    assert!(matches!(exec().map_err(|error| error.code()), Ok(9) | Err("not_running")));
    assert_eq!(setup.wait(&run).phase, Phase::Completed);
    assert_eq!(exec().unwrap_err().code(), "not_running");
}

pub(crate) fn an_error_keeps_its_cause_and_names_the_file() {
    let setup = Setup::new();
    fs::write(setup.path("work"), "").unwrap();
    let order = setup.local("true").build().unwrap();
    let error = setup.runs.submit(&order, &Cancel::new()).unwrap_err();
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    assert_eq!(
        (error.code(), cause.map(io::Error::kind)),
        ("io", Some(io::ErrorKind::NotADirectory))
    );
    assert!(error.to_string().contains(setup.path("work").to_str().unwrap()));
}
