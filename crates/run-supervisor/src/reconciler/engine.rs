//! Carries out what `decide` says, through the journal and the backends. It touches the machine
//! only through `System`, so the simulation runs this very code.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bootstrap_cred::{AllocationId, Authority};

use crate::store::journal::Journal;
use crate::store::system::System;
use crate::{Backend, BackendError, Error, Placement, RunId};

#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) system: Arc<dyn System>,
    pub(crate) journal: Journal,
    pub(crate) backends: Vec<Arc<dyn Backend>>,
    pub(crate) work_folder: PathBuf,
    pub(crate) poll_interval: Duration,
    state_folder: PathBuf,
    /// Opened on first use: only attached runs need it, and a damaged fence must not stop `status`.
    pub(crate) authority: Mutex<Option<Arc<Authority>>>,
}

impl Engine {
    pub(crate) fn new(system: Arc<dyn System>, state_folder: &Path, work_folder: &Path) -> Self {
        Self {
            journal: Journal::new(system.clone(), state_folder),
            system,
            backends: Vec::new(),
            work_folder: work_folder.to_owned(),
            poll_interval: Duration::from_secs(10),
            state_folder: state_folder.to_owned(),
            authority: Mutex::default(),
        }
    }

    pub(crate) fn backend(&self, placement: &Placement) -> Result<&dyn Backend, BackendError> {
        let named = self.backends.iter().find(|backend| backend.name() == placement.backend);
        named.map(Arc::as_ref).ok_or_else(|| {
            let message = format!(
                "this program has no backend {:?}; use the one that submitted the run",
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
}

/// The name that a run's credentials carry.
pub(crate) fn allocation(run: &RunId) -> Result<AllocationId, Error> {
    Ok(run.as_str().parse()?)
}
