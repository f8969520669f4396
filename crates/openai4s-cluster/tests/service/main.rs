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
mod sessions;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use crate::sessions::{
    session_admission, session_bridge, session_recovery, session_release, session_scale,
    session_slurm,
};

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
    if let Some(code) = sessions::play_role() {
        return code;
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
        session_admission::a_credential_admits_one_worker_even_across_a_restart,
        session_admission::after_a_preemption_only_the_new_attempt_can_connect,
        session_admission::what_cannot_be_a_session_is_refused_before_any_job,
        session_admission::a_damaged_record_affects_no_other_session_and_ends_no_worker,
        session_admission::the_files_of_version_one_open,
        session_bridge::any_program_gets_the_stream_and_logs_its_stderr,
        session_bridge::a_failure_is_an_error_after_the_last_byte_and_never_a_clean_end,
        session_bridge::the_output_ends_when_it_is_closed_or_its_program_exits,
        session_bridge::only_rank_zero_has_the_stream,
        session_bridge::a_rust_worker_needs_no_bridge,
        session_bridge::tokio_reads_and_writes_at_once_on_one_thread,
        session_recovery::every_byte_arrives_once_through_dropped_connections,
        session_recovery::a_connection_that_goes_silent_is_replaced,
        session_recovery::a_restarted_service_learns_exactly_what_became_of_the_bytes_in_flight,
        session_recovery::a_service_without_its_position_is_told_that_bytes_may_repeat,
        session_recovery::a_new_attempt_is_reported_and_gets_a_stream_of_its_own,
        session_recovery::a_preemption_while_the_service_is_away_is_reported_too,
        session_release::only_a_session_that_holds_its_nodes_unused_is_released,
        session_release::restarts_of_the_service_do_not_restart_the_idle_time,
        session_release::closing_lets_the_worker_save_and_leaves_no_file,
        session_release::a_worker_whose_service_never_returns_ends_its_job,
        session_scale::one_port_and_eight_threads_serve_every_session,
        session_scale::a_slow_reader_stops_only_its_own_writer_after_one_megabyte,
    ];
    // These need Slurm, Python, or `.ci/install-openai4s`.
    let need_more = trials![
        http::slurm_runs_survive_a_kill_of_the_service,
        session_recovery::the_example_keeps_its_variables_through_a_kill,
        session_slurm::sessions_on_slurm_survive_the_service_and_give_their_jobs_back,
        session_slurm::a_service_can_restart_while_slurm_is_down,
        session_slurm::a_preemption_on_slurm_is_reported_while_the_job_waits_again,
        session_slurm::the_openai4s_worker_keeps_a_variable_between_cells,
    ];
    trials.extend(need_more.into_iter().map(|trial| trial.with_ignored_flag(true)));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
