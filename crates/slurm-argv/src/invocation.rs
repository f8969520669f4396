//! One run of one of Slurm's tools.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use crate::env::ToolEnv;
use crate::ids::ClusterName;
use crate::text::is_shell_literal;

/// One of Slurm's programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Tool {
    /// Submits a job.
    Sbatch,
    /// Runs a step.
    Srun,
    /// Lists the controller's jobs.
    Squeue,
    /// Lists accounting's jobs.
    Sacct,
    /// Cancels or signals jobs.
    Scancel,
    /// Lists partitions and nodes.
    Sinfo,
    /// Shows the controller's records.
    Scontrol,
}

impl Tool {
    /// Returns the program's file name.
    #[must_use]
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Sbatch => "sbatch",
            Self::Srun => "srun",
            Self::Squeue => "squeue",
            Self::Sacct => "sacct",
            Self::Scancel => "scancel",
            Self::Sinfo => "sinfo",
            Self::Scontrol => "scontrol",
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// One call to a tool: its arguments, its whole environment and its standard input.
///
/// Run it without a shell and without other variables, as [`command`](Self::command) does.
///
/// `Display` shows the command line as bash would read it, with control characters escaped.
///
/// ```
/// use slurm_argv::{Invocation, Tool, ToolEnv};
///
/// let call = Invocation::version(Tool::Sbatch, &ToolEnv::default());
/// assert_eq!(call.to_string(), "sbatch --version");
/// ```
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct Invocation {
    tool: Tool,
    pub(crate) args: Vec<OsString>,
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) stdin: Vec<u8>,
}

impl Invocation {
    pub(crate) fn new(tool: Tool, env: &ToolEnv, cluster: Option<&ClusterName>) -> Self {
        let mut call = Self { tool, args: Vec::new(), env: env.0.clone(), stdin: Vec::new() };
        call.option_if_some("clusters", cluster);
        call
    }

    /// A call whose output is read: times in seconds since 1970, and array lists uncut.
    pub(crate) fn query(tool: Tool, env: &ToolEnv, cluster: Option<&ClusterName>) -> Self {
        let mut call = Self::new(tool, env, cluster);
        call.env.insert("SLURM_TIME_FORMAT".into(), "%s".into());
        call.env.insert("SLURM_BITSTR_LEN".into(), "0".into());
        call
    }

    pub(crate) fn flag(&mut self, name: &str) {
        self.args.push(format!("--{name}").into());
    }

    /// The value shares a word with its option, so it cannot be read as another.
    pub(crate) fn option(&mut self, name: &str, value: impl AsRef<OsStr>) {
        let mut word = OsString::from(format!("--{name}="));
        word.push(value);
        self.args.push(word);
    }

    pub(crate) fn option_if_some(&mut self, name: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.option(name, value.to_string());
        }
    }

    /// Returns a call that makes a tool print its release, such as `slurm 24.11.5`.
    pub fn version(tool: Tool, env: &ToolEnv) -> Self {
        let mut call = Self::new(tool, env, None);
        call.flag("version");
        call
    }

    /// Returns the program to run.
    #[must_use]
    pub fn tool(&self) -> Tool {
        self.tool
    }

    /// Returns the arguments, without the program's name.
    #[must_use]
    pub fn args(&self) -> &[OsString] {
        &self.args
    }

    /// Iterates over the whole environment.
    pub fn env(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    /// Returns the standard input. For sbatch, this is the script.
    #[must_use]
    pub fn stdin(&self) -> &[u8] {
        &self.stdin
    }

    /// Returns a [`Command`] with these arguments and exactly this environment. You must pipe
    /// [`stdin`](Self::stdin) to it yourself.
    #[must_use]
    pub fn command(&self) -> Command {
        let mut command = Command::new(self.tool.as_str());
        command.args(&self.args).env_clear().envs(&self.env);
        command
    }
}

impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.tool.as_str())?;
        self.args.iter().try_for_each(|arg| {
            f.write_char(' ')?;
            show(arg, f)
        })
    }
}

fn show(word: &OsStr, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match word.to_str().filter(|text| !text.contains(char::is_control)) {
        Some(text) if is_shell_literal(word) => f.write_str(text),
        Some(text) => write!(f, "'{}'", text.replace('\'', r"'\''")),
        None => write!(f, "$'{}'", word.as_bytes().escape_ascii()),
    }
}

impl fmt::Debug for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invocation")
            .field("tool", &self.tool)
            .field("args", &self.args)
            .field("env", &self.env.keys())
            .finish_non_exhaustive()
    }
}
