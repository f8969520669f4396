#![doc = include_str!("../README.md")]

mod address;
mod choice;
mod config;
mod error;
mod profile;
mod public;
mod suggest;
mod table;
mod text;

pub use address::Listen;
pub use choice::{Backend, GpuFlag, MemoryFlag};
pub use config::Config;
pub use error::{ConfigError, Location, RequestError};
pub use profile::Profile;
pub use public::{PublicProfile, PublicView};
