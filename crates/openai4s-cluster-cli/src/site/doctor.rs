//! `doctor`: checks that runs can work at this site.

use std::io;
use std::time::Duration;

use console::style;
use openai4s_cluster::cluster_profile::{Backend, Profile};
use openai4s_cluster::slurm_backend::{Finding, Health};
use openai4s_cluster::{Cancel, Cluster, Output, Request};

use crate::failure::Failure;
use crate::global::Global;
use crate::interrupt::Interrupt;
use crate::progress::Progress;
use crate::{hints, print};

pub(super) fn run(
    cluster: &Cluster,
    dial: bool,
    profile: Option<&str>,
    global: &Global,
) -> Result<(), Failure> {
    let config = cluster.config();
    let chosen = config
        .profile(profile)
        .or_else(|error| config.profiles().first().filter(|_| profile.is_none()).ok_or(error));
    let chosen = chosen.map_err(openai4s_cluster::Error::from)?;
    let mut faults = 0;
    let mut report = |finding: Finding| {
        faults += usize::from(finding.health == Health::Fault);
        show(&finding, global).map(|()| faults)
    };
    let mut found = 0;
    if config.profiles().iter().all(|it| it.backend() == Backend::Local) {
        let note = "no profile uses Slurm, so runs go to this machine; on a login node, `init` writes Slurm profiles";
        report(Finding::of("profiles", Ok::<_, &str>(note)))?;
    }
    let mut slurm_answers = true;
    for finding in cluster.slurm().examine(config, &Cancel::new()) {
        let is_essential = matches!(finding.check.as_str(), "tools" | "controller");
        slurm_answers &= !is_essential || finding.health != Health::Fault;
        found = report(finding)?;
    }
    for finding in check_requests(cluster) {
        found = report(finding)?;
    }
    // If Slurm does not answer, this check would only report that a second time.
    if slurm_answers {
        let on_slurm = config.profiles().iter().find(|it| it.backend() == Backend::Slurm);
        let checked = cluster
            .order(&probe(on_slurm.unwrap_or(chosen)))
            .and_then(|order| Ok(cluster.runs().check(&order)?))
            .map_err(Failure::from);
        found = report(Finding::of(
            "folders and gate",
            checked.map(|host| {
                format!("the folders can be written, and workers would connect to {host}")
            }),
        ))?;
    }
    if dial && found == 0 {
        let minute = chosen.max_walltime().unwrap_or(Duration::MAX).min(Duration::from_secs(60));
        found =
            report(Finding::of("dial", dial_back(cluster, &probe(chosen).time_limit(minute))?))?;
    }
    match found {
        0 => Ok(()),
        count => Err(Failure::new(
            "site_faulty",
            format_args!("{count} check(s) found a fault; each one says how to fix it"),
        )),
    }
}

/// Returns a request for a command that does nothing.
fn probe(profile: &Profile) -> Request {
    Request::new(["/bin/sh", "-c", ":"]).profile(profile.name()).chdir("/")
}

/// Finds what `run` would refuse or warn about, such as an ignored `SBATCH_PARTITION`. A warning
/// that several profiles share is reported once.
fn check_requests(cluster: &Cluster) -> Vec<Finding> {
    let mut findings = Vec::new();
    for profile in cluster.config().profiles() {
        let warnings = cluster.warnings(&probe(profile)).unwrap_or_else(|error| {
            findings.push(Finding::of("environment", Err::<&str, _>(Failure::from(error))));
            Vec::new()
        });
        for warning in warnings {
            let mut finding =
                Finding::of("environment", Ok::<_, &str>(hints::warning_message(&warning)));
            finding.health = Health::Warning;
            if !findings.contains(&finding) {
                findings.push(finding);
            }
        }
    }
    findings
}

fn dial_back(
    cluster: &Cluster,
    request: &Request,
) -> Result<Result<&'static str, String>, Failure> {
    let (interrupt, progress) = (Interrupt::catch()?, Progress::default());
    let output = Output::new(io::sink(), io::stderr());
    let ran = cluster.run(request, output, &interrupt.cancel, |event| {
        progress.show_event(&event, &interrupt.cancel)
    });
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
