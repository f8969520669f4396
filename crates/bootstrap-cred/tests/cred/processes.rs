//! Real processes on one real folder. Each test runs its own binary again as the children.

use std::fs;
use std::io::{self, BufRead, BufReader, Lines, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};
use std::thread;

use bootstrap_cred::{Authority, Credential};

use crate::support::*;

struct Racer {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Racer {
    /// Starts them all at one moment.
    fn start(count: usize, folder: &Path) -> Vec<Self> {
        let spawn = |_| {
            let mut process =
                child(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
        };
        let mut racers: Vec<_> = (0..count).map(spawn).collect();
        racers.iter_mut().for_each(|racer| assert_eq!(racer.next().unwrap(), "ready"));
        racers.iter_mut().for_each(|racer| drop(racer.process.stdin.take()));
        racers
    }

    fn finish(mut self) -> Vec<String> {
        let said = self.by_ref().collect();
        assert!(self.process.wait().unwrap().success());
        said
    }
}

/// What the child said, without the test harness's own lines.
impl Iterator for Racer {
    type Item = String;
    fn next(&mut self) -> Option<String> {
        self.lines.find_map(|line| Some(line.unwrap().strip_prefix("> ")?.to_owned()))
    }
}

impl Drop for Racer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn wait_for_start() {
    println!("> ready");
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn sixteen_processes_settle_on_one_secret() {
    if let Some(folder) = child_folder() {
        wait_for_start();
        let credential = issue(&Authority::open(folder).unwrap(), "a", 0, std::process::id());
        return println!("> {}", credential.to_json());
    }
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("new/state");
    let said: Vec<_> = Racer::start(16, &folder).into_iter().flat_map(Racer::finish).collect();
    assert_eq!(said.len(), 16);
    let authority = Authority::open(folder).unwrap();
    said.iter().for_each(|json| assert_eq!(code(authority.consume(&json.parse().unwrap())), "ok"));
}

#[test]
fn racing_processes_admit_each_credential_once_and_erase_no_burn() {
    if let Some(folder) = child_folder() {
        let authority = Authority::open(&folder).unwrap();
        let lines = fs::read_to_string(folder.join("credentials")).unwrap();
        wait_for_start();
        for json in lines.lines() {
            match authority.consume(&json.parse().unwrap()) {
                Ok(claims) => println!("> {}", claims.rank()),
                Err(error) => assert_eq!(error.code(), "replayed"),
            }
        }
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::open(&folder).unwrap();
    // Outdated entries, so that the log is compacted in the middle of the race.
    let epochs: Vec<_> = (0..1980).map(|epoch| claims("filler", epoch, 0)).collect();
    authority.issue_all(&epochs, HOUR).unwrap();
    let credentials: Vec<_> = (0..200).map(|rank| issue(&authority, "a", 0, rank)).collect();
    let lines: Vec<_> = credentials.iter().map(Credential::to_json).collect();
    fs::write(folder.path().join("credentials"), lines.join("\n")).unwrap();

    let said = Racer::start(6, folder.path()).into_iter().flat_map(Racer::finish);
    let mut admitted: Vec<u32> = said.map(|rank| rank.parse().unwrap()).collect();
    admitted.sort_unstable();
    assert_eq!(admitted, Vec::from_iter(0..200));
    assert!(fs::metadata(folder.path().join(LOG)).unwrap().len() < 100_000);
    for result in Authority::open(&folder).unwrap().consume_all(&credentials) {
        assert_eq!(code(result), "replayed");
    }
}

#[test]
fn processes_killed_in_a_burst_lose_no_acknowledged_burn() {
    if let Some(folder) = child_folder() {
        let authority = Authority::open(folder).unwrap();
        wait_for_start();
        // Ends when it is killed, or when nobody reads its output any more.
        let burst = |first: u32| {
            for rank in (first..).step_by(8) {
                let credential = issue(&authority, &std::process::id().to_string(), 0, rank);
                authority.consume(&credential).unwrap();
                println!("> {}", credential.to_json());
            }
        };
        return thread::scope(|scope| {
            (0..8).for_each(|first| drop(scope.spawn(move || burst(first))));
        });
    }
    let folder = tempfile::tempdir().unwrap();
    let mut admitted = Vec::new();
    for round in 0..8 {
        let mut racers = Racer::start(2, folder.path());
        // The second goes on while the first dies, perhaps with the lock held.
        for racer in &mut racers {
            admitted.extend(racer.take(1 + 3 * round));
            racer.process.kill().unwrap();
            assert_eq!(racer.process.wait().unwrap().signal(), Some(9));
            admitted.extend(racer);
        }
    }
    let again: Vec<Credential> = admitted.iter().map(|json| json.parse().unwrap()).collect();
    for result in Authority::open(&folder).unwrap().consume_all(&again) {
        assert_eq!(code(result), "replayed");
    }
}
