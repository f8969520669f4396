//! Appends to a job's log and output file, and syncs them in the background.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use bounded_command::Stream;

use crate::error::{At, Error};
use crate::model::record::Record;
use crate::store::files::{private, sync_name};
use crate::store::log_file;
use crate::store::output_file::{self, chunk_header};

/// This bounds what a power cut can lose. A sync for each task would take longer than a short task.
const SYNC_INTERVAL: Duration = Duration::from_millis(500);

struct AppendedFile {
    path: PathBuf,
    file: File,
    has_unsynced: AtomicBool,
    /// After a failed sync the kernel may drop the pages, so a later sync could falsely succeed.
    sync_error: Mutex<Option<io::ErrorKind>>,
}

impl AppendedFile {
    fn new(path: PathBuf, file: File) -> Self {
        Self { path, file, has_unsynced: false.into(), sync_error: Mutex::default() }
    }

    fn append(&self, bytes: &[u8]) -> Result<(), Error> {
        (&self.file).write_all(bytes).at(&self.path)?;
        self.has_unsynced.store(true, Ordering::Release);
        Ok(())
    }

    fn sync(&self) -> Result<(), Error> {
        let mut error = self.sync_error.lock().unwrap_or_else(PoisonError::into_inner);
        if error.is_none() && self.has_unsynced.swap(false, Ordering::AcqRel) {
            *error = self.file.sync_data().err().map(|error| error.kind());
        }
        error.map_or(Ok(()), Err).at(&self.path)
    }
}

pub(super) struct LogWriter {
    /// The output, and then the log. They are synced in that order, as the log refers to the output.
    files: Arc<[AppendedFile; 2]>,
    pub(super) output_size: u64,
    chunk: Vec<u8>,
}

impl LogWriter {
    pub(super) fn create(sweep: &Path, log: u32, node: &str) -> Result<Self, Error> {
        let (output_path, log_path) = (output_file::path(sweep, log), log_file::path(sweep, log));
        let output = private().append(true).create_new(true).open(&output_path).at(&output_path)?;
        let log = log_file::create(&log_path, node)?;
        sync_name(&log_path)?;
        let files =
            Arc::new([AppendedFile::new(output_path, output), AppendedFile::new(log_path, log)]);
        let watched = Arc::downgrade(&files);
        let keep_syncing = move || loop {
            thread::sleep(SYNC_INTERVAL);
            let Some(files) = watched.upgrade() else { break };
            // The error is kept, and the job's own next sync reports it.
            files.iter().for_each(|file| drop(file.sync()));
        };
        thread::Builder::new().name("sync".into()).spawn(keep_syncing).map_err(Error::process)?;
        Ok(Self { files, output_size: 0, chunk: Vec::new() })
    }

    pub(super) fn append(&self, record: &Record) -> Result<(), Error> {
        self.files[1].append(&record.encode())
    }

    /// Appends at most `MAX_CHUNK_BYTES` of a task's output, and returns the file's new size.
    pub(super) fn append_output(
        &mut self,
        position: u32,
        stream: Stream,
        data: &[u8],
    ) -> Result<u64, Error> {
        self.chunk.clear();
        self.chunk.extend(chunk_header(position, stream, data.len()));
        self.chunk.extend(data);
        self.files[0].append(&self.chunk)?;
        self.output_size += self.chunk.len() as u64;
        Ok(self.output_size)
    }

    pub(super) fn sync(&self) -> Result<(), Error> {
        self.files.iter().try_for_each(AppendedFile::sync)
    }
}
