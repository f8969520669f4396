//! Random tables of `squeue --Format`, with any widths and alignments, printed as Slurm prints them.
//! `TABLES` sets how many are tried.

use proptest::prelude::*;
use proptest::sample::{Index, subsequence};

use crate::support::{seeded, squeue};

/// A column's name, whether a right-aligned value overflows rather than being cut, and some values.
type Field = (&'static str, bool, &'static [&'static str]);

const FIELDS: [Field; 10] = [
    ("JOBID", false, &["7", "123456", "1234567", "1234570_12", "1234570_[3-19]"]),
    ("PARTITION", false, &["cpu", "gpu-a100", "interactive"]),
    ("NAME", false, &["a", "train", "resnet50_lr0.1", "run2"]),
    ("USER", false, &["root", "alice", "u1234567"]),
    ("STATE", false, &["RUNNING", "PENDING", "FAILED", "COMPLETING"]),
    ("TIME_LIMIT", true, &["5:00", "1:00:00", "10:00:00", "1-02:03:00", "UNLIMITED"]),
    ("NODES", false, &["1", "16", "1024"]),
    ("NODELIST", true, &["n1", "n[1-4]", "gpu-node-017", "n[1,3,10-12]"]),
    ("ACCOUNT", false, &["root", "physics", "proj_2026_17"]),
    ("MIN_MEMORY", false, &["100M", "4G", "128000M"]),
];

#[derive(Clone, Debug)]
struct Column {
    field: Field,
    width: usize,
    is_right: bool,
    picks: [Index; 3],
}

impl Column {
    fn value(&self, row: usize) -> &'static str {
        self.picks[row].get::<&str>(self.field.2)
    }

    fn print(&self, text: &str, may_overflow: bool) -> String {
        let width = self.width;
        match (self.is_right, may_overflow) {
            (true, true) => format!("{text:>width$}"),
            (true, false) => format!("{text:>width$.width$}"),
            (false, _) => format!("{text:<width$.width$}"),
        }
    }
}

fn columns() -> impl Strategy<Value = Vec<Column>> {
    let column = |field| {
        (prop_oneof![4 => 5..=14_usize, 1 => Just(20)], any::<bool>(), any::<[Index; 3]>())
            .prop_map(move |(width, is_right, picks)| Column { field, width, is_right, picks })
    };
    let fields = subsequence(&FIELDS[..], 2..=5).prop_shuffle();
    fields.prop_flat_map(move |fields| Vec::from_iter(fields.into_iter().map(column)))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("TABLES").map_or(1000, |count| count.parse().unwrap()),
        max_shrink_iters: 200,
        ..seeded()
    })]

    #[test]
    fn a_value_that_touches_another_is_right_or_marked(columns in columns()) {
        let name = |column: &Column| column.print(column.field.0, column.field.0 == "NODELIST");
        let header = String::from_iter(columns.iter().map(name));
        let cells = |row| Vec::from_iter(columns.iter().map(|it| it.print(it.value(row), it.field.1)));
        let text = format!("{header}\n{}\n", [0, 1, 2].map(|row| cells(row).concat()).join("\n"));
        // With one space between any two names, the text is also that of a format without widths.
        let may_lack_widths = header.split(' ').eq(columns.iter().map(|it| it.field.0));
        if may_lack_widths {
            return Ok(());
        }
        let mut reader = squeue().partial_rows(true).build(text.as_bytes()).unwrap();
        while let Some(row) = reader.next_row().transpose() {
            let Ok(row) = row else { continue };
            let number = row.line() as usize - 2;
            let cells = cells(number);
            let touches = |at: usize| {
                (1..cells.len()).contains(&at) && !cells[at - 1].ends_with(' ') && !cells[at].starts_with(' ')
            };
            if !(1..cells.len()).any(touches) {
                continue;
            }
            for (index, field) in row.fields().enumerate().filter(|(_, it)| !it.is_ambiguous()) {
                // Names that were cut to a few letters may not be told apart.
                let by_name = || columns.iter().position(|it| it.field.0 == field.name());
                let at = (row.fields().len() == columns.len()).then_some(index).or_else(by_name);
                let Some(at) = at else { continue };
                let (whole, printed) = (columns[at].value(number), cells[at].trim());
                // What is left of a state or a limit shows by itself whether it is enough.
                let needs_mark = printed != whole
                    && (touches(at) || touches(at + 1))
                    && !["STATE", "TIME_LIMIT"].contains(&columns[at].field.0);
                prop_assert_eq!(field.text(), printed, "{}", text);
                prop_assert!(field.is_cut() || !needs_mark, "{} in\n{}", printed, text);
            }
        }
    }
}
