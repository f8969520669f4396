//! What a gang is to run.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::num::NonZeroU32;
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::environment;
use crate::error::Error;
use crate::interface;
use crate::limits::MAX_PROCS;
use crate::os_text::{Env, OsText, Pairs, check_env, check_word, owned};
use crate::pin::Pin;

const MAX_PINS: usize = 4096;
const MAX_SETUP_LINES: usize = 1024;
/// What Linux lets a program's arguments and environment take, with the usual stack limit.
const MAX_BYTES: usize = 2 << 20;

/// How many ranks each node runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Procs {
    /// A fixed number of ranks, up to 256.
    Count(NonZeroU32),
    /// One rank for each GPU that the node's worker sees. Every node must see the same number.
    PerGpu,
}

impl Default for Procs {
    /// One rank.
    fn default() -> Self {
        Self::Count(NonZeroU32::MIN)
    }
}

/// A command, with everything that a node needs to start it.
///
/// Its JSON form is stable. `Debug` shows the program and the names of the variables, but no
/// argument, value or setup line.
///
/// ```
/// use gang_run::{Plan, Procs};
///
/// let plan = Plan::builder(["python", "train.py"])
///     .chdir("/scratch/project")
///     .procs_per_node(Procs::PerGpu)
///     .setup(["module load cuda"])
///     .build()?
///     .inheriting(std::env::vars_os())?;
/// assert_eq!(plan.command(), ["python", "train.py"]);
/// # Ok::<(), gang_run::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
#[doc(alias = "CommandSpec")]
pub struct Plan {
    command: Vec<OsString>,
    folder: PathBuf,
    procs_per_node: Procs,
    env: Env,
    pins: Vec<Pin>,
    setup: Vec<String>,
    interface: Option<String>,
}

/// Builds a [`Plan`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PlanBuilder(Plan);

impl Plan {
    /// Creates a builder for `command`, which is a program and its arguments. No shell interprets
    /// them.
    pub fn builder(command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> PlanBuilder {
        let command = command.into_iter().map(|word| word.as_ref().to_owned()).collect();
        let (procs_per_node, env, pins, setup, interface) = Default::default();
        PlanBuilder(Self {
            command,
            folder: ".".into(),
            procs_per_node,
            env,
            pins,
            setup,
            interface,
        })
    }

    /// Adds the caller's basic variables, unless the plan sets them itself. They are `PATH`,
    /// `HOME`, `USER`, `LOGNAME`, `SHELL`, `TZ`, `VIRTUAL_ENV`, `CONDA_PREFIX`, `OMP_NUM_THREADS`,
    /// `PYTHONUNBUFFERED` and the locale's. All others are ignored.
    ///
    /// # Errors
    /// [`Error::Nul`] or [`Error::TooLarge`].
    pub fn inheriting(
        mut self,
        caller: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Result<Self, Error> {
        let ordinary = caller.into_iter().filter(|it| environment::is_inherited(it.0.as_ref()));
        self.env = ordinary.map(owned).chain(self.env).collect();
        self.checked()
    }

    /// Adds the variables that the plan does not set itself. Names that the gang sets for each
    /// rank, such as `RANK`, are dropped without an error. If a name is repeated, the last wins.
    ///
    /// ```
    /// let plan = gang_run::Plan::builder(["env"]).envs([("SEED", "1")]).build()?;
    /// let plan = plan.with_default_envs([("SEED", "2"), ("DATA", "/data"), ("RANK", "7")])?;
    /// let expected = [("DATA".into(), "/data".into()), ("SEED".into(), "1".into())];
    /// assert_eq!(*plan.env(), expected.into());
    /// # Ok::<(), gang_run::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidName`], [`Error::Nul`] or [`Error::TooLarge`].
    pub fn with_default_envs(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Result<Self, Error> {
        let defaults = variables.into_iter().map(owned);
        let defaults = defaults.filter(|(name, _)| !environment::is_set_by_gang(name));
        self.env = defaults.chain(self.env).collect();
        self.checked()
    }

    /// Puts `prefix` before the command, so that the ranks run a wrapper such as `nice`.
    ///
    /// # Errors
    /// [`Error::EmptyCommand`], [`Error::Nul`] or [`Error::TooLarge`].
    pub fn with_command_prefix(
        mut self,
        prefix: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Self, Error> {
        self.command.splice(..0, prefix.into_iter().map(|word| word.as_ref().to_owned()));
        self.checked()
    }

    /// The program and its arguments.
    #[must_use]
    pub fn command(&self) -> &[OsString] {
        &self.command
    }

    /// The ranks' working directory.
    #[must_use]
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// How many ranks each node runs.
    #[must_use]
    pub fn procs_per_node(&self) -> Procs {
        self.procs_per_node
    }

    /// The variables that the plan gives each rank.
    #[must_use]
    pub fn env(&self) -> &BTreeMap<OsString, OsString> {
        &self.env
    }

    /// The files that each node checks.
    #[must_use]
    pub fn pins(&self) -> &[Pin] {
        &self.pins
    }

    /// The shell lines that each node runs first.
    #[must_use]
    pub fn setup(&self) -> &[String] {
        &self.setup
    }

    /// The network interface that `MASTER_ADDR` is on, if one was chosen.
    #[must_use]
    pub fn interface(&self) -> Option<&str> {
        self.interface.as_deref()
    }

    /// Checks that a node could pass all of it to a program.
    fn checked(self) -> Result<Self, Error> {
        let Self { command, folder, procs_per_node, env, pins, setup, interface } = &self;
        interface.as_deref().map_or(Ok(()), interface::check_name)?;
        if command.first().is_none_or(|program| program.is_empty()) {
            return Err(Error::EmptyCommand);
        } else if !folder.is_absolute() {
            return Err(Error::NoFolder { path: folder.clone() });
        } else if let Procs::Count(count) = procs_per_node
            && count.get() > MAX_PROCS
        {
            return Err(Error::TooManyProcs { count: count.get() });
        }
        Error::at_most(pins.len(), MAX_PINS, "the number of pins", "pin an archive of the files")?;
        let remedy = "put them in a script, and source that";
        Error::at_most(setup.len(), MAX_SETUP_LINES, "the number of setup lines", remedy)?;

        let words = (command.iter().map(|word| check_word(word, "the command")))
            .chain(setup.iter().map(|line| check_word(line.as_ref(), "a setup line")))
            .chain(pins.iter().map(|pin| check_word(pin.path().as_ref(), "a pin's path")))
            .chain([check_word(folder.as_ref(), "the folder"), check_env(env)]);
        let what = "the size in bytes of the command, variables, pins and setup";
        Error::at_most(words.sum::<Result<_, _>>()?, MAX_BYTES, what, "pass long lists in a file")?;
        Ok(self)
    }
}

impl PlanBuilder {
    /// Sets the folder that the ranks run in. The default is the current one.
    pub fn chdir(mut self, folder: impl AsRef<Path>) -> Self {
        self.0.folder = folder.as_ref().to_owned();
        self
    }

    /// Sets the number of ranks on each node. The default is one.
    pub fn procs_per_node(mut self, procs: Procs) -> Self {
        self.0.procs_per_node = procs;
        self
    }

    /// Adds variables for the ranks. A plan is stored and sent as it is, so keep
    /// [`Secrets`](crate::Secrets) out of it.
    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        self.0.env.extend(variables.into_iter().map(owned));
        self
    }

    /// Adds files that must be unchanged on every node.
    pub fn pins(mut self, pins: impl IntoIterator<Item = Pin>) -> Self {
        self.0.pins.extend(pins);
        self
    }

    /// Adds shell lines, such as `module load cuda`, that each node runs once, in order, in one
    /// login bash. Each line must be a complete command, and must exit with 0. The ranks inherit
    /// the variables, directory, `umask` and resource limits that the lines leave.
    pub fn setup(mut self, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.setup.extend(lines.into_iter().map(Into::into));
        self
    }

    /// Makes `MASTER_ADDR` the first node's address on this network interface, such as `ib0`. No
    /// rank starts unless every node has the interface. By default, `MASTER_ADDR` is the address
    /// from which the first node reaches the controller.
    pub fn interface(mut self, name: impl Into<String>) -> Self {
        self.0.interface = Some(name.into());
        self
    }

    /// Makes the folder absolute, and checks that a node could pass all of the plan to a program. It
    /// looks at no file: the folder need be only on the nodes.
    ///
    /// # Errors
    /// [`Error::EmptyCommand`], [`Error::NoFolder`], [`Error::TooManyProcs`],
    /// [`Error::InvalidName`], [`Error::ReservedName`], [`Error::InvalidInterface`],
    /// [`Error::Nul`] or [`Error::TooLarge`].
    pub fn build(self) -> Result<Plan, Error> {
        let Self(plan) = self;
        let Ok(folder) = path::absolute(&plan.folder) else {
            return Err(Error::NoFolder { path: plan.folder });
        };
        environment::check_not_reserved(&plan.env)?;
        Plan { folder: folder.components().collect(), ..plan }.checked()
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("program", &self.command.first())
            .field("folder", &self.folder)
            .field("procs_per_node", &self.procs_per_node)
            .field("env", &self.env.keys())
            .field("pins", &self.pins)
            .field("interface", &self.interface)
            .finish_non_exhaustive()
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    command: Vec<OsText>,
    folder: OsText,
    procs_per_node: Procs,
    env: Pairs,
    pins: Vec<Pin>,
    setup: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    interface: Option<String>,
}

impl From<Plan> for Stored {
    fn from(Plan { command, folder, procs_per_node, env, pins, setup, interface }: Plan) -> Self {
        let command = command.into_iter().map(OsText::new).collect();
        Self {
            command,
            folder: OsText::new(folder),
            procs_per_node,
            env: Pairs::new(&env),
            pins,
            setup,
            interface,
        }
    }
}

impl TryFrom<Stored> for Plan {
    type Error = Error;

    fn try_from(stored: Stored) -> Result<Self, Error> {
        let Stored { command, folder, procs_per_node, env, pins, setup, interface } = stored;
        let command = command.into_iter().map(OsText::into_os).collect();
        let (folder, env) = (folder.into_path(), env.into_env());
        Self { command, folder, procs_per_node, env, pins, setup, interface }.checked()
    }
}
