//! `doctor`: checks that runs can work at this site.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use console::style;
use openai4s_cluster::cluster_profile::Backend;
use openai4s_cluster::slurm_backend::{Finding, Health};
use openai4s_cluster::{Cancel, Cluster, Output, Request};
use serde::{Deserialize, Serialize};

use super::call::SiteCall;
use crate::failure::Failure;
use crate::global::Global;
use crate::interrupt::Interrupt;
use crate::progress::Progress;
use crate::target::Target;
use crate::{hints, print};

/// The job that `--dial` runs.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct DialJob {
    profile: String,
    time_limit: Duration,
}

pub(super) fn run(
    target: &Target,
    dial: bool,
    profile: Option<&str>,
    global: &Global,
) -> Result<(), Failure> {
    let faults = Cell::new(0);
    let report = |finding: Finding| {
        faults.set(faults.get() + usize::from(finding.health == Health::Fault));
        show(&finding, global)
    };
    let job = match target {
        Target::Local(cluster) => examine(cluster, profile, report)?,
        Target::Remote(remote) => {
            let call = SiteCall::Examine { profile: profile.map(str::to_owned) };
            let (findings, job): (Vec<Finding>, DialJob) = call.make(remote)?;
            findings.into_iter().try_for_each(report)?;
            job
        }
    };
    if dial && faults.get() == 0 {
        let request = probe(&job.profile).time_limit(job.time_limit);
        report(Finding::of("dial", dial_back(target, &request)?))?;
    }
    match faults.get() {
        0 => Ok(()),
        count => Err(Failure::new(
            "site_faulty",
            format_args!("{count} check(s) found a fault; each one says how to fix it"),
        )),
    }
}

/// Makes the checks that need no job, on the cluster's own host.
pub(super) fn examine(
    cluster: &Cluster,
    profile: Option<&str>,
    mut report: impl FnMut(Finding) -> Result<(), Failure>,
) -> Result<DialJob, Failure> {
    let config = cluster.config();
    let chosen = config
        .profile(profile)
        .or_else(|error| config.profiles().first().filter(|_| profile.is_none()).ok_or(error));
    let chosen = chosen.map_err(openai4s_cluster::Error::from)?;
    if config.profiles().iter().all(|it| it.backend() == Backend::Local) {
        let note = "no profile uses Slurm, so runs go to this machine; on a login node, `init` writes Slurm profiles";
        report(Finding::of("profiles", Ok::<_, &str>(note)))?;
    }
    let mut slurm_answers = true;
    for finding in cluster.slurm().examine(config, &Cancel::new()) {
        let is_essential = matches!(finding.check.as_str(), "tools" | "controller");
        slurm_answers &= !is_essential || finding.health != Health::Fault;
        report(finding)?;
    }
    check_requests(cluster).into_iter().try_for_each(&mut report)?;
    // If Slurm does not answer, this check would only report that a second time.
    if slurm_answers {
        let on_slurm = config.profiles().iter().find(|it| it.backend() == Backend::Slurm);
        let checked = cluster
            .order(&probe(on_slurm.unwrap_or(chosen).name()))
            .and_then(|order| Ok(cluster.runs().check(&order)?))
            .map_err(Failure::from);
        report(Finding::of(
            "folders and gate",
            checked.map(|host| {
                format!("the folders can be written, and workers would connect to {host}")
            }),
        ))?;
    }
    let time_limit = chosen.max_walltime().unwrap_or(Duration::MAX).min(Duration::from_secs(60));
    Ok(DialJob { profile: chosen.name().to_owned(), time_limit })
}

/// Returns a request for a command that does nothing.
fn probe(profile: &str) -> Request {
    Request::new(["/bin/sh", "-c", ":"]).profile(profile).chdir("/")
}

/// Finds what `run` would refuse or warn about, such as an ignored `SBATCH_PARTITION`. A warning
/// that several profiles share is reported once.
fn check_requests(cluster: &Cluster) -> Vec<Finding> {
    let mut findings = Vec::new();
    for profile in cluster.config().profiles() {
        let warnings = cluster.warnings(&probe(profile.name())).unwrap_or_else(|error| {
            findings.push(Finding::of("environment", Err::<&str, _>(Failure::from(error))));
            Vec::new()
        });
        for warning in warnings {
            let message = hints::with_hint(warning.code(), &warning, None);
            let mut finding = Finding::of("environment", Ok::<_, &str>(message));
            finding.health = Health::Warning;
            if !findings.contains(&finding) {
                findings.push(finding);
            }
        }
    }
    findings
}

fn dial_back(target: &Target, request: &Request) -> Result<Result<&'static str, String>, Failure> {
    let (interrupt, progress) = (Interrupt::catch()?, Progress::default());
    let output = Output::new(io::sink(), io::stderr());
    let show = |event| progress.show_event(&event, &interrupt.cancel);
    let ran = target
        .prepare(request)
        .and_then(|it| it.run(output, &interrupt.cancel, &interrupt.kill, show));
    progress.clear();
    let fault = ran.map_or_else(|error| Some(error.to_string()), |status| status.message);
    match (interrupt.exit_code(), fault) {
        (Some(code), Some(message)) => Err(Failure::new("interrupted", message).exit(code)),
        (_, fault) => Ok(fault.map_or(Ok("a job read the work folder and connected back"), Err)),
    }
}

fn show(finding: &Finding, global: &Global) -> Result<(), Failure> {
    if global.json {
        return print::json(finding);
    }
    let mark = match finding.health {
        Health::Ok => style("ok     ").green(),
        Health::Fault => style("FAULT  ").red(),
        _ => style("warning").yellow(),
    };
    let message: Vec<_> = finding.message.lines().map(print::escape).collect();
    print::line(format_args!(
        "{mark} {}: {}",
        print::escape(&finding.check),
        message.join("\n        ")
    ))
}
