//! srun inside a batch script.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;

use crate::{Tool, Word};

/// srun splits its command at a lone `:`, even after `--`. So a word that starts with a colon
/// travels with one more, which this takes off again.
pub(crate) const UNESCAPE: &str = r#"for word do shift; set -- "$@" "${word#:}"; done; "#;

pub(crate) fn escape(word: &OsStr) -> OsString {
    let prefix = if word.as_bytes().starts_with(b":") { ":" } else { "" };
    [prefix.as_ref(), word].into_iter().collect()
}

/// The srun with which a batch script starts a command once on each of its nodes. When one task
/// fails, all are ended. Without it, a script runs on the job's first node alone.
///
/// ```
/// use slurm_argv::{JobSpec, Launcher, Script, Word};
/// use std::num::NonZeroU32;
///
/// let nodes = NonZeroU32::try_from(4)?;
/// let srun = Launcher::new(nodes).words([Word::from("worker"), Word::JobId]);
/// let job = JobSpec::builder("gang".parse()?, Script::command(srun)?).nodes(nodes).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Launcher {
    nodes: NonZeroU32,
    cpus_per_task: Option<NonZeroU32>,
}

impl Launcher {
    /// One task on each of this many nodes.
    pub fn new(nodes: NonZeroU32) -> Self {
        Self { nodes, cpus_per_task: None }
    }

    /// Sets the CPUs of each task. Repeat the job's number here: not every srun inherits it.
    pub fn cpus_per_task(self, count: NonZeroU32) -> Self {
        Self { cpus_per_task: Some(count), ..self }
    }

    /// `srun`, its options and `command`, for [`Script::command`](crate::Script::command). Name
    /// the program first.
    pub fn words(&self, command: impl IntoIterator<Item = impl Into<Word>>) -> Vec<Word> {
        let mut words = vec![Word::from(Tool::Srun.as_str())];
        words.extend(["nodes", "ntasks"].map(|name| format!("--{name}={}", self.nodes).into()));
        words.extend(self.cpus_per_task.map(|cpus| format!("--cpus-per-task={cpus}").into()));
        let fixed = ["--ntasks-per-node=1", "--kill-on-bad-exit=1", "--export=ALL", "--"];
        words.extend(fixed.map(Word::from));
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
}
