//! Links that are cut at random bytes. `CUTS` sets how many cuts each test makes, and `SEED` where.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::laptop::Laptop;
use crate::site::{PROGRAM, Ran, Run, Site};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Runs the command. If its very first login is cut again and again, it must say that it lost the
/// connection and must have done nothing, so it is simply run again.
fn through_cuts(command: &mut Command) -> Ran {
    loop {
        let ran = command.ran();
        if !(ran.stdout.is_empty() && ran.stderr.starts_with(r#"{"error":"connection_lost""#)) {
            return ran;
        }
    }
}

/// Submits, follows and waits for runs until enough connections have been cut.
fn survive_cuts(laptop: &Laptop, program: &str) {
    let (site, wanted) = (laptop.site, setting("CUTS", 25) as usize);
    let marks = site.path("started");
    // The pauses make the log grow between connections, so that a tail would start elsewhere.
    let script = format!(
        "echo $ROUND >> {}; for i in 0 1 2 3; do seq ${{i}}00 ${{i}}99; sleep 0.2; done; exit 7",
        marks.display()
    );
    laptop.write("code/job.sh", script);
    let (mut rounds, mut cuts) = (0, BTreeMap::<String, usize>::new());
    while cuts.values().sum::<usize>() < wanted {
        let mut call = |words: &str| {
            let accepted = laptop.sshd.accepted();
            let mut command = laptop.command(&format!("--json {words}"));
            let ran = through_cuts(command.env("OPENAI4S_REMOTE_PROGRAM", program));
            let name = words.split(' ').next().unwrap().to_owned();
            *cuts.entry(name).or_default() += laptop.sshd.accepted() - accepted - 1;
            ran
        };
        // A sweep's one task does what the run does.
        let is_sweep = rounds % 3 == 1;
        let start = if is_sweep { "sweep --array 5" } else { "submit" };
        let submit = format!("{start} --snapshot code --env ROUND={rounds} -- sh job.sh");
        let submitted = call(&submit).exits(0).json().remove(0);
        assert_eq!(submitted["outcome"], "created");
        let run = submitted["run"].as_str().unwrap();
        let part = if is_sweep { "--task 5" } else { ["", "--rank 0"][rounds % 2] };
        let options = format!("{part} {}", ["", "--tail 10"][rounds / 2 % 2]);
        let log = call(&format!("logs --follow {options} {run}")).exits(0).stdout;
        let first = if options.contains("tail") { 400 - log.lines().count() } else { 0 };
        assert_eq!(log, (first..400).map(|line| format!("{line}\n")).collect::<String>());
        assert!(first <= 390);
        call(&format!("wait {run}")).fails(7, "command_failed");
        rounds += 1;
    }
    eprintln!("{rounds} runs, with these cuts: {cuts:?}");
    let once_each: String = (0..rounds).map(|round| format!("{round}\n")).collect();
    laptop.assert_nothing_left();
    assert_eq!(fs::read_to_string(marks).unwrap(), once_each);
    assert_eq!(site.statuses().len(), rounds);
    assert_eq!(fs::read_dir(site.path("data/uploads")).unwrap().count(), 0);
    assert_eq!(fs::read_dir(site.path("data/cluster-work/snapshots")).unwrap().count(), rounds);
}

#[test]
#[ignore = "needs Slurm and sshd, from .ci/install-debian"]
fn nothing_is_lost_or_repeated_when_the_tcp_connection_is_cut() {
    let site = Site::on_slurm();
    let laptop = Laptop::of(&site);
    let mut random = fastrand::Rng::with_seed(setting("SEED", 1));
    // These reach from within the login to past the end of a submission.
    laptop.sshd.cut_after(move || [random.usize(..16_000), random.usize(..8000)]);
    survive_cuts(&laptop, "openai4s-cluster");
}

/// ssh delivers only whole packets, so this cuts behind it, in the middle of the protocol's lines.
#[test]
#[ignore = "needs Slurm and sshd, from .ci/install-debian"]
fn nothing_is_lost_or_repeated_when_a_message_is_cut() {
    let site = Site::on_slurm();
    let laptop = Laptop::of(&site);
    let (seed, count) = (setting("SEED", 1), site.path("connections"));
    let cutter = format!(
        r#"echo >> {count}; RANDOM=$(({seed} * 100000 + $(wc -l < {count})))
        to=$((RANDOM % 2 ? RANDOM % 1500 : RANDOM % 9000)) from=$((RANDOM % 2 ? RANDOM % 400 : RANDOM % 6000))
        exec 3<&0
        exec stdbuf -o0 head -c $from < <(exec {PROGRAM} "$@" 2>/dev/null < <(exec stdbuf -o0 head -c $to <&3 2>/dev/null))"#,
        count = count.display()
    );
    survive_cuts(&laptop, laptop.write_script("cutter", &cutter).to_str().unwrap());
}

#[test]
#[ignore = "needs Slurm and sshd, from .ci/install-debian"]
fn a_submission_whose_server_is_killed_after_sbatch_makes_one_job() {
    let site = Site::on_slurm();
    let laptop = Laptop::of(&site);
    site.wrap(
        "sbatch",
        "real \"$@\"; [ -e $site/killed ] || { touch $site/killed; kill -9 $PPID; }",
    );
    let run = laptop.submit("", "echo ran >> runs");
    assert_eq!(laptop.sshd.accepted(), 2);
    laptop.call(&format!("wait {run}")).exits(0);
    assert_eq!((site.read("runs").as_str(), site.statuses().len()), ("ran\n", 1));
}

#[test]
#[ignore = "needs ssh and sshd"]
fn a_wait_outlasts_a_host_that_is_down() {
    let site = Site::here();
    let laptop = Laptop::of(&site);
    let run = laptop.submit("", "echo one; until [ -e go ]; do sleep 0.1; done; echo two");
    let following = laptop.command(&format!("logs --follow {run}")).started(1);
    laptop.sshd.set_down(true);
    laptop.sshd.cut_now();
    // That is more tries than a first login gets.
    slurm_lab::eventually("it keeps trying", || (laptop.sshd.accepted() > 8).then_some(()));
    site.write("go", "");
    laptop.sshd.set_down(false);
    assert_eq!(following.ended().exits(0).stdout, "two\n");
}

#[test]
#[ignore = "needs ssh and sshd"]
fn a_log_goes_on_when_its_server_is_told_to_exit() {
    let site = Site::here();
    let laptop = Laptop::of(&site);
    let run = laptop.submit("", "echo one; until [ -e go ]; do sleep 0.1; done; echo two");
    let recorder = format!("echo $$ > {}; exec {PROGRAM} \"$@\"", site.path("pid").display());
    let mut logs = laptop.command(&format!("logs --follow {run}"));
    logs.env("OPENAI4S_REMOTE_PROGRAM", laptop.write_script("recorder", &recorder));
    let following = logs.started(1);
    let server = Pid::from_raw(site.read("pid").trim().parse().unwrap()).unwrap();
    kill_process(server, Signal::TERM).unwrap();
    slurm_lab::eventually("it connects again", || (laptop.sshd.accepted() > 2).then_some(()));
    site.write("go", "");
    assert_eq!(following.ended().exits(0).stdout, "two\n");
}
