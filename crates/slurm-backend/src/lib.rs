#![doc = include_str!("../README.md")]

mod backend;
mod cut_short;
mod doctor;
mod home;
mod init;
mod settings;
mod state;

pub use backend::Slurm;
pub use doctor::{Finding, Health};
pub use slurm_broker::Cancel;
pub use {cluster_profile, run_supervisor};
