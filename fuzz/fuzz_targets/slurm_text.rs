//! Slurm's text. The first line has the reader's options, separated by tabs: the tool's name with
//! `partial` or `terminator` if they apply, the columns, and the delimiter. The rest is the output.
//!
//! The rows do not depend on how the input arrives, they come in order, and their fields are text
//! of the input. If the first line is `jobs`, each further line is instead a job's name and comment.
//! They are printed as Slurm would print them, and each row must be read correctly or be refused.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use openai4s_cluster_fuzz::rows::{read, read_and_check};
use openai4s_cluster_fuzz::{Choices, replace_or_mutate};
use slurm_parse::{Reader, ReaderBuilder, Tool};

/// Column names and values, which changes of single bytes would rarely spell.
const WORDS: &str = "JobID JobIDRaw JobName State ExitCode Comment NodeList Start End Elapsed \
    Timelimit TimelimitRaw AllocTRES ReqTRES AllocGRES NNodes NCPUS MaxRSS WorkDir JOBID JOB_ID \
    NAME ST STATE TIME TIME_LIMIT NODES NODELIST NODELIST(REASON) REASON START_TIME TRES_ALLOC \
    TRES_PER_NODE TRES_PER_JOB TRES_PER_TASK TRES_PER_SOCKET TASKS CPUS MEMORY GRES HOSTNAMES \
    PARTITION 7 7.batch 7_1 7_[1-9%2] 7+1 123456789_1+ RUNNING PENDING COMPLETED FAILED CANCELLED+ \
    PD CG idle* 0:0 0:9 1-02:03:04 UNLIMITED 2026-01-02T03:04:05 1798214013 Unknown N/A (null) \
    (Priority) n[1-3] cpu=2,mem=1G,gres/gpu=1 gres/gpu:a100:2 \"a,\"\"b\" | \u{e9}\u{a0} \x1b[1m";

fn options(line: &str) -> ReaderBuilder {
    let mut parts = line.split('\t').map(|part| Some(part).filter(|part| !part.is_empty()));
    let [words, columns, delimiter] = [(); 3].map(|()| parts.next().flatten());
    let has = |word: &str| words.is_some_and(|words| words.contains(word));
    let tools = [("squeue", Tool::Squeue), ("sinfo", Tool::Sinfo), ("scontrol", Tool::Scontrol)];
    let tool = tools.iter().find(|(name, _)| has(name)).map_or(Tool::Sacct, |(_, tool)| *tool);
    let options = Reader::builder(tool).partial_rows(has("partial"));
    let options = options.columns(columns.into_iter().flat_map(|names| names.split(',')));
    match delimiter {
        Some(text) if has("terminator") => options.terminator(text),
        Some(text) => options.delimiter(text),
        None => options,
    }
}

fn check_output(options: ReaderBuilder, output: &[u8]) {
    let entries = read_and_check(options, output);
    // JSON, quotes, colours and other line ends all change the text of a field.
    let is_plain = |text: &&str| !text.contains(['\r', '\x1b', '\x1e', '{', '"']);
    let Some(text) = str::from_utf8(output).ok().filter(is_plain) else { return };
    if !text.lines().any(|line| line.trim_start_matches('\u{feff}').trim_start().starts_with('[')) {
        assert!(entries.is_sorted_by(|a, b| a.0 < b.0));
        let mut fields = entries.iter().flat_map(|(_, fields)| fields).flatten();
        assert!(fields.all(|(field, _)| text.contains(field)));
    }
}

/// Prints the jobs, numbered from 1, in three layouts. With a terminator, every value comes back.
/// Otherwise a row may be refused, but never has a wrong id or state.
fn check_jobs(text: &str) {
    let jobs = text.lines().map(|line| line.split_once('\t').unwrap_or((line, "")));
    let jobs: Vec<_> = jobs.take(8).collect();
    let print = |header: &str, row: &dyn Fn(usize, &str, &str) -> String| -> String {
        let rows = (1..).zip(&jobs).map(|(id, (name, comment))| row(id, name, comment));
        [header.to_owned()].into_iter().chain(rows).collect()
    };
    if !text.contains('~') {
        // Only this layout is safe from line breaks, for which `\x0b` stands here.
        let framed = print("", &|id, name, comment| format!("{id}~{name}~FAILED~{comment}~\n"));
        let options = options("terminator\tJobID,JobName,State,Comment\t~");
        let entries = read(options, framed.replace('\x0b', "\n").as_bytes(), |_| ());
        let values = entries.into_iter().map(|(_, fields)| fields.unwrap());
        let values = values.map(|fields| [1, 3].map(|at| fields[at].0.replace('\n', "\x0b")));
        assert!(values.eq(jobs.iter().map(|(name, comment)| [*name, *comment].map(String::from))));
    }
    if text.contains(|c: char| c.is_control() && !matches!(c, '\t' | '\n')) {
        return;
    }
    let delimited = print("JobID|JobName|State|Comment\n", &|id, name, comment| {
        format!("{id}|{name}|FAILED|{comment}\n")
    });
    let table = print("   JOBID     NAME    STATE COMMENT\n", &|id, name, comment| {
        let name = &name[..name.floor_char_boundary(8)];
        // squeue has a word for a missing comment, and the reader relies on that.
        let comment = if comment.trim().is_empty() { "(null)" } else { comment };
        format!("{id:8} {}{name}   FAILED {comment}\n", " ".repeat(8 - name.len()))
    });
    for (tool, output) in [("sacct partial", delimited), ("squeue", table)] {
        read(options(tool), output.as_bytes(), |row| {
            let id = row.job_id().unwrap().map(|id| u64::from(id.number()));
            assert_eq!(id, Some(row.line() - 1), "{row:?}");
            assert_eq!(row.state().unwrap().unwrap().name(), "FAILED", "{row:?}");
        });
    }
}

/// Replaces one value or column name, and keeps a table's alignment where the spaces allow it.
fn replace_word(input: &[u8], choices: &mut Choices) -> Vec<u8> {
    let is_apart = |byte: &u8| b" \t\n|,=".contains(byte);
    let (before, after) = input.split_at(choices.below(input.len()));
    let start = before.iter().rposition(is_apart).map_or(0, |at| at + 1);
    let end = before.len() + after.iter().position(is_apart).unwrap_or(after.len());
    let spaces = input[..start].iter().rev().take_while(|byte| **byte == b' ').count();
    let start = start - spaces.saturating_sub(1);
    let width = if spaces > 0 { end - start } else { 0 };
    [&input[..start], format!("{:>width$}", choices.word(WORDS)).as_bytes(), &input[end..]].concat()
}

fuzz_mutator!(|data: &mut [u8], size: usize, max: usize, seed: u32| {
    let mut choices = Choices::new(seed);
    let mutated = (choices.below(2) == 0).then(|| replace_word(&data[..size], &mut choices));
    replace_or_mutate(data, size, max, mutated)
});

fuzz_target!(|data: &[u8]| {
    let Some(end) = data.iter().position(|byte| *byte == b'\n') else { return };
    match (&*String::from_utf8_lossy(&data[..end]), &data[end + 1..]) {
        ("jobs", jobs) => check_jobs(&String::from_utf8_lossy(jobs)),
        (line, output) => check_output(options(line), output),
    }
});
