//! `exec.srun`: `true` inside a job that is already running, on a private, real Slurm.
//!
//! Ours is the `openai4s-cluster exec` program from its start to its exit, which includes checking
//! that the job is still the run's. The other side is `srun --jobid --overlap` in the same job.

use std::fs;
use std::process::Command;

use slurm_lab::{Lab, eventually};

use crate::harness::{Bench, build_program, folder_on_disk, per_operation};

const NAME: &str = "exec.srun";
const ROUNDS: usize = 51;
const PROFILE: &str = "[profiles.one]\nmemory_mb = 100\nwalltime_s = 600";

pub fn run(bench: &Bench) {
    if !bench.wants(NAME) {
        return;
    } else if fs::metadata("/usr/sbin/slurmctld").is_err() {
        return bench.skip(NAME);
    }
    let (program, lab, folder) = (build_program(), Lab::start(""), folder_on_disk());
    let folder = folder.path();
    fs::write(folder.join("cluster.toml"), PROFILE).unwrap();
    let ours = |words: &[&str]| {
        let mut command = lab.command(&program);
        command.arg("--data-dir").arg(folder).args(words).current_dir(folder);
        command
    };
    let submitted = ours(&["submit", "--", "sh", "-c", "touch started; sleep 600"]).output();
    let run = String::from_utf8(submitted.unwrap().stdout).unwrap();
    eventually("the run has started", || folder.join("started").exists().then_some(()));
    let job = lab.run(&["squeue", "--noheader", "--format=%i"]);

    let mut exec = ours(&["exec", run.trim(), "--", "true"]);
    let mut srun = lab.command("srun");
    srun.args(["--jobid", job.trim(), "--overlap", "true"]).current_dir(folder);
    let time =
        |it: &mut Command| per_operation(1, || assert!(it.output().unwrap().status.success()));
    bench.compare(NAME, ROUNDS, || time(&mut exec), || time(&mut srun));
    assert!(ours(&["cancel", run.trim()]).output().unwrap().status.success());
}
