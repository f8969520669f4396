//! Everything that a run needs, fixed before anything is written.

mod checks;
mod identity;

mod builder;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bounded_command::Cancel;
use gang_run::{Input, Secrets};
use serde_json::json;
use sha2::{Digest, Sha256};
use task_sweep::Sweep;

pub use self::builder::OrderBuilder;
use crate::error::Error;
use crate::model::spec::StoredSpec;

/// A validated request for one run: what to run, where, and within which limits.
///
/// Pass it to [`Supervisor::submit`](crate::Supervisor::submit) or
/// [`Supervisor::run`](crate::Supervisor::run). The same order can be used more than once.
///
/// ```
/// use run_supervisor::gang_run::Plan;
/// use run_supervisor::{Key, Order, Placement};
/// use std::time::Duration;
///
/// let plan = Plan::builder(["python", "train.py"]).build()?;
/// let order = Order::builder("gpu", Placement::local(), plan)
///     .nodes(2.try_into()?)
///     .time_limit(Duration::from_secs(3600))
///     .retries(3)
///     .key("nightly-42".parse::<Key>()?)
///     .build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "RunSpec")]
#[derive(Debug)]
pub struct Order {
    pub(crate) spec: StoredSpec,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) listen: Option<String>,
    pub(crate) advertise: Option<String>,
    pub(crate) program: Option<PathBuf>,
    pub(crate) kill: Cancel,
    pub(crate) input: Option<Input>,
    pub(crate) sweep: Option<Sweep>,
    pub(crate) snapshot: SnapshotSource,
}

/// What an order's snapshot is still to be copied from.
#[derive(Clone, Debug, Default)]
pub(crate) struct SnapshotSource {
    /// `None` if there is nothing to copy.
    pub(crate) folder: Option<PathBuf>,
    /// If that folder is an upload, the path that it had on the other host.
    pub(crate) origin: Option<PathBuf>,
    pub(crate) excludes: Vec<PathBuf>,
}

impl Order {
    /// Returns this order with another spec, and with nothing left to copy.
    pub(crate) fn with_spec(&self, spec: StoredSpec) -> Self {
        Self {
            spec,
            secrets: self.secrets.clone(),
            listen: self.listen.clone(),
            advertise: self.advertise.clone(),
            program: self.program.clone(),
            kill: self.kill.clone(),
            input: self.input.clone(),
            sweep: self.sweep.clone(),
            snapshot: SnapshotSource::default(),
        }
    }

    /// Makes an attached run kill its ranks at once, without their grace, when `kill` is cancelled.
    /// This is what a second Ctrl-C should do.
    #[must_use]
    pub fn kill_on(self, kill: &Cancel) -> Self {
        Self { kill: kill.clone(), ..self }
    }

    /// Returns the path by which the user knows `path`. An upload has a new one each time.
    pub(crate) fn original_path(&self, path: &Path) -> PathBuf {
        let below = self.snapshot.folder.as_ref().and_then(|upload| path.strip_prefix(upload).ok());
        match self.snapshot.origin.as_ref().zip(below) {
            Some((origin, below)) => origin.components().chain(below.components()).collect(),
            None => path.to_owned(),
        }
    }

    /// Returns a copy whose ranks run `wrapper`, with the command as its further arguments. The
    /// program `/proc/self/exe` stands for the worker program on the node. A
    /// [`key`](OrderBuilder::key) then stands for the wrapper too. The run's details leave the
    /// wrapper out, and the run cannot be [rerun](crate::Supervisor::rerun_order).
    ///
    /// # Errors
    /// Returns [`Error::Gang`] if the command becomes invalid or too long.
    pub fn wrap_command(&self, wrapper: &[OsString]) -> Result<Self, Error> {
        let mut spec = self.spec.clone();
        spec.gang.plan = spec.gang.plan.with_command_prefix(wrapper)?;
        spec.wrapper_words += wrapper.len();
        if spec.key.is_some() {
            let words = Vec::from_iter(wrapper.iter().map(|it| hex::encode(it.as_encoded_bytes())));
            spec.identity = hex::encode(Sha256::digest(json!([spec.identity, words]).to_string()));
        }
        Ok(Self { snapshot: self.snapshot.clone(), ..self.with_spec(spec) })
    }

    /// Returns `true` if one attempt may start a rank's command more than once, because the order
    /// allows [restarts](OrderBuilder::restarts) or is a [sweep](OrderBuilder::sweep).
    #[must_use]
    pub fn repeats_command(&self) -> bool {
        self.spec.gang.restarts > 0 || self.sweep.is_some()
    }
}
