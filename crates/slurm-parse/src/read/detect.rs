//! Finds out which layout the input has, and passes over what stands above its first row.

use super::colour::{ColourFilter, ESCAPE};
use super::columns::Columns;
use super::delimited::Delimited;
use super::error::ReadError;
use super::header::{self, Header};
use super::kind::Kind;
use super::names::Spelling;
use super::options::ReadOptions;
use super::records::{self, Records};
use super::source::{Input, MAX_ROW, Span};
use super::table::Table;
use super::terminated::Terminated;
use crate::tool::Tool;

/// How many lines may stand above the header.
const MAX_BANNER: usize = 1000;

/// How many lines after a title that looks like a header the real one may come.
const MAX_TITLE_LINES: u64 = 16;

/// The layout of the input, with what is needed to read it.
#[derive(Debug)]
pub(super) enum Layout {
    Unread,
    Unknown,
    Delimited(Delimited),
    Terminated(Terminated),
    Table(Table),
    Records(Records),
    #[cfg(feature = "json")]
    Json(super::json::Json),
    Ended,
}

/// Also notes the cluster's name, if a line above the rows gives it.
pub(super) fn detect(
    options: &ReadOptions,
    input: &mut Input<'_>,
    cluster: &mut Option<String>,
) -> Result<Layout, ReadError> {
    let (given, delimiter) = (options.given_columns(), options.delimiter.as_deref());
    // A header that may turn out to be a title, and the first line that is not padding.
    let (mut tentative, mut stray) = (None::<(Span, Header, u64)>, None);
    let (mut next, mut passed, mut only_messages) = (input.line_at(0)?, 0, true);
    // Where the list of options that `--verbose` prints ends.
    let mut listed = 0;
    for number in (input.line_number()..).take(MAX_BANNER) {
        let Some(line) = next else { break };
        let text = line.of(input.rest());
        // Users' names and comments can hold escape sequences too, so only a header switches this on.
        if is_coloured_header(options, given.as_ref(), text) {
            input.remove_colours();
            return detect(options, input, cluster);
        }
        if let Some(name) = header::cluster(text).filter(|_| tentative.is_none()) {
            *cluster = Some(name.to_owned());
        }
        if let Some(layout) = self_describing(options, text, number)? {
            // What `tail` has left of a record is not a banner.
            let is_records = matches!(layout, Layout::Records(_));
            input.take(
                first_above(input, line, |text| is_records && records::continues_record(text))
                    .unwrap_or(line.start),
            );
            return Ok(layout);
        }
        let is_padding = text.trim().is_empty() || header::is_noise(text);
        // A row may look like one too, but not under the dashes that open the list.
        let is_option = (header::is_setting(text) || (listed > 0 && header::is_rule(text)))
            && input.rest().starts_with("-----");
        if is_option {
            listed = line.end + 1;
        }
        let is_numbered = text.trim_start().starts_with(|c: char| c.is_ascii_digit());
        match (Header::parse(options.tool, text, delimiter), &given, &tentative) {
            (Some(header), ..) if header.is_certain() => {
                return headed(options, input, line, &header);
            }
            (Some(header), Some(given), _) if agree(given, &header) => {
                return headed(options, input, line, &header);
            }
            (Some(header), None, old)
                if old.as_ref().is_none_or(|old| header.known > old.1.known) =>
            {
                tentative = Some((line, header, number));
            }
            (_, _, Some((.., at))) if number > at + MAX_TITLE_LINES || is_numbered => break,
            (_, Some(given), _) if !is_padding && !is_option => {
                let may_be_table =
                    delimiter.map_or(given.shown() > 1 && !text.contains('|'), |text| text == " ");
                let table = Table::unaligned(given.clone());
                if may_be_table && table.is_surely_row(text) {
                    input.take(listed);
                    return Ok(Layout::Table(table));
                }
                if !may_be_table && Delimited::is_like_row(given, delimiter.unwrap_or("|"), text) {
                    break;
                }
            }
            _ => {}
        }
        stray = stray.or((!is_padding).then_some(number));
        only_messages &= is_padding || header::is_message(text);
        passed = line.end + 1;
        next = if passed <= MAX_ROW { input.line_at(passed)? } else { None };
        next = next.filter(|next| next.len() <= MAX_ROW || opens_json(next.of(input.rest())));
    }
    match (tentative, given, stray) {
        (Some((line, header, _)), ..) => headed(options, input, line, &header),
        (_, Some(given), _) => {
            input.take(listed);
            Ok(match delimiter.unwrap_or("|") {
                " " => Layout::Table(Table::unaligned(given)),
                delimiter => Layout::Delimited(Delimited::headless(given, delimiter, input)?),
            })
        }
        // No row is left to need a header, and any layout reports the tool's words.
        (.., Some(_)) if only_messages && next.is_none() && passed <= MAX_ROW => {
            Ok(Layout::Records(Records::new(options.tool)))
        }
        (.., Some(line)) => Err(ReadError::NoHeader { line }),
        (.., None) => {
            input.take(passed);
            Ok(Layout::Unknown)
        }
    }
}

fn is_coloured_header(options: &ReadOptions, given: Option<&Columns>, line: &str) -> bool {
    let plain = || ColourFilter::default().apply(line);
    line.contains(ESCAPE)
        && Header::parse(options.tool, &plain(), options.delimiter.as_deref()).is_some_and(
            |header| header.is_certain() || given.is_none_or(|given| agree(given, &header)),
        )
}

/// Whether the line opens JSON, as a prompt such as `[alice@login ~]$` does not.
pub(super) fn opens_json(line: &str) -> bool {
    let mut marks = line.chars().filter(|c| !c.is_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some('{'), None | Some('"' | '}')) | (Some('['), None | Some('{' | ']'))
    )
}

/// The layout that the line opens, if it is one that names its own fields.
fn self_describing(
    options: &ReadOptions,
    text: &str,
    line: u64,
) -> Result<Option<Layout>, ReadError> {
    // Where the columns were named, the line may be a row whose first field is a user's text.
    let is_named = !options.columns.is_empty() && options.tool != Tool::Scontrol;
    if is_named
        && (!opens_json(text)
            || options.given_columns().is_some_and(|given| given.kinds[0].is_free()))
    {
        return Ok(None);
    }
    if records::starts_record(text) {
        return Ok(Some(Layout::Records(Records::new(options.tool))));
    }
    match opens_json(text) {
        #[cfg(feature = "json")]
        true => Ok(Some(Layout::Json(super::json::Json::new(options.tool, line)))),
        #[cfg(not(feature = "json"))]
        true => Err(ReadError::Layout {
            line,
            problem: "the input is JSON; turn on slurm-parse's `json` feature",
        }),
        false => Ok(None),
    }
}

/// Whether the header names the columns that the caller named.
fn agree(given: &Columns, header: &Header) -> bool {
    let names = header.names().filter(|name| !name.is_empty());
    let printed = Columns::named(given.tool, Spelling::Header, names);
    let plain = |&kind: &Kind| if kind == Kind::RawId { Kind::JobId } else { kind };
    printed.kinds.iter().map(plain).eq(given.kinds.iter().map(plain))
}

/// Sets up the layout that `header`, found on `line`, describes.
fn headed(
    options: &ReadOptions,
    input: &mut Input<'_>,
    line: Span,
    header: &Header,
) -> Result<Layout, ReadError> {
    if options.given_columns().is_some_and(|given| !agree(&given, header)) {
        input.take(line.start);
        let problem =
            "the header names other columns than those given; leave them out to use the header";
        return Err(ReadError::Layout { line: input.line_number(), problem });
    }
    if let Some(other) = header.other_tool(options.tool).filter(|_| options.columns.is_empty()) {
        input.take(line.start);
        let problem = match other {
            Tool::Sacct => "this is a header of sacct; read the input as sacct's output",
            Tool::Squeue => "this is a header of squeue; read the input as squeue's output",
            _ => "this is a header of sinfo; read the input as sinfo's output",
        };
        return Err(ReadError::Layout { line: input.line_number(), problem });
    }
    if let Some(delimiter) = &header.delimiter {
        let layout = Delimited::headed(options.tool, header, delimiter, line.of(input.rest()));
        let row = first_above(input, line, |text| layout.is_surely_row(text));
        input.take(row.unwrap_or(line.end + 1));
        return Ok(Layout::Delimited(layout));
    }
    let mut below = input.line_after(line)?;
    while let Some(blank) = below.filter(|below| below.of(input.rest()).trim().is_empty()) {
        below = input.line_after(blank)?;
    }
    let rule = below.filter(|below| header::is_rule(below.of(input.rest())));
    let text = line.of(input.rest());
    if header.cells.len() == 1 && rule.is_none() {
        // One column without a rule has no edges to find, and its values may hold spaces.
        let layout = Delimited::headed(options.tool, header, "|", text);
        input.take(line.end + 1);
        return Ok(Layout::Delimited(layout));
    }
    let mut above = input.rest()[..line.start].lines();
    let sorted_rule = || above.find(|text| options.tool == Tool::Sacct && header::is_rule(text));
    let rule_text = rule.map(|rule| rule.of(input.rest())).or_else(sorted_rule);
    let layout = Table::headed(options.tool, text, rule_text);
    let row = first_above(input, line, |text| layout.is_row_in_banner(text));
    input.take(row.unwrap_or(rule.unwrap_or(line).end + 1));
    Ok(Layout::Table(layout))
}

/// Where the first line above `line` starts that is data. Rows that `sort` has moved above their
/// header are not a banner.
fn first_above(input: &Input<'_>, line: Span, is_data: impl Fn(&str) -> bool) -> Option<usize> {
    let above = input.rest()[..line.start].split_inclusive('\n');
    let banner = above.take_while(|text| !is_data(text.trim_end_matches('\n'))).map(str::len).sum();
    (banner < line.start).then_some(banner)
}
