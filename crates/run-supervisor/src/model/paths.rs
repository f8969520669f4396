//! Where a run's files are in the work folder.

use std::path::PathBuf;

use bounded_command::Stream;
use serde::{Deserialize, Serialize};
use task_sweep::SweepFolder;

/// The folder of one run, which the nodes can see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunFolder(pub(crate) PathBuf);

impl RunFolder {
    pub(crate) fn attempt(&self, number: u64) -> AttemptFolder {
        AttemptFolder(self.0.join(number.to_string()))
    }

    /// The secrets have a folder of their own, so that a half-written copy is removed with it.
    pub(crate) fn secrets_folder(&self) -> PathBuf {
        self.0.join("secrets")
    }

    pub(crate) fn secrets(&self) -> PathBuf {
        self.secrets_folder().join("values")
    }

    /// Returns the folder of the tasks, if the run is a sweep.
    pub(crate) fn sweep(&self) -> SweepFolder {
        SweepFolder::new(self.0.join("sweep"))
    }

    pub(crate) fn sweep_job(&self, number: u32) -> Self {
        Self(self.0.join("jobs").join(number.to_string()))
    }

    pub(crate) fn log(&self, stream: Stream) -> PathBuf {
        self.0.join(match stream {
            Stream::Stdout => "stdout",
            Stream::Stderr => "stderr",
        })
    }
}

/// The folder of one attempt, inside its run's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AttemptFolder(pub(crate) PathBuf);

impl AttemptFolder {
    /// Returns the folder of the run's next attempt.
    pub(crate) fn following(&self) -> Option<Self> {
        let number: u64 = self.0.file_name()?.to_str()?.parse().ok()?;
        Some(Self(self.0.with_file_name(number.checked_add(1)?.to_string())))
    }

    pub(crate) fn ticket(&self) -> PathBuf {
        self.0.join("ticket")
    }

    pub(crate) fn credentials(&self) -> PathBuf {
        self.0.join("credentials")
    }

    pub(crate) fn epilog(&self) -> PathBuf {
        self.0.join("epilog")
    }

    pub(crate) fn job_log(&self) -> PathBuf {
        self.0.join("job.log")
    }
}
