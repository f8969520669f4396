//! The wrapper that a session's ranks run in front of their command.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fmt};

use signal_hook::consts::{SIGKILL, SIGTERM};

use super::bridge::{self, BridgeError};
use super::dial::own_claims;
use super::direct::FOLDER_VARIABLE;
use crate::error::Error;

/// The first argument of a worker program that is to act as the wrapper.
const MARKER: &str = "__openai4s-session";
const STDIO: &str = "stdio";
const DIRECT: &str = "direct";
/// The exit code when the session, and not the program, has failed.
const EXIT_SESSION_LOST: u8 = 125;

/// How the worker's program reaches the session's stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WorkerIo {
    /// A bridge connects the stream to the program's standard input and output, so any program will
    /// do. Its standard error goes to the run's log.
    #[default]
    Stdio,
    /// The program calls [`connect_worker`](crate::connect_worker) itself. That saves two pipes, and
    /// its standard output goes to the run's log too.
    Direct,
}

/// Returns the words that go before a session's command.
pub(crate) fn wrapper(io: WorkerIo, folder: &Path) -> [OsString; 4] {
    let mode = match io {
        WorkerIo::Stdio => STDIO,
        WorkerIo::Direct => DIRECT,
    };
    ["/proc/self/exe".into(), MARKER.into(), mode.into(), folder.into()]
}

/// Runs this process as a part of a job if it was started as one, and returns its exit code.
///
/// This is [`run_supervisor::worker_entry`], and also the bridge of a session. Call it first in
/// `main`, before you start any thread. It returns `None` at once if the process was started in any
/// other way. The [crate documentation](crate) has an example.
#[must_use]
pub fn worker_entry() -> Option<ExitCode> {
    let mut args = env::args_os().skip(1);
    if args.next().is_none_or(|first| first != MARKER) {
        return run_supervisor::worker_entry();
    }
    Some(ExitCode::from(match &Vec::from_iter(args)[..] {
        [mode, folder, program, args @ ..] if mode == STDIO || mode == DIRECT => {
            let is_first_rank = env::var_os("RANK").is_some_and(|rank| rank == "0");
            let mut command = Command::new(program);
            match (is_first_rank, mode == STDIO) {
                (true, true) => run_bridge(folder, program, args),
                (true, false) => {
                    cannot_start(program, &command.args(args).env(FOLDER_VARIABLE, folder).exec())
                }
                (false, _) => cannot_start(program, &command.args(args).exec()),
            }
        }
        _ => fail(&"the worker program is too old for this session; name a newer one"),
    }))
}

fn run_bridge(folder: &OsStr, program: &OsStr, args: &[OsString]) -> u8 {
    let Some(claims) = own_claims() else { return fail(&Error::NotAWorker) };
    match bridge::run(folder.into(), claims, program, args) {
        Ok(status) => {
            // The run tells a rank that was killed from one that exited.
            if let Some(signal @ (SIGTERM | SIGKILL)) = status.signal() {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            code.map_or(EXIT_SESSION_LOST, |code| code as u8)
        }
        Err(BridgeError::Spawn(error)) => cannot_start(program, &error),
        Err(BridgeError::Session(error)) => fail(&error),
    }
}

/// Reports the error, and returns the exit code that a shell would.
fn cannot_start(program: &OsStr, error: &io::Error) -> u8 {
    fail(&format_args!("cannot run {program:?}: {error}"));
    if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
}

fn fail(message: &dyn fmt::Display) -> u8 {
    let _ = writeln!(io::stderr(), "openai4s-session: {message}");
    EXIT_SESSION_LOST
}
