//! `memory.*`: the program's peak resident size. The lines hold sizes and not ratios.
//!
//! GNU time reports the largest of the program and the processes that it waits for.
//!
//! - `memory.run`: `run` on this machine, with four ranks that print 100 MB each.
//! - `memory.parse`: `parse sacct` of 500,000 delimited rows on its standard input.

use std::io::{self, Write};
use std::path::Path;
use std::process::{ChildStdin, Command, Stdio};
use std::{fs, thread};

use crate::harness::{Bench, build_program, folder_on_disk, scaled};

const RUN: &str = "memory.run";
const PARSE: &str = "memory.parse";
const TIME: &str = "/usr/bin/time";

pub fn run(bench: &Bench) {
    let wanted = Vec::from_iter([RUN, PARSE].into_iter().filter(|name| bench.wants(name)));
    if wanted.is_empty() || !Path::new(TIME).exists() {
        return wanted.iter().for_each(|name| bench.skip(name));
    }
    if bench.wants(RUN) {
        let (bytes, folder) = (scaled(100_000_000), folder_on_disk());
        let script = format!("yes $(printf %099d 0) | head -c {bytes}");
        let data = folder.path().to_str().unwrap();
        let words = ["--data-dir", data, "run", "--nodes", "4", "--", "sh", "-c", &script];
        let (mib, printed) = measure(&words, drop);
        // Each line of 100 bytes gains its rank's label.
        assert_eq!(printed, 4 * bytes as u64 / 100 * 104);
        println!("{RUN}\t{mib:.1} MiB, for 4 ranks that print {} MB each", bytes / 1_000_000);
    }
    if bench.wants(PARSE) {
        let rows = scaled(500_000);
        let (mib, printed) = measure(&["parse", "sacct"], |stdin| {
            let mut stdin = io::BufWriter::new(stdin);
            writeln!(stdin, "JobID|JobName|State|Elapsed").unwrap();
            (1..=rows).for_each(|job| writeln!(stdin, "{job}|train|COMPLETED|01:02:03").unwrap());
        });
        assert!(printed > 100 * rows as u64);
        println!("{PARSE}\t{mib:.1} MiB, for {rows} rows");
    }
}

/// Runs the program, and returns its peak in MiB and how many bytes it printed.
fn measure(words: &[&str], feed: impl FnOnce(ChildStdin) + Send) -> (f64, u64) {
    let report = tempfile::NamedTempFile::new().unwrap();
    let mut time = Command::new(TIME);
    time.args(["--format=%M", "--output"]).arg(report.path()).arg(build_program()).args(words);
    let mut child = time.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (stdin, mut stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let printed = thread::scope(|scope| {
        scope.spawn(|| feed(stdin));
        io::copy(&mut stdout, &mut io::sink()).unwrap()
    });
    assert!(child.wait().unwrap().success());
    let kib: f64 = fs::read_to_string(report).unwrap().trim().parse().unwrap();
    (kib / 1024.0, printed)
}
