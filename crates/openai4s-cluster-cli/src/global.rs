//! The options that every command takes.

use std::fmt::Display;
use std::path::PathBuf;

use openai4s_cluster::Cluster;
use openai4s_cluster::cluster_profile::Config;

use crate::failure::Failure;
use crate::print;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// The data folder [default: $OPENAI4S_DATA_DIR, else ~/.openai4s]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The profiles [default: cluster.toml in the data folder]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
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
    pub(crate) fn cluster_for_existing_runs(&self) -> Result<Cluster, Failure> {
        self.cluster().or_else(|failure| {
            let site = Config::load_without_profiles(self.config_file()?).ok().flatten();
            let config = site.unwrap_or_else(Config::local);
            let cluster = Cluster::builder(self.data_dir()?).config(config).build()?;
            print::note(format_args!("warning: {failure}"));
            Ok(cluster)
        })
    }

    pub(crate) fn cluster(&self) -> Result<Cluster, Failure> {
        let builder = Cluster::builder(self.data_dir()?);
        Ok(self.config.iter().fold(builder, |builder, file| builder.config_file(file)).build()?)
    }
}
