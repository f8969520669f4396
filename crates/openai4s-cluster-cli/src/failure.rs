//! How the program ends when it cannot do what was asked.

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use openai4s_cluster::{run_supervisor, task_sweep};

use crate::{hints, terminal};

/// What a shell reports for a program that wrote to a closed pipe.
const BROKEN_PIPE: u8 = 141;

/// An error that ends the program: a stable code, a message, and the exit code.
#[derive(Debug)]
pub(crate) struct Failure {
    code: String,
    message: String,
    exit: Option<u8>,
}

impl Failure {
    pub(crate) fn new(code: &str, message: impl Display) -> Self {
        Self { code: code.to_owned(), message: message.to_string(), exit: None }
    }

    /// For a library's error: adds the command or option that helps with it.
    pub(crate) fn with_hint(code: &str, message: impl Display) -> Self {
        Self::new(code, hints::with_hint(code, message, None))
    }

    pub(crate) fn code(&self) -> &str {
        &self.code
    }

    /// Replaces the exit code, which is 1 by default.
    pub(crate) fn exit(self, exit: u8) -> Self {
        Self { exit: Some(exit), ..self }
    }

    /// Sets the exit code, unless one was chosen.
    pub(crate) fn exit_by_default(self, exit: u8) -> Self {
        Self { exit: self.exit.or(Some(exit)), ..self }
    }

    /// Reports that our own output could not be written.
    pub(crate) fn output(error: io::Error) -> Self {
        let failure = Self::new("output_closed", format!("cannot write the output: {error}"));
        if error.kind() == io::ErrorKind::BrokenPipe { failure.exit(BROKEN_PIPE) } else { failure }
    }

    pub(crate) fn report(&self, json: bool) -> ExitCode {
        if json {
            terminal::note(serde_json::json!({ "error": self.code, "message": self.message }));
        } else if (self.code(), self.exit) != ("output_closed", Some(BROKEN_PIPE)) {
            terminal::note(format_args!("error: {}", self.message));
        }
        ExitCode::from(self.exit.unwrap_or(1))
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<openai4s_cluster::Error> for Failure {
    fn from(error: openai4s_cluster::Error) -> Self {
        match error {
            openai4s_cluster::Error::Run(error) => error.into(),
            error => Self::with_hint(error.code(), error),
        }
    }
}

impl From<run_supervisor::Error> for Failure {
    fn from(error: run_supervisor::Error) -> Self {
        use run_supervisor::Error::{KeyConflict, NotReleased, Output};
        match error {
            Output { cause, .. } => Self::output(cause),
            KeyConflict { ref run, .. } | NotReleased { ref run, .. } => {
                Self::new(error.code(), hints::with_hint(error.code(), &error, Some(run)))
            }
            error => Self::with_hint(error.code(), error),
        }
    }
}

impl From<task_sweep::Error> for Failure {
    fn from(error: task_sweep::Error) -> Self {
        run_supervisor::Error::from(error).into()
    }
}

impl From<cluster_remote::Error> for Failure {
    fn from(error: cluster_remote::Error) -> Self {
        match &error {
            cluster_remote::Error::Output { cause, .. } => {
                Self::output(io::Error::new(cause.kind(), cause.clone()))
            }
            _ => Self::new(error.code(), hints::with_hint(error.code(), &error, error.run())),
        }
    }
}

/// Prints help, the version or a usage error.
pub(crate) fn report_usage(error: &clap::Error) -> ExitCode {
    let mut options = std::env::args_os().take_while(|arg| arg != "--");
    if error.use_stderr() && options.any(|arg| arg == "--json") {
        let text = error.to_string();
        let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        return Failure::new("usage", cause.trim_end()).exit(2).report(true);
    }
    // clap quotes what was typed, amid escape sequences of its own.
    let has_control = |arg: OsString| arg.to_string_lossy().contains(terminal::needs_escape);
    if error.use_stderr() && std::env::args_os().any(has_control) {
        terminal::note(error);
    } else {
        let _ = error.print();
    }
    ExitCode::from(if error.use_stderr() { 2 } else { 0 })
}
