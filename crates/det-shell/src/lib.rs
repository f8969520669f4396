#![doc = include_str!("../README.md")]

// Errors and the configuration file.
mod config;
mod error;

// Small building blocks.
mod deadline;
mod input_file;
mod shell_id;

// Private files, and calls to the `det` program.
mod det;
mod private_files;

// Events, and the search for tools.
mod event;
mod tools;

// Running on the node, releasing the shell and recording the status.
mod node;
mod release;
mod status;

// The steps around a launch.
mod inputs;
mod report;
mod watchdog;

// The launcher that users start from.
mod launcher;

#[cfg(test)]
mod config_tests;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;

pub use bounded_command::Cancel;
pub use config::{Config, ConfigError, Location};
pub use det::list::{Snapshot, State};
pub use error::{Error, Place};
pub use event::Event;
pub use inputs::Checked;
pub use launcher::Launcher;
pub use release::Release;
pub use report::Report;
pub use shell_id::ShellId;
pub use watchdog::Watchdog;
