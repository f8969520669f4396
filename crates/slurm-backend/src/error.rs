//! Converts the errors of the Slurm crates to the supervisor's error type.

use run_supervisor::BackendError;
use slurm_broker::slurm_argv::SpecError;

pub(crate) fn failed(error: &slurm_broker::Error) -> BackendError {
    BackendError::new(error.code(), error).with_source(error.clone())
}

/// Like [`failed`], with a remedy at the end of the message.
pub(crate) fn failed_with_remedy(error: &slurm_broker::Error, remedy: &str) -> BackendError {
    BackendError::new(error.code(), format_args!("{error}; {remedy}")).with_source(error.clone())
}

pub(crate) fn invalid(error: SpecError) -> BackendError {
    BackendError::new(error.code(), &error).with_source(error)
}

pub(crate) fn invalid_placement(error: serde_json::Error) -> BackendError {
    let message = format!("the placement does not hold settings for Slurm: {error}");
    BackendError::new("invalid_placement", message).with_source(error)
}
