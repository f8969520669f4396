//! The files of a server, and those that it leaves for its workers.

mod json_file;

pub(crate) mod position;

pub(crate) mod shared_folder;
pub(crate) mod state_folder;

#[cfg(fuzzing)]
pub(crate) use json_file::{decode, encode};
