//! Recognises a header, and the other lines that are not rows.

use std::cmp::Reverse;

use super::columns::MAX_COLUMNS;
use super::kind::Kind;
use super::names::{self, Spelling};
use super::source::Span;
use crate::tool::Tool;
use crate::value::strip_word;

const MAX_HEADER: usize = 64 << 10;
/// The longest delimiter with letters in it that a header can tell.
const MAX_DELIMITER: usize = 256;
/// The longest name that a tool prints in a header.
const MAX_NAME: usize = 20;
/// Bounds the work of parting the names that touch in one line.
const MAX_TOUCHING_TRIES: usize = 512;
/// How many of the names that touch in one word may be too short to know.
const MAX_STUBS: usize = 2;
/// A shorter end of a word is more likely a part of a name that we do not know.
const MIN_LAST_STUB: usize = 4;

/// A line of column names.
#[derive(Debug)]
pub(super) struct Header {
    /// `None` for a table, whose columns are set apart by spaces.
    pub(super) delimiter: Option<String>,
    /// The names, with any padding and quotes.
    pub(super) cells: Vec<String>,
    pub(super) known: usize,
    unknown: usize,
    has_id: bool,
}

/// What stands around a name or a value where the header is padded or quoted.
pub(super) fn is_wrapping(c: char) -> bool {
    c.is_whitespace() || matches!(c, '"' | '\u{feff}')
}

impl Header {
    pub(super) fn parse(tool: Tool, line: &str, delimiter: Option<&str>) -> Option<Self> {
        let start = line.trim_start_matches(|c: char| !c.is_alphanumeric());
        if line.len() > MAX_HEADER || !start.starts_with(char::is_alphabetic) || is_setting(line) {
            return None;
        }
        let candidates = match delimiter {
            Some(delimiter) => vec![delimiter],
            None => delimiters(tool, line),
        };
        let table = (delimiter.is_none_or(|text| text == " ")).then_some(None);
        let splits = candidates.into_iter().filter(|text| *text != " ").map(Some).chain(table);
        let headers = splits.filter_map(|delimiter| Self::split(tool, line, delimiter));
        // Letters that stand only once between two names are more likely a name than a delimiter.
        let is_lone =
            |text: &str| text.contains(char::is_alphanumeric) && line.matches(text).count() < 2;
        headers.min_by_key(|header| {
            (
                Reverse(header.known),
                header.delimiter.as_deref().is_some_and(is_lone),
                header.unknown,
            )
        })
    }

    fn split(tool: Tool, line: &str, delimiter: Option<&str>) -> Option<Self> {
        let cells: Vec<&str> = match delimiter {
            Some(delimiter) => line.split(delimiter).take(MAX_COLUMNS + 1).collect(),
            None => table_names(tool, line).iter().map(|name| name.of(line)).collect(),
        };
        let names = cells.iter().map(|cell| cell.trim_matches(is_wrapping));
        let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        if cells.len() > MAX_COLUMNS || !names.iter().all(|name| is_name(name)) {
            return None;
        }
        let kinds = names.iter().filter_map(|name| names::find(tool, Spelling::Header, name));
        let kinds: Vec<_> = kinds.map(|(kind, _)| kind).collect();
        // A narrow column's name may not tell which column it is, but it is still one of the tool's.
        let is_stub = |name: &&&str| {
            tool != Tool::Sacct
                && name.len() >= MIN_LAST_STUB
                && !name.contains(char::is_lowercase)
                && names::is_cut(tool, name)
                && names::find(tool, Spelling::Header, name).is_none()
        };
        let known = kinds.len();
        let unknown = names.len() - known - names.iter().filter(is_stub).count();
        let has_id = kinds.iter().any(|kind| matches!(kind, Kind::JobId | Kind::RawId));
        // A sentence in a banner can hold a column's name, but it is not made of them.
        let convincing = known > unknown
            || (has_id && known == unknown)
            || ((has_id || known > 1) && delimiter.is_some() && cells.len() > 1);
        let cells = cells.into_iter().map(str::to_owned).collect();
        let delimiter = delimiter.map(str::to_owned);
        convincing.then_some(Self { delimiter, cells, known, unknown, has_id })
    }

    /// Whether no title or value could be mistaken for it.
    pub(super) fn is_certain(&self) -> bool {
        self.known > self.unknown && self.known >= if self.has_id { 2 } else { 3 }
    }

    /// The tool that printed it, if that is plainly not `tool`.
    pub(super) fn other_tool(&self, tool: Tool) -> Option<Tool> {
        let names = || self.names().filter(|name| !name.is_empty());
        let whole = |tool| names().filter(|name| names::is_whole(tool, name)).count();
        let is_uppercase = !names().any(|name| name.contains(char::is_lowercase));
        [Tool::Sacct, Tool::Squeue, Tool::Sinfo].into_iter().find(|&other| {
            let is_known = |name| {
                names::find(other, Spelling::Header, name).is_some() || names::is_cut(other, name)
            };
            is_uppercase == (other != Tool::Sacct)
                && whole(other) > whole(tool)
                && names().all(is_known)
        })
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.trim_matches(is_wrapping))
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_alphanumeric() || " _-()/:.".contains(c))
        && name.matches(' ').count() <= 2
        && !name.contains(" -")
        && !name.contains(": ")
        && !name.ends_with(':')
}

/// The texts that may be the line's delimiter: runs of punctuation, and, since a delimiter may
/// hold letters, whatever stands between the first name and another.
fn delimiters(tool: Tool, line: &str) -> Vec<&str> {
    let runs = line.split(|c: char| c.is_alphanumeric() || c == '_');
    let runs = runs.filter(|run| !run.is_empty()).take(8);
    let bare = |c: char| matches!(c, ' ' | '"' | '(' | ')' | '\u{feff}');
    let mut found: Vec<_> = runs.map(|run| run.trim_matches(bare)).collect();
    let after_word = line.trim_start().trim_start_matches(char::is_alphabetic);
    let after_word = Some(after_word).filter(|rest| !rest.starts_with([' ', '_']));
    for rest in after_each_name(tool, line.trim_start()).chain(after_word) {
        let begins_name = |at: &usize| after_each_name(tool, &rest[*at..]).next().is_some();
        let ends =
            rest.char_indices().map(|(at, _)| at).skip(1).take(MAX_DELIMITER).filter(begins_name);
        for gap in ends
            .chain([rest.len()])
            .take(4)
            .map(|end| &rest[..end])
            .filter(|gap| gap.len() <= MAX_DELIMITER)
        {
            // The gap may hold a name that we do not know, with the delimiter on both sides.
            let mut starts = (1..gap.len() / 2).rev().filter_map(|length| gap.get(..length));
            found.extend(starts.find(|start| gap.ends_with(start)).into_iter().chain([gap]));
        }
    }
    let mut unique = Vec::new();
    // Words with spaces between them are the other names of a table's header.
    let is_words = |text: &str| text.chars().all(|c| c.is_alphanumeric() || " _()/:".contains(c));
    for text in found {
        let is_spaced = text.contains(' ') && is_words(text) && text.trim() != ":";
        let is_single =
            !text.contains(|c: char| !c.is_alphabetic()) && line.matches(text).count() < 2;
        let is_tail = is_single && (text.len() < 3 || line.ends_with(text));
        // In a padded header, `_PER` is the end of a cut name that touches the next.
        let is_name_end = text.starts_with('_') && is_words(text) && line.contains("  ");
        // No-break spaces are the padding of a table that was copied from a web page.
        if !is_spaced
            && !is_tail
            && !is_name_end
            && !text.contains('\u{a0}')
            && !unique.contains(&text)
        {
            unique.push(text);
        }
    }
    unique
}

/// For each column name that `text` starts with, the text after that name.
fn after_each_name(tool: Tool, text: &str) -> impl Iterator<Item = &str> {
    names::candidates(tool, Spelling::Header, text).filter_map(|(_, name)| strip_word(text, name))
}

/// The names in a table's header. `-O` puts nothing between its columns, so a name that fills its
/// width touches the next.
pub(super) fn table_names(tool: Tool, line: &str) -> Vec<Span> {
    let (mut found, mut tries) = (Vec::new(), [MAX_TOUCHING_TRIES; MAX_STUBS + 1]);
    for word in words(line).take(MAX_COLUMNS + 1) {
        let may_touch = tool != Tool::Sacct
            && word.of(line).bytes().all(|b| b.is_ascii_uppercase() || b"_()/:".contains(&b));
        let mut parted = (tries.iter_mut().enumerate())
            .take_while(|(stubs, _)| {
                may_touch && (*stubs == 0 || !names::is_cut(tool, word.of(line)))
            })
            .filter_map(|(stubs, tries)| touching(tool, line, word, stubs, tries));
        for name in parted.next().unwrap_or_else(|| vec![word]) {
            match may_touch.then(|| two_headers(tool, line, name)).flatten() {
                Some(pair) => found.extend(pair),
                None => found.push(name),
            }
        }
    }
    found
}

/// The two headers that make up a word such as `USERNAME`, which also spells a field's name.
fn two_headers(tool: Tool, line: &str, word: Span) -> Option<[Span; 2]> {
    let is_header = |name: &Span| names::is_header(tool, name.of(line));
    if is_header(&word) || !names::is_whole(tool, word.of(line)) {
        return None;
    }
    let pair = |at| [Span { end: at, ..word }, Span { start: at, ..word }];
    (word.start + 1..word.end).map(pair).find(|pair| pair.iter().all(is_header))
}

/// The names that `word` is made of, each as long as it can be. So many of them may be `stubs`:
/// cut too short to tell their column, as in `NODSTATE`.
fn touching(
    tool: Tool,
    line: &str,
    word: Span,
    stubs: usize,
    tries: &mut usize,
) -> Option<Vec<Span>> {
    let shortest = if stubs > 0 { 1 } else { 2 };
    for end in (word.start + shortest..=word.end.min(word.start + MAX_NAME)).rev() {
        *tries = tries.checked_sub(1)?;
        let name = Span { end, ..word };
        let is_known = names::find(tool, Spelling::Header, name.of(line)).is_some();
        let is_long_stub =
            || stubs > 0 && name.len() >= MIN_LAST_STUB && names::is_cut(tool, name.of(line));
        if end == word.end && (is_known || is_long_stub()) {
            return Some(vec![name]);
        }
        if (is_known || (stubs > 0 && names::is_cut(tool, name.of(line))))
            && let Some(rest) = touching(
                tool,
                line,
                Span { start: end, ..word },
                stubs - usize::from(!is_known),
                tries,
            )
        {
            return Some([name].into_iter().chain(rest).collect());
        }
    }
    None
}

/// The runs of text between spaces.
pub(super) fn words(line: &str) -> impl Iterator<Item = Span> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + line[at..].find(|c: char| !c.is_ascii_whitespace())?;
        at =
            line[start..].find(|c: char| c.is_ascii_whitespace()).map_or(line.len(), |n| start + n);
        Some(Span { start, end: at })
    })
}

/// Whether it is the row of dashes under sacct's header.
pub(super) fn is_rule(line: &str) -> bool {
    line.contains("--") && line.bytes().all(|b| matches!(b, b'-' | b' '))
}

/// The name in the line that `--clusters` prints above each cluster's rows.
pub(super) fn cluster(line: &str) -> Option<&str> {
    strip_word(line.trim(), "CLUSTER: ").filter(|name| !name.contains([' ', '|']))
}

/// Whether it is like `nodes       = n1`, as are the options that `--verbose` lists first.
pub(super) fn is_setting(line: &str) -> bool {
    let rest = line.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '_');
    rest.len() < line.len() && rest.starts_with(' ') && rest.trim_start().starts_with('=')
}

/// Whether the tools, or the page that their output was copied from, put the line among the rows.
pub(super) fn is_noise(line: &str) -> bool {
    let line = line.trim();
    let is_date = || {
        let words: Vec<_> = line.split_ascii_whitespace().take(6).collect();
        let days = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
        matches!(words[..], [day, month, _, time, year] if month.len() == 3 && time.len() == 8
            && year.len() == 4 && days.iter().any(|known| known.eq_ignore_ascii_case(day)))
    };
    line.strip_prefix("```").is_some_and(|language| language.chars().all(char::is_alphabetic))
        || cluster(line).is_some()
        || (strip_word(line, "No ").is_some() && line.ends_with(" in the system"))
        || (line.starts_with("last_update_time=") && line.contains(" records="))
        || is_date()
}

/// Whether it is a message of a tool's, mixed in by `2>&1`.
pub(super) fn is_message(line: &str) -> bool {
    let tools = ["sacct: ", "squeue: ", "sinfo: ", "scontrol: ", "slurm_load_"];
    tools.iter().any(|tool| line.starts_with(tool))
}

/// Whether the line stands by itself, and so ends the row above it.
pub(super) fn interrupts(tool: Tool, line: &str) -> bool {
    is_noise(line) || is_message(line) || restarts(tool, line)
}

/// Whether the line is another header, as where outputs were joined.
pub(super) fn restarts(tool: Tool, line: &str) -> bool {
    Header::parse(tool, line, None).is_some_and(|header| header.is_certain())
}
