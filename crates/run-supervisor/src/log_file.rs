//! Reads the log of a detached run, which a job on another host may still be writing.

use std::fs::File;
use std::io::{ErrorKind, Seek, SeekFrom};
use std::path::PathBuf;

use bounded_command::Stream;

use crate::error::{At, Error};
use crate::model::record::{Lifecycle, RunRecord};
use crate::model::time::FILE_LAG;
use crate::store::system::{OS, System};

/// A log, and how much of it has been passed on.
#[derive(Clone, Debug)]
pub(crate) struct LogFile {
    pub(crate) path: PathBuf,
    pub(crate) stream: Stream,
    pub(crate) offset: u64,
}

impl LogFile {
    /// Opens the log at `offset`, or returns `None` if no job has created it yet.
    pub(crate) fn open(&self) -> Result<Option<File>, Error> {
        // Opening the file again is what makes NFS show what a node has appended.
        let mut opened = File::open(&self.path);
        if let (Err(_), Some(folder)) = (&opened, self.path.parent()) {
            OS.refresh(folder);
            opened = File::open(&self.path);
        }
        let mut file = match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.at(&self.path)?,
        };
        file.seek(SeekFrom::Start(self.offset)).at(&self.path)?;
        Ok(Some(file))
    }

    /// Returns `true` if the run has only just ended, and the job wrote more than has been read. A
    /// shared file system may take a while to show the rest.
    pub(crate) fn is_behind(&self, system: &dyn System, record: &RunRecord) -> Result<bool, Error> {
        let Lifecycle::Ended { at, end } = &record.lifecycle else { return Ok(false) };
        if system.now().abs_diff(*at) >= FILE_LAG {
            return Ok(false);
        }
        let folder = record.attempt_folder();
        let files = folder.files(system)?;
        Ok(match folder.log_sizes(system)? {
            Some(sizes) => self.offset < sizes.of(self.stream),
            // The job records the sizes just before its result, and exits just after that.
            None => {
                end.exit_code.is_some()
                    && files.result.is_none()
                    && !files.exited
                    && files.has_manifest
            }
        })
    }
}
