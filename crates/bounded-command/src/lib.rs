#![doc = include_str!("../README.md")]

// Plain types.
mod cancel;
mod error;
mod output;

// Supervision of running processes.
#[cfg(target_os = "linux")]
mod reaper;
mod watch;

// The builder that users start from.
mod command;

pub use cancel::Cancel;
pub use command::Command;
pub use error::Error;
pub use output::{Captured, Ending, Output, Stream};
#[cfg(target_os = "linux")]
pub use reaper::Reaper;
