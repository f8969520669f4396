//! Rows that a spreadsheet or a CSV library has saved, with quotes around the values that need them.

use crate::read::source::Span;

/// The delimiter, if it is one that such programs write.
pub(super) fn delimiter(text: &str) -> Option<char> {
    text.parse().ok().filter(|delimiter| matches!(delimiter, ',' | ';' | '\t'))
}

/// The length of the quoted value that `text` starts with, inside which each quote is doubled.
fn quoted_length(text: &str) -> Option<usize> {
    let mut rest = text.strip_prefix('"')?;
    loop {
        rest = rest.split_once('"')?.1;
        match rest.strip_prefix('"') {
            Some(after) => rest = after,
            None => return Some(text.len() - rest.len()),
        }
    }
}

/// The `count` values of a row without their quotes, if it is valid CSV and some value has them.
pub(super) fn split(text: &str, delimiter: char, count: usize) -> Option<Vec<Span>> {
    let (mut cells, mut start, mut has_quotes) = (Vec::new(), 0, false);
    while cells.len() < count {
        let rest = text.get(start..)?;
        let is_quoted = rest.starts_with('"');
        let length = match is_quoted {
            true => quoted_length(rest)?,
            false => rest.find([delimiter, '"', '\n']).unwrap_or(rest.len()),
        };
        if length < rest.len() && !rest[length..].starts_with(delimiter) {
            return None;
        }
        let quote = usize::from(is_quoted);
        cells.push(Span { start: start + quote, end: start + length - quote });
        has_quotes |= is_quoted;
        start += length + 1;
    }
    (has_quotes && start > text.len()).then_some(cells)
}

/// Copies a row's values to `plain` with their doubled quotes made single, and points `cells` there.
/// It does nothing unless the row is valid CSV with such quotes.
pub(super) fn undouble(row: &str, delimiter: char, cells: &mut [Span], plain: &mut String) {
    let values = row.contains("\"\"").then(|| split(row, delimiter, cells.len())).flatten();
    let values = values.filter(|values| values.iter().any(|value| value.of(row).contains('"')));
    for (cell, value) in cells.iter_mut().zip(values.unwrap_or_default()) {
        let start = plain.len();
        plain.push_str(&value.of(row).replace("\"\"", "\""));
        *cell = Span { start, end: plain.len() };
    }
}
