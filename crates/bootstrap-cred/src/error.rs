//! Refusals and failures.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::limits::{MAX_ALLOCATION_LEN, MAX_LIFETIME};

/// A remedy in words that serve callers of `Authority::rotate` and users of the program alike.
const ROTATE: &str = "rotate the secret (`cred rotate`), which voids every credential";

/// Why a credential was refused, or an operation failed. No message holds a secret.
///
/// It is `Clone` because one failed sync fails every call that shared it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not a credential. Code `malformed`.
    #[error("the credential is malformed: {problem}; present the file exactly as it was issued")]
    #[non_exhaustive]
    Malformed {
        /// What is wrong with them.
        problem: &'static str,
    },
    /// The signature is not that of the present secret. Code `forged`.
    #[error("the credential was altered, or signed with another secret; issue a new one")]
    Forged,
    /// The credential's lifetime is over. Code `expired`.
    #[error("the credential has expired; issue a new one")]
    Expired,
    /// The allocation has moved on to a later epoch. Code `stale_epoch`.
    #[error(
        "epoch {given} is stale: the allocation is at epoch {current}; use that or a later one"
    )]
    #[non_exhaustive]
    StaleEpoch {
        /// The epoch that was asked for or presented.
        given: u64,
        /// The epoch in force.
        current: u64,
    },
    /// The allocation was revoked. Code `revoked`.
    #[error("the allocation was revoked; use a new allocation id")]
    Revoked,
    /// This credential, or another for the same allocation, epoch and rank, has been spent.
    /// Code `replayed`.
    #[error("this rank has already been admitted at this epoch; issue for a later epoch")]
    Replayed,
    /// The secret or the fence cannot be trusted. [`Authority::rotate`](crate::Authority::rotate)
    /// recovers. Code `fence_unusable`.
    #[error(
        "{} {problem}, so nobody is admitted; {ROTATE} and starts afresh",
        path.display()
    )]
    #[non_exhaustive]
    Damaged {
        /// The file in doubt.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The storage failed, as a full disk does. Nothing is lost, and a later call may succeed.
    /// Code `fence_unusable`.
    #[error(
        "cannot use {}: {cause}; mend that and try again, or if the file is beyond repair, \
         {ROTATE}",
        path.display()
    )]
    #[non_exhaustive]
    Storage {
        /// The file or folder.
        path: PathBuf,
        /// What the storage said.
        cause: Arc<io::Error>,
    },
    /// A sync failed. This authority refuses everything from then on; open another.
    /// Code `fence_unusable`.
    #[error(
        "cannot sync {}: {cause}; check the disk and open the fence again, or if it will not \
         open, {ROTATE}",
        path.display()
    )]
    #[non_exhaustive]
    SyncFailed {
        /// The file or folder.
        path: PathBuf,
        /// What the storage said.
        cause: Arc<io::Error>,
    },
    /// The caller's [`Storage`](crate::Storage) or [`Clock`](crate::Clock) panicked.
    /// Code `fence_unusable`.
    #[error("the fence's storage or clock panicked; open the fence again")]
    Panicked,
    /// Another process held the lock for the whole timeout. Code `fence_busy`.
    #[error("another process keeps {} locked; resume or end it, and try again", path.display())]
    #[non_exhaustive]
    Busy {
        /// The folder, or in an import the Python service's secret.
        path: PathBuf,
    },
    /// Another host that shares the folder held the lock for the whole timeout. Code `fence_busy`.
    #[error(
        "a process on the host {host} has locked the fence; resume it if it is suspended. If it \
         was killed, the next use of the fence on {host} releases the lock. If {host} is down, \
         remove the directory {}",
        path.display()
    )]
    #[non_exhaustive]
    LockedByHost {
        /// The name of that host.
        host: String,
        /// The directory that is the lock.
        path: PathBuf,
    },
    /// The credential would expire before a time that the fence has already seen pass.
    /// Code `clock_behind`.
    #[error(
        "the clock is {seconds} s behind a time that the fence has seen pass; set it right, or \
         if it was ahead before, {ROTATE}"
    )]
    #[non_exhaustive]
    ClockBehind {
        /// By how much, at least.
        seconds: u64,
    },
    /// The allocation id is empty or too long. Code `invalid_allocation`.
    #[error("the allocation id is empty or too long; give 1 to {} bytes", MAX_ALLOCATION_LEN)]
    InvalidAllocation,
    /// The lifetime is zero, or above [`MAX_LIFETIME`]. Code `invalid_lifetime`.
    #[error(
        "the lifetime is out of range; give more than 0 and at most {} seconds (30 days)",
        MAX_LIFETIME.as_secs()
    )]
    InvalidLifetime,
    /// The secret is too short or too long. Code `invalid_secret`.
    #[error("the secret is too short or too long; give 32 to 1024 random bytes")]
    InvalidSecret,
    /// A credential file could not be read or written. Code `credential_file`.
    #[error("cannot use {} for a credential: {cause}; check the path", path.display())]
    #[non_exhaustive]
    File {
        /// The file or its folder.
        path: PathBuf,
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// The system gave no random bytes. Code `no_randomness`.
    #[error("the system gave no random bytes: {cause}; allow this process to call getrandom")]
    #[non_exhaustive]
    Random {
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// A file of the Python service cannot be trusted, read or replaced. Code `fence_unusable`.
    #[error(
        "cannot import {}: {problem}; name the Python service's data folder, or mend that, or \
         skip the import and issue new credentials",
        path.display()
    )]
    #[non_exhaustive]
    ImportUnusable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The import would replace a fence that is in use under another secret. Code `fence_in_use`.
    #[error(
        "{} is in use under another secret; import into another folder, or first {ROTATE}",
        path.display()
    )]
    #[non_exhaustive]
    FenceInUse {
        /// Our fence.
        path: PathBuf,
    },
    /// Another fence took this secret over, and only that one knows what has been spent since.
    /// Code `already_imported`.
    #[error(
        "{} was already imported into another fence, or into this one before it was rotated or \
         deleted; use the fence that took it, or issue new credentials",
        path.display()
    )]
    #[non_exhaustive]
    AlreadyImported {
        /// The Python service's state file.
        path: PathBuf,
    },
}

impl Error {
    /// An identifier for programs to match on. Messages may change; codes never do.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Malformed { .. } => "malformed",
            Self::Forged => "forged",
            Self::Expired => "expired",
            Self::StaleEpoch { .. } => "stale_epoch",
            Self::Revoked => "revoked",
            Self::Replayed => "replayed",
            Self::Damaged { .. }
            | Self::Storage { .. }
            | Self::SyncFailed { .. }
            | Self::Panicked
            | Self::ImportUnusable { .. } => "fence_unusable",
            Self::Busy { .. } | Self::LockedByHost { .. } => "fence_busy",
            Self::ClockBehind { .. } => "clock_behind",
            Self::InvalidAllocation => "invalid_allocation",
            Self::InvalidLifetime => "invalid_lifetime",
            Self::InvalidSecret => "invalid_secret",
            Self::File { .. } => "credential_file",
            Self::Random { .. } => "no_randomness",
            Self::FenceInUse { .. } => "fence_in_use",
            Self::AlreadyImported { .. } => "already_imported",
        }
    }
}
