//! Checks that a site and its profiles work, without submitting anything.

use std::fmt::Display;

use cluster_profile::{Backend, Config, Profile};
use run_supervisor::BackendError;
use serde::{Deserialize, Serialize};
use slurm_broker::slurm_argv::{JobSpec, Script, Tool};
use slurm_broker::slurm_parse::ErrorClass;
use slurm_broker::{Cancel, Partition};

use crate::address::job_name;
use crate::backend::{REQUIRED_TOOLS, Slurm};
use crate::error::{failed, invalid};
use crate::settings::Settings;

/// The result of one check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    /// The check passed.
    Ok,
    /// Runs work, with a drawback.
    Warning,
    /// Some runs will not work.
    Fault,
}

/// One check of a site, and its result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was checked.
    pub check: String,
    /// The result.
    pub health: Health,
    /// What was found. For a fault or a warning, it also says how to fix it.
    pub message: String,
}

impl Finding {
    /// Creates a finding that is [`Health::Ok`] for `Ok`, and [`Health::Fault`] for `Err`.
    pub fn of(check: impl Into<String>, result: Result<impl Display, impl Display>) -> Self {
        let (health, message) = match result {
            Ok(found) => (Health::Ok, found.to_string()),
            Err(fault) => (Health::Fault, fault.to_string()),
        };
        Self { check: check.into(), health, message }
    }

    fn warning(check: impl Into<String>, message: impl Display) -> Self {
        Self { check: check.into(), health: Health::Warning, message: message.to_string() }
    }
}

impl Slurm {
    /// Checks the tools, the controller and accounting, and tests each Slurm profile with `sbatch
    /// --test-only`. It submits nothing, and returns no findings if no profile uses Slurm.
    ///
    /// ```
    /// use slurm_backend::{Cancel, Health, Slurm, cluster_profile::Config};
    ///
    /// let config = Config::parse("[profiles.small]", "cluster.toml")?;
    /// let findings = Slurm::new([("PATH", "/nowhere")]).examine(&config, &Cancel::new());
    /// assert_eq!((findings[0].check.as_str(), findings[0].health), ("tools", Health::Fault));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    #[doc(alias = "doctor")]
    pub fn examine(&self, config: &Config, cancel: &Cancel) -> Vec<Finding> {
        let profiles: Vec<&Profile> =
            config.profiles().iter().filter(|it| it.backend() == Backend::Slurm).collect();
        if profiles.is_empty() {
            return Vec::new();
        }
        let tools = REQUIRED_TOOLS.into_iter().chain([Tool::Sacct, Tool::Sinfo, Tool::Scontrol]);
        let version = tools
            .into_iter()
            .try_for_each(|tool| self.broker.locate(tool).map(drop))
            .and_then(|()| self.broker.version(cancel));
        let mut findings =
            vec![Finding::of("tools", version.as_ref().map(|version| format!("Slurm {version}")))];
        if version.is_err() {
            return findings;
        }
        let partitions = self.broker.partitions(None, cancel);
        let hidden = partitions.as_ref().is_err_and(is_hidden_by_site);
        findings.push(match &partitions {
            _ if hidden => Finding::warning(
                "controller",
                "it hides its partitions, so take the profiles' limits from the site's manual",
            ),
            answer => Finding::of(
                "controller",
                answer
                    .as_ref()
                    .map(|found| format!("it answers, with {} partition(s)", found.len())),
            ),
        });
        findings.push(match self.broker.has_accounting(cancel) {
            Ok(false) => Finding::warning(
                "accounting",
                "it is off, so a run whose job the queue has forgotten is judged by its own files, and a preemption may then be reported as a lost worker",
            ),
            answer => Finding::of("accounting", answer.map(|_| "it answers")),
        });
        for profile in profiles.into_iter().filter(|_| hidden || partitions.is_ok()) {
            let check = format!("profile {}", profile.name());
            let ours =
                |it: &&Partition| profile.partition().map_or(it.is_default, |name| name == it.name);
            let partition = partitions
                .iter()
                .flatten()
                .find(ours)
                .filter(|_| profile.slurm_cluster().is_none());
            let accepted =
                match partition.and_then(|partition| exceeded_limit(partition, profile, false)) {
                    Some(fault) => Err(fault),
                    None => self
                        .test_profile(config, profile, cancel)
                        .map_err(|error| format!("{error}; correct the profile in cluster.toml")),
                };
            findings.push(
                match partition.and_then(|partition| exceeded_limit(partition, profile, true)) {
                    Some(drawback) if accepted.is_ok() => Finding::warning(check, drawback),
                    _ => Finding::of(check, accepted.map(|()| "Slurm would accept it")),
                },
            );
        }
        findings
    }

    /// Asks whether Slurm would accept the profile's default job.
    pub(crate) fn test_profile(
        &self,
        config: &Config,
        profile: &Profile,
        cancel: &Cancel,
    ) -> Result<(), BackendError> {
        let settings = Settings::of(config, profile);
        settings.check()?;
        let job = |script| {
            let job = JobSpec::builder(job_name(None, config.job_name_prefix(), "doctor")?, script);
            settings.apply(job.chdir("/"), profile.nodes(), profile.walltime())?.build()
        };
        let job = Script::command(["true"]).and_then(job).map_err(invalid)?;
        self.broker.test_only(&job, cancel).map(drop).map_err(|error| failed(&error))
    }
}

/// Whether sinfo failed as it does under `PrivateData=partitions`.
pub(crate) fn is_hidden_by_site(error: &slurm_broker::Error) -> bool {
    error.class() == Some(ErrorClass::Permission)
}

pub(crate) fn max_job_nodes(partition: &Partition) -> usize {
    partition.nodes.len().min(partition.max_nodes.map_or(usize::MAX, |most| most as usize))
}

/// Describes a request that Slurm may accept and then never start, in the profile's defaults or at
/// its maxima.
fn exceeded_limit(partition: &Partition, profile: &Profile, check_maxima: bool) -> Option<String> {
    let (prefix, time, nodes) = if check_maxima {
        ("max_", profile.max_walltime(), profile.max_nodes())
    } else {
        ("", profile.walltime(), profile.nodes())
    };
    let name = &partition.name;
    // A QoS can lift the partition's limits, so with one only Slurm can tell.
    let most =
        if profile.qos().is_none() { max_job_nodes(partition) } else { partition.nodes.len() };
    match partition.time_limit.filter(|limit| time.is_some_and(|time| time > *limit)) {
        Some(limit) if check_maxima || profile.qos().is_none() => Some(format!(
            "partition {name} has a time limit of {0} s; set {prefix}walltime_s to at most {0}",
            limit.as_secs()
        )),
        _ if nodes.get() as usize > most => Some(format!(
            "partition {name} gives a job {most} node(s); set {prefix}nodes to at most {most}"
        )),
        _ => (check_maxima && !partition.is_up).then(|| {
            format!(
                "partition {name} is not up, so its jobs will wait; ask the site's administrators"
            )
        }),
    }
}
