//! Positions in a table's lines.

use crate::read::kind::{Fit, Kind};
use crate::read::source::Span;
use crate::value::is_nothing;

/// The line as Slurm counted it: one byte for each U+FFFD, which stands for a byte.
pub(super) struct TableLine<'a> {
    pub(super) text: &'a str,
    replaced: Vec<usize>,
}

impl<'a> TableLine<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, replaced: text.match_indices('\u{fffd}').map(|(at, _)| at).collect() }
    }

    pub(super) fn column(&self, offset: usize) -> usize {
        offset - 2 * self.replaced.partition_point(|&at| at < offset)
    }

    pub(super) fn columns(&self, span: Span) -> Span {
        Span { start: self.column(span.start), end: self.column(span.end) }
    }

    pub(super) fn offset(&self, column: usize) -> Option<usize> {
        let before = self.replaced.iter().enumerate().take_while(|(n, at)| *at - 2 * n < column);
        let offset = (column + 2 * before.count()).min(self.text.len());
        self.text.is_char_boundary(offset).then_some(offset)
    }
}

/// Whether there is text on both sides of an offset.
pub(super) fn splits_word(text: &str, at: usize) -> bool {
    let is_text =
        |at: usize| text.as_bytes().get(at).is_some_and(|byte| !byte.is_ascii_whitespace());
    at > 0 && is_text(at - 1) && is_text(at)
}

/// Whether some name follows another without a space.
pub(super) fn touch(names: &[Span]) -> bool {
    names.windows(2).any(|pair| pair[0].end == pair[1].start)
}

/// A line break is not skipped, since it is a part of a value.
pub(super) fn skip_spaces(text: &str, from: usize) -> usize {
    text.len() - text[from..].trim_start_matches([' ', '\t', '\r', '\x0c']).len()
}

/// Like [`Kind::fits`], where a value with a space in it needs a reason.
pub(super) fn fits_between_spaces(kind: Kind, text: &str, fit: Fit) -> bool {
    let may_have_spaces = kind.may_hold(" ") || is_nothing(text);
    let is_closed = kind != Kind::NodesOrReason || !text.contains(' ') || text.contains(['(']);
    (may_have_spaces || !text.contains([' ', '\t'])) && is_closed && kind.fits(text, fit)
}
