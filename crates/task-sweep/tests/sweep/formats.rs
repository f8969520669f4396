//! Opens a folder in format 1, which must never change.
//!
//! It is a sweep of five lines with one retry, whose job ran on one slot. Task 0 completed, task 1
//! failed, and the job was killed while task 2 ran.

use std::fs;
use std::path::Path;
use std::process::Command;

use task_sweep::{Stream, SweepFolder, TaskState};
use tempfile::TempDir;

use crate::job::{as_job, program};

fn copy_of_fixture() -> (TempDir, SweepFolder) {
    let parent = tempfile::tempdir().unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sweep/fixtures/format-1");
    let copy = parent.path().join("sweep");
    assert!(Command::new("cp").arg("-R").args([&fixture, &copy]).status().unwrap().success());
    (parent, SweepFolder::new(copy))
}

fn states(folder: &SweepFolder) -> Vec<(TaskState, Option<u8>, u32)> {
    let tasks = folder.tasks().unwrap().map(Result::unwrap);
    tasks.map(|task| (task.state, task.exit_code, task.attempts)).collect()
}

fn output(folder: &SweepFolder, index: Option<u64>, stream: Stream) -> String {
    let mut bytes = Vec::new();
    folder.output(index, stream).unwrap().copy_to(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

pub(crate) fn a_stored_sweep_opens_and_goes_on() {
    use TaskState::{Completed, Failed, Pending, Running};
    let (parent, folder) = copy_of_fixture();
    let (done, failed, waiting) =
        ((Completed, Some(0), 1), (Failed, Some(3), 1), (Pending, None, 0));
    assert_eq!(states(&folder), [done, failed, (Running, None, 1), waiting, waiting]);
    assert_eq!(folder.counts().unwrap().to_string(), "1 completed, 1 failed, 1 running, 2 pending");
    assert_eq!(output(&folder, Some(1), Stream::Stderr), "no b\n");

    fs::write(parent.path().join("go"), "").unwrap();
    let mut job = as_job(Command::new(program()), &folder, 0, 1);
    assert!(job.current_dir(&parent).status().unwrap().success());
    assert_eq!(states(&folder), [done, failed, (Completed, Some(0), 2), done, done]);
    assert_eq!(output(&folder, None, Stream::Stdout), "a\nb\nc\nc\nd\ne é\n");
}

pub(crate) fn damage_is_reported() {
    let change = |name: &str, change: fn(Vec<u8>) -> Vec<u8>| {
        let (parent, folder) = copy_of_fixture();
        let path = folder.path().join(name);
        fs::write(&path, change(fs::read(&path).unwrap())).unwrap();
        let tasks = folder.tasks().and_then(Iterator::collect::<Result<Vec<_>, _>>);
        drop(parent);
        tasks
            .map(|tasks| Vec::from_iter(tasks.iter().map(|task| task.state)))
            .map_err(|it| it.code())
    };
    let flip_last: fn(Vec<u8>) -> Vec<u8> = |mut bytes| {
        *bytes.last_mut().unwrap() ^= 1;
        bytes
    };
    assert_eq!(change("tasks", flip_last), Err("sweep_damaged"));
    assert_eq!(change("ledger/1", flip_last), Err("sweep_damaged"));
    assert_eq!(change("tasks", |_| b"openai4s-sweep 2 0\n".to_vec()), Err("sweep_too_new"));
    // A record that a crash has cut short does not count, and those before it do.
    let states = change("logs/0.log", |bytes| bytes[..bytes.len() - 1].to_vec()).unwrap();
    assert_eq!(states[..3], [TaskState::Completed, TaskState::Failed, TaskState::Pending]);
}
