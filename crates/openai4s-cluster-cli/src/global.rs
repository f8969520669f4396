//! The options that every command takes.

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
    pub(crate) config: Option<PathBuf>,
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

    /// The folder of the secret, the fence and the journal.
    pub(crate) fn state_dir(&self) -> Result<PathBuf, Failure> {
        Ok(Cluster::state_folder(self.data_dir()?))
    }

    /// For commands that only follow runs. The journal has all that they need, so a mistake in the
    /// profiles must not keep anyone from cancelling.
    pub(crate) fn cluster_for_existing_runs(&self) -> Result<Cluster, Failure> {
        self.cluster().or_else(|failure| {
            let cluster = Cluster::builder(self.data_dir()?).config(Config::local()).build()?;
            print::note(format_args!("warning: {failure}"));
            Ok(cluster)
        })
    }

    pub(crate) fn cluster(&self) -> Result<Cluster, Failure> {
        let builder = Cluster::builder(self.data_dir()?);
        Ok(self.config.iter().fold(builder, |builder, file| builder.config_file(file)).build()?)
    }
}
