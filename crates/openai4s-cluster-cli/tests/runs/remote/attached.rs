//! `run` and `exec` from another host: signals, slow readers, and a client that goes away.

use std::process::Child;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use slurm_lab::eventually;

use super::laptop::Laptop;
use crate::site::{Run, Site};

/// Signals the program and its ssh together, as a terminal does.
fn press_ctrl_c(program: &Child) {
    kill_process_group(Pid::from_child(program), Signal::INT).unwrap();
}

#[test]
#[ignore = "needs ssh and sshd"]
fn ctrl_c_stops_the_run_over_the_same_connection_and_a_second_one_kills_it() {
    let site = Site::here();
    site.configure("", "grace_s = 600");
    let laptop = Laptop::of(&site);
    let script = "trap 'echo saved; touch asked' TERM; echo up; while :; do sleep 0.1 & wait; done";
    let running = laptop.script("run --json", script).started(1);
    press_ctrl_c(&running.child);
    site.await_file("asked");
    std::thread::sleep(std::time::Duration::from_millis(200));
    press_ctrl_c(&running.child);
    let ran = running.ended();
    assert_eq!(ran.stdout, "saved\n");
    ran.fails(130, "user_cancelled");
    assert_eq!(laptop.sshd.accepted(), 1);
    laptop.assert_nothing_left();
}

#[test]
#[ignore = "needs ssh and sshd"]
fn a_run_ends_when_its_reader_has_gone_or_is_stuck() {
    let site = Site::here();
    let laptop = Laptop::of(&site);
    let mut unread = laptop.script("run", "yes").started(1);
    drop(unread.child.stdout.take());
    unread.ended().exits(141);

    let mut stuck = laptop.script("run", "yes").started(1);
    kill_process(Pid::from_child(&stuck.child), Signal::TERM).unwrap();
    let status = eventually("the program exits", || stuck.child.try_wait().unwrap());
    assert_eq!(status.code(), Some(143));
    laptop.assert_nothing_left();
}

#[test]
#[ignore = "needs Slurm and sshd, from .ci/install-debian"]
fn an_attached_run_is_released_however_its_client_goes_away() {
    let site = Site::on_slurm();
    site.configure("controller_grace_s = 10", "");
    let laptop = Laptop::of(&site);
    let start = || laptop.script("run --json", "echo up; sleep 600").started(1);

    let running = start();
    laptop.sshd.cut_now();
    let message = running.ended().fails(125, "connection_lost");
    assert!(message.contains("has ended as cancelled, and holds no nodes"), "{message}");
    laptop.assert_nothing_left();

    // From here on, no command of ours runs that could release the job.
    start().signal(Signal::KILL);
    laptop.assert_nothing_left();

    let running = start();
    laptop.sshd.silence();
    running.signal(Signal::KILL);
    eventually("the job ends", || site.jobs("PD,R,CG", "%i").is_empty().then_some(()));
    laptop.assert_nothing_left();
    assert!(site.statuses().iter().all(|status| status["phase"] == "cancelled"));
}

#[test]
#[ignore = "needs ssh and sshd"]
fn exec_gives_its_output_and_code_and_a_cut_ends_only_the_command() {
    let site = Site::here();
    let laptop = Laptop::of(&site);
    let run = laptop.submit("", "sleep 600");
    site.await_phase("active");
    let exec = |script| {
        let mut command = laptop.command(&format!("exec {run} -- sh -c"));
        command.arg(script);
        command
    };
    let ran = exec("head -c 5000000 /dev/zero; echo err >&2; exit 7").ran().exits(7);
    assert_eq!((ran.stdout.len(), &*ran.stderr), (5_000_000, "err\n"));

    let running = exec("echo up; exec sleep 601").started(1);
    laptop.sshd.cut_now();
    running.ended().exits(125);
    let is_gone = || !site.processes().iter().any(|line| line.contains("sleep 601"));
    eventually("the command ends", || is_gone().then_some(()));
    assert_eq!(site.status(&run)["phase"], "active");
    laptop.call(&format!("cancel {run}")).exits(0);
}
