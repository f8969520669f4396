//! The stored runs: their format, damage to them, and pruning.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::site::{Run, Site};

fn finished(site: &Site<'_>, options: &str) -> String {
    let run = site.submit(options, "echo kept");
    site.call(&format!("wait {run}")).exits(0);
    run
}

#[test]
fn a_journal_of_format_1_opens_whole() {
    let site = Site::here();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runs/fixtures/journal-1");
    assert!(
        Command::new("cp")
            .arg("-R")
            .arg(fixture)
            .arg(site.path("data"))
            .status()
            .unwrap()
            .success()
    );
    // Without Slurm's tools, the runs that are live can only be stale.
    let ran =
        site.command("status --json --verbose").env("PATH", site.path("empty")).ran().exits(0);
    let fields = ["key", "profile", "phase", "reason", "epoch", "exit_code", "stale", "backend_id"];
    let read: Vec<_> =
        ran.json().iter().map(|status| json!(fields.map(|field| status[field].clone()))).collect();
    let expected: Vec<serde_json::Value> =
        serde_json::from_str(&site.read("data/expected.json")).unwrap();
    assert_eq!(read, expected);
    site.call("submit --json --key nightly -- other").fails(1, "key_conflict");
}

#[test]
fn a_damaged_entry_is_reported_and_costs_no_other_run() {
    let site = Site::here();
    let (damaged, whole) = (finished(&site, "--key k"), finished(&site, ""));
    let name = format!("data/cluster/runs/done/{damaged}");
    let entry = site.read(&name);
    for bytes in
        ["", &entry[..entry.len() / 2], &entry.replace("\"exit_code\":0", "\"exit_code\":1")]
    {
        site.write(&name, bytes);
        let ran = site.call("status --json");
        assert_eq!(ran.json()[0]["run"], whole.as_str());
        assert!(ran.fails(1, "journal_damaged").contains(&damaged));
        // Doubt must not make a second run of the key.
        site.script("submit --json --key k", "echo kept").ran().fails(1, "journal_damaged");
    }
    site.write(&name, entry.replacen(" 1 ", " 2 ", 1));
    site.call(&format!("status --json {damaged}")).fails(1, "journal_too_new");
    assert_eq!(site.status(&whole)["phase"], "completed");
    finished(&site, "");
}

#[test]
fn pruning_forgets_only_old_runs_that_have_ended() {
    let site = Site::here();
    let old = finished(&site, "--key k");
    let live = site.submit("", "sleep 600");
    assert_eq!(site.call("prune --json").exits(0).stdout, "");
    assert_eq!(site.call("prune --json --older-than 0s").exits(0).json(), [json!({ "run": old })]);
    assert_eq!(site.statuses().len(), 1);
    assert_eq!(fs::read_dir(site.path("data/cluster-work/runs")).unwrap().count(), 1);
    assert_ne!(finished(&site, "--key k"), old);
    site.call(&format!("cancel {live}")).exits(0);
}

#[test]
fn an_id_cannot_name_another_file() {
    Site::here().call("status --json ../../cluster.toml").fails(1, "invalid_name");
}
