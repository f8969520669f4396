//! Restarts in place, hangs, and what an attempt records about its ranks.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::Value;

use crate::site::{Run, Site};

on_both!(
    failed_ranks_start_again_with_a_new_port_and_nothing_left_of_the_old,
    a_hang_names_the_ranks_that_still_run,
    the_report_has_each_ranks_end_and_the_usage_of_exited_children,
);

/// The report of the only run's first attempt.
fn report(site: &Site<'_>) -> Value {
    let found = site.tool("find", "data -name progress").ran().exits(0);
    serde_json::from_str(&site.read(found.stdout.trim())).unwrap()
}

fn failed_ranks_start_again_with_a_new_port_and_nothing_left_of_the_old(site: &Site<'_>) {
    let script = r#"
        n=$TORCHELASTIC_RESTART_COUNT
        for pid in $(cat daemon.$((n - 1)).* 2>/dev/null); do kill -0 $pid 2>/dev/null && echo left; done
        setsid sleep 600 & echo $! > daemon.$n.$RANK
        printf '%s' "$n/$TORCHELASTIC_MAX_RESTARTS $MASTER_PORT"; touch printed.$n.$RANK
        [ $n = 2 ] && exit
        [ $RANK = 0 ] && exec sleep 600
        until [ -e printed.$n.0 ]; do sleep 0.02; done; exit 3"#;
    let ran = site.script("run --nodes 2 --restarts 5", script).ran().exits(0);

    let lines: Vec<_> = ran.sorted_lines().iter().map(|it| it.rsplit_once(' ').unwrap()).collect();
    let (starts, ports): (Vec<_>, Vec<_>) = lines.into_iter().unzip();
    assert_eq!(starts, ["[0] 0/5", "[0] 1/5", "[0] 2/5", "[1] 0/5", "[1] 1/5", "[1] 2/5"]);
    assert!(ports[..3] == ports[3..] && ports[0] != ports[1] && ports[1] != ports[2], "{ports:?}");
    assert!(ran.stderr.contains("restart 2 of 5: rank 1 exited with code 3"), "{}", ran.stderr);
    assert_eq!(report(site)["restarts"], 2);
    site.assert_nothing_left();
}

fn a_hang_names_the_ranks_that_still_run(site: &Site<'_>) {
    let script = "[ $RANK = 0 ] || exec sleep 600";
    let run = site.submit("--nodes 2 --hang-timeout 2s", script);
    site.call(&format!("wait {run}")).exits(124);
    let (status, report) = (site.status(&run), report(site));
    assert_eq!([&status["phase"], &status["reason"]], ["failed", "hung"]);
    let place = format!("with rank 1 on {} still", report["nodes"][1].as_str().unwrap());
    assert!(status["message"].as_str().unwrap().contains(&place), "{status}");
}

fn the_report_has_each_ranks_end_and_the_usage_of_exited_children(site: &Site<'_>) {
    let script = r#"
        if [ $RANK = 0 ]; then echo hello; touch printed; exec sleep 600; fi
        dd if=/dev/zero of=/dev/null bs=40M count=1 2>/dev/null
        (ulimit -St 1; ulimit -c 0; while :; do :; done) & wait 2>/dev/null
        until [ -e printed ]; do sleep 0.02; done; exit 4"#;
    site.script("run --nodes 2", script).ran().exits(4);
    let report = report(site);
    let (ranks, usage) = (&report["ranks"], &report["usage"]);
    assert_eq!([&ranks[0]["exit_code"], &ranks[1]["exit_code"], &ranks[1]["node"]], [143, 4, 1]);
    let times = [&report["started"], &ranks[0]["last_output"], &report["ended"]];
    assert!(times.map(|time| time.as_u64().unwrap()).is_sorted(), "{report}");
    assert!((800..3000).contains(&usage["cpu_time"].as_u64().unwrap()), "{usage}");
    assert!((40..100).contains(&(usage["peak_memory_bytes"].as_u64().unwrap() >> 20)), "{usage}");
    if site.lab.is_some() {
        assert_eq!(usage["allocated_memory_bytes"], 100 << 20);
        assert!(usage["allocated_cpus"].as_u64() >= Some(2), "{usage}");
    }
}

#[test]
fn the_last_failure_ends_the_run_once_the_restarts_are_used_up() {
    let site = Site::here();
    let script = "echo $TORCHELASTIC_RESTART_COUNT; exit $((75 + TORCHELASTIC_RESTART_COUNT))";
    assert_eq!(site.script("run --restarts 2", script).ran().exits(77).stdout, "0\n1\n2\n");
}

#[test]
fn an_interrupted_run_is_not_restarted() {
    let site = Site::here();
    let running =
        site.script("run --restarts 2", "echo x >> starts; echo up; sleep 600").started(1);
    assert_ne!(running.signal(Signal::INT).code, Some(0));
    assert_eq!(site.read("starts"), "x\n");
}

#[test]
fn a_restart_does_not_run_a_pinned_file_that_has_changed() {
    let site = Site::here();
    site.write("pinned", "");
    let ran = site.script("run --restarts 2 --pin pinned", "echo x >> pinned; exit 1").ran();
    assert!(ran.exits(125).stderr.contains("has changed"));
    assert_eq!(site.read("pinned"), "x\n");
}

#[test]
fn a_hung_run_restarts_if_it_may() {
    let script = "[ $TORCHELASTIC_RESTART_COUNT = 0 ] && exec sleep 600; echo $OPENAI4S_HEARTBEAT";
    let site = Site::here();
    let ran = site.script("run --restarts 1 --hang-timeout 2s", script).ran().exits(0);
    assert!(ran.stderr.contains("restart 1 of 1: no rank printed"), "{}", ran.stderr);
    assert!(ran.stdout.starts_with('/') && !fs::exists(ran.stdout.trim()).unwrap());
}

#[test]
fn setup_one_ranks_heartbeat_and_a_blocked_reader_are_not_hangs() {
    let site = Site::here();
    site.configure("", "setup = ['sleep 3']");
    let script = r#"
        if [ $RANK = 1 ]; then
            for step in $(seq 30); do touch -d 2001-01-01 "$OPENAI4S_HEARTBEAT"; sleep 0.1; done
            yes | head -c 2000000
        fi"#;
    let running = site.script("run --nodes 2 --hang-timeout 2s", script).started(1);
    thread::sleep(Duration::from_secs(4));
    let ran = running.ended().exits(0);
    assert_eq!(ran.stdout.lines().collect::<BTreeSet<_>>(), ["[1] y"].into());
}

#[test]
#[ignore = "needs Slurm"]
fn a_suspended_job_has_not_hung() {
    let site = Site::on_slurm();
    let script = "until [ -e resumed ]; do echo step; sleep 0.2; done";
    let running = site.script("run --nodes 2 --hang-timeout 4s", script).started(1);
    let job = site.jobs("R", "%i").remove(0);
    site.tool("scontrol", &format!("suspend {job}")).ran().exits(0);
    thread::sleep(Duration::from_secs(8));
    site.tool("scontrol", &format!("resume {job}")).ran().exits(0);
    thread::sleep(Duration::from_secs(2));
    site.write("resumed", "");
    running.ended().exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_cancelled_job_is_not_restarted() {
    let site = Site::on_slurm();
    let script = "trap 'exit 1' TERM; echo $RANK >> starts; echo up; sleep 600 & wait";
    let running = site.script("run --nodes 2 --restarts 3", script).started(2);
    site.tool("scancel", &site.jobs("R", "%i")[0]).ran().exits(0);
    running.ended().exits(125);
    assert_eq!(site.read("starts").lines().count(), 2);
}

#[test]
#[ignore = "needs Slurm"]
fn restarts_with_mpi_are_refused_before_any_rank_starts() {
    let site = Site::on_slurm();
    let ran = site.script("run --mpi pmi2 --restarts 1", "touch started").ran().exits(125);
    assert!(ran.stderr.contains("MPI") && !site.path("started").exists(), "{}", ran.stderr);
}

#[test]
fn a_ranks_log_has_its_exact_bytes_across_a_restart() {
    let script = r#"
        n=$TORCHELASTIC_RESTART_COUNT
        printf "$RANK\n[0] \377"; printf "e$RANK" >&2; touch printed.$n.$RANK
        until [ -e printed.$n.0 ] && [ -e printed.$n.1 ]; do sleep 0.02; done; exit $((1 - n))"#;
    let site = Site::here();
    let run = site.submit("--nodes 2 --restarts 1", script);
    let logs = |options| site.command(&format!("logs {run} {options}")).output().unwrap();
    assert_eq!(logs("--rank 1 --follow").stdout, b"1\n[0] \xff".repeat(2));
    assert_eq!(logs("--rank 0 --stderr").stdout, b"e0e0");
}
