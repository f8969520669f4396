//! Commands inside a run that is active.

use std::ffi::{OsStr, OsString};
use std::io;

use bounded_command::{Cancel, Stream};

use super::runs::Supervisor;
use crate::backend::{BackendError, Step};
use crate::error::Error;
use crate::id::RunId;
use crate::status::Phase;

impl Supervisor {
    /// Runs a command on one node of an active run, and returns its exit code, or 128 plus the
    /// signal that killed it. The command has the run's folder and variables, but not its secrets.
    ///
    /// # Errors
    /// Fails if the run is not active, or if the command could not be started or was cut off.
    pub fn exec(
        &self,
        run: &RunId,
        command: impl IntoIterator<Item = impl AsRef<OsStr>>,
        cancel: &Cancel,
        mut sink: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<u8, Error> {
        let command: Vec<OsString> = command.into_iter().map(|it| it.as_ref().into()).collect();
        if command.is_empty() {
            return Err(Error::invalid("the command is empty; name a program to run"));
        }
        let status = self.status(run, cancel)?;
        if let (true, Some(cause)) = (status.stale, &status.message) {
            return Err(BackendError::new("stale", cause).into());
        }
        let record = self.engine().journal.load(run)?;
        let (Phase::Active, Some(job)) = (status.phase, &status.backend_id) else {
            return Err(Error::NotRunning { run: status.run, phase: status.phase });
        };
        let plan = &record.spec.gang.plan;
        let step = Step { job, command: &command, folder: plan.folder(), env: plan.env() };
        let mut refused = None;
        let mut sink = |stream, bytes: &[u8]| {
            sink(stream, bytes).inspect_err(|error| refused = Some(error.kind()))
        };
        let backend = self.engine().backend(&record.spec.placement)?;
        let ended = backend.exec(&record.backend_attempt(), &step, &mut sink, cancel);
        refused.map_or_else(|| Ok(ended?), |kind| Err(Error::Output { cause: kind.into() }))
    }
}
