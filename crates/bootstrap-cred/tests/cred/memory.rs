//! The fence's memory, as the kernel counts it.

use std::fs;

use bootstrap_cred::Authority;

use crate::support::*;

fn peak_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
}

/// The worst case: an allocation for each nonce. `LIVE_NONCES` sets their number.
#[test]
#[ignore = "needs Linux's /proc, and half a minute"]
fn a_live_nonce_takes_under_150_bytes_at_the_peak() {
    let live = std::env::var("LIVE_NONCES").map_or(100_000, |count| count.parse().unwrap());
    let Some(folder) = child_folder() else {
        let folder = tempfile::tempdir().unwrap();
        for phase in ["fill", "compact", "reopen"] {
            assert!(child(folder.path()).env("PHASE", phase).status().unwrap().success());
        }
        return;
    };
    let (phase, before) = (std::env::var("PHASE").unwrap(), peak_bytes());
    if phase == "compact" {
        // What looks like a torn write makes it rewrite the log.
        let mut log = fs::File::options().append(true).open(folder.join(LOG)).unwrap();
        std::io::Write::write_all(&mut log, b"torn").unwrap();
    }
    let authority = Authority::open(folder).unwrap();
    for first in (0..live).step_by(250).filter(|_| phase == "fill") {
        let places: Vec<_> = (first..first + 250).map(|n| claims(&n.to_string(), 0, 0)).collect();
        let credentials = authority.issue_all(&places, HOUR).unwrap();
        assert!(authority.consume_all(&credentials).iter().all(Result::is_ok));
    }
    assert_eq!(code(authority.consume(&issue(&authority, "0", 0, 0))), "replayed");
    let each = (peak_bytes() - before) / live;
    println!("{phase}: {each} bytes for each of {live} nonces");
    assert!(each < 150);
}
