//! A private Slurm cluster for tests, started by the `slurm-lab` script beside this crate.
//!
//! Nodes `n1` to `n4` claim 8 CPUs and 16000 MB each, and `n3` and `n4` two GPUs. The partitions
//! are `cpu` and `gpu`, and the QoS `normal` and `interactive`. Lines in `$SLURM_LAB_CONF` are
//! added to every lab's `slurm.conf`. `$SLURM_LAB_ACCOUNTING` (`on`, `comments` or `off`) applies to
//! every lab but those of [`Lab::with_accounting`] and [`Lab::without_accounting`].
//!
//! [`Hosts`] adds two login hosts and a shared file system with the faults of a real one. Use
//! [`Lab::with_hosts`] for a cluster that has them, or [`Hosts::start`] to do without Slurm.
#![expect(clippy::expect_used, clippy::missing_panics_doc, reason = "a broken lab fails the test")]

// Helpers that know nothing of Slurm.
mod script;
mod wait;

// The hosts and their shared file system.
mod hosts;

// The cluster.
mod lab;

pub use hosts::{Host, Hosts, SharedFs};
pub use lab::{Daemon, Lab};
pub use wait::eventually;
