//! Hands sbatch the job's environment, in a file that is gone however this process ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process;

use bounded_command::Command;
use slurm_argv::Invocation;
use tempfile::NamedTempFile;

/// The child opens the file and names its own descriptor. That outlasts our death, cannot come to
/// mean another file of ours, and can be read behind a site's wrapper that closes descriptors.
const HAND_OVER: &str = r#"exec 7<"$1"; shift; exec "$0" "--export-file=/proc/$$/fd/7" "$@""#;

pub(crate) enum ExportFile {
    /// Has no name, and is reached through `/proc`.
    Unnamed(File),
    /// For a process whose descriptors its children cannot open. Only a `SIGKILL` leaves it behind.
    Named(NamedTempFile),
}

impl ExportFile {
    pub(crate) fn new(contents: &[u8]) -> io::Result<Self> {
        if let Some(mut file) = unnamed() {
            file.write_all(contents)?;
            return Ok(Self::Unnamed(file));
        }
        let mut file = NamedTempFile::new()?;
        file.write_all(contents)?;
        Ok(Self::Named(file))
    }

    pub(crate) fn path(&self) -> PathBuf {
        match self {
            Self::Unnamed(file) => {
                format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()).into()
            }
            Self::Named(file) => file.path().to_owned(),
        }
    }

    /// The command for a `call` that was rendered with [`path`](Self::path).
    pub(crate) fn command(&self, sbatch: &Path, call: &Invocation) -> Command {
        let args = call.args().iter();
        match self {
            Self::Named(_) => Command::new(sbatch).args(args),
            Self::Unnamed(_) => Command::new("/bin/sh")
                .args(["-c", HAND_OVER])
                .args([sbatch, &self.path()])
                .args(args.filter(|arg| !arg.as_bytes().starts_with(b"--export-file="))),
        }
    }
}

#[cfg(target_os = "linux")]
fn unnamed() -> Option<File> {
    use rustix::fs::{MemfdFlags, memfd_create};
    use rustix::process::{DumpableBehavior, dumpable_behavior};

    // A /proc of another pid namespace knows us by another number.
    let is_ours = std::fs::read_link("/proc/self").ok()? == Path::new(&process::id().to_string());
    let is_open = dumpable_behavior().ok()? == DumpableBehavior::Dumpable;
    (is_ours && is_open).then(|| memfd_create("job-env", MemfdFlags::CLOEXEC).ok())?.map(File::from)
}

#[cfg(not(target_os = "linux"))]
fn unnamed() -> Option<File> {
    None
}
