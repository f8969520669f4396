//! Finds the variables that plain sbatch would obey, and that a run ignores. No I/O.
//!
//! Slurm's tools never see them: a retry may be submitted from any shell, and must be the same job.

use std::ffi::OsStr;

use cluster_profile::{Backend, Config, Profile};

use crate::environment::Variables;
use crate::warning::Warning;

pub(crate) fn ignored(caller: &Variables, config: &Config, profile: &Profile) -> Vec<Warning> {
    if profile.backend() != Backend::Slurm {
        return Vec::new();
    }
    let warning = |name: &str, value: &OsStr| {
        let option = match name {
            "SLURM_CLUSTERS" => "CLUSTERS",
            name => name.strip_prefix("SBATCH_")?,
        };
        let is_passed = config.tool_env().iter().any(|passed| passed == name);
        (!is_passed
            && !value.is_empty()
            && !is_satisfied(option, &value.to_string_lossy(), profile))
        .then(|| Warning::SbatchVariableIgnored { name: name.to_owned(), key: key(option) })
    };
    caller.iter().filter_map(|(name, value)| warning(name.to_str()?, value)).collect()
}

/// Returns the profile key for the variable `SBATCH_{option}`.
fn key(option: &str) -> Option<&'static str> {
    Some(match option {
        "ACCOUNT" => "account",
        "PARTITION" => "partition",
        "QOS" => "qos",
        "CONSTRAINT" => "constraint",
        "RESERVATION" => "reservation",
        "CLUSTERS" => "slurm_cluster",
        "EXCLUSIVE" => "exclusive",
        "TIMELIMIT" => "walltime_s",
        "SIGNAL" => "warn_before_s",
        "MEM_PER_NODE" | "MEM_PER_CPU" => "memory_mb",
        "GPUS" | "GPUS_PER_NODE" | "GRES" => "gpus",
        "ARRAY_INX" | "ERROR" | "EXPORT" | "GET_USER_ENV" | "INPUT" | "JOB_NAME" | "NO_REQUEUE"
        | "OPEN_MODE" | "OUTPUT" | "REQUEUE" | "WAIT" => return None,
        _ => "extra_sbatch",
    })
}

/// Returns `true` if the run already does what the variable asks for.
fn is_satisfied(option: &str, value: &str, profile: &Profile) -> bool {
    match option {
        "ACCOUNT" => profile.account() == Some(value),
        "PARTITION" => profile.partition() == Some(value),
        "QOS" => profile.qos() == Some(value),
        "CONSTRAINT" => profile.constraint() == Some(value),
        "RESERVATION" => profile.reservation() == Some(value),
        "CLUSTERS" => profile.slurm_cluster() == Some(value),
        "EXCLUSIVE" => profile.exclusive(),
        "EXPORT" => value.eq_ignore_ascii_case("none"),
        "NO_REQUEUE" => true,
        _ => {
            let flag = format!("--{}", option.to_ascii_lowercase().replace('_', "-"));
            profile.extra_sbatch().iter().any(|word| word.split('=').next() == Some(&flag))
        }
    }
}
