//! Each bound, against real processes.
#![cfg(test)]

use std::time::Duration;
use std::{fs, io, panic, thread};

use bounded_command::{Cancel, Command, Ending};

fn sh(script: &str) -> Command {
    Command::new("/bin/sh").args(["-c", script]).env("PATH", "/usr/bin:/bin")
}

fn ends_soon(pid: &[u8]) -> bool {
    let stat = format!("/proc/{}/stat", String::from_utf8_lossy(pid).trim());
    (0..1000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "))
    })
}

#[test]
fn the_environment_holds_only_what_was_set() {
    let output = Command::new("/usr/bin/env").env("A", "it's,\n2").output().unwrap();
    assert_eq!(output.stdout.bytes, b"A=it's,\n2\n");
}

#[test]
fn exit_codes_and_signals_are_exact() {
    assert_eq!(sh("exit 200").output().unwrap().ending, Ending::Exited(200));
    assert_eq!(sh("kill -9 $$").output().unwrap().ending, Ending::Signalled(9));
}

#[test]
fn input_larger_than_a_pipe_is_fed_while_output_is_drained() {
    let input: Vec<u8> = (0..3_000_000u32).map(|n| n as u8).collect();
    let output = sh("cat").stdin(input.clone()).output().unwrap();
    assert!(output.stdout.bytes == input && !output.stdout.truncated);
}

#[test]
fn unread_input_is_no_error() {
    let output = sh("exit 3").stdin(vec![0; 3_000_000]).output().unwrap();
    assert_eq!(output.ending, Ending::Exited(3));
}

#[test]
fn output_past_the_cap_is_drained_and_marked() {
    let command = sh("head -c 1000000 /dev/zero; printf abc >&2");
    let output = command.max_stdout(5).max_stderr(3).output().unwrap();
    assert_eq!(output.ending, Ending::Exited(0));
    assert_eq!((output.stdout.bytes.len(), output.stdout.truncated), (5, true));
    assert_eq!((output.stderr.bytes.len(), output.stderr.truncated), (3, false));
}

#[test]
fn a_group_that_ignores_sigterm_is_killed() {
    let cancel = Cancel::new();
    let command = sh("trap '' TERM; sleep 600 & echo $!; wait").kill_grace(Duration::ZERO);
    let mut pid = Vec::new();
    let ending = command.cancel_on(&cancel).stream(|_, bytes| {
        pid.extend_from_slice(bytes);
        cancel.cancel();
        Ok(())
    });
    assert_eq!(ending.unwrap(), Ending::Cancelled);
    assert!(ends_soon(&pid));
}

#[test]
fn a_flood_does_not_hide_the_timeout() {
    let output = sh("yes").timeout(Duration::from_millis(100)).output().unwrap();
    assert_eq!(output.ending, Ending::TimedOut);
}

#[test]
fn the_longest_and_shortest_timeouts_are_taken() {
    let ending =
        |script, limit| sh(script).timeout(limit).kill_grace(limit).output().unwrap().ending;
    assert_eq!(ending("exit 3", Duration::MAX).to_string(), "exited with code 3");
    assert_eq!(ending("sleep 60", Duration::ZERO), Ending::TimedOut);
}

#[test]
fn a_grandchild_does_not_hold_the_caller() {
    let output = sh("sleep 600 & echo $!").output().unwrap();
    assert_eq!(output.ending, Ending::Exited(0));
    assert!(ends_soon(&output.stdout.bytes));
}

#[test]
fn a_failing_sink_ends_the_child() {
    let error = sh("yes").stream(|_, _| Err(io::ErrorKind::BrokenPipe.into())).unwrap_err();
    assert_eq!(error.code(), "output_closed");
}

#[test]
fn a_panicking_sink_ends_the_child() {
    let mut pid = Vec::new();
    let run = || {
        sh("sleep 60 & echo $!; wait").stream(|_, bytes| {
            pid.extend_from_slice(bytes);
            panic!("in the sink")
        })
    };
    assert!(panic::catch_unwind(panic::AssertUnwindSafe(run)).is_err());
    assert!(ends_soon(&pid));
}

#[test]
#[ignore = "needs perl"]
fn a_child_that_leaves_its_group_is_still_asked_to_end() {
    let cancel = Cancel::new();
    let script = r"$| = 1; $SIG{TERM} = sub { print 2; exit };
        setpgrp(0, getpgrp(getppid())) or die; print 1; sleep 30; print 3";
    let command = Command::new("perl").arg("-e").arg(script).env("PATH", "/usr/bin:/bin");
    let mut printed = Vec::new();
    let ending =
        command.kill_grace(Duration::from_secs(60)).cancel_on(&cancel).stream(|_, bytes| {
            printed.extend_from_slice(bytes);
            cancel.cancel();
            Ok(())
        });
    assert_eq!((ending.unwrap(), &*printed), (Ending::Cancelled, &b"12"[..]));
}

#[test]
fn a_missing_folder_is_not_a_missing_program() {
    let folder = tempfile::tempdir().unwrap();
    let missing = folder.path().join("missing");
    assert_eq!(Command::new(&missing).output().unwrap_err().code(), "program_not_found");
    assert_eq!(sh("true").current_dir(missing).output().unwrap_err().code(), "spawn_failed");
}

#[test]
fn debug_hides_values_and_input() {
    let shown = format!("{:?}", sh("true").env("KEY", "hunter2").stdin("hunter2"));
    assert!(shown.contains("KEY") && !shown.contains("hunter2"));
}
