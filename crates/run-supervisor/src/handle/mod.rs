//! The async API. Its futures and streams only exchange values and wakers with the reconciler's
//! thread and a few pool threads, so they need no runtime and never block one.

pub(crate) mod oneshot;

pub(crate) mod pool;

mod cancellation;
mod feed;

pub(crate) mod watcher;

mod events;

mod output;

pub(crate) mod run_handle;
