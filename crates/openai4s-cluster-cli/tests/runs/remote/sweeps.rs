//! Sweeps from another host.

use std::fs::File;

use super::laptop::Laptop;
use crate::site::{Run, Site};

#[test]
#[ignore = "needs Slurm and sshd, from .ci/install-debian"]
fn a_sweep_reads_its_list_here_and_prints_what_it_prints_there() {
    let site = Site::on_slurm();
    let laptop = Laptop::of(&site);
    laptop.write("list", "0\r\n3\r\n0 $(x)\r\n");
    laptop.write("code/task.sh", "echo \"got $1\"; exit ${1%% *}");
    let mut sweep =
        laptop.command("sweep --args-from - --key s --snapshot code --wait -- sh task.sh {}");
    sweep.stdin(File::open(laptop.path("list")).unwrap()).ran().exits(3);
    assert_eq!(laptop.sshd.accepted(), 1);
    assert_eq!(laptop.assert_same("logs s --task 2").stdout, "got 0 $(x)\n");
    for words in [
        "wait s",
        "tasks s",
        "tasks s --json --state failed",
        "tasks s --state lost",
        "tasks run_0",
        "logs s",
        "logs s --task 9",
        "show s",
        "status --json",
        "sweep --array 0-3 --nodes 2 --chdir / -- true",
    ] {
        laptop.assert_same(words);
    }
    let again = laptop.call("rerun s").exits(0).stdout;
    laptop.call(&format!("wait {again}")).exits(3);
    let tasks = laptop.call(&format!("tasks --json {again}")).json();
    assert_eq!((tasks.len(), tasks[0]["index"].as_u64()), (1, Some(1)));
    laptop.assert_nothing_left();
}

#[test]
#[ignore = "needs ssh and sshd"]
fn a_list_larger_than_a_message_goes_there_and_comes_back_across_cuts() {
    let site = Site::here();
    let laptop = Laptop::of(&site);
    let lines = Vec::from_iter((0..900).map(|n| format!("{n:010000}")));
    laptop.write("list", lines.join("\n"));
    let blocker = laptop.submit("", "sleep 600");
    let sweep = format!("sweep --args-from list --after {blocker} -- echo {{}}");
    let run = laptop.call(&sweep).exits(0).stdout;

    laptop.sshd.cut_after(|| [usize::MAX, 2_000_000]);
    let tasks = laptop.call(&format!("tasks --json {run}")).exits(0).json();
    assert!(tasks.iter().map(|task| task["command"][1].as_str().unwrap()).eq(&lines));
    assert!(laptop.sshd.accepted() > 6);
    laptop.call(&format!("cancel {blocker} {run}")).exits(0);
}
