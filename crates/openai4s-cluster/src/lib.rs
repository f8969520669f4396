//! The workspace's libraries under one name.

pub use bootstrap_cred;
pub use bounded_command;
pub use slurm_parse;
