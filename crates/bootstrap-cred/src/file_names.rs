//! The names of the secret and the log, and of their replacements while those are being written.

pub(crate) const SECRET: &str = "worker-bootstrap-secret";
pub(crate) const NEXT_SECRET: &str = "worker-bootstrap-secret.new";
pub(crate) const LOG: &str = "fence.log";
pub(crate) const NEXT_LOG: &str = "fence.log.new";

pub(crate) fn is_secret(name: &str) -> bool {
    name == SECRET || name == NEXT_SECRET
}
