//! A run's part of the work folder: all that the controller and its jobs tell each other in files.

use std::io::ErrorKind;
use std::path::PathBuf;

use bounded_command::Stream;
use gang_run::{Outcome, Secrets};
use serde::{Deserialize, Serialize};

use crate::error::At;
use crate::model::order::GangSpec;
use crate::store::system::System;
use crate::{Error, JobId, RunId};

const SECRETS: &str = "secrets";
const VALUES: &str = "values";
const BRIEF: &str = "brief";
const CLAIM: &str = "claim";
const RESULT: &str = "result";
const LEFT: &str = "left";
/// What the controller claims an attempt with. It is no job's id.
const RELEASED: &[u8] = b"(released)";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunFolder(pub(crate) PathBuf);

impl RunFolder {
    pub(crate) fn attempt(&self, epoch: u64) -> AttemptFolder {
        AttemptFolder(self.0.join(epoch.to_string()))
    }

    /// In a folder of its own, so that a half-written copy is removed with it.
    pub(crate) fn secrets(&self) -> PathBuf {
        self.0.join(SECRETS).join(VALUES)
    }

    pub(crate) fn write_secrets(
        &self,
        system: &dyn System,
        secrets: &Secrets,
    ) -> Result<(), Error> {
        system.durable_folder(&self.0.join(SECRETS))?;
        secrets.write_to(self.secrets())?;
        system.sync_name(&self.secrets())
    }

    pub(crate) fn has_secrets(&self, system: &dyn System) -> Result<bool, Error> {
        Ok(system.names_in(&self.0.join(SECRETS))?.iter().any(|name| name == VALUES))
    }

    pub(crate) fn remove_secrets(&self, system: &dyn System) -> Result<(), Error> {
        system.remove_if_there(&self.0.join(SECRETS))
    }

    pub(crate) fn log(&self, stream: Stream) -> PathBuf {
        self.0.join(match stream {
            Stream::Stdout => "stdout",
            Stream::Stderr => "stderr",
        })
    }
}

/// What a job is told. It is read by the worker program that was staged with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct JobManifest {
    pub(crate) run: RunId,
    pub(crate) epoch: u64,
    pub(crate) folder: RunFolder,
    pub(crate) gang: GangSpec,
    /// Whether the job hosts the gang itself.
    pub(crate) detached: bool,
    pub(crate) landmark: Option<String>,
    pub(crate) rank_variable: String,
    /// An attempt of another run, which must have completed.
    pub(crate) after: Option<AttemptFolder>,
    pub(crate) may_retry: bool,
}

impl JobManifest {
    /// Whether the run that this one waits for has completed. A scheduler cannot be trusted with
    /// that: it starts a dependent job whatever became of a predecessor that it has forgotten.
    pub(crate) fn is_due(&self, system: &dyn System) -> Result<bool, Error> {
        let Some(after) = &self.after else { return Ok(true) };
        Ok(after.files(system)?.report == Some(AttemptResult::Gang(Outcome::Completed)))
    }
}

/// How an attempt ended, in the words of whoever hosted its gang.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AttemptResult {
    Gang(Outcome),
    /// The job started although the run that it waits for had not completed.
    TooEarly,
    /// The gang could not be set up.
    Broken(String),
}

/// What the jobs have left in an attempt's folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AttemptFiles {
    pub(crate) winner: Option<JobId>,
    pub(crate) report: Option<AttemptResult>,
    /// The winner has no process left, and is exiting.
    pub(crate) left: bool,
    /// The release found the claim free, so no job ever ran the command.
    pub(crate) unclaimed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AttemptFolder(pub(crate) PathBuf);

impl AttemptFolder {
    pub(crate) fn ticket(&self) -> PathBuf {
        self.0.join("ticket")
    }

    pub(crate) fn credentials(&self) -> PathBuf {
        self.0.join("credentials")
    }

    pub(crate) fn job_log(&self) -> PathBuf {
        self.0.join("job.log")
    }

    pub(crate) fn create(&self, system: &dyn System) -> Result<(), Error> {
        system.durable_folder(&self.0)
    }

    pub(crate) fn write_manifest(
        &self,
        system: &dyn System,
        manifest: &JobManifest,
    ) -> Result<(), Error> {
        self.write_json(system, BRIEF, manifest)
    }

    pub(crate) fn read_manifest(&self, system: &dyn System) -> Result<JobManifest, Error> {
        let path = self.0.join(BRIEF);
        serde_json::from_slice(&system.read(&path).at(&path)?).at(&path)
    }

    /// Says whether `job` is the one job that may run this attempt. A job that runs a second time,
    /// as after a requeue, is refused too.
    pub(crate) fn claim(&self, system: &dyn System, job: &JobId) -> Result<bool, Error> {
        system.publish(&self.0.join(CLAIM), job.as_str().as_bytes())
    }

    /// Takes the claim if it is free, so that no job that lands later runs anything.
    pub(crate) fn close(&self, system: &dyn System) -> Result<(), Error> {
        match system.publish(&self.0.join(CLAIM), RELEASED) {
            // Nobody can claim a folder that is not there.
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(()),
            taken => taken.map(drop),
        }
    }

    pub(crate) fn write_result(
        &self,
        system: &dyn System,
        report: &AttemptResult,
    ) -> Result<(), Error> {
        self.write_json(system, RESULT, report)
    }

    pub(crate) fn mark_exited(&self, system: &dyn System) -> Result<(), Error> {
        let path = self.0.join(LEFT);
        system.create(&path, b"").at(&path)
    }

    pub(crate) fn files(&self, system: &dyn System) -> Result<AttemptFiles, Error> {
        // Listing the folder makes an NFS client drop what it remembers about missing names.
        let names = system.names_in(&self.0)?;
        let has = |name| names.iter().any(|other| other == name);
        let read =
            |name| if has(name) { system.read_if_there(&self.0.join(name)) } else { Ok(None) };
        let claim = read(CLAIM)?;
        Ok(AttemptFiles {
            // Without the manifest, the site may have purged the files of a job that did run.
            unclaimed: claim.as_deref() == Some(RELEASED) && has(BRIEF),
            winner: claim.and_then(|bytes| String::from_utf8(bytes).ok()?.try_into().ok()),
            // A damaged result is no result, and the scheduler's word is taken instead.
            report: read(RESULT)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()),
            left: has(LEFT),
        })
    }

    fn write_json(
        &self,
        system: &dyn System,
        name: &str,
        value: &impl Serialize,
    ) -> Result<(), Error> {
        let path = self.0.join(name);
        system.replace(&path, &serde_json::to_vec(value).at(&path)?)
    }
}
