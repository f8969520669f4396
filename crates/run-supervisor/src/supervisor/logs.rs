//! What a detached run has printed.

use std::io::{self, Write};
use std::slice;
use std::time::{Duration, Instant};

use bounded_command::{Cancel, Stream};

use super::runs::Supervisor;
use crate::error::Error;
use crate::id::RunId;
use crate::log_file::LogFile;
use crate::reconciler::update::Interest;

/// How often a log that is followed is read.
const READ_INTERVAL: Duration = Duration::from_millis(100);

fn copy(log: &mut LogFile, sink: &mut impl Write) -> Result<(), Error> {
    let Some(mut file) = log.open()? else { return Ok(()) };
    log.offset += io::copy(&mut file, sink).map_err(|cause| Error::Output { cause })?;
    sink.flush().map_err(|cause| Error::Output { cause })
}

impl Supervisor {
    /// Brings a detached run up to date, and copies what it has printed so far to `sink`.
    ///
    /// # Errors
    /// Fails if the run is unknown or was attached, or if `sink` fails.
    pub fn logs(
        &self,
        run: &RunId,
        stream: Stream,
        cancel: &Cancel,
        mut sink: impl Write,
    ) -> Result<(), Error> {
        let mut log = self.log_file(run, stream)?;
        self.status(run, cancel)?;
        self.copy_rest(run, &mut log, cancel, &mut sink)
    }

    /// Copies a detached run's output to `sink` as it is printed, until the run has ended.
    ///
    /// # Errors
    /// Fails as [`logs`](Self::logs) does. Returns [`Error::Interrupted`] once `cancel` is
    /// cancelled, so [`Cancel::until`] gives this call a deadline.
    pub fn follow_logs(
        &self,
        run: &RunId,
        stream: Stream,
        cancel: &Cancel,
        mut sink: impl Write,
    ) -> Result<(), Error> {
        let mut log = self.log_file(run, stream)?;
        let mut next_read = Instant::now();
        self.until_ended(slice::from_ref(run), Interest::Changes, cancel, |_| {
            if Instant::now() >= next_read {
                next_read = Instant::now() + READ_INTERVAL;
                copy(&mut log, &mut sink)?;
            }
            Ok(())
        })?;
        self.copy_rest(run, &mut log, cancel, &mut sink)
    }

    fn log_file(&self, run: &RunId, stream: Stream) -> Result<LogFile, Error> {
        let record = self.engine().journal.load(run)?;
        if record.attached {
            return Err(Error::NoLogs { run: record.run });
        }
        Ok(LogFile { path: record.folder.log(stream), stream, offset: 0 })
    }

    /// Copies what is left of a log, and waits for a part that the file system does not show yet.
    fn copy_rest(
        &self,
        run: &RunId,
        log: &mut LogFile,
        cancel: &Cancel,
        sink: &mut impl Write,
    ) -> Result<(), Error> {
        let record = self.engine().journal.load(run)?;
        loop {
            copy(log, sink)?;
            if !log.is_behind(&*self.engine().system, &record)? {
                return Ok(());
            } else if cancel.sleep(READ_INTERVAL) {
                return Err(Error::Interrupted);
            }
        }
    }
}
