//! Host lists: the grammar of Slurm's `hostlist.c`, for one dimension.

// One name, and one pattern.
mod name;
mod pattern;

// From patterns to names, and back.
mod compress;
mod expand;

// The public list.
mod list;

pub use expand::Hosts;
pub use list::HostList;
pub use name::HostName;
