//! Runs the `slurm-lab` script, and stops what it started when the test ends.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

pub(crate) const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/slurm-lab");

/// Takes the lab down when its input closes, which happens however the test process ends.
const GUARD: &str = r#""$0" "$2" "$1" || exit; echo up; read -r _; "$0" down "$1"; rm -rf "$1""#;

/// Owns a lab's folder and daemons, and removes both when it is dropped.
#[derive(Debug)]
pub(crate) struct LabGuard {
    folder: PathBuf,
    shell: Child,
}

impl LabGuard {
    /// Runs the script's `subcommand` on a new folder, and waits until that has finished.
    pub(crate) fn start(
        subcommand: &str,
        vars: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        // Under /tmp whatever TMPDIR says, because the folder holds sockets and must be short.
        let folder = tempfile::Builder::new().prefix("lab").tempdir_in("/tmp");
        let folder = folder.expect("a folder for the lab").keep();
        let mut shell = Command::new("sh")
            .args(["-c", GUARD, SCRIPT])
            .arg(&folder)
            .arg(subcommand)
            .envs(vars)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("sh starts");
        let mut lines = BufReader::new(shell.stdout.take().expect("a pipe")).lines();
        assert!(lines.any(|line| line.is_ok_and(|line| line == "up")), "the lab did not come up");
        Self { folder, shell }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }
}

impl Drop for LabGuard {
    fn drop(&mut self) {
        // `wait` closes the shell's input first.
        let _ = self.shell.wait();
    }
}
