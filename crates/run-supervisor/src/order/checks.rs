//! What an order may not ask for.

use std::time::Duration;

use gang_run::{Procs, Secrets};
use task_sweep::Sweep;

use crate::error::Error;
use crate::model::spec::{GangSpec, MAX_REPEATS, StoredSpec};

const MAX_NODES: u32 = 4096;
const MAX_PARENTS: usize = 1000;
const MAX_HANG_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

pub(super) fn check_limits(spec: &StoredSpec) -> Result<(), Error> {
    let counts = [
        ("nodes", spec.gang.nodes.get(), MAX_NODES),
        ("retries", spec.retries, MAX_REPEATS),
        ("resumes", spec.gang.resumes, MAX_REPEATS),
        ("restarts", spec.gang.restarts, MAX_REPEATS),
    ];
    let problem = if let Some((what, _, max)) = counts.iter().find(|(_, count, max)| count > max) {
        format!("a run has at most {max} {what}; ask for fewer")
    } else if spec.parents().count() > MAX_PARENTS {
        format!("a run waits for at most {MAX_PARENTS} others; name fewer")
    } else if spec.gang.hang_timeout.is_some_and(|it| it.is_zero() || it > MAX_HANG_TIMEOUT) {
        "the hang timeout must be above zero and at most 365 days; leave it out to have none".into()
    } else {
        return Ok(());
    };
    Err(Error::invalid(problem))
}

pub(super) fn check_sweep(sweep: &Sweep, gang: &GangSpec) -> Result<(), Error> {
    let refused = [
        (gang.nodes.get() > 1, "several nodes in one job; ask for more jobs"),
        (gang.plan.procs_per_node() != Procs::default(), "several ranks; ask for more slots"),
        (gang.resumes > 0, "resumes, because another job follows while tasks remain"),
        (gang.restarts > 0, "restarts; its tasks that failed can be rerun"),
        (gang.warn_before.is_some(), "a warning before the time limit; say how long a task takes"),
        (gang.hang_timeout.is_some(), "a hang timeout; start the command with `timeout`"),
    ];
    match refused.iter().find(|(is_asked_for, _)| *is_asked_for) {
        Some((_, what)) => Err(Error::invalid(format!("a sweep cannot have {what}"))),
        None => Ok(sweep.check(gang.time_limit)?),
    }
}

pub(super) fn check_secrets(needed: &[String], given: &Secrets) -> Result<(), Error> {
    let is_given = |name: &str| given.names().any(|it| it.to_string_lossy() == name);
    let what = match needed.iter().find(|name| !is_given(name)) {
        Some(name) => format!("the secret {name}"),
        None if given.names().len() == 0 => "secrets".to_owned(),
        None => return Ok(()),
    };
    Err(Error::invalid(format!("the run had {what}, and secrets are not kept; give them again")))
}
