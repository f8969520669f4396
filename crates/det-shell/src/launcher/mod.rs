//! A launch from its checks to its release.

mod launch;

use crate::bounds::Bounds;
use crate::det::Det;
use crate::node::{self, job::Job};
use crate::private::{self, Claim};
use crate::release::Releaser;
use crate::status::{self, Status};
use crate::watchdog::{Charge, Guard};
use crate::{Cancel, Config, Error, Event, Release, ShellId, Watchdog, inputs};
use launch::Launch;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};

/// Runs a configuration's payload in an existing shell.
#[derive(Clone, Debug)]
#[must_use]
pub struct Launcher {
    config: Config,
    watchdog: Watchdog,
    state_dir: Option<PathBuf>,
}

/// How a launch ended. Look at both fields: a payload can succeed and its shell not be released.
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub struct Report {
    /// The payload's exit code, or 128 plus the signal that killed it; or why it has neither.
    pub result: Result<u8, Error>,
    /// What became of the shell.
    pub release: Release,
}

impl Launcher {
    /// A launcher of `config`'s payload, whose shell `watchdog` releases if this process is killed.
    pub fn new(config: Config, watchdog: Watchdog) -> Self {
        Self { config, watchdog, state_dir: None }
    }

    /// Sets the folder that holds each shell's lock and, during a launch, the shell's key. It is for
    /// this crate alone, and is given mode 0700. Use the same one for every launch. The default is
    /// `~/.local/state/det-shell`.
    pub fn state_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.state_dir = Some(folder.as_ref().to_owned());
        self
    }

    /// Checks the inputs, waits for `shell`, runs the payload and releases the shell.
    ///
    /// `cancel` ends the wait or the payload, but never the release. `events` is called on this
    /// thread, and should not block. det and ssh get this process's environment.
    pub fn run(&self, shell: &ShellId, cancel: &Cancel, mut events: impl FnMut(Event)) -> Report {
        self.run_unless_refused(shell, cancel, &mut events)
            .unwrap_or_else(|refusal| Report { result: Err(refusal), release: Release::Untouched })
    }

    /// An error here comes before det is first asked.
    fn run_unless_refused(
        &self,
        shell: &ShellId,
        cancel: &Cancel,
        events: &mut dyn FnMut(Event),
    ) -> Result<Report, Error> {
        let config = &self.config;
        let limits = &config.settings.limits;
        let bounds = Bounds { cancel, deadline: None };
        let job = Job::new(config);
        let tools = inputs::check_all(config, &job, bounds)?;
        let state_dir = self.state_dir.clone().map_or_else(private::default_state_dir, Ok)?;
        let claim = Claim::take(&state_dir, &config.settings.master.url, shell)?;

        let output = config.output_dir();
        std::fs::create_dir_all(&output).map_err(Error::folder(&output))?;
        let charge = Charge {
            releaser: Releaser {
                det: Det::new(tools.det.clone(), tools.settings.clone(), shell.clone()),
                poll_interval: limits.poll_interval_s.0,
                timeout: limits.release_timeout_s.0,
            },
            status_path: output.join(status::FILE_NAME),
            identity: self.identity(shell, &job),
            private_folder: claim.folder.clone(),
            log_path: output.join(format!("launcher-ssh-{}.log", job.stamp)),
            patience: limits.stop_grace_s.0 + node::CLEAN_UP,
        };
        let guard = Guard::start(&self.watchdog, charge.clone(), &claim.lock)
            .map_err(|error| bounds.check().err().unwrap_or(error))?;
        let mut status = Status::new(charge.status_path.clone(), charge.identity.clone());
        let started = Event::Started { status_path: charge.status_path.clone() };
        if let Err(error) = status.record(&started) {
            guard.dismiss();
            return Err(Error::folder(&charge.status_path)(error));
        }
        events(started);
        let (job, tools, charge) = (&job, &tools, &charge);
        Ok(Launch { config, job, tools, charge, bounds, guard, status, events }.run())
    }

    /// What the status file and the record both start with.
    fn identity(&self, shell: &ShellId, job: &Job) -> Value {
        json!({
            "format": status::FORMAT,
            "stamp": job.stamp,
            "shell_id": shell,
            "workspace_id": self.config.settings.shell.workspace_id,
            "plan_sha256": job.plan.sha256,
            "config_sha256": self.config.sha256,
            "launcher_version": env!("CARGO_PKG_VERSION"),
            "launcher_sha256": hex::encode(Sha256::digest(node::PROGRAM)),
            "allocation_requested": false,
        })
    }
}
