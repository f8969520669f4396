//! Commands for use inside a batch job: srun, and the query for the job's time limit.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;

use crate::extra::SrunOptions;
use crate::ids::MpiPlugin;
use crate::invocation::Tool;
use crate::script::Word;

/// srun splits its command at a lone `:`, even after `--`. So a word that starts with a colon
/// is sent with one more, which this shell code takes off again.
pub(crate) const UNESCAPE: &str = r#"for word do shift; set -- "$@" "${word#:}"; done; "#;

/// srun inherits a CPU count from any of these, and then gives the step only that many CPUs.
const CPU_COUNTS: [&str; 4] =
    ["SLURM_CPUS_PER_GPU", "SLURM_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SRUN_CPUS_PER_TASK"];

/// squeue prints `[[DAYS-]HOURS:]MINUTES:SECONDS`. A leading zero would make a number octal.
const TIME_LIMIT: &str = r#"limit=$(squeue --noheader --all --states=all --jobs="$SLURM_JOB_ID" --Format=TimeLimit:40) || exit
set -f; set -- $limit; [ $# = 1 ] || exit 1
case $1 in UNLIMITED) echo unlimited; exit ;; *[!0-9:-]*) exit 1 ;; esac
IFS=:-; set -- $1
case $# in 2) set -- 0 0 "$@" ;; 3) set -- 0 "$@" ;; 4) ;; *) exit 1 ;; esac
echo $(((($1 * 24 + ${2#0} + 0) * 60 + ${3#0} + 0) * 60 + ${4#0} + 0))"#;

pub(crate) fn escape(word: &OsStr) -> OsString {
    let prefix = if word.as_bytes().starts_with(b":") { ":" } else { "" };
    [prefix.as_ref(), word].into_iter().collect()
}

/// Returns a command that, run inside a job, prints the job's current time limit in seconds, or
/// `unlimited`. A site's plugin or an administrator may have changed the limit that was requested.
/// The command fails if the controller does not answer.
#[must_use]
pub fn time_limit_command() -> [&'static str; 3] {
    ["/bin/sh", "-c", TIME_LIMIT]
}

/// Builds the srun command with which a batch script starts a program on each of its nodes.
///
/// When one task fails, srun ends the others. Without srun, a script runs only on the first node.
///
/// ```
/// use slurm_argv::{JobSpec, Launcher, Script, Word};
/// use std::num::NonZeroU32;
///
/// let nodes = NonZeroU32::try_from(4)?;
/// let srun = Launcher::new(nodes).overlap().words([Word::from("worker"), Word::JobId]);
/// let job = JobSpec::builder("gang".parse()?, Script::command(srun)?).nodes(nodes).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Launcher {
    nodes: NonZeroU32,
    tasks_per_node: NonZeroU32,
    cpus: Cpus,
    mpi: Option<MpiPlugin>,
    overlap: bool,
    extra: SrunOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cpus {
    Inherited,
    PerTask(NonZeroU32),
    All,
}

impl Launcher {
    /// Creates a launcher for one task on each of this many nodes.
    pub fn new(nodes: NonZeroU32) -> Self {
        Self {
            nodes,
            tasks_per_node: NonZeroU32::MIN,
            cpus: Cpus::Inherited,
            mpi: None,
            overlap: false,
            extra: SrunOptions::default(),
        }
    }

    /// Sets the CPUs of each task. Repeat the job's number here: not every srun inherits it.
    pub fn cpus_per_task(self, count: NonZeroU32) -> Self {
        Self { cpus: Cpus::PerTask(count), tasks_per_node: NonZeroU32::MIN, ..self }
    }

    /// Starts this many tasks on each node, numbered node by node. Each task can use all the CPUs
    /// and memory that the job has on its node, and there may be more tasks than CPUs. This
    /// replaces [`cpus_per_task`](Self::cpus_per_task).
    pub fn sharing_each_node(self, tasks_per_node: NonZeroU32) -> Self {
        Self { cpus: Cpus::All, tasks_per_node, ..self }
    }

    /// Sets the MPI plugin. The default is the site's `MpiDefault`.
    pub fn mpi(self, plugin: MpiPlugin) -> Self {
        Self { mpi: Some(plugin), ..self }
    }

    /// Leaves the job's resources free for other steps, so that a task can call srun itself.
    pub fn overlap(self) -> Self {
        Self { overlap: true, ..self }
    }

    /// Sets further options for srun.
    pub fn extra(self, options: SrunOptions) -> Self {
        Self { extra: options, ..self }
    }

    /// Returns the words that run `command` through srun, for
    /// [`Script::command`](crate::Script::command). The first word of `command` is the program.
    pub fn words(&self, command: impl IntoIterator<Item = impl Into<Word>>) -> Vec<Word> {
        let mut words = Vec::new();
        if self.cpus == Cpus::All {
            words.push(Word::from("env"));
            words.extend(CPU_COUNTS.iter().flat_map(|name| ["-u", name]).map(Word::from));
        }
        words.push(Tool::Srun.as_str().into());
        words.extend(self.options().iter().chain(self.extra.as_slice()).map(Word::from));
        words.push("--".into());
        let command: Vec<Word> = command.into_iter().map(Into::into).collect();
        if command.contains(&":".into()) {
            let wrapper = format!(r#"{UNESCAPE}exec "$@""#);
            words.extend(["/bin/sh", "-c", &wrapper, "sh"].map(Word::from));
            words.extend(command.into_iter().map(|word| match word {
                Word::Literal(text) => Word::Literal(escape(&text)),
                Word::JobId => word,
            }));
        } else {
            words.extend(command);
        }
        words
    }

    fn options(&self) -> Vec<String> {
        let tasks = self.nodes.saturating_mul(self.tasks_per_node);
        let mut options = vec![format!("--nodes={}", self.nodes), format!("--ntasks={tasks}")];
        if let Cpus::PerTask(count) = self.cpus {
            options.push(format!("--cpus-per-task={count}"));
        }
        options.push(format!("--ntasks-per-node={}", self.tasks_per_node));
        if self.tasks_per_node > NonZeroU32::MIN {
            // A site's WaitTime would end the step once the first of a node's tasks has exited.
            options.extend(["--overcommit", "--distribution=block", "--wait=0"].map(String::from));
        }
        if self.cpus == Cpus::All {
            // A site's default binding could still pin each task to one core.
            options.push("--cpu-bind=none".to_owned());
        }
        options.extend(self.mpi.iter().map(|plugin| format!("--mpi={plugin}")));
        options.extend(self.overlap.then(|| "--overlap".to_owned()));
        options.extend(["--kill-on-bad-exit=1", "--export=ALL"].map(String::from));
        options
    }
}
