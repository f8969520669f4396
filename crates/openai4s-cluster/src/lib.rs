#![doc = include_str!("../README.md")]

// What a call can report.
mod error;
mod warning;

// Which of the caller's variables a run gets, and which are ignored.
mod environment;
mod sbatch_variables;

// The API.
mod handle;
mod request;

#[doc(hidden)]
pub mod portable;
mod request_serde;

mod cluster;

mod order;
mod sessions;

pub use bounded_command::{Cancel, Stream};
pub use cluster::{Cluster, ClusterBuilder};
pub use cluster_profile::Config;
pub use error::Error;
pub use gang_run::{Input, InputMessage, InputWriter, Output, Procs, Terminal, WindowSize};
pub use handle::RunHandle;
pub use request::Request;
pub use run_supervisor::{
    Backend, CallMetrics, ErrorKind, Event, ExecOptions, JobId, Key, LogQuery, Metrics, Order,
    Phase, Reason, RunDetails, RunId, RunName, Status, StatusFilter, SubmitOutcome, Submitted,
    Supervisor,
};
pub use sessions::{Sessions, SessionsBuilder};
pub use task_sweep::{Slots, Sweep, Task, TaskCounts, TaskList, TaskState, Tasks};
pub use warning::{Warning, WithheldReason};
pub use worker_session::{Continuity, Session, SessionStream, WorkerIo, worker_entry};

#[cfg(feature = "testing")]
pub use run_supervisor::testing;

#[cfg(feature = "determined")]
pub use det_shell;
#[cfg(feature = "gloo")]
pub use gloo_group;
pub use {
    bootstrap_cred, bounded_command, cluster_profile, gang_run, gloo_frame, run_supervisor,
    slurm_argv, slurm_backend, slurm_broker, slurm_parse, task_sweep, worker_gate, worker_session,
};
