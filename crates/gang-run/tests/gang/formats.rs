//! What is stored opens in every later release, and what cannot run is refused.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;

use gang_run::{Outcome, Pin, Plan, Procs};

use crate::rig::{Rig, procs};

trials![
    a_stored_plan_reads_and_writes_the_same,
    stored_outcomes_read_and_write_the_same_and_name_their_places,
    a_plan_inherits_only_ordinary_variables,
    a_stored_ticket_directs_a_worker,
    a_plan_that_cannot_run_is_refused,
    only_a_regular_file_with_the_right_digest_is_pinned,
];

const EMPTY_SHA256: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

fn a_stored_plan_reads_and_writes_the_same() {
    let json = include_str!("fixtures/plan-1.json").trim_end();
    let plan: Plan = serde_json::from_str(json).unwrap();
    assert_eq!(plan.command()[1], OsString::from_vec(b"\xff.py".into()));
    assert_eq!((plan.procs_per_node(), plan.pins()[0].sha256()), (procs(2), EMPTY_SHA256));
    assert_eq!(serde_json::to_string(&plan).unwrap(), json);
    assert!(["a=b", ".py", "module"].iter().all(|value| !format!("{plan:?}").contains(value)));

    let per_gpu: Plan =
        serde_json::from_str(&json.replace(r#"{"count":2}"#, r#""per_gpu""#)).unwrap();
    assert_eq!(per_gpu.procs_per_node(), Procs::PerGpu);
    assert!(serde_json::from_str::<Plan>(&json.replace("/data", "data")).is_err());
}

fn stored_outcomes_read_and_write_the_same_and_name_their_places() {
    let mut messages = String::new();
    for json in include_str!("fixtures/outcomes-1.jsonl").lines() {
        let outcome: Outcome = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&outcome).unwrap(), json);
        assert!(json.starts_with(&format!(r#"{{"outcome":"{}""#, outcome.code())));
        messages += &outcome.to_string();
    }
    for place in [
        "rank 3 was killed by signal 9 (SIGKILL)",
        "ranks 1-3,7",
        "ranks 4-7",
        "node 2",
        "nodes 0-1",
    ] {
        assert!(messages.contains(place), "{place} in {messages}");
    }
}

fn a_stored_ticket_directs_a_worker() {
    let rig = Rig::new(1);
    fs::write(rig.path("ticket"), include_str!("fixtures/ticket-1.json")).unwrap();
    rig.spawn(&mut rig.worker(0));
    assert_eq!(rig.exit_code(0), Some(1));
    assert!(rig.log().contains(r#""NODE" does not hold"#), "{}", rig.log());
    rig.spawn(rig.worker(0).env("NODE", "3"));
    assert_eq!(rig.exit_code(1), Some(1));
    assert!(rig.log().contains("node 3: no controller for 250ms"), "{}", rig.log());
}

fn a_plan_that_cannot_run_is_refused() {
    let plan = |words: &[&str]| Plan::builder(words);
    let longest = "x".repeat((128 << 10) - 1);
    plan(&["a", &longest]).procs_per_node(procs(256)).build().unwrap();
    for (plan, code) in [
        (plan(&[]), "empty_command"),
        (plan(&[""]), "empty_command"),
        (plan(&["a", "b\0"]), "nul_byte"),
        (plan(&["a"]).setup(["\0"]), "nul_byte"),
        (plan(&["a"]).envs([("A", "\0")]), "nul_byte"),
        (plan(&["a"]).envs([("", "b")]), "invalid_env_name"),
        (plan(&["a"]).envs([("MASTER_PORT", "1")]), "env_reserved"),
        (plan(&["a"]).procs_per_node(procs(257)), "invalid_procs_per_node"),
        (plan(&["a"]).envs([("A", &longest)]), "too_large"),
        (plan(&[&*longest; 17]), "too_large"),
        (plan(&["a"]).chdir(""), "no_folder"),
    ] {
        assert_eq!(plan.build().unwrap_err().code(), code);
    }
}

fn a_plan_inherits_only_ordinary_variables() {
    let plan = Plan::builder(["a"]).envs([("HOME", "plan")]).build().unwrap();
    let caller = ["HOME", "PATH", "LC_TIME", "LC_TOKEN", "API_KEY", "LD_PRELOAD"];
    let plan = plan.inheriting(caller.map(|name| (name, "caller"))).unwrap();
    let expected = [("HOME", "plan"), ("LC_TIME", "caller"), ("PATH", "caller")];
    assert_eq!(*plan.env(), expected.map(|(name, value)| (name.into(), value.into())).into());
    assert_eq!(plan.folder(), std::env::current_dir().unwrap());
}

fn only_a_regular_file_with_the_right_digest_is_pinned() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("empty"), "").unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, path("pipe"), rustix::fs::Mode::RWXU).unwrap();
    assert_eq!(
        Pin::expect(path("empty"), &EMPTY_SHA256.to_uppercase()).unwrap().sha256(),
        EMPTY_SHA256
    );
    assert_eq!(Pin::expect(path("empty"), &"0".repeat(64)).unwrap_err().code(), "pin_mismatch");
    assert_eq!(Pin::expect(path("empty"), "e3b0").unwrap_err().code(), "invalid_digest");
    for unfit in [path("absent"), path("pipe"), path("."), "/dev/zero".into()] {
        assert_eq!(Pin::take(unfit).unwrap_err().code(), "pin_unreadable");
    }
    assert!(Pin::take("Cargo.toml").unwrap().path().is_absolute());
}
