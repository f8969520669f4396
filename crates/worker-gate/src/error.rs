use std::io;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::admission_state::MAX_SIZE;

/// An error from opening a gate or parsing a fingerprint.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The gang is too large. Code `invalid_gang_size`.
    #[error("a gate cannot admit {size} workers; ask for at most {MAX_SIZE}")]
    #[non_exhaustive]
    InvalidSize {
        /// The number of workers.
        size: u32,
    },
    /// No port of the range could be bound. Code `listen_failed`.
    #[error(
        "cannot listen on {address}, ports {}-{}: {cause}; \
         choose an address of this host and a range with a free port",
        ports.start(), ports.end()
    )]
    #[non_exhaustive]
    Listen {
        /// The address that was asked for.
        address: IpAddr,
        /// The ports that were tried.
        ports: RangeInclusive<u16>,
        /// The error for the last port that was tried.
        #[source]
        cause: io::Error,
    },
    /// The limit on open files is too low for one socket per worker. Code `too_few_files`.
    #[error(
        "{size} workers need more than the {limit} open files that are allowed; raise the hard \
         limit (RLIMIT_NOFILE, `ulimit -Hn`)"
    )]
    #[non_exhaustive]
    TooFewFiles {
        /// The number of workers.
        size: u32,
        /// The hard limit on open files.
        limit: u64,
    },
    /// The text is not a fingerprint. Code `invalid_fingerprint`.
    #[error("this is not a certificate fingerprint; give 64 hexadecimal digits")]
    InvalidFingerprint,
    /// The system could not provide a thread, a file descriptor or random bytes. Code `gate_io`.
    #[error("cannot set up the gate: {cause}; check this process's resource limits")]
    #[non_exhaustive]
    Io {
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn io(cause: io::Error) -> Self {
        Self::Io { cause }
    }

    /// Returns a stable code for programs to match on. Messages may change, but codes do not.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidSize { .. } => "invalid_gang_size",
            Self::Listen { .. } => "listen_failed",
            Self::TooFewFiles { .. } => "too_few_files",
            Self::InvalidFingerprint => "invalid_fingerprint",
            Self::Io { .. } => "gate_io",
        }
    }
}

/// An error from [`Dialer::dial`](crate::Dialer::dial): the worker was not admitted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DialError {
    /// The gate did not answer. It is safe to try again with the same [`Dialer`](crate::Dialer).
    /// Code `gate_unreachable`.
    #[error(
        "no answer from the gate: {cause}; check that this host can reach its address and port"
    )]
    #[non_exhaustive]
    Unreachable {
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
    /// The server presented a different certificate, so the credential was not sent. Code
    /// `wrong_gate`.
    #[error(
        "the server's certificate is not the gate's; either the gate has closed or the address is \
         wrong"
    )]
    WrongGate,
    /// The gate refused the credential. The reason is written only to the gate's log. Code
    /// `refused`.
    #[error("the gate refused the credential; the controller's log has the cause")]
    Refused,
    /// The dialer's [`Cancel`](crate::Cancel) token was cancelled. The credential may have been
    /// spent. Code `cancelled`.
    #[error("cancelled while connecting to the gate")]
    Cancelled,
}

impl DialError {
    pub(crate) fn unreachable(cause: io::Error) -> Self {
        Self::Unreachable { cause }
    }

    /// Returns a stable code for programs to match on. Messages may change, but codes do not.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unreachable { .. } => "gate_unreachable",
            Self::WrongGate => "wrong_gate",
            Self::Refused => "refused",
            Self::Cancelled => "cancelled",
        }
    }
}
