//! The loop that asks the layout for the next row, and turns its other answers into errors.

use super::columns::Cells;
use super::detect::{self, Layout};
use super::error::ReadError;
use super::header::{self, Header};
use super::options::ReadOptions;
use super::scan::Scanned;
use super::source::{Input, MAX_ROW};

/// The part of a reader that does not depend on the type of its input.
#[derive(Debug)]
pub(super) struct Parser {
    options: ReadOptions,
    pub(super) layout: Layout,
    pub(super) cells: Cells,
    pub(super) cluster: Option<String>,
    /// Whether the input stands in a line that was refused for its length.
    overlong: bool,
}

impl Parser {
    pub(super) fn new(options: ReadOptions, layout: Layout) -> Self {
        Self { options, layout, cells: Cells::default(), cluster: None, overlong: false }
    }

    /// Takes the next row from the input, and returns its line number and length.
    pub(super) fn advance(
        &mut self,
        input: &mut Input<'_>,
    ) -> Result<Option<(u64, usize)>, ReadError> {
        loop {
            self.cells.clear_marks();
            match &mut self.layout {
                Layout::Ended => return Ok(None),
                #[cfg(feature = "json")]
                Layout::Json(layout) => {
                    return Ok(layout.next(input, &mut self.cells)?.map(|line| (line, 0)));
                }
                Layout::Unread => {
                    input.choose_line_ends()?;
                    self.layout = Layout::Unknown;
                }
                _ if std::mem::take(&mut self.overlong) => input.skip_line()?,
                _ => {}
            }
            let Some(first) = input.line_at(0)? else { return Ok(None) };
            let line = input.line_number();
            let too_long = || ReadError::TooLong {
                line,
                limit_mib: MAX_ROW >> 20,
                remedy: "ask for fewer columns",
            };
            let scanned = match &mut self.layout {
                // JSON may be all on one line, and has a limit of its own.
                Layout::Unknown
                    if first.len() <= MAX_ROW || detect::opens_json(first.of(input.rest())) =>
                {
                    self.layout = detect::detect(&self.options, input, &mut self.cluster)?;
                    continue;
                }
                _ if first.len() > MAX_ROW => {
                    self.overlong = true;
                    return Err(too_long());
                }
                Layout::Delimited(layout) => layout.next(input, first, &mut self.cells)?,
                Layout::Terminated(layout) => layout.next(input, first, &mut self.cells)?,
                Layout::Table(layout) => layout.next(input, first, &mut self.cells)?,
                Layout::Records(layout) => layout.next(input, first, &mut self.cells)?,
                _ => return Ok(None),
            };
            let mut pass = |length: usize| {
                let passed = input.take(length);
                input.line_number() - u64::from(input.just_taken(passed)[..passed].ends_with('\n'))
            };
            match scanned {
                Scanned::Partial(length) if self.options.partial_rows => {
                    return Ok(Some((line, input.take(length))));
                }
                Scanned::Row(length) if length == first.end + 1 => {
                    return Ok(Some((line, input.take_line(length))));
                }
                Scanned::Row(length) => return Ok(Some((line, input.take(length)))),
                Scanned::Malformed(length, problem) => {
                    return Err(ReadError::Malformed { line, last: pass(length), problem });
                }
                Scanned::Ambiguous(length) | Scanned::Partial(length) => {
                    return Err(ReadError::Ambiguous { line, last: pass(length) });
                }
                Scanned::TooLong(length) => {
                    pass(length);
                    return Err(too_long());
                }
                Scanned::Padding(length) => {
                    if let Some(name) = header::cluster(first.of(input.rest())) {
                        self.cluster = Some(name.to_owned());
                    }
                    input.take(length);
                }
                Scanned::NewHeader => {
                    let (tool, delimiter) = (self.options.tool, self.options.delimiter.as_deref());
                    if Header::parse(tool, first.of(input.rest()), delimiter).is_some() {
                        self.layout = detect::detect(&self.options, input, &mut self.cluster)?;
                    }
                    if input.line_number() == line && input.take(first.end + 1) > 0 {
                        let problem =
                            "the header does not match the given columns or delimiter".into();
                        return Err(ReadError::Malformed { line, last: line, problem });
                    }
                }
            }
        }
    }
}
