//! Says what a run would be given: `choose FILE [PROFILE [NODES]]`.

use cluster_profile::Config;
use std::error::Error;
use std::io::{Write, stderr, stdout};
use std::num::NonZeroU32;
use std::process::ExitCode;

fn choose() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let path = args.next().ok_or("usage: choose FILE [PROFILE [NODES]]")?;
    let config = Config::load(&path)?.ok_or(format!("there is no {path}"))?;
    let profile = config.profile(args.next().as_deref())?;
    let nodes = args.next().map(|nodes| nodes.parse::<NonZeroU32>()).transpose()?;
    let nodes = profile.resolve_nodes(nodes)?;

    let mut out = stdout();
    writeln!(out, "{} runs on {}", profile.name(), profile.backend())?;
    writeln!(out, "partition: {}", profile.partition().unwrap_or("the default"))?;
    writeln!(out, "{nodes} x {} CPUs and {} MiB", profile.cpus(), profile.memory_mb())?;
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = choose() else { return ExitCode::SUCCESS };
    let _ = writeln!(stderr(), "{error}");
    ExitCode::FAILURE
}
