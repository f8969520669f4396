//! A launch from its checks to its release.

mod launch;

use crate::config::Config;
use crate::deadline::Deadline;
use crate::det::Det;
use crate::error::Error;
use crate::event::Event;
use crate::inputs;
use crate::node::{self, job::NodeJob};
use crate::private_files::{self, ShellLock};
use crate::release::{Release, Releaser};
use crate::report::Report;
use crate::shell_id::ShellId;
use crate::status::{self, StatusFile};
use crate::watchdog::{Watchdog, WatchdogHandle, WatchdogState};
use bounded_command::Cancel;
use launch::Launch;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};

/// Runs a configuration's payload in an existing Determined shell, and then releases the shell.
///
/// ```
/// use det_shell::{Cancel, Config, Launcher, Release, Watchdog};
///
/// let config = Config::parse(Config::EXAMPLE, "/no/such/project/launch.toml")?;
/// let launcher = Launcher::new(config, Watchdog::this_program(["watchdog"]));
/// let shell = "11111111-2222-4333-8444-555555555555".parse()?;
/// let report = launcher.run(&shell, &Cancel::new(), |event| eprintln!("{event}"));
///
/// // The inputs do not exist, so the launch fails before the shell is touched.
/// assert_eq!(report.result.unwrap_err().code(), "input_unreadable");
/// assert_eq!(report.release, Release::Untouched);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// The [crate documentation](crate) shows a complete program, including the watchdog.
#[derive(Clone, Debug)]
#[must_use]
pub struct Launcher {
    config: Config,
    watchdog: Watchdog,
    state_dir: Option<PathBuf>,
}

impl Launcher {
    /// Creates a launcher for `config`. If this process is killed, `watchdog` releases the shell.
    pub fn new(config: Config, watchdog: Watchdog) -> Self {
        Self { config, watchdog, state_dir: None }
    }

    /// Sets the folder that holds each shell's lock and, during a launch, the shell's key. The
    /// default is `~/.local/state/det-shell`.
    ///
    /// The folder is given mode 0700, and must not be used for anything else. Use the same folder
    /// for every launch.
    pub fn state_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.state_dir = Some(folder.as_ref().to_owned());
        self
    }

    /// Checks the inputs, waits for `shell`, runs the payload and releases the shell.
    ///
    /// `cancel` stops the wait or the payload, but never interrupts the release. `events` runs on
    /// the calling thread, and should not block. det and ssh inherit this process's environment.
    pub fn run(&self, shell: &ShellId, cancel: &Cancel, mut events: impl FnMut(Event)) -> Report {
        self.try_run(shell, cancel, &mut events)
            .unwrap_or_else(|refusal| Report { result: Err(refusal), release: Release::Untouched })
    }

    /// An `Err` means that the launch failed before det was first called.
    fn try_run(
        &self,
        shell: &ShellId,
        cancel: &Cancel,
        events: &mut dyn FnMut(Event),
    ) -> Result<Report, Error> {
        let config = &self.config;
        let limits = &config.settings.limits;
        let deadline = Deadline { cancel, end: None };
        let job = NodeJob::new(config);
        let tools = inputs::check_all(config, &job, deadline)?;
        let state_dir = self.state_dir.clone().map_or_else(private_files::default_state_dir, Ok)?;
        let shell_lock = ShellLock::take(&state_dir, &config.settings.master.url, shell)?;

        let output = config.output_dir();
        std::fs::create_dir_all(&output).map_err(Error::folder(&output))?;
        let watchdog_state = WatchdogState {
            releaser: Releaser {
                det: Det::new(tools.det.clone(), tools.settings.clone(), shell.clone()),
                poll_interval: limits.poll_interval_s.0,
                timeout: limits.release_timeout_s.0,
            },
            status_path: output.join(status::FILE_NAME),
            identity: self.identity(shell, &job),
            private_folder: shell_lock.folder.clone(),
            log_path: output.join(format!("launcher-ssh-{}.log", job.stamp)),
            cleanup_timeout: limits.stop_grace_s.0 + node::CLEANUP_TIMEOUT,
        };
        let watchdog_handle =
            WatchdogHandle::start(&self.watchdog, watchdog_state.clone(), &shell_lock.lock)
                .map_err(|error| deadline.check().err().unwrap_or(error))?;
        let mut status =
            StatusFile::new(watchdog_state.status_path.clone(), watchdog_state.identity.clone());
        let started = Event::Started { status_path: watchdog_state.status_path.clone() };
        if let Err(error) = status.record(&started) {
            watchdog_handle.stop();
            return Err(Error::folder(&watchdog_state.status_path)(error));
        }
        events(started);
        let (job, tools, watchdog_state) = (&job, &tools, &watchdog_state);
        Ok(Launch { config, job, tools, watchdog_state, deadline, watchdog_handle, status, events }
            .run())
    }

    /// What the status file and the record both start with.
    fn identity(&self, shell: &ShellId, job: &NodeJob) -> Value {
        json!({
            "format": status::FORMAT,
            "stamp": job.stamp,
            "shell_id": shell,
            "workspace_id": self.config.settings.shell.workspace_id,
            "plan_sha256": job.plan.sha256,
            "config_sha256": self.config.sha256,
            "launcher_version": env!("CARGO_PKG_VERSION"),
            "launcher_sha256": hex::encode(Sha256::digest(node::program::PROGRAM)),
            "allocation_requested": false,
        })
    }
}
