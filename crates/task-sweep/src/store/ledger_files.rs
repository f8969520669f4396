//! The ledger's revisions, as files that are named by their numbers and created by hard links.

use std::fs;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};

use super::files::{open_if_there, private, publish, refresh};
use super::{framed, log_file};
use crate::error::{At, Error};
use crate::model::dispatcher::LedgerStore;
use crate::model::ledger::Ledger;
use crate::model::record::LogSummary;

const MAGIC: &str = "openai4s-ledger";
/// Older revisions are emptied. Their names must stay, or a stale writer could add one again.
const REVISIONS_KEPT: u64 = 16;

pub(crate) fn folder(sweep: &Path) -> PathBuf {
    sweep.join("ledger")
}

#[derive(Debug)]
pub(crate) struct LedgerFiles {
    sweep: PathBuf,
    tasks: u32,
}

impl LedgerFiles {
    pub(crate) fn new(sweep: &Path, tasks: u32) -> Self {
        Self { sweep: sweep.to_owned(), tasks }
    }

    pub(crate) fn newest(&mut self) -> Result<Ledger, Error> {
        Ok(self.newer_than(0)?.unwrap_or_else(|| Ledger::new(self.tasks)))
    }

    fn path(&self, revision: u64) -> PathBuf {
        folder(&self.sweep).join(revision.to_string())
    }

    fn highest_revision(&self) -> Result<u64, Error> {
        let folder = folder(&self.sweep);
        fs::read_dir(&folder).at(&folder)?.try_fold(0, |highest: u64, entry| {
            let number = entry.at(&folder)?.file_name().to_str().and_then(|it| it.parse().ok());
            Ok(highest.max(number.unwrap_or(0)))
        })
    }

    fn read(&self, revision: u64) -> Result<Ledger, Error> {
        let path = self.path(revision);
        let file = open_if_there(&path)?.ok_or_else(|| Error::damaged(&path, "it is missing"))?;
        let (ledger, _): (Ledger, _) = framed::read(MAGIC, BufReader::new(file), &path)?;
        let claims = ledger.members.iter().map(|member| &member.claimed);
        let is_in_list = claims.chain([&ledger.free]).all(|it| it.end() <= self.tasks);
        // Each revision begins at most one log.
        if is_in_list && ledger.revision == revision && u64::from(ledger.logs) <= revision {
            Ok(ledger)
        } else {
            Err(Error::damaged(&path, "it belongs to another sweep or revision"))
        }
    }
}

impl LedgerStore for LedgerFiles {
    type Error = Error;

    fn newer_than(&mut self, known: u64) -> Result<Option<Ledger>, Error> {
        // Most looks find no news, and this is cheaper than listing the folder.
        let next = self.path(known.saturating_add(1));
        refresh(&next);
        if known > 0 && !next.try_exists().at(&next)? {
            return Ok(None);
        }
        let mut revision = self.highest_revision()?;
        while revision > known {
            let error = match self.read(revision) {
                Ok(ledger) => return Ok(Some(ledger)),
                Err(error) => error,
            };
            // It may have been emptied since the folder was listed.
            match self.highest_revision()? {
                later if later > revision => revision = later,
                _ => return Err(error),
            }
        }
        Ok(None)
    }

    fn commit(&mut self, ledger: &Ledger) -> Result<bool, Error> {
        let path = self.path(ledger.revision);
        let is_first = publish(&path, |file| file.write_all(&framed::encode(MAGIC, ledger)?))?;
        if is_first && ledger.revision > REVISIONS_KEPT {
            let _ = private().truncate(true).open(self.path(ledger.revision - REVISIONS_KEPT));
        }
        Ok(is_first)
    }

    fn summarize(&mut self, log: u32) -> Result<LogSummary, Error> {
        let mut summary = LogSummary::default();
        log_file::read(&self.sweep, log, |record| {
            if record.position < self.tasks {
                summary.apply(record.position, record.event);
            }
        })?;
        Ok(summary)
    }
}
