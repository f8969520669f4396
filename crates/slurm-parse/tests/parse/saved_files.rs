use std::io::BufReader;

use slurm_parse::{Reader, Row, Tool};

use crate::support::{capture, each, joined, rows, sacct, shown};

const SAMPLES: [(Tool, &str); 7] = [
    (Tool::Sacct, "sacct-default-22"),
    (Tool::Sacct, "sacct-parsable-header-24"),
    (Tool::Sacct, "sacct-requeue-duplicates-22"),
    (Tool::Squeue, "squeue-long-24"),
    (Tool::Sinfo, "sinfo-default-22"),
    (Tool::Scontrol, "scontrol-show-job-24"),
    (
        if cfg!(feature = "json") { Tool::Squeue } else { Tool::Sinfo },
        if cfg!(feature = "json") { "squeue-json-24" } else { "sinfo-nodes-24" },
    ),
];

fn typed(row: Row<'_>) -> String {
    let names: Vec<_> = row.fields().map(|field| field.name()).collect();
    let values = [
        shown(row.job_id()),
        shown(row.state()),
        shown(row.node_state()),
        shown(row.submit()),
        shown(row.time_limit()),
    ];
    format!("{names:?} {values:?} {} {}", shown(row.nodes()), shown(row.gpus()))
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    const BANNER: &str =
        "*** Account balance is low ***\nUser\n[al@login ~]$ sacct -o JobID,JobName,State\n\n";
    for (tool, name) in SAMPLES {
        let clean = capture(name);
        let utf16 = |unit: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{clean}").encode_utf16().flat_map(unit).collect()
        };
        let variants: [Vec<u8>; 9] = [
            format!("\u{feff}{clean}").into(),
            clean.replace('\n', "\r\n").into(),
            clean.replace('\n', "\r").into(),
            clean.replace('\n', "\n\n  \n").into(),
            clean.trim_end().into(),
            format!("{BANNER}{clean}").into(),
            format!("```text\n{clean}\n```\n").into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        let wanted = each(Reader::builder(tool), clean.as_bytes(), |row| {
            typed(row) + &crate::support::joined(row)
        });
        assert!(!wanted.is_empty() && wanted.iter().all(|row| row.starts_with('[')));
        for (index, bytes) in variants.iter().enumerate() {
            let trickle = BufReader::with_capacity(1 + index % 3, &bytes[..]);
            let read = each(Reader::builder(tool), trickle, |row| {
                typed(row) + &crate::support::joined(row)
            });
            assert_eq!(read, wanted, "{name}, variant {index}");
        }
    }
}

#[test]
fn letter_case_changes_no_name_and_no_value() {
    for (tool, name) in &SAMPLES[..5] {
        let read = |text: String| each(Reader::builder(*tool), text.as_bytes(), typed);
        assert_eq!(read(capture(name).to_lowercase()), read(capture(name)), "{name}");
    }
}

#[test]
fn a_spreadsheets_quotes_padding_and_empty_rows_are_not_data() {
    assert_eq!(rows(sacct(), "\"JobID\",\"JobName\"\n\"1\",\"a,b\"\n,\n"), ["1·a,b"]);
    assert_eq!(rows(sacct(), "sep=;\nJob ID; State\n1; FAILED\n"), ["1·FAILED"]);
}

#[test]
fn bytes_that_are_not_utf8_do_not_cost_the_row() {
    let input =
        BufReader::with_capacity(1, &b"JobID|JobName|State\n1|caf\xe9 \xe2\x82\xac|FAILED\n"[..]);
    assert_eq!(each(sacct(), input, crate::support::joined), ["1·caf\u{fffd} €·FAILED"]);
}

#[test]
fn csv_with_quotes_only_where_needed_reads_as_it_was_written() {
    let text = r#"JobID,JobName,Comment,State,NodeList
1,"a,b","c,d",COMPLETED,"n[1,3]"
2,"say ""hi""",,FAILED,n1
3,"two
lines","""x"",y",FAILED,n1
4,5" disk,,FAILED,n1
"#;
    let wanted = [
        "1·a,b·c,d·COMPLETED·n[1,3]",
        "2·say \"hi\"··FAILED·n1",
        "3·two\nlines·\"x\",y·FAILED·n1",
        "4·5\" disk··FAILED·n1",
    ];
    assert_eq!(rows(sacct(), text), wanted);
    assert_eq!(rows(sacct(), "JobID|JobName\n1|\"a|\"\"b\"\n"), ["1·\"a|\"\"b\""]);
}

#[test]
fn quotes_round_the_whole_format_are_not_data() {
    assert_eq!(
        rows(crate::support::squeue(), "\"JOBID|STATE|NAME\"\n\"1|RUNNING|\"a\"\"\n"),
        ["1·RUNNING·\"a\""]
    );
}

#[test]
fn a_banner_may_start_with_a_date_and_hold_the_delimiter() {
    assert_eq!(
        rows(sacct(), "2024-01-01 maintenance | see docs\nJobID|State\n1|FAILED\n"),
        ["1·FAILED"]
    );
}

#[test]
fn a_tools_message_alone_is_quoted() {
    let text = "slurm_load_jobs error: Invalid job id specified\n";
    let error = sacct().build(text.as_bytes()).unwrap().next_row().unwrap_err();
    assert!(error.to_string().contains("Invalid job id"), "{error}");
}

#[test]
fn colours_change_nothing_if_the_header_has_them() {
    let table = "JobID      State \n----- ---------- \n7         FAILED \n";
    for (text, start, end) in
        [("JobID|State\n7|FAILED\n", "\x1b[1;34m", "\x1b[0m"), (table, "\x1b[1m", "\x1b(B\x1b[m")]
    {
        let colour = |word| format!("{start}{word}{end}");
        let header = text.lines().next().unwrap();
        let words = text.replace("State", &colour("State")).replace("FAILED", &colour("FAILED"));
        for text in [text.replace(header, &colour(header)), words] {
            let bytewise = BufReader::with_capacity(1, text.as_bytes());
            assert_eq!(each(sacct(), bytewise, joined), ["7·FAILED"], "{text:?}");
        }
    }
    assert_eq!(rows(sacct(), "\x1b[1mJobID|JobName\r\x1b[m\n7|a\r\x1b[m\n"), ["7·a"]);
    assert_eq!(rows(sacct(), "JobID|JobName\n7|\x1b[31mred\n"), ["7·\x1b[31mred"]);
}

#[test]
fn counts_that_were_saved_with_a_zero_fraction_are_whole_numbers() {
    let text = "\
JobID,NNodes,AllocCPUS,ElapsedRaw,TimelimitRaw,Start
7.0,1.0,16.00,90.0,5.0,1798214013.0
8,1.5,2.5,,,
";
    let show = |row: Row<'_>| {
        let start = row.start().map(|time| time.and_then(|time| time.unix()));
        let counts = [row.node_count(), row.cpus()].map(|count| shown(Ok(count))).join(" ");
        let spans = [row.elapsed(), row.time_limit()].map(shown).join(" ");
        format!("{} {counts} {spans} {}", shown(row.job_id()), shown(start))
    };
    // `7.0` is step 0 of job 7.
    let wanted = ["7.0 1 16 00:01:30 00:05:00 1798214013", "8 - - - - -"];
    assert_eq!(each(sacct(), text.as_bytes(), show), wanted);
}
