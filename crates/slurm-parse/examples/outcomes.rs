//! Prints one line for each job, however many steps, tasks and attempts it had:
//!
//! ```sh
//! sacct -P --duplicates | cargo run -p slurm-parse --example outcomes
//! ```
#![expect(clippy::print_stdout, reason = "this is a program")]

use std::collections::BTreeMap;
use std::error::Error;

use slurm_parse::{Outcome, Reader, Tool};

fn main() -> Result<(), Box<dyn Error>> {
    let mut reader = Reader::builder(Tool::Sacct).build(std::io::stdin().lock())?;
    let mut jobs = BTreeMap::<u32, Outcome>::new();
    while let Some(row) = reader.next_row()? {
        let id = row.job_id()?.ok_or("the input needs a JobID column")?;
        jobs.entry(id.number()).or_default().add_row(&row)?;
    }
    for (job, outcome) in jobs {
        let state = outcome.state().map_or("no record", |state| state.name());
        println!("{job}\t{state}\t{} failed steps", outcome.failed_steps().count());
    }
    Ok(())
}
