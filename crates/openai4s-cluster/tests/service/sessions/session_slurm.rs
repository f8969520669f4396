//! Sessions on a real Slurm.

use std::path::PathBuf;
use std::{env, fs};

use openai4s_cluster::worker_session::Error;
use openai4s_cluster::{Cancel, Cluster, Continuity, Phase, Request, SessionStream};
use serde_json::{Value, json};
use slurm_lab::{Daemon, Lab, eventually};

use super::session_recovery::notebook_survives_kills;
use super::support::{Site, ask, connect, read_error, receive, send, shell, start};
use crate::fixture::seconds;

const PREEMPTING: &str = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE
PartitionName=urgent Nodes=n[1-4] PriorityTier=10";

fn site_on(lab: &Lab) -> Site {
    let folder = tempfile::tempdir().unwrap();
    let config = "[cluster]\npoll_interval_s = 1\n[profiles.cpu]\nmemory_mb = 100";
    fs::write(folder.path().join("cluster.toml"), config).unwrap();
    let variables = env::vars_os().chain([("SLURM_CONF".into(), lab.conf().into())]);
    Site { cluster: Cluster::builder(&folder).variables(variables).build().unwrap(), folder }
}

fn await_empty_queue(lab: &Lab) {
    eventually("the queue is empty", || {
        lab.run(&["squeue", "--noheader"]).is_empty().then_some(())
    });
}

pub(crate) fn sessions_on_slurm_survive_the_service_and_give_their_jobs_back() {
    let lab = Lab::without_accounting("");
    let site = site_on(&lab);
    notebook_survives_kills(site.folder.path(), || lab.command(env::current_exe().unwrap()));
    assert_eq!(lab.run(&["squeue", "--noheader"]), "");

    let sessions = site.cluster.sessions().idle_timeout(seconds(12)).build().unwrap();
    let idle = connect(&start(&sessions, &shell("cat"))).0;
    assert_eq!(read_error(&idle).code(), "session_idle");
    await_empty_queue(&lab);
    sessions.server().shutdown();

    let sessions = site.cluster.sessions().service_timeout(seconds(5)).build().unwrap();
    drop(connect(&start(&sessions, &shell("sleep 300"))));
    drop(sessions);
    await_empty_queue(&lab);
}

pub(crate) fn a_service_can_restart_while_slurm_is_down() {
    let lab = Lab::without_accounting("MessageTimeout=2");
    let site = site_on(&lab);
    let sessions = site.sessions();
    let session = start(&sessions, &shell("cat"));
    assert_eq!(ask(&connect(&session).0, "before"), "before");
    sessions.server().shutdown();
    lab.stop(Daemon::Controller);
    let session = site.sessions().attach(session.id()).unwrap();
    assert_eq!(ask(&connect(&session).0, "during"), "during");
    lab.restart(Daemon::Controller);
}

pub(crate) fn a_preemption_on_slurm_is_reported_while_the_job_waits_again() {
    let lab = Lab::with_quick_requeue(PREEMPTING);
    let site = site_on(&lab);
    // It answers `SIGTERM` as a program that saves its work does.
    let script =
        "trap 'exit 0' TERM; while read line; do echo $OPENAI4S_EPOCH:$last; last=$line; done";
    let session = start(&site.sessions(), &shell(script).retries(1));
    let old = connect(&session).0;
    assert_eq!([ask(&old, "kept"), ask(&old, "kept")], ["0:", "0:kept"]);

    let urgent = ["-p", "urgent", "-N4", "--exclusive", "-o", "/dev/null", "--wrap", "sleep 300"];
    let urgent = lab.run(&[&["sbatch", "--parsable"][..], &urgent].concat());
    assert!(matches!(read_error(&old), Error::StateLost { attempt: 1, .. }));
    lab.run(&["scancel", &urgent]);

    let (new, continuity) = connect(&session);
    assert_eq!((continuity, ask(&new, "anything").as_str()), (Continuity::Replaced, "1:"));
    assert_eq!(session.close(&Cancel::new()).unwrap().phase, Phase::Cancelled);
    await_empty_queue(&lab);
}

/// The Python that `.ci/install-openai4s` gave the package.
fn openai4s_python() -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| env::home_dir().unwrap().join(".cache"));
    let python = cache.join("openai4s-cluster/openai4s/bin/python");
    assert!(python.exists(), "run .ci/install-openai4s");
    python
}

/// Sends a request of the package's own protocol, and returns the reply of the given type.
fn call(stream: &SessionStream, request: &Value, reply_type: &str) -> Value {
    send(stream, &format!("{request}\n"));
    loop {
        let line: String =
            std::iter::repeat_with(|| receive(stream, 1)).take_while(|it| it != "\n").collect();
        let reply: Value = serde_json::from_str(&line).unwrap();
        if reply["type"] == "host_call" {
            // The kernel asks its service about the provenance of files, and we know of none.
            let answer = json!({"type": "host_response", "id": reply["id"], "data": null});
            send(stream, &format!("{answer}\n"));
        } else if reply["type"] != "stdout_chunk" {
            assert_eq!((&reply["type"], &reply["id"]), (&json!(reply_type), &request["id"]));
            return reply;
        }
    }
}

pub(crate) fn the_openai4s_worker_keeps_a_variable_between_cells() {
    let lab = Lab::without_accounting("");
    let site = site_on(&lab);
    let command = [openai4s_python(), "-m".into(), "openai4s.kernel.worker".into()];
    let sessions = site.sessions();
    let session =
        start(&sessions, &Request::new(command).chdir(&site.folder).time_limit(seconds(300)));
    let stream = connect(&session).0;
    let key = "5a".repeat(32);
    call(
        &stream,
        &json!({"type": "initialize", "id": "0", "skill_attestation_key": key}),
        "initialized",
    );
    let execute = |stream: &SessionStream, id: &str, code: &str| {
        let reply = call(stream, &json!({"type": "execute", "id": id, "code": code}), "response");
        assert_eq!(reply["error"], Value::Null);
        reply["stdout"].as_str().unwrap().to_owned()
    };
    execute(&stream, "1", "import os; answer = 6 * 7");
    let job = lab.run(&["squeue", "--noheader", "--format=%i"]);
    let printed = execute(&stream, "2", "print(answer, os.environ['SLURM_JOB_ID'])");
    assert_eq!(printed, format!("42 {job}\n"));

    sessions.server().shutdown();
    let stream = connect(&site.sessions().attach(session.id()).unwrap()).0;
    assert_eq!(execute(&stream, "3", "print(answer + 1)"), "43\n");
    send(&stream, "{\"type\": \"shutdown\"}\n");
    assert_eq!(site.wait(session.id()).phase, Phase::Completed);
}
