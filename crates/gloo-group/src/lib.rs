#![doc = include_str!("../README.md")]

mod builder;
mod card;
mod error;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod group;
mod mesh;
mod net;
mod rendezvous;
mod ring;
mod store;
mod wire;

pub use bounded_command::Cancel;
pub use builder::GroupBuilder;
pub use error::Error;
pub use gloo_frame;
pub use group::Group;
