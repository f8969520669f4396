//! What a run is, and the rules that move it on. Nothing here does I/O.

pub(crate) mod paths;
mod placement;
pub(crate) mod time;

pub(crate) mod progress_report;
pub(crate) mod result;
pub(crate) mod spec;
pub(crate) mod sweep;

pub(crate) mod continuation;

pub(crate) mod manifest;
pub(crate) mod record;
pub(crate) mod time_limit;

pub(crate) mod run_end;
pub(crate) mod submission;
pub(crate) mod sweep_end;

pub(crate) mod decide;

pub(crate) mod queued;
