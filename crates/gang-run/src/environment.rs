//! Which of the caller's, the plan's and the worker's variables reach a rank. No I/O.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::error::Error;
use crate::os_text::Env;
use crate::rank_variables::{HEARTBEAT, JAX_COORDINATOR, RESERVED, SLURM_TASK, TORCHRUN};

/// The caller's variables that a rank gets without being asked. The locale's are named one by one,
/// because ssh forwards `LC_*` and people pass other things that way.
#[rustfmt::skip]
const INHERITED: [&str; 25] = [
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TZ", "VIRTUAL_ENV", "CONDA_PREFIX",
    "OMP_NUM_THREADS", "PYTHONUNBUFFERED",
    "LANG", "LANGUAGE", "LC_ALL", "LC_ADDRESS", "LC_COLLATE", "LC_CTYPE", "LC_IDENTIFICATION",
    "LC_MEASUREMENT", "LC_MESSAGES", "LC_MONETARY", "LC_NAME", "LC_NUMERIC", "LC_PAPER",
    "LC_TELEPHONE", "LC_TIME",
];
/// These describe the user rather than the allocation, so the plan's value beats the worker's.
const USER_SETTINGS: [&str; 9] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "HOSTNAME"];
/// For these, the plan's value beats the worker's and also a login profile's.
pub(crate) const USER_CHOICES: [&str; 4] =
    ["VIRTUAL_ENV", "CONDA_PREFIX", "OMP_NUM_THREADS", "PYTHONUNBUFFERED"];
/// These describe a shell that is not the rank's parent.
const SHELL_STATE: [&str; 3] = ["_", "SHLVL", "OLDPWD"];
/// These connect one process to one MPI job.
#[rustfmt::skip]
const PMI_IDENTITY: [&str; 8] = [
    "PMI_FD", "PMI_PORT", "PMI_ID", "PMI_JOBID", "PMI_RANK", "PMI_SIZE", "PMIX_NAMESPACE", "PMIX_RANK",
];
const SYSTEM_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

pub(crate) fn is_inherited(name: &OsStr) -> bool {
    is_one_of(name, &INHERITED)
}

/// Returns `true` for a variable that describes a process's place in a job. A caller's value is
/// about another job, and must not reach our ranks by default.
pub(crate) fn is_set_by_gang(name: &OsStr) -> bool {
    [&RESERVED[..], &TORCHRUN, &SLURM_TASK, &PMI_IDENTITY, &[JAX_COORDINATOR, HEARTBEAT]]
        .iter()
        .any(|names| is_one_of(name, names))
}

/// Returns `true` for a variable that a PMI server gives to one task. `PMIX_MCA_*` are settings.
pub(crate) fn is_pmi(name: &OsStr) -> bool {
    let name = name.as_bytes();
    name.starts_with(b"PMI_") || name.starts_with(b"PMIX_") && !name.starts_with(b"PMIX_MCA_")
}

pub(crate) fn check_not_reserved(env: &Env) -> Result<(), Error> {
    let taken = RESERVED.into_iter().find(|name| env.contains_key(OsStr::new(name)));
    taken.map_or(Ok(()), |name| Err(Error::ReservedName { name }))
}

/// Merges the plan's variables with the worker's own, which come from the scheduler.
pub(crate) fn before_setup(plan: &Env, worker: Env, folder: &Path) -> Env {
    let mut env = plan.clone();
    for (name, value) in worker {
        let only_for_worker = is_one_of(&name, &SHELL_STATE)
            || is_one_of(&name, &TORCHRUN)
            || name == JAX_COORDINATOR
            || is_pmi(&name)
            || name.as_bytes().starts_with(b"OPENAI4S_WORKER_");
        let plan_wins = is_one_of(&name, &USER_SETTINGS)
            || is_one_of(&name, &USER_CHOICES)
            || name.as_bytes().starts_with(b"LC_");
        if !(only_for_worker || plan_wins && plan.contains_key(&name)) {
            env.insert(name, value);
        }
    }
    env.insert("PWD".into(), folder.into());
    env
}

/// Removes what the setup shell added for itself.
pub(crate) fn after_setup(mut env: Env) -> Env {
    env.retain(|name, _| !is_one_of(name, &SHELL_STATE));
    env
}

/// Splits a `PATH` before its first system directory. The first part is what the user put in front,
/// such as a virtual environment.
pub(crate) fn split_path(path: &OsStr) -> [OsString; 2] {
    let entries: Vec<_> = path.as_bytes().split(|&byte| byte == b':').collect();
    let is_system = |entry: &&[u8]| is_one_of(OsStr::from_bytes(entry), &SYSTEM_PATH);
    let (front, rest) =
        entries.split_at(entries.iter().position(is_system).unwrap_or(entries.len()));
    [front, rest].map(|part| OsStr::from_bytes(&part.join(&b':')).to_owned())
}

fn is_one_of(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|other| name == *other)
}
