//! The checks of a launch's inputs on the launcher's host.

use crate::config::Config;
use crate::deadline::Deadline;
use crate::error::{Error, Place};
use crate::input_file::{open, unreadable};
use crate::node::{self, job::NodeJob};
use crate::tools::Tools;
use bounded_command::Cancel;
use bounded_command::{Command, Ending};
use sha2::{Digest, Sha256};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The result of a successful [`Config::check`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checked {
    /// The plan's SHA-256, in hex.
    pub plan_sha256: String,
    /// Every file whose digest was verified.
    pub pinned: Vec<PathBuf>,
}

impl Config {
    /// Verifies every digest and path, the archive's contents and the tools, and runs the verify
    /// command. It runs neither det nor ssh, and writes nothing.
    ///
    /// # Errors
    /// Returns the first problem found, or [`Error::Interrupted`].
    pub fn check(&self, cancel: &Cancel) -> Result<Checked, Error> {
        let job = NodeJob::new(self);
        check_all(self, &job, Deadline { cancel, end: None })?;
        let pinned = job.pinned().map(|(path, _)| path.to_owned()).collect();
        Ok(Checked { plan_sha256: self.settings.plan.sha256.to_string(), pinned })
    }
}

/// Runs every check before the wait, so that a bad input does not waste the shell.
pub(crate) fn check_all(
    config: &Config,
    job: &NodeJob,
    deadline: Deadline,
) -> Result<Tools, Error> {
    verify(job, deadline)?;
    let output = config.output_dir();
    let nearest = output.ancestors().find(|folder| folder.exists()).unwrap_or(&output);
    // Through `.`, so that a file in the folder's place is refused as well.
    rustix::fs::access(nearest.join("."), rustix::fs::Access::WRITE_OK)
        .map_err(|errno| Error::folder(&output)(errno.into()))?;
    let tools = Tools::find(config, deadline)?;
    node::inspect_archive(&tools.python, job, deadline)?;
    Ok(tools)
}

/// Checks what can change while the shell is queued.
pub(crate) fn verify(job: &NodeJob, deadline: Deadline) -> Result<(), Error> {
    job.root.read_dir().map_err(unreadable(&job.root))?;
    for (path, sha256) in job.pinned() {
        check_digest(path, sha256, deadline)?;
    }
    for target in job.links.values() {
        target.metadata().map_err(unreadable(target))?;
    }
    for step in job.verify.iter().chain(&job.preflight).chain([&job.payload]) {
        // A program elsewhere, or the target of a link, may exist only in the shell's image.
        if step.program.starts_with(&job.root) && !step.program.starts_with(job.stage()) {
            step.program.symlink_metadata().map_err(unreadable(&step.program))?;
        }
    }
    let Some(step) = &job.verify else { return Ok(()) };
    let command = Command::new(&step.program)
        .args(&step.args)
        .envs(std::env::vars_os())
        .envs(&step.env)
        .current_dir(&job.root);
    let mut output_tail = Vec::new();
    let ending =
        deadline.limit(command, step.timeout_s.map(Duration::from_secs_f64)).stream(|_, bytes| {
            output_tail.extend_from_slice(bytes);
            output_tail.drain(..output_tail.len().saturating_sub(1000));
            Ok(())
        });
    deadline.check()?;
    let how = match ending {
        Ok(Ending::Exited(0)) => return check_digest(&job.plan.path, &job.plan.sha256, deadline),
        Ok(Ending::TimedOut) => "it ran longer than `timeout_s`".to_owned(),
        Ok(ending) => format!("it {ending}"),
        Err(error) => error.to_string(),
    };
    let cause = format!("{how}\n{}", String::from_utf8_lossy(&output_tail)).trim_end().to_owned();
    Err(Error::VerifyFailed { place: Place::Launcher, cause })
}

fn check_digest(path: &Path, pinned: &str, deadline: Deadline) -> Result<(), Error> {
    let mut file = open(path)?;
    let (mut hash, mut block) = (Sha256::new(), vec![0; 256 << 10]);
    loop {
        deadline.check()?;
        match file.read(&mut block) {
            Ok(0) => break,
            Ok(length) => hash.update(&block[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(unreadable(path)(error)),
        }
    }
    match hex::encode(hash.finalize()) {
        actual if actual == pinned => Ok(()),
        actual => Err(Error::DigestMismatch { path: path.into(), place: Place::Launcher, actual }),
    }
}
