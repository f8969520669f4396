//! Reads all the rows of Slurm's output, and checks what must hold for each in any layout.

use std::io::{BufRead, BufReader};

use slurm_parse::{Memory, Outcome, Property, ReaderBuilder, Row, State};

/// The line number of a row with each field's text and whether it is cut, or of an error with its
/// code.
pub type Entry = (u64, Result<Vec<(String, bool)>, &'static str>);

/// Reads `input`, and passes each row to `inspect`.
pub fn read(
    options: ReaderBuilder,
    input: impl BufRead,
    mut inspect: impl FnMut(&Row<'_>),
) -> Vec<Entry> {
    let (Ok(mut reader), mut entries) = (options.build(input), Vec::new()) else {
        return Vec::new();
    };
    loop {
        entries.push(match reader.next_row() {
            Ok(None) => return entries,
            Ok(Some(row)) => {
                inspect(&row);
                let fields = row.fields().map(|field| (field.text().to_owned(), field.is_cut()));
                (row.line(), Ok(fields.collect()))
            }
            Err(error) => {
                let line = error.line().unwrap();
                assert!(error.to_string().starts_with(&format!("line {line}")));
                (line, Err(error.code()))
            }
        });
    }
}

/// Like [`read`], but also calls every getter, and checks that the result is the same if the input
/// arrives in pieces.
pub fn read_and_check(options: ReaderBuilder, input: &[u8]) -> Vec<Entry> {
    let (mut outcome, mut has_completed_row) = (Outcome::new(), false);
    let entries = read(options.clone(), input, |row| {
        check_getters(row);
        has_completed_row |= row.state().is_ok_and(|state| state.is_some_and(is_completed));
        if outcome.add_row(row).is_err() {
            assert!(!outcome.is_terminal());
        }
    });
    assert!(!outcome.succeeded() || has_completed_row);
    assert_eq!(outcome.parts().next().is_some(), outcome.state().is_some());
    // Small pieces are slow, so only short inputs and some of the others get them.
    let piece = 1 + input.len() / (1 + input.len() % 64);
    assert_eq!(read(options, BufReader::with_capacity(piece, input), |_| ()), entries);
    entries
}

fn is_completed(state: State) -> bool {
    state.name() == "COMPLETED"
}

/// A getter gives a value only if the row says that it has that property.
fn check_getters(row: &Row<'_>) {
    fn given<T, E>(value: Result<Option<T>, E>) -> bool {
        matches!(value, Ok(Some(_)))
    }
    for (property, is_given) in [
        (Property::JobId, given(row.job_id()) | given(row.raw_id())),
        (Property::State, given(row.state())),
        (Property::NodeState, given(row.node_state())),
        (Property::Exit, given(row.exit())),
        (Property::Name, row.name().is_some()),
        (Property::Comment, row.comment().is_some()),
        (Property::Reason, row.reason().is_some()),
        (Property::Submit, given(row.submit())),
        (Property::Start, given(row.start())),
        (Property::End, given(row.end())),
        (Property::Elapsed, given(row.elapsed())),
        (Property::TimeLimit, given(row.time_limit())),
        (Property::Nodes, given(row.nodes())),
        (Property::Gpus, given(row.gpus())),
    ] {
        assert!(row.has(property) || !is_given, "{property:?} in {row:?}");
    }
    assert!(row.fields().all(|field| !field.is_ambiguous() || field.text().is_empty()));
    // These must only not panic.
    let _ = (row.user(), row.account(), row.partition(), row.qos(), row.cluster(), row.tres());
    let _ = (row.is_default_partition(), row.node_count(), row.cpus(), row.memory());
    let _ = row.parse::<Memory>("MaxRSS");
}
