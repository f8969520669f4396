//! The crate's error type.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::limits::{MAX_ALLOCATION_LEN, MAX_LIFETIME};

/// The fix for an unusable secret or fence.
const ROTATE: &str = "rotate the secret, which invalidates every credential";

/// An error from an [`Authority`](crate::Authority): a credential was refused, or an operation
/// failed. No message contains a secret.
///
/// It is `Clone` because one failed sync fails every call that shared it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not a credential. Code `malformed`.
    #[error("the credential is malformed: {problem}; present the file exactly as it was issued")]
    #[non_exhaustive]
    Malformed {
        /// What is wrong with the bytes.
        problem: &'static str,
    },
    /// The credential was not signed with the current secret. Code `forged`.
    #[error("the credential was altered, or signed with another secret; issue a new one")]
    Forged,
    /// The credential has expired. Code `expired`.
    #[error("the credential has expired; issue a new one")]
    Expired,
    /// The allocation is already at a later attempt. Code `stale_epoch`.
    #[error(
        "attempt {given} is stale because the allocation is at attempt {current}; use that \
         attempt or a later one"
    )]
    #[non_exhaustive]
    StaleEpoch {
        /// The attempt that was requested or presented.
        given: u64,
        /// The allocation's current attempt.
        current: u64,
    },
    /// The allocation was revoked. Code `revoked`.
    #[error("the allocation was revoked; use a new allocation id")]
    Revoked,
    /// This credential, or another with the same claims, has already been consumed. Code
    /// `replayed`.
    #[error(
        "this rank has already been admitted in this attempt; issue a credential for a later \
         attempt"
    )]
    Replayed,
    /// The secret or the fence cannot be trusted. Call
    /// [`Authority::rotate`](crate::Authority::rotate) to recover. Code `fence_unusable`.
    #[error(
        "{} {problem}, so no worker can be admitted; to recover, {ROTATE}",
        path.display()
    )]
    #[non_exhaustive]
    Damaged {
        /// The file that cannot be trusted.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The storage failed, for example because the disk is full. Nothing is lost, and a later call
    /// may succeed. Code `fence_unusable`.
    #[error(
        "cannot use {}: {cause}; fix that and try again, or if the file cannot be repaired, \
         {ROTATE}",
        path.display()
    )]
    #[non_exhaustive]
    Storage {
        /// The file or folder.
        path: PathBuf,
        /// The underlying error.
        #[source]
        cause: Arc<io::Error>,
    },
    /// A sync failed. This authority fails every later call, so open a new one. Code
    /// `fence_unusable`.
    #[error(
        "cannot sync {}: {cause}; check the disk and open the fence again, or if it will not \
         open, {ROTATE}",
        path.display()
    )]
    #[non_exhaustive]
    SyncFailed {
        /// The file or folder.
        path: PathBuf,
        /// The underlying error.
        #[source]
        cause: Arc<io::Error>,
    },
    /// The caller's [`Storage`](crate::Storage) or [`Clock`](crate::Clock) panicked.
    /// Code `fence_unusable`.
    #[error("the fence's storage or clock panicked; open the fence again")]
    Panicked,
    /// Another process held the lock for the whole timeout. Code `fence_busy`.
    #[error(
        "another process has locked {}; resume or stop that process, and try again",
        path.display()
    )]
    #[non_exhaustive]
    Busy {
        /// The locked folder, or the Python service's secret file during an import.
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
    /// The clock has gone backwards, so the new credential would already count as expired. Code
    /// `clock_behind`.
    #[error(
        "the clock is {seconds} s behind a time that the fence has already recorded; correct the \
         clock, or if it was too far ahead before, {ROTATE}"
    )]
    #[non_exhaustive]
    ClockBehind {
        /// The minimum number of seconds by which the clock is behind.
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
        /// The underlying error.
        #[source]
        cause: Arc<io::Error>,
    },
    /// The system gave no random bytes. Code `no_randomness`.
    #[error("the system provided no random bytes: {cause}; allow this process to call getrandom")]
    #[non_exhaustive]
    Random {
        /// The underlying error.
        #[source]
        cause: Arc<io::Error>,
    },
    /// A file of the Python service cannot be trusted, read or replaced. Code `fence_unusable`.
    #[error(
        "cannot import {}: {problem}; check that this is the Python service's data folder and fix \
         the file, or skip the import and issue new credentials",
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
        /// The log of the fence that is in use.
        path: PathBuf,
    },
    /// Another fence has already imported this secret, and only that fence knows which credentials
    /// have been spent since. Code `already_imported`.
    #[error(
        "{} was already imported into another fence, or into this one before it was rotated or \
         deleted; use the fence that imported it, or issue new credentials",
        path.display()
    )]
    #[non_exhaustive]
    AlreadyImported {
        /// The Python service's state file.
        path: PathBuf,
    },
}

impl Error {
    /// Returns a stable code for programs to match on. Messages may change, but codes do not.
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
