//! The description of a pseudo-terminal that a command is to get.

use serde::{Deserialize, Serialize};

/// The size of a terminal's window, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WindowSize {
    /// The height.
    pub rows: u16,
    /// The width.
    pub columns: u16,
}

impl WindowSize {
    /// Creates a size. The height comes first, as it does in `stty size`.
    #[must_use]
    pub fn new(rows: u16, columns: u16) -> Self {
        Self { rows, columns }
    }
}

impl Default for WindowSize {
    /// 24 rows of 80 columns.
    fn default() -> Self {
        Self::new(24, 80)
    }
}

/// The settings that a command's pseudo-terminal starts with. See
/// [`Input::terminal`](crate::Input::terminal).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terminal {
    pub(crate) size: WindowSize,
    pub(crate) term: Option<String>,
}

impl Terminal {
    /// Describes a terminal of this size.
    #[must_use]
    pub fn new(size: WindowSize) -> Self {
        Self { size, term: None }
    }

    /// Sets the terminal's type, such as `xterm-256color`. The command gets it as `TERM`.
    #[must_use]
    pub fn term(self, name: impl Into<String>) -> Self {
        Self { term: Some(name.into()), ..self }
    }
}
