//! Any file is read or refused in 64 MiB. This is a program of its own, so that no other test adds
//! to its memory.
#![cfg(test)]

use cluster_profile::Config;
use std::fs;
use std::process::Command;

const MAX_FILE_BYTES: usize = 4 << 20;
const FILE_VARIABLE: &str = "CLUSTER_PROFILE_TEST_FILE";
const TEN_KEYS: &str = "description = 'Four GPUs.'\npartition = 'gpu'\nqos = 'long'\ncpus = 32\n\
    memory_mb = 131072\ngpus = 4\nmax_nodes = 8\nwalltime_s = 14400\nexclusive = true\nmpi = 'pmix'\n";

/// Returns `count` items between `head` and `tail`, filled up to the largest size with one long text.
fn document(head: &str, count: usize, item: impl Fn(usize) -> String, tail: &str) -> String {
    let text = format!("{head}{}{tail}\r\n", String::from_iter((0..count).map(item)));
    let room = MAX_FILE_BYTES.saturating_sub(text.len() + 40);
    format!("{text}[cluster]\nname = \"\\t{}\"\n", "x".repeat(room))
}

/// Loads the text in a new process, and returns the outcome and that process's peak memory in MiB.
fn measure(text: &str) -> (String, u64) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.arg("--nocapture").env(FILE_VARIABLE, file.path()).output().unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    let words: Vec<_> = report.split_whitespace().collect();
    (words[0].to_owned(), words[2].parse::<u64>().unwrap() / 1024)
}

#[test]
fn the_worst_files_are_read_or_refused_in_64_mib() {
    if let Some(file) = std::env::var_os(FILE_VARIABLE) {
        let outcome = Config::load(file).map_or_else(|error| error.code(), |_| "ok");
        let status = fs::read_to_string("/proc/self/status").unwrap();
        eprintln!("{outcome} {}", status.lines().find(|line| line.starts_with("VmHWM:")).unwrap());
        return;
    }
    let (read, refused) = ("config_invalid_value", "config_too_large");
    let setup = "[profiles.base]\nsetup = [";
    let large_base = format!("{setup}{}]\n", format!("'{}',", "x".repeat(60_000)).repeat(30));
    let small_base = format!("[profiles.base]\nenv.A = '{}'\n", "x".repeat(300));
    let child = |i| format!("[profiles.p{i}]\nextends='base'\n");
    // Those that are `read` lie just within the limits, and fail only at their last key.
    let cases = [
        (read, document("", 860_000, |_| "\n".into(), "")),
        (read, document(setup, 110_000, |_| "'',".into(), "]")),
        (read, document("[profiles]\n", 36_000, |i| format!("p{i}={{}}\n"), "")),
        (read, document("[profiles.p.env]\n", 55_000, |i| format!("v{i}=1\n"), "")),
        (refused, document(&small_base, 20_000, child, "")),
        (refused, document(&large_base, 1000, child, "")),
        ("config_unknown_key", document("", 850, |i| format!("k{i}{}=1\n", ".a".repeat(70)), "")),
        (refused, document("", 28_000, |i| format!("k{i}{}=1\n", ".a".repeat(70)), "")),
        (refused, "\n".repeat(MAX_FILE_BYTES)),
        ("ok", String::from_iter((0..5000).map(|i| format!("[profiles.p{i}]\n{TEN_KEYS}")))),
        ("ok", "# A long file of notes.\n".repeat(170_000)),
    ];
    for (index, (expected, text)) in cases.into_iter().enumerate() {
        let (outcome, peak_mib) = measure(&text);
        println!("case {index}: {outcome} in {peak_mib} MiB");
        assert!(outcome == expected && peak_mib < 64, "case {index}: {outcome} in {peak_mib} MiB");
    }
}
