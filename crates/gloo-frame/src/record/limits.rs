//! The limits on a record, which are those of the Python module.

pub(super) const MAX_DEPTH: usize = 16;
pub(super) const MAX_VALUES: usize = 4096;
