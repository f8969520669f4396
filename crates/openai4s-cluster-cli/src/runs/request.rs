//! The options that describe a run.

use std::ffi::{OsStr, OsString};
use std::num::{NonZeroU32, NonZeroU64};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueHint;
use openai4s_cluster::{Procs, Request, RunName};

use super::values::{count, duration, mebibytes, procs};
use crate::failure::Failure;
use crate::global::Global;
use crate::target::{Prepared, Target};
use crate::{hints, print};

#[derive(Debug, clap::Args)]
pub(super) struct RequestArgs {
    /// A label for people, shown by `status` and at the start of the job's name
    #[arg(long, value_name = "TEXT", value_hint = ValueHint::Other)]
    name: Option<RunName>,
    /// A profile of cluster.toml [default: default_profile, or the only one]
    #[arg(long, value_name = "NAME", value_hint = ValueHint::Other)]
    profile: Option<String>,
    /// How many nodes; on this machine, how many workers [default: the profile's]
    #[arg(long, value_name = "N", value_parser = count)]
    nodes: Option<NonZeroU32>,
    /// How many ranks each node starts; `gpu` is one for each GPU [default: 1]
    #[arg(long, value_name = "N|gpu", value_parser = procs)]
    procs_per_node: Option<Procs>,
    /// CPUs on each node, up to the profile's max_cpus [default: the profile's]
    #[arg(long, value_name = "N", value_parser = count)]
    cpus: Option<NonZeroU32>,
    /// Memory on each node, such as 500M or 16G, up to max_memory_mb [default: the profile's]
    #[arg(long, value_name = "SIZE", value_parser = mebibytes, value_hint = ValueHint::Other)]
    mem: Option<NonZeroU64>,
    /// GPUs, counted as the profile's gpu_flag says, up to max_gpus [default: the profile's]
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// Make the ranks one MPI world, with this Slurm plugin: pmi2, pmix, or none
    #[arg(long, value_name = "TYPE", value_hint = ValueHint::Other)]
    mpi: Option<String>,
    /// The time limit: 90s, 10m, 4h, 2d, or as Slurm writes it, 1-12:00:00 [default: the profile's]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    time: Option<Duration>,
    /// Send the ranks SIGUSR1 this long before the time limit [default: the profile's]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    warn_before: Option<Duration>,
    /// Time between SIGTERM and SIGKILL when the ranks are stopped [default: the profile's, or 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    grace: Option<Duration>,
    /// Copy this folder now, without what .gitignore names, and run the command in the copy
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    snapshot: Option<PathBuf>,
    /// The folder to run in [default: this one]
    #[arg(long, value_name = "DIR")]
    chdir: Option<PathBuf>,
    /// How many times to start again after a preemption or a node failure
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// How many times to start again after the time limit, exit code 75 or `scontrol requeue`
    #[arg(long, value_name = "N", default_value_t = 0)]
    resumes: u32,
    /// How many times to start the ranks again, in the same allocation, after a failure or a hang
    #[arg(long, value_name = "N", default_value_t = 0)]
    restarts: u32,
    /// Fail or restart when no rank has printed, or touched its heartbeat file, for this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    hang_timeout: Option<Duration>,
    /// Set a variable, or pass on one of yours, or all that match 'PREFIX*'. Not for secrets
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Pass on your whole environment, except variables that look like secrets or steer Slurm
    #[arg(long)]
    inherit_env: bool,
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
        request = request.resumes(self.resumes).restarts(self.restarts);
        request = self.hang_timeout.into_iter().fold(request, Request::hang_timeout);
        request = self.profile.iter().fold(request, Request::profile);
        request = self.nodes.into_iter().fold(request, Request::nodes);
        request = self.procs_per_node.into_iter().fold(request, Request::procs_per_node);
        request = self.time.into_iter().fold(request, Request::time_limit);
        request = self.name.iter().cloned().fold(request, Request::name);
        request = self.cpus.into_iter().fold(request, Request::cpus);
        request = self.mem.into_iter().fold(request, Request::memory_mb);
        request = self.gpus.into_iter().fold(request, Request::gpus);
        request = self.mpi.iter().fold(request, Request::mpi);
        request = self.warn_before.into_iter().fold(request, Request::warn_before);
        request = self.grace.into_iter().fold(request, Request::grace);
        if self.inherit_env {
            request = request.inherit_all_env();
        }
        request = self.chdir.iter().fold(request, Request::chdir);
        request = self.snapshot.iter().fold(request, Request::snapshot);
        for word in &self.env {
            request = match word.as_bytes().iter().position(|byte| *byte == b'=') {
                Some(at) => request.env(part(word, ..at), part(word, at + 1..)),
                None => match word.as_bytes().strip_suffix(b"*") {
                    Some(prefix) => request.inherit_env_prefix(OsStr::from_bytes(prefix)),
                    None => request.inherit_env(word),
                },
            };
        }
        check_secret_names(&self.secret)?;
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

pub(super) fn check_secret_names(names: &[OsString]) -> Result<(), Failure> {
    if names.iter().any(|name| name.as_bytes().contains(&b'=')) {
        let message = "--secret takes a name alone, because other users can read a command line; export the variable first";
        return Err(Failure::new("usage", message).exit(2));
    }
    Ok(())
}

fn part(word: &OsStr, range: impl std::slice::SliceIndex<[u8], Output = [u8]>) -> &OsStr {
    OsStr::from_bytes(&word.as_bytes()[range])
}

/// Checks the request, and prints its warnings if it is accepted.
pub(super) fn prepare<'a>(
    request: &Request,
    target: &'a Target,
    global: &Global,
) -> Result<Prepared<'a>, Failure> {
    let prepared = target.prepare(request)?;
    for (code, message) in target.warnings(request)? {
        global.warn(&code, hints::with_hint(&code, message, None));
    }
    Ok(prepared)
}

pub(super) fn dry_run(prepared: &Prepared<'_>, global: &Global) -> Result<ExitCode, Failure> {
    let text = prepared.describe()?;
    if global.json {
        print::json(&serde_json::json!({ "dry_run": text }))?;
    } else {
        text.lines().map(print::escape).try_for_each(print::line)?;
    }
    Ok(ExitCode::SUCCESS)
}
