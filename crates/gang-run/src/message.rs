//! The messages between a controller and a worker, in the order of a run.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::os_text::OsText;
use crate::plan::Plan;
use crate::terminal::{Terminal, WindowSize};

/// The largest frame from a controller: a plan at its limit, with every byte escaped.
pub(crate) const MAX_TO_WORKER: usize = 16 << 20;
/// The largest frame from a worker.
pub(crate) const MAX_FROM_WORKER: usize = 64 << 10;
/// The most bytes of a stream in one frame. With the header, they fill one TLS record.
pub(crate) const MAX_CHUNK: usize = (16 << 10) - 64;
/// The largest block of a relayed all-gather. The vote's are 40 bytes.
pub(crate) const MAX_SHARE: usize = 256;

/// From the controller.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToWorker {
    /// Every worker has connected: check the plan, and vote.
    Prepare {
        plan: Box<Plan>,
        nodes: u32,
        secrets_file: Option<OsText>,
        /// A controller of the first release sends none, and must get no `Usage` or `Idle`.
        #[serde(default)]
        options: Option<WorkerOptions>,
    },

    /// To the first node, before a `Start`: rank 0 is to read from a terminal, or else from a pipe.
    OpenInput {
        terminal: Option<Terminal>,
    },
    /// Start the ranks. Each output stream may send `window` bytes.
    Start {
        master: SocketAddr,
        window: u32,
        /// The number of workers on each set of CPUs that has more than one.
        #[serde(default)]
        shared_cpus: BTreeMap<String, u32>,
    },
    /// The output stream may send this much more.
    Credit {
        #[serde(rename = "lane")]
        stream_id: StreamId,
        bytes: u32,
    },
    Resize(WindowSize),
    Warn,
    /// End every process, with `SIGKILL` after `timeout`. `relayed` means that a node got `SIGTERM`
    /// from outside, so this one's ranks may be about to get their own.
    Stop {
        #[serde(rename = "patience")]
        timeout: Duration,
        relayed: bool,
    },
    /// Every node has drained: check again and vote, for another `Start`.
    Restart,
    Dismiss,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WorkerOptions {
    pub(crate) max_restarts: u32,
    pub(crate) hang_timeout: Option<Duration>,
}

/// From a worker.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FromWorker {
    Checked(PreflightResult),

    Voted {
        agreed: bool,
    },
    Exited {
        local_rank: u32,
        exit: Exit,
    },
    /// Rank 0's pipe or terminal has taken this much, so the controller may send this much more.
    InputCredit {
        bytes: u32,
    },
    Usage(Usage),
    /// Whether the node's ranks have shown no activity for the hang timeout. Only changes are sent.
    Idle(bool),
    /// The worker got `SIGTERM`. It comes before the exits that the signal caused.
    Terminated,
    /// The worker cannot go on, and is ending its ranks.
    Leaving,
    /// No process is left.
    Quiet,
    /// No process is left, and all output has been sent.
    Drained,
}

/// What a node found before it voted.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PreflightResult {
    /// The number of ranks that it would run; 0 if it has no GPU to count.
    pub(crate) procs: u32,
    pub(crate) faults: Vec<PreflightError>,
    /// From the first node alone.
    pub(crate) master: Option<SocketAddr>,
    /// Nodes with the same id run on the same CPUs.
    #[serde(default)]
    pub(crate) cpu_set_id: String,
    /// Nodes with the same id share a loopback interface.
    #[serde(default)]
    pub(crate) network_id: String,
    /// From the first node alone: an address of its host that is not a loopback address.
    #[serde(default)]
    pub(crate) external: Option<IpAddr>,
    /// The plan names the interface, so no other address may replace `master`.
    #[serde(default)]
    pub(crate) master_is_fixed: bool,
    /// A worker of the first release sends none, and does not know `WorkerOptions`, `Restart`
    /// or `OpenInput`.
    #[serde(default)]
    pub(crate) node: Option<NodeInfo>,
}

/// A node's name, and what the scheduler has allocated on it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeInfo {
    pub(crate) host: String,
    pub(crate) cpus: Option<u32>,
    pub(crate) memory_bytes: Option<u64>,
}

impl NodeInfo {
    const MAX_HOST_CHARS: usize = 255;

    pub(crate) fn printable_host(&self) -> String {
        self.host.chars().filter(|c| !c.is_control()).take(Self::MAX_HOST_CHARS).collect()
    }
}

/// What all the processes that a worker has started have used so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) cpu_time: Duration,
    pub(crate) peak_memory_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PreflightError {
    pub(crate) code: String,
    pub(crate) message: String,
}

impl PreflightError {
    /// Few enough, and short enough, for one report.
    pub(crate) const MAX_COUNT: usize = 8;
    const MAX_BYTES: usize = 3000;

    pub(crate) fn new(code: &str, message: impl AsRef<str>) -> Self {
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let mut message: String = message.as_ref().chars().map(printable).collect();
        message.truncate(message.floor_char_boundary(Self::MAX_BYTES));
        Self { code: code.to_owned(), message }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Exit {
    Code(u8),
    Signal(u8),
}

impl Exit {
    /// As a shell reports it.
    pub(crate) fn code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }

    pub(crate) fn signal(self) -> Option<u8> {
        match self {
            Self::Code(_) => None,
            Self::Signal(signal) => Some(signal),
        }
    }
}

/// One rank's stdout or stderr, within its node. Each has its own credit, so one that is blocked
/// holds up no other, and the controller can always read on to the next heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StreamId(pub(crate) u32);

impl StreamId {
    /// Rank 0's stdin, which is the only stream that a controller sends.
    pub(crate) const INPUT: Self = Self(0);

    /// `stream` is 0 for stdout and 1 for stderr.
    pub(crate) fn new(local_rank: u32, stream: usize) -> Self {
        Self(local_rank * 2 + stream as u32)
    }

    pub(crate) fn local_rank(self) -> u32 {
        self.0 / 2
    }

    pub(crate) fn stream(self) -> usize {
        self.0 as usize % 2
    }
}
