//! Brings runs up to date.

pub(crate) mod advance;
pub(crate) mod cancel;
pub(crate) mod engine;
pub(crate) mod observe;
pub(crate) mod reconcile;
pub(crate) mod register;
pub(crate) mod schedule;
