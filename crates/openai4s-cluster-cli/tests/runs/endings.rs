//! Every ending gives the allocation back, and leaves no process.

use rustix::process::{Pid, Signal, kill_process};
use slurm_lab::eventually;

use crate::site::{Run, Site};

/// A rank with children that try hard to outlive it.
const STUBBORN: &str = "setsid sleep 600 & (trap '' TERM; sleep 600) & echo up; wait";

on_both!(
    success_ends_what_the_ranks_left_behind,
    the_first_rank_to_fail_stops_the_others,
    a_killed_rank_gives_137,
    a_missing_program_gives_127,
    the_time_limit_gives_124,
    a_closed_stdout_ends_the_run,
    an_interrupt_ends_a_running_gang,
    an_interrupt_ends_a_gang_whose_output_is_not_read,
    a_cancel_from_elsewhere_gives_125,
    a_dead_worker_fails_its_gang,
    a_killed_controller_leaks_nothing,
);

fn success_ends_what_the_ranks_left_behind(site: &Site<'_>) {
    site.script("run --nodes 2", "setsid sleep 600 & (sleep 600 &)").ran().exits(0);
    site.assert_nothing_left();
}

fn the_first_rank_to_fail_stops_the_others(site: &Site<'_>) {
    let ran = site.script("run --json --nodes 3", "[ $RANK = 1 ] && exit 200; sleep 600").ran();
    assert!(ran.fails(200, "command_failed").contains("rank 1"));
    site.assert_nothing_left();
    assert_eq!(site.await_phase("failed")["exit_code"], 200);
}

fn a_killed_rank_gives_137(site: &Site<'_>) {
    site.script("run --nodes 2 --retries 2", "[ $RANK = 1 ] && kill -9 $$; sleep 600")
        .ran()
        .exits(137);
    site.assert_nothing_left();
    assert_eq!(site.await_phase("failed")["epoch"], 0);
}

fn a_missing_program_gives_127(site: &Site<'_>) {
    assert!(site.call("run -- no-such-program").exits(127).stderr.contains("no-such-program"));
}

fn the_time_limit_gives_124(site: &Site<'_>) {
    site.script("run --json --nodes 2 --time 2s --grace 2s", STUBBORN)
        .ran()
        .fails(124, "time_limit_exceeded");
    site.assert_nothing_left();
}

fn a_closed_stdout_ends_the_run(site: &Site<'_>) {
    for script in ["yes", "echo once; sleep 600"] {
        let mut running = site.script("run --nodes 2", script).started(1);
        drop(running.child.stdout.take());
        running.ended().exits(141);
        site.assert_nothing_left();
    }
}

fn an_interrupt_ends_a_running_gang(site: &Site<'_>) {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        site.script("run --nodes 2 --grace 2s", STUBBORN).started(2).signal(signal).exits(code);
        site.assert_nothing_left();
        assert_eq!(site.await_phase("cancelled")["reason"], "user_cancelled");
    }
}

fn an_interrupt_ends_a_gang_whose_output_is_not_read(site: &Site<'_>) {
    let mut running = site.script("run --nodes 2", "yes").started(1);
    let _unread = running.child.stdout.take();
    running.signal(Signal::INT).exits(130);
    site.assert_nothing_left();
}

fn a_cancel_from_elsewhere_gives_125(site: &Site<'_>) {
    let running = site.script("run --json --nodes 2 --grace 2s", STUBBORN).started(2);
    let run = site.await_phase("active")["run"].as_str().unwrap().to_owned();
    site.call(&format!("cancel {run}")).exits(0);
    running.ended().fails(125, "user_cancelled");
    site.assert_nothing_left();
}

fn a_dead_worker_fails_its_gang(site: &Site<'_>) {
    site.configure("controller_grace_s = 600", "");
    let running = site
        .script("run --json --nodes 2 --no-label", "setsid sleep 600 & echo $PPID; wait")
        .started(2);
    kill_process(Pid::from_raw(running.seen[0].parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    running.ended().fails(125, "worker_lost");
    site.assert_nothing_left();
}

fn a_killed_controller_leaks_nothing(site: &Site<'_>) {
    site.configure("controller_grace_s = 2", "");
    site.script("run --nodes 2", STUBBORN).started(2).signal(Signal::KILL);
    eventually("the job ends by itself", || {
        (site.processes().is_empty() && site.jobs("R,CG", "%i").is_empty()).then_some(())
    });
    let status = site.statuses().remove(0);
    assert_eq!((&status["phase"], &status["reason"]), (&"lost".into(), &"controller_lost".into()));
}

fn queued(site: &Site<'_>, cluster: &str) -> (crate::site::Running, String) {
    site.configure(cluster, "extra_sbatch = ['--begin=now+3600']");
    let running = site.script("run --json", "touch ran").started(0);
    (running, site.await_phase("pending")["backend_id"].as_str().unwrap().to_owned())
}

#[test]
#[ignore = "needs Slurm"]
fn an_interrupt_ends_a_queued_job() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let site = Site::on_slurm();
        queued(&site, "").0.signal(signal).exits(code);
        assert_eq!(site.jobs("all", "%T"), ["CANCELLED"]);
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_whose_controller_was_killed_in_the_queue_starts_no_command() {
    let site = Site::on_slurm();
    let (running, job) = queued(&site, "controller_grace_s = 2");
    running.signal(Signal::KILL);
    site.lab.unwrap().run(&["scontrol", "update", "job", &job, "StartTime=now"]);
    eventually("the job ends by itself", || (site.jobs("all", "%T") == ["FAILED"]).then_some(()));
    assert!(!site.path("ran").exists());
    assert_eq!(site.statuses()[0]["reason"], "controller_lost");
}

#[test]
#[ignore = "needs Slurm"]
fn the_next_status_cancels_the_queued_job_of_a_killed_controller() {
    let site = Site::on_slurm();
    queued(&site, "").0.signal(Signal::KILL);
    assert_eq!(site.statuses()[0]["phase"], "lost");
    assert_eq!(site.jobs("all", "%T"), ["CANCELLED"]);
}

#[test]
#[ignore = "needs Slurm"]
fn scancel_ends_an_attached_run_whether_it_waits_or_runs() {
    let site = Site::on_slurm();
    let running = site.script("run --json --nodes 2 --retries 1", STUBBORN).started(2);
    site.lab.unwrap().run(&["scancel", &site.jobs("R", "%i")[0]]);
    running.ended().fails(125, "user_cancelled");
    site.assert_nothing_left();

    let (running, job) = queued(&site, "");
    site.lab.unwrap().run(&["scancel", &job]);
    running.ended().fails(125, "user_cancelled");
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_can_never_start_is_cancelled_with_the_reason() {
    let site = Site::on_slurm();
    site.configure("", "partition = 'gpu'\nwalltime_s = 300000");
    assert!(
        site.call("run --json -- true").fails(125, "unschedulable").contains("PartitionTimeLimit")
    );
    let run = site.submit("", "true");
    site.call(&format!("wait --json {run}")).fails(125, "unschedulable");
    assert_eq!(site.jobs("all", "%T"), ["CANCELLED"; 2]);
}

#[test]
fn a_local_job_whose_folder_is_deleted_ends_itself() {
    let site = Site::here();
    site.submit("", "touch up; sleep 600");
    site.await_file("up");
    std::fs::remove_dir_all(site.path("data")).unwrap();
    eventually("it ends", || site.processes().is_empty().then_some(()));
}

#[test]
fn a_local_job_holds_none_of_the_callers_descriptors() {
    let site = Site::here();
    let line = format!("{} submit -- sh -c 'touch up; sleep 600' 7>&1", crate::site::PROGRAM);
    // This returns only once every holder of the pipe has closed it.
    let run = site.tool("sh", "-c").arg(line).ran().exits(0).stdout;
    site.await_file("up");
    site.write("data/cluster.toml", "typo = 1");
    assert!(site.call(&format!("cancel {run}")).exits(0).stderr.contains("typo"));
    site.assert_nothing_left();
}

#[test]
fn a_journal_that_cannot_be_written_does_not_keep_the_job() {
    let site = Site::here();
    let run = site.submit("", "touch up; sleep 600");
    site.await_file("up");
    // Unlike permissions, this stops root too.
    site.write(&format!("data/cluster/runs/live/{run}.cancel/in-the-way"), "");
    assert!(
        site.call(&format!("cancel --json {run}")).fails(1, "not_released").contains("told to end")
    );
    eventually("it ends", || site.processes().is_empty().then_some(()));
}
