//! The controller's end of a gang.

// Values.
mod event;
mod message;
mod tracker;

// The ranks' input and output.
mod input;
mod mux;
mod output;
mod writer;

// The state machine, which does no I/O.
mod nodes;
mod state;
mod vote;

// The thread that drives it.
mod driver;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;

// The public handle.
mod gang;

pub use self::event::Event;
pub use self::gang::{Gang, GangBuilder};
pub use self::output::{Output, OutputMark};
