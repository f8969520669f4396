#![doc = include_str!("../README.md")]

mod cancel;
mod command;
mod error;
mod watch;

pub use cancel::Cancel;
pub use command::{Captured, Command, Ending, Output, Stream};
pub use error::Error;
