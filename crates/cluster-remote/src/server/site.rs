//! The cluster that one connection works on.

use std::path::{Path, PathBuf};

use openai4s_cluster::{Cluster, Config};

use crate::error::Error;

/// The data folder and the profiles that a client chose.
#[derive(Debug)]
pub struct Site {
    /// If `config_error` is set, it has no profiles, and is only good for existing runs.
    pub(super) cluster: Cluster,
    pub(super) config_error: Option<Error>,
    pub(super) data_folder: PathBuf,
    config_file: PathBuf,
}

impl Site {
    pub(super) fn open(data_folder: PathBuf, named_config: Option<PathBuf>) -> Result<Self, Error> {
        let builder = || Cluster::builder(&data_folder);
        let opened = named_config.iter().fold(builder(), |it, file| it.config_file(file)).build();
        let config_file = named_config.unwrap_or_else(|| data_folder.join(Config::FILE_NAME));
        let (cluster, config_error) = match opened {
            Ok(cluster) => (cluster, None),
            // A mistake in cluster.toml must not keep anyone from cancelling.
            Err(error) => {
                let readable = Config::load_without_profiles(&config_file).ok().flatten();
                let config = readable.unwrap_or_else(Config::local);
                (builder().config(config).build()?, Some(error.into()))
            }
        };
        Ok(Self { cluster, config_error, data_folder, config_file })
    }

    /// Returns the cluster with its profiles.
    ///
    /// # Errors
    /// If the configuration file cannot be used.
    pub fn configured(&self) -> Result<&Cluster, Error> {
        self.config_error.clone().map_or(Ok(&self.cluster), Err)
    }

    /// Returns the path of `cluster.toml`, which need not exist.
    #[must_use]
    pub fn config_file(&self) -> &Path {
        &self.config_file
    }
}
