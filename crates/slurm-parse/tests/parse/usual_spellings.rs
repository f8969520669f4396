//! Usual values are read many bytes at a time. They must read as they do one byte at a time.

use proptest::prelude::*;
use slurm_parse::{Row, Timestamp, Tres};

use crate::support::{each, rows, sacct, seeded, shown};

fn getters(row: Row<'_>) -> String {
    let tres = row.tres().map(|tres| tres.map(|t| (t.cpus(), t.gpus(), t.memory(), t.nodes())));
    let values =
        [shown(row.job_id()), shown(row.elapsed()), shown(row.time_limit()), shown(row.state())];
    format!("{values:?} {:?}", tres.map_err(|error| error.code()))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn delimiters_are_found_at_any_offset(a in "[a-zé]{0,140}", b in "[a-zé]{0,70}") {
        let text = format!("JobID|User|Account|QOS\n1|{a}|{b}|\n2|{b}||{a}");
        prop_assert_eq!(rows(sacct(), text), [format!("1·{a}·{b}·"), format!("2·{b}··{a}")]);
    }

    #[test]
    fn a_space_after_a_value_changes_nothing(
        id in "[1-9][0-9]{0,9}(_1)?",
        time in "[0-9]{0,10}(:00|é)?",
        state in "FAILED|CANCELLED( by [0-9]{1,11})?",
        tres in "(billing=1,)?(cpu=[0-9]{0,10}[K,],?)?(gres/gpu=[0-9],)?(mem=[0-9]{1,9}(.5)?[MGT]?,)?node=[0-9]{0,9},?",
    ) {
        let read = |space: &str| {
            let header = "JobID|ElapsedRaw|TimelimitRaw|State|AllocTRES";
            let row = [&id, &time, &time, &state, &tres].map(|value| format!("{value}{space}")).join("|");
            each(sacct(), format!("{header}\n{row}").as_bytes(), getters)
        };
        prop_assert_eq!(read(""), read(" "));
    }

    #[test]
    fn the_letter_case_of_resources_changes_nothing(
        text in "(billing=1,)?(cpu=[0-9]{0,10}[,K],?)?(gres/gpu=[0-9],)?(mem=[0-9]{1,9}(.5)?[MGT]?,)?node=[0-9]{0,9}(,billing=2)?(,gres/gpu=[0-9]+)?,?",
    ) {
        let counts = |text: &str| Tres::parse(text).ok().map(|t| (t.cpus(), t.gpus(), t.memory(), t.nodes()));
        prop_assert_eq!(counts(&text), counts(&text.to_uppercase()));
    }

    #[test]
    fn a_wall_clock_reads_as_jiff_reads_it(
        text in "[0-8][0-9]{3}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:[0-6][0-9]:[0-5][0-9]",
        at in 0..40_usize,
        fault in "[/;a]",
    ) {
        let mut text = text;
        if at < text.len() {
            text.replace_range(at..=at, &fault);
        }
        let ours = text.parse().ok().filter(|time| matches!(time, Timestamp::Local(_)));
        prop_assert_eq!(ours, text.parse().ok().map(Timestamp::Local));
    }
}
