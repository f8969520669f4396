//! Tells whether a node's ranks have been idle for the hang timeout.
//!
//! The worker measures this itself, so neither the network nor another host's clock takes part.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, io};

use tempfile::TempPath;

/// The inode, size and change time of the heartbeat file. Only a difference matters.
type FileStamp = Option<(u64, u64, i64, i64)>;

pub(super) struct ActivityWatch {
    timeout: Duration,
    heartbeat_file: TempPath,
    stamp: FileStamp,
    /// It is `None` while no ranks have been started.
    silence: Option<Duration>,
    is_idle: bool,
}

impl ActivityWatch {
    pub(super) fn new(timeout: Duration) -> io::Result<Self> {
        // The poll loop looks at the file, so it should be where that cannot block.
        let create = |folder: &Path| {
            tempfile::Builder::new().prefix("openai4s-heartbeat-").tempfile_in(folder)
        };
        let file = create("/dev/shm".as_ref())
            .or_else(|_| create("/tmp".as_ref()))
            .or_else(|_| create(&env::temp_dir()))?;
        let heartbeat_file = file.into_temp_path();
        Ok(Self { timeout, heartbeat_file, stamp: None, silence: None, is_idle: false })
    }

    pub(super) fn heartbeat_file(&self) -> &Path {
        &self.heartbeat_file
    }

    /// How often [`update`](Self::update) must be called.
    pub(super) fn interval(&self) -> Duration {
        (self.timeout / 20).clamp(Duration::from_millis(10), Duration::from_millis(500))
    }

    pub(super) fn start(&mut self) {
        (self.stamp, self.silence, self.is_idle) = (self.read_stamp(), Some(Duration::ZERO), false);
    }

    pub(super) fn stop(&mut self) {
        self.silence = None;
    }

    /// Takes the time since the last call, and returns whether the node is idle if that changed.
    pub(super) fn update(&mut self, elapsed: Duration, had_output: bool) -> Option<bool> {
        // If much more than the interval has passed, the worker was suspended with its ranks.
        let mut silence = self.silence? + elapsed.min(2 * self.interval());
        if had_output || silence >= self.interval().min(self.timeout) && self.was_touched() {
            silence = Duration::ZERO;
        }
        self.silence = Some(silence);
        let is_idle = silence >= self.timeout;
        (std::mem::replace(&mut self.is_idle, is_idle) != is_idle).then_some(is_idle)
    }

    fn was_touched(&mut self) -> bool {
        let stamp = self.read_stamp();
        std::mem::replace(&mut self.stamp, stamp) != stamp
    }

    fn read_stamp(&self) -> FileStamp {
        let file = fs::metadata(&self.heartbeat_file).ok()?;
        Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn setup_and_a_suspension_do_not_count_and_a_touch_ends_the_silence() {
        let mut watch = ActivityWatch::new(60 * SECOND).unwrap();
        assert!((0..100).all(|_| watch.update(SECOND, false).is_none()));
        watch.start();
        assert_eq!(watch.update(3600 * SECOND, false), None);
        assert_eq!((2..100).find(|_| watch.update(SECOND, false) == Some(true)), Some(60));
        fs::write(watch.heartbeat_file(), "step 1").unwrap();
        assert_eq!(watch.update(SECOND, false), Some(false));
    }
}
