//! The operating system, and the files of the state folder and the work folder.

pub(crate) mod resource_limits;
pub(crate) mod system;

pub(crate) mod entry;
pub(crate) mod program;
pub(crate) mod work_folder;

pub(crate) mod journal;
