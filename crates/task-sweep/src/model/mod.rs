//! The rules of a sweep. Nothing here does I/O, so the simulation runs this same code.
//!
//! A task's *position* is its place in the list, from 0. It differs from its index only where the
//! indexes have gaps.

pub(crate) mod positions;

pub(crate) mod record;

pub(crate) mod ledger;

pub(crate) mod dispatcher;
pub(crate) mod table;
