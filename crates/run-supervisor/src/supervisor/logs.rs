//! What a detached run has printed.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::slice;
use std::time::{Duration, Instant};

use bounded_command::{Cancel, Stream};

use super::runs::Supervisor;
use crate::error::{At, Error};
use crate::id::RunId;
use crate::model::record::Lifecycle;
use crate::model::time::FILE_LAG;
use crate::reconciler::update::Interest;
use crate::store::system::OS;

/// How often a log that is followed is read.
const READ_INTERVAL: Duration = Duration::from_millis(100);

/// A log, and how much of it has been passed on.
struct LogReader {
    path: PathBuf,
    copied: u64,
}

impl LogReader {
    fn copy_to(&mut self, sink: &mut impl Write) -> Result<(), Error> {
        // Opening the file again is what makes NFS show what a node has appended.
        let mut opened = File::open(&self.path);
        if let (Err(_), Some(folder)) = (&opened, self.path.parent()) {
            OS.refresh(folder);
            opened = File::open(&self.path);
        }
        let mut log = match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            log => log.at(&self.path)?,
        };
        log.seek(SeekFrom::Start(self.copied)).at(&self.path)?;
        self.copied += io::copy(&mut log, sink).map_err(|cause| Error::Output { cause })?;
        sink.flush().map_err(|cause| Error::Output { cause })
    }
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
        let mut reader = self.log_reader(run, stream)?;
        self.status(run, cancel)?;
        self.copy_rest(run, stream, &mut reader, cancel, &mut sink)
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
        let mut reader = self.log_reader(run, stream)?;
        let mut next_read = Instant::now();
        self.until_ended(slice::from_ref(run), Interest::Changes, cancel, |_| {
            if Instant::now() >= next_read {
                next_read = Instant::now() + READ_INTERVAL;
                reader.copy_to(&mut sink)?;
            }
            Ok(())
        })?;
        self.copy_rest(run, stream, &mut reader, cancel, &mut sink)
    }

    fn log_reader(&self, run: &RunId, stream: Stream) -> Result<LogReader, Error> {
        let record = self.engine().journal.load(run)?;
        if record.attached {
            return Err(Error::NoLogs { run: record.run });
        }
        Ok(LogReader { path: record.folder.log(stream), copied: 0 })
    }

    /// Copies what is left of a log. If the run has only just ended, a shared file system may not
    /// show all of the log yet, so this waits until it has the size that the job recorded.
    fn copy_rest(
        &self,
        run: &RunId,
        stream: Stream,
        reader: &mut LogReader,
        cancel: &Cancel,
        sink: &mut impl Write,
    ) -> Result<(), Error> {
        let (system, record) = (&*self.engine().system, self.engine().journal.load(run)?);
        loop {
            reader.copy_to(sink)?;
            let Lifecycle::Ended { at, end } = &record.lifecycle else { return Ok(()) };
            if system.now().abs_diff(*at) >= FILE_LAG {
                return Ok(());
            }
            let folder = record.attempt_folder();
            let files = folder.files(system)?;
            let is_whole = match folder.log_sizes(system)? {
                Some(sizes) => reader.copied >= sizes.of(stream),
                // The job records the sizes just before its result, and exits just after that.
                None => {
                    end.exit_code.is_none()
                        || files.result.is_some()
                        || files.exited
                        || !files.has_manifest
                }
            };
            if is_whole {
                return Ok(());
            } else if cancel.sleep(READ_INTERVAL) {
                return Err(Error::Interrupted);
            }
        }
    }
}
