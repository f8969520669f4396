use std::io::BufRead;
use std::path::Path;

use proptest::test_runner::{Config, RngSeed};
use slurm_parse::{Outcome, Reader, ReaderBuilder, Row, Tool};

pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() }
}

pub(crate) fn fixture(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/parse/fixtures");
    std::fs::read_to_string(folder.join(name)).unwrap()
}

pub(crate) fn capture(name: &str) -> String {
    fixture(&format!("captures/{name}.txt"))
}

pub(crate) fn sacct() -> ReaderBuilder {
    Reader::builder(Tool::Sacct)
}

pub(crate) fn squeue() -> ReaderBuilder {
    Reader::builder(Tool::Squeue)
}

/// What `show` makes of each row, and `CODE at LINE` for each error.
pub(crate) fn each(
    options: ReaderBuilder,
    input: impl BufRead,
    mut show: impl FnMut(Row<'_>) -> String,
) -> Vec<String> {
    let mut reader = options.build(input).unwrap();
    let mut shown = Vec::new();
    loop {
        shown.push(match reader.next_row() {
            Ok(None) => return shown,
            Ok(Some(row)) => show(row),
            Err(error) => format!("{} at {}", error.code(), error.line().unwrap_or(0)),
        });
    }
}

pub(crate) fn joined(row: Row<'_>) -> String {
    row.fields().map(|field| field.text()).collect::<Vec<_>>().join("·")
}

/// Each row's fields, with `·` between them.
pub(crate) fn rows(options: ReaderBuilder, text: impl AsRef<[u8]>) -> Vec<String> {
    each(options, text.as_ref(), joined)
}

/// A getter's result: the value, `-` for nothing, or the error's code.
pub(crate) fn shown<T: ToString>(value: Result<Option<T>, slurm_parse::ValueError>) -> String {
    match value {
        Ok(value) => value.map_or("-".to_owned(), |value| value.to_string()),
        Err(error) => error.code().to_owned(),
    }
}

pub(crate) fn fold(outcome: &mut Outcome, options: ReaderBuilder, text: &str) {
    let mut reader = options.build(text.as_bytes()).unwrap();
    while let Some(row) = reader.next_row().unwrap() {
        outcome.add_row(&row).unwrap();
    }
}

/// The names of the fields that may have been cut.
pub(crate) fn cut(row: Row<'_>) -> String {
    row.fields()
        .filter(|field| field.is_cut())
        .map(|field| field.name())
        .collect::<Vec<_>>()
        .join(",")
}
