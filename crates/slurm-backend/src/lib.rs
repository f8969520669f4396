#![doc = include_str!("../README.md")]

// Conversions that need no call to Slurm.
mod default_cluster;
mod error;
mod pending;
mod requeue;
mod state;
mod step_cancellation;

// A profile's settings as the journal stores them, and the names of a run's jobs.
mod address;
mod settings;

// Finding jobs, and judging how they ended.
mod launch_failure;
mod lookup;

// The backend.
mod backend;

// Checking a site, and suggesting a configuration for it.
mod doctor;
mod init;

pub use backend::Slurm;
pub use doctor::{Finding, Health};
pub use slurm_broker::Cancel;
pub use {cluster_profile, run_supervisor};
