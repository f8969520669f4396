//! The `Key=value` records of `scontrol show`, on many lines or, with `--oneliner`, on one.

use std::io;

use super::columns::{Cells, Columns};
use super::header::{self, words};
use super::kind::Kind;
use super::scan::Scanned;
use super::source::{Input, MAX_ROW, Span};
use crate::tool::Tool;
use crate::value::strip_word;

/// `scontrol --details` prints four fields for each node.
const MAX_FIELDS: usize = 100_000;
/// How many lines of a record may be the rest of a value.
const MAX_LOOSE_LINES: usize = 256;

const FIRST_KEYS: [&str; 5] = ["JobId", "StepId", "NodeName", "PartitionName", "ReservationName"];

/// The keys that matter to a getter or can follow free text. Any other is kept as it is.
const KEYS: &[(Kind, &str)] = &[
    (Kind::RawId, "JobId StepId"),
    (Kind::ArrayJob, "ArrayJobId"),
    (Kind::ArrayTask, "ArrayTaskId"),
    (Kind::HetJob, "HetJobId PackJobId"),
    (Kind::HetOffset, "HetJobOffset PackJobOffset"),
    (Kind::Name, "JobName Name"),
    (Kind::State, "JobState State"),
    (Kind::Reason, "Reason"),
    (Kind::Exit, "ExitCode"),
    (Kind::Elapsed, "RunTime"),
    (Kind::Limit, "TimeLimit MaxTime"),
    (Kind::Submit, "SubmitTime"),
    (Kind::Start, "StartTime"),
    (Kind::End, "EndTime"),
    (Kind::Nodes, "NodeList NodeName"),
    (Kind::NodeCount, "NumNodes TotalNodes"),
    (Kind::Cpus, "NumCPUs CPUTot TotalCPUs"),
    (Kind::Memory, "RealMemory"),
    (Kind::AllocTres, "AllocTRES TRES"),
    (Kind::ReqTres, "ReqTRES"),
    (Kind::JobTres, "TresPerJob TresPerStep"),
    (Kind::NodeTres, "TresPerNode Gres"),
    (Kind::TaskTres, "TresPerTask"),
    (Kind::TaskCount, "NumTasks"),
    (Kind::User, "UserId"),
    (Kind::Account, "Account"),
    (Kind::Partition, "Partition PartitionName"),
    (Kind::IsDefault, "Default"),
    (Kind::Qos, "QOS"),
    (Kind::Comment, "Comment"),
    (
        Kind::Text,
        "AdminComment BurstBuffer Command Extra StdErr StdIn StdOut SubmitLine SystemComment WorkDir",
    ),
    (
        Kind::Word,
        "BatchFlag BurstBufferState ConsolidateSegments Container ContainerID CpusPerTres \
        ExpeditedRequeue GresAllowTaskSharing GresEnforceBind GresOneTaskPerSharing HetJobIdSet \
        InstanceId KillOInInvalidDependent KillOnInvalidDependent MailType MailUser MemPerTres \
        Network NtasksPerTRES OOMKillStep Power ResvPorts SegmentSize SELinuxContext SLUID SpreadJob \
        SpreadSegments Switches TresBind TresFreq TresPerSocket",
    ),
];

/// What Slurm prints straight after a job's name.
const AFTER_NAME: [&str; 3] = ["UserId", "SLUID", "HetJobIdSet"];

/// What Slurm can print after a node's reason.
const AFTER_REASON: [&str; 8] = [
    "Comment",
    "Extra",
    "InstanceId",
    "InstanceType",
    "Parameters",
    "ReservationName",
    "TLSCertTokenSet",
    "Topology",
];

/// What the later lines of a node's reason are indented by, beyond its key.
const REASON_INDENT: &str = "       ";

#[derive(Debug)]
pub(super) struct Records {
    pub(super) columns: Columns,
    keys: Vec<(Kind, &'static str)>,
}

/// A word that looks like `Key=`, and so starts a field unless it is in a user's text.
#[derive(Clone, Copy)]
struct FieldKey {
    span: Span,
    starts_line: bool,
    /// A node's reason is an administrator's text, where a job's is one word.
    is_node_reason: bool,
    known: Option<(Kind, &'static str)>,
}

impl FieldKey {
    fn is(&self, name: &str) -> bool {
        self.known.is_some_and(|(_, known)| known == name)
    }

    fn is_free(&self) -> bool {
        self.is_node_reason || self.known.is_some_and(|(kind, _)| kind.is_multiline())
    }
}

pub(super) fn starts_record(line: &str) -> bool {
    let line = line.trim_start_matches(header::is_wrapping);
    FIRST_KEYS.iter().any(|key| strip_word(line, key).is_some_and(|rest| rest.starts_with('=')))
}

/// Whether the line is one of a record's later ones.
pub(super) fn continues_record(line: &str) -> bool {
    // A name in capitals is more likely a variable of the shell.
    let fields = line.trim_start();
    line.starts_with("   ")
        && key_length(fields).is_some_and(|length| fields[..length].contains(char::is_lowercase))
}

/// The length of the key that `word` starts with.
fn key_length(word: &str) -> Option<usize> {
    // 20.11 prints this one key with a colon.
    if let Some(value) = strip_word(word, "NtasksPerTRES:")
        && !value.contains('=')
    {
        return Some("NtasksPerTRES".len());
    }
    let length = word.bytes().position(|b| !b.is_ascii_alphanumeric() && !b"_:/".contains(&b))?;
    (word.as_bytes()[length] == b'=' && word.starts_with(char::is_alphabetic)).then_some(length)
}

impl Records {
    pub(super) fn new(tool: Tool) -> Self {
        let keys = KEYS.iter().flat_map(|&(kind, names)| {
            names.split_ascii_whitespace().map(move |name| (kind, name))
        });
        Self { columns: Columns::new(tool), keys: keys.collect() }
    }

    pub(super) fn next(
        &mut self,
        input: &mut Input<'_>,
        first: Span,
        cells: &mut Cells,
    ) -> io::Result<Scanned> {
        let text = first.of(input.rest());
        if text.trim().is_empty() || header::is_noise(text) {
            return Ok(Scanned::Padding(first.end + 1));
        }
        if header::is_message(text) {
            return Ok(Scanned::message(text));
        }
        if !starts_record(text) {
            return Ok(Scanned::Malformed(first.end + 1, "the line belongs to no record".into()));
        }
        let (mut last, mut line, mut loose, mut is_ambiguous) = (first, first, 0, false);
        while let Some(next) = input.line_after(line)? {
            let (text, after_blank) = (next.of(input.rest()), line != last);
            line = next;
            if text.trim().is_empty() {
                continue;
            }
            // A node's record can have a line that starts with the reservation that it is in.
            let is_start = starts_record(text) && !text.starts_with("   ReservationName=");
            if is_start || key_length(text.trim_start()).is_none() {
                let Some(fields) = self.fields(&input.rest()[..last.end]) else { break };
                let in_text = fields.last().is_some_and(FieldKey::is_free);
                let is_apart =
                    is_start || after_blank || header::is_noise(text) || header::is_message(text);
                if !in_text || (is_apart && !is_unfinished(&fields, input.rest())) {
                    break;
                }
                // A record that stops after its name may as well have been cut off.
                is_ambiguous |= is_start && fields.last().is_some_and(|key| key.is("JobName"));
                loose += 1;
            }
            last = next;
            if loose > MAX_LOOSE_LINES {
                return Ok(Scanned::Ambiguous(last.end + 1));
            }
        }
        if last.end > MAX_ROW {
            return Ok(Scanned::TooLong(last.end + 1));
        }
        let text = &input.rest()[..last.end];
        Ok(match self.fields(text).filter(|_| !is_ambiguous) {
            Some(fields) if fields.len() > MAX_FIELDS => {
                Scanned::Malformed(last.end + 1, "the record has more than 100,000 fields".into())
            }
            Some(fields) => {
                self.fill(text, &fields, cells);
                Scanned::Row(last.end + 1)
            }
            None => Scanned::Ambiguous(last.end + 1),
        })
    }

    fn candidates<'a>(&'a self, text: &'a str) -> impl Iterator<Item = FieldKey> + 'a {
        let is_node =
            strip_word(text.trim_start_matches(header::is_wrapping), "NodeName=").is_some();
        words(text).filter_map(move |word| {
            let word = word.trim(text, |c| c == '\u{feff}');
            let span = Span { start: word.start, end: word.start + key_length(word.of(text))? };
            let starts_line = text[..span.start].trim_end_matches([' ', '\t']).ends_with('\n');
            let known = self.keys.iter().find(|(_, name)| name.eq_ignore_ascii_case(span.of(text)));
            // `--details` has a `GRES` for each node, and a container has a `Runtime`.
            let known = known.filter(|_| !matches!(span.of(text), "GRES" | "Runtime")).copied();
            let is_node_reason = is_node && matches!(known, Some((Kind::Reason, _)));
            Some(FieldKey { span, starts_line, is_node_reason, known })
        })
    }

    /// The keys that start fields, or `None` if a user's text could supply one of them.
    fn fields(&self, text: &str) -> Option<Vec<FieldKey>> {
        // On many lines, free text ends its line. A step's name does not.
        let is_indented = |key: &FieldKey| key.starts_line && text[..key.span.start].ends_with(' ');
        let is_spread = self.candidates(text).any(|key| is_indented(&key))
            && self.candidates(text).all(|key| !key.is("RunTime") || key.starts_line);
        let has_owner = self.candidates(text).any(|key| key.is("UserId"));
        // Slurm ends the first line of a node's reason with `[user@time]`.
        let is_stamp = |word: &Span| word.of(text).starts_with('[') && word.of(text).contains('@');
        let stamp = self.candidates(text).find(|key| key.is_node_reason).and_then(|reason| {
            words(text).skip_while(|word| word.start < reason.span.start).find(is_stamp)
        });
        let mut fields: Vec<FieldKey> = Vec::new();
        // Each known key so far, and whether it came before the free texts at the record's end.
        let (mut seen, mut early) = (Vec::new(), true);
        for key in self.candidates(text) {
            let name = key.known.map(|(_, name)| name);
            let earlier =
                seen.iter().find(|(seen, _)| Some(*seen) == name).map(|(_, early)| *early);
            let is_text = match fields.last().filter(|last| last.is_free()) {
                None => false,
                Some(last) if last.is("JobName") && has_owner => {
                    !AFTER_NAME.iter().any(|name| key.is(name))
                }
                Some(last) if last.is_node_reason && last.starts_line => {
                    let indent = |key: &FieldKey| text[..key.span.start].ends_with(REASON_INDENT);
                    !key.starts_line || (indent(&key) && !indent(last))
                }
                Some(last) if last.is_node_reason => {
                    stamp.is_some_and(|stamp| key.span.start < stamp.start)
                        || !AFTER_REASON
                            .iter()
                            .any(|name| name.eq_ignore_ascii_case(key.span.of(text)))
                }
                Some(last) if is_spread && !last.is("Name") => {
                    !is_indented(&key) || earlier == Some(true)
                }
                Some(_) => name.is_none() || earlier == Some(true),
            };
            if is_text {
                continue;
            }
            if earlier.is_some() {
                return None;
            }
            early &= !key.is_free() || key.is("JobName");
            seen.extend(name.map(|name| (name, early && name != "UserId")));
            fields.push(key);
            if fields.len() > MAX_FIELDS {
                break;
            }
        }
        Some(fields)
    }

    fn fill(&mut self, text: &str, fields: &[FieldKey], cells: &mut Cells) {
        let is = |name| fields.first().is_some_and(|first| first.is(name));
        let (is_job, is_node) = (is("JobId") || is("StepId"), is("NodeName"));
        self.columns = Columns::new(self.columns.tool);
        cells.spans.clear();
        for (index, key) in fields.iter().enumerate() {
            let end = fields.get(index + 1).map_or(text.len(), |next| next.span.start);
            let start = key.span.end + 1;
            cells.spans.push(Span { start, end: start + text[start..end].trim_ascii_end().len() });
            let (kind, name) = key.known.unwrap_or((Kind::Line, key.span.of(text)));
            let kind = match kind {
                Kind::State if is_node => Kind::NodeState,
                Kind::NodeTres if is_node => Kind::Gres,
                Kind::AllocTres if is_node => Kind::Tres,
                Kind::State if !is_job => Kind::Word,
                Kind::Line if !is_job && name.eq_ignore_ascii_case("Nodes") => Kind::Nodes,
                kind => kind,
            };
            self.columns.push(name, kind);
        }
    }
}

/// Whether Slurm always prints more after the last of these fields.
fn is_unfinished(fields: &[FieldKey], text: &str) -> bool {
    let has = |name| fields.iter().any(|key| key.is(name));
    let is_batch =
        fields.iter().any(|key| key.is("BatchFlag") && !text[key.span.end..].starts_with("=0"));
    !has("JobState") && has("JobName") || (is_batch && !has("StdOut"))
}
