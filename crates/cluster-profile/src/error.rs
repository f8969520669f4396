use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

/// A place in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The file, as it was named.
    pub file: PathBuf,
    /// The line, counted from one.
    pub line: usize,
    /// The key, such as `profiles.gpu.cpus`, safe to print. A syntax error may have none.
    pub key: Option<String>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)?;
        self.key.iter().try_for_each(|key| write!(f, ": {key}"))
    }
}

/// An error from reading a `cluster.toml`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// Something is at the path, but it cannot be read. Code `config_unreadable`.
    #[error("cannot read {}: {cause}; check the path and its permissions", file.display())]
    #[non_exhaustive]
    Unreadable {
        /// The file.
        file: PathBuf,
        /// The error from the operating system.
        #[source]
        cause: io::Error,
    },
    /// The file is over 4 MiB. Code `config_too_large`.
    #[error("{} is larger than 4 MiB; check that it is the right file", file.display())]
    #[non_exhaustive]
    TooLarge {
        /// The file.
        file: PathBuf,
    },
    /// The file holds too many keys, values or lines, or its profiles hold more than 8 MiB of
    /// text once `extends` is applied. Code `config_too_large`.
    #[error(
        "{} holds too much to read: the limit is about 5,000 profiles of ten keys, with 8 MiB of \
         text including what they inherit; check that it is the right file, or split it",
        file.display()
    )]
    #[non_exhaustive]
    TooManyEntries {
        /// The file.
        file: PathBuf,
    },
    /// The file is not UTF-8, or not TOML. Code `config_syntax`.
    #[error("{at}: {problem}")]
    #[non_exhaustive]
    Syntax {
        /// Where reading stopped.
        at: Location,
        /// What is wrong, and the remedy.
        problem: String,
    },
    /// A key is not in the schema, or is in the wrong table. Code `config_unknown_key`.
    #[error("{at}: unknown key; {hint}")]
    #[non_exhaustive]
    UnknownKey {
        /// The key.
        at: Location,
        /// The nearest key, the table that the key belongs in, or the keys to choose from.
        hint: String,
    },
    /// A value has the wrong type, is out of range, or contradicts another.
    /// Code `config_invalid_value`.
    #[error("{at}: {problem}")]
    #[non_exhaustive]
    InvalidValue {
        /// The value's key.
        at: Location,
        /// What the value must be.
        problem: String,
    },
}

impl ConfigError {
    /// Returns a stable identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unreadable { .. } => "config_unreadable",
            Self::TooLarge { .. } | Self::TooManyEntries { .. } => "config_too_large",
            Self::Syntax { .. } => "config_syntax",
            Self::UnknownKey { .. } => "config_unknown_key",
            Self::InvalidValue { .. } => "config_invalid_value",
        }
    }

    /// Returns the line and key at fault, or `None` if the error concerns the whole file.
    #[must_use]
    pub fn location(&self) -> Option<&Location> {
        match self {
            Self::Unreadable { .. } | Self::TooLarge { .. } | Self::TooManyEntries { .. } => None,
            Self::Syntax { at, .. }
            | Self::UnknownKey { at, .. }
            | Self::InvalidValue { at, .. } => Some(at),
        }
    }
}

/// An error from choosing a profile, or from asking for more than the profile allows.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// No profile has this name. Code `unknown_profile`.
    #[error("unknown profile {name:?}; {hint}")]
    #[non_exhaustive]
    UnknownProfile {
        /// The name that was asked for.
        name: String,
        /// The nearest profile, and those to choose from.
        hint: String,
    },
    /// No profile was named, and there is neither a default nor exactly one.
    /// Code `profile_required`.
    #[error("no profile was chosen; {hint}")]
    #[non_exhaustive]
    ProfileRequired {
        /// What to choose from.
        hint: String,
    },
    /// More nodes were asked for than `max_nodes`. Code `too_many_nodes`.
    #[error(
        "{requested} nodes were asked for, but profile {profile:?} allows {max}; \
         ask for fewer, or set a higher `max_nodes` in cluster.toml"
    )]
    #[non_exhaustive]
    TooManyNodes {
        /// The profile's name.
        profile: String,
        /// What was asked for.
        requested: NonZeroU32,
        /// The most that the profile allows.
        max: NonZeroU32,
    },
    /// More time was asked for than `max_walltime_s`. Code `time_too_long`.
    #[error(
        "{} s were asked for, but profile {profile:?} allows {} s; \
         ask for less time, or set a higher `max_walltime_s` in cluster.toml",
        requested.as_secs_f64(),
        max.as_secs()
    )]
    #[non_exhaustive]
    TimeTooLong {
        /// The profile's name.
        profile: String,
        /// What was asked for.
        requested: Duration,
        /// The most that the profile allows.
        max: Duration,
    },
    /// A time limit of zero was asked for, which Slurm would read as unlimited. Code `zero_time`.
    #[error("the time limit is zero; ask for at least one second")]
    ZeroTime,
    /// More CPUs were asked for than `max_cpus`. Code `too_many_cpus`.
    #[error(
        "{requested} CPUs were asked for, but profile {profile:?} allows {max}; \
         ask for fewer, or set a higher `max_cpus` in cluster.toml"
    )]
    #[non_exhaustive]
    TooManyCpus {
        /// The profile's name.
        profile: String,
        /// What was asked for.
        requested: NonZeroU32,
        /// The most that the profile allows.
        max: NonZeroU32,
    },
    /// More memory was asked for than `max_memory_mb`. Code `too_much_memory`.
    #[error(
        "{requested_mb} MiB of memory were asked for, but profile {profile:?} allows {max_mb} MiB; \
         ask for less, or set a higher `max_memory_mb` in cluster.toml"
    )]
    #[non_exhaustive]
    TooMuchMemory {
        /// The profile's name.
        profile: String,
        /// What was asked for, in MiB.
        requested_mb: NonZeroU64,
        /// The most that the profile allows, in MiB.
        max_mb: NonZeroU64,
    },
    /// More GPUs were asked for than `max_gpus`. Code `too_many_gpus`.
    #[error(
        "the run asks for {requested} GPU{}, but profile {profile:?} allows {max}; \
         ask for fewer, or set a higher `max_gpus` in cluster.toml",
        if *requested == 1 { "" } else { "s" }
    )]
    #[non_exhaustive]
    TooManyGpus {
        /// The profile's name.
        profile: String,
        /// What was asked for.
        requested: u32,
        /// The most that the profile allows.
        max: u32,
    },
    /// A grace period of more than a day was asked for. Code `grace_too_long`.
    #[error("the grace period is longer than a day; ask for less")]
    GraceTooLong,
    /// The MPI type is not a possible name for a Slurm plugin. Code `invalid_mpi`.
    #[error("{requested:?} is not an MPI type; name one of Slurm's plugins, such as pmi2 or pmix")]
    #[non_exhaustive]
    InvalidMpi {
        /// What was asked for.
        requested: String,
    },
    /// MPI was asked for on a profile that does not use Slurm. Code `mpi_needs_slurm`.
    #[error(
        "MPI ranks are connected by Slurm, but profile {profile:?} runs on this machine; \
         choose a Slurm profile, or make mpiexec the command"
    )]
    #[non_exhaustive]
    MpiNeedsSlurm {
        /// The profile's name.
        profile: String,
    },
}

impl RequestError {
    /// Returns a stable identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::UnknownProfile { .. } => "unknown_profile",
            Self::ProfileRequired { .. } => "profile_required",
            Self::TooManyNodes { .. } => "too_many_nodes",
            Self::TimeTooLong { .. } => "time_too_long",
            Self::ZeroTime => "zero_time",
            Self::TooManyCpus { .. } => "too_many_cpus",
            Self::TooMuchMemory { .. } => "too_much_memory",
            Self::TooManyGpus { .. } => "too_many_gpus",
            Self::GraceTooLong => "grace_too_long",
            Self::InvalidMpi { .. } => "invalid_mpi",
            Self::MpiNeedsSlurm { .. } => "mpi_needs_slurm",
        }
    }
}
