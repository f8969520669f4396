//! The supervisor's public calls, with real jobs on this machine.
#![cfg(test)]

mod scheduler;

mod setup;

mod addresses;
mod inspect;
mod many_runs;
mod runs;
mod waiting;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

macro_rules! trials {
    ($($module:ident::$name:ident),* $(,)?) => {
        vec![$(Trial::test(concat!(stringify!($module), "::", stringify!($name)), || {
            $module::$name();
            Ok(())
        })),*]
    };
}

fn main() -> ExitCode {
    if let Some(code) = run_supervisor::worker_entry().or_else(addresses::in_namespace) {
        return code;
    }
    let mut trials = trials![
        inspect::a_run_that_has_not_started_has_no_measurements,
        inspect::a_rerun_has_the_same_snapshot_and_needs_the_secrets_again,
        inspect::a_submission_that_fails_after_the_copy_removes_the_copy,
        many_runs::one_lookup_gives_each_run_the_status_that_it_has_alone,
        many_runs::a_damaged_unknown_or_repeated_run_affects_no_other,
        many_runs::a_queued_run_is_released_if_it_was_cancelled_or_has_been_requeued,
        many_runs::a_job_that_is_submitted_during_the_lookup_is_looked_up_again,
        many_runs::an_outage_makes_every_status_stale_and_a_panic_reaches_no_caller,
        runs::a_detached_run_keeps_its_output_exit_code_and_name,
        runs::an_attached_run_reports_each_phase_in_order,
        runs::a_key_gives_one_run_until_it_is_pruned,
        runs::a_key_whose_entry_was_deleted_runs_its_command_again,
        runs::an_interrupted_submission_does_not_use_up_its_key,
        runs::a_cancelled_rank_gets_one_sigterm_and_its_grace,
        runs::a_command_runs_inside_an_active_run_only,
        runs::an_error_keeps_its_cause_and_names_the_file,
        waiting::threads_that_wait_on_different_runs_share_their_lookups,
        waiting::a_lookup_that_hangs_does_not_hold_back_a_run_that_has_ended,
        waiting::many_runs_are_cancelled_in_one_call,
        waiting::an_outage_makes_a_status_stale_and_ends_no_wait,
        waiting::a_backend_that_panics_fails_the_call_and_no_later_one,
    ];
    // These need network namespaces.
    let ignored = trials![addresses::nodes_on_other_hosts_are_never_given_a_loopback_address];
    trials.extend(ignored.into_iter().map(|trial| trial.with_ignored_flag(true)));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
