//! `poll.batch`: the status of 1,000 held jobs on a private, real Slurm.
//!
//! Ours is one `Broker::find` of their 1,000 names, which gives each job's typed id, state, reason,
//! exit code and comment. The other side is the cheapest squeue that lists them all, with only the
//! id and the state, and its lines are counted, not parsed.

use std::time::SystemTime;
use std::{env, fs};

use slurm_broker::slurm_argv::{ExtraOptions, JobSpec, Script};
use slurm_broker::{Broker, Cancel, Status, Submission, Wanted};
use slurm_lab::Lab;

use crate::harness::{Bench, per_operation, scaled};

const NAME: &str = "poll.batch";
const JOBS: usize = 1000;

pub fn run(bench: &Bench) {
    if !bench.wants(NAME) {
        return;
    }
    if fs::metadata("/usr/sbin/slurmctld").is_err() {
        return bench.skip(NAME);
    }
    let jobs = scaled(JOBS);
    let lab = Lab::start(&format!("MaxJobCount={}", 2 * jobs));
    let broker = Broker::new(env::vars_os()).env("SLURM_CONF", lab.conf());
    let cancel = Cancel::new();
    let wanted: Vec<Wanted> = (0..jobs).map(|n| submit(&broker, n, &cancel)).collect();

    let is_pending = |status: &Status| match status {
        Status::Present(found) => found.jobs()[0].state().name() == "PENDING",
        _ => false,
    };
    let ours = || assert!(broker.find(&wanted, &cancel).iter().all(is_pending));
    let mut squeue = lab.command("squeue");
    squeue.args(["--noheader", "--format=%i %T"]);
    let mut bare = || {
        let text = String::from_utf8(squeue.output().unwrap().stdout).unwrap();
        assert_eq!(text.lines().filter(|line| line.ends_with(" PENDING")).count(), jobs);
    };
    bench.compare(NAME, 51, || per_operation(1, ours), || per_operation(1, &mut bare));
}

fn submit(broker: &Broker, n: usize, cancel: &Cancel) -> Wanted {
    let name = format!("openai4s-{n:032x}").parse().unwrap();
    let job = JobSpec::builder(name, Script::command(["true"]).unwrap());
    let job = job.extra(ExtraOptions::parse(["--hold"]).unwrap()).build().unwrap();
    let wanted = Wanted::new(job.name().clone(), SystemTime::now());
    match broker.submit(&job, cancel) {
        Submission::Created(id) => wanted.known([id]),
        other => panic!("{other:?}"),
    }
}
