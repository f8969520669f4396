//! Makes each task's command from the sweep's. Arguments are searched for placeholders once, before
//! any value is known, so text that was substituted is never expanded again.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use serde::{Deserialize, Serialize};

use super::grid::Grid;

/// No placeholder is longer than this, with its braces.
const LONGEST_PLACEHOLDER: usize = 66;

/// Where the values of a sweep's tasks come from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    Array,
    Lines,
    Grid(Grid),
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(Vec<u8>),
    Index,
    Line,
    Axis(usize),
}

#[derive(Debug)]
pub(crate) struct Template {
    words: Vec<Vec<Piece>>,
    source: Source,
}

impl Template {
    pub(crate) fn new<'a>(command: impl IntoIterator<Item = &'a [u8]>, source: Source) -> Self {
        let mut words = Vec::from_iter(command.into_iter().map(|word| split(word, &source)));
        let has_placeholder = words.iter().flatten().any(|it| !matches!(it, Piece::Text(_)));
        // As xargs does. The task would otherwise have no way to learn its line.
        if source == Source::Lines && !has_placeholder {
            words.push(vec![Piece::Line]);
        }
        Self { words, source }
    }

    pub(crate) fn command(&self, index: u64, line: &[u8]) -> Vec<OsString> {
        let expand = |pieces: &Vec<Piece>| {
            let mut word = Vec::new();
            for piece in pieces {
                match (piece, &self.source) {
                    (Piece::Text(text), _) => word.extend(text),
                    (Piece::Index, _) => word.extend(index.to_string().bytes()),
                    (Piece::Axis(axis), Source::Grid(grid)) => {
                        word.extend(grid.value(*axis, index).bytes());
                    }
                    (Piece::Line | Piece::Axis(_), _) => word.extend(line),
                }
            }
            OsString::from_vec(word)
        };
        self.words.iter().map(expand).collect()
    }
}

fn split(mut word: &[u8], source: &Source) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while let Some((&first, rest)) = word.split_first() {
        if let Some((placeholder, length)) = placeholder_at(word, source) {
            pieces.push(placeholder);
            word = &word[length..];
            continue;
        }
        match pieces.last_mut() {
            Some(Piece::Text(text)) => text.push(first),
            _ => pieces.push(Piece::Text(vec![first])),
        }
        word = rest;
    }
    pieces
}

/// Returns the placeholder that `text` starts with, and its length.
fn placeholder_at(text: &[u8], source: &Source) -> Option<(Piece, usize)> {
    let inside = text.strip_prefix(b"{")?;
    let length = inside.iter().take(LONGEST_PLACEHOLDER).position(|byte| *byte == b'}')?;
    let piece = match (&inside[..length], source) {
        (b"index", _) | (b"", Source::Array) => Piece::Index,
        (b"", Source::Lines) => Piece::Line,
        (name, Source::Grid(grid)) => Piece::Axis(grid.axis_named(name)?),
        _ => return None,
    };
    Some((piece, length + 2))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(words: &[&str], source: Source, index: u64, line: &str) -> Vec<OsString> {
        Template::new(words.iter().map(|it| it.as_bytes()), source).command(index, line.as_bytes())
    }

    #[test]
    fn substituted_text_is_not_expanded_again() {
        let words = ["x{}y{index}", "{}"];
        assert_eq!(
            command(&words, Source::Lines, 7, "{index} {}"),
            ["x{index} {}y7", "{index} {}"]
        );
    }

    #[test]
    fn other_braces_stay_as_they_are() {
        let words = [r#"{"seed":{},"a":{"b":1}}"#, "{print $1}", "{{}}", "${HOME}", "{", "}{", ""];
        let expected = [r#"{"seed":4,"a":{"b":1}}"#, "{print $1}", "{4}", "${HOME}", "{", "}{", ""];
        assert_eq!(command(&words, Source::Array, 4, ""), expected);
    }

    #[test]
    fn the_last_name_of_a_grid_varies_fastest() {
        let axis = |name: &str, values: &[&str]| {
            (name.to_owned(), values.iter().map(|it| (*it).to_owned()).collect())
        };
        let grid = Grid::try_from(vec![axis("a", &["{b}", "y"]), axis("b", &["1", "2", "3"])]);
        let source = Source::Grid(grid.unwrap());
        let words = (0..6).flat_map(|index| command(&["{a}{b}{}{c}"], source.clone(), index, ""));
        let expected =
            ["{b}1", "{b}2", "{b}3", "y1", "y2", "y3"].map(|it| format!("{it}{{}}{{c}}"));
        assert_eq!(Vec::from_iter(words), expected.map(OsString::from));
    }

    #[test]
    fn a_line_is_appended_only_if_there_is_no_placeholder() {
        assert_eq!(command(&["gzip"], Source::Lines, 0, "a b"), ["gzip", "a b"]);
        assert_eq!(command(&["echo", "{index}"], Source::Lines, 0, "a"), ["echo", "0"]);
        assert_eq!(command(&["true"], Source::Array, 0, ""), ["true"]);
    }
}
