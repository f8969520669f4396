//! A run's end is reported truly when its files or its processes are not as usual.

use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use slurm_lab::eventually;

use crate::site::{PROGRAM, Run, Site};

on_both!(a_killed_batch_job_is_lost, ctrl_c_during_submit_never_wastes_the_key);

fn a_killed_batch_job_is_lost(site: &Site<'_>) {
    site.configure("controller_grace_s = 2", "");
    let run = site.submit("", "touch up; sleep 600");
    site.await_file("up");
    let pattern = format!("__openai4s-job .*/{run}/");
    let job = site.tool("pgrep", "-f").arg(pattern).ran().exits(0).stdout;
    kill_process(Pid::from_raw(job.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    let message = site.call(&format!("wait --json {run}")).fails(125, "worker_lost");
    assert!(!message.contains("room"), "{message}");
    assert_eq!(site.status(&run)["phase"], "lost");
}

fn ctrl_c_during_submit_never_wastes_the_key(site: &Site<'_>) {
    // The first submission stages the program, which takes far longer than the others.
    site.call(&format!("wait {}", site.submit("", "true"))).exits(0);
    let submit = |step: u64| {
        let running = site.script(&format!("submit --key k{step}"), "echo ran >>count").started(0);
        thread::sleep(Duration::from_millis(2 * step));
        let _ = kill_process_group(Pid::from_child(&running.child), Signal::INT);
        running.ended();
        site.submit(&format!("--key k{step}"), "echo ran >>count")
    };
    let runs: Vec<String> = (0..20).map(submit).collect();
    site.call(&format!("wait {}", runs.join(" "))).exits(0);
    assert_eq!(site.read("count"), "ran\n".repeat(20));
}

#[test]
#[ignore = "needs Slurm"]
fn a_result_that_appears_late_still_gives_the_true_exit_code() {
    let site = Site::on_slurm();
    let runs = [(site.submit("", "exit 7"), 7), (site.submit("--time 1s", "sleep 600"), 124)];
    eventually("the jobs end", || (site.jobs("F", "%i").len() == 2).then_some(()));
    for (run, code) in runs {
        let result = site.path(&format!("data/cluster-work/runs/{run}/0/result"));
        fs::rename(&result, site.path("hidden")).unwrap();
        let waiting = site.command(&format!("wait {run}")).started(0);
        thread::sleep(Duration::from_secs(2));
        fs::rename(site.path("hidden"), &result).unwrap();
        waiting.ended().exits(code);
    }
}

#[test]
#[ignore = "needs root, for a mount"]
fn a_read_only_state_folder_can_be_read_and_is_named_by_commands_that_write() {
    let site = Site::here();
    let live = site.submit("", "touch up; until [ -e go ]; do sleep 0.1; done");
    let unseen = site.submit("", "echo out; exit 7");
    site.await_file("up");
    site.await_file(&format!("data/cluster-work/runs/{unseen}/0/left"));
    let read_only = |words: &str| {
        let script = r#"mount --bind -o ro data/cluster data/cluster && exec "$@""#;
        let mut command = site.tool("unshare", "-m sh -c");
        command.args([script, "sh", PROGRAM]).args(words.split(' ')).ran()
    };
    read_only(&format!("wait {unseen}")).exits(7);
    assert_eq!(read_only(&format!("logs {unseen}")).exits(0).stdout, "out\n");
    let statuses = read_only("status --json").exits(0).json();
    assert_eq!([&statuses[0]["phase"], &statuses[1]["phase"]], ["active", "failed"]);

    let folder = site.path("data/cluster");
    for (words, code) in
        [("submit -- true", 1), ("run -- true", 125), (&format!("cancel {live}"), 1)]
    {
        let stderr = read_only(words).exits(code).stderr;
        assert!(stderr.contains(folder.to_str().unwrap()), "{words}: {stderr}");
    }
    site.write("go", "");
}
