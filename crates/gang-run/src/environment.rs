//! The variables that a rank gets. No I/O.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::error::Error;
use crate::os_text::Env;

/// What PyTorch's `env://` start-up reads, and the epoch.
const RESERVED: [&str; 8] = [
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "NODE_RANK",
    "MASTER_ADDR",
    "MASTER_PORT",
    "OPENAI4S_EPOCH",
];
/// All that a rank gets of the caller's variables without being asked. The locale's are named one
/// by one, because ssh forwards `LC_*` and people hide other things there.
#[rustfmt::skip]
const INHERITED: [&str; 23] = [
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TZ", "VIRTUAL_ENV", "CONDA_PREFIX",
    "LANG", "LANGUAGE", "LC_ALL", "LC_ADDRESS", "LC_COLLATE", "LC_CTYPE", "LC_IDENTIFICATION",
    "LC_MEASUREMENT", "LC_MESSAGES", "LC_MONETARY", "LC_NAME", "LC_NUMERIC", "LC_PAPER",
    "LC_TELEPHONE", "LC_TIME",
];
/// They describe the user rather than the allocation, so the caller knows better than the node.
const ORDINARY: [&str; 9] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "HOSTNAME"];
/// They describe a shell that the rank is no child of.
const LEFTOVERS: [&str; 4] = ["_", "SHLVL", "OLDPWD", "PWD"];

pub(crate) fn is_inherited(name: &OsStr) -> bool {
    is_one_of(name, &INHERITED)
}

/// Returns `true` for a variable that describes a rank's place in some job. A caller's value is
/// about another job, and must not reach our ranks by default.
pub(crate) fn is_set_by_gang(name: &OsStr) -> bool {
    let torchrun = ["GROUP_RANK", "GROUP_WORLD_SIZE", "ROLE_NAME", "ROLE_RANK", "ROLE_WORLD_SIZE"];
    is_one_of(name, &RESERVED)
        || is_one_of(name, &torchrun)
        || name.as_bytes().starts_with(b"TORCHELASTIC_")
}

pub(crate) fn check_not_reserved(env: &Env) -> Result<(), Error> {
    let taken = RESERVED.into_iter().find(|name| env.contains_key(OsStr::new(name)));
    taken.map_or(Ok(()), |name| Err(Error::ReservedName { name }))
}

/// The plan's variables under the worker's own, which are the scheduler's.
pub(crate) fn base(plan: &Env, own: Env, folder: &Path) -> Env {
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
pub(crate) fn after_setup(left: Env) -> Env {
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
pub(crate) struct RankLayout {
    pub(crate) epoch: u64,
    pub(crate) node: u32,
    pub(crate) nodes: u32,
    pub(crate) procs: u32,
    pub(crate) master: SocketAddr,
}

impl RankLayout {
    pub(crate) fn variables(self, local_rank: u32) -> impl Iterator<Item = (&'static str, String)> {
        let values: [String; RESERVED.len()] = [
            (self.node * self.procs + local_rank).to_string(),
            (self.nodes * self.procs).to_string(),
            local_rank.to_string(),
            self.procs.to_string(),
            self.node.to_string(),
            self.master.ip().to_string(),
            self.master.port().to_string(),
            self.epoch.to_string(),
        ];
        RESERVED.into_iter().zip(values)
    }
}
