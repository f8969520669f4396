#![doc = include_str!("../README.md")]

mod cancel;
mod command;
mod error;
mod output;
#[cfg(target_os = "linux")]
mod reaper;
mod watch;

pub use cancel::Cancel;
pub use command::Command;
pub use error::Error;
pub use output::{Captured, Ending, Output, Stream};
#[cfg(target_os = "linux")]
pub use reaper::Reaper;
