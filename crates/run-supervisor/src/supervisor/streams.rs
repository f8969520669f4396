//! What a detached run has printed, and commands inside a run that is active.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::slice;

use bounded_command::{Cancel, Stream};

use crate::error::At;
use crate::{BackendError, Error, Phase, RunId, Step, Supervisor};

/// A log, and how much of it has been passed on.
struct Tail {
    path: PathBuf,
    copied: u64,
}

impl Tail {
    fn copy_to(&mut self, sink: &mut impl Write) -> Result<(), Error> {
        // Opened anew each time, which is what makes NFS show what a node has appended.
        let mut log = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            log => log.at(&self.path)?,
        };
        log.seek(SeekFrom::Start(self.copied)).at(&self.path)?;
        self.copied += io::copy(&mut log, sink).map_err(|cause| Error::Output { cause })?;
        sink.flush().map_err(|cause| Error::Output { cause })
    }
}

impl Supervisor {
    /// Brings a detached run up to date, and copies to `sink` what it has printed so far.
    ///
    /// # Errors
    /// If the run is unknown or was attached, or `sink` fails.
    pub fn logs(
        &self,
        run: &RunId,
        stream: Stream,
        cancel: &Cancel,
        mut sink: impl Write,
    ) -> Result<(), Error> {
        let mut tail = self.tail(run, stream)?;
        self.status(run, cancel)?;
        tail.copy_to(&mut sink)
    }

    /// As [`logs`](Self::logs), and goes on until the run has ended.
    ///
    /// # Errors
    /// As [`logs`](Self::logs), or [`Error::Interrupted`] once `cancel` is raised.
    /// [`Cancel::until`] makes a deadline of that.
    pub fn follow_logs(
        &self,
        run: &RunId,
        stream: Stream,
        cancel: &Cancel,
        mut sink: impl Write,
    ) -> Result<(), Error> {
        let mut tail = self.tail(run, stream)?;
        self.engine.wait(slice::from_ref(run), cancel, |_, _| tail.copy_to(&mut sink)).map(drop)
    }

    fn tail(&self, run: &RunId, stream: Stream) -> Result<Tail, Error> {
        let record = self.engine.journal.load(run)?;
        if record.attached {
            return Err(Error::NoLogs { run: record.run });
        }
        Ok(Tail { path: record.folder.log(stream), copied: 0 })
    }

    /// Runs a command on one node of an active run, in the run's folder and with its variables but
    /// not its secrets. It returns the command's exit code, or 128+signal.
    ///
    /// # Errors
    /// If the run is not active, or the step could not start or was cut off.
    pub fn exec(
        &self,
        run: &RunId,
        command: impl IntoIterator<Item = impl AsRef<OsStr>>,
        cancel: &Cancel,
        mut sink: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<u8, Error> {
        let command: Vec<OsString> = command.into_iter().map(|it| it.as_ref().into()).collect();
        if command.is_empty() {
            return Err(Error::invalid("a step needs a command; name a program to run"));
        }
        let status = self.status(run, cancel)?;
        if let (true, Some(cause)) = (status.stale, &status.message) {
            return Err(BackendError::new("stale", cause).into());
        }
        let record = self.engine.journal.load(run)?;
        let (Phase::Active, Some(job)) = (status.phase, &status.backend_id) else {
            return Err(Error::NotRunning { run: status.run, phase: status.phase });
        };
        let plan = &record.terms.gang.plan;
        let step = Step { job, command: &command, folder: plan.folder(), env: plan.env() };
        let mut refused = None;
        let mut sink = |stream, bytes: &[u8]| {
            sink(stream, bytes).inspect_err(|error| refused = Some(error.kind()))
        };
        let backend = self.engine.backend(&record.terms.placement)?;
        let ended = backend.exec(&record.attempt(), &step, &mut sink, cancel);
        refused.map_or_else(|| Ok(ended?), |kind| Err(Error::Output { cause: kind.into() }))
    }
}
