use slurm_parse::{ErrorClass as C, Stderr, Tool};

const FAILED: &str = "sbatch: error: Batch job submission failed: ";

#[test]
fn a_submission_is_rejected_only_on_a_definite_refusal() {
    for (verdict, wanted) in [
        ("Invalid account or account/partition combination specified", C::Rejected),
        (
            "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)",
            C::Rejected,
        ),
        ("Requested node configuration is not available", C::Rejected),
        ("Job dependency problem", C::Rejected),
        ("Invalid job id specified", C::Rejected),
        ("User's group not permitted to use this partition", C::Permission),
        ("Resource temporarily unavailable", C::Busy),
        ("Unable to contact slurm controller (receive failure)", C::ConnectionLost),
        ("Zero Bytes were transmitted or received", C::ConnectionLost),
        ("Unexpected message received", C::ConnectionLost),
        ("Invalid authentication credential", C::Authentication),
        ("Unspecified error", C::Rejected),
        ("Something new", C::Other),
    ] {
        assert_eq!(C::of(Tool::Sbatch, format!("{FAILED}{verdict}\n")), wanted, "{verdict}");
    }
    let filtered = format!("sbatch: error: This site wants --account\n{FAILED}Unspecified error\n");
    assert_eq!(C::of(Tool::Sbatch, filtered), C::Rejected);
    for text in [
        "/usr/bin/sbatch: unrecognized option '--nope'",
        "sbatch: error: unrecognized --hint argument \"x\", see --hint=help",
        "sbatch: error: --propagate=x is not valid.",
    ] {
        assert_eq!(C::of(Tool::Sbatch, text), C::Rejected, "{text}");
    }
    assert_eq!(C::of(Tool::Sbatch, "wrapper: error: invalid state file\n"), C::Other);
}

#[test]
fn a_job_is_unknown_only_if_every_error_says_so() {
    const UNKNOWN: &str = "slurm_load_jobs error: Invalid job id specified\n";
    assert_eq!(C::of(Tool::Squeue, format!("Welcome!\r\n{UNKNOWN}")), C::UnknownJob);
    for other in [
        "squeue: error: something new\n",
        "squeue: error: Socket timed out on send/recv operation\n",
    ] {
        assert_ne!(C::of(Tool::Squeue, format!("{other}{UNKNOWN}")), C::UnknownJob);
        assert_ne!(C::of(Tool::Squeue, format!("{UNKNOWN}{other}")), C::UnknownJob);
    }
    for text in [&b""[..], b"\xff", b"Segmentation fault", b"error: your password has expired"] {
        assert_eq!(C::of(Tool::Squeue, text), C::Other);
    }
}

#[test]
fn each_tool_has_its_own_words() {
    for (tool, text, wanted) in [
        (
            Tool::Scancel,
            "scancel: error: Kill job error on job id 7: Invalid job id specified",
            C::UnknownJob,
        ),
        (
            Tool::Scancel,
            "scancel: error: Kill job error on job id 7: Job/step already completing or completed",
            C::JobFinished,
        ),
        (Tool::Squeue, "squeue: error: Invalid job id: seven", C::Rejected),
        (
            Tool::Sacct,
            "sacct: error: slurmdbd: Zero Bytes were transmitted or received",
            C::AccountingDown,
        ),
        (
            Tool::Sinfo,
            "sinfo: fatal: Could not establish a configuration source",
            C::ControllerUnreachable,
        ),
        (Tool::Srun, "srun: error: n1: task 0: Exited with exit code 3", C::TaskFailed),
    ] {
        assert_eq!(C::of(tool, text), wanted, "{text}");
    }
}

#[test]
fn a_plugins_refusal_is_definite_whatever_the_sites_message_says() {
    let filter = "sbatch: error: cli_filter plugin terminated with error\n";
    for message in ["try again later", "authentication failure: renew your ticket", "no"] {
        for ending in [filter, &format!("{FAILED}Unspecified error\n")] {
            let text = format!("sbatch: error: {message}\n{ending}");
            assert_eq!(C::of(Tool::Sbatch, &text), C::Rejected, "{text}");
            assert!(Stderr::new(&text).proves_no_job(), "{text}");
        }
    }
    let lost = format!("sbatch: error: Socket timed out on send/recv\n{FAILED}Unspecified error\n");
    assert!(!Stderr::new(&lost).proves_no_job());
}

#[test]
fn a_failed_prolog_is_not_confused_with_a_failed_task_prolog() {
    for (text, expected) in [
        ("Error running slurm prolog: 1", true),
        ("srun: error: Task launch for StepId=7.0 failed on node n2: Job prolog failed", true),
        ("Prolog error", true),
        ("slurmstepd: error: TaskProlog failed status=1", false),
        ("Epilog error", false),
    ] {
        assert_eq!(Stderr::new(text).reports_failed_prolog(), expected, "{text}");
    }
}
