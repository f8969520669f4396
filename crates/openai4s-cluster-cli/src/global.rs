//! The options that every command takes.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use cluster_remote::{Notice, Remote, RemoteBuilder};
use openai4s_cluster::cluster_profile::Config;
use openai4s_cluster::{Cancel, Cluster};

use crate::failure::Failure;
use crate::target::Target;
use crate::{interrupt, print};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// The data folder [default: $OPENAI4S_DATA_DIR, else ~/.openai4s]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The profiles [default: cluster.toml in the data folder]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Act on this host, through your ssh; --data-dir and --config name paths there [default: $OPENAI4S_REMOTE]
    #[arg(long, global = true, value_name = "HOST", value_hint = clap::ValueHint::Hostname)]
    remote: Option<String>,
    /// Print results as JSON Lines, and a failure as one JSON line on stderr
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Global {
    pub(crate) fn data_dir(&self) -> Result<PathBuf, Failure> {
        let named = std::env::var_os("OPENAI4S_DATA_DIR").filter(|name| !name.is_empty());
        (self.data_dir.clone().or(named.map(PathBuf::from)))
            .or_else(|| Some(std::env::home_dir()?.join(".openai4s")))
            .ok_or_else(|| Failure::new("no_data_dir", "there is no home folder; give --data-dir"))
    }

    /// Returns the folder of the signing secret, the replay fence and the journal.
    pub(crate) fn state_dir(&self) -> Result<PathBuf, Failure> {
        Ok(Cluster::state_folder(self.data_dir()?))
    }

    pub(crate) fn config_file(&self) -> Result<PathBuf, Failure> {
        self.config.clone().map_or_else(|| Ok(self.data_dir()?.join(Config::FILE_NAME)), Ok)
    }

    pub(crate) fn named_config(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    /// Prints a warning on stderr, as a line of JSON if `--json` was given.
    pub(crate) fn warn(&self, code: &str, message: impl Display) {
        if self.json {
            print::note(serde_json::json!({ "warning": code, "message": message.to_string() }));
        } else {
            print::note(format_args!("warning: {message}"));
        }
    }

    /// Opens the cluster for a command that only follows runs. A mistake in cluster.toml must not
    /// keep anyone from cancelling, so this uses as much of the file as can be read.
    fn cluster_for_existing_runs(&self) -> Result<Cluster, Failure> {
        self.cluster().or_else(|failure| {
            let site = Config::load_without_profiles(self.config_file()?).ok().flatten();
            let config = site.unwrap_or_else(Config::local);
            let cluster = Cluster::builder(self.data_dir()?).config(config).build()?;
            print::note(format_args!("warning: {failure}"));
            Ok(cluster)
        })
    }

    /// Returns the cluster with its profiles, on this host or on the one that `--remote` names.
    pub(crate) fn target(&self) -> Result<Target, Failure> {
        match self.connect(None)? {
            Some((_, Some(config_error))) => Err(config_error),
            Some((remote, None)) => Ok(Target::Remote(remote)),
            None => Ok(Target::Local(self.cluster()?)),
        }
    }

    /// Like [`target`](Self::target), but a mistake in cluster.toml is only a warning.
    pub(crate) fn target_for_existing_runs(&self) -> Result<Target, Failure> {
        let Some((remote, config_error)) = self.connect(None)? else {
            return Ok(Target::Local(self.cluster_for_existing_runs()?));
        };
        config_error.inspect(|failure| print::note(format_args!("warning: {failure}")));
        Ok(Target::Remote(remote))
    }

    /// Logs in to the other host, if one is named, and first copies the build `install` there.
    /// Also returns the mistake in that host's cluster.toml, if it has one.
    pub(crate) fn connect(
        &self,
        install: Option<&Path>,
    ) -> Result<Option<(Remote, Option<Failure>)>, Failure> {
        let named = || Some(std::env::var_os("OPENAI4S_REMOTE")?.to_string_lossy().into_owned());
        let Some(host) = self.remote.clone().or_else(named).filter(|host| !host.is_empty()) else {
            return Ok(None);
        };
        let mut builder =
            Remote::builder(&host).on_notice(move |notice| show_notice(&host, notice));
        builder = self.data_dir.iter().fold(builder, RemoteBuilder::data_folder);
        builder = self.config.iter().fold(builder, RemoteBuilder::config_file);
        builder = install.into_iter().fold(builder, RemoteBuilder::install);
        let remote = builder.build().map_err(|error| Failure::from(error).exit(2))?;
        // ssh ignores Ctrl-C, and would otherwise stay behind at its prompt.
        let closed = remote.clone();
        interrupt::before_ctrl_c_exits(move || drop(closed.close().blocking(&Cancel::new())));
        let config_error = remote.connect().blocking(&Cancel::new())?;
        Ok(Some((remote, config_error.map(Failure::from))))
    }

    /// Fails if `--remote` was given to a command that only acts on this host.
    pub(crate) fn refuse_remote(&self) -> Result<(), Failure> {
        if self.remote.as_ref().is_some_and(|host| !host.is_empty()) {
            let message = "--remote applies only to commands about runs and profiles; run this one on that host";
            return Err(Failure::new("usage", message).exit(2));
        }
        Ok(())
    }

    fn cluster(&self) -> Result<Cluster, Failure> {
        let builder = Cluster::builder(self.data_dir()?);
        Ok(self.config.iter().fold(builder, |builder, file| builder.config_file(file)).build()?)
    }
}

/// Tells a person at a terminal. Anywhere else stderr is what it would be on the other host.
fn show_notice(host: &str, notice: Notice) {
    match notice {
        _ if !io::stderr().is_terminal() => {}
        Notice::Login(line) => print::note(line),
        Notice::Reconnecting => {
            print::note(format_args!("lost the connection to {host}; reconnecting"))
        }
        Notice::Reconnected => print::note(format_args!("reconnected to {host}")),
        _ => {}
    }
}
