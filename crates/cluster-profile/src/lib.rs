#![doc = include_str!("../README.md")]

// Errors, and the rules for single values.
mod choice;
mod error;
mod suggest;
mod text;

mod address;

// Reading TOML tables, within a memory limit.
mod limits;
mod schema;
mod table;

// Profiles.
mod extends;
mod profile;
mod public;

// The whole file.
mod config;

pub use address::Listen;
pub use choice::{Backend, CpuFlag, GpuFlag, MemoryFlag};
pub use config::Config;
pub use error::{ConfigError, Location, RequestError};
pub use profile::Profile;
pub use public::{PublicProfile, PublicView};
