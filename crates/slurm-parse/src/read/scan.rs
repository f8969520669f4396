//! The result of looking at the next lines of the input.

/// What a layout found next. Each number is how many bytes of the input it takes up.
pub(super) enum Scanned {
    Row(usize),
    /// A row of which only some fields are certain.
    Partial(usize),
    /// Lines to skip, such as blank ones.
    Padding(usize),
    Malformed(usize, String),
    Ambiguous(usize),
    TooLong(usize),
    /// Another header is next.
    NewHeader,
}

impl Scanned {
    /// For an error message that the tool printed among its rows.
    pub(super) fn message(line: &str) -> Self {
        let start: String = line.chars().take(200).collect();
        Self::Malformed(line.len() + 1, format!("the tool reports {start:?}"))
    }
}
