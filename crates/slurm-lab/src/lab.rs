//! The Slurm cluster and its staged outages.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use crate::hosts::{Hosts, SharedFs};
use crate::script::{LabGuard, SCRIPT};

const ACCOUNTING: &str = "SLURM_LAB_ACCOUNTING";

/// A running cluster. It goes down when it is dropped, or when this process ends.
#[derive(Debug)]
pub struct Lab {
    guard: Arc<LabGuard>,
    hosts: Option<Hosts>,
}

/// A daemon whose outage can be staged.
#[derive(Clone, Copy, Debug)]
pub enum Daemon {
    /// slurmctld.
    Controller,
    /// slurmdbd.
    Accounting,
    /// munged.
    Munge,
}

impl Lab {
    /// This process's one lab, for tests that stage no outage and change no setting.
    pub fn shared() -> &'static Self {
        static LAB: OnceLock<Lab> = OnceLock::new();
        LAB.get_or_init(|| Self::start(""))
    }

    /// A lab of the caller's own, with `conf` added to its `slurm.conf`.
    #[must_use]
    pub fn start(conf: &str) -> Self {
        Self::up(conf, &[])
    }

    /// A lab for a test that cannot do without accounting. `dbd_conf` is added to `slurmdbd.conf`.
    #[must_use]
    pub fn with_accounting(conf: &str, dbd_conf: &str) -> Self {
        let comments = env::var(ACCOUNTING).is_ok_and(|mode| mode == "comments");
        let mode = if comments { "comments" } else { "on" };
        Self::up(conf, &[(ACCOUNTING, mode), ("SLURM_LAB_DBD_CONF", dbd_conf)])
    }

    /// A lab that has no accounting, and so no QoS. It starts in half the time.
    #[must_use]
    pub fn without_accounting(conf: &str) -> Self {
        Self::up(conf, &[(ACCOUNTING, "off")])
    }

    /// A lab in which a requeued job waits for 5 seconds, and not the usual 120.
    #[must_use]
    pub fn with_quick_requeue(conf: &str) -> Self {
        Self::up(conf, &[("SLURM_LAB_CRED_EXPIRE", "5")])
    }

    /// Whether sacct works here, outages aside.
    #[must_use]
    pub fn has_accounting(&self) -> bool {
        self.folder().join("db").exists()
    }

    /// A lab without accounting that has two login hosts. Its nodes run on [`Host::Compute`].
    ///
    /// [`Host::Compute`]: crate::Host::Compute
    #[must_use]
    pub fn with_hosts(conf: &str, file_system: SharedFs) -> Self {
        let settings = file_system.variables();
        let mut vars = vec![(ACCOUNTING, "off"), ("SLURM_LAB_HOSTS", "on")];
        vars.extend(settings.iter().map(|(name, value)| (*name, value.as_str())));
        let mut lab = Self::up(conf, &vars);
        lab.hosts = Some(Hosts::new(Arc::clone(&lab.guard), Some(lab.conf())));
        lab
    }

    /// The hosts of a lab that [`Lab::with_hosts`] started.
    #[must_use]
    pub fn hosts(&self) -> &Hosts {
        self.hosts.as_ref().expect("a lab from Lab::with_hosts")
    }

    fn up(conf: &str, vars: &[(&str, &str)]) -> Self {
        let conf = format!("{}\n{conf}", env::var("SLURM_LAB_CONF").unwrap_or_default());
        let vars = vars.iter().copied().chain([("SLURM_LAB_CONF", conf.as_str())]);
        Self { guard: Arc::new(LabGuard::start("up", vars)), hosts: None }
    }

    /// The folder that holds the lab's settings and logs.
    #[must_use]
    pub fn folder(&self) -> &Path {
        self.guard.folder()
    }

    /// The value for `SLURM_CONF`.
    #[must_use]
    pub fn conf(&self) -> PathBuf {
        self.folder().join("slurm.conf")
    }

    /// A command with `SLURM_CONF` set.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("SLURM_CONF", self.conf());
        command
    }

    /// Runs one of Slurm's tools, which must succeed, and returns what it printed, trimmed.
    pub fn run(&self, argv: &[&str]) -> String {
        let output = self.command(argv[0]).args(&argv[1..]).output().expect("the tool starts");
        assert!(output.status.success(), "{argv:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// Begins an outage.
    pub fn stop(&self, daemon: Daemon) {
        self.script("stop", daemon);
    }

    /// Ends an outage.
    pub fn restart(&self, daemon: Daemon) {
        self.script("start", daemon);
    }

    fn script(&self, verb: &str, daemon: Daemon) {
        let name = match daemon {
            Daemon::Controller => "ctld",
            Daemon::Accounting => "dbd",
            Daemon::Munge => "munge",
        };
        let status = Command::new(SCRIPT).arg(format!("{verb}-{name}")).arg(self.folder()).status();
        assert!(status.expect("the script starts").success(), "cannot {verb} {name}");
    }
}
