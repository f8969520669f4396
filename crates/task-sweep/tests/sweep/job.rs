//! Starts this program as one attempt of a job.

use std::env;
use std::path::PathBuf;
use std::process::{self, Command};

use task_sweep::{JobExit, JobSetup, Slot, SweepFolder};

pub(crate) const SLOTS: usize = 3;
const MARKER: &str = "as-job";

pub(crate) fn program() -> PathBuf {
    env::current_exe().unwrap()
}

/// Adds the arguments that make `command`, which runs this program, a job.
pub(crate) fn as_job(mut command: Command, folder: &SweepFolder, job: u32, epoch: u64) -> Command {
    command.arg(MARKER).arg(folder.path()).args([job.to_string(), epoch.to_string()]);
    command
}

pub(crate) fn run_if_asked() {
    if let [_, marker, folder, job, epoch] = &Vec::from_iter(env::args())[..]
        && marker == MARKER
    {
        let slots = vec![Slot::default(); SLOTS];
        let setup = JobSetup::new(job.parse().unwrap(), epoch.parse().unwrap(), "node", slots);
        let exit = SweepFolder::new(folder).run_job(setup).unwrap();
        process::exit(if exit == JobExit::Finished { 0 } else { 75 });
    }
}
