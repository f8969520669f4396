//! The workspace's libraries under one name.

pub use bootstrap_cred;
pub use bounded_command;
#[cfg(feature = "determined")]
pub use det_shell;
pub use gloo_frame;
#[cfg(feature = "gloo")]
pub use gloo_group;
pub use slurm_parse;
