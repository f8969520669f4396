//! Has a sweep's job requeued although its own process was killed.
//!
//! That process requeues the job after any other end. If it is killed, Slurm only records a failure,
//! and the sweep would stand still until somebody next checks it. So the job also leaves a task
//! epilog, which Slurm's daemon on the node runs after the worker, however that has ended.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::job_log::log;
use super::requeue::Requeuer;
use crate::error::{At, Error};
use crate::model::paths::AttemptFolder;
use crate::store::system::{OS, private};

/// The first argument of a worker program that is to act as the epilog.
pub(super) const MARKER: &str = "__openai4s-epilog";
/// The variable that names the epilog to srun.
pub(super) const VARIABLE: &str = "SLURM_TASK_EPILOG";
/// How long after its worker the job's process may die. Slurm gives an epilog 5 s in all.
const DEATH_DELAY: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Writes the epilog of a sweep's job, and returns its path. Other jobs have none.
pub(super) fn write(requeuer: &Requeuer) -> Result<Option<PathBuf>, Error> {
    let Requeuer { manifest, job_log } = requeuer;
    if manifest.sweep_job.is_none() || manifest.requeue_command.is_none() {
        return Ok(None);
    }
    let program = env::current_exe().at("/proc/self/exe".as_ref())?;
    let (folder, pid) = (manifest.attempt_folder(), process::id().to_string());
    let words: [&OsStr; 5] =
        [program.as_ref(), MARKER.as_ref(), folder.0.as_ref(), job_log.as_ref(), pid.as_ref()];
    let path = folder.epilog();
    let command = shlex::bytes::try_join(words.map(OsStr::as_bytes));
    let command = command.map_err(std::io::Error::other).at(&path)?;
    // By now Slurm is ending the job, and sends `SIGTERM` to all of its processes.
    let script = [b"#!/bin/sh\ntrap '' TERM\nexec ", &command[..], b"\n"].concat();
    let mut file = private().mode(0o700).write(true).create_new(true).open(&path).at(&path)?;
    file.write_all(&script).at(&path)?;
    Ok(Some(path))
}

/// Removes the epilog of a job that has completed. Slurm would hold the allocation for a whole second
/// more to run it, however soon it exits, and has no other way to call it off.
pub(super) fn withdraw(path: &Path) {
    log(
        &"the job has completed and removes its task epilog, so Slurm will say that it cannot run it",
    );
    let _ = fs::remove_file(path).inspect_err(log);
}

/// Runs as the epilog, with the arguments that [`write`] gave it.
pub(super) fn run(mut args: impl Iterator<Item = OsString>) -> Option<()> {
    let (folder, job_log) = (AttemptFolder(args.next()?.into()), args.next()?.into());
    let job = Pid::from_raw(args.next()?.to_str()?.parse().ok()?)?;
    let deadline = Instant::now() + DEATH_DELAY;
    while test_kill_process(job) != Err(Errno::SRCH) {
        // A job that has written its result has outlived the worker, and is waiting for us.
        if folder.progress(OS).is_ok_and(|it| it.has_result) || Instant::now() >= deadline {
            return Some(());
        }
        thread::sleep(CHECK_INTERVAL);
    }
    let manifest = folder.read_manifest(OS).inspect_err(log).ok()?;
    Requeuer { manifest, job_log }.handle_interruption();
    Some(())
}
