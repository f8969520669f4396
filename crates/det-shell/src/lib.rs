#![doc = include_str!("../README.md")]

mod bounds;
mod config;
mod det;
mod error;
mod event;
mod inputs;
mod launcher;
mod node;
mod private;
mod release;
mod shell_id;
mod status;
mod tools;
mod watchdog;

pub use bounded_command::Cancel;
pub use config::{Config, ConfigError, Location};
pub use det::list::{Snapshot, State};
pub use error::{Error, Place};
pub use event::Event;
pub use inputs::Checked;
pub use launcher::{Launcher, Report};
pub use release::Release;
pub use shell_id::ShellId;
pub use watchdog::Watchdog;

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
