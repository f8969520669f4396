#![doc = include_str!("../README.md")]

mod attached;
mod backend;
mod error;
mod id;
mod local;
mod model;
mod node;
mod reconciler;
#[cfg(test)]
mod simulation;
mod status;
mod store;
mod supervisor;

pub use backend::{
    Attempt, Backend, BackendError, JobEnd, JobRequest, JobState, Placement, Sighting, Step,
    Submission,
};
pub use bounded_command::{Cancel, Stream};
pub use error::Error;
pub use gang_run;
pub use id::{JobId, Key, RunId, RunName};
pub use model::order::{Order, OrderBuilder};
pub use node::job::worker_entry;
pub use status::{Event, Phase, Reason, Status, SubmitOutcome, Submitted};
pub use supervisor::{Supervisor, SupervisorBuilder};

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing {
    /// Reads a journal entry, and writes it again.
    pub fn rewrite_entry(bytes: &[u8]) -> Option<Vec<u8>> {
        crate::store::journal::encode(&crate::store::journal::decode(bytes).ok()?).ok()
    }
}
