//! The files through which a run's jobs and its supervisors tell each other things.

use std::io::ErrorKind;

use gang_run::Secrets;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::system::System;
use crate::error::{At, Error};
use crate::id::JobId;
use crate::model::manifest::JobManifest;
use crate::model::paths::{AttemptFolder, RunFolder};
use crate::model::result::{AttemptFiles, AttemptResult, Interruption, LogSizes, NextAttempt};
use crate::model::time_limit::SchedulerLimit;

const MANIFEST: &str = "brief";
const CLAIM: &str = "claim";
const RESULT: &str = "result";
const EXITED: &str = "left";
const STOP: &str = "stop";
const NO_RANK_STARTED: &str = "no-rank-started";
const WARNED: &str = "warned";
const INTERRUPTION: &str = "interruption";
const NEXT: &str = "next";
const TIME_LIMIT: &str = "time-limit";
const LOG_SIZES: &str = "log-sizes";
/// What a release claims an attempt with. It is no job's id.
const RELEASED: &[u8] = b"(released)";

/// What one listing of an attempt's folder shows, without opening any file in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct AttemptProgress {
    pub(crate) is_claimed: bool,
    pub(crate) has_result: bool,
    pub(crate) exited: bool,
    pub(crate) has_next: bool,
}

impl From<&AttemptFiles> for AttemptProgress {
    fn from(files: &AttemptFiles) -> Self {
        Self {
            is_claimed: files.winner.is_some() || files.unclaimed,
            has_result: files.result.is_some(),
            exited: files.exited,
            has_next: files.next.is_some(),
        }
    }
}

impl RunFolder {
    pub(crate) fn write_secrets(
        &self,
        system: &dyn System,
        secrets: &Secrets,
    ) -> Result<(), Error> {
        system.durable_folder(&self.secrets_folder())?;
        secrets.write_to(self.secrets())?;
        system.sync_name(&self.secrets())
    }

    pub(crate) fn copy_secrets_from(&self, system: &dyn System, other: &Self) -> Result<(), Error> {
        let secrets = system.read(&other.secrets()).at(&other.secrets())?;
        system.durable_folder(&self.secrets_folder())?;
        system.publish(&self.secrets(), &secrets).map(drop)
    }

    pub(crate) fn has_secrets(&self, system: &dyn System) -> Result<bool, Error> {
        system.refresh(&self.0);
        let folder = self.secrets_folder();
        Ok(system.names_in(&folder)?.iter().any(|name| folder.join(name) == self.secrets()))
    }

    pub(crate) fn remove_secrets(&self, system: &dyn System) -> Result<(), Error> {
        system.remove_if_there(&self.secrets_folder())
    }

    /// Returns `true` if some run has submitted a job from this folder, has been released in it, or
    /// has stored its tasks there.
    pub(crate) fn is_used(&self, system: &dyn System) -> bool {
        let first = self.attempt(0);
        system.refresh(&first.0);
        [MANIFEST, CLAIM].iter().any(|name| system.read(&first.0.join(name)).is_ok())
            || system.list(self.sweep().path()).is_ok_and(|names| !names.is_empty())
    }
}

impl AttemptFolder {
    pub(crate) fn create(&self, system: &dyn System) -> Result<(), Error> {
        system.durable_folder(&self.0)
    }

    pub(crate) fn write_manifest(
        &self,
        system: &dyn System,
        manifest: &JobManifest,
    ) -> Result<(), Error> {
        self.write_json(system, MANIFEST, manifest)
    }

    /// Writes a manifest, unless the folder has one.
    pub(super) fn add_manifest(
        &self,
        system: &dyn System,
        manifest: &JobManifest,
    ) -> Result<(), Error> {
        self.publish_json(system, MANIFEST, manifest).map(drop)
    }

    pub(crate) fn read_manifest(&self, system: &dyn System) -> Result<JobManifest, Error> {
        let path = self.0.join(MANIFEST);
        system.refresh(&self.0);
        serde_json::from_slice(&system.read(&path).at(&path)?).at(&path)
    }

    /// Returns `true` if `job` is the one job that may run this attempt. A job that runs a second
    /// time, as after a requeue, is refused too.
    pub(crate) fn claim(&self, system: &dyn System, job: &JobId) -> Result<bool, Error> {
        system.publish(&self.0.join(CLAIM), job.as_str().as_bytes())
    }

    /// Takes the claim if it is free, so that no job that starts later runs anything.
    pub(crate) fn close(&self, system: &dyn System) -> Result<(), Error> {
        let path = self.0.join(CLAIM);
        if system.read_if_there(&path)?.is_some() {
            return system.sync_name(&path);
        }
        match system.publish(&path, RELEASED) {
            // Nobody can claim a folder that is not there.
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(()),
            taken => taken.map(drop),
        }
    }

    pub(crate) fn write_result(
        &self,
        system: &dyn System,
        result: &AttemptResult,
    ) -> Result<(), Error> {
        self.write_json(system, RESULT, result)
    }

    pub(crate) fn mark_exited(&self, system: &dyn System) -> Result<(), Error> {
        self.mark(system, EXITED)
    }

    pub(crate) fn mark_no_rank_started(&self, system: &dyn System) -> Result<(), Error> {
        self.mark(system, NO_RANK_STARTED)
    }

    pub(crate) fn mark_warned(&self, system: &dyn System) -> Result<(), Error> {
        self.mark(system, WARNED)
    }

    /// Records why the scheduler ended the attempt. The first reason that is recorded stands.
    pub(crate) fn record_interruption(
        &self,
        system: &dyn System,
        interruption: Interruption,
    ) -> Result<(), Error> {
        self.publish_json(system, INTERRUPTION, &interruption).map(drop)
    }

    /// Says what follows the attempt, and returns `false` if somebody else has said so first.
    pub(crate) fn decide_next(
        &self,
        system: &dyn System,
        next: NextAttempt,
    ) -> Result<bool, Error> {
        match self.publish_json(system, NEXT, &next) {
            // No job can go on from a folder that is not there.
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(false),
            decided => decided,
        }
    }

    /// Asks the job to end its ranks, with the run's own grace.
    pub(crate) fn request_stop(&self, system: &dyn System) -> Result<(), Error> {
        self.mark(system, STOP)
    }

    pub(crate) fn write_time_limit(
        &self,
        system: &dyn System,
        limit: SchedulerLimit,
    ) -> Result<(), Error> {
        self.write_json(system, TIME_LIMIT, &limit)
    }

    pub(crate) fn time_limit(&self, system: &dyn System) -> Result<Option<SchedulerLimit>, Error> {
        self.read_json(system, TIME_LIMIT)
    }

    pub(crate) fn write_log_sizes(
        &self,
        system: &dyn System,
        sizes: LogSizes,
    ) -> Result<(), Error> {
        let path = self.0.join(LOG_SIZES);
        system.create(&path, &serde_json::to_vec(&sizes).at(&path)?).at(&path)
    }

    pub(crate) fn log_sizes(&self, system: &dyn System) -> Result<Option<LogSizes>, Error> {
        self.read_json(system, LOG_SIZES)
    }

    pub(crate) fn is_claimed(&self, system: &dyn System) -> Result<bool, Error> {
        Ok(system.read_if_there(&self.0.join(CLAIM))?.is_some())
    }

    pub(crate) fn progress(&self, system: &dyn System) -> Result<AttemptProgress, Error> {
        let names = system.names_in(&self.0)?;
        let has = |name| names.iter().any(|other| other == name);
        Ok(AttemptProgress {
            is_claimed: has(CLAIM),
            has_result: has(RESULT),
            exited: has(EXITED),
            has_next: has(NEXT),
        })
    }

    pub(crate) fn files(&self, system: &dyn System) -> Result<AttemptFiles, Error> {
        // Listing the folder makes an NFS client drop what it remembers about missing names.
        let names = system.names_in(&self.0)?;
        let has = |name| names.iter().any(|other| other == name);
        let claim = if has(CLAIM) { system.read_if_there(&self.0.join(CLAIM))? } else { None };
        Ok(AttemptFiles {
            unclaimed: claim.as_deref() == Some(RELEASED) && has(MANIFEST),
            winner: claim.and_then(|bytes| JobId::checked(String::from_utf8(bytes).ok()?).ok()),
            result: if has(RESULT) { self.read_json(system, RESULT)? } else { None },
            has_manifest: has(MANIFEST),
            exited: has(EXITED),
            no_rank_started: has(NO_RANK_STARTED),
            stop_requested: has(STOP),
            was_warned: has(WARNED),
            interruption: if has(INTERRUPTION) {
                self.read_json(system, INTERRUPTION)?
            } else {
                None
            },
            next: if has(NEXT) { self.read_json(system, NEXT)? } else { None },
            has_time_limit: has(TIME_LIMIT),
        })
    }

    fn mark(&self, system: &dyn System, name: &str) -> Result<(), Error> {
        let path = self.0.join(name);
        match system.create(&path, b"") {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            created => created.at(&path),
        }
    }

    /// A damaged file counts as missing, and the scheduler's account is taken instead.
    fn read_json<T: DeserializeOwned>(
        &self,
        system: &dyn System,
        name: &str,
    ) -> Result<Option<T>, Error> {
        let bytes = system.read_if_there(&self.0.join(name))?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    fn publish_json(
        &self,
        system: &dyn System,
        name: &str,
        value: &impl Serialize,
    ) -> Result<bool, Error> {
        let path = self.0.join(name);
        system.publish(&path, &serde_json::to_vec(value).at(&path)?)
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
