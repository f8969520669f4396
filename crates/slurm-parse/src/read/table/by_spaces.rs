//! Rows whose fields are not where the header puts them, so that only spaces part them.

use super::line::{fits_between_spaces, skip_spaces};
use super::{Edges, Table};
use crate::read::header::words;
use crate::read::kind::{Fit, Kind};
use crate::read::solve::{Readings, solve};
use crate::read::source::Span;
use crate::tool::Tool;
use crate::value::JobId;

/// Which fields may be empty, where only spaces part them.
#[derive(Clone, Copy, PartialEq)]
enum Blanks {
    /// Those for which the tool has no word for "nothing".
    Few,
    /// Those of them that have left their space behind.
    Spaced,
    Any,
    /// Any but the name, and always those that sacct prints for jobs alone.
    OfStep,
}

impl Table {
    pub(super) fn read_by_spaces(&self, text: &str) -> Readings {
        let by_words =
            |blanks| Readings::strict_or_lenient(|fit| self.read_words(text, blanks, fit));
        // An empty field leaves its spaces behind. Without them, the row has lost a field.
        let has_gap = text.contains("  ") || text.starts_with(' ') || text.ends_with(' ');
        if self.columns.tool == Tool::Sacct {
            return match by_words(if has_gap { Blanks::Any } else { Blanks::Few }) {
                Readings::Many if self.is_step(text) => {
                    by_words(Blanks::OfStep).or_else(|| Readings::Many)
                }
                readings => readings,
            };
        }
        let is_unaligned = matches!(self.edges, Edges::Unknown);
        match by_words(Blanks::Few) {
            Readings::Many => by_words(Blanks::Spaced).or_else(|| Readings::Many),
            Readings::None if is_unaligned && has_gap => by_words(Blanks::Any),
            readings => readings,
        }
    }

    fn is_step(&self, text: &str) -> bool {
        let id = words(text).next().filter(|_| self.columns.id() == Some(0));
        id.and_then(|id| id.of(text).parse::<JobId>().ok()).is_some_and(|id| id.step().is_some())
    }

    /// Whether the header shows that a list is empty, and that `cell` is the next column's.
    fn follows_blank(&self, text: &str, column: usize, cell: Span) -> bool {
        let (Edges::Aligned, 1..) = (&self.edges, column) else { return false };
        let (previous, name) = (self.names[column - 1], self.names[column]);
        self.columns.kinds[column].is_hosts()
            && cell.len() > 0
            && text[..cell.start].trim_end().len() == previous.end
            && [name.start, cell.start] == [previous.end + 1, previous.end + 2]
            && cell.end != name.end
    }

    /// Only the values' shapes tell the columns.
    fn read_words(&self, text: &str, blanks: Blanks, fit: Fit) -> Readings {
        let (kinds, sparse) = (&self.columns.kinds, matches!(blanks, Blanks::Any | Blanks::OfStep));
        // sinfo gives a row without nodes the state `n/a`.
        let has_nodes = self.columns.has(Kind::NodeState)
            && !words(text).any(|word| word.of(text).eq_ignore_ascii_case("n/a"));
        let cells = |column: usize, start: usize| {
            let kind = kinds[column];
            let most = if kind.is_free() || kind == Kind::NodesOrReason { usize::MAX } else { 5 };
            // squeue and sinfo have a word for most kinds of nothing.
            let is_blank =
                matches!(kind, Kind::Nodes | Kind::NodesOrReason | Kind::Hosts | Kind::Exit);
            let may_be_empty = if self.columns.tool == Tool::Sacct {
                sparse
            } else if blanks == Blanks::Spaced {
                // An editor may have trimmed the line.
                is_blank
                    && !has_nodes
                    && (column == 0 || start == text.len() || text[..start].ends_with("  "))
            } else {
                is_blank || (sparse && kind.is_free())
            };
            let ends = words(&text[start..]).take(most).map(move |word| start + word.end);
            let ends = ends.chain(may_be_empty.then_some(start));
            ends.map(move |end| (Span { start, end }, skip_spaces(text, end)))
        };
        let fits = |column: usize, cell: Span| {
            let is_padded = sparse && kinds[column].is_free() && cell.of(text).contains("  ");
            let suits_step = match kinds[column] {
                Kind::Partition | Kind::User | Kind::Limit => cell.len() == 0,
                Kind::Name => cell.len() > 0,
                _ => true,
            };
            (blanks != Blanks::OfStep || suits_step)
                && !is_padded
                && !(blanks == Blanks::Spaced && self.follows_blank(text, column, cell))
                && fits_between_spaces(kinds[column], cell.of(text), fit)
        };
        solve(kinds.len(), (skip_spaces(text, 0), text.len()), text.len(), cells, fits)
    }
}
