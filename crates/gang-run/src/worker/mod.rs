//! The worker's end of a gang.
//!
//! A worker has two main processes, both subreapers: the guard, which the launcher starts, and the
//! inner process, which does the work. If either is killed, the other ends the ranks.

// Values and helpers.
mod error;
mod message;
mod program;
mod resources;
mod signals;

// What a worker reads.
mod activity;
mod dial;
mod inputs;
mod pipes;
mod pmi;
mod pmi_relay;
mod usage;

// Starting and ending the ranks.
mod launch;
mod preflight;
mod processes;
mod setup;
mod shutdown;
mod startup;
mod warning;

// The two processes.
mod driver;
mod guard;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use self::error::print_error;
use self::program::{DESCRIBE, INNER, WORKER};

/// Returns the arguments that make a program a worker for the [`Ticket`](crate::Ticket) at
/// `ticket_path`. The program must call [`worker_entry`].
#[must_use]
pub fn worker_args(ticket_path: impl AsRef<Path>) -> Vec<OsString> {
    vec![WORKER.into(), ticket_path.as_ref().into()]
}

/// Runs the worker if this process was started with [`worker_args`], and otherwise returns `None`
/// at once. Call it first in `main`, before you start any thread or child, and exit with the code
/// that it returns.
///
/// The code is 0 if the controller dismissed the worker, however the command ended. Otherwise the
/// worker prints the reason on its stderr. It keeps its stdin open until it exits, and never reads
/// it.
///
/// ```
/// use std::process::ExitCode;
///
/// fn main() -> ExitCode {
///     if let Some(code) = gang_run::worker_entry() {
///         return code;
///     }
///     // The rest of your program goes here.
///     ExitCode::SUCCESS
/// }
/// ```
#[must_use]
pub fn worker_entry() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    if args.next()? != WORKER {
        return None;
    }
    let result = match &args.collect::<Vec<_>>()[..] {
        [role] if role == DESCRIBE => {
            setup::print_shell_state().map(|()| 0).map_err(|error| error.to_string())
        }
        [role, ticket] if role == INNER => driver::run(ticket.as_ref()).map(|()| 0),
        [ticket] => guard::run(ticket),
        _ => Err(format!("{WORKER} takes the path of a ticket, and nothing else")),
    };
    Some(ExitCode::from(result.unwrap_or_else(|error| {
        print_error(&error);
        1
    })))
}
