//! The serde forms, and the kinds of errors.

use std::fs;
use std::time::UNIX_EPOCH;

use openai4s_cluster::{
    Cluster, Config, Error, ErrorKind, Event, Procs, Request, RunId, SubmitOutcome,
};
use serde_json::{Value, json};

use crate::fixture::{Fixture, block_on, request, seconds};

fn parse(body: Value) -> Result<Request, serde_json::Error> {
    serde_json::from_value(body)
}

pub(crate) fn statuses_events_and_errors_have_their_documented_keys() {
    let site = Fixture::new();
    let (run, handle) = site.watch(&request().key("k".parse().unwrap()));
    site.fake.fail(&run, 3).unwrap();
    let status = handle.status();
    let plain = json!({
        "run": run, "key": "k", "profile": "gpu", "phase": "failed", "reason": null, "epoch": 0,
        "exit_code": 3, "stale": false, "name": null,
        "created": site.fake.now().duration_since(UNIX_EPOCH).unwrap().as_secs(),
    });
    assert_eq!(json!(status), plain);

    let (mut verbose, mut event) = (plain.clone(), plain);
    (verbose["backend_id"], verbose["message"]) = (json!("1"), json!(status.message));
    assert_eq!(json!(status.verbose()), verbose);
    event["event"] = json!("status");
    assert_eq!(json!(Event::Status(status)), event);

    let error = site.cluster.watch(&"run_0".parse().unwrap()).unwrap_err();
    assert_eq!(json!(error), json!({ "error": "unknown_run", "message": error.to_string() }));
    let Error::Run(inner) = &error else { panic!("{error:?}") };
    assert_eq!(json!(inner), json!(error));
}

pub(crate) fn a_deserialized_request_equals_the_built_one() {
    let site = Fixture::new();
    let (parent, pinned) = (site.submit(&request()), site.folder.path().join("data"));
    fs::write(&pinned, "").unwrap();
    let built = Request::new(["python", "train.py"])
        .profile("gpu")
        .nodes(2.try_into().unwrap())
        .cpus(1.try_into().unwrap())
        .memory_mb(100.try_into().unwrap())
        .gpus(4)
        .mpi("none")
        .procs_per_node(Procs::Count(2.try_into().unwrap()))
        .time_limit(seconds(600))
        .warn_before(seconds(60))
        .grace(seconds(5))
        .chdir("/")
        .retries(2)
        .resumes(3)
        .restarts(4)
        .hang_timeout(seconds(90))
        .env("A", "b")
        .secret("TOKEN", "x")
        .pin(&pinned)
        .after(parent.clone())
        .key("k".parse().unwrap());
    let body = json!({
        "command": ["python", "train.py"], "name": "baseline", "profile": "gpu", "nodes": 2,
        "cpus": 1, "memory_mb": 100, "gpus": 4, "mpi": "none", "procs_per_node": 2,
        "time_limit_s": 600, "warn_before_s": 60, "grace_s": 5, "chdir": "/", "retries": 2,
        "env": { "A": "b" }, "secrets": { "TOKEN": "x" }, "pins": [{ "path": pinned }],
        "after": parent, "key": "k", "resumes": 3, "restarts": 4, "hang_timeout_s": 90,
    });
    let (_, handle) = site.watch(&parse(body).unwrap());
    assert_eq!(handle.status().name.unwrap().as_str(), "baseline");
    // A repeat of the key is accepted only if it asks for the same run.
    let repeat = block_on(site.cluster.submit_async(&built)).unwrap();
    assert_eq!(repeat.outcome, SubmitOutcome::Existing);
}

pub(crate) fn a_request_cannot_inherit_and_is_validated() {
    let with = |key: &str, value: Value| {
        let mut body = json!({ "command": ["env"] });
        body[key] = value;
        parse(body)
    };
    for (key, value) in [
        ("inherit_all_env", json!(true)),
        ("inherit_env", json!(["HOME"])),
        ("env", json!({ "HOME": null })),
        ("secrets", json!({ "HF_TOKEN": null })),
        ("nodes", json!(0)),
        ("procs_per_node", json!("many")),
        ("after", json!("../etc")),
        ("key", json!("")),
        ("pins", json!([{ "path": "/a", "md5": "0" }])),
    ] {
        assert!(with(key, value).is_err(), "{key}");
    }
    let site = Fixture::new();
    for (key, value, code) in [
        ("command", json!([]), "empty_command"),
        ("nodes", json!(5), "too_many_nodes"),
        ("env", json!({ "HF_TOKEN": "x" }), "env_secret"),
        ("env", json!({ "LD_PRELOAD": "x" }), "env_loads_code"),
        ("time_limit_s", json!(0), "zero_time"),
        ("grace_s", json!(u64::MAX), "grace_too_long"),
        ("retries", json!(1001), "invalid_request"),
        ("profile", json!("other"), "unknown_profile"),
        ("chdir", json!("/nonexistent"), "no_folder"),
        ("pins", json!([{ "path": "/nonexistent" }]), "pin_unreadable"),
    ] {
        let error = block_on(site.cluster.submit_async(&with(key, value).unwrap())).unwrap_err();
        assert_eq!((error.code(), error.kind()), (code, ErrorKind::InvalidInput));
    }
    assert_eq!(site.fake.submitted(), []);
    let run = site.submit(&with("procs_per_node", json!("gpu")).unwrap());
    let after = site.cluster.submit_async(&with("after", json!([run, "run_0"])).unwrap());
    assert_eq!(block_on(after).unwrap_err().code(), "unknown_run");
    // The largest numbers are refused or accepted, but overflow nothing.
    for key in ["time_limit_s", "warn_before_s", "hang_timeout_s"] {
        let submitted = block_on(site.cluster.submit_async(&with(key, json!(u64::MAX)).unwrap()));
        assert!(submitted.err().is_none_or(|it| it.kind() == ErrorKind::InvalidInput), "{key}");
    }
}

pub(crate) fn no_secret_is_serialized_or_quoted() {
    for secrets in [json!("73514"), json!({ "TOKEN": 73514 })] {
        let error = parse(json!({ "command": ["env"], "secrets": secrets })).unwrap_err();
        assert!(!error.to_string().contains("73514"), "{error}");
    }
    let site = Fixture::new();
    let request = request().secret("TOKEN", "hunter2").key("k".parse().unwrap());
    let (_, handle) = site.watch(&request);
    let conflict = block_on(site.cluster.submit_async(&request.clone().retries(1))).unwrap_err();
    let refusal = block_on(site.cluster.submit_async(&request.secret("B", "hunter2\0")));
    let all = json!([handle.status().verbose(), conflict, refusal.unwrap_err()]).to_string();
    assert!(!all.contains("hunter2"), "{all}");
}

pub(crate) fn errors_have_the_kind_of_whoever_can_fix_them() {
    let site = Fixture::new();
    let keyed = request().key("k".parse().unwrap());
    site.submit(&keyed);
    let submit = |cluster: &Cluster, request| block_on(cluster.submit_async(&request)).unwrap_err();
    let real = |keys: &str| {
        let config = Config::parse(&format!("[profiles.p]\n{keys}"), "cluster.toml").unwrap();
        let builder = Cluster::builder(&site.folder).config(config);
        builder.variables([("PATH", "/nonexistent")]).build().unwrap()
    };
    let errors = [
        "../etc".parse::<RunId>().unwrap_err().into(),
        block_on(site.cluster.cancel_async(&"run_0".parse().unwrap())).unwrap_err(),
        submit(&site.cluster, keyed.retries(1)),
        submit(&real(""), request()),
        submit(&real("env = { HF_TOKEN = 'x' }"), request()),
        Cluster::builder(&site.folder).config_file("/nonexistent").build().unwrap_err(),
    ];
    let expected = [
        ("invalid_name", 400),
        ("unknown_run", 404),
        ("key_conflict", 409),
        ("slurm_missing", 500),
        ("env_secret", 500),
        ("config_missing", 500),
    ];
    assert_eq!(errors.map(|error| (error.code(), error.kind().http_status())), expected);
}
