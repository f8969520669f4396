//! A private Slurm cluster for tests, started by the `slurm-lab` script beside this crate.
//!
//! Nodes `n1` to `n4` claim 8 CPUs and 16000 MB each, and `n3` and `n4` two GPUs. The partitions
//! are `cpu` and `gpu`, and the QoS `normal` and `interactive`. Lines in `$SLURM_LAB_CONF` are
//! added to every lab's `slurm.conf`. `$SLURM_LAB_ACCOUNTING` (`on`, `comments` or `off`) applies to
//! every lab but those of [`Lab::with_accounting`] and [`Lab::without_accounting`].
#![expect(clippy::expect_used, clippy::missing_panics_doc, reason = "a broken lab fails the test")]

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, thread};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/slurm-lab");
const ACCOUNTING: &str = "SLURM_LAB_ACCOUNTING";

/// Takes the lab down when its input closes, which happens however the test process ends.
const KEEPER: &str = r#""$0" up "$1" || exit; echo up; read -r _; "$0" down "$1"; rm -rf "$1""#;

/// A running cluster. It goes down when it is dropped, or when this process ends.
#[derive(Debug)]
pub struct Lab {
    folder: PathBuf,
    keeper: Child,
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

    /// Whether sacct works here, outages aside.
    #[must_use]
    pub fn has_accounting(&self) -> bool {
        self.folder.join("db").exists()
    }

    fn up(conf: &str, vars: &[(&str, &str)]) -> Self {
        // Under /tmp whatever TMPDIR says, because the folder holds sockets and must be short.
        let folder = tempfile::Builder::new().prefix("lab").tempdir_in("/tmp");
        let folder = folder.expect("a folder for the lab").keep();
        let conf = format!("{}\n{conf}", env::var("SLURM_LAB_CONF").unwrap_or_default());
        let mut keeper = Command::new("sh")
            .args([OsStr::new("-c"), KEEPER.as_ref(), SCRIPT.as_ref(), folder.as_ref()])
            .env("SLURM_LAB_CONF", conf)
            .envs(vars.iter().copied())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("sh starts");
        let mut said = BufReader::new(keeper.stdout.take().expect("a pipe")).lines();
        assert!(said.any(|line| line.is_ok_and(|line| line == "up")), "the lab did not come up");
        Self { folder, keeper }
    }

    /// The folder that holds the lab's settings and logs.
    #[must_use]
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The value for `SLURM_CONF`.
    #[must_use]
    pub fn conf(&self) -> PathBuf {
        self.folder.join("slurm.conf")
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
        let status = Command::new(SCRIPT).arg(format!("{verb}-{name}")).arg(&self.folder).status();
        assert!(status.expect("the script starts").success(), "cannot {verb} {name}");
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // `wait` closes the keeper's input first.
        let _ = self.keeper.wait();
    }
}

/// Asks until `check` gives a value, and fails the test, naming `what`, after two minutes.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(100));
    }
}
