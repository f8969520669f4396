//! Slurm's text. The first byte chooses the tool and the options.
//!
//! The rows do not depend on how the input arrives, they come in order, and their fields are text
//! of the input. Values that are framed by a terminator come back exactly.
#![no_main]

use std::io::{BufRead, BufReader};

use libfuzzer_sys::fuzz_target;
use slurm_parse::{Outcome, Reader, ReaderBuilder, Tool};

fn options(choice: u8) -> ReaderBuilder {
    let (sacct, squeue) = (Reader::builder(Tool::Sacct), Reader::builder(Tool::Squeue));
    match choice % 10 {
        0 => sacct,
        1 => squeue,
        2 => Reader::builder(Tool::Sinfo),
        3 => Reader::builder(Tool::Scontrol),
        4 => sacct.columns(["JobID", "JobName", "State", "Comment"]),
        5 => sacct.columns(["JobName", "JobID", "NodeList", "AllocTRES"]).delimiter(","),
        6 => squeue.columns(["JobID", "State", "Reason", "Comment"]),
        7 => squeue.columns(["JobID", "Name", "StateCompact", "ReasonList"]).delimiter(" "),
        8 => sacct.columns(["JobID", "JobName", "State", "Comment"]).delimiter("<7f3a>"),
        _ => sacct.columns(["JobID", "JobName", "State", "Comment"]).terminator("<7f3a>"),
    }
}

fn transcript(choice: u8, input: impl BufRead, plain: Option<&str>) -> Vec<String> {
    let mut reader = options(choice).build(input).unwrap();
    let (mut told, mut last, mut outcome) = (Vec::new(), 0, Outcome::new());
    loop {
        let line = match reader.next_row() {
            Ok(None) => return told,
            Ok(Some(row)) => {
                assert!(
                    plain.is_none_or(|text| row.fields().all(|field| text.contains(field.text())))
                );
                let typed = (row.job_id(), row.state(), row.time_limit(), row.nodes(), row.gpus());
                told.push(format!("{row:?} {typed:?} {:?} {:?}", row.node_state(), row.raw_id()));
                let _ = outcome.add_row(&row);
                row.line()
            }
            Err(error) => {
                told.push(error.to_string());
                error.line().unwrap()
            }
        };
        assert!(line > last || plain.is_none(), "line {line} follows line {last}");
        last = line;
    }
}

fn framed_values_come_back(text: &str) {
    let values: Vec<_> = text.split('\0').collect();
    let rows =
        values.iter().map(|value| format!("7<7f3a>{value}<7f3a>FAILED<7f3a>{value}<7f3a>\n"));
    let input: String = rows.collect();
    let mut reader = options(9).build(input.as_bytes()).unwrap();
    for value in values {
        let row = reader.next_row().unwrap().unwrap();
        assert_eq!([row.get_index(1), row.get_index(3)], [Some(value); 2]);
    }
    assert!(reader.next_row().unwrap().is_none());
}

fuzz_target!(|data: &[u8]| {
    let Some((&choice, bytes)) = data.split_first() else { return };
    let text = str::from_utf8(bytes).ok();
    let plain =
        text.filter(|text| !text.contains(['\r', '\x1b', '\x1e', '{']) && !text.contains("[\n"));
    let plain = plain.filter(|text| {
        !text.lines().any(|line| line.trim_start_matches('\u{feff}').trim_start().starts_with('['))
    });
    let in_pieces = BufReader::with_capacity(1 + usize::from(choice / 10), bytes);
    assert_eq!(transcript(choice, bytes, plain), transcript(choice, in_pieces, plain));
    if let Some(text) = text.filter(|text| !text.contains("<7f3a>")) {
        framed_values_come_back(text);
    }
});
