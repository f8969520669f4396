//! The calls that a client can make, with their parameters.

use openai4s_cluster::portable::{OsText, PortableRequest, Seconds};
use openai4s_cluster::{Input, Key, LogQuery, RunId, TaskState, Terminal};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A method and its parameters. An unknown parameter is refused, so that an older server never
/// ignores an option.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "method", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Method {
    Profiles {},
    List {},
    Resolve {
        names: Vec<String>,
    },
    Status {
        runs: Vec<RunId>,
    },
    Details {
        run: RunId,
    },
    Tasks {
        run: RunId,
        #[serde(default)]
        states: Vec<TaskState>,
        #[serde(default)]
        from_index: u64,
    },
    Wait {
        runs: Vec<RunId>,
    },
    Watch {
        run: RunId,
    },
    Cancel {
        runs: Vec<RunId>,
    },
    Logs {
        run: RunId,
        query: LogQuery,
    },
    Prune {
        older_than_s: Seconds,
    },
    Warnings {
        request: ClientRequest,
    },
    Describe {
        request: ClientRequest,
    },
    Submit {
        request: ClientRequest,
    },
    SecretNames {
        run: RunId,
    },
    Rerun(Rerun),
    Run {
        request: ClientRequest,
        labels: bool,
    },
    Exec {
        run: RunId,
        command: Vec<OsText>,
        node: Option<u32>,
        stdin: Option<StdinKind>,
    },
    Extension {
        params: Value,
    },
}

/// A request, with the client's values for the variables that it reads by name or by prefix.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClientRequest {
    pub(crate) options: Box<PortableRequest>,
    /// Whether the sweep, whose list may be larger than a message, is the first stream of input.
    #[serde(default)]
    pub(crate) sweep_follows: bool,
    #[serde(default)]
    pub(crate) variables: Vec<(OsText, OsText)>,
    pub(crate) stdin: Option<StdinKind>,
}

/// What a command reads its standard input from.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StdinKind {
    Pipe,
    Terminal(Terminal),
    ReadOnlyTerminal(Terminal),
}

impl StdinKind {
    pub(crate) fn of(input: &Input) -> Self {
        match input.current_terminal() {
            None => Self::Pipe,
            Some(terminal) if input.is_read_only() => Self::ReadOnlyTerminal(terminal),
            Some(terminal) => Self::Terminal(terminal),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rerun {
    pub(crate) run: RunId,
    pub(crate) key: Option<Key>,
    /// If there are any, they replace the runs that the earlier run waited for.
    #[serde(default)]
    pub(crate) after: Vec<RunId>,
    #[serde(default)]
    pub(crate) more_secrets: Vec<OsText>,
    #[serde(default)]
    pub(crate) variables: Vec<(OsText, OsText)>,
}

/// Something about a request that does not stop it, but that its user may not expect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RemoteWarning {
    /// The code of the [`Warning`](openai4s_cluster::Warning), or `env_from_login` for a request
    /// that inherits the whole environment.
    #[serde(rename = "warning")]
    pub code: String,
    /// A message for people.
    pub message: String,
}
