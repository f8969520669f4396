//! A reaper speaks for its whole process, so this binary holds one test.
#![cfg(test)]
#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use bounded_command::Reaper;

#[test]
#[expect(clippy::zombie_processes, reason = "the reaper collects it")]
fn every_descendant_is_asked_and_then_killed_however_it_detached() {
    let reaper = Reaper::new().unwrap();
    reaper.end_all(Duration::MAX);

    let script = r#"
        (setsid sh -c 'trap "" TERM; echo $$; exec sleep 600' &)
        sh -c 'trap "echo asked; exit" TERM; echo $$; while :; do sleep 0.05; done' &
        (sh -c 'echo $$; kill -STOP $$' &)
        wait"#;
    let mut child = Command::new("sh").args(["-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let pids: Vec<u32> = lines.by_ref().take(3).map(|line| line.parse().unwrap()).collect();

    reaper.end_all(Duration::from_secs(2));
    assert!(pids.iter().all(|pid| !Path::new(&format!("/proc/{pid}")).exists()));
    assert_eq!(lines.collect::<Vec<_>>(), ["asked"]);
    assert_eq!(reaper.descendants(), []);
}
