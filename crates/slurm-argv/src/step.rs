//! srun from outside, into a running job.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::path::Path;

use crate::counts::Counts;
use crate::env::{Environment, ToolEnv};
use crate::env_policy::is_slurm_option;
use crate::error::{EnvError, SpecError, require};
use crate::extra::SrunOptions;
use crate::ids::JobRef;
use crate::invocation::{Invocation, Tool};
use crate::launcher::{UNESCAPE, escape};
use crate::query::Marker;
use crate::script::check_command;
use crate::text::{Text, impl_validated_serde};

/// A command to run inside a job that is already running. It never creates an allocation.
///
/// ```
/// use slurm_argv::{StepSpec, ToolEnv};
///
/// let step = StepSpec::builder("12".parse()?, ["nvidia-smi"]).build()?;
/// assert!(step.srun(&ToolEnv::default(), None).args().contains(&"--jobid=12".into()));
/// # Ok::<(), slurm_argv::SpecError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepSpec(StepFields);
impl_validated_serde!(StepSpec, StepFields, |spec| &spec.0, StepFields::check);

/// A builder for a [`StepSpec`]. Nothing is checked until [`build`](Self::build).
#[derive(Clone, Debug)]
#[must_use]
pub struct StepSpecBuilder(StepFields);

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
struct StepFields {
    job: JobRef,
    command: Vec<Text>,
    nodes: Option<NonZeroU32>,
    tasks: Option<NonZeroU32>,
    cpus_per_task: Option<NonZeroU32>,
    chdir: Option<Text>,
    #[cfg_attr(feature = "serde", serde(default))]
    environment: Environment,
    #[cfg_attr(feature = "serde", serde(default))]
    exclusive: bool,
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "SrunOptions::is_empty"))]
    extra: SrunOptions,
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "std::ops::Not::not"))]
    withhold_tool_env: bool,
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    first_node: Option<u32>,
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "std::ops::Not::not"))]
    unbuffered: bool,
}

impl StepSpec {
    /// Creates a builder for one task on one node. The task shares the job's CPUs, memory and GPUs
    /// with the job's other steps.
    ///
    /// `job` must be a plain number. For an array task or a component, use its own `SLURM_JOB_ID`.
    pub fn builder(
        job: JobRef,
        command: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> StepSpecBuilder {
        StepSpecBuilder(StepFields {
            job,
            command: command.into_iter().map(Text::new).collect(),
            nodes: None,
            tasks: None,
            cpus_per_task: None,
            chdir: None,
            environment: Environment::new(),
            exclusive: false,
            extra: SrunOptions::default(),
            withhold_tool_env: false,
            first_node: None,
            unbuffered: false,
        })
    }

    /// Returns the job that the step runs in.
    #[must_use]
    pub fn job(&self) -> &JobRef {
        &self.0.job
    }

    /// Returns the number of tasks.
    #[must_use]
    pub fn tasks(&self) -> NonZeroU32 {
        self.0.tasks.or(self.0.nodes).unwrap_or(NonZeroU32::MIN)
    }

    /// Returns the call to srun. The tasks get `env`, the step's variables and Slurm's own
    /// variables.
    ///
    /// With a `marker`, each task writes the marker and a newline to stderr just before it executes
    /// the command. That tells you whether a task started, which srun's exit code does not.
    pub fn srun(&self, env: &ToolEnv, marker: Option<&Marker>) -> Invocation {
        let spec = &self.0;
        let mut call = Invocation::new(Tool::Srun, env, spec.job.cluster());
        call.option("jobid", spec.job.local());
        call.option_if_some("nodes", Some(spec.nodes.unwrap_or(NonZeroU32::MIN)));
        call.option_if_some("ntasks", Some(self.tasks()));
        call.option_if_some("cpus-per-task", spec.cpus_per_task);
        call.option_if_some("relative", spec.first_node);
        if spec.unbuffered {
            call.flag("unbuffered");
        }
        // Or srun would wait in silence while the job is suspended or its CPUs are in use.
        call.flag("immediate=10");
        if !spec.exclusive {
            call.flag("overlap");
        }
        call.flag("export=ALL");
        if let Some(folder) = &spec.chdir {
            call.option("chdir", &folder.0);
        }
        call.args.extend(spec.extra.as_slice().iter().map(OsString::from));
        call.env.extend(spec.environment.iter().map(|(name, value)| (name.into(), value.into())));

        let mut words: Vec<OsString> =
            spec.chdir.iter().chain(&spec.command).map(|w| w.0.clone()).collect();
        let mut wrapper = String::new();
        if words.iter().any(|word| word == ":") {
            words = words.iter().map(|word| escape(word)).collect();
            wrapper += UNESCAPE;
        }
        let is_own = |name: &&str| spec.environment.iter().any(|(own, _)| own == *name);
        for name in env.added_names().filter(|name| spec.withhold_tool_env && !is_own(name)) {
            wrapper += &format!("unset {name}; ");
        }
        if spec.chdir.is_some() {
            // Slurm would run the task in /tmp.
            wrapper += r#"cd -P "$1" || exit 125; shift; "#;
        }
        if let Some(marker) = marker {
            wrapper += &format!("echo '{marker}' >&2; ");
        }
        wrapper += r#"exec "$@""#;
        call.args.extend(["--", "/bin/sh", "-c", &wrapper, "sh"].map(OsString::from));
        call.args.extend(words);
        call
    }
}

impl StepSpecBuilder {
    /// Sets the number of nodes. The default is one.
    pub fn nodes(mut self, count: NonZeroU32) -> Self {
        self.0.nodes = Some(count);
        self
    }

    /// Starts the step at this node of the job, counted from 0. By default Slurm chooses the nodes.
    #[doc(alias = "relative")]
    pub fn first_node(mut self, index: u32) -> Self {
        self.0.first_node = Some(index);
        self
    }

    /// Passes output on without waiting for the end of a line. Slurm then makes each task's stdout
    /// a pseudo-terminal that changes no byte.
    pub fn unbuffered(mut self, unbuffered: bool) -> Self {
        self.0.unbuffered = unbuffered;
        self
    }

    /// Sets the number of tasks. The default is one for each node.
    pub fn tasks(mut self, count: NonZeroU32) -> Self {
        self.0.tasks = Some(count);
        self
    }

    /// Sets the CPUs of each task. By default the step has all that the job has on its nodes.
    pub fn cpus_per_task(mut self, count: NonZeroU32) -> Self {
        self.0.cpus_per_task = Some(count);
        self
    }

    /// Sets the tasks' working directory, an absolute path. If it is missing on a node, the command
    /// does not start there.
    pub fn chdir(mut self, folder: impl AsRef<Path>) -> Self {
        self.0.chdir = Some(Text::new(folder.as_ref()));
        self
    }

    /// Sets the tasks' variables.
    pub fn environment(mut self, environment: Environment) -> Self {
        self.0.environment = environment;
        self
    }

    /// Asks for resources that no other step uses, and fails after 10 s if none are free.
    pub fn exclusive(mut self, exclusive: bool) -> Self {
        self.0.exclusive = exclusive;
        self
    }

    /// Sets further options for srun.
    pub fn extra(mut self, options: SrunOptions) -> Self {
        self.0.extra = options;
        self
    }

    /// Unsets the variables that were added with [`ToolEnv::with`] before the command starts. By
    /// default the tasks get srun's whole environment.
    pub fn withhold_tool_env(mut self, withhold: bool) -> Self {
        self.0.withhold_tool_env = withhold;
        self
    }

    /// Checks the step, so that rendering it cannot fail.
    ///
    /// # Errors
    /// If the job, command, directory or a count is invalid, or a variable is an option to Slurm.
    /// No policy can allow such a variable here, because srun itself would read it.
    pub fn build(self) -> Result<StepSpec, SpecError> {
        self.0.check()
    }
}

impl StepFields {
    fn check(self) -> Result<StepSpec, SpecError> {
        let rule = "give an array task's own number, its SLURM_JOB_ID, because srun 22.05 accepts no other form";
        require(self.job.is_whole(), "job for a step", rule)?;
        check_command(self.command.iter().map(|word| Some(word.0.as_os_str())))?;
        let Self { nodes, tasks, cpus_per_task, .. } = self;
        Counts { nodes, tasks, tasks_per_node: None, cpus_per_task }.check()?;
        self.chdir.iter().try_for_each(|folder| folder.check_path("folder"))?;
        if let Some((name, _)) = self.environment.iter().find(|(name, _)| is_slurm_option(name)) {
            return Err(EnvError::SlurmOption { name: name.to_owned() }.into());
        }
        Ok(StepSpec(self))
    }
}
