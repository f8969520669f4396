//! slurm-parse, through its public API.
#![cfg(test)]

mod captures;
mod delimited;
mod error_texts;
#[cfg(feature = "json")]
mod json;
mod limits;
mod narrow_columns;
mod outcomes;
mod random_tables;
mod records;
mod reports;
mod round_trips;
mod saved_files;
mod support;
mod tables;
mod touching_columns;
mod usual_spellings;
mod values;
