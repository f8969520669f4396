//! The list of a sweep's tasks, and the command that each of them runs.

pub(crate) mod grid;
pub(crate) mod indexes;
pub(crate) mod lines;

pub(crate) mod task_list;
pub(crate) mod template;
