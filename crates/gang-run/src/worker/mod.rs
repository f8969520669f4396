//! The worker's end of a gang.
//!
//! A worker is two processes, both subreapers: the keeper, which the launcher starts, and its child,
//! which does the work. Whichever is killed, the other ends the ranks.

// Values and helpers.
mod error;
mod message;
mod program;
mod resources;
mod signals;

// What a worker reads.
mod dial;
mod inputs;
mod pipes;
mod pmi;
mod pmi_relay;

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
