#![doc = include_str!("../README.md")]

mod authority;
mod claims;
mod clock;
mod credential;
mod error;
mod fence;
mod file;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod import;
mod lock;
mod python_json;
mod secret;
mod storage;

use std::time::Duration;

pub use authority::{Authority, AuthorityBuilder};
pub use claims::{AllocationId, Claims};
pub use clock::Clock;
pub use credential::Credential;
pub use error::Error;
pub use import::Imported;
pub use secret::Secret;
pub use storage::{FolderStorage, MemoryStorage, Storage};

/// The longest lifetime that [`Authority::issue`] grants: 30 days.
pub const MAX_LIFETIME: Duration = Duration::from_hours(30 * 24);
