#![doc = include_str!("../README.md")]

mod parallel;
mod seconds;
mod sync;

// The public vocabulary.
mod error_kind;
mod id;

mod status;

mod backend;
mod details;
mod status_filter;

mod error;

mod id_text;
mod metrics;

// The rules, which do no I/O, and then the files.
mod model;

mod store;

mod log_file;
mod order;

// What runs inside a job, and the backend that starts such jobs on this machine.
mod node;

mod local;

// What keeps runs up to date, and its callers.
mod reconciler;

mod attached;
mod handle;

#[cfg(feature = "testing")]
pub mod testing;

mod supervisor;

#[cfg(test)]
mod simulation;

pub use backend::{
    Attempt, Backend, BackendError, JobEnd, JobRequest, JobState, PendingLookup, Placement,
    QueueInfo, Sighting, Step, StepOptions, Submission,
};
pub use bounded_command::{Cancel, Stream};
pub use details::{AttemptDetails, RankDetails, RankState, ResourceUsage, RunDetails};
pub use error::Error;
pub use error_kind::ErrorKind;
pub use gang_run;
pub use handle::run_handle::RunHandle;
pub use id::{JobId, Key, RunId, RunName};
pub use metrics::{CallMetrics, Metrics};
pub use node::job::worker_entry;
pub use order::{Order, OrderBuilder};
pub use status::{Event, Phase, Reason, Status, SubmitOutcome, Submitted};
pub use status_filter::StatusFilter;
#[doc(hidden)]
pub use store::snapshot::FileList;
pub use supervisor::builder::SupervisorBuilder;
pub use supervisor::exec::ExecOptions;
pub use supervisor::logs::LogQuery;
pub use supervisor::runs::Supervisor;
pub use task_sweep;

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
