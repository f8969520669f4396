//! A data folder that release 0.1.0 wrote opens whole. `fixtures/record-release` recorded it.
//!
//! The folder stores absolute paths under `/srv`. Each command here runs in a mount namespace that
//! has a copy of the fixture there, so no stored byte has to be edited.

use std::process::Command;

use serde_json::{Value, json};
use slurm_lab::Lab;

use crate::site::{PROGRAM, Ran, Run, Site};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runs/fixtures/release-0.1.0/.");

/// The requests that have keys, as the options and the command that were recorded.
const KEYED: [(&str, &[&str], &[&str]); 4] = [
    ("queued", &["--profile=later", "--retries=2", "--secret=API_TOKEN"], &["true"]),
    (
        "greeting",
        &["--profile=local", "--env=WHO=café, world", "--pin=input"],
        &["sh", "-c", r#"echo "hello $WHO"; echo warning >&2"#],
    ),
    ("gang", &["--profile=cpu", "--nodes=2", "--time=10m"], &["printenv", "RANK"]),
    ("unobserved", &["--profile=cpu"], &["echo", "unobserved"]),
];

struct ReleasedFolder<'a> {
    site: Site<'a>,
    /// What the release's own `status` printed.
    statuses: Vec<Value>,
}

impl<'a> ReleasedFolder<'a> {
    fn copy_to(site: Site<'a>) -> Self {
        // Git does not keep the modes, and the secret must be private.
        let script = r#"cp -R "$0" . && chmod -R go= ."#;
        site.tool("sh", "-c").args([script, FIXTURE]).ran().exits(0);
        let statuses = site.read("statuses.jsonl");
        let statuses = statuses.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        Self { site, statuses }
    }

    /// Also queues the fixture's pending jobs again. A new lab gives them their recorded ids.
    fn with_queue(lab: &'a Lab) -> Self {
        let folder = Self::copy_to(Site::on(lab));
        for job in folder.site.read("queue").lines() {
            let (name, comment) = job.split_once(' ').unwrap();
            let sbatch = ["sbatch", "--begin=2100-01-01", "--wrap=true"];
            lab.run(&[&sbatch[..], &["--job-name", name, "--comment", comment]].concat());
        }
        folder
    }

    fn command(&self, words: &str) -> Command {
        let mut command = self.site.tool("unshare", "--mount sh -ec");
        command.args([r#"mount --bind . /srv; cd /srv; exec "$0" "$@""#, PROGRAM]);
        command.args(words.split_whitespace());
        command.env("OPENAI4S_DATA_DIR", "/srv/data").env("API_TOKEN", "made-up");
        command
    }

    fn call(&self, words: &str) -> Ran {
        self.command(words).ran()
    }

    /// The id of the first run whose status has this value.
    fn run_with(&self, field: &str, value: impl Into<Value>) -> &str {
        let value = value.into();
        self.statuses.iter().find(|status| status[field] == value).unwrap()["run"].as_str().unwrap()
    }
}

/// The fields of a status that may never change. Its message may, and it may gain fields.
fn stable_fields(statuses: &[Value]) -> Vec<Value> {
    let fields =
        ["run", "key", "profile", "phase", "reason", "epoch", "exit_code", "stale", "backend_id"];
    statuses.iter().map(|status| json!(fields.map(|field| &status[field]))).collect()
}

#[test]
#[ignore = "needs Slurm and root"]
fn released_runs_keep_their_statuses_and_logs_and_can_be_cancelled() {
    let lab = Lab::without_accounting("");
    let folder = ReleasedFolder::with_queue(&lab);
    let statuses = folder.call("status --json --verbose").exits(0).json();
    assert_eq!(stable_fields(&statuses), stable_fields(&folder.statuses));

    let logs = |options, run| folder.call(&format!("logs {options} {run}")).exits(0);
    let (greeting, failed) = (folder.run_with("key", "greeting"), folder.run_with("exit_code", 3));
    assert_eq!(logs("", greeting).stdout, "hello café, world\n");
    assert_eq!(logs("--stderr", greeting).stdout, "warning\n");
    assert_eq!(logs("", folder.run_with("key", "gang")).sorted_lines(), ["[0] 0", "[1] 1"]);
    assert_eq!(logs("--follow", folder.run_with("key", "unobserved")).stdout, "unobserved\n");
    assert_eq!(logs("", failed).stdout, "failing\n");
    folder.call(&format!("wait {failed}")).exits(3);

    let queued = folder.run_with("key", "queued");
    let cancelled = folder.call(&format!("cancel --json {queued}")).exits(0).json();
    assert_eq!(cancelled[0]["reason"], "user_cancelled");
    let dependent = folder.run_with("key", "dependent");
    folder.call(&format!("wait --json {dependent}")).fails(125, "dependency_failed");
    assert_eq!(lab.run(&["squeue", "--noheader"]), "");
    assert_eq!(Site::files_with(&folder.site.path("data"), "made-up"), [""; 0]);

    assert_eq!(folder.call("prune --json --older-than 0s").exits(0).json().len(), statuses.len());
}

#[test]
#[ignore = "needs Slurm and root"]
fn released_keys_give_the_same_run_and_refuse_a_changed_request() {
    let lab = Lab::without_accounting("");
    let folder = ReleasedFolder::with_queue(&lab);
    let after = format!("--after={}", folder.run_with("key", "queued"));
    let dependent = ("dependent", &["--profile=cpu", &after][..], &["true"][..]);
    for (key, options, argv) in KEYED.into_iter().chain([dependent]) {
        let mut submit = folder.command(&format!("submit --json --key {key}"));
        let repeated = submit.args(options).arg("--").args(argv).ran().exits(0).json().remove(0);
        assert_eq!(repeated["outcome"], "existing", "{key}");
        assert_eq!(repeated["run"], folder.run_with("key", key));
        submit.arg("changed").ran().fails(1, "key_conflict");
    }
}

#[test]
#[ignore = "needs root"]
fn released_fence_still_refuses_what_it_refused() {
    let folder = ReleasedFolder::copy_to(Site::here());
    let consume = |name| folder.call(&format!("cred consume --json {name}.json"));
    consume("spent").fails(1, "replayed");
    consume("stale").fails(1, "stale_epoch");
    consume("revoked").fails(1, "revoked");
    assert_eq!(consume("unspent").exits(0).json()[0]["rank"], 1);
    consume("unspent").fails(1, "replayed");
}
