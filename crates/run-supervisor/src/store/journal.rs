//! The journal: one checksummed file for each run, replaced atomically.
//!
//! Runs that have ended move from `live` to `done`, so that work on live runs never reads them.
//! Anyone may read an entry. A writer holds the run's lock, which keeps out other processes on the
//! same host. Locks may be local to each host and reads may be out of date, so a writer must also
//! be the first to hard-link the next revision into the run's history. The file server decides
//! that, and the loser learns that its record was stale before it has acted on it.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::entry::{Entry, encode};
use super::system::{LockGuard, System};
use crate::error::{At, Error};
use crate::id::{Key, RunId};
use crate::model::record::RunRecord;
use crate::model::time::Millis;
use crate::parallel;

const LOCK: &str = "lock";
const CANCEL: &str = "cancel";
const HISTORY: &str = "history";
const HEARTBEAT: &str = "heartbeat";
/// The most names that a live run has in the journal: its entry, and the four above.
const FILES_PER_RUN: usize = 5;

#[derive(Debug)]
pub(crate) struct Journal {
    system: Arc<dyn System>,
    live: PathBuf,
    done: PathBuf,
    keys: PathBuf,
}

/// A run whose lock we hold.
pub(crate) struct LockedRun {
    pub(crate) record: RunRecord,
    saved: RunRecord,
    _lock: LockGuard,
}

impl LockedRun {
    /// `record` must be as the journal has it.
    pub(crate) fn new(record: RunRecord, lock: LockGuard) -> Self {
        Self { saved: record.clone(), record, _lock: lock }
    }
}

/// Why a change was not saved.
#[derive(Debug)]
pub(crate) enum SaveError {
    /// A process on another host changed the run first. The locked run now holds that record.
    Superseded,
    Failed(Error),
}

impl From<Error> for SaveError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The names in the folder of live runs, at one moment.
#[derive(Debug, Default)]
pub(crate) struct LiveListing {
    entries: HashSet<RunId>,
    cancellations: HashSet<RunId>,
}

impl LiveListing {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = &RunId> {
        self.entries.iter()
    }

    pub(crate) fn is_live(&self, run: &RunId) -> bool {
        self.entries.contains(run)
    }

    pub(crate) fn cancel_requested(&self, run: &RunId) -> bool {
        self.cancellations.contains(run)
    }
}

impl Journal {
    pub(crate) fn new(system: Arc<dyn System>, state_folder: &Path) -> Self {
        let [live, done, keys] =
            ["live", "done", "keys"].map(|name| state_folder.join("runs").join(name));
        Self { system, live, done, keys }
    }

    pub(crate) fn create_folders(&self) -> Result<(), Error> {
        self.system.create_folder(&self.done).at(&self.done)?;
        self.system.create_folder(&self.keys).at(&self.keys)?;
        self.system.durable_folder(&self.live)
    }

    /// Returns the folders in which files are drafted.
    pub(crate) fn written_folders(&self) -> [&Path; 2] {
        [&self.live, &self.keys]
    }

    pub(crate) fn live_runs(&self) -> Result<Vec<RunId>, Error> {
        self.system.names_in(&self.live).map(runs_among)
    }

    pub(crate) fn ended_runs(&self) -> Result<Vec<RunId>, Error> {
        self.system.names_in(&self.done).map(runs_among)
    }

    /// Returns a few of the live runs without listing them all: usually `count` or more, if there
    /// are that many.
    pub(crate) fn some_live_runs(&self, count: usize) -> Vec<RunId> {
        runs_among(self.system.list_some(&self.live, count * FILES_PER_RUN).unwrap_or_default())
    }

    pub(crate) fn list_live(&self) -> Result<LiveListing, Error> {
        let mut listing = LiveListing::default();
        for name in self.system.names_in(&self.live)? {
            match name.split_once('.') {
                None => listing.entries.extend(RunId::checked(name)),
                Some((run, CANCEL)) => listing.cancellations.extend(RunId::checked(run.to_owned())),
                Some(_) => {}
            }
        }
        Ok(listing)
    }

    /// Returns `true` if the run's entry is in sight. It is quicker than [`find`](Self::find), but
    /// may miss an entry that another host has just written.
    pub(crate) fn has_entry(&self, run: &RunId) -> bool {
        [&self.live, &self.done].iter().any(|folder| folder.join(run.as_str()).exists())
    }

    pub(crate) fn find(&self, run: &RunId) -> Result<Option<RunRecord>, Error> {
        self.find_entry(run)?.map(|entry| self.decode(&entry)).transpose()
    }

    pub(crate) fn load(&self, run: &RunId) -> Result<RunRecord, Error> {
        self.decode(&self.load_entry(run)?)
    }

    /// Reads a run's entry, and leaves it to the caller to [`decode`](Self::decode) what it needs.
    pub(crate) fn load_entry<'a>(&self, run: &'a RunId) -> Result<Entry<'a>, Error> {
        self.find_entry(run)?.ok_or_else(|| Error::UnknownRun { run: run.clone() })
    }

    fn find_entry<'a>(&self, run: &'a RunId) -> Result<Option<Entry<'a>>, Error> {
        // The entry may move from `live` to `done` while we look, and a network file system may
        // remember that it was once missing from either.
        for is_second_try in [false, true] {
            for folder in [&self.live, &self.done] {
                if is_second_try {
                    self.system.refresh(folder);
                }
                let path = folder.join(run.as_str());
                if let Some(bytes) = self.system.read_if_there(&path)? {
                    return Ok(Some(Entry { run, path, bytes }));
                }
            }
        }
        Ok(None)
    }

    pub(crate) fn decode<G: DeserializeOwned>(
        &self,
        entry: &Entry<'_>,
    ) -> Result<RunRecord<G>, Error> {
        let record = entry.record()?;
        // The first release could die before syncing this, and a reported end is final.
        if record.end().is_some() && entry.path.starts_with(&self.live) {
            self.system.sync_name(&entry.path)?;
        }
        Ok(record)
    }

    fn read_entry(&self, path: PathBuf, run: &RunId) -> Result<Option<RunRecord>, Error> {
        let bytes = self.system.read_if_there(&path)?;
        bytes.map(|bytes| Entry { run, path, bytes }.record()).transpose()
    }

    pub(crate) fn try_lock(&self, run: &RunId) -> Result<Option<LockGuard>, Error> {
        let path = self.side_file(run, LOCK);
        self.system.try_lock(&path).at(&path)
    }

    /// Removes the lock of an id under which no run could be registered.
    pub(crate) fn remove_lock(&self, run: &RunId) -> Result<(), Error> {
        self.system.remove_if_there(&self.side_file(run, LOCK))
    }

    /// Durably adds a new run, and returns `false` if another host added one with that id first.
    pub(crate) fn insert(&self, record: &RunRecord) -> Result<bool, Error> {
        let path = self.live.join(record.run.as_str());
        self.system.publish(&path, &encode(record).at(&path)?)
    }

    /// Makes sure that an entry which another process added survives a power cut.
    pub(crate) fn sync_entry(&self, record: &RunRecord) -> Result<(), Error> {
        let folder = if record.end().is_some() { &self.done } else { &self.live };
        self.system.sync(folder).at(folder)
    }

    /// Makes the record durable, if it has changed. The end of a run becomes visible to readers
    /// only with [`archive`](Self::archive).
    pub(crate) fn save(&self, locked: &mut LockedRun) -> Result<(), SaveError> {
        if locked.saved == locked.record {
            return Ok(());
        }
        let (revision, chain) = (locked.saved.revision.saturating_add(1), chain_of(&locked.saved));
        let next = RunRecord { revision, chain, ..locked.record.clone() };
        let Some(draft) = self.add_revision(&next)? else {
            self.catch_up(locked)?;
            return Err(SaveError::Superseded);
        };
        (locked.record.revision, locked.record.chain, locked.saved) = (revision, chain, next);
        let RunRecord { run, attempt, .. } = &locked.record;
        tracing::debug!(%run, epoch = attempt.number, phase = %locked.record.status().phase, "recorded");
        if locked.record.end().is_none() && !self.make_current(&draft, run)? {
            self.catch_up(locked)?;
            return Err(SaveError::Superseded);
        }
        Ok(())
    }

    /// Adds the record to its run's history, and returns a second name for the new file. Returns
    /// `None` if the revision exists, or the run has been archived.
    fn add_revision(&self, record: &RunRecord) -> Result<Option<PathBuf>, Error> {
        let (path, history) = (self.revision_path(record, 0), self.side_file(&record.run, HISTORY));
        let bytes = encode(record).at(&path)?;
        self.system.create_folder(&history).at(&history)?;
        let added = self.system.draft(&path, &bytes).and_then(|draft| {
            let is_first = self.system.link_if_free(&draft, &path);
            if !matches!(is_first, Ok(true)) {
                let _ = self.system.remove(&draft);
            }
            Ok(is_first?.then_some(draft))
        });
        // Archiving removes the history, so a free name proves nothing about an archived run.
        if self.find_archived(record)?.is_some() { Ok(None) } else { added }
    }

    /// Makes a revision the entry that readers see. Returns `false` if the run has been archived
    /// meanwhile, which removes the draft.
    fn make_current(&self, draft: &Path, run: &RunId) -> Result<bool, Error> {
        let path = self.live.join(run.as_str());
        let history = self.side_file(run, HISTORY);
        // A writer that stood still can put an older revision back. Only the history then shows
        // that the entry is behind, so it must survive a power cut too.
        match self.system.rename(draft, &path).and_then(|()| self.system.sync(&history)) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle
                ) =>
            {
                Ok(false)
            }
            renamed => renamed.at(&path).and_then(|()| self.system.sync_name(&path)).map(|()| true),
        }
    }

    /// Replaces a stale record with the newest revision.
    fn catch_up(&self, locked: &mut LockedRun) -> Result<(), Error> {
        let mut newest = locked.saved.clone();
        self.system.refresh(&self.side_file(&newest.run, HISTORY));
        while let Some(next) = self.read_entry(self.revision_path(&newest, 1), &newest.run)?
            && next.revision > newest.revision
        {
            newest = next;
        }
        let newest = self.find_archived(&newest)?.unwrap_or(newest);
        (locked.record, locked.saved) = (newest.clone(), newest);
        // The writer of that revision may have died before making it current.
        let record = &locked.record;
        if record.end().is_none() && self.load(&record.run)?.revision < record.revision {
            let path = self.revision_path(record, 0);
            if let Ok(draft) = self.system.draft(&path, &encode(record).at(&path)?) {
                self.make_current(&draft, &record.run)?;
            }
        }
        Ok(())
    }

    fn find_archived(&self, record: &RunRecord) -> Result<Option<RunRecord>, Error> {
        self.system.refresh(&self.done);
        self.read_entry(self.done.join(record.run.as_str()), &record.run)
    }

    /// Moves runs that have ended out of the way of the live ones. It is safe to repeat, and syncs
    /// each of the two folders once however many runs there are.
    pub(crate) fn archive(&self, records: &[&RunRecord], threads: usize) -> Result<(), Error> {
        parallel::try_for_each(records, threads, |record| {
            let to = self.done.join(record.run.as_str());
            let linked = self.system.link_if_free(&self.revision_path(record, 0), &to);
            linked.map(drop).or_else(|_| self.system.replace(&to, &encode(record).at(&to)?))
        })?;
        self.system.sync(&self.done).at(&self.done)?;
        parallel::try_for_each(records, threads, |RunRecord { run, .. }| {
            // The history goes first, so that no stalled writer can bring the live entry back.
            if let Err(error) = self.system.remove_if_there(&self.side_file(run, HISTORY)) {
                tracing::debug!(%run, %error, "another host is using the history");
            }
            self.system.remove_if_there(&self.live.join(run.as_str()))
        })?;
        self.system.sync(&self.live).at(&self.live)?;
        parallel::try_for_each(records, threads, |RunRecord { run, .. }| {
            let remove = |extension| self.system.remove_if_there(&self.side_file(run, extension));
            [CANCEL, HEARTBEAT, LOCK].into_iter().try_for_each(remove)
        })
    }

    /// Removes every trace of a run that has ended. The caller holds its lock.
    pub(crate) fn forget(&self, record: &RunRecord) -> Result<(), Error> {
        self.free_key(record)?;
        let others = [HISTORY, CANCEL, HEARTBEAT, LOCK].map(|it| self.side_file(&record.run, it));
        let entries = [&self.live, &self.done].map(|folder| folder.join(record.run.as_str()));
        entries.iter().chain(&others).try_for_each(|path| self.system.remove_if_there(path))
    }

    /// Durably asks whoever next holds each run to end it.
    pub(crate) fn request_cancel<'a>(
        &self,
        runs: impl IntoIterator<Item = &'a RunId>,
    ) -> Result<(), Error> {
        let mut last = None;
        for path in runs.into_iter().map(|run| self.side_file(run, CANCEL)) {
            match self.system.create(&path, b"") {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    self.system.read_if_there(&path)?;
                }
                created => created.at(&path)?,
            }
            last = Some(path);
        }
        last.map_or(Ok(()), |path| self.system.sync_name(&path))
    }

    /// Removes a request to cancel an earlier run that had the same id.
    pub(crate) fn clear_cancel_request(&self, run: &RunId) -> Result<(), Error> {
        self.system.remove_if_there(&self.side_file(run, CANCEL))
    }

    pub(crate) fn cancel_requested(&self, run: &RunId) -> Result<bool, Error> {
        Ok(self.system.read_if_there(&self.side_file(run, CANCEL))?.is_some())
    }

    /// Makes the next reads of live runs show what other hosts have written.
    pub(crate) fn refresh(&self) {
        self.system.refresh(&self.live);
    }

    /// Tells other hosts that an attached run's process is alive.
    pub(crate) fn write_heartbeat(&self, run: &RunId, now: Millis) -> Result<(), Error> {
        self.system.replace(&self.side_file(run, HEARTBEAT), now.to_string().as_bytes())
    }

    pub(crate) fn last_heartbeat(&self, record: &RunRecord) -> Result<Millis, Error> {
        let bytes = self.system.read_if_there(&self.side_file(&record.run, HEARTBEAT))?;
        let time = bytes.and_then(|bytes| String::from_utf8(bytes).ok()?.parse().ok());
        Ok(time.unwrap_or(record.created))
    }

    /// Gives the key to `run` unless it has an owner, and returns its owner.
    pub(crate) fn bind_key(&self, key: &Key, run: &RunId) -> Result<Option<RunId>, Error> {
        self.system.publish(&self.key_path(key), run.as_str().as_bytes())?;
        self.key_owner(key)
    }

    pub(crate) fn key_owner(&self, key: &Key) -> Result<Option<RunId>, Error> {
        let path = self.key_path(key);
        self.system.refresh(&self.keys);
        let Some(bytes) = self.system.read_if_there(&path)? else { return Ok(None) };
        let run = String::from_utf8(bytes).ok().and_then(|text| RunId::checked(text).ok());
        run.map(Some).ok_or(Error::Damaged { path, cause: "it names no run".into() })
    }

    /// Lets the run's key be used again. The caller holds the run's lock.
    pub(crate) fn free_key(&self, record: &RunRecord) -> Result<(), Error> {
        match &record.spec.key {
            Some(key) if self.key_owner(key)?.as_ref() == Some(&record.run) => {
                self.system.remove_if_there(&self.key_path(key))
            }
            _ => Ok(()),
        }
    }

    fn key_path(&self, key: &Key) -> PathBuf {
        self.keys.join(hex::encode(Sha256::digest(key.as_str())))
    }

    fn revision_path(&self, record: &RunRecord, ahead: u64) -> PathBuf {
        let name = format!("{:08x}-{}", chain_of(record), record.revision.saturating_add(ahead));
        self.side_file(&record.run, HISTORY).join(name)
    }

    fn side_file(&self, run: &RunId, extension: &str) -> PathBuf {
        self.live.join(format!("{run}.{extension}"))
    }
}

/// Every file that is not an entry has a dot in its name, which no id has.
fn runs_among(names: Vec<String>) -> Vec<RunId> {
    names.into_iter().filter_map(|name| RunId::checked(name).ok()).collect()
}

/// A chain is named after the content of its revision 0. So an entry that the first release has
/// rewritten, which drops the revision, starts a new chain and is not taken for a stale one.
fn chain_of(record: &RunRecord) -> u32 {
    match record.revision {
        0 => crc32fast::hash(&encode(record).unwrap_or_default()),
        _ => record.chain,
    }
}
