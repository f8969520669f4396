#![doc = include_str!("../README.md")]

mod attached;
mod backend;
mod decide;
mod engine;
mod error;
mod folder;
mod host;
mod id;
mod job;
mod journal;
mod local;
mod network;
mod order;
mod program;
mod prune;
mod record;
#[cfg(test)]
mod simulation;
mod status;
mod supervisor;
mod system;
mod verdict;

pub use backend::{
    Attempt, Backend, BackendError, JobEnd, JobRequest, JobState, Placement, Sighting, Step,
    Submission,
};
pub use bounded_command::{Cancel, Stream};
pub use error::Error;
pub use gang_run;
pub use id::{JobId, Key, RunId, RunName};
pub use job::worker_entry;
pub use order::{Order, OrderBuilder};
pub use status::{Event, Phase, Reason, Status, SubmitOutcome, Submitted};
pub use supervisor::{Supervisor, SupervisorBuilder};

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing {
    /// Reads a journal entry, and writes it again.
    pub fn rewrite_entry(bytes: &[u8]) -> Option<Vec<u8>> {
        crate::journal::encode(&crate::journal::decode(bytes).ok()?).ok()
    }
}
