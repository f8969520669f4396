//! The replay fence: the record of epochs, revocations and spent ranks.
//!
//! Every transaction takes the storage's lock, reads what others have added, decides, and syncs.
//! Once it returns `Ok`, its decisions survive a power cut. A crash may spend a credential that
//! admitted nobody. An older copy of the log cannot be detected.

// What the fence remembers. No I/O.
mod state;

// The admission rules and the stored format. No I/O.
mod format;
mod rules;

// Access to stored files.
pub(crate) mod import;
mod locked_storage;
mod log;

// The secret and the log as a pair.
mod files;

// One transaction.
pub(crate) mod transaction;

// Many callers in one transaction.
pub(crate) mod group_commit;
