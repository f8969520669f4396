//! The journal, the backends and the clock that all work on runs shares.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bootstrap_cred::Authority;

use crate::backend::{Backend, BackendError, Placement};
use crate::error::{At, Error};
use crate::metrics::Counters;
use crate::model::record::RunRecord;
use crate::store::journal::Journal;
use crate::store::system::System;

/// How work on many runs at once is spread out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batching {
    /// From this many runs on, listing the journal once is cheaper than opening each run's files.
    pub(crate) large: usize,
    /// How many threads read the entries of a large batch for the first time.
    pub(crate) readers: usize,
    /// How many threads record a large batch of cancellations. They spend their time waiting for
    /// the disk, which commits concurrent syncs together.
    pub(crate) writers: usize,
}

/// Carries out decisions about single runs. It touches the machine only through `System` and the
/// backends, so the simulation runs this same code.
#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) system: Arc<dyn System>,
    pub(crate) journal: Journal,
    pub(crate) backends: Vec<Arc<dyn Backend>>,
    pub(crate) state_folder: PathBuf,
    pub(crate) work_folder: PathBuf,
    pub(crate) poll_interval: Duration,
    pub(crate) batching: Batching,
    pub(crate) counters: Arc<Counters>,
    /// Whether the clock is a test's, and the only backend a fake that takes every placement.
    pub(crate) is_fake: bool,
    /// Opened on first use: only attached runs need it, and a damaged fence must not stop others.
    pub(crate) authority: Mutex<Option<Arc<Authority>>>,
}

impl Engine {
    pub(crate) fn new(system: Arc<dyn System>, state_folder: &Path, work_folder: &Path) -> Self {
        Self {
            journal: Journal::new(system.clone(), state_folder),
            system,
            backends: Vec::new(),
            state_folder: state_folder.to_owned(),
            work_folder: work_folder.to_owned(),
            poll_interval: Duration::from_secs(10),
            batching: Batching { large: 32, readers: 2, writers: 16 },
            counters: Arc::default(),
            is_fake: false,
            authority: Mutex::default(),
        }
    }

    pub(crate) fn backend(&self, placement: &Placement) -> Result<&dyn Backend, BackendError> {
        let named = self.backends.iter().find(|it| self.is_fake || it.name() == placement.backend);
        named.map(Arc::as_ref).ok_or_else(|| {
            let message = format!(
                "this program has no backend {:?}; use the program that submitted the run",
                placement.backend
            );
            BackendError::new("unknown_backend", message)
        })
    }

    pub(crate) fn authority(&self) -> Result<Arc<Authority>, Error> {
        let mut slot = self.authority.lock().unwrap_or_else(PoisonError::into_inner);
        match &*slot {
            Some(authority) => Ok(authority.clone()),
            None => Ok(slot.insert(Arc::new(Authority::open(&self.state_folder)?)).clone()),
        }
    }

    pub(crate) fn random(&self) -> Result<u128, Error> {
        self.system.random().at("/dev/urandom".as_ref())
    }

    /// Returns `true` if the run was registered on a host whose locks we may not see.
    pub(super) fn is_from_another_host(&self, record: &RunRecord) -> bool {
        record.host.as_ref().is_some_and(|host| *host != self.system.host_name())
    }
}
