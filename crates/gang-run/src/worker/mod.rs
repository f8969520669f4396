//! The worker's end of a gang.
//!
//! A worker has two main processes, both subreapers: the guard, which the launcher starts, and the
//! inner process, which does the work. If either is killed, the other ends the ranks.

// Values and helpers.
mod error;
mod message;
mod resources;
mod signals;

mod warning;

// A command's standard input.
mod pty;

mod stdin;

mod rank_input;

// What a worker reads.
mod activity;
mod dial;
mod external;
mod pipes;
mod pmi;
mod pmi_relay;
mod usage;

// Starting and ending the ranks.
mod spawn;

mod launch;
mod preflight;
mod processes;
mod setup;
mod shutdown;
mod startup;

// The two processes.
mod driver;
mod guard;

// The process that runs a command outside a gang.
mod relay_process;

#[cfg(fuzzing)]
pub(crate) mod fuzzing;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use self::error::{print_error, system_error};
use crate::program::{DESCRIBE, INNER, ON_TERMINAL, RELAY, WORKER};

pub use self::resources::visible_gpus;

/// Returns the arguments that make a program a worker for the [`Ticket`](crate::Ticket) at
/// `ticket_path`. The program must call [`worker_entry`].
#[must_use]
pub fn worker_args(ticket_path: impl AsRef<Path>) -> Vec<OsString> {
    vec![WORKER.into(), ticket_path.as_ref().into()]
}

/// Runs the worker if this process was started with [`worker_args`] or by a
/// [`Relay`](crate::Relay), and otherwise returns `None` at once.
/// Call it first in `main`, before you start any thread or child, and exit with the code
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
        [role, command @ ..] if role == ON_TERMINAL && !command.is_empty() => {
            spawn::exec_on_terminal(command).map_err(|error| format!("no terminal: {error}"))
        }
        [role, terminal, command @ ..] if role == RELAY && !command.is_empty() => {
            relay_process::run(terminal, command).map_err(system_error)
        }
        [ticket] => guard::run(ticket),
        _ => Err(format!("{WORKER} takes the path of a ticket, and nothing else")),
    };
    Some(ExitCode::from(result.unwrap_or_else(|error| {
        print_error(&error);
        1
    })))
}
