//! What a gang is to run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::os_text::{Env, OsText, Pairs, check_env, check_word};
use crate::{Error, Pin};

pub(crate) const MAX_PROCS: u32 = 256;
const MAX_PINS: usize = 4096;
const MAX_SETUP_LINES: usize = 1024;
/// What Linux lets a program's arguments and environment take, with the usual stack limit.
const MAX_BYTES: usize = 2 << 20;

/// How many ranks each node runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Procs {
    /// This many, from 1 to 256.
    Count(u32),
    /// One for each GPU that the node's worker sees. Every node must see as many.
    PerGpu,
}

/// A command, and all that a node needs to start it. Its JSON form is stable. `Debug` shows the
/// program and the names of variables, but no argument, value or setup line.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Plan {
    command: Vec<OsString>,
    folder: PathBuf,
    procs_per_node: Procs,
    env: Env,
    pins: Vec<Pin>,
    setup: Vec<String>,
}

/// The parts of a [`Plan`].
#[derive(Debug)]
#[must_use]
pub struct PlanBuilder(Plan);

impl Plan {
    /// A plan to run `command`, a program and its arguments, in the absolute `folder`.
    pub fn builder(command: Vec<OsString>, folder: PathBuf) -> PlanBuilder {
        let (env, pins, setup) = Default::default();
        PlanBuilder(Self { command, folder, procs_per_node: Procs::Count(1), env, pins, setup })
    }

    /// The program and its arguments.
    #[must_use]
    pub fn command(&self) -> &[OsString] {
        &self.command
    }

    /// Where the ranks run.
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
}

impl PlanBuilder {
    /// Sets the number of ranks on each node. The default is one.
    pub fn procs_per_node(mut self, procs: Procs) -> Self {
        self.0.procs_per_node = procs;
        self
    }

    /// Sets the ranks' variables. A plan is stored and sent as it is, so keep secrets out of it:
    /// see [`write_secrets`](crate::write_secrets).
    pub fn env(mut self, env: BTreeMap<OsString, OsString>) -> Self {
        self.0.env = env;
        self
    }

    /// Sets the files that must be unchanged on every node.
    pub fn pins(mut self, pins: Vec<Pin>) -> Self {
        self.0.pins = pins;
        self
    }

    /// Sets lines, such as `module load cuda`, that each node runs once, in order, in one login
    /// bash. Each is a whole command, and must end with status 0. The variables, folder, `umask`
    /// and resource limits that they leave are the ranks'.
    pub fn setup(mut self, lines: Vec<String>) -> Self {
        self.0.setup = lines;
        self
    }

    /// Checks that a node could pass all of it to a program. It looks at no file.
    ///
    /// # Errors
    /// [`Error::EmptyCommand`], [`Error::RelativeFolder`], [`Error::InvalidProcs`],
    /// [`Error::InvalidName`], [`Error::Nul`] or [`Error::TooLarge`].
    pub fn build(self) -> Result<Plan, Error> {
        let Plan { command, folder, procs_per_node, env, pins, setup } = &self.0;
        if command.first().is_none_or(|program| program.is_empty()) {
            return Err(Error::EmptyCommand);
        } else if !folder.is_absolute() {
            return Err(Error::RelativeFolder(folder.clone()));
        } else if let &Procs::Count(count) = procs_per_node
            && !(1..=MAX_PROCS).contains(&count)
        {
            return Err(Error::InvalidProcs(count));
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
        Ok(self.0)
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
}

impl From<Plan> for Stored {
    fn from(Plan { command, folder, procs_per_node, env, pins, setup }: Plan) -> Self {
        let command = command.into_iter().map(OsText::new).collect();
        Self {
            command,
            folder: OsText::new(folder),
            procs_per_node,
            env: Pairs::new(&env),
            pins,
            setup,
        }
    }
}

impl TryFrom<Stored> for Plan {
    type Error = Error;

    fn try_from(stored: Stored) -> Result<Self, Error> {
        let command = stored.command.into_iter().map(OsText::into_os).collect();
        Self::builder(command, stored.folder.into_path())
            .procs_per_node(stored.procs_per_node)
            .env(stored.env.into_env())
            .pins(stored.pins)
            .setup(stored.setup)
            .build()
    }
}
