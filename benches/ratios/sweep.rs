//! `sweep.*`: many tasks that each run `true`.
//!
//! Ours is `sweep --wait`, from the program's start to its exit, in a data folder that it has used
//! before. It records every task and keeps its output, which neither `xargs` nor HyperQueue is asked
//! to do. HyperQueue's server and worker are running before its time starts. For `sweep.submitit`,
//! both sides may use all 32 CPUs of a private Slurm: ours as four jobs, and submitit as one array.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use slurm_lab::{Lab, eventually};

use crate::harness::{Bench, build_program, folder_on_disk, per_operation, scaled};

const XARGS: &str = "sweep.xargs";
const HYPERQUEUE: &str = "sweep.hq";
const SUBMITIT: &str = "sweep.submitit";
const ROUNDS: usize = 11;
/// An array takes submitit minutes.
const SUBMITIT_ROUNDS: usize = 7;
const SUBMITIT_TASKS: usize = 200;
const PROFILE: &str = "[profiles.node]\ncpus = 8\nmemory_mb = 800\nwalltime_s = 1800";

pub fn run(bench: &Bench) {
    if ![XARGS, HYPERQUEUE, SUBMITIT].iter().any(|name| bench.wants(name)) {
        return;
    }
    let (program, folder, tasks) = (build_program(), folder_on_disk(), scaled(2000));
    let here = || time_ours(Command::new(&program), folder.path(), tasks, "--slots=2");
    if bench.wants(XARGS) {
        let list = folder.path().join("numbers");
        fs::write(&list, String::from_iter((0..tasks).map(|index| format!("{index}\n")))).unwrap();
        let mut xargs = Command::new("xargs");
        xargs.arg("-a").arg(&list).args(["-P2", "-n1", "true"]).env_remove("LD_LIBRARY_PATH");
        let xargs = || per_operation(1, || assert!(xargs.status().unwrap().success()));
        bench.compare(XARGS, ROUNDS, here, xargs);
    }
    if bench.wants(HYPERQUEUE) && !python_of("hyperqueue").exists() {
        bench.skip(HYPERQUEUE);
    } else if bench.wants(HYPERQUEUE) {
        // Its server listens on every interface, so it gets a network that has only loopback.
        let mut python = Command::new("unshare");
        python.args([
            "--map-root-user",
            "--net",
            "sh",
            "-c",
            r#"ip link set lo up && exec "$@""#,
            "sh",
        ]);
        python.arg(python_of("hyperqueue"));
        python.args(["-c", include_str!("sweep.py"), "hyperqueue", &tasks.to_string()]);
        against_peer(bench, (HYPERQUEUE, ROUNDS), python.current_dir(&folder), here, || {});
    }
    if bench.wants(SUBMITIT) {
        against_submitit(bench, &program);
    }
}

fn against_submitit(bench: &Bench, program: &Path) {
    if !Path::new("/usr/sbin/slurmctld").exists() || !python_of("submitit").exists() {
        return bench.skip(SUBMITIT);
    }
    let (lab, folder) = (Lab::start(""), folder_on_disk());
    fs::write(folder.path().join("cluster.toml"), PROFILE).unwrap();
    let await_idle = || {
        eventually("the queue is empty", || {
            lab.run(&["squeue", "--noheader"]).is_empty().then_some(())
        });
    };
    let ours = || {
        await_idle();
        time_ours(lab.command(program), folder.path(), SUBMITIT_TASKS, "--jobs=4")
    };
    let mut python = lab.command(python_of("submitit"));
    python.args(["-c", include_str!("sweep.py"), "submitit", &SUBMITIT_TASKS.to_string()]);
    against_peer(bench, (SUBMITIT, SUBMITIT_ROUNDS), python.current_dir(&folder), ours, await_idle);
}

fn time_ours(mut program: Command, folder: &Path, tasks: usize, size: &str) -> f64 {
    program.arg("--data-dir").arg(folder).args(["--json", "sweep", "--wait", size]);
    program.args(["--array", &format!("1-{tasks}"), "--", "true"]);
    let mut output = None;
    let seconds = per_operation(1, || output = program.output().ok());
    let output = output.unwrap();
    let status = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && status.contains(&format!("\"completed\":{tasks},")),
        "{output:?}"
    );
    seconds
}

fn python_of(peer: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    cache.join("openai4s-cluster").join(peer).join("bin/python")
}

fn against_peer(
    bench: &Bench,
    (name, rounds): (&str, usize),
    python: &mut Command,
    ours: impl FnMut() -> f64,
    prepare: impl Fn(),
) {
    // Cargo sets this, and it would slow the start of each of the peer's tasks.
    python.env_remove("LD_LIBRARY_PATH").env("TQDM_DISABLE", "1");
    let mut python = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut ask = python.stdin.take().unwrap();
    let mut answers = BufReader::new(python.stdout.take().unwrap()).lines();
    bench.compare(name, rounds, ours, || {
        prepare();
        writeln!(ask).unwrap();
        // HyperQueue prints a table of its own first.
        answers.find_map(|line| line.unwrap().parse().ok()).unwrap()
    });
    drop(ask);
    assert!(python.wait().unwrap().success());
}
