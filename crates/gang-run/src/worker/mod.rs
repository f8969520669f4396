//! The worker's end of a gang.
//!
//! A worker is two processes, both subreapers: the keeper, which the launcher starts, and its child,
//! which does the work. Whichever is killed, the other ends the ranks.

mod crew;
mod dial;
mod farewell;
mod inputs;
mod keeper;
mod lanes;
mod node;
mod preflight;
mod script;
mod setup;
mod signals;
mod uplink;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

const WORKER: &str = "__openai4s-worker";
/// The roles in which the worker program starts itself again.
const KEPT: &str = "--kept";
const DESCRIBE: &str = "--describe";

/// Why a worker exits without having been dismissed, as it says on its stderr.
type Complaint = String;

/// The arguments, after the program's name, that make a program which calls [`worker_entry`] a
/// worker for the [`Ticket`](crate::Ticket) at `ticket_path`.
#[must_use]
pub fn worker_args(ticket_path: impl AsRef<Path>) -> Vec<OsString> {
    vec![WORKER.into(), ticket_path.as_ref().into()]
}

/// Becomes a worker if this process was started with [`worker_args`], and otherwise returns `None`
/// at once. Call it first in `main`, before any thread or child, and exit with the code it gives.
///
/// The code is 0 if the controller dismissed the worker, however the command ended. Otherwise the
/// worker says why on its stderr. It keeps its stdin open until it exits, and never reads it.
#[must_use]
pub fn worker_entry() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    if args.next()? != WORKER {
        return None;
    }
    let result = match &args.collect::<Vec<_>>()[..] {
        [role] if role == DESCRIBE => {
            setup::describe().map(|()| 0).map_err(|error| error.to_string())
        }
        [role, ticket] if role == KEPT => uplink::run(ticket.as_ref()).map(|()| 0),
        [ticket] => keeper::run(ticket),
        _ => Err(format!("{WORKER} takes the path of a ticket, and nothing else")),
    };
    Some(ExitCode::from(result.unwrap_or_else(|complaint| {
        complain(&complaint);
        1
    })))
}

fn complain(complaint: &str) {
    // One write, because the workers of a job share a log.
    let _ = io::stderr().write_all(format!("openai4s worker: {complaint}\n").as_bytes());
}

/// A path by which a child can start this program, even if its file has been replaced.
fn own_program() -> std::path::PathBuf {
    let by_name = std::env::current_exe().ok().filter(|path| path.exists());
    by_name.unwrap_or_else(|| format!("/proc/{}/exe", std::process::id()).into())
}

fn system_refused(error: io::Error) -> Complaint {
    format!("the system refused a process, a thread or a file: {error}; check the job's limits")
}
