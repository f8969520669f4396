use std::path::{Path, PathBuf};
use std::{fmt, io};

/// The machine on which a check failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "Host")]
pub enum Place {
    /// The host that runs the launcher.
    Launcher,
    /// The node that runs the shell.
    Node,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Launcher => "on this host",
            Self::Node => "on the node",
        })
    }
}

/// An error that kept the payload from starting or from finishing. No message quotes det's output,
/// which can contain private keys.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not a UUID. Code `invalid_shell_id`.
    #[error("a shell's id must be a complete UUID; copy it from `det shell list`")]
    InvalidShellId,
    /// An input is missing or cannot be read. Code `input_unreadable`.
    #[error(
        "cannot use {path:?} {place}: {cause}; inputs need the same path on this host and the node"
    )]
    #[non_exhaustive]
    InputUnreadable {
        /// The input.
        path: PathBuf,
        /// The machine on which it could not be read.
        place: Place,
        /// The underlying error.
        cause: String,
    },
    /// An input's digest differs from the one in the configuration. Code `digest_mismatch`.
    #[error(
        "{path:?} has SHA-256 {actual} {place}, which is not the pinned digest; restore the file, \
         or update its digest in the configuration"
    )]
    #[non_exhaustive]
    DigestMismatch {
        /// The input.
        path: PathBuf,
        /// Where it was hashed.
        place: Place,
        /// Its digest, in hex.
        actual: String,
    },
    /// The archive is damaged or too large, or holds something unsafe. Code `archive_refused`.
    #[error("the archive cannot be used: {cause}")]
    #[non_exhaustive]
    ArchiveRefused {
        /// What is wrong with it.
        cause: String,
    },
    /// The verify command failed. Code `verify_failed`.
    #[error("the verify command failed {place}: {cause}")]
    #[non_exhaustive]
    VerifyFailed {
        /// Where it ran.
        place: Place,
        /// How it ended.
        cause: String,
    },
    /// The preflight failed or ran out of time. Code `preflight_failed`.
    #[error("the preflight failed: {cause}; see the log")]
    #[non_exhaustive]
    PreflightFailed {
        /// How it ended.
        cause: String,
    },
    /// The node could not stage or start the payload. Code `node_failed`.
    #[error(
        "the node could not start the payload: {cause}; \
         check `payload.command` and `node.staging_dir`"
    )]
    #[non_exhaustive]
    NodeFailed {
        /// The node's error message.
        cause: String,
    },
    /// det, ssh or det's Python cannot be found or run. Code `tool_unusable`.
    #[error("cannot use {tool}: {cause}; install it, or set `tools.{tool}` to its path")]
    #[non_exhaustive]
    ToolUnusable {
        /// `det`, `ssh` or `python`.
        tool: &'static str,
        /// The underlying error.
        cause: String,
    },
    /// The state folder or the output folder cannot be used. Code `folder_unusable`.
    #[error("cannot use {path:?}: {cause}; fix that, or choose another folder")]
    #[non_exhaustive]
    FolderUnusable {
        /// The folder, or a file in it.
        path: PathBuf,
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
    /// det is set to trust any certificate, and the configuration does not allow that.
    /// Code `tls_not_verified`.
    #[error(
        "det is configured not to verify the master's certificate; set `master.cert_file`, or set \
         `master.noverify = true` to accept the risk"
    )]
    TlsNotVerified,
    /// Another launcher, or its watchdog, holds the shell's lock. Code `shell_locked`.
    #[error("another launcher is using this shell; wait for it to end, or use another shell")]
    Locked,
    /// The watchdog did not start. Code `watchdog_failed`.
    #[error("the watchdog did not start: {cause}; its command must call `Watchdog::serve`")]
    #[non_exhaustive]
    Watchdog {
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
    /// det kept failing for the whole of `outage_timeout_s`. Code `det_failed`.
    #[error("det kept failing until `limits.outage_timeout_s` had passed: {cause}")]
    #[non_exhaustive]
    DetFailed {
        /// The last failure.
        cause: String,
    },
    /// The shell is not one of the user's. Code `shell_not_found`.
    #[error("you have no shell with this id; see `det shell list`")]
    ShellNotFound,
    /// The shell is in another workspace. Code `wrong_workspace`.
    #[error(
        "the shell is in workspace {actual}; use another shell, or change `shell.workspace_id`"
    )]
    #[non_exhaustive]
    WrongWorkspace {
        /// The shell's workspace.
        actual: u64,
    },
    /// The shell is in another resource pool. Code `wrong_pool`.
    #[error("the shell is in pool {actual:?}; use another shell, or change `shell.pool`")]
    #[non_exhaustive]
    WrongPool {
        /// The shell's pool.
        actual: String,
    },
    /// The shell ended before the payload started. Code `shell_ended`.
    #[error("the shell ended before the payload started; start a new shell")]
    ShellEnded,
    /// det's ssh command is not of the known form, or names another master or interpreter.
    /// Code `ssh_command_refused`.
    #[error("det's ssh command cannot be trusted: {cause}")]
    #[non_exhaustive]
    SshCommandRefused {
        /// What is wrong with it.
        cause: String,
    },
    /// The host's key is not the shell's public key, or det gave no such key.
    /// Code `host_key_mismatch`.
    #[error(
        "the node's ssh host key could not be verified against the shell's key; tell the \
         cluster's administrator"
    )]
    HostKeyMismatch,
    /// ssh did not reach the node, or Python did not start there. The payload did not run.
    /// Code `connect_failed`.
    #[error("cannot start Python in the shell: {cause}; see the log, and check `node.python`")]
    #[non_exhaustive]
    ConnectFailed {
        /// The error from ssh, or how Python ended.
        cause: String,
    },
    /// The connection ended before the node gave a result. Code `connection_lost`.
    #[error(
        "the connection to the shell was lost before the payload's result arrived; see the log"
    )]
    ConnectionLost,
    /// The budget ran out. Code `budget_spent`.
    #[error("the time budget ran out; raise `limits.budget_s` if the payload needs longer")]
    BudgetSpent,
    /// The [`Cancel`](crate::Cancel) token was cancelled. Code `interrupted`.
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// Returns a stable code for programs to match on. Messages may change, but codes do not.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidShellId => "invalid_shell_id",
            Self::InputUnreadable { .. } => "input_unreadable",
            Self::DigestMismatch { .. } => "digest_mismatch",
            Self::ArchiveRefused { .. } => "archive_refused",
            Self::VerifyFailed { .. } => "verify_failed",
            Self::PreflightFailed { .. } => "preflight_failed",
            Self::NodeFailed { .. } => "node_failed",
            Self::ToolUnusable { .. } => "tool_unusable",
            Self::FolderUnusable { .. } => "folder_unusable",
            Self::TlsNotVerified => "tls_not_verified",
            Self::Locked => "shell_locked",
            Self::Watchdog { .. } => "watchdog_failed",
            Self::DetFailed { .. } => "det_failed",
            Self::ShellNotFound => "shell_not_found",
            Self::WrongWorkspace { .. } => "wrong_workspace",
            Self::WrongPool { .. } => "wrong_pool",
            Self::ShellEnded => "shell_ended",
            Self::SshCommandRefused { .. } => "ssh_command_refused",
            Self::HostKeyMismatch => "host_key_mismatch",
            Self::ConnectFailed { .. } => "connect_failed",
            Self::ConnectionLost => "connection_lost",
            Self::BudgetSpent => "budget_spent",
            Self::Interrupted => "interrupted",
        }
    }

    pub(crate) fn ssh_command(cause: &str) -> Self {
        Self::SshCommandRefused { cause: cause.to_owned() }
    }

    pub(crate) fn folder(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::FolderUnusable { path: path.to_owned(), cause }
    }
}
