//! Prints each user's jobs and GPU hours, and reports the rows that it cannot read:
//!
//! ```sh
//! sacct -aP -o JobID,User,Elapsed,AllocTRES | cargo run -p slurm-parse --example usage
//! ```
#![expect(clippy::print_stdout, clippy::print_stderr, reason = "this is a program")]

use std::collections::BTreeMap;

use slurm_parse::{ReadError, Reader, Row, TimeSpan, Tool, ValueError};

fn main() -> Result<(), ReadError> {
    let mut reader = Reader::builder(Tool::Sacct).build(std::io::stdin().lock())?;
    let mut users = BTreeMap::<String, (u64, f64)>::new();
    while let Some(row) = reader.next_row().transpose() {
        let Ok(row) = row.inspect_err(|error| eprintln!("{error}")) else { continue };
        match gpu_hours(&row) {
            Ok(None) => {}
            Ok(Some(hours)) => {
                let (jobs, total) = users.entry(row.user().unwrap_or("?").into()).or_default();
                *jobs += 1;
                *total += hours;
            }
            Err(error) => eprintln!("line {}: {error}", row.line()),
        }
    }
    for (user, (jobs, hours)) in users {
        println!("{user:16} {jobs:8} jobs {hours:12.1} GPU hours");
    }
    Ok(())
}

/// `None` for a step, whose job has a row of its own.
fn gpu_hours(row: &Row<'_>) -> Result<Option<f64>, ValueError> {
    if row.job_id()?.is_some_and(|id| id.step().is_some()) {
        return Ok(None);
    }
    let elapsed = row.elapsed()?.and_then(TimeSpan::duration).unwrap_or_default();
    Ok(Some(elapsed.as_secs_f64() / 3600.0 * row.gpus()?.unwrap_or(0) as f64))
}
