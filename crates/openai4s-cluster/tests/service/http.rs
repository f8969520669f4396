//! The example service, over HTTP on loopback.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use openai4s_cluster::{RunId, Stream};
use serde_json::{Value, json};
use slurm_lab::Lab;
use tokio::net::TcpListener;

use crate::axum_service;
use crate::client::{Client, TOKEN};
use crate::fixture::{Fixture, block_on};

/// With this variable, the test program is the example service.
pub(crate) const ACT_AS_SERVICE: &str = "ACT_AS_EXAMPLE_SERVICE";

fn run_of((_, body): &(u16, Value)) -> String {
    body["run"].as_str().unwrap_or_else(|| panic!("{body}")).to_owned()
}

pub(crate) fn the_routes_work_with_the_fake() {
    let site = Fixture::new();
    block_on(async {
        let app = axum_service::app(site.cluster.clone(), TOKEN).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = Client { address: listener.local_addr().unwrap(), token: TOKEN };
        tokio::spawn(axum::serve(listener, app).into_future());
        tokio::task::spawn_blocking(move || use_every_route(&site, &client)).await.unwrap();
    });
}

fn use_every_route(site: &Fixture, client: &Client) {
    let request = json!({ "command": ["train"], "retries": 1 });
    let (first, repeat) = (client.submit("a", &request), client.submit("a", &request));
    let run = run_of(&first);
    assert_eq!((first.0, repeat.0, run_of(&repeat)), (201, 200, run.clone()));

    // The service retries the run although no client is asking.
    let id: RunId = run.parse().unwrap();
    site.fake.preempt(&id).unwrap();
    assert_eq!(site.fake.submitted().len(), 2);
    assert_eq!(client.json(&format!("GET /runs/{run}")).1["epoch"], 1);

    let phases = client.phases(&run);
    site.fake.write_output(&id, Stream::Stdout, "loss 0.1\n").unwrap();
    site.fake.finish(&id).unwrap();
    assert_eq!(Vec::from_iter(phases), ["pending", "active", "completed"]);
    assert_eq!(client.stdout(&run), "loss 0.1\n");

    let other = run_of(&client.submit("b", &request));
    assert_eq!(client.json(&format!("DELETE /runs/{other}")).1["phase"], "cancelled");
    assert_eq!(client.json("GET /metrics").1["runs"]["completed"], 1);

    let stranger = Client { address: client.address, token: "wrong" };
    let refusals = [
        (stranger.json("GET /metrics"), 401, "unauthorized"),
        (client.submit("a", &json!({ "command": ["other"] })), 409, "key_conflict"),
        (client.submit("c", &json!({ "command": ["a"], "gpus": 9 })), 400, "too_many_gpus"),
        (client.submit("c", &json!({ "comand": ["a"] })), 400, "invalid_request"),
        (client.json("GET /runs/run_0"), 404, "unknown_run"),
        (client.json("DELETE /runs/a.b"), 400, "invalid_name"),
    ];
    for ((code, body), expected_code, error) in refusals {
        assert_eq!((code, body["error"].as_str()), (expected_code, Some(error)));
    }
}

/// The service as a process of its own. Dropping it sends `SIGKILL`.
struct Service(Child);

impl Service {
    fn start(mut command: Command, data_folder: &Path) -> (Self, Client) {
        command.env(ACT_AS_SERVICE, "1").env("SERVICE_TOKEN", TOKEN).arg(data_folder).arg("0");
        let mut service = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(service.0.stdout.take().unwrap()).lines().next();
        let address = line.unwrap().unwrap().trim_start_matches("listening on ").parse().unwrap();
        (service, Client { address, token: TOKEN })
    }

    fn threads(&self) -> usize {
        fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap().count()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

pub(crate) fn local_runs_survive_a_kill_of_the_service() {
    let folder = tempfile::tempdir().unwrap();
    survive_a_kill(folder.path(), 8, || Command::new(env::current_exe().unwrap()));
}

pub(crate) fn slurm_runs_survive_a_kill_of_the_service() {
    let (lab, folder) = (Lab::without_accounting(""), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("cluster.toml"), "[profiles.cpu]\nmemory_mb = 100").unwrap();
    survive_a_kill(folder.path(), 1, || lab.command(env::current_exe().unwrap()));
    assert_eq!(lab.run(&["squeue", "--noheader"]), "");
    assert_eq!(lab.run(&["squeue", "--noheader", "--states=all"]).lines().count(), 2);
}

/// One run completes after the restart, and `others` are cancelled after it.
fn survive_a_kill(folder: &Path, others: usize, command: impl Fn() -> Command) {
    let script = "echo before; until [ -e go ]; do sleep 0.1; done; echo after";
    let request = json!({ "command": ["sh", "-c", script], "chdir": folder, "time_limit_s": 300 });
    let sleep = json!({ "command": ["sleep", "300"] });

    let (service, client) = Service::start(command(), folder);
    let run = run_of(&client.submit("first", &request));
    let others: Vec<_> =
        (0..others).map(|key| run_of(&client.submit(&key.to_string(), &sleep))).collect();
    assert!(client.phases(&run).any(|phase| phase == "active"));
    assert!(service.threads() <= 1 + 7, "{} threads", service.threads());
    drop(service);

    let (_service, client) = Service::start(command(), folder);
    let repeat = client.submit("first", &request);
    assert_eq!((repeat.0, run_of(&repeat)), (200, run.clone()));
    let phases = client.phases(&run);
    fs::write(folder.join("go"), "").unwrap();
    assert_eq!(phases.last().unwrap(), "completed");
    assert_eq!(client.stdout(&run), "before\nafter\n");
    for run in others {
        assert_eq!(client.json(&format!("DELETE /runs/{run}")).1["phase"], "cancelled");
    }
}
