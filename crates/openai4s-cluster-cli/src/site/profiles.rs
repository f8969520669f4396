//! `profiles`.

use std::time::Duration;

use openai4s_cluster::cluster_profile::{Backend, Config, Profile};
use serde::{Deserialize, Serialize};

use super::call::SiteCall;
use crate::failure::Failure;
use crate::global::Global;
use crate::target::Target;
use crate::{print, table};

/// The profiles, in both of the forms that can be printed.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Listing {
    /// It is text, which keeps the order of its keys.
    json: String,
    rows: Vec<[String; 7]>,
}

impl Listing {
    pub(super) fn of(config: &Config) -> Self {
        let json = serde_json::to_string(&config.public()).unwrap_or_default();
        Self { json, rows: rows(config) }
    }
}

pub(super) fn run(target: &Target, global: &Global) -> Result<(), Failure> {
    let Listing { json, rows } = match target {
        Target::Local(cluster) => Listing::of(cluster.config()),
        Target::Remote(remote) => SiteCall::ListProfiles.make(remote)?,
    };
    if global.json {
        return print::line(print::escape(&json));
    }
    let header = ["PROFILE", "NODES", "CPUS", "MEMORY_MB", "GPUS", "TIME", "DESCRIPTION"];
    table::print(header, rows)
}

fn rows(config: &Config) -> Vec<[String; 7]> {
    let default = config.profile(None).ok().map(Profile::name);
    let rows = config.profiles().iter().map(|it| {
        let name =
            format!("{}{}", it.name(), if default == Some(it.name()) { " (default)" } else { "" });
        let asks = |amount: &dyn ToString| {
            if it.backend() == Backend::Local { "-".to_owned() } else { amount.to_string() }
        };
        let time = it.walltime().map_or("-".to_owned(), format_duration);
        [
            name,
            it.nodes().to_string(),
            asks(&it.cpus()),
            asks(&it.memory_mb()),
            asks(&it.gpus()),
            time,
            it.description().split_whitespace().collect::<Vec<_>>().join(" "),
        ]
    });
    rows.collect()
}

/// Writes a duration as `--time` takes it.
fn format_duration(time: Duration) -> String {
    let seconds = time.as_secs();
    let whole = [(86_400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(size, _)| seconds.is_multiple_of(*size));
    let (size, unit) = whole.unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}
