//! How the worker program starts itself again in another role.

pub(super) const WORKER: &str = "__openai4s-worker";
/// The roles in which the worker program starts itself again.
pub(super) const INNER: &str = "--inner";
pub(super) const DESCRIBE: &str = "--describe";

/// The bytes that the guard writes to the inner process's stdin.
pub(super) const GUARD_GOT_SIGTERM: u8 = 0;
pub(super) const ALL_GOT_SIGTERM: u8 = 1;

/// A path by which a child can start this program, even if its file has been replaced.
pub(super) fn own_program() -> std::path::PathBuf {
    let by_name = std::env::current_exe().ok().filter(|path| path.exists());
    by_name.unwrap_or_else(|| format!("/proc/{}/exe", std::process::id()).into())
}
