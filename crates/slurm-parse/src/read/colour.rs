//! Removes a terminal's escape sequences, which wrappers of Slurm's tools use to colour a table.

pub(super) const ESCAPE: char = '\x1b';

/// A filter for text that arrives in pieces, so it remembers how far into a sequence it is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum ColourFilter {
    #[default]
    InText,
    AfterEscape,
    /// In a sequence such as `ESC [ 1 ; 31 m`.
    InControlSequence,
    /// In a sequence such as `ESC ( B`, with which `tput sgr0` starts.
    InShortSequence,
}

impl ColourFilter {
    /// Returns the piece without its escape sequences.
    pub(super) fn apply(&mut self, piece: &str) -> String {
        piece.chars().filter(|&c| self.keeps(c)).collect()
    }

    fn keeps(&mut self, c: char) -> bool {
        // A sequence that is broken off must not swallow a line break.
        let is_text = c != ESCAPE && (*self == Self::InText || !matches!(c, ' '..='~'));
        *self = match (*self, c) {
            (_, ESCAPE) => Self::AfterEscape,
            (Self::AfterEscape, '[') | (Self::InControlSequence, ' '..='?') => {
                Self::InControlSequence
            }
            (Self::AfterEscape | Self::InShortSequence, ' '..='/') => Self::InShortSequence,
            _ => Self::InText,
        };
        is_text
    }
}
