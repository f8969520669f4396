//! A fake scheduler for the tests of programs that start runs. It needs the feature `testing`.

mod backend;
mod system;

mod scheduler;

pub use scheduler::FakeScheduler;
