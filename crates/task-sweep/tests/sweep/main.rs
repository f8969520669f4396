//! Sweeps with real jobs and tasks. This program is also each job.
#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout, reason = "this is a test")]

mod formats;
mod job;
mod kills;

use libtest_mimic::{Arguments, Trial};
use slurm_lab::{Hosts, SharedFs};

fn main() {
    job::run_if_asked();
    let trial = |name: &str, test: fn()| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    let trials = vec![
        trial("a_stored_sweep_opens_and_goes_on", formats::a_stored_sweep_opens_and_goes_on),
        trial("damage_is_reported", formats::damage_is_reported),
        trial("kills_without_retries", || kills::survive(None, 0)),
        trial("kills_with_retries", || kills::survive(None, 1000)),
        // This needs root and FUSE.
        trial("kills_on_three_hosts_with_a_shared_file_system", || {
            let hosts = Hosts::start(SharedFs::default());
            for retries in [0, 1000] {
                kills::survive(Some(&hosts), retries);
            }
        })
        .with_ignored_flag(true),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
