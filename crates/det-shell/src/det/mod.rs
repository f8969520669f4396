//! Runs the `det` program to list shells, to show the ssh command for one, and to kill one.

pub(crate) mod list;
pub(crate) mod ssh_command;
#[cfg(test)]
mod tests;

use crate::config::Config;
use crate::error::Error;
use crate::shell_id::ShellId;
use bounded_command::Cancel;
use bounded_command::{Command, Ending, Output};
use list::ListedShell;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Room for about 8,000 shells, each with its pair of keys.
const MAX_REPLY_LEN: usize = 32 << 20;

/// Describes a failed call. It never quotes det's output, which may contain private keys.
pub(crate) type Cause = String;

/// The `det` program, configured for one master and one shell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Det {
    program: PathBuf,
    pub(crate) shell: ShellId,
    settings: Settings,
}

/// The variables that are set over the caller's for det and its tunnel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings(BTreeMap<String, String>);

impl Settings {
    pub(crate) fn new(config: &Config) -> Result<Self, Error> {
        const CERT_FILE: &str = "DET_MASTER_CERT_FILE";
        let master = &config.settings.master;
        let inherited = std::env::var(CERT_FILE).unwrap_or_default();
        let cert_file = match &master.cert_file {
            _ if master.noverify => Some("noverify".to_owned()),
            Some(file) => {
                let path = config.path(file);
                // det would only warn, and go on without the certificate.
                crate::input_file::open(&path)?;
                Some(path.to_string_lossy().into_owned())
            }
            None if inherited.eq_ignore_ascii_case("noverify") && !master.url.is_plain_http() => {
                return Err(Error::TlsNotVerified);
            }
            None => None,
        };
        let settings = [
            ("DET_MASTER", Some(&*master.url)),
            (CERT_FILE, cert_file.as_deref()),
            ("DET_MASTER_CERT_NAME", master.cert_name.as_deref()),
            ("NO_COLOR", Some("1")),
            ("PYTHONUTF8", Some("1")),
            ("PYTHONIOENCODING", Some("utf-8")),
        ];
        let set = |(name, value): (&str, Option<&str>)| Some((name.to_owned(), value?.to_owned()));
        Ok(Self(settings.into_iter().filter_map(set).collect()))
    }

    pub(crate) fn environment(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let inherited = std::env::vars_os().filter(|(name, _)| name != "FORCE_COLOR");
        inherited.chain(self.0.iter().map(|(name, value)| (name.into(), value.into())))
    }
}

impl Det {
    pub(crate) fn new(program: PathBuf, settings: Settings, shell: ShellId) -> Self {
        Self { program, shell, settings }
    }

    fn command(&self, args: [&str; 2], deadline: Option<Instant>, cancel: &Cancel) -> Command {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        Command::new(&self.program)
            .args(["shell"].iter().chain(&args))
            .envs(self.settings.environment())
            .timeout(left.map_or(CALL_TIMEOUT, |left| left.min(CALL_TIMEOUT)))
            .max_stdout(MAX_REPLY_LEN)
            .cancel_on(cancel)
    }

    /// Returns the shell's entry in det's list, if it is one of the user's own shells.
    pub(crate) fn find_shell(
        &self,
        deadline: Option<Instant>,
        cancel: &Cancel,
    ) -> Result<Option<ListedShell>, Cause> {
        let reply = stdout_or_cause(run(&self.command(["list", "--json"], deadline, cancel))?)?;
        list::find(&reply, &self.shell).map_err(|cause| format!("det answered, but {cause}"))
    }

    /// Waits a while for the shell to be ready. If it is, det writes the shell's key under `cache`,
    /// and its output is returned.
    pub(crate) fn show_ssh_command(
        &self,
        cache: &str,
        deadline: Option<Instant>,
        cancel: &Cancel,
    ) -> Result<Option<Vec<u8>>, Cause> {
        let show = |spelling| {
            let command = self.command([spelling, self.shell.as_str()], deadline, cancel);
            run(&command.env("XDG_CACHE_HOME", cache))
        };
        let mut output = show("show-ssh-command")?;
        // Before 0.26.7 the other spelling is the only one.
        if output.ending == Ending::Exited(2) {
            output = show("show_ssh_command")?;
        }
        match output.ending {
            Ending::TimedOut | Ending::Cancelled => Ok(None),
            _ => stdout_or_cause(output).map(Some),
        }
    }

    /// Asks the master to kill the shell. Success means only that the request was accepted.
    /// `--force` is not used, because it hides refusals.
    pub(crate) fn kill(&self, deadline: Instant) -> Result<(), Cause> {
        let command = self.command(["kill", self.shell.as_str()], Some(deadline), &Cancel::new());
        stdout_or_cause(run(&command)?).map(drop)
    }
}

fn run(command: &Command) -> Result<Output, Cause> {
    command.output().map_err(|error| error.to_string())
}

fn stdout_or_cause(output: Output) -> Result<Vec<u8>, Cause> {
    let printed = String::from_utf8_lossy(&output.stderr.bytes).to_lowercase()
        + &String::from_utf8_lossy(&output.stdout.bytes[..output.stdout.bytes.len().min(4096)])
            .to_lowercase();
    let known = [
        ("master not found", "the master cannot be reached; check `master.url`"),
        ("certificate", "the master's certificate is not trusted; check `master.cert_file`"),
        ("forbidden", "the master denied permission; ask the cluster's administrator"),
        ("unauthenticated", "det is not logged in; run `det user login`"),
        ("getpass", "det is not logged in; run `det user login`"),
        ("task has been terminated", "the shell has ended"),
        ("not found", "the master does not know the shell"),
    ];
    // This warning comes with every call under `noverify`, whatever then fails.
    let printed = printed.replace("adding certificate verification", "");
    match output.ending {
        Ending::Exited(0) if output.stdout.truncated => {
            Err("det's reply is over 32 MiB".to_owned())
        }
        Ending::Exited(0) => Ok(output.stdout.bytes),
        Ending::Exited(code) => Err(match known.iter().find(|(sign, _)| printed.contains(sign)) {
            Some((_, cause)) => (*cause).to_owned(),
            None => format!("det exited with code {code}; run `det shell list` to see why"),
        }),
        Ending::TimedOut | Ending::Cancelled => {
            Err("det did not answer in time; if it wants a password, run `det user login`"
                .to_owned())
        }
        ending => Err(format!("det {ending}")),
    }
}
