//! The operating system, and the files of the state folder and the work folder.

pub(crate) mod resource_limits;
pub(crate) mod system;

pub(crate) mod entry;
pub(crate) mod log_index;
pub(crate) mod program;
pub(crate) mod progress_file;
pub(crate) mod snapshot;
pub(crate) mod tail;
pub(crate) mod work_folder;

pub(crate) mod job_attempts;
pub(crate) mod journal;
pub(crate) mod rank_log;
