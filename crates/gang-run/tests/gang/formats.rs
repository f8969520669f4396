//! What is stored opens in every later release, and what cannot run is refused.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;

use gang_run::{Outcome, Pin, Plan, Procs, read_secrets, write_secrets};

use crate::rig::Rig;

trials![
    a_stored_plan_reads_and_writes_the_same,
    stored_outcomes_read_and_write_the_same_and_name_their_places,
    stored_secrets_read_back_and_damage_quotes_nothing,
    a_stored_ticket_directs_a_worker,
    a_plan_that_cannot_run_is_refused,
    only_a_regular_file_with_the_right_digest_is_pinned,
];

const EMPTY_SHA256: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

fn a_stored_plan_reads_and_writes_the_same() {
    let json = include_str!("fixtures/plan-1.json").trim_end();
    let plan: Plan = serde_json::from_str(json).unwrap();
    assert_eq!(plan.command()[1], OsString::from_vec(b"\xff.py".into()));
    assert_eq!((plan.procs_per_node(), plan.pins()[0].sha256()), (Procs::Count(2), EMPTY_SHA256));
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

fn stored_secrets_read_back_and_damage_quotes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (path, json) = (folder.path().join("secrets"), include_str!("fixtures/secrets-1.json"));
    fs::write(&path, json).unwrap();
    let secrets = read_secrets(&path).unwrap();
    let raw = OsString::from_vec(vec![0xff]);
    assert_eq!(secrets, [("TOKEN".into(), "hunter2".into()), ("RAW".into(), raw)].into());
    write_secrets(&path, &secrets).unwrap();
    assert_eq!(read_secrets(&path).unwrap(), secrets);

    for damaged in [json.replace(":1,", ":2,"), json.replace("[[", r#"["hunter2",["#)] {
        fs::write(&path, damaged).unwrap();
        let error = read_secrets(&path).unwrap_err();
        assert_eq!(error.code(), "file_damaged");
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
    let error = write_secrets(&path, &[("A=hunter2".into(), "".into())].into()).unwrap_err();
    assert!(error.code() == "invalid_env_name" && !format!("{error:?}").contains("hunter2"));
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
    let plan = |words: &[&str]| Plan::builder(words.iter().map(Into::into).collect(), "/".into());
    let longest = "x".repeat((128 << 10) - 1);
    plan(&["a", &longest]).procs_per_node(Procs::Count(256)).build().unwrap();
    for (plan, code) in [
        (plan(&[]), "empty_command"),
        (plan(&[""]), "empty_command"),
        (plan(&["a", "b\0"]), "nul_byte"),
        (plan(&["a"]).setup(vec!["\0".into()]), "nul_byte"),
        (plan(&["a"]).env([("A".into(), "\0".into())].into()), "nul_byte"),
        (plan(&["a"]).env([("".into(), "b".into())].into()), "invalid_env_name"),
        (plan(&["a"]).procs_per_node(Procs::Count(0)), "invalid_procs_per_node"),
        (plan(&["a"]).procs_per_node(Procs::Count(257)), "invalid_procs_per_node"),
        (plan(&["a"]).env([("A".into(), longest.clone().into())].into()), "too_large"),
        (plan(&[&*longest; 17]), "too_large"),
        (Plan::builder(vec!["a".into()], "here".into()), "relative_folder"),
    ] {
        assert_eq!(plan.build().unwrap_err().code(), code);
    }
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
