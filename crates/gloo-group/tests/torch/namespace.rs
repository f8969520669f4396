//! Where PyTorch is, and where it may run. The command line's tests use this too.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// The Python that has PyTorch.
pub(crate) fn python() -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| env::home_dir().unwrap().join(".cache"));
    let python = env::var_os("OPENAI4S_TORCH_PYTHON")
        .map_or_else(|| cache.join("openai4s-cluster/torch/bin/python"), PathBuf::from);
    assert!(python.exists(), "no {python:?}; run .ci/install-torch, or set OPENAI4S_TORCH_PYTHON");
    python
}

/// Runs its arguments where there is only loopback, because PyTorch's store listens on every
/// interface. A namespace for processes ends whatever they leave behind.
pub(crate) fn loopback_only() -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]);
    command.args(["sh", "-c", r#"ip link set lo up && timeout 900 "$@""#, "sh"]);
    command
}
