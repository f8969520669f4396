//! The options that describe a run.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueHint;
use openai4s_cluster::slurm_parse::TimeSpan;
use openai4s_cluster::{Cluster, Order, Procs, Request};

use crate::failure::Failure;
use crate::global::Global;
use crate::print;

#[derive(Debug, clap::Args)]
pub(super) struct RequestArgs {
    /// A profile of cluster.toml [default: default_profile, or the only one]
    #[arg(long, value_name = "NAME", value_hint = ValueHint::Other)]
    profile: Option<String>,
    /// How many nodes; on this machine, how many workers [default: the profile's]
    #[arg(long, value_name = "N", value_parser = count)]
    nodes: Option<NonZeroU32>,
    /// How many ranks each node starts; `gpu` is one for each GPU [default: 1]
    #[arg(long, value_name = "N|gpu", value_parser = procs)]
    procs_per_node: Option<Procs>,
    /// The time limit: 90s, 10m, 4h, 2d, or as Slurm writes it, 1-12:00:00 [default: the profile's]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    time: Option<Duration>,
    /// The folder to run in [default: this one]
    #[arg(long, value_name = "DIR")]
    chdir: Option<PathBuf>,
    /// How often to start again after a preemption or a node's failure
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Set a variable, or pass on one of yours. Not for secrets
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Pass one of your variables to the command alone, in a private file
    #[arg(long, value_name = "NAME")]
    secret: Vec<OsString>,
    /// Start no rank unless this file is unchanged, or has this digest, on every node
    #[arg(long, value_name = "PATH[=SHA256]")]
    pin: Vec<OsString>,
    /// Print what would be executed, and do nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl RequestArgs {
    pub(super) fn request(&self) -> Result<Request, Failure> {
        let mut request = Request::new(&self.command).retries(self.retries);
        request = self.profile.iter().fold(request, Request::profile);
        request = self.nodes.into_iter().fold(request, Request::nodes);
        request = self.procs_per_node.into_iter().fold(request, Request::procs_per_node);
        request = self.time.into_iter().fold(request, Request::time_limit);
        request = self.chdir.iter().fold(request, Request::chdir);
        for word in &self.env {
            request = match word.as_bytes().iter().position(|byte| *byte == b'=') {
                Some(at) => request.env(part(word, ..at), part(word, at + 1..)),
                None => request.inherit_env(word),
            };
        }
        if self.secret.iter().any(|name| name.as_bytes().contains(&b'=')) {
            let message = "--secret takes a name alone, because other users can read a command line; export the variable first";
            return Err(Failure::new("usage", message).exit(2));
        }
        request = self.secret.iter().fold(request, Request::inherit_secret);
        for word in &self.pin {
            // A file's own name may hold a `=`.
            let split = word
                .as_bytes()
                .iter()
                .rposition(|byte| *byte == b'=')
                .filter(|_| !PathBuf::from(word).exists());
            request = match split {
                Some(at) => {
                    request.pin_digest(part(word, ..at), part(word, at + 1..).to_string_lossy())
                }
                None => request.pin(word),
            };
        }
        Ok(request)
    }
}

fn part(word: &OsStr, range: impl std::slice::SliceIndex<[u8], Output = [u8]>) -> &OsStr {
    OsStr::from_bytes(&word.as_bytes()[range])
}

pub(super) fn dry_run(
    cluster: &Cluster,
    order: &Order,
    global: &Global,
) -> Result<ExitCode, Failure> {
    let text = cluster.runs().describe(order)?;
    if global.json {
        print::json(&serde_json::json!({ "dry_run": text }))?;
    } else {
        text.lines().map(print::harmless).try_for_each(print::line)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn count(text: &str) -> Result<NonZeroU32, &'static str> {
    text.parse().map_err(|_| "give a whole number from 1")
}

fn procs(text: &str) -> Result<Procs, &'static str> {
    if text == "gpu" {
        return Ok(Procs::PerGpu);
    }
    text.parse().map(Procs::Count).map_err(|_| "give a number from 1, or `gpu`")
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    const FORMS: &str = "write 90s, 10m, 4h, 2d, 1h30m, or as Slurm does, 1-12:00:00";
    let is_digit = |c: char| c.is_ascii_digit();
    if !text.is_empty() && text.chars().all(is_digit) {
        return Err(format!("a bare number is ambiguous; write {text}s, {text}m or {text}h"));
    }
    if text.starts_with(is_digit) && text.contains([':', '-']) {
        let span = text.parse::<TimeSpan>().ok();
        return span.and_then(|span| span.duration()).ok_or_else(|| FORMS.to_owned());
    }
    let mut units = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)].into_iter();
    let seconds =
        text.to_ascii_lowercase().split_inclusive(|c| !is_digit(c)).try_fold(0u64, |sum, term| {
            // Each unit at most once, and the largest first.
            let (count, size) =
                units.find_map(|(unit, size)| Some((term.strip_suffix(unit)?, size)))?;
            sum.checked_add(count.parse::<u64>().ok()?.checked_mul(size)?)
        });
    seconds.filter(|_| !text.is_empty()).map(Duration::from_secs).ok_or_else(|| FORMS.to_owned())
}

#[cfg(test)]
mod tests {
    use super::duration;

    #[test]
    fn durations_have_one_reading_or_none() {
        let good = [
            ("90s", 90),
            ("10m", 600),
            ("4h", 14_400),
            ("2d", 172_800),
            ("1h30m", 5400),
            ("45:00", 2700),
            ("1-06", 108_000),
            ("1-02:03:04", 93_784),
        ];
        for (text, seconds) in good {
            assert_eq!(duration(text).unwrap().as_secs(), seconds, "{text}");
        }
        for text in [
            "10",
            "",
            "m",
            "1.5h",
            "-5m",
            "1h30",
            "30m1h",
            "10ms",
            "99999999999999999999d",
            "UNLIMITED",
            "1:2:3:4",
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
