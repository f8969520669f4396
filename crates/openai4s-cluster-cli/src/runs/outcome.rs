//! Turns the way a run ended into this program's exit code and message.

use std::process::ExitCode;

use openai4s_cluster::Status;

use crate::failure::Failure;
use crate::hints;

/// Succeeds if the run completed, and otherwise fails with the run's exit code and reason.
pub(super) fn conclude(status: &Status) -> Result<ExitCode, Failure> {
    let exit = status.process_exit_code();
    if exit == 0 {
        return Ok(ExitCode::SUCCESS);
    }
    let otherwise = if status.exit_code.is_some() { "command_failed" } else { "job_failed" };
    let code = status.reason.map_or(otherwise, |reason| reason.as_str());
    let message = hints::status_message(status).unwrap_or_else(|| code.to_owned());
    Err(Failure::new(code, format_args!("{} {}: {message}", status.run, status.phase)).exit(exit))
}
