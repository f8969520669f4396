//! How the worker program starts itself again in another role.

pub(crate) const WORKER: &str = "__openai4s-worker";
/// The roles in which the worker program starts itself again.
pub(crate) const INNER: &str = "--inner";
pub(crate) const DESCRIBE: &str = "--describe";
pub(crate) const RELAY: &str = "--relay";
pub(crate) const ON_TERMINAL: &str = "--on-terminal";

/// The bytes that the guard writes to the inner process's stdin.
pub(crate) const GUARD_GOT_SIGTERM: u8 = 0;
pub(crate) const ALL_GOT_SIGTERM: u8 = 1;

/// A path by which a child can start this program, even if its file has been replaced.
pub(crate) fn own_program() -> std::path::PathBuf {
    let by_name = std::env::current_exe().ok().filter(|path| path.exists());
    by_name.unwrap_or_else(|| format!("/proc/{}/exe", std::process::id()).into())
}
