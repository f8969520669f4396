//! What a client needs to know to reach its host.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// Something that happened to the connection, for a program that shows progress.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// ssh printed this line while it logged in. It may be a banner, or the instructions for a
    /// second factor. Prompts go straight to the terminal.
    Login(String),
    /// The connection was lost, and a new one is being made.
    Reconnecting,
    /// The new connection works.
    Reconnected,
}

pub(super) struct Settings {
    pub(super) host: String,
    /// A command for `sh`, in place of `ssh`.
    pub(super) ssh: Option<OsString>,
    /// The name or the path of the program on the host.
    pub(super) program: String,
    pub(super) data_folder: Option<PathBuf>,
    pub(super) config_file: Option<PathBuf>,
    /// The local file that the first connection installs.
    pub(super) install: Option<PathBuf>,
    pub(super) variables: BTreeMap<OsString, OsString>,
    pub(super) reconnect_timeout: Duration,
    pub(super) silence_timeout: Duration,
    pub(super) on_notice: Box<dyn Fn(Notice) + Send + Sync>,
}
