//! Which cluster Slurm's tools talk to by default.
//!
//! Several clusters often share the users' home folders, and so their journals. On another cluster's
//! login node every job would look gone. The name is read from `slurm.conf`, which costs no call.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};

/// Where Slurm looks without `SLURM_CONF`, the last being where a configless site keeps its copy.
const DEFAULT_PATHS: [&str; 4] = [
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",
];
const MAX_CONF: u64 = 64 << 20;

/// `None` if the file cannot be found, or has the name in a file that it includes.
pub(crate) fn cluster_name(slurm_conf: Option<&OsStr>) -> Option<String> {
    let file = match slurm_conf {
        Some(path) => File::open(path).ok()?,
        None => DEFAULT_PATHS.iter().find_map(|path| File::open(path).ok())?,
    };
    let lines = BufReader::new(file.take(MAX_CONF)).split(b'\n');
    lines.map_while(Result::ok).find_map(|line| name_in(&String::from_utf8_lossy(&line)))
}

fn name_in(line: &str) -> Option<String> {
    let (key, value) = line.split('#').next()?.split_once('=')?;
    let name = value.split_whitespace().next()?.trim_matches('"');
    key.trim().eq_ignore_ascii_case("ClusterName").then(|| name.to_ascii_lowercase())
}

#[test]
fn the_name_is_read_as_slurm_reads_it() {
    assert_eq!(name_in(" clustername = \"North\" # ours").as_deref(), Some("north"));
    assert_eq!(name_in("#ClusterName=old").or(name_in("NodeName=n1")), None);
}
