//! The steps of `init`, `profiles` and `doctor` that run on the cluster when the client is elsewhere.

use cluster_remote::Remote;
use openai4s_cluster::Cancel;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::failure::Failure;

/// Each is safe to repeat after a cut.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum SiteCall {
    SuggestConfig { tool_env: Vec<String> },
    WriteConfig { text: String },
    ListProfiles,
    Examine { profile: Option<String> },
}

impl SiteCall {
    pub(super) fn make<T: DeserializeOwned>(&self, remote: &Remote) -> Result<T, Failure> {
        Ok(remote.call_extension(self).blocking(&Cancel::new())?)
    }
}
