//! What a node checks before it votes.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::Access;

use super::pmi::PmiTask;
use super::processes::ProcessHandle;
use super::resources::{MasterPort, count_gpus};
use super::setup::{self, RankContext};
use crate::environment;
use crate::interface::interface_address;
use crate::json_file;
use crate::limits::MAX_PROCS;
use crate::message::PreflightError;
use crate::os_text::Env;
use crate::pin::Pin;
use crate::plan::{Plan, Procs};
use crate::secrets;

/// The secrets were written before the job was submitted, so they can lag little behind the ticket.
const SECRETS_TIMEOUT: Duration = Duration::from_secs(5);

/// What a node needs to start its ranks. It is complete only if `faults` is empty.
pub(super) struct Checked {
    pub(super) context: RankContext,
    pub(super) secrets: Env,
    pub(super) procs: u32,
    pub(super) faults: Vec<PreflightError>,
}

/// Runs the setup lines, and makes the checks that are needed only once.
pub(super) fn check(
    plan: &Plan,
    secrets: Option<&Path>,
    tasks: &[PmiTask],
    may_restart: bool,
    processes: &ProcessHandle,
) -> Checked {
    let mut faults = Vec::new();
    if may_restart && tasks.iter().any(PmiTask::has_mpi) {
        let message = "ranks that use MPI cannot be restarted in place, because their connection to \
                       the launcher works only once; run without restarts, or without MPI";
        faults.push(PreflightError::new("mpi_restart", message));
    }
    let tasks = tasks.len();
    let env = environment::before_setup(plan.env(), std::env::vars_os().collect(), plan.folder());
    let mut context = RankContext { env, folder: plan.folder().into(), printed: Vec::new() };
    if let Err(fault) = check_folder(plan.folder()) {
        faults.push(fault);
    } else if !plan.setup().is_empty() {
        match setup::run(plan.setup(), &context, processes) {
            Ok(after) => context = after,
            Err(fault) => faults.push(fault),
        }
    }
    let procs = match plan.procs_per_node() {
        Procs::Count(count) => count.get(),
        Procs::PerGpu => count_gpus(&context.env),
    };
    if !(1..=MAX_PROCS).contains(&procs) {
        let message = format!(
            "one rank for each GPU was asked for, but {procs} GPUs are visible; \
             ask for GPUs on every node, or give the number of ranks"
        );
        faults.push(PreflightError::new("gpu_count", message));
    } else if tasks > 1 && tasks != procs as usize {
        let message = format!(
            "MPI was set up for {tasks} ranks on the node, but there would be {procs}; \
             give the number of ranks on each node"
        );
        faults.push(PreflightError::new("mpi_task_count", message));
    }
    let secrets = secrets.and_then(|path| wait_for_secrets(path).map_err(|f| faults.push(f)).ok());
    Checked { context, secrets: secrets.unwrap_or_default(), procs, faults }
}

/// Makes the checks that come before each start of the ranks, and chooses their port. `master` is
/// this node's address, if it is the first.
pub(super) fn check_start(
    plan: &Plan,
    master: Option<IpAddr>,
    faults: &mut Vec<PreflightError>,
) -> Option<(SocketAddr, MasterPort)> {
    faults.extend(plan.pins().iter().filter_map(check_pin).take(PreflightError::MAX_COUNT));
    let master = match plan.interface().map(interface_address) {
        None => master,
        Some(Ok(address)) => master.and(Some(address)),
        Some(Err(error)) => {
            faults.push(PreflightError::new("no_interface", error.to_string()));
            None
        }
    };
    let port = master.and_then(|address| choose_port(address).map_err(|f| faults.push(f)).ok());
    faults.truncate(PreflightError::MAX_COUNT);
    master.zip(port).map(|(ip, port)| (SocketAddr::new(ip, port.number), port))
}

fn check_folder(folder: &Path) -> Result<(), PreflightError> {
    // With the dot, a path that is not a directory fails too.
    rustix::fs::access(folder.join("."), Access::EXEC_OK).map_err(|error| {
        let error = io::Error::from(error);
        let message =
            format!("cannot enter {folder:?}: {error}; run in a folder that every node has");
        PreflightError::new("folder_unusable", message)
    })
}

fn check_pin(pin: &Pin) -> Option<PreflightError> {
    let path = pin.path();
    match pin.holds() {
        Ok(true) => None,
        Ok(false) => Some(PreflightError::new(
            "pin_changed",
            format!(
                "{path:?} has changed since it was pinned; restore it, or run again to pin it anew"
            ),
        )),
        Err(error) => Some(PreflightError::new(
            "pin_unreadable",
            format!(
                "cannot read the pinned {path:?}: {error}; put it where every node can read it"
            ),
        )),
    }
}

fn wait_for_secrets(path: &Path) -> Result<Env, PreflightError> {
    let deadline = Instant::now() + SECRETS_TIMEOUT;
    while !path.exists() && Instant::now() < deadline {
        json_file::refresh_folder_cache(path);
        thread::sleep(Duration::from_millis(50));
    }
    secrets::read(path)
        .map_err(|error| PreflightError::new("secrets_unreadable", error.to_string()))
}

fn choose_port(address: IpAddr) -> Result<MasterPort, PreflightError> {
    MasterPort::choose(address).map_err(|error| {
        PreflightError::new(
            "no_master_port",
            format!("found no free port on {address}: {error}; run again"),
        )
    })
}
