//! The list of a sweep's tasks.

use std::ffi::OsStr;
use std::fmt;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::grid::Grid;
use super::indexes::Indexes;
use super::lines::Lines;
use super::template::Source;
use crate::error::Error;
use crate::text::UnixText;

/// The tasks of a sweep, each with an index and the values that go into its command.
///
/// A list has between one and ten million tasks. It is cheap to clone.
///
/// | Placeholder in an argument | Becomes |
/// |---|---|
/// | `{}` | The task's number in an [array](Self::array), or its [line](Self::lines) |
/// | `{NAME}` | The task's value for that name of a [grid](Self::grid) |
/// | `{index}` | The task's index |
///
/// The result stays one argument, and is not expanded again. All other braces stay as they are. If
/// the command has no placeholder, a task's line is added as its last argument.
///
/// ```
/// use task_sweep::TaskList;
///
/// assert_eq!(TaskList::array("0-99,200")?.count(), 101);
/// assert_eq!(TaskList::read_lines("a.txt\r\n\r\nb.txt".as_bytes())?.count(), 2);
/// assert_eq!(TaskList::grid([("lr", vec!["0.1", "0.01"]), ("seed", vec!["1", "2", "3"])])?.count(), 6);
/// assert_eq!(TaskList::array("9-0").unwrap_err().code(), "invalid_tasks");
/// # Ok::<(), task_sweep::Error>(())
/// ```
///
/// In JSON it is `{"array": "0-99"}`, `{"lines": ["a", "b"]}` or `{"grid": [["lr", ["1", "2"]]]}`.
/// Beside `lines` or `grid`, `array` gives the tasks' indexes.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "TaskListFields", into = "TaskListFields")]
pub struct TaskList {
    indexes: Arc<Indexes>,
    source: Source,
    /// One for each index if the source is lines, and otherwise none.
    lines: Arc<Lines>,
}

impl TaskList {
    /// Creates one task for each number in `ranges`, such as `0-99,200` or `0-100:10`. A task's
    /// index is its number.
    ///
    /// # Errors
    /// Fails if a range is not valid, or if there are no tasks or too many.
    pub fn array(ranges: &str) -> Result<Self, Error> {
        Self::from_parts(Indexes::parse(ranges)?, Source::Array, Lines::default())
    }

    /// Creates one task for each value, with indexes from 0.
    ///
    /// # Errors
    /// Fails if a value cannot be an argument, or if there are no tasks or too many.
    pub fn lines(values: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Self, Error> {
        let mut lines = Lines::default();
        for (value, number) in values.into_iter().zip(1..) {
            lines.push(value.as_ref().as_bytes(), number)?;
        }
        Self::from_parts(Indexes::counting(lines.len())?, Source::Lines, lines)
    }

    /// Creates one task for each line of a text, with indexes from 0. Lines may end in LF, CRLF or
    /// CR. Blank lines and byte order marks are skipped, and all other bytes are kept.
    ///
    /// # Errors
    /// Fails as [`lines`](Self::lines) does, or if `input` fails.
    pub fn read_lines(input: impl Read) -> Result<Self, Error> {
        let lines = Lines::read(input)?;
        Self::from_parts(Indexes::counting(lines.len())?, Source::Lines, lines)
    }

    /// Creates one task for each combination of the names' values, with indexes from 0. The last
    /// name varies fastest.
    ///
    /// # Errors
    /// Fails if a name is not valid, is repeated or has no value, or if there are too many tasks.
    pub fn grid(
        axes: impl IntoIterator<Item = (impl Into<String>, impl IntoIterator<Item = impl Into<String>>)>,
    ) -> Result<Self, Error> {
        let axes = axes.into_iter();
        let axes = axes.map(|(name, it)| (name.into(), it.into_iter().map(Into::into).collect()));
        let grid = Grid::try_from(Vec::from_iter(axes))?;
        Self::from_parts(Indexes::counting(grid.len())?, Source::Grid(grid), Lines::default())
    }

    /// Returns the number of tasks.
    #[must_use]
    pub fn count(&self) -> u64 {
        self.indexes.len()
    }

    /// Returns the index of the first task whose line ends in a space or a tab. That is kept, as it
    /// may be part of a name, but it is more often a mistake that the user should hear of.
    #[must_use]
    pub fn first_with_trailing_space(&self) -> Option<u64> {
        let mut tasks = self.indexes.iter().zip(self.lines.iter());
        tasks.find(|(_, line)| matches!(line, [.., b' ' | b'\t'])).map(|(index, _)| index)
    }

    pub(crate) fn from_parts(
        indexes: Indexes,
        source: Source,
        lines: Lines,
    ) -> Result<Self, Error> {
        let last = indexes.last().ok_or(Error::NoTasks)?;
        let agrees = match &source {
            Source::Array => true,
            Source::Lines => indexes.len() == lines.len(),
            Source::Grid(grid) => last < grid.len(),
        };
        if !agrees {
            return Err(Error::invalid_tasks("the indexes do not match the lines or the grid"));
        }
        Ok(Self { indexes: indexes.into(), source, lines: lines.into() })
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    /// Returns each task's index and line, in order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.indexes.iter().zip(self.lines.iter().chain(std::iter::repeat(&[][..])))
    }
}

impl fmt::Debug for TaskList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskList").field("count", &self.count()).finish_non_exhaustive()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a list of tasks, with `array`, `lines` or `grid`")]
struct TaskListFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    array: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lines: Option<Vec<UnixText>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grid: Option<Grid>,
}

impl From<TaskList> for TaskListFields {
    fn from(list: TaskList) -> Self {
        let (lines, grid) = match list.source {
            Source::Array => (None, None),
            Source::Lines => (Some(list.lines.iter().map(UnixText::new).collect()), None),
            Source::Grid(grid) => (None, Some(grid)),
        };
        Self { array: Some(list.indexes.to_string()), lines, grid }
    }
}

impl TryFrom<TaskListFields> for TaskList {
    type Error = Error;

    fn try_from(fields: TaskListFields) -> Result<Self, Error> {
        let mut lines = Lines::default();
        for (value, number) in fields.lines.iter().flatten().zip(1..) {
            lines.push(value.as_bytes(), number)?;
        }
        let (count, source) = match (fields.lines, fields.grid) {
            (None, None) => (0, Source::Array),
            (Some(_), None) => (lines.len(), Source::Lines),
            (None, Some(grid)) => (grid.len(), Source::Grid(grid)),
            (Some(_), Some(_)) => {
                return Err(Error::invalid_tasks("give lines or a grid, not both"));
            }
        };
        let indexes =
            fields.array.map_or_else(|| Indexes::counting(count), |it| Indexes::parse(&it));
        Self::from_parts(indexes?, source, lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_list_survives_json() {
        let lists = [
            TaskList::array("3,10-20:5"),
            TaskList::read_lines(&b"a\n\xff\n"[..]),
            TaskList::grid([("a", ["1", "2"])]),
        ];
        for list in lists.map(Result::unwrap) {
            let json = serde_json::to_string(&list).unwrap();
            assert_eq!(serde_json::from_str::<TaskList>(&json).unwrap(), list, "{json}");
        }
        let refused = [
            "{}",
            r#"{"lines": []}"#,
            r#"{"lines": ["a"], "array": "0-1"}"#,
            r#"{"grid": [["a", ["1"]]], "array": "1"}"#,
            r#"{"grid": [["a", []]]}"#,
        ];
        for json in refused {
            assert!(serde_json::from_str::<TaskList>(json).is_err(), "{json}");
        }
    }

    #[test]
    fn a_bad_grid_is_refused() {
        let code = |names: &[&str], size: u32| {
            let axes = names.iter().map(|name| (*name, (0..size).map(|value| value.to_string())));
            TaskList::grid(axes).unwrap_err().code()
        };
        for names in [&["index"][..], &["a", "a"], &[""], &["1"], &["a b"], &["a}"]] {
            assert_eq!(code(names, 2), "invalid_tasks", "{names:?}");
        }
        assert_eq!(code(&["a", "b", "c", "d", "e", "f", "g"], 1000), "too_many_tasks");
        assert_eq!(code(&[], 1), "no_tasks");
    }
}
