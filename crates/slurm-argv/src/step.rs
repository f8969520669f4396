//! Steps: srun inside a batch script, and srun from outside into a running job.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::env_names::is_slurm_option;
use crate::error::{SpecError, agree, require};
use crate::job::check_counts;
use crate::script::check_command;
use crate::text::{Text, serde_through};
use crate::{EnvError, Environment, Invocation, JobRef, Marker, Tool, ToolEnv, Word};

/// srun splits its command at a lone `:`, even after `--`. So a word that starts with a colon
/// travels with one more, which this takes off again.
const UNESCAPE: &str = r#"for word do shift; set -- "$@" "${word#:}"; done; "#;

fn escape(word: &OsStr) -> OsString {
    let prefix = if word.as_bytes().starts_with(b":") { ":" } else { "" };
    [prefix.as_ref(), word].into_iter().collect()
}

/// An srun for use inside a job: one task on each node, and all end when one fails.
///
/// ```
/// use slurm_argv::{PerNode, Script, Word};
/// use std::num::NonZeroU32;
///
/// let srun = PerNode::new(NonZeroU32::try_from(4)?, NonZeroU32::try_from(8)?);
/// let script = Script::command(srun.words(["worker".into(), "--job".into(), Word::JobId]))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct PerNode {
    srun: OsString,
    nodes: NonZeroU32,
    cpus_per_task: NonZeroU32,
}

impl PerNode {
    /// A step on `nodes` nodes. Since 22.05 srun does not inherit the job's CPUs per task.
    pub fn new(nodes: NonZeroU32, cpus_per_task: NonZeroU32) -> Self {
        Self { srun: Tool::Srun.as_str().into(), nodes, cpus_per_task }
    }

    /// Names srun by its path, for a job whose `PATH` may not have it.
    pub fn srun_at(mut self, path: impl AsRef<Path>) -> Self {
        self.srun = path.as_ref().into();
        self
    }

    /// The words, srun's name first, that run `command`; for [`Script::command`](crate::Script::command).
    pub fn words(&self, command: impl IntoIterator<Item = Word>) -> Vec<Word> {
        let mut words = vec![Word::from(&self.srun)];
        let options = [
            format!("--nodes={}", self.nodes),
            format!("--ntasks={}", self.nodes),
            format!("--cpus-per-task={}", self.cpus_per_task),
        ];
        words.extend(options.map(Word::from));
        let fixed = ["--ntasks-per-node=1", "--kill-on-bad-exit=1", "--export=ALL", "--"];
        words.extend(fixed.map(Word::from));
        let command: Vec<Word> = command.into_iter().collect();
        if command.contains(&":".into()) {
            let wrapper = format!(r#"{UNESCAPE}exec "$@""#);
            words.extend(["/bin/sh", "-c", &wrapper, "sh"].map(Word::from));
            words.extend(
                command.iter().map(|w| w.literal().map_or(Word::JobId, |w| escape(w).into())),
            );
        } else {
            words.extend(command);
        }
        words
    }

    /// The same words, for a program that starts srun itself.
    pub fn argv(&self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<OsString> {
        let words = self.words(command.into_iter().map(Word::from));
        words.iter().filter_map(Word::literal).map(OsStr::to_owned).collect()
    }
}

/// A command to run inside a job that is running. It never allocates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepSpec(StepSpecBuilder);
serde_through!(StepSpec, StepSpecBuilder, |spec| &spec.0, StepSpecBuilder::build);

/// A [`StepSpec`] that is not checked yet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
#[must_use]
pub struct StepSpecBuilder {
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
}

impl StepSpec {
    /// One task on one node, sharing the job's CPUs, memory and GPUs with its other steps.
    pub fn builder(
        job: JobRef,
        command: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> StepSpecBuilder {
        StepSpecBuilder {
            job,
            command: command.into_iter().map(Text::new).collect(),
            nodes: None,
            tasks: None,
            cpus_per_task: None,
            chdir: None,
            environment: Environment::new(),
            exclusive: false,
        }
    }

    /// The job that the step runs in.
    #[must_use]
    pub fn job(&self) -> &JobRef {
        &self.0.job
    }

    /// The number of tasks.
    #[must_use]
    pub fn tasks(&self) -> NonZeroU32 {
        self.0.tasks.or(self.0.nodes).unwrap_or(NonZeroU32::MIN)
    }

    /// The call to srun. The tasks get `env`, the step's variables and Slurm's own.
    ///
    /// Given a `marker`, each task writes it and a newline to stderr just before it becomes the
    /// command. srun's exit code does not say whether a task ever started; the marker does.
    pub fn srun(&self, env: &ToolEnv, marker: Option<&Marker>) -> Invocation {
        let spec = &self.0;
        let mut call = Invocation::new(Tool::Srun, env, spec.job.cluster());
        call.option("jobid", spec.job.local());
        call.maybe("nodes", Some(spec.nodes.unwrap_or(NonZeroU32::MIN)));
        call.maybe("ntasks", Some(self.tasks()));
        call.maybe("cpus-per-task", spec.cpus_per_task);
        // Or srun would wait in silence while the job is suspended or its CPUs are in use.
        call.flag("immediate=10");
        if !spec.exclusive {
            call.flag("overlap");
        }
        call.flag("export=ALL");
        if let Some(folder) = &spec.chdir {
            call.option("chdir", &folder.0);
        }
        call.env.extend(spec.environment.iter().map(|(name, value)| (name.into(), value.into())));

        let mut words: Vec<OsString> =
            spec.chdir.iter().chain(&spec.command).map(|w| w.0.clone()).collect();
        let mut wrapper = String::new();
        if words.iter().any(|word| word == ":") {
            words = words.iter().map(|word| escape(word)).collect();
            wrapper += UNESCAPE;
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
        self.nodes = Some(count);
        self
    }

    /// Sets the number of tasks. The default is one for each node.
    pub fn tasks(mut self, count: NonZeroU32) -> Self {
        self.tasks = Some(count);
        self
    }

    /// Sets the CPUs of each task. By default the step has all that the job has on its nodes.
    pub fn cpus_per_task(mut self, count: NonZeroU32) -> Self {
        self.cpus_per_task = Some(count);
        self
    }

    /// Sets the tasks' folder, an absolute path. Where it is missing, no task starts.
    pub fn chdir(mut self, folder: impl AsRef<Path>) -> Self {
        self.chdir = Some(Text::new(folder.as_ref()));
        self
    }

    /// Sets the tasks' variables.
    pub fn environment(mut self, environment: Environment) -> Self {
        self.environment = environment;
        self
    }

    /// Asks for resources that no other step uses, and fails after 10 s if none are free.
    pub fn exclusive(mut self, exclusive: bool) -> Self {
        self.exclusive = exclusive;
        self
    }

    /// Checks the step, so that rendering it cannot fail.
    ///
    /// # Errors
    /// If the job, command, folder or a count is invalid, or a variable is an option to Slurm. srun
    /// has the step's variables as its own, so no policy can allow one of those here.
    pub fn build(self) -> Result<StepSpec, SpecError> {
        let rule = "name an array's task by its own number, its SLURM_JOB_ID, as srun 22.05 must";
        require(self.job.is_whole(), "job for a step", rule)?;
        check_command(self.command.iter().map(|word| Some(word.0.as_os_str())))?;
        check_counts([self.nodes, self.tasks], [self.cpus_per_task, None])?;
        let enough = self.tasks.is_none() || self.tasks >= self.nodes;
        agree(enough, "there are fewer tasks than nodes; ask for at least one task for each node")?;
        self.chdir.iter().try_for_each(|folder| folder.check_path("folder"))?;
        if let Some((name, _)) = self.environment.iter().find(|(name, _)| is_slurm_option(name)) {
            return Err(EnvError::SlurmOption(name.to_owned()).into());
        }
        Ok(StepSpec(self))
    }
}
