//! The program's runs, tried as a user would: on this machine, and on real Slurm.
#![cfg(test)]

/// Makes each function a test on this machine, and another on Slurm.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {
        mod here {
            $(#[test] fn $name() { super::$name(&crate::site::Site::here()); })*
        }
        mod slurm {
            $(#[test] #[ignore = "needs Slurm"] fn $name() { super::$name(&crate::site::Site::on_slurm()); })*
        }
    };
}

mod allocation;
mod bad_input;
mod detached;
mod endings;
mod environment;
mod faults;
mod hosts;
mod input;
mod inspect;
mod journal;
mod library;
mod manual;
mod options;
mod output;
mod pty;
mod ranks;
mod real_limits;
mod recovery;
mod released;
mod remote;
mod restarts;
mod resuming;
mod setup;
mod shared_fence;
mod site;
mod site_rules;
mod snapshots;
mod sweep_faults;
mod sweeps;
mod text;
mod true_ends;
