//! Finds out which layout the input has, and passes over what stands above its first row.

use super::columns::Columns;
use super::delimited::Delimited;
use super::header::{self, Header};
use super::kind::Kind;
use super::names::Spelling;
use super::records::{self, Records};
use super::source::{Input, Span};
use super::table::Table;
use super::{Layout, ReadError, ReaderBuilder};

/// How many lines may stand above the header.
const MAX_BANNER: usize = 1000;

const NO_HEADER: &str = "found no header, record or JSON of this tool; \
    for output without a header, name its columns";

/// Returns the layout, and the name of the cluster if a line above the rows gives it.
pub(super) fn detect(
    options: &ReaderBuilder,
    input: &mut Input<'_>,
    cluster: &mut Option<String>,
) -> Result<Layout, ReadError> {
    let given = options.given_columns();
    // The line to complain of, and a header that may turn out to be a title.
    let (mut stray, mut doubtful) = (None, None::<(Span, Header, usize)>);
    let mut next = input.line_at(0)?;
    for index in 0..MAX_BANNER {
        let Some(line) = next else { break };
        let text = line.of(input.rest());
        if let Some(name) = header::cluster(text).filter(|_| doubtful.is_none()) {
            *cluster = Some(name.to_owned());
        }
        let header = Header::parse(options.tool, text, options.delimiter.as_deref());
        let header = header.filter(|header| {
            given.as_ref().is_none_or(|given| header.is_certain() || agree(given, header))
        });
        if let Some(header) = header {
            if header.is_certain() || given.is_some() {
                return headed(options, input, line, &header);
            }
            doubtful = Some((line, header, index));
        } else if let Some((.., at)) = &doubtful {
            if index > at + 16 || text.trim_start().starts_with(|c: char| c.is_ascii_digit()) {
                break;
            }
        } else if let Some(layout) =
            self_describing(options, text, input.line_number() + index as u64)?
        {
            input.take(line.start);
            return Ok(layout);
        } else if let Some(given) = given.as_ref().filter(|_| !is_padding(text)) {
            let delimiter = options.delimiter.as_deref();
            let is_plain = delimiter.is_none() && given.shown() > 1 && !text.contains('|');
            let table = Table::unaligned(given.clone());
            if delimiter == Some(" ") || (is_plain && table.is_surely_row(text)) {
                if table.is_surely_row(text) {
                    return Ok(Layout::Table(table));
                }
            } else if Delimited::is_like_row(given, delimiter.unwrap_or("|"), text) {
                break;
            }
        }
        if !is_padding(line.of(input.rest())) {
            stray.get_or_insert(index as u64);
        }
        next = input.line_after(line)?;
    }
    match (doubtful, given, stray.or(next.map(|_| 0))) {
        (Some((line, header, _)), ..) => headed(options, input, line, &header),
        (_, Some(given), _) => Ok(match options.delimiter.as_deref().unwrap_or("|") {
            " " => Layout::Table(Table::unaligned(given)),
            delimiter => Layout::Delimited(Delimited::headless(given, delimiter, input)?),
        }),
        (.., Some(index)) => {
            Err(ReadError::Layout { line: input.line_number() + index, problem: NO_HEADER })
        }
        (.., None) => {
            // Only padding was seen, but an overlong line may follow it.
            let length = input.rest().len() - input.rest().trim_start().len();
            let more = input.rest().len() > super::source::MAX_ROW;
            input.take(if more { length } else { usize::MAX });
            if more && length == 0 {
                return Err(ReadError::Layout { line: input.line_number(), problem: NO_HEADER });
            }
            Ok(Layout::Unknown)
        }
    }
}

fn is_padding(line: &str) -> bool {
    line.trim().is_empty() || header::is_noise(line)
}

/// Whether the line opens JSON, as a prompt such as `[alice@login ~]$` does not.
pub(super) fn opens_json(line: &str) -> bool {
    let mut marks = line.chars().filter(|c| !c.is_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some('{'), None | Some('"' | '}')) | (Some('['), None | Some('{' | ']'))
    )
}

fn self_describing(
    options: &ReaderBuilder,
    text: &str,
    line: u64,
) -> Result<Option<Layout>, ReadError> {
    if !options.columns.is_empty()
        && options.tool != crate::Tool::Scontrol
        && !text.trim_start().starts_with('{')
    {
        return Ok(None);
    }
    if opens_json(text) && (options.columns.is_empty() || !text.contains('|')) {
        return json(options, line).map(Some);
    }
    Ok(records::starts_record(text).then(|| Layout::Records(Records::new(options.tool))))
}

#[cfg(feature = "json")]
pub(super) fn json(options: &ReaderBuilder, _line: u64) -> Result<Layout, ReadError> {
    Ok(Layout::Json(super::json::Json::new(options.tool)))
}

#[cfg(not(feature = "json"))]
pub(super) fn json(_options: &ReaderBuilder, line: u64) -> Result<Layout, ReadError> {
    Err(ReadError::Layout {
        line,
        problem: "the input is JSON; turn on slurm-parse's `json` feature",
    })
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
    options: &ReaderBuilder,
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
    if let Some(delimiter) = &header.delimiter {
        let layout = Delimited::headed(options.tool, header, delimiter, line.of(input.rest()));
        // Rows that `sort` has moved above their header are not a banner.
        let above = input.rest()[..line.start].split_inclusive('\n');
        let banner: usize = above
            .take_while(|text| !layout.is_surely_row(text.trim_end_matches('\n')))
            .map(str::len)
            .sum();
        input.take(if banner < line.start { banner } else { line.end + 1 });
        return Ok(Layout::Delimited(layout));
    }
    let mut below = input.line_after(line)?;
    while let Some(blank) = below.filter(|below| below.of(input.rest()).trim().is_empty()) {
        below = input.line_after(blank)?;
    }
    let rule = below.filter(|below| header::is_rule(below.of(input.rest())));
    let (text, rule_text) = (line.of(input.rest()), rule.map(|rule| rule.of(input.rest())));
    let layout = if header.cells.len() == 1 && rule.is_none() {
        // One column without a rule has no edges to find, and its values may hold spaces.
        Layout::Delimited(Delimited::headed(options.tool, header, "|", text))
    } else {
        Layout::Table(Table::headed(options.tool, text, rule_text))
    };
    input.take(rule.unwrap_or(line).end + 1);
    Ok(layout)
}
