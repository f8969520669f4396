//! The variables that a rank gets. No I/O.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::os_text::Env;

/// They describe the user rather than the allocation, so the caller knows better than the node.
const ORDINARY: [&str; 9] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "HOSTNAME"];
/// They describe a shell that the rank is no child of.
const LEFTOVERS: [&str; 4] = ["_", "SHLVL", "OLDPWD", "PWD"];

/// The plan's variables under the worker's own, which are the scheduler's.
pub(super) fn base(plan: &Env, own: Env, folder: &Path) -> Env {
    let mut env = plan.clone();
    for (name, value) in without_leftovers(own) {
        let ordinary = is_one_of(&name, &ORDINARY) || name.as_bytes().starts_with(b"LC_");
        if !(ordinary && plan.contains_key(&name)) {
            env.insert(name, value);
        }
    }
    env.insert("PWD".into(), folder.into());
    env
}

/// What the setup lines left, less what their shell added for itself.
pub(super) fn after_setup(left: Env) -> Env {
    let folder = left.get_key_value(OsStr::new("PWD")).map(|(k, v)| (k.clone(), v.clone()));
    without_leftovers(left).into_iter().chain(folder).collect()
}

fn without_leftovers(mut env: Env) -> Env {
    env.retain(|name, _| {
        !is_one_of(name, &LEFTOVERS) && !name.as_bytes().starts_with(b"OPENAI4S_WORKER_")
    });
    env
}

fn is_one_of(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|other| name == *other)
}

/// A node's place in its gang.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) epoch: u64,
    pub(super) node: u32,
    pub(super) nodes: u32,
    pub(super) procs: u32,
    pub(super) master: SocketAddr,
}

impl Place {
    /// What PyTorch's `env://` start-up reads, and the epoch.
    pub(super) fn variables(self, local_rank: u32) -> [(&'static str, String); 8] {
        [
            ("RANK", (self.node * self.procs + local_rank).to_string()),
            ("WORLD_SIZE", (self.nodes * self.procs).to_string()),
            ("LOCAL_RANK", local_rank.to_string()),
            ("LOCAL_WORLD_SIZE", self.procs.to_string()),
            ("NODE_RANK", self.node.to_string()),
            ("MASTER_ADDR", self.master.ip().to_string()),
            ("MASTER_PORT", self.master.port().to_string()),
            ("OPENAI4S_EPOCH", self.epoch.to_string()),
        ]
    }
}
