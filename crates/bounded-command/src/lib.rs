#![doc = include_str!("../README.md")]

mod cancel;
mod command;
mod error;
#[cfg(target_os = "linux")]
mod reaper;
mod watch;

pub use cancel::Cancel;
pub use command::{Captured, Command, Ending, Output, Stream};
pub use error::Error;
#[cfg(target_os = "linux")]
pub use reaper::Reaper;
