use std::io;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::admission_state::MAX_SIZE;

/// Why a gate could not be opened, or a fingerprint read.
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
        /// What the system said of the last one.
        cause: io::Error,
    },
    /// The process may not open a socket for each worker. Code `too_few_files`.
    #[error("{size} workers need more than the {limit} open files allowed; raise `ulimit -Hn`")]
    #[non_exhaustive]
    TooFewFiles {
        /// The number of workers.
        size: u32,
        /// The hard limit on open files.
        limit: u64,
    },
    /// The text is not a fingerprint. Code `invalid_fingerprint`.
    #[error("not a certificate's fingerprint; give 64 hexadecimal digits")]
    InvalidFingerprint,
    /// The system refused a thread, a file or randomness. Code `gate_io`.
    #[error("cannot set up the gate: {cause}; check this process's limits")]
    #[non_exhaustive]
    Io {
        /// What the system said.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn io(cause: io::Error) -> Self {
        Self::Io { cause }
    }

    /// An identifier for programs to match on. Messages may change; codes never do.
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

/// Why a worker was not admitted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DialError {
    /// No verdict arrived. It is safe to dial again with the same [`Dialer`](crate::Dialer).
    /// Code `gate_unreachable`.
    #[error(
        "no answer from the gate: {cause}; check that this host can reach its address and port"
    )]
    #[non_exhaustive]
    Unreachable {
        /// What went wrong.
        cause: io::Error,
    },
    /// Another certificate answered. The credential was not sent. Code `wrong_gate`.
    #[error("the server is not the pinned gate; the gate has closed, or the address is wrong")]
    WrongGate,
    /// The gate said no. It tells only its own log why. Code `refused`.
    #[error("the gate refused the credential; the controller's log has the cause")]
    Refused,
    /// The dialer's [`Cancel`](crate::Cancel) was raised. The credential may have been spent.
    /// Code `cancelled`.
    #[error("cancelled while dialling the gate")]
    Cancelled,
}

impl DialError {
    pub(crate) fn unreachable(cause: io::Error) -> Self {
        Self::Unreachable { cause }
    }

    /// An identifier for programs to match on. Messages may change; codes never do.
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
