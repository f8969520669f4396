//! `profiles`.

use std::time::Duration;

use openai4s_cluster::cluster_profile::{Backend, Config, Profile};

use crate::failure::Failure;
use crate::global::Global;
use crate::{print, table};

pub(super) fn run(config: &Config, global: &Global) -> Result<(), Failure> {
    if global.json {
        return print::json(&config.public());
    }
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
    table::print(["PROFILE", "NODES", "CPUS", "MEMORY_MB", "GPUS", "TIME", "DESCRIPTION"], rows)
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
