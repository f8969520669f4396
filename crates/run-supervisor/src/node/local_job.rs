//! A job on this machine, as the job's own process sees it.
//!
//! Such a job is a session of processes that all hold one locked file open as their input. The job
//! has ended when the lock is free, which no reused process id and no reboot can confuse.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use nix::sys::signal::{SigSet, Signal};

use crate::id::JobId;
use crate::store::system::OS;

pub(crate) const RANK_VARIABLE: &str = "OPENAI4S_WORKER_NODE";
pub(crate) const JOB_PREFIX: &str = "local-";

/// Returns the variable that names the folder of one of the attempts whose jobs this one waits for.
pub(crate) fn after_variable(index: usize) -> String {
    match index {
        0 => "OPENAI4S_WORKER_AFTER".to_owned(),
        _ => format!("OPENAI4S_WORKER_AFTER_{index}"),
    }
}

/// Returns the signals that a terminal sends to the submitter's whole process group. A new job
/// starts in that group, so it starts with these blocked.
pub(crate) fn terminal_signals() -> SigSet {
    [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGHUP].into_iter().collect()
}

/// Returns the jobs of the attempt in `folder`, each with its locked file.
pub(crate) fn job_files(folder: &Path) -> io::Result<Vec<(JobId, PathBuf)>> {
    let names = OS.names_in(folder).map_err(io::Error::other)?;
    let jobs = names.into_iter().filter(|name| name.starts_with(JOB_PREFIX));
    Ok(jobs
        .filter_map(|name| Some((JobId::checked(name.clone()).ok()?, folder.join(name))))
        .collect())
}

/// Leaves the submitter's session, and waits for the jobs that this one comes after.
pub(super) fn enter() -> io::Result<()> {
    let pid = rustix::process::setsid()?;
    // The caller's locks and pipes must not be held for as long as the job runs. This process has
    // opened nothing of its own yet.
    let inherited = OS.list("/proc/self/fd".as_ref())?;
    for descriptor in inherited.iter().filter_map(|name| name.parse::<i32>().ok()) {
        if descriptor > 2 {
            let _ = nix::unistd::close(descriptor);
        }
    }
    let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    writeln!(file, "{}", pid.as_raw_nonzero())?;
    for folder in (0..).map_while(|index| env::var_os(after_variable(index))) {
        for (_, other) in job_files(folder.as_ref())? {
            File::open(other)?.lock_shared()?;
        }
    }
    writeln!(file, "started")
}

/// Returns `true` if this job's file was deleted, after which nobody could find or cancel it.
pub(super) fn is_disowned() -> bool {
    rustix::fs::fstat(io::stdin()).is_ok_and(|file| file.st_nlink == 0)
}
