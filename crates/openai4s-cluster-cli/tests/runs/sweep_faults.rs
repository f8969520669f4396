//! Sweeps whose jobs run out of time or are killed.

use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use slurm_lab::{Host, Lab, SharedFs, eventually};

use crate::resuming::{PREEMPTING, preempt};
use crate::site::{PROGRAM, Run, Site};
use crate::sweeps::{UNTIL_GO, await_count, column, sweep};

const ON_BOTH_BACKENDS: [fn(&Site<'_>); 4] = [
    jobs_follow_one_another_with_nobody_polling,
    only_the_running_tasks_are_lost_with_a_job,
    a_job_that_is_killed_whole_is_replaced,
    the_time_limit_loses_a_task_and_a_retry_repeats_it,
];

fn try_all<'a>(new_site: impl Fn() -> Site<'a> + Sync, tests: &[fn(&Site<'_>)]) {
    thread::scope(|scope| {
        for test in tests {
            scope.spawn(|| test(&new_site()));
        }
    });
}

#[test]
fn on_this_machine() {
    try_all(|| Site::below(&std::env::temp_dir(), None), &ON_BOTH_BACKENDS);
}

#[test]
#[ignore = "needs Slurm"]
fn on_slurm() {
    let lab = Lab::with_quick_requeue("");
    let only_on_slurm = [
        the_other_jobs_take_the_tasks_of_one_that_is_cancelled as fn(&Site<'_>),
        a_job_that_is_killed_is_requeued_with_nobody_polling,
    ];
    try_all(|| Site::on(&lab), &[&ON_BOTH_BACKENDS[..], &only_on_slurm].concat());
}

/// Kills the site's processes whose command lines have this word, and name a job of a sweep.
fn kill(site: &Site<'_>, word: &str) {
    let folder = site.path("data").display().to_string();
    let ours = fs::read_dir("/proc").unwrap().flatten().filter(|process| {
        let line = fs::read(process.path().join("cmdline")).unwrap_or_default();
        [&folder, word, "/jobs/"].iter().all(|it| String::from_utf8_lossy(&line).contains(it))
    });
    let pids =
        Vec::from_iter(ours.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?)));
    assert!(!pids.is_empty());
    // They all stop first, so that none can react to the death of another.
    for signal in [Signal::STOP, Signal::KILL] {
        pids.iter().for_each(|pid| _ = kill_process(*pid, signal));
    }
}

fn await_lines(site: &Site<'_>, name: &str, count: usize) -> Vec<String> {
    let mut lines = eventually(name, || {
        Some(Vec::from_iter(site.read(name).lines().map(str::to_owned)))
            .filter(|it| it.len() >= count)
    });
    lines.sort();
    lines
}

fn jobs_follow_one_another_with_nobody_polling(site: &Site<'_>) {
    let options = "--array 0-3 --slots 2 --time 50s --task-time 50s";
    let run = sweep(site, options, "echo {} $OPENAI4S_EPOCH >>starts");
    assert_eq!(await_lines(site, "starts", 4), ["0 0", "1 0", "2 1", "3 1"]);
    site.call(&format!("wait {run}")).exits(0);
}

fn only_the_running_tasks_are_lost_with_a_job(site: &Site<'_>) {
    let script = "echo {} >>starts; case {} in 1 | 2) sleep 600 ;; esac";
    let run = sweep(site, "--array 0-4 --slots 2", script);
    await_lines(site, "starts", 3);
    kill(site, "__openai4s-tasks");
    assert_eq!(await_lines(site, "starts", 5), ["0", "1", "2", "3", "4"]);
    site.call(&format!("wait --json {run}")).fails(125, "worker_lost");
    assert_eq!(
        column(site, &run, "state"),
        json!(["completed", "lost", "lost", "completed", "completed"])
    );
    site.assert_nothing_left();
}

fn a_job_that_is_killed_whole_is_replaced(site: &Site<'_>) {
    let script = "exec 9>lock{}; flock -n 9 || exit; echo {} >>starts
        case $OPENAI4S_EPOCH.{} in 0.1) sleep 600 ;; esac";
    let run = sweep(site, "--array 0-2 --slots 1 --retries 1", script);
    await_lines(site, "starts", 2);
    kill(site, "__openai4s");
    site.call(&format!("wait {run}")).exits(0);
    assert_eq!(await_lines(site, "starts", 4), ["0", "1", "1", "2"]);
    assert_eq!(column(site, &run, "attempts"), json!([1, 2, 1]));
}

fn a_job_that_is_killed_is_requeued_with_nobody_polling(site: &Site<'_>) {
    let script = "echo {}$SLURM_TASK_EPILOG >>starts; case {} in 0 | 1) sleep 600 ;; esac";
    let run = sweep(site, "--array 0-2 --slots 1", script);
    await_lines(site, "starts", 1);
    kill(site, "__openai4s-job");
    await_lines(site, "starts", 2);
    kill(site, "__openai4s");
    assert_eq!(await_lines(site, "starts", 3), ["0", "1", "2"]);
    site.call(&format!("wait {run}")).exits(125);
    assert_eq!(column(site, &run, "state"), json!(["lost", "lost", "completed"]));
    assert_eq!(site.jobs("all", "%i").len(), 1);
    // The attempt that completed did not leave Slurm an epilog to wait for.
    let epilog =
        |attempt| site.path(&format!("data/cluster-work/runs/{run}/jobs/0/{attempt}/epilog"));
    assert_eq!([0, 1, 2].map(|attempt| epilog(attempt).exists()), [true, true, false]);
    site.assert_nothing_left();
}

fn the_time_limit_loses_a_task_and_a_retry_repeats_it(site: &Site<'_>) {
    let script = "trap 'exit 0' TERM; mkdir tried 2>/dev/null && { echo first; sleep 600 & wait; }; echo again";
    let run = sweep(site, "--array 0 --time 12s --retries 1", script);
    site.call(&format!("wait {run}")).exits(0);
    assert_eq!(site.call(&format!("logs {run} --task 0")).stdout, "first\nagain\n");
}

fn the_other_jobs_take_the_tasks_of_one_that_is_cancelled(site: &Site<'_>) {
    let run = sweep(site, "--array 0-19 --jobs 2 --slots 1", UNTIL_GO);
    await_count(site, &run, "running", 2);
    site.lab.unwrap().run(&["scancel", &site.jobs("R", "%i")[0]]);
    await_count(site, &run, "lost", 1);
    eventually("the job ends", || (site.jobs("PD,R,CG", "%i").len() == 1).then_some(()));
    site.write("go", "");
    let status = site.call(&format!("wait --json {run}")).exits(125).json().remove(0);
    assert_eq!((&status["phase"], &status["tasks"]["completed"]), (&json!("lost"), &json!(19)));
}

#[test]
#[ignore = "needs Slurm"]
fn a_preemption_and_a_node_failure_need_no_polling() {
    let lab = Lab::with_quick_requeue(PREEMPTING);
    let site = Site::on(&lab);
    let script = "echo {} >>starts; case {} in 1 | 2) sleep 600 ;; esac";
    let run = sweep(&site, "--array 0-3 --slots 1", script);
    await_lines(&site, "starts", 2);
    preempt(&lab);
    await_lines(&site, "starts", 3);
    let node = format!("NodeName={}", site.jobs("R", "%N")[0]);
    lab.run(&["scontrol", "update", &node, "State=DOWN", "Reason=test"]);
    assert_eq!(await_lines(&site, "starts", 4), ["0", "1", "2", "3"]);
    site.call(&format!("wait {run}")).exits(125);
    assert_eq!(column(&site, &run, "state"), json!(["completed", "lost", "lost", "completed"]));
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_waits_in_the_queue_again_keeps_no_task() {
    let site = Site::on_slurm();
    let run = sweep(&site, "--array 0-1 --slots 1", "echo {} >>starts; sleep 600");
    await_lines(&site, "starts", 1);
    kill(&site, "__openai4s-tasks");
    await_count(&site, &run, "lost", 1);
    assert_eq!(site.status(&run)["phase"], "pending");
    site.call(&format!("cancel {run}")).exits(0);
    assert_eq!(column(&site, &run, "state"), json!(["lost", "cancelled"]));
    site.assert_nothing_left();
}

#[test]
#[ignore = "needs Slurm, root and FUSE"]
fn another_login_host_follows_a_sweep_on_a_shared_file_system() {
    let lab = Lab::with_hosts("", SharedFs::default());
    let site = Site::below(&lab.hosts().shared_folder(), Some(&lab));
    let on = |host, words: &str| {
        let mut command = site.tool(lab.hosts().command(host, PROGRAM).get_program(), "");
        command.arg(PROGRAM).args(words.split_whitespace()).ran().exits(0)
    };
    on(Host::Login1, "sweep --key k --array 0-99 --jobs 3 --slots 2 -- echo {}");
    assert_eq!(on(Host::Login2, "logs k --task 99 --follow").stdout, "99\n");
    assert_eq!(on(Host::Login2, "wait --json k").json()[0]["tasks"]["completed"], 100);
    let expected = String::from_iter((0..100).map(|index| format!("{index}\n")));
    assert_eq!(on(Host::Login1, "logs k").stdout, expected);
}
