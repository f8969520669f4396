//! How an attempt's jobs are named, and on which cluster they are.

use run_supervisor::{Attempt, BackendError, JobId, Placement};
use serde::de::Error as _;
use slurm_broker::slurm_argv::{ClusterName, JobName, JobRef, SpecError};

use crate::error::{invalid, invalid_placement};

const MAX_JOB_NAME: usize = 180;
/// The most that a run's name takes of a job's name.
const MAX_LABEL: usize = 64;

/// The part of the settings that is needed to find a job. It is borrowed from the placement,
/// because a lookup reads it for each of thousands of runs.
#[derive(Debug)]
pub(crate) struct JobAddress<'a> {
    prefix: &'a str,
    pub(crate) cluster: Option<ClusterName>,
    /// Whether the job may go to any of several partitions.
    pub(crate) has_several_partitions: bool,
}

impl<'a> JobAddress<'a> {
    pub(crate) fn of(placement: &'a Placement) -> Result<Self, BackendError> {
        let text = |key| placement.settings.get(key)?.as_str();
        let no_prefix = || invalid_placement(serde_json::Error::missing_field("prefix"));
        Ok(Self {
            prefix: text("prefix").ok_or_else(no_prefix)?,
            cluster: text("cluster").map(str::parse).transpose().map_err(invalid)?,
            has_several_partitions: text("partition").is_some_and(|names| names.contains(',')),
        })
    }

    pub(crate) fn job_name(&self, attempt: &Attempt<'_>) -> Result<JobName, BackendError> {
        job_name(attempt.name, self.prefix, attempt.token).map_err(invalid)
    }

    pub(crate) fn job_ref(&self, job: &JobId) -> Result<JobRef, BackendError> {
        Ok(job.as_str().parse::<JobRef>().map_err(invalid)?.on_cluster(self.cluster.clone()))
    }

    pub(crate) fn job_refs(&self, jobs: &[JobId]) -> Result<Vec<JobRef>, BackendError> {
        jobs.iter().map(|job| self.job_ref(job)).collect()
    }
}

pub(crate) fn job_id(job: &JobRef) -> Result<JobId, BackendError> {
    let id = job.number().to_string().parse();
    id.map_err(|error| BackendError::new("invalid_job_id", error))
}

/// Returns `LABEL-PREFIX-TOKEN`, or `PREFIX-TOKEN` for a run without a name. Jobs in the queue are
/// found by the result, so it must never change.
pub(crate) fn job_name(
    label: Option<&str>,
    prefix: &str,
    token: &str,
) -> Result<JobName, SpecError> {
    let Some(label) = label else { return [prefix, token].join("-").parse() };
    let is_allowed = |c: &char| c.is_ascii_alphanumeric() || "_.:@-".contains(*c);
    let label = label.chars().take(MAX_LABEL).map(|c| if is_allowed(&c) { c } else { '_' });
    let room = MAX_JOB_NAME.saturating_sub(token.len() + 1);
    let start: String = label.chain(['-']).chain(prefix.chars()).take(room).collect();
    format!("{start}-{token}").parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_id_is_on_the_cluster_that_the_settings_name() {
        let settings = serde_json::json!({"prefix": "p", "cluster": "north", "partition": null});
        let placement = Placement::new("slurm", settings);
        let job = JobAddress::of(&placement).unwrap().job_ref(&"7".parse().unwrap());
        assert_eq!(job.unwrap().to_string(), "7;north");
    }

    #[test]
    fn any_label_gives_a_valid_name_that_keeps_the_token() {
        let name = |label, prefix| job_name(label, prefix, "tok_1").unwrap().to_string();
        assert_eq!(name(None, "p"), "p-tok_1");
        assert_eq!(name(Some("lr=0.1, été\n"), "p"), "lr_0.1___t__-p-tok_1");
        let (label, prefix) = ("l".repeat(500), "p".repeat(174));
        let longest = name(Some(&label), &prefix);
        assert_eq!(longest, format!("{}-{}-tok_1", &label[..64], &prefix[..109]));
    }
}
