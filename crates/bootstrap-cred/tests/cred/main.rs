//! The promises of bootstrap-cred, through its public API.
#![cfg(test)]

mod bytes;
mod crash;
mod damage;
mod files;
mod format;
mod import;
mod memory;
mod model;
mod once;
mod processes;
mod python;
mod shared;
mod sim;
mod support;
