//! What a column holds, and so which texts can stand in it.

use crate::tool::Tool;
use crate::value::{
    Exit, HostList, JobId, NodeState, State, TimeSpan, Timestamp, Tres, ValueError, is_epoch,
    is_nothing, standard_time,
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
    SocketTres,
    TaskTres,
    Gres,
    AllocGres,
    ReqGres,
    NodeCount,
    TaskCount,
    Cpus,
    Memory,
    User,
    Account,
    Partition,
    IsDefault,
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

/// How strictly a text is checked against its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    Strict,
    /// Also a later release's state, and a site's own format of time.
    Lenient,
}

/// A value that was cut short still shows where its field is. The getter reports it.
fn shaped<T>(value: Result<T, ValueError>) -> bool {
    !matches!(value, Err(ValueError::Invalid { .. }))
}

/// A stray word is easily a short form or the start of a long one, so these need more than a long
/// form does.
fn is_state(text: &str, fit: Fit) -> bool {
    let is_capitals = || !text.contains(char::is_lowercase);
    match text.parse::<State>() {
        Ok(state) if state.is_known() => text.len() > 3 || fit == Fit::Lenient || is_capitals(),
        Err(ValueError::Invalid { .. }) => false,
        _ if fit == Fit::Lenient => is_capitals(),
        _ => {
            is_capitals()
                && text.len() > 4
                && State::from_unmarked(text).ok().is_none_or(|state| state.is_known())
        }
    }
}

/// Whether it is an entry of TRES, with a name that Slurm knows.
pub(super) fn is_tres_entry(text: &str) -> bool {
    const NAMES: [&str; 7] = ["billing", "cpu", "energy", "mem", "node", "pages", "vmem"];
    text.split_once('=').is_some_and(|(name, _)| {
        name.contains('/') || NAMES.iter().any(|known| known.eq_ignore_ascii_case(name))
    }) && Tres::parse(text).is_ok()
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
        matches!(self, K::AllocTres | K::ReqTres | K::JobTres | K::NodeTres | K::TaskTres | K::Tres)
            || matches!(self, K::SocketTres | K::Gres | K::AllocGres | K::ReqGres)
    }

    pub(super) fn is_id(self) -> bool {
        matches!(self, Self::JobId | Self::RawId)
    }

    /// Whether squeue and sinfo always print something for it, if only a word for "nothing".
    pub(super) fn is_never_empty(self) -> bool {
        use Kind as K;
        matches!(self, K::User | K::Account | K::Partition | K::NodeCount | K::Cpus | K::Memory)
            || self.is_span()
    }

    /// Whether `tool` cuts such a value without a mark, and what is left can pass for a whole one.
    /// Host lists are cut or not by their alignment, which the layouts know.
    pub(super) fn is_cut_silently(self, tool: Tool) -> bool {
        match self {
            _ if tool == Tool::Sacct => self.is_time(),
            // sinfo makes the columns of such labels as wide as their longest value.
            Self::User | Self::Account | Self::Partition | Self::Qos => tool != Tool::Sinfo,
            Self::NodeCount | Self::TaskCount | Self::Cpus | Self::Memory => true,
            _ => self.is_id() || self.is_free() || self.is_tres() || self.is_time(),
        }
    }

    /// Whether the value's shape shows that it has lost nothing, though it may fill its column.
    pub(super) fn is_surely_whole(self, text: &str) -> bool {
        match self {
            _ if self.is_id() => text.ends_with(']'),
            _ if self.is_span() => match text.rsplit_once(':') {
                Some((rest, seconds)) => rest.contains(':') && seconds.len() == 2,
                None => text.contains(char::is_alphabetic) && text.parse::<TimeSpan>().is_ok(),
            },
            _ if self.is_tres() => text == "(null)" || text == "N/A",
            _ if self.is_time() => {
                is_nothing(text) || is_epoch(text) || standard_time(text.as_bytes()).is_some()
            }
            _ => false,
        }
    }

    /// Whether the text could be what is left of a value that was cut at any point.
    pub(super) fn may_start_with(self, text: &str) -> bool {
        match self {
            _ if text.contains(char::is_whitespace) => false,
            Self::JobId | Self::RawId => text.starts_with(|c: char| c.is_ascii_digit()),
            Self::State => text.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_'),
            _ => !text.is_empty(),
        }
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

    #[inline]
    pub(super) fn fits(self, cell: &str, fit: Fit) -> bool {
        // Every row's id and state are checked, and nearly all are of these two forms.
        match (self, cell.as_bytes()) {
            (Self::JobId | Self::RawId, [b'1'..=b'9', rest @ ..])
                if rest.len() < 8 && rest.iter().all(u8::is_ascii_digit) =>
            {
                true
            }
            (Self::State, _) if State::from_usual(cell).is_some() => true,
            _ => self.parses(cell, fit),
        }
    }

    fn parses(self, cell: &str, fit: Fit) -> bool {
        if self.is_multiline() {
            return true;
        }
        let text = cell.trim_ascii();
        let is_cut = text.ends_with('+');
        match self {
            _ if cell.contains('\n') => false,
            Self::Blank => text.is_empty(),
            Self::JobId | Self::RawId => shaped(text.parse::<JobId>()),
            Self::State => is_state(text, fit),
            _ if is_nothing(text) => true,
            Self::NodeState => text.parse::<NodeState>().is_ok(),
            Self::Exit => text.parse::<Exit>().is_ok(),
            Self::NodesOrReason if text.starts_with('(') => true,
            _ if self.is_time() => match text.parse() {
                Ok(Timestamp::Other(_)) | Err(ValueError::Truncated { .. }) => fit == Fit::Lenient,
                time => time.is_ok(),
            },
            _ if self.is_span() => shaped(text.parse::<TimeSpan>()),
            _ if self.is_hosts() => {
                is_cut || (!text.contains(' ') && shaped(text.parse::<HostList>()))
            }
            Self::AllocTres | Self::ReqTres if fit == Fit::Strict => {
                text.split(',').all(is_tres_entry)
            }
            // squeue cuts these anywhere, with no mark.
            _ if self.is_tres() => {
                shaped(Tres::parse(text)) || (fit == Fit::Lenient && !text.contains([' ', '|']))
            }
            Self::NodeCount | Self::TaskCount | Self::Cpus | Self::Memory | Self::Number => {
                text.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '*')
            }
            _ => true,
        }
    }
}
