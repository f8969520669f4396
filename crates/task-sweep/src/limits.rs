//! The limits on what a sweep may ask for.

pub(crate) const MAX_TASKS: u64 = 10_000_000;
/// Linux's limit on one argument, less the NUL that ends it.
pub(crate) const MAX_VALUE_BYTES: usize = (128 << 10) - 1;
pub(crate) const MAX_LIST_BYTES: u64 = 1 << 30;
pub(crate) const MAX_GRID_BYTES: usize = 4 << 20;
pub(crate) const MAX_JOBS: u32 = 1000;
pub(crate) const MAX_SLOTS: u32 = 1024;
