//! A data folder, and the clusters that different callers would build on it.

use std::io;
use std::num::NonZeroU32;
use std::sync::mpsc;

use openai4s_cluster::{Cancel, Cluster, Config, Output, Request, Status};
use tempfile::TempDir;

pub(crate) const LOCAL: &str = "backend = 'local'";

pub(crate) struct Site(pub(crate) TempDir);

impl Site {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Returns a cluster with one profile of these keys, for a caller with these variables.
    pub(crate) fn cluster(&self, keys: &str, variables: &[(&str, &str)]) -> Cluster {
        let config = Config::parse(&format!("[profiles.p]\n{keys}"), "cluster.toml").unwrap();
        let variables = [("PATH", "/usr/bin:/bin")].into_iter().chain(variables.iter().copied());
        Cluster::builder(&self.0).config(config).variables(variables).build().unwrap()
    }

    pub(crate) fn script(&self, script: &str) -> Request {
        Request::new(["sh", "-c", script]).chdir(&self.0)
    }
}

pub(crate) fn count(count: u32) -> NonZeroU32 {
    count.try_into().unwrap()
}

/// Runs the request attached, and returns its status and its output.
pub(crate) fn run(cluster: &Cluster, request: &Request) -> (Status, String) {
    let (sender, pieces) = mpsc::channel();
    let output =
        Output::from_fn(move |_, bytes| sender.send(bytes.to_vec()).map_err(io::Error::other));
    let status = cluster.run(request, output, &Cancel::new(), drop).unwrap();
    (status, String::from_utf8(pieces.try_iter().flatten().collect()).unwrap())
}
