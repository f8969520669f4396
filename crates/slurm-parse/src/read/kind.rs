//! What a column holds, and so which texts can stand in it.

use crate::{
    Exit, HostList, JobId, NodeState, State, TimeSpan, Timestamp, Tres, ValueError, is_nothing,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    // Each of these feeds a getter of `Row`.
    JobId,
    RawId,
    ArrayJob,
    ArrayTask,
    HetJob,
    HetOffset,
    State,
    NodeState,
    Exit,
    Name,
    Comment,
    Reason,
    NodesOrReason,
    Nodes,
    Submit,
    Start,
    End,
    Elapsed,
    Limit,
    AllocTres,
    ReqTres,
    JobTres,
    NodeTres,
    Gres,
    NodeCount,
    Cpus,
    Memory,
    User,
    Account,
    Partition,
    Qos,
    Cluster,
    // These only help to tell where a field ends.
    Time,
    Span,
    Hosts,
    Tres,
    Number,
    Word,
    /// Anything but a line break: sentences, `a|b` in a constraint, and columns that we do not know.
    Line,
    /// Anything at all, because a user wrote it.
    Text,
    /// A member of a JSON object that is not a string.
    Json,
    /// The nothing that follows a trailing delimiter.
    Blank,
}

/// How much benefit of the doubt a text gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    Strict,
    /// Also a later release's state, and a site's own format of time.
    Open,
}

/// A value that was cut short still shows where its field is. The getter reports it.
fn shaped<T>(value: Result<T, ValueError>) -> bool {
    !matches!(value, Err(ValueError::Invalid { .. }))
}

impl Kind {
    pub(super) const COUNT: usize = Self::Blank as usize + 1;

    pub(super) fn is_multiline(self) -> bool {
        matches!(self, Self::Name | Self::Comment | Self::Text)
    }

    pub(super) fn is_free(self) -> bool {
        self.is_multiline() || matches!(self, Self::Reason | Self::Line)
    }

    pub(super) fn is_time(self) -> bool {
        matches!(self, Self::Submit | Self::Start | Self::End | Self::Time)
    }

    pub(super) fn is_span(self) -> bool {
        matches!(self, Self::Elapsed | Self::Limit | Self::Span)
    }

    pub(super) fn is_hosts(self) -> bool {
        matches!(self, Self::Nodes | Self::NodesOrReason | Self::Hosts)
    }

    pub(super) fn is_tres(self) -> bool {
        use Kind as K;
        matches!(self, K::AllocTres | K::ReqTres | K::JobTres | K::NodeTres | K::Gres | K::Tres)
    }

    /// Whether a value of this kind can have `delimiter` inside it.
    pub(super) fn may_hold(self, delimiter: &str) -> bool {
        let own = match self {
            _ if self.is_free() => return true,
            Self::NodesOrReason => return true,
            _ if self.is_time() => " :-/.",
            _ if self.is_span() => ":-.",
            _ if self.is_tres() => ",:=/",
            _ if self.is_hosts() => ", -",
            Self::JobId => ",:-_.+",
            Self::Exit => ":",
            Self::State => " _",
            Self::Partition => ",",
            _ => "",
        };
        delimiter.len() == 1 && own.contains(delimiter)
    }

    pub(super) fn fits(self, cell: &str, fit: Fit) -> bool {
        if self.is_multiline() {
            return true;
        }
        let text = cell.trim_ascii();
        let is_cut = text.ends_with('+');
        match self {
            _ if cell.contains('\n') => false,
            Self::Blank => text.is_empty(),
            Self::JobId | Self::RawId => shaped(text.parse::<JobId>()),
            Self::State => match State::from_unmarked(text) {
                Ok(state) if state.is_known() => true,
                Ok(_) => fit == Fit::Open && !text.contains(char::is_lowercase),
                Err(error) => shaped::<()>(Err(error)) && !text.contains(char::is_lowercase),
            },
            _ if is_nothing(text) => true,
            Self::NodeState => text.parse::<NodeState>().is_ok(),
            Self::Exit => text.parse::<Exit>().is_ok(),
            Self::NodesOrReason if text.starts_with('(') => true,
            _ if self.is_time() => match text.parse() {
                Ok(Timestamp::Other(_)) | Err(ValueError::Truncated { .. }) => fit == Fit::Open,
                time => time.is_ok(),
            },
            _ if self.is_span() => shaped(text.parse::<TimeSpan>()),
            _ if self.is_hosts() => {
                is_cut || (!text.contains(' ') && shaped(text.parse::<HostList>()))
            }
            // squeue cuts these anywhere, with no mark.
            _ if self.is_tres() => {
                shaped(Tres::parse(text)) || (fit == Fit::Open && !text.contains([' ', '|']))
            }
            Self::NodeCount | Self::Cpus | Self::Memory | Self::Number => {
                text.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '*')
            }
            _ => true,
        }
    }
}
