//! What a job asks for, checked or not. Its serde form is that of a `JobSpec`.

use std::num::NonZeroU32;

use super::options::{Array, Dependency, OutputFile};
use super::resources::{Gpus, Memory};
use crate::cancel::{Recipients, Signal};
use crate::env::Environment;
use crate::extra::ExtraOptions;
use crate::ids::{ClusterName, JobName};
use crate::script::Script;
use crate::text::Text;

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub(super) struct JobFields {
    pub(super) name: JobName,
    pub(super) script: Script,
    pub(super) comment: Option<String>,
    pub(super) cluster: Option<ClusterName>,
    pub(super) partition: Option<String>,
    pub(super) qos: Option<String>,
    pub(super) account: Option<String>,
    pub(super) constraint: Option<String>,
    pub(super) reservation: Option<String>,
    pub(super) nodes: Option<NonZeroU32>,
    pub(super) tasks: Option<NonZeroU32>,
    pub(super) tasks_per_node: Option<NonZeroU32>,
    pub(super) cpus_per_task: Option<NonZeroU32>,
    pub(super) memory: Option<Memory>,
    pub(super) gpus: Option<Gpus>,
    pub(super) time_limit_s: Option<u64>,
    pub(super) warning: Option<TimeLimitSignal>,
    pub(super) array: Option<Array>,
    pub(super) chdir: Option<Text>,
    pub(super) stdout: Option<OutputFile>,
    pub(super) stderr: Option<OutputFile>,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(super) append_output: bool,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(super) exclusive: bool,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(super) requeue: bool,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(super) dependencies: Vec<Dependency>,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(super) environment: Environment,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(super) extra: ExtraOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub(super) struct TimeLimitSignal {
    pub(super) signal: Signal,
    pub(super) to: Recipients,
    pub(super) before_s: u64,
}

impl JobFields {
    pub(super) fn new(name: JobName, script: Script) -> Self {
        Self {
            name,
            script,
            comment: None,
            cluster: None,
            partition: None,
            qos: None,
            account: None,
            constraint: None,
            reservation: None,
            nodes: None,
            tasks: None,
            tasks_per_node: None,
            cpus_per_task: None,
            memory: None,
            gpus: None,
            time_limit_s: None,
            warning: None,
            array: None,
            chdir: None,
            stdout: None,
            stderr: None,
            append_output: false,
            exclusive: false,
            requeue: false,
            dependencies: Vec::new(),
            environment: Environment::new(),
            extra: ExtraOptions::default(),
        }
    }
}
