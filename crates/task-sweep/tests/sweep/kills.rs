//! Kills real jobs at random moments. The tasks keep their own evidence, on a local disk.
//!
//! `KILLS` sets the number of kills, and `SEED` their order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::{self, Child, Command};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use slurm_lab::{Host, Hosts, eventually};
use task_sweep::{Stream, Sweep, SweepFolder, Task, TaskList, TaskState};

use crate::job::{SLOTS, as_job, program};

const JOBS: u32 = 3;
const TASKS_PER_KILL: u64 = 6;
const HOSTS: [Host; 3] = [Host::Login1, Host::Login2, Host::Compute];
/// An attempt holds its task's lock for as long as any of its processes lives. It waits until
/// its index is allowed to end, or this program has died.
const TASK: &str = r#"cd "$1"; exec 9>>"locks/$2"
    flock -n 9 || echo "$2" >>overlaps
    echo "$2" >>starts
    until read -r end test <allowed; [ "$2" -lt "$end" ]; do kill -0 "$test" || exit; sleep 0.2; done
    echo "out $2"; echo "$2" >>ends"#;

struct Job {
    process: Child,
    epoch: u64,
    host: Host,
}

struct Cluster<'a> {
    folder: SweepFolder,
    hosts: Option<&'a Hosts>,
}

impl Cluster<'_> {
    fn start(&self, job: u32, epoch: u64, host: Host) -> Job {
        let command =
            self.hosts.map_or_else(|| Command::new(program()), |it| it.command(host, program()));
        let mut command = as_job(command, &self.folder, job, epoch);
        let process = command.env("JOB_MARK", self.mark(job)).spawn().unwrap();
        Job { process, epoch, host }
    }

    fn mark(&self, job: u32) -> String {
        format!("{}#{job}", self.folder.path().display())
    }

    /// Does what a scheduler does before it starts a job on another node.
    fn kill_all_of(&self, job: u32) {
        let mark = format!("JOB_MARK={}\0", self.mark(job));
        // A process shows no variables while it is replacing its program.
        let holds_lock = |process: &Path| {
            if fs::read_to_string(process.join("comm")).is_ok_and(|name| name == "shared-fs\n") {
                return false;
            }
            let lock = self.folder.path().join(format!("logs/job-{job}.lock"));
            let mut open = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
            open.any(|file| fs::read_link(file.path()).is_ok_and(|target| target == lock))
        };
        let kill_round = || {
            let ours = fs::read_dir("/proc").unwrap().flatten().filter(|process| {
                let variables = fs::read(process.path().join("environ")).unwrap_or_default();
                String::from_utf8_lossy(&variables).contains(&mark) || holds_lock(&process.path())
            });
            let pids = ours.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?));
            pids.filter(|pid| kill_process(*pid, Signal::KILL).is_ok()).count()
        };
        eventually("the job's processes die", || (kill_round() + kill_round() == 0).then_some(()));
    }
}

fn count_lines(path: &Path) -> BTreeMap<u64, u32> {
    let mut counts = BTreeMap::new();
    for line in fs::read_to_string(path).unwrap_or_default().lines() {
        *counts.entry(line.parse().unwrap()).or_default() += 1;
    }
    counts
}

pub(crate) fn survive(hosts: Option<&Hosts>, retries: u16) {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (kills, mut random) =
        (number("KILLS").unwrap_or(15), fastrand::Rng::with_seed(number("SEED").unwrap_or(1)));
    let evidence = tempfile::tempdir().unwrap();
    let evidence = evidence.path();
    let parent =
        tempfile::tempdir_in(hosts.map_or_else(env::temp_dir, Hosts::shared_folder)).unwrap();
    let cluster = Cluster { folder: SweepFolder::new(parent.path().join("sweep")), hosts };
    let total = (kills + 3) * TASKS_PER_KILL;
    let sweep = Sweep::new(TaskList::array(&format!("0-{}", total - 1)).unwrap());
    let command =
        ["sh".as_ref(), "-c".as_ref(), TASK.as_ref(), "sh".as_ref(), evidence, "{}".as_ref()];
    let command = command.map(|word: &Path| word.as_os_str().to_owned());
    cluster.folder.create(&sweep.jobs(JOBS.try_into().unwrap()), &command, retries).unwrap();
    fs::create_dir(evidence.join("locks")).unwrap();
    // Only tasks below this index may end, so the sweep lasts for all the kills at any load.
    let allow = |end: u64| {
        fs::write(evidence.join("draft"), format!("{end} {}\n", process::id())).unwrap();
        fs::rename(evidence.join("draft"), evidence.join("allowed")).unwrap();
    };
    allow(0);

    let mut jobs = Vec::from_iter((0..JOBS).map(|job| cluster.start(job, 0, HOSTS[job as usize])));
    let (mut killed, mut finished) = (0, BTreeMap::new());
    while killed < kills {
        allow((killed + 1) * TASKS_PER_KILL);
        let scale = random.u32(8..17);
        thread::sleep(Duration::from_micros(random.u64(..1 << scale)));
        let number = random.u32(..JOBS);
        let job = &mut jobs[number as usize];
        let signal = if random.u8(..8) == 0 { Signal::TERM } else { Signal::KILL };
        if job.process.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&job.process), signal).unwrap();
            if signal == Signal::TERM {
                thread::sleep(Duration::from_millis(random.u64(..20)));
                job.process.kill().unwrap();
            }
            killed += 1;
        }
        let code = job.process.wait().unwrap().code();
        assert!(matches!(code, None | Some(0 | 75)), "a job failed with {code:?}");
        // On the same host, the tasks are left running for the next attempt to find.
        let host = if random.bool() { job.host } else { HOSTS[random.usize(..HOSTS.len())] };
        if host != job.host {
            cluster.kill_all_of(number);
        }
        *job = cluster.start(number, job.epoch + 1, host);
        if killed % (kills / 20).max(5) == 0 {
            let completed = cluster.folder.tasks().unwrap().in_states([TaskState::Completed]);
            let completed = Vec::from_iter(completed.map(|task| task.unwrap().index));
            let starts = count_lines(&evidence.join("starts"));
            for index in completed {
                finished.entry(index).or_insert(starts[&index]);
            }
        }
    }
    allow(total);
    let deadline = Instant::now() + Duration::from_secs(60 + kills);
    for job in &mut jobs {
        while job.process.try_wait().unwrap().is_none() {
            assert!(Instant::now() < deadline, "a job does not end");
            thread::sleep(Duration::from_millis(20));
        }
        assert!(job.process.wait().unwrap().success());
    }
    check(&cluster.folder, evidence, &finished, kills, retries);
}

/// `finished` says how often each task had started when it was first seen to have completed.
fn check(
    folder: &SweepFolder,
    evidence: &Path,
    finished: &BTreeMap<u64, u32>,
    kills: u64,
    retries: u16,
) {
    let [starts, ends, overlaps] =
        ["starts", "ends", "overlaps"].map(|it| count_lines(&evidence.join(it)));
    assert_eq!(overlaps, BTreeMap::new(), "attempts of these tasks overlapped");
    assert!(
        finished.iter().all(|(index, count)| starts[index] == *count),
        "a finished task ran again"
    );
    let tasks: Vec<Task> = folder.tasks().unwrap().map(Result::unwrap).collect();
    let mut output = Vec::new();
    folder.output(None, Stream::Stdout).unwrap().copy_to(&mut output).unwrap();
    let output = String::from_utf8(output).unwrap();
    let output = BTreeSet::from_iter(output.lines());
    for task in &tasks {
        assert!(starts.get(&task.index).is_none_or(|count| *count <= task.attempts), "{task:?}");
        assert!((1..=u32::from(retries) + 1).contains(&task.attempts), "{task:?}");
        if task.state == TaskState::Completed {
            assert!(
                ends.contains_key(&task.index) && output.contains(&*format!("out {}", task.index))
            );
        } else {
            assert_eq!((task.state, retries), (TaskState::Lost, 0), "{task:?}");
        }
    }
    let counts = folder.counts().unwrap();
    let lost = tasks.iter().filter(|task| task.state == TaskState::Lost).count() as u64;
    assert_eq!((counts.lost, counts.completed + lost), (lost, tasks.len() as u64));
    let interrupted = lost + tasks.iter().map(|task| u64::from(task.attempts) - 1).sum::<u64>();
    assert!(interrupted <= kills * SLOTS as u64, "more tasks were lost than had been running");
    println!("{kills} kills interrupted {interrupted} attempts; {counts}");
}
