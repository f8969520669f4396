//! `launch.*`: a job of four nodes on a private, real Slurm that has nothing else to do.
//!
//! Ours is the `openai4s-cluster run` program from its own start, in a data folder that it has used
//! before. For `launch.bare` both sides run until each of four tasks has made a file; the other is
//! an sbatch of one srun. For `launch.srun` and `launch.submitit` ours runs `true` until the program
//! exits, having seen the job end. The other side is `srun -N4 true`, or submitit, which is timed
//! inside a running Python from its submit until the four result files exist.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, thread};

use slurm_lab::{Lab, eventually};

use crate::harness::{Bench, build_program, folder_on_disk, per_operation};

const BARE: &str = "launch.bare";
const SRUN: &str = "launch.srun";
const SUBMITIT: &str = "launch.submitit";
const ROUNDS: usize = 21;
const PROFILE: &str = "[profiles.four]\nnodes = 4\nmemory_mb = 100\nwalltime_s = 300";

pub fn run(bench: &Bench) {
    let wanted: Vec<&str> =
        [BARE, SRUN, SUBMITIT].into_iter().filter(|name| bench.wants(name)).collect();
    if wanted.is_empty() || fs::metadata("/usr/sbin/slurmctld").is_err() {
        return wanted.iter().for_each(|name| bench.skip(name));
    }
    let (program, lab, folder) = (build_program(), Lab::start(""), folder_on_disk());
    let folder = folder.path();
    fs::write(folder.join("cluster.toml"), PROFILE).unwrap();
    let ours = |words: &[&str]| {
        let mut command = lab.command(&program);
        command.arg("--data-dir").arg(folder).args(["run", "--"]).args(words).current_dir(folder);
        command
    };
    if bench.wants(BARE) {
        let task = "touch started/$SLURM_PROCID";
        let bare = || {
            let mut sbatch = lab.command("sbatch");
            sbatch.args([
                "--quiet",
                "--nodes=4",
                "--mem=100",
                "--time=5",
                "--output=/dev/null",
                "--wrap",
            ]);
            sbatch.arg(format!("srun sh -c '{task}'")).current_dir(folder);
            until_started(&lab, folder, sbatch)
        };
        bench.compare(
            BARE,
            ROUNDS,
            || until_started(&lab, folder, ours(&["sh", "-c", task])),
            bare,
        );
    }
    if bench.wants(SRUN) {
        let mut srun = lab.command("srun");
        srun.args(["--quiet", "--nodes=4", "--mem=100", "--time=5", "true"]);
        let mut ours = ours(&["true"]);
        bench.compare(
            SRUN,
            ROUNDS,
            || until_ended(&lab, &mut ours),
            || until_ended(&lab, &mut srun),
        );
    }
    if bench.wants(SUBMITIT) {
        against_submitit(bench, &lab, folder, ours(&["true"]));
    }
}

/// Slurm starts jobs on a one-second beat, which outweighs all else. So both sides start at the
/// same points of the second, spread evenly over their turns.
fn await_idle(lab: &Lab) {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    eventually("the queue is empty", || {
        lab.run(&["squeue", "--noheader"]).is_empty().then_some(())
    });
    let turn = CALLS.fetch_add(1, Ordering::Relaxed) / 2 % ROUNDS;
    let now = UNIX_EPOCH.elapsed().unwrap().subsec_millis() as usize;
    thread::sleep(Duration::from_millis(((turn * 1000 / ROUNDS + 1000 - now) % 1000) as u64));
}

fn until_started(lab: &Lab, folder: &Path, mut launch: Command) -> f64 {
    let started = folder.join("started");
    fs::create_dir(&started).unwrap();
    await_idle(lab);
    let mut child = None;
    let seconds = per_operation(1, || {
        child = Some(launch.spawn().unwrap());
        let all = (0..60_000).any(|_| {
            thread::sleep(Duration::from_millis(1));
            fs::read_dir(&started).unwrap().count() == 4
        });
        assert!(all, "the tasks did not start");
    });
    assert!(child.unwrap().wait().unwrap().success());
    fs::remove_dir_all(started).unwrap();
    seconds
}

fn until_ended(lab: &Lab, launch: &mut Command) -> f64 {
    await_idle(lab);
    per_operation(1, || assert!(launch.status().unwrap().success()))
}

fn against_submitit(bench: &Bench, lab: &Lab, folder: &Path, mut ours: Command) {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let mut python = lab.command(cache.join("openai4s-cluster/submitit/bin/python"));
    python.args(["-c", include_str!("launch.py")]).current_dir(folder);
    let Ok(mut python) = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn() else {
        return bench.skip(SUBMITIT);
    };
    let (mut ask, mut answers) =
        (python.stdin.take().unwrap(), BufReader::new(python.stdout.take().unwrap()).lines());
    let ours = || until_ended(lab, &mut ours);
    bench.compare(SUBMITIT, ROUNDS, ours, || {
        await_idle(lab);
        writeln!(ask).unwrap();
        answers.next().unwrap().unwrap().parse().unwrap()
    });
    drop(ask);
    assert!(python.wait().unwrap().success());
}
