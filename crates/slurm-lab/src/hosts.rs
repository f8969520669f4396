//! Several hosts on one machine, which share a folder as if over NFS.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use crate::script::LabGuard;

/// Settings of the shared file system. `shared-fs.c` lists all of its faults.
#[derive(Clone, Copy, Debug)]
pub struct SharedFs {
    /// How long a host caches attributes, such as a file's size, and that a name is missing.
    /// The default is 30 seconds.
    pub cache: Duration,
    /// Whether hard links can be made. The default is `true`.
    pub hard_links: bool,
}

impl Default for SharedFs {
    fn default() -> Self {
        Self { cache: Duration::from_secs(30), hard_links: true }
    }
}

impl SharedFs {
    /// The settings as the script's environment variables.
    pub(crate) fn variables(self) -> [(&'static str, String); 2] {
        [
            ("SLURM_LAB_FS_CACHE", self.cache.as_secs_f64().to_string()),
            ("SLURM_LAB_FS_LINKS", if self.hard_links { "on" } else { "off" }.to_owned()),
        ]
    }
}

/// One of the [`Hosts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    /// The login host named `login1`.
    Login1,
    /// The login host named `login2`.
    Login2,
    /// The host of all four nodes. It has this machine's name.
    Compute,
}

/// Two login hosts and a compute host. Each has its own host name, boot id and mount of one
/// shared folder. They have the same processes, network and other folders as this machine.
///
/// Starting them needs root, gcc and libfuse 3. They stop when this value is dropped.
///
/// ```no_run
/// use slurm_lab::{Host, Hosts, SharedFs};
///
/// let hosts = Hosts::start(SharedFs::default());
/// let file = hosts.shared_folder().join("file");
/// let exists_on = |host| hosts.command(host, "ls").arg(&file).status().unwrap().success();
/// assert!(!exists_on(Host::Login1));
/// std::fs::write(&file, "").unwrap();
/// assert!(exists_on(Host::Login2));
/// assert!(!exists_on(Host::Login1), "login1 has cached that the name is missing");
/// ```
#[derive(Debug)]
pub struct Hosts {
    guard: Arc<LabGuard>,
    slurm_conf: Option<PathBuf>,
}

impl Hosts {
    /// Starts the hosts without Slurm.
    #[must_use]
    pub fn start(file_system: SharedFs) -> Self {
        Self::new(Arc::new(LabGuard::start("up-hosts", file_system.variables())), None)
    }

    pub(crate) fn new(guard: Arc<LabGuard>, slurm_conf: Option<PathBuf>) -> Self {
        Self { guard, slurm_conf }
    }

    /// The shared folder, which has this path on every host. The calling process sees it as the
    /// file server does, without any cache.
    #[must_use]
    pub fn shared_folder(&self) -> PathBuf {
        self.guard.folder().join("shared")
    }

    /// A command that runs `program` on `host`, with `SLURM_CONF` set if there is a cluster.
    ///
    /// The program gets the command's environment, directory and streams, and the child's pid.
    pub fn command(&self, host: Host, program: impl AsRef<OsStr>) -> Command {
        let launcher = match host {
            Host::Login1 => "on/login1",
            Host::Login2 => "on/login2",
            Host::Compute => "on/compute",
        };
        let mut command = Command::new(self.guard.folder().join(launcher));
        command.arg(program).envs(self.slurm_conf.iter().map(|conf| ("SLURM_CONF", conf)));
        command
    }
}
