//! What a run is, and the rules that move it on.

pub(crate) mod decide;
pub(crate) mod order;
pub(crate) mod record;
pub(crate) mod verdict;
