use std::ffi::OsString;
use std::path::PathBuf;

use run_supervisor::ErrorKind;
use serde::ser::{Serialize, SerializeStruct, Serializer};

/// An error from a request that was refused, or could not be carried out.
///
/// A run that starts and then fails is reported as a [`Status`](crate::Status), not as an error.
///
/// An error serializes as `{"error": CODE, "message": TEXT}`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// `cluster.toml` cannot be used.
    #[error(transparent)]
    Config(#[from] cluster_profile::ConfigError),
    /// The configuration file that was named does not exist. Code `config_missing`.
    #[error("{} does not exist; correct the path, or create the file", path.display())]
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
    /// The profile's `env` table sets a variable that may not be passed to a job. The code is that
    /// of the cause.
    #[error("cannot use the `env` of profile {profile:?} in cluster.toml: {cause}")]
    #[non_exhaustive]
    ProfileEnv {
        /// The profile's name.
        profile: String,
        /// Why the variable was refused.
        #[source]
        cause: Box<Error>,
    },
    /// A variable was to be copied from the caller, but is not set. Code `env_unset`.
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
    /// A session could not be started or found.
    #[error(transparent)]
    Session(#[from] worker_session::Error),
    /// The request has both restarts and MPI. Code `restarts_with_mpi`.
    #[error(
        "MPI ranks cannot be started twice in one allocation; ask for no restarts, or for no MPI"
    )]
    RestartsWithMpi,
    /// A sweep was asked to use MPI. Code `sweep_with_mpi`.
    #[error("each task of a sweep is one process, and no MPI world; ask for no MPI")]
    SweepWithMpi,
    /// Each task of a sweep is to have a GPU, but its jobs would have none.
    /// Code `sweep_without_gpus`.
    #[error("each task is to have a GPU, but the jobs would have none; ask for GPUs")]
    SweepWithoutGpus,
}

impl Error {
    /// Returns a stable identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::Config(error) => error.code(),
            Self::ConfigMissing { .. } => "config_missing",
            Self::Profile(error) => error.code(),
            Self::Env(error) => error.code(),
            Self::ProfileEnv { cause, .. } => cause.code(),
            Self::EnvUnset { .. } => "env_unset",
            Self::RestartsWithMpi => "restarts_with_mpi",
            Self::SweepWithMpi => "sweep_with_mpi",
            Self::SweepWithoutGpus => "sweep_without_gpus",
            Self::Plan(error) => error.code(),
            Self::Run(error) => error.code(),
            Self::Session(error) => error.code(),
        }
    }

    /// Returns the class of the error, from which a service can choose its response.
    ///
    /// ```
    /// use openai4s_cluster::{Cluster, ErrorKind};
    ///
    /// let data_folder = tempfile::tempdir()?;
    /// let cluster = Cluster::builder(&data_folder).build()?;
    /// let error = cluster.watch(&"run_0".parse()?).unwrap_err();
    /// assert_eq!((error.kind(), error.kind().http_status()), (ErrorKind::NotFound, 404));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        use gang_run::Error::{Damaged, File, InvalidInterface, Io, NoInterface};
        match self {
            Self::Config(_) | Self::ConfigMissing { .. } | Self::ProfileEnv { .. } => {
                ErrorKind::Internal
            }
            // These come from the profile or the machine, and not from the request.
            Self::Plan(
                File { .. }
                | Damaged { .. }
                | Io { .. }
                | InvalidInterface { .. }
                | NoInterface { .. },
            ) => ErrorKind::Internal,
            Self::Profile(_)
            | Self::Env(_)
            | Self::EnvUnset { .. }
            | Self::Plan(_)
            | Self::SweepWithMpi
            | Self::SweepWithoutGpus
            | Self::RestartsWithMpi => ErrorKind::InvalidInput,
            Self::Run(error) => error.kind(),
            Self::Session(error) => error.kind(),
        }
    }
}

impl From<task_sweep::Error> for Error {
    fn from(error: task_sweep::Error) -> Self {
        Self::Run(error.into())
    }
}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Error", 2)?;
        fields.serialize_field("error", self.code())?;
        fields.serialize_field("message", &self.to_string())?;
        fields.end()
    }
}
