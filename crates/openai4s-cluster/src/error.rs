use std::ffi::OsString;
use std::path::PathBuf;

/// Why a request was refused, or could not be carried out. A run that fails is a
/// [`Status`](crate::Status), not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// `cluster.toml` cannot be used.
    #[error(transparent)]
    Config(#[from] cluster_profile::ConfigError),
    /// The configuration file that was named does not exist. Code `config_missing`.
    #[error("{} does not exist; correct the path, or write the file with `init`", path.display())]
    #[non_exhaustive]
    ConfigMissing {
        /// The file.
        path: PathBuf,
    },
    /// The request does not fit the profile.
    #[error(transparent)]
    Profile(#[from] cluster_profile::RequestError),
    /// A variable may not be passed to a job.
    #[error(transparent)]
    Env(#[from] slurm_argv::EnvError),
    /// A variable was to be taken from the caller, who does not have it. Code `env_unset`.
    #[error("the variable {} is not set; export it, or leave it out", name.display())]
    #[non_exhaustive]
    EnvUnset {
        /// Its name.
        name: OsString,
    },
    /// The command, its folder, a variable or a pinned file was refused.
    #[error(transparent)]
    Plan(#[from] gang_run::Error),
    /// The run could not be submitted, followed or released.
    #[error(transparent)]
    Run(#[from] run_supervisor::Error),
}

impl Error {
    /// An identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::Config(error) => error.code(),
            Self::ConfigMissing { .. } => "config_missing",
            Self::Profile(error) => error.code(),
            Self::Env(error) => error.code(),
            Self::EnvUnset { .. } => "env_unset",
            Self::Plan(error) => error.code(),
            Self::Run(error) => error.code(),
        }
    }
}
