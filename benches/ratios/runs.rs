//! `status.squeue`, `cancel.scancel` and `idle.*`: the program, with many held jobs on a private,
//! real Slurm.
//!
//! `status.squeue` times `--json status` against the cheapest squeue that lists the same jobs.
//! `cancel.scancel` times `cancel` against one scancel followed by squeue until the queue is empty;
//! each side cancels jobs that were just submitted. The `idle.*` lines are counts and not ratios.
//! They watch one `wait` for 30 s, and include the tools that it runs.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, thread};

use slurm_lab::Lab;
use tempfile::TempDir;

use crate::harness::{Bench, build_program, folder_on_disk, per_operation, scaled};

const STATUS: &str = "status.squeue";
const CANCEL: &str = "cancel.scancel";
const OPENS: &str = "idle.opens";
const CPU: &str = "idle.cpu";
const PROFILE: &str = "[profiles.held]\nmemory_mb = 100\nextra_sbatch = ['--hold']";
/// How long a `wait` has to start up, and how long it is then watched.
const WARM_UP: Duration = Duration::from_secs(8);
const WINDOW: Duration = Duration::from_secs(30);
/// The unit of CPU time in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// A data folder with some runs whose jobs are held.
struct HeldRuns<'a> {
    lab: &'a Lab,
    program: &'a Path,
    folder: TempDir,
    ids: Vec<String>,
}

pub fn run(bench: &Bench) {
    let wanted =
        Vec::from_iter([STATUS, CANCEL, OPENS, CPU].into_iter().filter(|it| bench.wants(it)));
    if wanted.is_empty() || fs::metadata("/usr/sbin/slurmctld").is_err() {
        return wanted.iter().for_each(|name| bench.skip(name));
    }
    let program: PathBuf = build_program();
    // Each measurement has its own lab, because Slurm remembers the jobs that have ended.
    let new_lab = || Lab::start(&format!("MaxJobCount={}", scaled(20_000)));
    if bench.wants(STATUS) {
        status(bench, &HeldRuns::submit(&new_lab(), &program, scaled(1000)));
    }
    if bench.wants(CANCEL) {
        // The folders are removed only at the end. For a minute after thousands of files have been
        // deleted, ext4 can be slow to create others, and that would be charged to the next round.
        let mut folders = Vec::new();
        let ours = || {
            let lab = new_lab();
            let runs = HeldRuns::submit(&lab, &program, scaled(1000));
            let seconds = cancel(&runs);
            folders.push(runs.folder);
            seconds
        };
        bench.compare(CANCEL, 7, ours, || scancel(&new_lab(), scaled(1000)));
    }
    if bench.wants(OPENS) {
        file_opens(bench, &HeldRuns::submit(&new_lab(), &program, scaled(200)));
    }
    if bench.wants(CPU) {
        cpu(&HeldRuns::submit(&new_lab(), &program, scaled(2000)));
    }
}

fn stdout_of(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Runs `count` commands on a few threads, and returns the word that each printed.
fn in_parallel(count: usize, command: impl Fn() -> Command + Sync) -> Vec<String> {
    let share =
        || Vec::from_iter((0..count / 4).map(|_| stdout_of(&mut command()).trim().to_owned()));
    thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(share)).into_iter().flat_map(|it| it.join().unwrap()).collect()
    })
}

impl<'a> HeldRuns<'a> {
    fn submit(lab: &'a Lab, program: &'a Path, count: usize) -> Self {
        let runs = Self { lab, program, folder: folder_on_disk(), ids: Vec::new() };
        fs::write(runs.folder.path().join("cluster.toml"), PROFILE).unwrap();
        Self { ids: in_parallel(count, || runs.command(&["submit", "--", "true"])), ..runs }
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = self.lab.command(self.program);
        command.arg("--data-dir").arg(self.folder.path()).args(words);
        command
    }

    /// Ends a `wait` by ending its runs, which also shows that it was still watching them.
    fn finish(&self, mut wait: Child) {
        assert!(wait.try_wait().unwrap().is_none());
        stdout_of(self.command(&["cancel"]).args(&self.ids));
        assert_eq!(wait.wait().unwrap().code(), Some(125));
    }
}

fn status(bench: &Bench, runs: &HeldRuns<'_>) {
    let time = |mut command: Command, word: &str| {
        per_operation(1, || {
            let text = stdout_of(&mut command);
            assert_eq!(text.lines().filter(|line| line.contains(word)).count(), runs.ids.len());
        })
    };
    let squeue = || {
        let mut squeue = runs.lab.command("squeue");
        squeue.args(["--noheader", "--format=%i %T"]);
        time(squeue, "PENDING")
    };
    bench.compare(STATUS, 201, || time(runs.command(&["--json", "status"]), "\"pending\""), squeue);
}

fn cancel(runs: &HeldRuns<'_>) -> f64 {
    per_operation(1, || {
        let text = stdout_of(runs.command(&["cancel"]).args(&runs.ids));
        assert_eq!(text.lines().filter(|line| line.ends_with("cancelled")).count(), runs.ids.len());
    })
}

fn scancel(lab: &Lab, count: usize) -> f64 {
    let jobs = in_parallel(count, || {
        let mut sbatch = lab.command("sbatch");
        sbatch.args(["--parsable", "--hold", "--mem=100", "--output=/dev/null", "--wrap=true"]);
        sbatch
    });
    per_operation(1, || {
        stdout_of(lab.command("scancel").args(&jobs));
        while !lab.run(&["squeue", "--noheader", "--format=%i"]).is_empty() {}
    })
}

fn file_opens(bench: &Bench, runs: &HeldRuns<'_>) {
    let (wait, trace) = (runs.command(&["wait"]), runs.folder.path().join("trace"));
    let mut strace = runs.lab.command("strace");
    strace.args(["-f", "-ttt", "-e", "trace=open,openat,openat2", "-o"]).arg(&trace);
    strace.arg(wait.get_program()).args(wait.get_args()).args(&runs.ids).stderr(Stdio::null());
    let Ok(wait) = strace.spawn() else { return bench.skip(OPENS) };
    let from = UNIX_EPOCH.elapsed().unwrap() + WARM_UP;
    thread::sleep(WARM_UP + WINDOW);
    runs.finish(wait);
    let window = from.as_secs_f64()..(from + WINDOW).as_secs_f64();
    let trace = fs::read_to_string(trace).unwrap();
    let opens = trace.lines().filter(|line| line.contains(" open"));
    let times = opens.filter_map(|line| line.split_whitespace().nth(1)?.parse::<f64>().ok());
    let rate = times.filter(|time| window.contains(time)).count() as f64 / WINDOW.as_secs_f64();
    println!("{OPENS}\t{rate:.0} a second, for {} runs", runs.ids.len());
}

fn cpu(runs: &HeldRuns<'_>) {
    let wait = runs.command(&["wait"]).args(&runs.ids).stderr(Stdio::null()).spawn().unwrap();
    // The user and system time of the process, and of the children that it has waited for.
    let seconds = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", wait.id())).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4);
        fields.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
    };
    thread::sleep(WARM_UP);
    let before = seconds();
    thread::sleep(WINDOW);
    let percent = 100.0 * (seconds() - before) / WINDOW.as_secs_f64();
    runs.finish(wait);
    println!("{CPU}\t{percent:.1}% of a core, for {} runs", runs.ids.len());
}
