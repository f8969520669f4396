//! A row, and its typed getters.

mod field;
mod property;
mod resources;
mod times;

use std::str::FromStr;

pub use field::Field;
pub use property::Property;

use super::columns::{Cells, Columns};
use super::kind::Kind;
use super::source::Span;
use crate::tool::Tool;
use crate::value::{
    Exit, HostList, JobId, NodeState, Reason, State, ValueError, is_nothing, number, number_at,
    strip_word,
};

/// One row of output: a job, a step, or a group of sinfo's nodes. It borrows its text from the
/// [`Reader`](crate::Reader).
///
/// The getters are the same for every tool and layout. A getter returns `None` if the input lacks
/// the column, or has a placeholder such as `N/A` in it; [`Row::has`] tells the two apart. A getter
/// fails with a [`ValueError`] if the text is invalid or was cut short. For columns without a
/// getter, use [`get`](Self::get) or [`parse`](Self::parse).
///
/// ```
/// use slurm_parse::{Reader, Tool};
///
/// let sacct = "JobID|State|ExitCode|AllocTRES\n7|FAILED|3:0|cpu=4,gres/gpu=2\n";
/// let mut reader = Reader::builder(Tool::Sacct).build(sacct.as_bytes())?;
/// let row = reader.next_row()?.ok_or("no row")?;
/// assert_eq!(row.exit()?.map(|exit| exit.code()), Some(3));
/// assert_eq!((row.cpus(), row.gpus()?), (Some(4), Some(2)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) text: &'a str,
    pub(super) cells: &'a Cells,
    pub(super) columns: &'a Columns,
    pub(super) cluster: Option<&'a str>,
    pub(super) line: u64,
}

#[allow(clippy::missing_errors_doc, reason = "they all fail alike, as the type's page says")]
impl<'a> Row<'a> {
    /// The tool that printed the row.
    pub fn tool(&self) -> Tool {
        self.columns.tool
    }

    /// The number of the line on which the row starts, counted from 1.
    pub fn line(&self) -> u64 {
        self.line
    }

    // A getter reads a value in its usual spelling inline, and leaves any other to an `any_` function.
    // It takes that function's answer apart with `?`, which lets the usual value stay in registers.

    #[inline(always)]
    fn span(&self, kind: Kind) -> Option<Span> {
        self.cells.spans.get(self.columns.index(kind)?).copied()
    }

    #[inline(always)]
    fn cell(&self, kind: Kind) -> Option<&'a str> {
        Some(self.span(kind)?.of(self.text))
    }

    fn is_cut(&self, kind: Kind) -> bool {
        self.columns.index(kind).is_some_and(|index| self.cells.cut.contains(&index))
    }

    /// Whether the value may have been cut where it touches the next, so that it must not be used.
    #[inline(always)]
    fn is_full(&self, kind: Kind) -> bool {
        !self.cells.full.is_empty()
            && self.columns.index(kind).is_some_and(|index| self.cells.full.contains(&index))
    }

    fn is_ambiguous(&self, kind: Kind) -> bool {
        self.columns.index(kind).is_some_and(|index| self.cells.ambiguous.contains(&index))
    }

    /// The value, for a getter that would give a wrong answer from the start of one.
    fn uncut(&self, kind: Kind) -> Result<Option<&'a str>, ValueError> {
        match self.value(kind) {
            Some(text) if self.is_full(kind) => Err(ValueError::truncated(text)),
            text => Ok(text),
        }
    }

    fn value(&self, kind: Kind) -> Option<&'a str> {
        self.cell(kind).map(str::trim_ascii).filter(|text| !is_nothing(text))
    }

    fn parsed<T: FromStr<Err = ValueError>>(self, kind: Kind) -> Result<Option<T>, ValueError> {
        self.uncut(kind)?.map(str::parse).transpose()
    }

    /// The cell's number, if it is up to eight digits and nothing else.
    #[inline(always)]
    fn digits(&self, kind: Kind) -> Option<u32> {
        let span = self.span(kind)?;
        let (number, digits) = number_at(self.text.as_bytes(), span.start)?;
        (span.start + digits == span.end && self.cells.full.is_empty()).then_some(number)
    }

    /// A user may well call a job `None`, so only these two mean nothing.
    #[inline(always)]
    fn label(&self, kind: Kind) -> Option<&'a str> {
        let is_plain = |text: &str| text.as_bytes().first().is_some_and(|&byte| byte > b'(');
        self.cell(kind).filter(|text| is_plain(text) || !matches!(text.trim_ascii(), "" | "(null)"))
    }

    /// The name of an account or the like, which cannot be `N/A`.
    #[inline(always)]
    fn entity(&self, kind: Kind) -> Option<&'a str> {
        self.label(kind).filter(|name| !matches!(*name, "N/A" | "n/a"))
    }

    /// The job's id, with its array task or component if the row shows one. sacct prints a row for
    /// each step as well as for the job, so to count jobs, skip the ids that have a
    /// [step](JobId::step).
    ///
    /// An id that touches the next column may be the start of a longer one, and is an error. An id
    /// that fills its column but has a separator after it is returned as printed: see
    /// [`Field::is_cut`].
    #[inline]
    pub fn job_id(&self) -> Result<Option<JobId>, ValueError> {
        let usual = self.columns.sole_id().and_then(|kind| self.digits(kind));
        Ok(match usual {
            Some(job @ 1..) => Some(JobId::whole(job)),
            _ => self.any_job_id()?,
        })
    }

    fn any_job_id(self) -> Result<Option<JobId>, ValueError> {
        let text = match (self.uncut(Kind::JobId)?, self.uncut(Kind::RawId)?) {
            (Some(first), Some(second))
                if !second.contains(['_', '+']) || first.contains(['_', '+']) =>
            {
                first
            }
            (Some(only), None) => only,
            (_, Some(raw))
                if self.columns.has(Kind::ArrayJob) || self.columns.has(Kind::HetJob) =>
            {
                return self.spell_out(raw).map(Some);
            }
            (_, Some(raw)) => raw,
            (None, None) => return Ok(None),
        };
        text.parse().map(Some)
    }

    /// Records give an array's or a heterogeneous job's numbers as fields of their own.
    fn spell_out(&self, raw: &str) -> Result<JobId, ValueError> {
        let both = |job, part| self.value(job).filter(|job| *job != "0").zip(self.value(part));
        let step = || raw.find('.').map_or("", |dot| &raw[dot..]);
        match (both(Kind::ArrayJob, Kind::ArrayTask), both(Kind::HetJob, Kind::HetOffset)) {
            (Some((job, task)), _) if number::<u32>(task).is_some() => {
                format!("{job}_{task}{}", step()).parse()
            }
            (Some((job, tasks)), _) => format!("{job}_[{tasks}]{}", step()).parse(),
            (_, Some((job, offset))) => format!("{job}+{offset}{}", step()).parse(),
            _ => raw.parse(),
        }
    }

    /// The job number that Slurm gave to this array task or component, as in sacct's `JobIDRaw`.
    pub fn raw_id(&self) -> Result<Option<u32>, ValueError> {
        let is_raw = |text: &&str| !text.split('.').next().unwrap_or_default().contains(['_', '+']);
        let other = if self.columns.has(Kind::RawId) { self.uncut(Kind::JobId) } else { Ok(None) };
        let text = match self.uncut(Kind::RawId)?.filter(is_raw) {
            None => other?.filter(is_raw),
            raw => raw,
        };
        let job = text.and_then(|text| text.split('.').next()).map(str::parse::<JobId>);
        Ok(job.transpose()?.map(|id| id.number()))
    }

    /// The job's or step's state.
    #[inline]
    pub fn state(&self) -> Result<Option<State>, ValueError> {
        Ok(match self.cell(Kind::State).and_then(State::from_usual) {
            None => self.any_state()?,
            state => state,
        })
    }

    fn any_state(self) -> Result<Option<State>, ValueError> {
        self.value(Kind::State).map(State::from_unmarked).transpose()
    }

    /// The state of sinfo's nodes.
    pub fn node_state(&self) -> Result<Option<NodeState>, ValueError> {
        let text = self.cell(Kind::NodeState).map(str::trim_ascii);
        let read = |text| match self.is_full(Kind::NodeState) {
            true => Err(ValueError::truncated(text)),
            false => NodeState::from_unmarked(text),
        };
        text.filter(|text| !is_nothing(text) || text.eq_ignore_ascii_case("unknown"))
            .map(read)
            .transpose()
    }

    /// The exit code and signal.
    pub fn exit(&self) -> Result<Option<Exit>, ValueError> {
        self.parsed(Kind::Exit)
    }

    /// The job's or step's name. A table may have cut it short: see [`Field::is_cut`].
    pub fn name(&self) -> Option<&'a str> {
        self.label(Kind::Name)
    }

    /// The comment, as printed.
    pub fn comment(&self) -> Option<&'a str> {
        self.label(Kind::Comment)
    }

    /// The owner's name.
    #[inline]
    pub fn user(&self) -> Option<&'a str> {
        // scontrol prints `alice(1001)`.
        let user = self.entity(Kind::User)?;
        if self.tool() == Tool::Sinfo && is_nothing(user) {
            return None;
        }
        Some(
            user.strip_suffix(')')
                .and_then(|user| user.rsplit_once('('))
                .map_or(user, |(name, _)| name),
        )
    }

    /// The account.
    pub fn account(&self) -> Option<&'a str> {
        self.entity(Kind::Account)
    }

    /// The partition, without the `*` that marks the default one. A pending job may have several,
    /// separated by commas.
    #[inline]
    pub fn partition(&self) -> Option<&'a str> {
        self.entity(Kind::Partition).map(|name| name.trim_ascii().trim_end_matches('*'))
    }

    /// Returns `true` if sinfo or scontrol marks the partition as the default one.
    pub fn is_default_partition(&self) -> bool {
        // A record has `Default=YES`, and JSON a list of flags.
        let says_so =
            |word: &str| ["YES", "DEFAULT"].iter().any(|yes| yes.eq_ignore_ascii_case(word));
        self.value(Kind::Partition).is_some_and(|name| name.ends_with('*'))
            || self.value(Kind::IsDefault).is_some_and(|words| words.split(',').any(says_so))
    }

    /// The quality of service.
    #[inline]
    pub fn qos(&self) -> Option<&'a str> {
        self.entity(Kind::Qos)
    }

    /// The cluster, from its column or from the line that `--clusters` prints above the rows.
    pub fn cluster(&self) -> Option<&'a str> {
        self.value(Kind::Cluster).or(self.cluster)
    }

    /// The reason why the job is pending or failed, or why the nodes are out of service.
    pub fn reason(&self) -> Option<Reason<'a>> {
        let listed = || self.value(Kind::NodesOrReason).filter(|text| text.starts_with('('));
        Reason::new(self.value(Kind::Reason).or_else(listed)?)
    }

    /// The column that names the nodes where there is no list of them alone.
    fn other_nodes(&self) -> Kind {
        if self.tool() == Tool::Sinfo { Kind::Hosts } else { Kind::NodesOrReason }
    }

    /// The job's nodes, or the nodes that a row of sinfo describes.
    pub fn nodes(&self) -> Result<Option<HostList>, ValueError> {
        let is_none = |text: &str| {
            let kept = text.strip_suffix('+').filter(|kept| kept.len() > "None".len());
            kept.is_some_and(|kept| strip_word("None assigned", kept).is_some())
        };
        let kind = if self.value(Kind::Nodes).is_some() { Kind::Nodes } else { self.other_nodes() };
        let read = |text: &str| {
            if self.is_cut(kind) { Err(ValueError::truncated(text)) } else { text.parse() }
        };
        self.value(kind)
            .filter(|text| !text.starts_with('(') && !is_none(text))
            .map(read)
            .transpose()
    }
}
