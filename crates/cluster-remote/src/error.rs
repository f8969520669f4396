//! The errors of calls to another host.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use openai4s_cluster::{ErrorKind, Key, RunId, run_supervisor};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};

/// An error from a call to another host: the cluster refused it, or could not be reached.
///
/// It serializes as `{"error": CODE, "message": TEXT}`.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call failed as it would have on the cluster itself, with the same code and message.
    #[error("{message}")]
    #[non_exhaustive]
    Cluster {
        /// The code of the cluster's error.
        code: String,
        /// The class of the cluster's error.
        kind: ErrorKind,
        /// The message of the cluster's error.
        message: String,
        /// The run that a `key_conflict`, `not_released` or `unknown_run` is about.
        run: Option<RunId>,
    },
    /// The host's name could be taken for an option or for shell syntax. Code `invalid_host`.
    #[error(
        "{host:?} is not a host for ssh; give a name, an alias or USER@HOST of up to 255 bytes \
         that does not start with `-`"
    )]
    #[non_exhaustive]
    InvalidHost {
        /// The text that was given.
        host: String,
    },
    /// The ssh command could not be started. Code `ssh_missing`.
    #[error("cannot start ssh: {cause}; install OpenSSH's client, or correct OPENAI4S_SSH")]
    #[non_exhaustive]
    SshMissing {
        /// What the shell or the system said.
        cause: String,
    },
    /// The host did not accept the user, or ssh did not accept the host. Code `login_failed`.
    #[error("cannot log in to {host}: {cause}; check that `ssh {host} true` works")]
    #[non_exhaustive]
    LoginFailed {
        /// The host.
        host: String,
        /// What ssh said.
        cause: String,
    },
    /// ssh could not connect to the host. Code `host_unreachable`.
    #[error("cannot reach {host}: {cause}; check the name, and that `ssh {host} true` works")]
    #[non_exhaustive]
    Unreachable {
        /// The host.
        host: String,
        /// What ssh said.
        cause: String,
    },
    /// The login worked, but the program is not there or cannot run. Code `remote_program_missing`.
    #[error(
        "cannot start openai4s-cluster on {host}: {cause}; install it there, or set \
         OPENAI4S_REMOTE_PROGRAM to its path"
    )]
    #[non_exhaustive]
    ProgramMissing {
        /// The host.
        host: String,
        /// What the host's shell said.
        cause: String,
    },
    /// The two ends speak different versions of the protocol. Code `version_mismatch`.
    #[error(
        "the program on {host} {found}, and this is release {} with protocol {}; install the same \
         release at both ends",
        env!("CARGO_PKG_VERSION"),
        crate::limits::PROTOCOL_VERSION
    )]
    #[non_exhaustive]
    VersionMismatch {
        /// The host.
        host: String,
        /// What is known of the program there.
        found: String,
    },
    /// The connection was cut, and the call could not be finished. Code `connection_lost`.
    #[error("lost the connection to {host}: {cause}; check the network, and try again")]
    #[non_exhaustive]
    ConnectionLost {
        /// The host.
        host: String,
        /// What is known of the cause.
        cause: String,
    },
    /// The connection was cut during an attached run or an `exec`, which ends that command. Code
    /// `connection_lost`.
    #[error("lost the connection to {host}, {consequence}")]
    #[non_exhaustive]
    AttachmentLost {
        /// The host.
        host: String,
        /// What became of the command.
        consequence: String,
        /// The attached run, if its id had arrived.
        run: Option<RunId>,
    },
    /// A submission was sent, and its answer could not be fetched. Code `submission_unknown`.
    #[error(
        "the run may have been submitted: {cause}; to be sure of exactly one run, repeat the \
         request with the key {key}"
    )]
    #[non_exhaustive]
    SubmissionUnknown {
        /// The key that the submission had.
        key: Key,
        /// Why there was no answer.
        #[source]
        cause: Box<Error>,
    },
    /// The other end sent something that is not part of the protocol. Code `protocol`.
    #[error("cannot read a message from the other end: {cause}; check that both have one release")]
    #[non_exhaustive]
    Protocol {
        /// What was wrong with the message.
        cause: String,
    },
    /// A message is larger than the protocol allows. Code `message_too_large`.
    #[error(
        "a message is larger than the limit of {} MiB; ask for less at once",
        crate::limits::MAX_MESSAGE_BYTES >> 20
    )]
    MessageTooLarge,
    /// The build that was to be installed cannot run on the host. Code `no_suitable_build`.
    #[error(
        "this build does not suit {host}: {cause}; run `cargo install --locked \
         openai4s-cluster-cli` there, or install a static Linux build for its CPU"
    )]
    #[non_exhaustive]
    NoSuitableBuild {
        /// The host.
        host: String,
        /// How the build and the host differ.
        cause: String,
    },
    /// The caller's writer failed. Code `output_closed`.
    #[error("cannot write the output: {cause}; check that its reader stays open")]
    #[non_exhaustive]
    Output {
        /// The error from the writer.
        #[source]
        cause: Arc<io::Error>,
    },
}

impl Error {
    /// Returns a stable identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &str {
        match self {
            Self::Cluster { code, .. } => code,
            Self::InvalidHost { .. } => "invalid_host",
            Self::SshMissing { .. } => "ssh_missing",
            Self::LoginFailed { .. } => "login_failed",
            Self::Unreachable { .. } => "host_unreachable",
            Self::ProgramMissing { .. } => "remote_program_missing",
            Self::VersionMismatch { .. } => "version_mismatch",
            Self::ConnectionLost { .. } | Self::AttachmentLost { .. } => "connection_lost",
            Self::SubmissionUnknown { .. } => "submission_unknown",
            Self::Protocol { .. } => "protocol",
            Self::MessageTooLarge => "message_too_large",
            Self::NoSuitableBuild { .. } => "no_suitable_build",
            Self::Output { .. } => "output_closed",
        }
    }

    /// Returns the class of the error, from which a service can choose its response.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Cluster { kind, .. } => *kind,
            Self::InvalidHost { .. } | Self::MessageTooLarge => ErrorKind::InvalidInput,
            Self::Unreachable { .. }
            | Self::ConnectionLost { .. }
            | Self::AttachmentLost { .. }
            | Self::SubmissionUnknown { .. } => ErrorKind::Unavailable,
            Self::SshMissing { .. }
            | Self::LoginFailed { .. }
            | Self::ProgramMissing { .. }
            | Self::VersionMismatch { .. }
            | Self::Protocol { .. }
            | Self::NoSuitableBuild { .. }
            | Self::Output { .. } => ErrorKind::Internal,
        }
    }

    /// Returns the run that the error is about, if it names one.
    #[must_use]
    pub fn run(&self) -> Option<&RunId> {
        match self {
            Self::Cluster { run, .. } | Self::AttachmentLost { run, .. } => run.as_ref(),
            _ => None,
        }
    }

    /// Creates an error with this code, as the cluster would report it.
    #[doc(hidden)]
    pub fn with_code(code: &str, kind: ErrorKind, message: impl Display) -> Self {
        Self::Cluster { code: code.to_owned(), kind, message: message.to_string(), run: None }
    }

    pub(crate) fn protocol(cause: impl Display) -> Self {
        Self::Protocol { cause: cause.to_string() }
    }

    pub(crate) fn interrupted() -> Self {
        run_supervisor::Error::Interrupted.into()
    }

    pub(crate) fn invalid(problem: impl Display) -> Self {
        Self::with_code("invalid_request", ErrorKind::InvalidInput, problem)
    }

    /// Reports an I/O error. `action` completes the words "cannot ...".
    pub(crate) fn io(action: impl Display, cause: impl Display) -> Self {
        Self::with_code("io", ErrorKind::Internal, format_args!("cannot {action}: {cause}"))
    }

    pub(crate) fn output(cause: io::Error) -> Self {
        Self::Output { cause: cause.into() }
    }
}

impl From<openai4s_cluster::Error> for Error {
    fn from(error: openai4s_cluster::Error) -> Self {
        use run_supervisor::Error::{KeyConflict, NotReleased, UnknownRun};
        let run = match &error {
            openai4s_cluster::Error::Run(
                KeyConflict { run, .. } | NotReleased { run, .. } | UnknownRun { run, .. },
            ) => Some(run.clone()),
            _ => None,
        };
        let (code, kind) = (error.code().to_owned(), error.kind());
        Self::Cluster { code, kind, message: error.to_string(), run }
    }
}

impl From<run_supervisor::Error> for Error {
    fn from(error: run_supervisor::Error) -> Self {
        openai4s_cluster::Error::from(error).into()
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

/// An error as the protocol carries it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ErrorReport {
    error: String,
    kind: ErrorKind,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<RunId>,
}

impl From<Error> for ErrorReport {
    fn from(error: Error) -> Self {
        let (kind, message, run) = (error.kind(), error.to_string(), error.run().cloned());
        Self { error: error.code().to_owned(), kind, message, run }
    }
}

impl From<ErrorReport> for Error {
    fn from(ErrorReport { error, kind, message, run }: ErrorReport) -> Self {
        Self::Cluster { code: error, kind, message, run }
    }
}
