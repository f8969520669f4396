#![doc = include_str!("../README.md")]

// Errors, settings and the encoding of words.
mod error;
mod settings;
mod wire;

// Sockets with deadlines, and the format of a published address.
mod net;
mod peer_address;

// PyTorch's key-value store.
mod store;

// Joining, step 1: the ranks exchange addresses through the store.
mod rendezvous;

// Joining, step 2: every rank connects to every other.
mod mesh;

// The all-gather.
mod ring;

// A joined rank.
mod group;

// The builder that users start from.
mod builder;

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;

pub use bounded_command::Cancel;
pub use builder::GroupBuilder;
pub use error::Error;
pub use gloo_frame;
pub use group::Group;
