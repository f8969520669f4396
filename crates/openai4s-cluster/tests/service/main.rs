//! What a service uses: the async calls, serde, the fake scheduler and the example service.
#![cfg(test)]

#[path = "../../examples/axum_service.rs"]
mod axum_service;

mod client;
mod fixture;

mod backends;
mod dropping;
mod fake;
mod handles;
mod http;
mod json;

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
    if let Some(code) = openai4s_cluster::worker_entry() {
        return code;
    }
    if std::env::var_os(http::ACT_AS_SERVICE).is_some() {
        return axum_service::main().unwrap();
    }
    let mut trials = trials![
        backends::an_own_backend_gets_the_runs_of_every_profile,
        backends::slow_submissions_delay_no_output_or_cancellation,
        backends::a_backends_panic_is_an_error_and_spares_later_calls,
        dropping::a_service_dropped_at_any_await_neither_cancels_nor_duplicates,
        dropping::a_cancellation_dropped_after_its_first_poll_is_carried_through,
        dropping::a_run_is_watched_until_its_last_handle_or_stream_is_dropped,
        dropping::a_restarted_service_watches_its_live_runs,
        fake::each_ending_shows_at_once,
        fake::a_preempted_run_is_retried_as_often_as_it_allows,
        fake::a_vanished_job_is_lost_after_twenty_seconds,
        fake::a_blocked_job_is_given_up_after_ten_minutes,
        fake::an_outage_makes_a_run_stale_and_changes_no_phase,
        fake::a_cancellation_in_an_outage_is_reported_and_finished_later,
        fake::faults_of_submission_make_no_second_job,
        fake::a_dependent_run_follows_its_parent,
        fake::the_blocking_calls_work_with_the_fake,
        handles::many_tasks_await_one_run_after_its_cluster_is_gone,
        handles::a_slow_reader_skips_old_statuses_and_delays_no_other,
        handles::output_arrives_whole_in_bounded_chunks,
        handles::a_watch_outlasts_an_io_error,
        handles::a_watch_ends_when_the_entry_is_deleted,
        handles::counters_follow_phases_calls_and_failures,
        handles::traces_carry_the_runs_id,
        http::the_routes_work_with_the_fake,
        http::local_runs_survive_a_kill_of_the_service,
        json::statuses_events_and_errors_have_their_documented_keys,
        json::a_deserialized_request_equals_the_built_one,
        json::a_request_cannot_inherit_and_is_validated,
        json::no_secret_is_serialized_or_quoted,
        json::errors_have_the_kind_of_whoever_can_fix_them,
    ];
    let need_slurm = trials![http::slurm_runs_survive_a_kill_of_the_service];
    trials.extend(need_slurm.into_iter().map(|trial| trial.with_ignored_flag(true)));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
