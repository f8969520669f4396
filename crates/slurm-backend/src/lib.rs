#![doc = include_str!("../README.md")]

mod address;
mod backend;
mod cut_short;
mod doctor;
mod error;
mod home;
mod init;
mod launch_failure;
mod lookup;
mod settings;
mod state;

pub use backend::Slurm;
pub use doctor::{Finding, Health};
pub use slurm_broker::Cancel;
pub use {cluster_profile, run_supervisor};
