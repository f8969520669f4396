use super::Row;
use crate::read::kind::Kind;

/// Names one of a [`Row`]'s getters, so that [`Row::has`] can tell whether the input has a column
/// for it.
///
/// ```
/// use slurm_parse::{Property, Reader, Tool};
///
/// let mut reader = Reader::builder(Tool::Sacct).build(&b"JobID|End\n7|Unknown\n"[..])?;
/// let row = reader.next_row()?.ok_or("no row")?;
/// // The job has not ended, and sacct was not asked when it started.
/// assert_eq!((row.end()?, row.has(Property::End)), (None, true));
/// assert_eq!((row.start()?, row.has(Property::Start)), (None, false));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Property {
    /// [`Row::job_id`].
    JobId,
    /// [`Row::state`].
    State,
    /// [`Row::node_state`].
    NodeState,
    /// [`Row::exit`].
    Exit,
    /// [`Row::name`].
    Name,
    /// [`Row::comment`].
    Comment,
    /// [`Row::reason`].
    Reason,
    /// [`Row::submit`].
    Submit,
    /// [`Row::start`].
    Start,
    /// [`Row::end`].
    End,
    /// [`Row::elapsed`].
    Elapsed,
    /// [`Row::time_limit`].
    TimeLimit,
    /// [`Row::nodes`].
    Nodes,
    /// [`Row::gpus`].
    Gpus,
}

impl Row<'_> {
    /// Returns `true` if the input has a column for the property. When a getter returns `None`,
    /// this tells an empty value from a column that was not printed.
    ///
    /// A row has [`Property::Gpus`] only if it tells their number, or that there are none. squeue's
    /// `%b` alone does not, because it is `N/A` for a job that asked with `--gpus`. A row has no
    /// property whose field [is ambiguous](crate::Field::is_ambiguous).
    pub fn has(&self, property: Property) -> bool {
        use {Kind as K, Property as P};
        let kinds: &[Kind] = match property {
            P::JobId => &[K::JobId, K::RawId],
            P::State => &[K::State],
            P::NodeState => &[K::NodeState],
            P::Exit => &[K::Exit],
            P::Name => &[K::Name],
            P::Comment => &[K::Comment],
            P::Reason => &[K::Reason, K::NodesOrReason],
            P::Submit => &[K::Submit],
            P::Start => &[K::Start],
            P::End => &[K::End],
            P::Elapsed => &[K::Elapsed],
            P::TimeLimit => &[K::Limit],
            // sinfo's host names only stand in for the nodes' names, and are often too long for it.
            P::Nodes if self.is_cut(K::Hosts) => &[K::Nodes],
            P::Nodes => &[K::Nodes, self.other_nodes()],
            P::Gpus => return self.can_count_gpus(),
        };
        kinds.iter().any(|&kind| self.columns.has(kind) && !self.is_ambiguous(kind))
    }
}
