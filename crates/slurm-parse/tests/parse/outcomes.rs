use slurm_parse::Outcome;

use crate::support::{fold, sacct, shown, squeue};

/// Folds rows of `id|state|exit` with `;` between them.
fn outcome(recorded: &str, queued: &str) -> Outcome {
    let mut outcome = Outcome::new();
    fold(
        &mut outcome,
        sacct().columns(["JobID", "State", "ExitCode"]),
        &recorded.replace(';', "\n"),
    );
    fold(
        &mut outcome,
        squeue().columns(["JobArrayID", "State", "exit_code"]),
        &queued.replace(';', "\n"),
    );
    outcome
}

#[test]
fn all_the_rows_of_a_job_make_one_answer() {
    for (recorded, queued, wanted) in [
        ("", "", "- - open"),
        ("1_1|COMPLETED|0:0;1_2|COMPLETED|0:0", "", "COMPLETED 0:0 succeeded"),
        ("1_1|COMPLETED|0:0;1_2|FAILED|3:0;1_3|TIMEOUT|0:0", "", "FAILED 3:0 ended"),
        ("1_1|FAILED|3:0;1_[2-9]|PENDING|0:0", "", "PENDING 0:0 open"),
        ("1_1|COMPLETED|0:0;1_[2-9]|CANCELLED by 5|0:0", "", "CANCELLED by 5 0:0 ended"),
        ("1_[1-2]|PENDING|0:0", "1_1|COMPLETED|0:0;1_2|COMPLETED|0:0", "COMPLETED 0:0 succeeded"),
        ("1_[1-3]|PENDING|0:0", "1_1|COMPLETED|0:0;1_2|COMPLETED|0:0", "PENDING 0:0 open"),
        ("1+0|CANCELLED|0:0;1+1|OUT_OF_MEMORY|0:125", "", "OUT_OF_MEMORY 0:125 ended"),
        ("1|REQUEUED|0:0;1.batch|CANCELLED|0:15;1|COMPLETED|0:0", "", "COMPLETED 0:0 succeeded"),
        ("1|REQUEUED|0:0", "", "REQUEUED 0:0 open"),
        ("1|NODE_FAIL|1:0", "1|RUNNING|0:0", "RUNNING 0:0 open"),
        ("1|CANCELLED by 5|0:0", "1|COMPLETING|0:0", "COMPLETING 0:0 open"),
        ("1|CANCELLED by 5|0:0", "1|CANCELLED|0:15", "CANCELLED by 5 0:15 ended"),
        ("1|HIBERNATING|0:0", "", "HIBERNATING 0:0 open"),
        ("1_1|COMPLETED|0:0;1_2.batch|COMPLETED|0:0", "", "COMPLETED 0:0 open"),
    ] {
        let outcome = outcome(recorded, queued);
        let verdict = ["open", "ended", "succeeded"]
            [usize::from(outcome.is_terminal()) + usize::from(outcome.succeeded())];
        let found =
            format!("{} {} {verdict}", shown(Ok(outcome.state())), shown(Ok(outcome.exit())));
        assert_eq!(found, wanted, "{recorded} / {queued}");
    }
}

#[test]
fn only_the_latest_attempts_steps_count_as_failed() {
    let outcome = outcome(
        "1|REQUEUED|0:0;1.batch|CANCELLED|0:15;1|COMPLETED|0:0;1.0|FAILED|3:0",
        "1|COMPLETED|0:0",
    );
    assert!(outcome.failed_steps().map(|step| step.id.to_string()).eq(["1.0"]));
}

#[test]
fn the_submit_time_orders_attempts_where_there_is_one() {
    let mut outcome = Outcome::new();
    fold(&mut outcome, sacct(), "JobID|State|Submit\n1|COMPLETED|200\n1|NODE_FAIL|100\n");
    assert!(outcome.succeeded());
}

#[test]
fn a_row_that_cannot_be_read_keeps_the_outcome_open() {
    let mut outcome = outcome("1_1|COMPLETED|0:0", "");
    let mut reader = sacct().build(&b"JobID|State\n1_[2,4,...]|PENDING\n"[..]).unwrap();
    assert!(outcome.add_row(&reader.next_row().unwrap().unwrap()).is_err());
    assert!(!outcome.is_terminal());
}
