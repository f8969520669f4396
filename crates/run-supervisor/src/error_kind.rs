//! The broad classes that errors fall into.

use serde::{Deserialize, Serialize};

/// The class of an error, which says who can fix it. A service can choose its response by this.
///
/// ```
/// use run_supervisor::{ErrorKind, RunId};
///
/// let error = "../etc".parse::<RunId>().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::InvalidInput);
/// assert_eq!(error.kind().http_status(), 400);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request was refused, and would be refused again.
    InvalidInput,
    /// There is no such run or task.
    NotFound,
    /// The request does not fit the run that exists: its key is taken, or it is in the wrong phase.
    Conflict,
    /// The scheduler gave no answer, or the call was cut short. The same call may succeed later.
    Unavailable,
    /// The configuration, the disk or the installation is at fault, and an operator must fix it.
    Internal,
}

impl ErrorKind {
    /// Returns the usual HTTP status code: 400, 404, 409, 503 or 500.
    #[must_use]
    pub fn http_status(self) -> u16 {
        match self {
            Self::InvalidInput => 400,
            Self::NotFound => 404,
            Self::Conflict => 409,
            Self::Unavailable => 503,
            Self::Internal => 500,
        }
    }

    /// Classifies an error of a backend, a gang or a gate, of which only the code is known.
    pub(crate) fn of_code(code: &str) -> Self {
        match code {
            // The plan was refused.
            "empty_command"
            | "no_folder"
            | "nul_byte"
            | "invalid_env_name"
            | "env_reserved"
            | "invalid_procs_per_node"
            | "too_large"
            | "invalid_digest"
            | "pin_unreadable"
            | "pin_mismatch"
            | "input_not_repeatable"
            | "exec_unsupported"
            | "invalid_gang_size" => Self::InvalidInput,
            // The sweep was refused.
            "invalid_tasks" | "no_tasks" | "too_many_tasks" | "tasks_unreadable"
            | "invalid_sweep" => Self::InvalidInput,
            "unknown_task" => Self::NotFound,
            // The job or the step was refused.
            "rejected" | "too_many_nodes" | "invalid_value" | "inconsistent_spec"
            | "exec_failed" | "program_not_found" | "env_invalid_name" | "env_invalid_value"
            | "env_secret" | "env_loads_code" | "env_slurm_option" | "env_dropped" => {
                Self::InvalidInput
            }
            "not_running" | "job_pending" | "job_finished" | "unknown_job" | "other_host"
            | "other_cluster" => Self::Conflict,
            "controller_unreachable"
            | "connection_lost"
            | "timed_out"
            | "busy"
            | "accounting_down"
            | "accounting_behind"
            | "cancelled"
            | "interrupted"
            | "stale"
            | "fence_busy" => Self::Unavailable,
            _ => Self::Internal,
        }
    }
}
