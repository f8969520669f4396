#![doc = include_str!("../README.md")]

// Constants and helpers.
mod clock;
mod file_names;
mod limits;
mod lock;
mod private_file;
mod python_json;

// Errors.
mod error;

// The parts of a credential.
mod claims;
mod secret;

// Credentials, as bytes and as files.
mod credential;
mod credential_file;

// Where the secret and the fence are stored.
mod storage;

// The record of spent credentials.
mod fence;

// The type that users start from.
mod authority;

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;

pub use authority::{Authority, AuthorityBuilder};
pub use claims::{AllocationId, Claims};
pub use clock::Clock;
pub use credential::Credential;
pub use error::Error;
pub use fence::import::Imported;
pub use limits::MAX_LIFETIME;
pub use secret::Secret;
pub use storage::folder::FolderStorage;
pub use storage::interface::Storage;
pub use storage::memory::MemoryStorage;
