//! Looking at runs: `show`, the filters of `status`, parts of a log, and the ways to name a run.

use std::fs::File;
use std::os::unix::fs::FileExt;

use serde_json::{Value, json};
use slurm_lab::eventually;

use crate::site::{Run, Site};

on_both!(show_follows_the_ranks_from_running_to_exited);

fn show(site: &Site<'_>, run: &str) -> Value {
    site.call(&format!("show --json {run}")).exits(0).json().remove(0)
}

fn finished(site: &Site<'_>, options: &str, script: &str) -> String {
    let run = site.submit(options, script);
    site.call(&format!("wait {run}"));
    run
}

fn show_follows_the_ranks_from_running_to_exited(site: &Site<'_>) {
    let script = "echo up; [ $RANK = 0 ] && exit; until [ -e go ]; do sleep 0.1; done; exit 3";
    let run = site.submit("--nodes 2", script);
    let active = eventually("one rank has exited", || {
        let shown = show(site, &run);
        (shown["ranks"][0]["state"] == "exited").then_some(shown)
    });
    assert_eq!((&active["ranks"][1]["state"], &active["ended"]), (&json!("running"), &json!(null)));
    site.write("go", "");
    site.call(&format!("wait {run}")).exits(3);

    let shown = show(site, &run);
    let mut keys: Vec<_> = shown.as_object().unwrap().keys().map(String::as_str).collect();
    keys.sort_unstable();
    let expected = "attempts backend_id command created ended epoch estimated_start exit_code \
        folder key message name nodes phase profile ranks reason run stale started usage waiting_for";
    assert_eq!(keys.join(" "), expected);
    assert_eq!(shown["command"], json!(["sh", "-c", script]));
    let times = ["created", "started", "ended"].map(|key| shown[key].as_u64().unwrap());
    assert!(times.is_sorted(), "{shown}");
    let attempt = json!({
        "epoch": 0, "backend_id": shown["backend_id"], "started": times[1], "ended": times[2],
        "reason": null, "restarts": 0,
    });
    assert_eq!(shown["attempts"], json!([attempt]));
    let (rank, usage) = (&shown["ranks"][1], &shown["usage"]);
    assert_eq!((&rank["exit_code"], &rank["state"]), (&json!(3), &json!("exited")));
    assert!(rank["node"].is_string() && rank["node"] == shown["nodes"][1], "{shown}");
    assert!(rank["last_output"].is_u64() && usage["max_rss_mib"].is_u64(), "{shown}");
    for key in ["cpu_efficiency", "memory_efficiency"] {
        assert!((0.0..=1.0).contains(&usage[key].as_f64().unwrap()), "{usage}");
    }
    let text = site.call(&format!("show {run}")).exits(0).stdout;
    assert!(text.contains("failed, exit code 3\n") && text.contains("LAST OUTPUT"), "{text}");
}

#[test]
#[ignore = "needs Slurm"]
fn show_says_why_a_job_is_pending_and_when_it_may_start() {
    let site = Site::on_slurm();
    site.configure("", "extra_sbatch = ['--begin=now+2hours']");
    let run = site.submit("", "true");
    let shown = eventually("Slurm has considered the job", || {
        Some(show(&site, &run)).filter(|it| it["waiting_for"].to_string().contains("(BeginTime)"))
    });
    let wait = shown["estimated_start"].as_u64().unwrap() - shown["created"].as_u64().unwrap();
    assert!((7000..7400).contains(&wait), "{shown}");
    assert!(["started", "nodes", "ranks", "usage"].iter().all(|key| shown[key].is_null()));

    let next = site.submit(&format!("--after {run}"), "true");
    assert_eq!(show(&site, &next)["waiting_for"], format!("{run} must complete first"));
    site.call(&format!("cancel {next} {run}")).exits(0);
}

#[test]
fn show_lists_every_attempt_with_its_restarts() {
    let site = Site::here();
    let script =
        "case $OPENAI4S_EPOCH$TORCHELASTIC_RESTART_COUNT in 00) exit 1;; 01) exit 75;; esac";
    let shown = show(&site, &finished(&site, "--resumes 1 --restarts 1", script));
    let attempts = shown["attempts"].as_array().unwrap();
    let counts = Value::from_iter(attempts.iter().map(|it| json!([it["epoch"], it["restarts"]])));
    assert_eq!(counts, json!([[0, 1], [1, 0]]), "{shown}");
    assert!(attempts.iter().all(|it| it["backend_id"].is_string() && it["ended"].is_u64()));
}

#[test]
fn status_shows_only_the_runs_that_pass_every_filter() {
    let site = Site::here();
    let runs = [("--name a", "true"), ("--name a", "false"), ("--name ab", "false")]
        .map(|(options, script)| finished(&site, options, script));
    let listed = |filters: &str| {
        let statuses = site.call(&format!("status --json {filters}")).exits(0).json();
        Vec::from_iter(
            statuses.iter().map(|it| runs.iter().position(|run| it["run"] == *run).unwrap()),
        )
    };
    assert_eq!(listed("--phase failed"), [1, 2]);
    assert_eq!(listed("--phase failed --phase completed --since 1h"), [0, 1, 2]);
    assert_eq!(listed("--name a"), [0, 1]);
    assert_eq!(listed("--name a --phase failed"), [1]);
    assert_eq!(listed("--since 0s"), [0; 0]);
    site.call("status --json --phase done").fails(2, "usage");
}

#[test]
fn a_key_or_a_unique_prefix_names_a_run_and_an_exact_id_wins() {
    let site = Site::here();
    let first = finished(&site, "--key exp/1", "echo first");
    for word in ["exp/1", "run_", &first[..12], &first[4..10]] {
        assert_eq!(site.status(word)["run"], first, "{word}");
    }
    assert_eq!(site.call("logs exp/1").exits(0).stdout, "first\n");
    let second = finished(&site, &format!("--key {first} --after exp/1"), "true");
    assert_eq!(site.status(&first)["run"], first);
    assert_eq!(site.status(&second)["phase"], "completed");

    let message = site.call("cancel --json run_").fails(1, "ambiguous_run");
    assert!(message.contains(&first) && message.contains(&second), "{message}");
    site.call("show --json nightly").fails(1, "unknown_run");
}

#[test]
fn logs_gives_one_ranks_bytes_and_the_last_lines() {
    let site = Site::here();
    let script = r#"if [ $RANK = 1 ]; then printf '[0] a\nb\n\377c'; touch done; else
        until [ -e done ]; do sleep 0.1; done; seq 500; fi"#;
    let run = finished(&site, "--nodes 2", script);
    let logs =
        |options: &str| site.command(&format!("logs {options} {run}")).output().unwrap().stdout;
    assert_eq!(logs("--rank 1"), b"[0] a\nb\n\xffc");
    assert_eq!(logs("--rank 1 --tail 2"), b"b\n\xffc");
    assert_eq!(logs("--rank 1 --tail 99"), logs("--rank 1"));
    assert_eq!(logs("--rank 0 --tail 2 --follow"), b"499\n500\n");
    assert_eq!([logs("--tail 0"), logs("--rank 1 --tail 0")], [b""; 2]);
    let whole = logs("");
    let lines: Vec<_> = whole.split_inclusive(|byte| *byte == b'\n').collect();
    assert_eq!(logs("--tail 3"), lines[lines.len() - 3..].concat());
    site.call(&format!("logs --json --rank 2 {run}")).fails(1, "invalid_request");
}

#[test]
fn a_tail_that_is_followed_goes_on_with_new_lines() {
    let site = Site::here();
    let run =
        site.submit("--nodes 2", "seq 3; until [ -e go ]; do sleep 0.1; done; echo end $RANK");
    eventually("the rank has printed", || {
        site.call(&format!("logs --rank 1 {run}")).stdout.ends_with("3\n").then_some(())
    });
    let following = site.command(&format!("logs -f --rank 1 --tail 1 {run}")).started(1);
    assert_eq!(following.seen, ["3"]);
    site.write("go", "");
    assert_eq!(following.ended().exits(0).stdout, "end 1\n");
}

#[test]
fn a_tail_does_not_read_the_start_of_a_huge_log() {
    let site = Site::here();
    let run = finished(&site, "--nodes 2", "echo start");
    let log = site.path(&format!("data/cluster-work/runs/{run}/stdout"));
    let end = "\n[0] a\n[1] b\n".repeat(100);
    // The terabyte before this is a hole, which takes no room.
    File::options().write(true).open(log).unwrap().write_all_at(end.as_bytes(), 1 << 40).unwrap();
    assert_eq!(site.call(&format!("logs --tail 1 {run}")).exits(0).stdout, "[1] b\n");
    assert_eq!(site.call(&format!("logs --tail 2 --rank 1 {run}")).exits(0).stdout, "b\nb\n");
}
