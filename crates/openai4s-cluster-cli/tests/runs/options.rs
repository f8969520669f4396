//! The options that name, size and stop one run, and the profile keys behind them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::{Pid, Signal, kill_process};
use slurm_lab::eventually;

use crate::site::{PROGRAM, Run, Site};

on_both!(a_second_ctrl_c_kills_ranks_that_are_in_their_grace, warn_before_signals_the_ranks);

fn a_second_ctrl_c_kills_ranks_that_are_in_their_grace(site: &Site<'_>) {
    site.configure("", "grace_s = 0");
    let script = "trap 'sleep 1; touch saved' TERM; echo up; while :; do sleep 0.1; done";
    let mut running = site.script("run --grace 20m", script).started(1);
    let pid = Pid::from_child(&running.child);
    kill_process(pid, Signal::INT).unwrap();
    site.await_file("saved");
    kill_process(pid, Signal::INT).unwrap();
    let ended = eventually("the run has ended", || running.child.try_wait().unwrap());
    assert_eq!(ended.code(), Some(130));
    site.assert_nothing_left();
}

fn warn_before_signals_the_ranks(site: &Site<'_>) {
    let script = "trap 'echo warned; exit 0' USR1; while :; do sleep 0.1; done";
    let ran = site.script("run --time 60s --warn-before 52s", script).ran().exits(0);
    assert_eq!(ran.stdout, "warned\n");
}

#[test]
fn status_shows_the_name_and_the_time_of_creation() {
    let site = Site::here();
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let before = now();
    site.call("run -- true").exits(0);
    assert!(!site.call("status").stdout.contains("NAME"));
    site.command("run --name").args(["lr 0.1 β", "--", "true"]).ran().exits(0);
    let statuses = site.call("status --json").json();
    assert!(statuses[0]["name"].is_null() && statuses[1]["name"] == "lr 0.1 β", "{statuses:?}");
    assert!((before..=now()).contains(&statuses[1]["created"].as_u64().unwrap()));
    assert!(site.call("status").stdout.lines().nth(2).unwrap().contains("  lr 0.1 β  "));
}

#[test]
fn this_machine_takes_any_size_but_no_mpi() {
    let site = Site::here();
    site.call("run --cpus 999 --mem 9T --gpus 8 --mpi none -- true").exits(0);
    site.call("run --json --mpi pmi2 -- true").fails(125, "mpi_needs_slurm");
}

#[test]
fn the_longest_grace_and_warning_are_run_or_refused_without_a_crash() {
    let site = Site::here();
    let forever = format!("{}s", u64::MAX);
    site.script(&format!("run --time 1h --warn-before {forever}"), "exit 3").ran().exits(3);
    site.call(&format!("run --json --grace {forever} -- true")).fails(125, "grace_too_long");
}

#[test]
fn a_profiles_worker_program_and_interface_are_used() {
    let site = Site::here();
    let marker = site.path("used");
    site.write("data/worker", format!("#!/bin/sh\ntouch {marker:?}\nexec {PROGRAM:?} \"$@\"\n"));
    fs::set_permissions(site.path("data/worker"), fs::Permissions::from_mode(0o755)).unwrap();
    site.configure("", "worker_program = 'worker'\ninterface = 'lo'");
    assert_eq!(site.call("run -- printenv MASTER_ADDR").exits(0).stdout, "127.0.0.1\n");
    assert!(marker.exists());
    site.configure("", "interface = 'absent0'");
    assert!(site.call("run -- true").exits(125).stderr.contains("absent0"));
}

#[test]
fn a_runs_reason_gets_its_hint_in_every_message() {
    let site = Site::here();
    let failed = site.call("run --json --time 1s -- sleep 600").fails(124, "time_limit_exceeded");
    let stored = site.statuses()[0]["message"].to_string();
    for message in [failed, stored, site.call("status --verbose").stderr] {
        assert_eq!(message.matches("--time").count(), 1, "{message}");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn slurm_gets_the_sizes_and_the_name_of_the_run() {
    let site = Site::on_slurm();
    site.configure("", "partition = 'gpu'\nmax_cpus = 2\nmax_memory_mb = 300\nmax_gpus = 1");
    let script =
        "echo $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $SLURM_GPUS_ON_NODE $SLURM_JOB_NAME";
    let said =
        site.script("run --name tuning --cpus 2 --mem 0.25G --gpus 1", script).ran().exits(0);
    assert!(said.stdout.starts_with("2 256 1 tuning"), "{said:?}");
}
